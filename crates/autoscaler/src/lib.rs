//! The autoscaler of one cluster: pending pods become NodeClaims, NodeClaims become Machines, and empty nodes go.
//!
//! The tenant can write any NodeClaim, so nothing here grants anything: the Machine controller checks limits again.

mod catalog;
mod claims;
mod demand;
mod emptiness;
mod install;
mod market;
mod pools;
mod provision;
mod snapshot;
mod termination;
mod usage;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::DynamicObject;
use parking_lot::Mutex;
use slipway_api::cluster::NODES_READY;
use slipway_api::{NodeClaim, NodePool};
use slipway_operator::{Cache, Next, Pass, awake, run_passes};
use slipway_provider::Scope;

use crate::catalog::Catalog;
use crate::snapshot::Snapshot;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// After a start or a suspend, a node that is not Ready is not written off for this long.
/// Kubernetes itself takes 50 s to miss a node, so a minute would leave the node only ten seconds.
const TIME_TO_REPORT: Duration = Duration::from_secs(120);

/// Runs until it is dropped.
pub async fn run(scope: Arc<Scope>) {
    let installed = Arc::new(tokio::sync::Notify::new());
    let scale = async {
        // A watch of a kind that is not there yet would only back off.
        installed.notified().await;
        let world = World::new(scope.clone());
        let wake = scope.wake().on(&scope.management.provider_objects).on(&world.pods).on(&world.nodes);
        let wake = wake.on(&world.pools).on(&world.claims).on(&world.daemon_sets);
        let wake = world.classes.iter().fold(wake, |wake, classes| wake.on(classes));
        let autoscaler = Autoscaler { world, provisioner: Default::default(), emptiness: Default::default() };
        run_passes(format!("autoscaler of {}", scope.key), wake, autoscaler).await;
    };
    tokio::join!(install::run(scope.clone(), installed.clone()), scale);
}

/// Everything that the autoscaler watches.
struct World {
    scope: Arc<Scope>,
    pods: Cache<Pod>,
    nodes: Cache<Node>,
    daemon_sets: Cache<DaemonSet>,
    addons: Cache<Deployment>,
    pools: Cache<NodePool>,
    claims: Cache<NodeClaim>,
    /// The node classes of each provider, in the providers' order.
    classes: Vec<Cache<DynamicObject>>,
    last_given_up: Mutex<Option<Instant>>,
}

impl World {
    fn new(scope: Arc<Scope>) -> Self {
        let (tenant, providers) = (&scope.tenant, &scope.management.providers);
        Self {
            pods: tenant.pods(),
            nodes: tenant.nodes(),
            daemon_sets: tenant.daemon_sets(),
            addons: tenant.addon_deployments(),
            pools: tenant.cache(),
            claims: tenant.cache(),
            classes: providers.iter().map(|provider| tenant.dynamic(&install::class_kind(provider.as_ref()))).collect(),
            last_given_up: Mutex::default(),
            scope,
        }
    }

    async fn fresh(&self) -> Result<()> {
        let classes = try_join_all(self.classes.iter().map(Cache::fresh));
        let workloads = async { tokio::try_join!(self.pods.fresh(), self.daemon_sets.fresh(), self.addons.fresh()) };
        let machines =
            async { tokio::try_join!(self.nodes.fresh(), self.claims.fresh(), self.scope.management.fresh()) };
        tokio::try_join!(classes, workloads, machines, self.pools.fresh()).map(drop)
    }

    /// How long launches still pause after a claim was given up, so that no fault can make claims come and go in a rush.
    fn pause_left(&self) -> Option<Duration> {
        PAUSE_AFTER_FAILURE.checked_sub(self.last_given_up.lock().as_ref()?.elapsed())
    }

    /// The name of a claim's Machine and Node. It follows from the UID, so that a repeated launch is the same launch.
    fn machine_name(&self, claim: &NodeClaim) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, claim.uid().unwrap_or_default().as_bytes());
        format!("{}-{}", self.scope.id, hex::encode(&digest.as_ref()[..4]))
    }
}

struct Autoscaler {
    world: World,
    provisioner: provision::Provisioner,
    emptiness: emptiness::Emptiness,
}

#[async_trait]
impl Pass for Autoscaler {
    /// One step's failure does not keep the others from their turn.
    async fn pass(&mut self) -> Result<Next> {
        let world = &self.world;
        world.fresh().await?;
        let catalog = Catalog::of(world)?;
        let claims = claims::advance_all(world, &catalog).await;
        world.fresh().await?;

        let grace = TIME_TO_REPORT.checked_sub(awake::time());
        let snapshot = Snapshot::take(world, &catalog, grace.is_some());
        let provisioned = self.provisioner.provision(world, &catalog, &snapshot).await;
        if provisioned.is_ok() {
            world.scope.report(NODES_READY, claims::readiness(world, &snapshot));
        }
        let emptied = self.emptiness.remove_empty(world, &snapshot, &self.provisioner.nominations).await;
        pools::report(world, &catalog, &snapshot).await?;
        Ok(claims?.min(provisioned?).min(emptied?).min(grace.map_or(Next::OnChange, Next::After)))
    }
}
