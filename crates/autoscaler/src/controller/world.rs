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
use slipway_api::karpenter::{NodeClassRef, Provisioner};
use slipway_api::{NodeClaim, NodePool};
use slipway_operator::{Cache, Wake};
use slipway_provider::Scope;

use super::metrics::Metrics;
use crate::install;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long an observer waits for kinds that the cluster may not have.
const PATIENCE_FOR_KINDS: Duration = Duration::from_secs(3);

pub struct World {
    pub scope: Arc<Scope>,
    pub is_attached: bool,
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
    pub provisioners: Cache<Provisioner>,
    /// Of each provider that could serve the cluster.
    pub classes: Vec<ClassKind>,
    pub metrics: Metrics,
    pub last_given_up: Mutex<Option<Instant>>,
    /// By pod UID: when its eviction was last refused, and why.
    pub refusals: Mutex<HashMap<String, (Instant, Finding)>>,
    /// The pools that have had a machine fail to register, until their status says so.
    pub failed_to_register: Mutex<BTreeSet<usize>>,
}

pub struct ClassKind {
    /// Its place among all.
    pub provider: usize,
    pub group: String,
    pub name: String,
    pub objects: Cache<DynamicObject>,
}

impl ClassKind {
    pub fn reference(&self, name: &str) -> NodeClassRef {
        NodeClassRef::new(&self.group, &self.name, name)
    }

    pub fn is_of(&self, class: &NodeClassRef) -> bool {
        self.group == class.group && self.name == class.kind
    }
}

impl World {
    pub fn new(scope: Arc<Scope>) -> Self {
        let (tenant, is_attached) = (&scope.tenant, scope.cluster().is_ok_and(|cluster| cluster.spec.is_attached()));
        let providers =
            scope.management.providers.iter().enumerate().filter(|(_, one)| !is_attached || one.serves_attached());
        let crds = providers.flat_map(|(place, one)| one.node_classes().iter().map(move |crd| (place, crd)));
        let kinds = crds.map(|(provider, crd)| {
            let kind = install::class_kind(crd);
            ClassKind { provider, objects: tenant.dynamic(&kind), group: kind.group, name: kind.kind }
        });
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
            provisioners: tenant.optional(),
            classes: kinds.collect(),
            is_attached,
            metrics: Metrics::new(&scope.key, tenant.nodes(), tenant.cache()),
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
        self.classes.iter().fold(wake.on(&self.provisioners), |wake, kind| wake.on(&kind.objects))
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

        let classes = try_join_all(self.classes.iter().map(|kind| kind.objects.fresh()));
        let own = async {
            tokio::try_join!(classes, self.pools.fresh(), self.provisioners.fresh(), self.claims.fresh()).map(drop)
        };
        if acts { own.await } else { tokio::time::timeout(PATIENCE_FOR_KINDS, own).await.unwrap_or(Ok(())) }
    }

    /// How long launches still pause after a claim was given up, so that no fault can make claims come and go in a rush.
    pub fn pause_left(&self) -> Option<Duration> {
        PAUSE_AFTER_FAILURE.checked_sub(self.last_given_up.lock().as_ref()?.elapsed())
    }
}
