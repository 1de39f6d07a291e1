//! What every replica does, whether or not it leads.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use kube::Client;
use slipway_api::AddressPool;
use slipway_gateway::Porter;
use slipway_host::{HeldAddresses, Holdings, Placements};
use slipway_operator::{Cache, Election, Next, Pass, Wake, describe, run_passes};
use tokio::sync::watch;

use super::holder;
use crate::ledger::placements;
use crate::listeners::Listeners;
use crate::records::Records;

/// The kernel takes an address off by itself after this long, should its holder be killed.
const LIFETIME: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);

pub struct Replica {
    client: Client,
    election: Election,
    held: HeldAddresses,
    holdings: watch::Sender<Holdings>,
}

impl Replica {
    /// `dir` must outlive the process for as long as the pod lives.
    pub fn new(client: &Client, identity: &str, dir: &Path) -> Result<Self> {
        let (held, election) = (HeldAddresses::open(dir)?.lasting(LIFETIME), holder::election(client, identity));
        Ok(Self { client: client.clone(), election, held, holdings: watch::Sender::default() })
    }

    pub fn holdings(&self) -> watch::Receiver<Holdings> {
        self.holdings.subscribe()
    }

    /// Runs until it is dropped.
    pub async fn run(&mut self, porter: Arc<Porter>) {
        let (records, pools) = (Records::watch(&self.client).0, Cache::<AddressPool>::all(&self.client));
        let (is_holder, mut changes) = watch::channel(false);
        let forwarding = Forwarding {
            records: Records(records.clone()),
            listeners: Listeners::ahead_of_addresses(porter),
            served: BTreeSet::new(),
        };
        let contend = async {
            // It must know what to hold before it takes over.
            while tokio::try_join!(records.fresh(), pools.fresh()).is_err() {}
            holder::contend(&self.election, &is_holder).await;
        };
        let hold = async {
            loop {
                let wanted = if *changes.borrow_and_update() { placements(&pools.list()) } else { Placements::new() };
                match self.held.keep(&wanted).await {
                    Ok(holdings) => {
                        let before = self.holdings.send_replace(holdings.clone());
                        let new = holdings.faults.iter().filter(|(address, _)| !before.faults.contains_key(address));
                        new.for_each(|(_, fault)| tracing::warn!("{fault}"));
                    }
                    Err(error) => tracing::warn!("{}", describe(&error)),
                }
                let _ = tokio::time::timeout(RENEWAL, changes.changed()).await;
            }
        };
        tokio::join!(run_passes("balancers".to_owned(), Wake::default().on(&records), forwarding), contend, hold);
    }

    /// Lets another take over at once.
    pub async fn resign(&mut self) -> Result<()> {
        self.held.keep(&Placements::new()).await?;
        self.election.resign().await
    }
}

struct Forwarding {
    records: Records,
    listeners: Listeners,
    /// By cluster id and name.
    served: BTreeSet<(String, String)>,
}

#[async_trait]
impl Pass for Forwarding {
    async fn pass(&mut self) -> Result<Next> {
        let records = self.records.all().await?;
        let wanted = BTreeSet::from_iter(records.iter().map(|one| (one.cluster_id.clone(), one.balancer.name.clone())));
        for (cluster_id, name) in self.served.difference(&wanted) {
            self.listeners.close(cluster_id, name).await;
        }
        self.served = wanted;
        let mut outcome = Ok(Next::OnChange);
        for one in &records {
            outcome = self.listeners.serve(&one.cluster_id, &one.balancer, &one.addresses, None).await.and(outcome);
        }
        outcome
    }
}
