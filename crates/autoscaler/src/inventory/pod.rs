//! What is kept of a pod: a small record, with one copy of all that it has in common with others.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use slipway_api::duration::Span;
use slipway_api::names::{annotation, label};
use slipway_operator::Key;
use slipway_planner::{Demand, Role};

use super::demand;
use super::labels::PodLabels;

#[derive(Clone)]
pub struct PodRecord {
    pub name: String,
    pub uid: String,
    /// More than one for the replicas of a template.
    pub count: usize,
    pub family: Arc<Family>,
    pub place: Place,
    /// When its grace period ends, once it has been deleted.
    pub ends: Option<Timestamp>,
    /// Until when it must not be disrupted.
    pub protected_until: Option<Timestamp>,
    /// One from a file, which has no UID, is unless it says otherwise.
    pub is_ready: bool,
    pub volumes: Box<[VolumeUse]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Family {
    /// The name of the workload that makes another when one is evicted.
    pub owner: Option<String>,
    pub labels: PodLabels,
    /// Without the labels, so that families can share it.
    pub demand: Arc<Demand>,
    pub role: Role,
    pub is_daemon: bool,
    /// Whether it claims devices, which the plan leaves out.
    pub claims_devices: bool,
}

#[derive(Clone, PartialEq)]
pub enum Place {
    Bound(String),
    /// Room is being kept for it on this node.
    Nominated(String),
    Unschedulable,
    /// The scheduler has not looked at it yet.
    Queued,
    /// It has a scheduling gate.
    Gated,
}

#[derive(Clone)]
pub enum VolumeUse {
    Claim(String),
    /// A claim that is made for the pod, of this class or else the default one.
    Ephemeral {
        claim: String,
        class: Option<String>,
    },
}

/// Makes records, and remembers what they share.
#[derive(Default)]
pub struct Recorder {
    families: HashSet<Arc<Family>>,
    demands: HashSet<Arc<Demand>>,
}

impl Recorder {
    pub fn record(&mut self, pod: &Pod, count: usize) -> PodRecord {
        let no_spec = PodSpec::default();
        let (spec, namespace) =
            (pod.spec.as_ref().unwrap_or(&no_spec), pod.metadata.namespace.as_deref().unwrap_or("default"));
        let owner = pod.owner_references().iter().max_by_key(|owner| owner.controller);
        let (mut demand, role) = (demand::of(spec, namespace, pod.labels()), role(pod));
        // CoreDNS would rather have two nodes, but that is no reason to pay for a second.
        if role == Role::Addon {
            demand.preferences.clear();
        }
        let family = Family {
            owner: owner.map(|owner| workload_name(pod, owner)),
            labels: PodLabels::of(pod.labels()),
            demand: shared(&mut self.demands, demand),
            role,
            is_daemon: owner.is_some_and(|owner| owner.kind == "DaemonSet"),
            claims_devices: spec.resource_claims.iter().flatten().next().is_some(),
        };
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        PodRecord {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            count,
            family: shared(&mut self.families, family),
            place: place(pod, spec),
            ends: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            protected_until: protected_until(pod),
            is_ready: ready.map_or(pod.metadata.uid.is_none(), |ready| ready.status == "True"),
            volumes: spec.volumes.iter().flatten().filter_map(|volume| volume_use(pod, volume)).collect(),
        }
    }

    pub fn forget_unused(&mut self) {
        self.families.retain(|family| Arc::strong_count(family) > 1);
        self.demands.retain(|demand| Arc::strong_count(demand) > 1);
    }
}

fn shared<T: Eq + Hash>(known: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        known.insert(value.clone());
        value
    })
}

impl Family {
    pub fn daemon_set(&self) -> Option<&str> {
        self.owner.as_deref().filter(|_| self.is_daemon)
    }
}

impl PodRecord {
    pub fn key(&self) -> Key {
        Key::new(&self.family.demand.namespace, &self.name)
    }

    /// As `namespace/name`. A pod without an owner is its own.
    pub fn workload(&self) -> String {
        format!("{}/{}", self.family.demand.namespace, self.family.owner.as_ref().unwrap_or(&self.name))
    }

    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.ends.is_none() && self.protected_until.is_some_and(|until| until > now)
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.place, Place::Bound(_))
    }
}

pub fn role(pod: &Pod) -> Role {
    if pod.owner_references().iter().any(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str())) {
        Role::Fixture
    } else if pod.metadata.namespace.as_deref() == Some("kube-system") && pod.labels().contains_key(label::ADDON) {
        Role::Addon
    } else {
        Role::Workload
    }
}

/// A Deployment's ReplicaSet is named after it, with the hash of the template.
fn workload_name(pod: &Pod, owner: &OwnerReference) -> String {
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')).unwrap_or(&owner.name).to_owned()
}

fn place(pod: &Pod, spec: &PodSpec) -> Place {
    let given = |name: Option<&String>| name.filter(|name| !name.is_empty()).cloned();
    let mut verdicts = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if let Some(node) = given(spec.node_name.as_ref()) {
        Place::Bound(node)
    } else if let Some(node) = given(pod.status.as_ref().and_then(|status| status.nominated_node_name.as_ref())) {
        Place::Nominated(node)
    } else if spec.scheduling_gates.iter().flatten().next().is_some() {
        Place::Gated
    } else if verdicts.any(|verdict| verdict.reason.as_deref() == Some("Unschedulable")) {
        Place::Unschedulable
    } else {
        Place::Queued
    }
}

/// The annotation is `true`, or a duration that counts from the pod's start.
fn protected_until(pod: &Pod) -> Option<Timestamp> {
    let value =
        [annotation::DO_NOT_DISRUPT, annotation::DO_NOT_EVICT].iter().find_map(|key| pod.annotations().get(*key))?;
    if value == "true" {
        return Some(Timestamp::MAX);
    }
    let length = Span::try_from(value.clone()).ok()?.length()?;
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    Some(started.and_then(|started| started.0.checked_add(length).ok()).unwrap_or(Timestamp::MAX))
}

fn volume_use(pod: &Pod, volume: &Volume) -> Option<VolumeUse> {
    if let Some(source) = &volume.persistent_volume_claim {
        return Some(VolumeUse::Claim(source.claim_name.clone()));
    }
    let class = volume.ephemeral.as_ref()?.volume_claim_template.as_ref()?.spec.storage_class_name.clone();
    Some(VolumeUse::Ephemeral { claim: format!("{}-{}", pod.name_any(), volume.name), class })
}
