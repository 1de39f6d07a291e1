//! Everything that bears on a plan, whether it comes from watches, from lists or from files.

pub(crate) mod counts;
pub(crate) mod demand;
mod labels;
pub(crate) mod older;
pub(crate) mod pod;
pub(crate) mod requests;
pub(crate) mod selectors;
pub(crate) mod volumes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::condition::Finding;
use slipway_api::karpenter::NodeClassRef;
use slipway_api::quantity::Resources;
use slipway_api::{NodeClaim, NodePool};
use slipway_planner::Demand;
use slipway_provider::{Drift, Offering, OfferingKey};

use self::pod::{Family, Place, PodRecord, Recorder};

#[derive(Default)]
pub struct Inventory {
    pub nodes: Vec<Arc<Node>>,
    pub claims: Vec<Arc<NodeClaim>>,
    pub pools: Vec<Arc<NodePool>>,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
    pub volume_claims: Vec<Arc<PersistentVolumeClaim>>,
    pub volumes: Vec<Arc<PersistentVolume>>,
    pub storage_classes: Vec<Arc<StorageClass>>,
    pub csi_nodes: Vec<Arc<CSINode>>,
    pub namespaces: Vec<Arc<Namespace>>,
    /// Each node class, or why it cannot be used.
    pub classes: BTreeMap<NodeClassRef, Result<Class, Finding>>,
    /// Those beyond the pools' own.
    pub limits: Vec<Limit>,
    pub(crate) pods: Vec<Arc<PodRecord>>,
    pub(crate) recorder: Recorder,
    /// Set while Slipway itself runs the cluster's nodes.
    pub(crate) cluster_id: Option<String>,
    /// The group and kind of each provider's node class.
    pub(crate) class_kinds: Vec<(String, String)>,
    /// By claim name: what its machine has that its class no longer selects.
    pub(crate) outdated: HashMap<String, Finding>,
}

#[derive(Clone, Default)]
pub struct Class {
    pub provider: String,
    pub offerings: Arc<[Offering]>,
    /// How many more of each offering can be had. Empty: any number.
    pub counts: Vec<usize>,
    pub(crate) spec: Option<Arc<Value>>,
    pub(crate) drift: Option<Arc<dyn Drift>>,
    pub(crate) generation: Option<i64>,
    /// Of what in the spec shapes a node. `None`: not known.
    pub(crate) hash: Option<String>,
    pub(crate) sold_out: Arc<BTreeSet<OfferingKey>>,
    /// By instance type: what real nodes have had less of than was offered.
    pub(crate) learnt: BTreeMap<String, slipway_planner::Resources>,
}

impl Class {
    pub fn new(provider: &str, offerings: Arc<[Offering]>) -> Self {
        Self { provider: provider.to_owned(), offerings, ..Self::default() }
    }
}

/// A limit that is never exceeded, not even while a node and its replacement both run.
#[derive(Clone)]
pub struct Limit {
    /// Such as `the Cluster`.
    pub owner: String,
    /// `None`: it is on the machines of all providers.
    pub provider: Option<String>,
    pub most: Resources,
    pub used: Resources,
}

impl Limit {
    pub(crate) fn covers(&self, provider: &str) -> bool {
        self.provider.as_ref().is_none_or(|own| own == provider)
    }
}

impl Inventory {
    /// One that has finished is left out.
    pub fn add_pod(&mut self, pod: &Pod) {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        if !matches!(phase, Some("Succeeded" | "Failed")) {
            self.pods.push(Arc::new(self.recorder.record(pod, 1)));
        }
    }

    /// Pods that do not exist yet. The template has the namespace and the name of their workload.
    pub fn add_replicas(&mut self, template: &Pod, count: usize) {
        if count == 0 {
            return;
        }
        let mut record = self.recorder.record(template, count);
        // Such replicas can go nowhere else, and may be too many for their node.
        if let Place::Bound(node) = record.place.clone() {
            record.place = Place::Queued;
            let mut demand = Demand::clone(&record.family.demand);
            demand.node_terms = vec![vec![selectors::is_in(selectors::NODE_NAME, [node])]];
            record.family = Arc::new(Family { demand: Arc::new(demand), ..Family::clone(&record.family) });
        }
        self.pods.push(Arc::new(record));
    }

    /// Whether a provider of ours has this kind of node class.
    pub(crate) fn serves(&self, class: &NodeClassRef) -> bool {
        self.class_kinds.iter().any(|(group, kind)| *group == class.group && *kind == class.kind)
    }

    pub(crate) fn class(&self, reference: &NodeClassRef) -> Result<&Class, Finding> {
        let NodeClassRef { group, kind, name, .. } = reference;
        let cause = match self.classes.get(reference) {
            Some(class) => return class.as_ref().map_err(Finding::clone),
            None if self.class_kinds.is_empty() || self.serves(reference) => format!("there is no {kind} named {name}"),
            None => {
                let known: Vec<String> =
                    self.class_kinds.iter().map(|(group, kind)| format!("{kind}.{group}")).collect();
                format!("no Provider has the node class {kind}.{group}; use {}", known.join(" or "))
            }
        };
        Err(Finding::no("NodeClassNotFound", cause))
    }

    pub(crate) fn machine_name(&self, claim: &NodeClaim) -> Option<String> {
        Some(machine_name(self.cluster_id.as_ref()?, claim))
    }
}

/// The name of a claim's Machine, and of its Node where Slipway can choose that. It follows from the UID, so that a
/// repeated launch is the same launch, and no tenant can choose it.
pub(crate) fn machine_name(cluster_id: &str, claim: &NodeClaim) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, claim.uid().unwrap_or_default().as_bytes());
    format!("{cluster_id}-{}", hex::encode(&digest.as_ref()[..4]))
}
