//! Everything that the autoscaler watches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::api::DynamicObject;
use parking_lot::Mutex;
use slipway_api::condition::Finding;
use slipway_api::{NodeClaim, NodePool};
use slipway_operator::{Cache, Wake};
use slipway_provider::Scope;

use crate::install;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long an observer waits for kinds that the cluster may not have.
const PATIENCE_FOR_KINDS: Duration = Duration::from_secs(3);

pub struct World {
    pub scope: Arc<Scope>,
    pub pods: Cache<Pod>,
    pub nodes: Cache<Node>,
    pub daemon_sets: Cache<DaemonSet>,
    pub addons: Cache<Deployment>,
    pub namespaces: Cache<Namespace>,
    pub budgets: Cache<PodDisruptionBudget>,
    pub volume_claims: Cache<PersistentVolumeClaim>,
    pub volumes: Cache<PersistentVolume>,
    pub storage_classes: Cache<StorageClass>,
    pub csi_nodes: Cache<CSINode>,
    pub pools: Cache<NodePool>,
    pub claims: Cache<NodeClaim>,
    /// The node classes of each provider that could serve the cluster, by its place among all.
    pub classes: Vec<(usize, Cache<DynamicObject>)>,
    pub last_given_up: Mutex<Option<Instant>>,
    /// By pod UID: when its eviction was last refused, and why.
    pub refusals: Mutex<HashMap<String, (Instant, Finding)>>,
    /// The pools that have had a machine fail to register, until their status says so.
    pub failed_to_register: Mutex<BTreeSet<usize>>,
}

impl World {
    pub fn new(scope: Arc<Scope>) -> Self {
        let (tenant, is_attached) = (&scope.tenant, scope.cluster().is_ok_and(|cluster| cluster.spec.is_attached()));
        let providers =
            scope.management.providers.iter().enumerate().filter(|(_, one)| !is_attached || one.serves_attached());
        Self {
            pods: tenant.pods(),
            nodes: tenant.nodes(),
            daemon_sets: tenant.daemon_sets(),
            addons: tenant.addon_deployments(),
            namespaces: tenant.cache(),
            budgets: tenant.cache(),
            volume_claims: tenant.volume_claims(),
            volumes: tenant.cache(),
            storage_classes: tenant.cache(),
            csi_nodes: tenant.cache(),
            pools: tenant.cache(),
            claims: tenant.cache(),
            classes: providers
                .map(|(place, one)| (place, tenant.dynamic(&install::class_kind(one.as_ref()))))
                .collect(),
            last_given_up: Mutex::default(),
            refusals: Mutex::default(),
            failed_to_register: Mutex::default(),
            scope,
        }
    }

    pub fn wake(&self) -> Wake {
        let wake = self.scope.wake().on(&self.scope.management.provider_objects).on(&self.pools).on(&self.claims);
        let wake = wake.on(&self.pods).on(&self.nodes).on(&self.daemon_sets).on(&self.namespaces).on(&self.budgets);
        let wake = wake.on(&self.volume_claims).on(&self.volumes).on(&self.storage_classes).on(&self.csi_nodes);
        self.classes.iter().fold(wake, |wake, (_, classes)| wake.on(classes))
    }

    /// Unless it `acts`, it goes on without the autoscaler's own kinds, which may not be installed.
    pub async fn fresh(&self, acts: bool) -> Result<()> {
        let workloads = async {
            tokio::try_join!(self.pods.fresh(), self.daemon_sets.fresh(), self.addons.fresh(), self.budgets.fresh())
        };
        let storage = async {
            tokio::try_join!(
                self.volume_claims.fresh(),
                self.volumes.fresh(),
                self.storage_classes.fresh(),
                self.csi_nodes.fresh()
            )
        };
        tokio::try_join!(
            workloads,
            storage,
            self.namespaces.fresh(),
            self.nodes.fresh(),
            self.scope.management.fresh()
        )?;

        let (cluster, providers) = (self.scope.cluster()?, &self.scope.management.providers);
        let is_installed = |place: usize| !cluster.spec.is_attached() || cluster.spec.may_use(providers[place].name());
        let classes = try_join_all(
            self.classes.iter().filter(|(place, _)| is_installed(*place)).map(|(_, classes)| classes.fresh()),
        );
        let own = async { tokio::try_join!(classes, self.pools.fresh(), self.claims.fresh()).map(drop) };
        if acts { own.await } else { tokio::time::timeout(PATIENCE_FOR_KINDS, own).await.unwrap_or(Ok(())) }
    }

    /// How long launches still pause after a claim was given up, so that no fault can make claims come and go in a rush.
    pub fn pause_left(&self) -> Option<Duration> {
        PAUSE_AFTER_FAILURE.checked_sub(self.last_given_up.lock().as_ref()?.elapsed())
    }
}
