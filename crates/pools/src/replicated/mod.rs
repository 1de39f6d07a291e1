//! Balancers that several replicas of Slipway serve. The leader gives out addresses and publishes each balancer as a
//! ConfigMap. Every replica listens on all of them, and one holds their addresses.

mod holder;
mod replica;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use slipway_api::names::{SYSTEM_NAMESPACE, label};
use slipway_api::{AddressPool, Machine};
use slipway_host::Holdings;
use slipway_operator::{Cache, Key, Selection};
use slipway_provider::{Balancer, Balancers, Ingress, Pooled};
use tokio::sync::watch;

pub use self::replica::Replica;
use crate::ledger::{Interfaces, Ledger};

/// A later format gets another key, so that the replicas of two releases can serve side by side.
const KEY: &str = "v1.json";
const LABEL: &str = "slipway.dev/balancer";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    cluster_id: String,
    balancer: Balancer,
    addresses: Vec<IpAddr>,
}

fn watch_records(client: &Client) -> Cache<ConfigMap> {
    Cache::within(client, SYSTEM_NAMESPACE, Selection { labels: LABEL, ..Selection::default() })
}

fn read(map: &ConfigMap) -> Option<Record> {
    serde_json::from_str(map.data.as_ref()?.get(KEY)?).ok()
}

/// The leader's part.
pub struct Published {
    pools: Cache<AddressPool>,
    records: Cache<ConfigMap>,
    ledger: Arc<tokio::sync::Mutex<Ledger>>,
    is_served: bool,
}

impl Published {
    /// `holdings` are those of this process's [`Replica`], unless no replica forwards.
    pub fn new(client: &Client, holdings: Option<watch::Receiver<Holdings>>) -> Arc<Self> {
        let (pools, is_served) = (Cache::all(client), holdings.is_some());
        let ledger = Ledger::new(pools.clone(), Interfaces::OfReplica(holdings));
        Arc::new(Self { pools, records: watch_records(client), ledger: Arc::new(ledger.into()), is_served })
    }

    pub fn pooled(self: &Arc<Self>) -> Pooled {
        Pooled { objects: self.pools.clone(), balancers: self.clone() }
    }

    /// Keeps the pools' status. Runs until it is dropped.
    pub async fn run(&self) {
        crate::keep_up(&self.pools, self.ledger.clone()).await;
    }

    fn of_cluster(&self, cluster_id: &str) -> Vec<Arc<ConfigMap>> {
        self.records.select(|map| map.labels().get(LABEL).is_some_and(|id| id == cluster_id))
    }

    async fn publish(&self, record: &Record) -> Result<()> {
        let key = key_of(&record.cluster_id, &record.balancer.name);
        let data = Some([(KEY.to_owned(), serde_json::to_string(record)?)].into());
        self.records.fresh().await?;
        if self.records.get(&key).is_some_and(|map| map.data == data) {
            return Ok(());
        }
        let labels = [LABEL, label::CLUSTER_ID].map(|key| (key.to_owned(), record.cluster_id.clone()));
        let (name, namespace, labels) = (Some(key.name), Some(key.namespace), Some(labels.into()));
        let metadata = ObjectMeta { name, namespace, labels, ..ObjectMeta::default() };
        self.records.apply(&ConfigMap { metadata, data, ..ConfigMap::default() }).await.map(drop)
    }
}

fn key_of(cluster_id: &str, balancer: &str) -> Key {
    Key::new(SYSTEM_NAMESPACE, &format!("balancer-{cluster_id}-{}", slipway_provider::fingerprint(balancer.into())))
}

#[async_trait]
impl Balancers for Published {
    async fn ensure(&self, cluster_id: &str, balancer: &Balancer) -> Result<Ingress> {
        self.is_served.then_some(()).context("Slipway was installed without loadBalancers.enabled")?;
        let mut ledger = self.ledger.lock().await;
        // One that cannot have what it now asks for goes on serving where it is, with today's nodes.
        let granted = ledger.grant(cluster_id, balancer).await;
        let addresses = ledger.addresses_of(cluster_id, &balancer.name);
        let record = Record { cluster_id: cluster_id.to_owned(), balancer: balancer.clone(), addresses };
        self.publish(&record).await.and(granted)?;
        ledger.settle(cluster_id, &balancer.name, record.addresses)
    }

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        if let Some(map) = self.records.fetch(&key_of(cluster_id, name)).await? {
            self.records.delete(&map).await?;
        }
        ledger.release(cluster_id, name).await
    }

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>> {
        let ledger = self.ledger.lock().await;
        tokio::try_join!(self.pools.fresh(), self.records.fresh())?;
        let mut names = ledger.names(cluster_id);
        names.extend(self.of_cluster(cluster_id).iter().filter_map(|map| Some(read(map)?.balancer.name)));
        Ok(Vec::from_iter(names))
    }

    /// The connections may be another replica's, so a machine always gets the whole time to drain.
    fn is_in_use(&self, machine: &Machine) -> bool {
        !machine.addresses().is_empty() && !self.of_cluster(&machine.spec.cluster_id).is_empty()
    }
}
