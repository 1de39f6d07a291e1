//! Balancers that several replicas of Slipway serve. The leader gives out addresses and publishes each balancer as a
//! ConfigMap. Every replica listens on all of them, and one holds their addresses.

mod holder;
mod replica;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kube::Client;
use slipway_api::{AddressPool, Machine};
use slipway_host::Holdings;
use slipway_operator::Cache;
use slipway_provider::{Balancer, Balancers, Ingress, Pooled};
use tokio::sync::watch;

pub use self::replica::Replica;
use crate::ledger::{Interfaces, Ledger};
use crate::records::{Record, Records};

/// The leader's part.
pub struct Published {
    pools: Cache<AddressPool>,
    records: Records,
    ledger: Arc<tokio::sync::Mutex<Ledger>>,
    is_served: bool,
}

impl Published {
    /// `holdings` are those of this process's [`Replica`], unless no replica forwards.
    pub fn new(client: &Client, holdings: Option<watch::Receiver<Holdings>>) -> Arc<Self> {
        let (pools, is_served) = (Cache::all(client), holdings.is_some());
        let ledger = Ledger::new(pools.clone(), Interfaces::OfReplica(holdings));
        Arc::new(Self { pools, records: Records::watch(client), ledger: Arc::new(ledger.into()), is_served })
    }

    pub fn pooled(self: &Arc<Self>) -> Pooled {
        Pooled { objects: self.pools.clone(), balancers: self.clone() }
    }

    /// Keeps the pools' status. Runs until it is dropped.
    pub async fn run(&self) {
        crate::keep_up(&self.pools, self.ledger.clone()).await;
    }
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
        self.records.publish(&record).await.and(granted)?;
        ledger.settle(cluster_id, &balancer.name, record.addresses)
    }

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        self.records.remove(cluster_id, name).await?;
        ledger.release(cluster_id, name).await
    }

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>> {
        let ledger = self.ledger.lock().await;
        self.pools.fresh().await?;
        let mut names = ledger.names(cluster_id);
        names.extend(self.records.of_cluster(cluster_id).await?.into_iter().map(|record| record.balancer.name));
        Ok(Vec::from_iter(names))
    }

    async fn rest(&self, cluster_id: &str) -> Result<()> {
        for record in self.records.of_cluster(cluster_id).await? {
            self.records.publish(&record.without_backends()).await?;
        }
        Ok(())
    }

    /// The connections may be another replica's, so a machine always gets the whole time to drain.
    fn is_in_use(&self, machine: &Machine) -> bool {
        !machine.addresses().is_empty() && !self.records.0.group(&machine.spec.cluster_id).is_empty()
    }
}
