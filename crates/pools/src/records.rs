//! Each balancer as a ConfigMap in Slipway's own namespace.

use std::net::IpAddr;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use slipway_api::names::{SYSTEM_NAMESPACE, label};
use slipway_operator::{Cache, Key, Selection};
use slipway_provider::Balancer;

/// A later format gets another key, so that the replicas of two releases can serve side by side.
const KEY: &str = "v1.json";
const LABEL: &str = "slipway.dev/balancer";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub cluster_id: String,
    pub balancer: Balancer,
    pub addresses: Vec<IpAddr>,
}

impl Record {
    pub fn without_backends(mut self) -> Self {
        self.balancer.backends.clear();
        self
    }

    fn read(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(KEY)?).ok()
    }
}

/// Grouped by cluster id.
pub struct Records(pub Cache<ConfigMap>);

impl Records {
    pub fn watch(client: &Client) -> Self {
        let group: fn(&ConfigMap) -> Option<&str> = |map| map.labels().get(LABEL).map(String::as_str);
        Self(Cache::within(client, SYSTEM_NAMESPACE, Selection { labels: LABEL, group, ..Selection::default() }))
    }

    pub async fn all(&self) -> Result<Vec<Record>> {
        self.0.fresh().await?;
        Ok(self.0.list().iter().filter_map(|map| Record::read(map)).collect())
    }

    pub async fn of_cluster(&self, cluster_id: &str) -> Result<Vec<Record>> {
        self.0.fresh().await?;
        Ok(self.0.group(cluster_id).iter().filter_map(|map| Record::read(map)).collect())
    }

    pub async fn publish(&self, record: &Record) -> Result<()> {
        let key = key_of(&record.cluster_id, &record.balancer.name);
        let data = Some([(KEY.to_owned(), serde_json::to_string(record)?)].into());
        self.0.fresh().await?;
        if self.0.get(&key).is_some_and(|map| map.data == data) {
            return Ok(());
        }
        let labels = [LABEL, label::CLUSTER_ID].map(|key| (key.to_owned(), record.cluster_id.clone()));
        let (name, namespace, labels) = (Some(key.name), Some(key.namespace), Some(labels.into()));
        let metadata = ObjectMeta { name, namespace, labels, ..ObjectMeta::default() };
        self.0.apply(&ConfigMap { metadata, data, ..ConfigMap::default() }).await.map(drop)
    }

    pub async fn remove(&self, cluster_id: &str, balancer: &str) -> Result<()> {
        match self.0.fetch(&key_of(cluster_id, balancer)).await? {
            Some(map) => self.0.delete(&map).await,
            None => Ok(()),
        }
    }
}

fn key_of(cluster_id: &str, balancer: &str) -> Key {
    Key::new(SYSTEM_NAMESPACE, &format!("balancer-{cluster_id}-{}", slipway_provider::fingerprint(balancer.into())))
}
