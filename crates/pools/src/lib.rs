//! Load balancers for every provider that has none of its own: an AddressPool gives the address, the host holds it,
//! and the gateway forwards from it.

mod choice;
mod ledger;
mod listeners;
mod local;
mod replicated;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::Ipv4Net;
use kube::Client;
use slipway_api::{AddressPool, Machine};
use slipway_host::{HeldAddresses, Host, Network};
use slipway_operator::{Cache, Next, Pass, Wake, run_passes};
use slipway_provider::{Balancer, Balancers, Ingress, Pooled};

use crate::ledger::{Interfaces, Ledger};
use crate::listeners::Listeners;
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
}

impl Pools {
    /// Makes AddressPool `local` from `loopback_range`, unless it exists.
    pub async fn open(client: &Client, host: Arc<Host>, loopback_range: Ipv4Net) -> Result<Arc<Self>> {
        let objects = Cache::all(client);
        let ledger = Ledger::new(objects.clone(), Interfaces::Own(HeldAddresses::open(&host.state_dir)?));
        local::install(&objects, &ledger, &host.state_dir, loopback_range).await?;
        Ok(Arc::new(Self { host, objects, ledger: Arc::new(ledger.into()), listeners: Listeners::default() }))
    }

    pub fn pooled(self: &Arc<Self>) -> Pooled {
        Pooled { objects: self.objects.clone(), balancers: self.clone() }
    }

    /// Keeps the pools' status, and their addresses on the interfaces. Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        keep_up(&self.objects, self.ledger.clone()).await;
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
        granted?;
        ledger.settle(cluster_id, &balancer.name, addresses).and_then(|ingress| served.map(|()| ingress))
    }

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        self.listeners.close(cluster_id, name).await;
        ledger.release(cluster_id, name).await
    }

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>> {
        let ledger = self.ledger.lock().await;
        self.objects.fresh().await?;
        Ok(Vec::from_iter(BTreeSet::from_iter(
            ledger.names(cluster_id).into_iter().chain(self.listeners.names(cluster_id)),
        )))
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
