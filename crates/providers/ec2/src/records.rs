//! What Slipway has begun in AWS, written down before it begins: ConfigMaps in its own namespace.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_aws::FleetRequest;
use slipway_operator::{Cache, Key, Selection};
use tokio::sync::Mutex;

use crate::account::Link;

/// Its value is the format's version.
const LABEL: &str = "slipway.dev/ec2-record";
const VERSION: &str = "1";
const DATA_KEY: &str = "record";
const OF_CLUSTER: &str = "ec2-cluster-";
const OF_BATCH: &str = "ec2-launch-";

/// That a cluster may have things in AWS. One without it is deleted without a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenancy {
    pub account: String,
    pub region: String,
    /// Routes within it are this cluster's.
    pub pod_range: Option<Ipv4Net>,
    pub route_tables: BTreeSet<String>,
    pub balancers: BTreeSet<String>,
    pub has_profiles: bool,
    /// Then all that it has stays when the Cluster goes.
    pub is_attached: bool,
}

/// One call of CreateFleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub cluster_id: String,
    pub request: FleetRequest,
    pub machines: Vec<String>,
    /// Once they are known: those of the first so many machines.
    pub instances: Option<Vec<String>>,
}

pub struct Records {
    maps: Cache<ConfigMap>,
    changing: Mutex<()>,
}

impl Records {
    pub fn watch(client: &Client) -> Self {
        let own = Selection {
            labels: LABEL,
            fields: format!("metadata.namespace={SYSTEM_NAMESPACE}"),
            ..Selection::default()
        };
        Self { maps: Cache::within(client, SYSTEM_NAMESPACE, own), changing: Mutex::default() }
    }

    pub async fn fresh(&self) -> Result<()> {
        self.maps.fresh().await
    }

    pub fn tenancy(&self, cluster_id: &str) -> Result<Option<Tenancy>> {
        self.maps.get(&key(OF_CLUSTER, cluster_id)).map(|map| read(&map)).transpose()
    }

    /// By cluster id.
    pub fn tenancies(&self) -> Result<Vec<(String, Tenancy)>> {
        self.all(OF_CLUSTER)
    }

    /// `change` is also given these records, which nobody else changes meanwhile.
    pub async fn change_tenancy(
        &self,
        cluster_id: &str,
        link: &Link,
        change: impl FnOnce(&mut Tenancy, &Self) -> Result<()>,
    ) -> Result<()> {
        let _turn = self.changing.lock().await;
        self.fresh().await?;
        let ([account, region], before) = (link.place(), self.tenancy(cluster_id)?);
        let mut tenancy = before.clone().unwrap_or(Tenancy { account, region, ..Tenancy::default() });
        change(&mut tenancy, self)?;
        if before.as_ref() == Some(&tenancy) { Ok(()) } else { self.write(key(OF_CLUSTER, cluster_id), &tenancy).await }
    }

    pub async fn remove_tenancy(&self, cluster_id: &str) -> Result<()> {
        self.remove(key(OF_CLUSTER, cluster_id)).await
    }

    pub fn batches(&self) -> Result<Vec<Batch>> {
        Ok(self.all(OF_BATCH)?.into_iter().map(|(_, batch)| batch).collect())
    }

    pub async fn write_batch(&self, batch: &Batch) -> Result<()> {
        self.write(key(OF_BATCH, &batch.request.client_token), batch).await
    }

    pub async fn remove_batch(&self, batch: &Batch) -> Result<()> {
        self.remove(key(OF_BATCH, &batch.request.client_token)).await
    }

    fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        let named = |map: Arc<ConfigMap>| Some((map.name_any().strip_prefix(prefix)?.to_owned(), map));
        self.maps.list().into_iter().filter_map(named).map(|(name, map)| Ok((name, read(&map)?))).collect()
    }

    async fn write(&self, key: Key, record: &impl Serialize) -> Result<()> {
        let (name, namespace, labels) = (Some(key.name), Some(key.namespace), [(LABEL.to_owned(), VERSION.to_owned())]);
        let metadata = ObjectMeta { name, namespace, labels: Some(labels.into()), ..ObjectMeta::default() };
        let data = Some([(DATA_KEY.to_owned(), serde_json::to_string(record)?)].into());
        self.maps.apply(&ConfigMap { metadata, data, ..ConfigMap::default() }).await.map(drop)
    }

    async fn remove(&self, key: Key) -> Result<()> {
        match self.maps.get(&key) {
            Some(map) => self.maps.delete(&map).await,
            None => Ok(()),
        }
    }
}

fn key(prefix: &str, name: &str) -> Key {
    Key::new(SYSTEM_NAMESPACE, &format!("{prefix}{name}"))
}

fn read<T: DeserializeOwned>(map: &ConfigMap) -> Result<T> {
    let name = Key::of(map);
    ensure!(
        map.labels().get(LABEL).is_some_and(|version| version == VERSION),
        "ConfigMap {name} is from a newer Slipway"
    );
    let text = map.data.as_ref().and_then(|data| data.get(DATA_KEY)).map_or("", String::as_str);
    serde_json::from_str(text).with_context(|| format!("ConfigMap {name} cannot be read"))
}
