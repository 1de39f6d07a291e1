//! Who has which address. The record is each pool's status, and the host's interfaces follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::AddressPool;
use slipway_api::address_pool::Allocation;
use slipway_api::address_range::AddressRange;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::FINALIZER;
use slipway_host::{HeldAddresses, Holdings, Placements};
use slipway_operator::Cache;
use slipway_provider::{Balancer, Ingress};
use tokio::sync::watch;

use crate::choice::{Grant, Situation};

/// For each cluster, so that none can use up the addresses or descriptors of all.
const MOST_BALANCERS: usize = 64;
/// For each pool, so that its object stays within what etcd takes.
const MOST_ALLOCATIONS: usize = 4096;

pub struct Ledger {
    pools: Cache<AddressPool>,
    /// By address, the cluster and balancer that may be using it, even if no pool says so: a write's reply may have
    /// been lost, or a pool removed by force.
    claims: BTreeMap<IpAddr, (String, String)>,
    interfaces: Interfaces,
    holdings: Holdings,
}

pub enum Interfaces {
    Own(HeldAddresses),
    /// This process's replica keeps them, if replicas forward at all. Its host stands for those of the others.
    OfReplica(Option<watch::Receiver<Holdings>>),
}

impl Ledger {
    pub fn new(pools: Cache<AddressPool>, interfaces: Interfaces) -> Self {
        Self { pools, claims: BTreeMap::new(), interfaces, holdings: Holdings::default() }
    }

    /// Gives a balancer what it asks for, and takes back whatever else it has.
    pub async fn grant(&mut self, cluster_id: &str, balancer: &Balancer) -> Result<()> {
        self.pools.fresh().await?;
        let (name, held) = (&balancer.name, self.grants_of(cluster_id, &balancer.name));
        let names = self.names(cluster_id);
        ensure!(
            names.contains(name) || names.len() < MOST_BALANCERS,
            "a cluster may have {MOST_BALANCERS} load balancers"
        );
        if held.is_empty() {
            // To know the host's own addresses as they are now.
            self.hold().await?;
        }
        let grants = self.situation(cluster_id, name, held.clone()).choose(&balancer.cluster, &balancer.request)?;
        self.claims.extend(grants.iter().map(|grant| (grant.address, (cluster_id.to_owned(), name.clone()))));
        let allocation = |grant: &Grant| Allocation {
            address: grant.address,
            cluster_id: cluster_id.to_owned(),
            balancer: name.clone(),
            service: balancer.service.clone(),
        };
        // Pools that gain come first, so that no crash leaves the balancer with nothing.
        let mut pools = self.pools.select(|pool| grants.iter().chain(&held).any(|grant| grant.is_from(pool)));
        pools.sort_by_key(|pool| !grants.iter().any(|grant| grant.is_from(pool)));
        for pool in pools {
            let others = pool.allocations().iter().filter(|one| !one.is_for(cluster_id, name)).cloned();
            let own = grants.iter().filter(|grant| grant.is_from(&pool)).map(allocation);
            self.record(&pool, others.chain(own).collect()).await?;
        }
        self.pools.fresh().await?;
        if grants == held { Ok(()) } else { self.hold().await }
    }

    pub async fn release(&mut self, cluster_id: &str, name: &str) -> Result<()> {
        self.pools.fresh().await?;
        for pool in self.pools.select(|pool| pool.allocations().iter().any(|one| one.is_for(cluster_id, name))) {
            let others = pool.allocations().iter().filter(|one| !one.is_for(cluster_id, name));
            self.record(&pool, others.cloned().collect()).await?;
        }
        self.pools.fresh().await?;
        self.hold().await?;
        self.limit_claims(cluster_id, name, &[]);
        Ok(())
    }

    /// For a balancer that listens on no other addresses than these. It fails if one of them is not held.
    pub fn settle(&mut self, cluster_id: &str, name: &str, addresses: Vec<IpAddr>) -> Result<Ingress> {
        self.limit_claims(cluster_id, name, &addresses);
        match addresses.iter().find_map(|address| self.fault_of(*address)) {
            Some(fault) => bail!("{fault}"),
            None => Ok(Ingress::Addresses(addresses)),
        }
    }

    fn limit_claims(&mut self, cluster_id: &str, name: &str, addresses: &[IpAddr]) {
        self.claims.retain(|address, (id, own)| id != cluster_id || own != name || addresses.contains(address));
    }

    pub async fn repair(&mut self) -> Result<()> {
        self.pools.fresh().await?;
        let mut outcome = self.hold().await;
        for pool in self.pools.list() {
            outcome = outcome.and(self.record(&pool, pool.allocations().to_vec()).await);
        }
        outcome
    }

    /// IPv4 first.
    pub fn addresses_of(&self, cluster_id: &str, name: &str) -> Vec<IpAddr> {
        let mut addresses = Vec::from_iter(self.grants_of(cluster_id, name).iter().map(|grant| grant.address));
        addresses.dedup();
        addresses
    }

