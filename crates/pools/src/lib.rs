//! Load balancers for every provider that has none of its own: an AddressPool gives the address, the host holds it,
//! and the gateway forwards from it.

mod choice;
mod ledger;
mod listeners;
mod local;
mod records;
mod replicated;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::Ipv4Net;
use kube::Client;
use slipway_api::{AddressPool, Machine};
use slipway_gateway::Porter;
use slipway_host::{HeldAddresses, Host, Network};
use slipway_operator::{Cache, Next, Pass, Wake, describe, run_passes};
use slipway_provider::{Balancer, Balancers, Ingress, Pooled};

use crate::ledger::{Interfaces, Ledger};
use crate::listeners::Listeners;
use crate::records::{Record, Records};
pub use crate::replicated::{Published, Replica};

/// How soon an address that someone has taken off its interface is put back.
const RECHECK: Duration = Duration::from_secs(5);
const BETWEEN_ANNOUNCEMENTS: Duration = Duration::from_secs(1);

pub struct Pools {
    host: Arc<Host>,
    objects: Cache<AddressPool>,
    /// Held through each whole change, so that an address is closed before anyone else can have it.
    ledger: Arc<tokio::sync::Mutex<Ledger>>,
    listeners: Listeners,
    /// Without their backends. A sleeping cluster has no controller that would ask for its balancers again.
    records: Records,
}

impl Pools {
    /// Makes AddressPool `local` from `loopback_range`, unless it exists.
    pub async fn open(
        client: &Client,
        host: Arc<Host>,
        porter: Arc<Porter>,
        loopback_range: Ipv4Net,
    ) -> Result<Arc<Self>> {
        let objects = Cache::all(client);
        let ledger = Ledger::new(objects.clone(), Interfaces::Own(HeldAddresses::open(&host.state_dir)?));
        local::install(&objects, loopback_range).await?;
        let (listeners, records) = (Listeners::new(porter), Records::watch(client));
        Ok(Arc::new(Self { host, objects, ledger: Arc::new(ledger.into()), listeners, records }))
    }

    pub fn pooled(self: &Arc<Self>) -> Pooled {
        Pooled { objects: self.objects.clone(), balancers: self.clone() }
    }

    /// Keeps the pools' status, and their addresses on the interfaces. Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        if let Err(error) = self.listen_again().await {
            tracing::warn!("the balancers of sleeping clusters: {}", describe(&error));
        }
        keep_up(&self.objects, self.ledger.clone()).await;
    }

    async fn listen_again(&self) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        let mut outcome = ledger.repair().await;
        for Record { cluster_id, balancer, .. } in self.records.all().await? {
            if !self.listeners.names(&cluster_id).contains(&balancer.name) {
                let addresses = ledger.addresses_of(&cluster_id, &balancer.name);
                outcome = self.listeners.serve(&cluster_id, &balancer, &addresses, None).await.and(outcome);
            }
        }
        outcome
    }
}

#[async_trait]
impl Balancers for Pools {
    async fn ensure(&self, cluster_id: &str, balancer: &Balancer) -> Result<Ingress> {
        let network = Network::open(&self.host.network_dir(cluster_id))?;
        let mut ledger = self.ledger.lock().await;
        // One that cannot have what it now asks for goes on serving where it is, with today's nodes.
        let granted = ledger.grant(cluster_id, balancer).await;
        let addresses = ledger.addresses_of(cluster_id, &balancer.name);
        let served = self.listeners.serve(cluster_id, balancer, &addresses, network.as_ref()).await;
        let record =
            Record { cluster_id: cluster_id.to_owned(), balancer: balancer.clone(), addresses: addresses.clone() };
        self.records.publish(&record.without_backends()).await.and(granted)?;
        ledger.settle(cluster_id, &balancer.name, addresses).and_then(|ingress| served.map(|()| ingress))
    }

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        self.listeners.close(cluster_id, name).await;
        self.records.remove(cluster_id, name).await?;
        ledger.release(cluster_id, name).await
    }

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>> {
        let ledger = self.ledger.lock().await;
        self.objects.fresh().await?;
        let mut names = ledger.names(cluster_id);
        names.extend(self.listeners.names(cluster_id));
        names.extend(self.records.of_cluster(cluster_id).await?.into_iter().map(|record| record.balancer.name));
        Ok(Vec::from_iter(names))
    }

    async fn rest(&self, cluster_id: &str) -> Result<()> {
        let ledger = self.ledger.lock().await;
        for Record { balancer, .. } in self.records.of_cluster(cluster_id).await? {
            let addresses = ledger.addresses_of(cluster_id, &balancer.name);
            // A port that cannot be opened has been reported to its Service, and is no reason to stay awake.
            let _ = self.listeners.serve(cluster_id, &balancer, &addresses, None).await;
        }
        Ok(())
    }

    fn is_in_use(&self, machine: &Machine) -> bool {
        self.listeners.reach(&machine.spec.cluster_id, machine.addresses())
    }
}

async fn keep_up(pools: &Cache<AddressPool>, ledger: Arc<tokio::sync::Mutex<Ledger>>) {
    run_passes("AddressPools".to_owned(), Wake::default().on(pools), Upkeep(ledger)).await;
}

struct Upkeep(Arc<tokio::sync::Mutex<Ledger>>);

#[async_trait]
impl Pass for Upkeep {
    async fn pass(&mut self) -> Result<Next> {
        let mut ledger = self.0.lock().await;
        ledger.repair().await?;
        Ok(if ledger.is_announcing() {
            Next::After(BETWEEN_ANNOUNCEMENTS)
        } else if ledger.uses_interfaces() {
            Next::After(RECHECK)
        } else {
            Next::OnChange
        })
    }
}
