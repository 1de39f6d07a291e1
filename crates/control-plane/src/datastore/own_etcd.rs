//! The keys and the DataStore of the etcd that the Helm chart runs. So the chart needs no cert-manager, and renders the
//! same every time.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use slipway_api::DataStore;
use slipway_api::kamaji::DEFAULT_DATA_STORE;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::quantity::Size;
use slipway_operator::{Next, Pass, Wake, run_passes};
use time::OffsetDateTime;

use super::{Settings, USUAL_QUOTA, etcd};
use crate::pki::{Pki, Subject};

const RECHECK: Duration = Duration::from_hours(1);

pub struct OwnEtcd {
    pub client: Client,
    /// Of its StatefulSet and its headless Service, in Slipway's own namespace.
    pub name: String,
    pub members: u8,
    /// Its `--quota-backend-bytes`.
    pub capacity: u64,
}

impl OwnEtcd {
    /// Runs until it is dropped.
    pub async fn run(self) {
        run_passes(self.name.clone(), Wake::default(), self).await;
    }

    fn hosts(&self) -> Vec<String> {
        (0..self.members).map(|member| format!("{0}-{member}.{0}.{SYSTEM_NAMESPACE}.svc", self.name)).collect()
    }

    /// Has `complete` add to a Secret what it lacks, and returns all that it then has.
    async fn keep(&self, suffix: &str, complete: impl FnOnce(&mut Pki) -> Result<()>) -> Result<Pki> {
        let (api, name) =
            (Api::<Secret>::namespaced(self.client.clone(), SYSTEM_NAMESPACE), format!("{}-{suffix}", self.name));
        let stored = api.get_opt(&name).await?;
        let data = stored.iter().flat_map(|secret| secret.data.iter().flatten());
        let before =
            Pki(data.map(|(key, bytes)| (key.clone(), String::from_utf8_lossy(&bytes.0).into_owned())).collect());
        let mut pki = before.clone();
        complete(&mut pki)?;
        let data = Some(pki.0.iter().map(|(key, text)| (key.clone(), ByteString(text.clone().into_bytes()))).collect());
        match stored {
            _ if pki == before => {}
            Some(secret) => drop(api.replace(&name, &PostParams::default(), &Secret { data, ..secret }).await?),
            None => {
                let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
                api.create(&PostParams::default(), &Secret { metadata, data, ..Secret::default() }).await?;
            }
        }
        Ok(pki)
    }

    fn data_store(&self) -> Result<DataStore> {
        let secret = format!("{}-admin", self.name);
        let file =
            |key: &str| json!({"secretReference": {"namespace": SYSTEM_NAMESPACE, "name": secret, "keyPath": key}});
        let pair = |name: &str| json!({"certificate": file(&format!("{name}.crt")), "privateKey": file(&format!("{name}.key"))});
        let spec = json!({
            "driver": "etcd",
            "endpoints": Vec::from_iter(self.hosts().iter().map(|host| format!("{host}:2379"))),
            "tlsConfig": {"certificateAuthority": pair("ca"), "clientCertificate": pair("root")},
            "capacity": Size(self.capacity),
            "tenantQuota": USUAL_QUOTA,
        });
        Ok(DataStore::new(DEFAULT_DATA_STORE, serde_json::from_value(spec)?))
    }
}

#[async_trait]
impl Pass for OwnEtcd {
    async fn pass(&mut self) -> Result<Next> {
        let (now, hosts) = (OffsetDateTime::now_utc(), self.hosts());
        let has_members = !self.keep("members", |_| Ok(())).await?.0.is_empty();
        let for_admin = |pki: &mut Pki| {
            // A new authority would lock every control plane out.
            ensure!(!has_members || pki.pair("ca").is_some(), "Secret {}-admin has been lost; restore it", self.name);
            let authority = pki.ensure_authority("ca", "etcd", &rcgen::PKCS_ED25519, now)?;
            let root = authority.renew(pki.pair("root"), &Subject { name: etcd::ROOT, ..Subject::default() }, now)?;
            pki.set_pair("root", root);
            Ok(())
        };
        let authority = self.keep("admin", for_admin).await?.authority("ca")?;
        let for_members = |pki: &mut Pki| {
            let member = Subject { name: "etcd", group: None, hosts: &hosts, is_peer: true };
            pki.set_pair("member", authority.renew(pki.pair("member"), &member, now)?);
            pki.0.insert("ca.crt".to_owned(), authority.certificate.clone());
            Ok(())
        };
        self.keep("members", for_members).await?;

        // No control plane may come before etcd keeps them apart.
        let (api, wanted) = (Api::<DataStore>::all(self.client.clone()), self.data_store()?);
        if let Err(error) = etcd::demand_identities(&Settings::read(&self.client, &wanted).await?).await {
            tracing::debug!("waiting for {}: {error:#}", self.name);
            return Ok(Next::After(Duration::from_secs(1)));
        }
        match api.get_opt(DEFAULT_DATA_STORE).await?.map(|stored| stored.spec) {
            None => drop(api.create(&PostParams::default(), &wanted).await?),
            Some(had) if had.endpoints == wanted.spec.endpoints && had.capacity != wanted.spec.capacity => {
                let patch = Patch::Merge(json!({"spec": {"capacity": wanted.spec.capacity}}));
                api.patch(DEFAULT_DATA_STORE, &PatchParams::default(), &patch).await?;
            }
            Some(_) => {}
        }
        Ok(Next::After(RECHECK))
    }
}
