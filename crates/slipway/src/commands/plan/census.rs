//! Which pods there are, and which their workloads would add, each counted once.
//!
//! A pod, its ReplicaSet and its Deployment may come in any order, and a later object replaces an earlier one. So pods
//! and templates wait in a spool until all is known, and only a small record of each stays in memory.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use slipway_manifests::Spool;

use super::workload::{Identity, Workload};
use crate::BadInput;

pub const MAX_PODS: u64 = 2_000_000;
const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    Job,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Id {
    kind: Kind,
    /// `namespace/name`
    path: Box<str>,
}

#[derive(Default)]
pub struct Census {
    spool: Spool<Pod>,
    spooled: usize,
    pods: HashMap<Box<str>, PodRecord>,
    workloads: HashMap<Id, WorkloadRecord>,
    /// The replicas of all workloads that have no owner.
    replicas: u64,
}

struct PodRecord {
    /// In the spool.
    position: usize,
    owner: Option<Id>,
    /// The Deployment that its ReplicaSet's name points to, for when that ReplicaSet is not among the inputs.
    deployment: Option<Id>,
    /// Neither finished nor being deleted: one of its workload's replicas.
    is_active: bool,
    is_bound: bool,
}

struct WorkloadRecord {
    position: usize,
    owner: Option<Id>,
    replicas: u32,
    identity: Option<Box<Identity>>,
    /// Of its template, and of the template of the first object of its name.
    placement: (u64, u64),
    is_replacement: bool,
}

impl Census {
    pub fn add_pod(&mut self, pod: &Pod) -> Result<()> {
        let owner = controller(&pod.metadata);
        let deployment = owner.as_ref().filter(|owner| owner.kind == Kind::ReplicaSet).and_then(|owner| {
            let path = owner.path.strip_suffix(pod.labels().get(TEMPLATE_HASH)?.as_str())?.strip_suffix('-')?;
            Some(Id { kind: Kind::Deployment, path: path.into() })
        });
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let record = PodRecord {
            position: self.spool(pod)?,
            owner,
            deployment,
            is_active: pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed")),
            is_bound: pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
        };
        self.pods.insert(path(&pod.metadata, &pod.name_any()), record);
        Ok(())
    }

    pub fn add_workload(&mut self, kind: Kind, workload: Workload) -> Result<()> {
        let placement = workload.placement_hash();
        let Workload { metadata, template, replicas, identity } = workload;
        let id = Id { kind, path: path(&metadata, metadata.name.as_deref().unwrap_or_default()) };
        let earlier = self.workloads.remove(&id);
        let replicas = replicas.or(earlier.as_ref().map(|earlier| earlier.replicas)).unwrap_or(1);
        let owner = controller(&metadata).filter(|owner| (kind, owner.kind) == (Kind::ReplicaSet, Kind::Deployment));
        let ObjectMeta { labels, annotations, .. } = template.metadata.unwrap_or_default();
        let (name, namespace) = (metadata.name, metadata.namespace);
        let pod_metadata = ObjectMeta { name, namespace, labels, annotations, ..ObjectMeta::default() };
        let record = WorkloadRecord {
            position: self.spool(&Pod { metadata: pod_metadata, spec: template.spec, status: None })?,
            owner,
            replicas: if metadata.deletion_timestamp.is_some() { 0 } else { replicas },
            identity,
            placement: (placement, earlier.as_ref().map_or(placement, |earlier| earlier.placement.1)),
            is_replacement: earlier.is_some(),
        };
        self.replicas = self.replicas + record.own_replicas() - earlier.map_or(0, |earlier| earlier.own_replicas());
        self.workloads.insert(id, record);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.spooled == 0
    }

    /// Pods and replicas may be the same ones, so until all is read, each has the whole limit.
    pub fn check_size(&self) -> Result<(), String> {
        check_total(self.replicas.max(self.pods.len() as u64))
    }