    pub fn names(&self, cluster_id: &str) -> BTreeSet<String> {
        let pools = self.pools.list();
        let recorded = pools.iter().flat_map(|pool| pool.allocations()).map(|one| (&one.cluster_id, &one.balancer));
        let all = recorded.chain(self.claims.values().map(|(id, name)| (id, name)));
        all.filter(|(id, _)| *id == cluster_id).map(|(_, name)| name.clone()).collect()
    }

    /// Why an address is not on its pool's interface.
    fn fault_of(&self, address: IpAddr) -> Option<&String> {
        self.holdings.faults.get(&address)
    }

    pub fn is_announcing(&self) -> bool {
        matches!(&self.interfaces, Interfaces::Own(held) if held.is_announcing())
    }

    pub fn uses_interfaces(&self) -> bool {
        matches!(&self.interfaces, Interfaces::Own(held) if !held.is_empty())
            || self.pools.list().iter().any(|pool| pool.spec.interface.is_some())
    }

    /// Writes a pool's status if it differs, and fails if the pool has changed meanwhile. The finalizer keeps the
    /// record for as long as anything is in it.
    pub async fn record(&self, pool: &AddressPool, mut allocations: Vec<Allocation>) -> Result<()> {
        ensure!(
            allocations.len() <= MOST_ALLOCATIONS.max(pool.allocations().len()) || pool.allocations().is_empty(),
            "AddressPool {} has given out {MOST_ALLOCATIONS} addresses, which is the most; add another pool",
            pool.name_any()
        );
        allocations.sort_by_key(|one| one.address);
        let (mut status, is_empty) = (pool.status.clone().unwrap_or_default(), allocations.is_empty());
        condition::set(&mut status.conditions, READY, self.finding(pool), pool.metadata.generation, Timestamp::now());
        status.size = AddressRange::total(&pool.spec.ranges().unwrap_or_default()).to_string();
        (status.used, status.allocations) = (allocations.len().try_into()?, allocations);
        if is_empty {
            let written = self.pools.set_status(pool, status).await?;
            return self.pools.remove_finalizer(&written, FINALIZER).await;
        }
        self.pools.set_status(&self.pools.add_finalizer(pool, FINALIZER).await?, status).await.map(drop)
    }

    fn finding(&self, pool: &AddressPool) -> Finding {
        let absent = pool.spec.interface.as_ref().filter(|name| !self.holdings.interfaces.contains(*name));
        if pool.metadata.deletion_timestamp.is_some() {
            Finding::no(
                "Deleting",
                "it gives out no more addresses, and goes when the Services in status.allocations do",
            )
        } else if let Err(fault) = pool.spec.ranges() {
            Finding::no("Invalid", fault)
        } else if let Some(name) = absent {
            Finding::no("NoInterface", format!("spec.interface: the host has no interface {name}"))
        } else if let Some(fault) = pool.allocations().iter().find_map(|one| self.fault_of(one.address)) {
            Finding::no("NotHeld", fault)
        } else {
            Finding::yes("Ready")
        }
    }

    fn grants_of(&self, cluster_id: &str, name: &str) -> Vec<Grant> {
        let mut grants = Vec::new();
        for pool in self.pools.list() {
            let own = pool.allocations().iter().filter(|one| one.is_for(cluster_id, name));
            grants.extend(own.map(|one| Grant { address: one.address, pool: pool.name_any() }));
        }
        grants.sort();
        grants
    }

    fn situation(&self, cluster_id: &str, name: &str, held: Vec<Grant>) -> Situation {
        let (pools, own) = (self.pools.list(), (cluster_id.to_owned(), name.to_owned()));
        let recorded = pools.iter().flat_map(|pool| pool.allocations()).filter(|one| !one.is_for(cluster_id, name));
        let claims = |is_own: bool| {
            Vec::from_iter(
                self.claims.iter().filter(|(_, owner)| (**owner == own) == is_own).map(|(address, _)| *address),
            )
        };
        Situation {
            taken: recorded.map(|one| one.address).chain(claims(false)).collect(),
            of_host: self.holdings.own_addresses.clone(),
            former: claims(true),
            held,
            pools,
        }
    }

    /// Where no pool names an interface, the host's network is not even looked at.
    async fn hold(&mut self) -> Result<()> {
        let is_needed = self.uses_interfaces();
        self.holdings = match &mut self.interfaces {
            Interfaces::Own(held) if is_needed => held.keep(&placements(&self.pools.list())).await?,
            Interfaces::OfReplica(Some(seen)) => seen.borrow().clone(),
            _ => Holdings::default(),
        };
        Ok(())
    }
}

pub fn placements(pools: &[Arc<AddressPool>]) -> Placements {
    let mut wanted = Placements::new();
    for pool in pools {
        let Some(interface) = &pool.spec.interface else { continue };
        let addresses = pool.allocations().iter().map(|one| one.address).filter(|address| !address.is_loopback());
        wanted.extend(addresses.map(|address| (address, interface.clone())));
    }
    wanted
}
