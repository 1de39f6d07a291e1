//! DHCP's leases, kept in a ConfigMap.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use parking_lot::Mutex;
use slipway_api::metal::BareMetalEndpoint;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_netboot::{Lease, Records};
use slipway_operator::Cache;

use crate::world::World;

const NAME: &str = "slipway-metal-leases";
const VERSION: &str = "1";
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Leases {
    api: Api<ConfigMap>,
    endpoints: Cache<BareMetalEndpoint>,
    /// Each write names the one before it, so that none that arrives late undoes a newer one. Unknown after a failure.
    version: Mutex<Option<String>>,
}

impl Leases {
    pub async fn load(world: &Arc<World>) -> Result<(Self, Vec<Lease>)> {
        let api = Api::<ConfigMap>::namespaced(world.client.clone(), SYSTEM_NAMESPACE);
        let leases = api.get_opt(NAME).await?.map(read).transpose();
        let leases = leases.with_context(|| format!("ConfigMap {SYSTEM_NAMESPACE}/{NAME}"))?;
        Ok((Self { api, endpoints: world.endpoints.clone(), version: Mutex::default() }, leases.unwrap_or_default()))
    }

    async fn write(&self, leases: Vec<Lease>) -> Result<()> {
        let known = self.version.lock().take();
        let resource_version = match known {
            Some(known) => Some(known),
            None => self.api.get_opt(NAME).await?.and_then(|map| map.metadata.resource_version),
        };
        let data = [("version", VERSION.to_owned()), ("leases", serde_json::to_string(&leases)?)];
        let map = ConfigMap {
            metadata: ObjectMeta { name: Some(NAME.to_owned()), resource_version, ..ObjectMeta::default() },
            data: Some(data.map(|(key, text)| (key.to_owned(), text)).into()),
            ..ConfigMap::default()
        };
        let written = match map.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &PostParams::default(), &map).await?,
            None => self.api.create(&PostParams::default(), &map).await?,
        };
        *self.version.lock() = written.metadata.resource_version;
        Ok(())
    }
}

fn read(map: ConfigMap) -> Result<Vec<Lease>> {
    let data = map.data.unwrap_or_default();
    ensure!(data.get("version").is_some_and(|own| own == VERSION), "it is of another version; use a newer Slipway");
    Ok(serde_json::from_str(data.get("leases").context("it has no leases")?)?)
}

#[async_trait]
impl Records for Leases {
    async fn save(&self, leases: Vec<Lease>) -> Result<()> {
        tokio::time::timeout(PATIENCE, self.write(leases)).await?
    }

    fn is_reserved(&self, address: Ipv4Addr) -> bool {
        let text = address.to_string();
        !self.endpoints.select(|endpoint| endpoint.address().is_some_and(|own| own.ip == text)).is_empty()
    }
}