    /// Hands on each pod, and with a count, each template under its workload's name. `claims` has the `namespace/name`
    /// of each PersistentVolumeClaim.
    pub fn count(self, claims: &HashSet<String>, mut take: impl FnMut(Pod, Option<u32>)) -> Result<()> {
        let (staying, missing) = self.settle();
        let total = staying.len() as u64 + missing.values().map(|(_, count)| u64::from(*count)).sum::<u64>();
        check_total(total).map_err(BadInput)?;
        let mut running =
            Vec::from_iter(self.pods.values().filter(|pod| pod.is_active && staying.contains(&pod.position)));
        running.sort_by_key(|pod| pod.position);
        let revisions: HashMap<&Id, &str> = running.into_iter().filter_map(PodRecord::revision).collect();

        for (position, pod) in self.spool.replay()?.enumerate() {
            let mut pod = pod?;
            if staying.contains(&position) {
                take(pod, None);
                continue;
            }
            let Some((id, count)) = missing.get(&position) else { continue };
            let record = &self.workloads[id];
            if id.kind == Kind::Deployment {
                // Its ReplicaSet would add this, and `matchLabelKeys` usually names it.
                let revision =
                    revisions.get(id).map_or_else(|| format!("planned-{position}"), |hash| (*hash).to_owned());
                pod.labels_mut().insert(TEMPLATE_HASH.to_owned(), revision);
            }
            let Some(identity) = record.identity.as_ref().filter(|identity| !identity.claims.is_empty()) else {
                take(pod, Some(*count));
                continue;
            };
            // A replica whose claims are left from earlier is tied to their zone.
            let exists = |claim: &str| claims.contains(&*path(&pod.metadata, claim));
            let is_running = |name: &String| {
                self.pods
                    .get(&path(&pod.metadata, name))
                    .is_some_and(|pod| pod.is_active && staying.contains(&pod.position))
            };
            let names =
                (0..record.replicas).map(|index| format!("{}-{}", pod.name_any(), identity.first_ordinal + index));
            let mut fresh = *count;
            for name in names.filter(|name| !is_running(name)).take(*count as usize) {
                if identity.claim_names(&name).any(|claim| exists(&claim)) {
                    take(identity.with_volumes(&pod, &name, exists), Some(1));
                    fresh -= 1;
                }
            }
            if fresh > 0 {
                take(identity.with_volumes(&pod, "", |_| false), Some(fresh));
            }
        }
        Ok(())
    }

    /// By position in the spool: the pods that stay, and how many each workload lacks.
    fn settle(&self) -> (HashSet<usize>, HashMap<usize, (Id, u32)>) {
        let mut staying: HashSet<usize> = self.pods.values().map(|pod| pod.position).collect();
        let mut owned: HashMap<&Id, Vec<(&str, &PodRecord)>> = HashMap::new();
        for (path, pod) in self.pods.iter().filter(|(_, pod)| pod.is_active) {
            let direct = pod.owner.as_ref().and_then(|owner| self.workloads.get_key_value(owner));
            let workload = direct.map(|(id, record)| self.owner_of(record).unwrap_or(id)).or(pod.deployment.as_ref());
            if let Some(workload) = workload {
                owned.entry(workload).or_default().push((path, pod));
            }
        }

        let mut missing = HashMap::new();
        for (id, record) in self.workloads.iter().filter(|(_, record)| self.owner_of(record).is_none()) {
            let mut pods = owned.remove(id).unwrap_or_default();
            if record.is_replacement {
                // Controllers remove pending pods first, and a StatefulSet its highest ordinals.
                pods.sort_by_key(|(path, pod)| (id.kind != Kind::StatefulSet && !pod.is_bound, path.len(), *path));
                let kept = if record.placement.0 == record.placement.1 { record.replicas as usize } else { 0 };
                for (_, pod) in pods.drain(kept.min(pods.len())..) {
                    staying.remove(&pod.position);
                }
            }
            if let Some(count @ 1..) = record.replicas.checked_sub(pods.len() as u32) {
                missing.insert(record.position, (id.clone(), count));
            }
        }
        (staying, missing)
    }

    /// The Deployment of a ReplicaSet, if it is among the inputs.
    fn owner_of<'a>(&self, record: &'a WorkloadRecord) -> Option<&'a Id> {
        record.owner.as_ref().filter(|owner| self.workloads.contains_key(owner))
    }

    fn spool(&mut self, pod: &Pod) -> Result<usize> {
        self.spool.push(pod)?;
        self.spooled += 1;
        Ok(self.spooled - 1)
    }
}

impl PodRecord {
    /// Its Deployment, and the hash of the template that it was made from.
    fn revision(&self) -> Option<(&Id, &str)> {
        let deployment = self.deployment.as_ref()?;
        Some((deployment, self.owner.as_ref()?.path.get(deployment.path.len() + 1..)?))
    }
}

impl WorkloadRecord {
    fn own_replicas(&self) -> u64 {
        if self.owner.is_some() { 0 } else { self.replicas.into() }
    }
}

fn check_total(pods: u64) -> Result<(), String> {
    if pods > MAX_PODS { Err(format!("that makes {pods} pods, and a plan may have {MAX_PODS}")) } else { Ok(()) }
}

fn path(within: &ObjectMeta, name: &str) -> Box<str> {
    format!("{}/{name}", within.namespace.as_deref().unwrap_or_default()).into()
}

fn controller(metadata: &ObjectMeta) -> Option<Id> {
    let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    let kind = match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "Deployment") => Kind::Deployment,
        ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
        ("apps/v1", "StatefulSet") => Kind::StatefulSet,
        ("batch/v1", "Job") => Kind::Job,
        _ => return None,
    };
    Some(Id { kind, path: path(metadata, &owner.name) })
}
