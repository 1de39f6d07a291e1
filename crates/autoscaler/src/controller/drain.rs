//! Evicts a node's pods in waves: ordinary pods, ordinary daemons, critical pods, critical daemons.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::condition::Finding;
use slipway_api::karpenter::DRAINED;
use slipway_api::names::annotation::DO_NOT_DISRUPT;
use slipway_operator::awake;
use slipway_planner::Role;

use super::provision::Outlook;
use super::{World, nodes, together};
use crate::inventory::pod::PodRecord;
use crate::inventory::selectors;
use crate::snapshot::{Member, Snapshot};

/// A pod that is still there this long after its grace period is on a node that no longer answers.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// How long a pod stays for the node that it is to go to.
const PATIENCE_FOR_REPLACEMENTS: Duration = Duration::from_secs(15 * 60);
/// A budget that has refused an eviction is not asked again for this long.
const REFUSAL_HOLDS: Duration = Duration::from_secs(1);
/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;

pub struct Drain<'a> {
    pub world: &'a World,
    pub snapshot: &'a Snapshot,
    pub outlook: &'a Outlook,
    pub member: &'a Member,
    /// When the node goes regardless.
    pub deadline: Option<Timestamp>,
}

impl Drain<'_> {
    pub async fn step(&self) -> Result<Finding> {
        let pods = self.member.pods.iter().filter_map(|record| Some((record, self.world.pods.get(&record.key())?)));
        let to_go: Vec<(&Arc<PodRecord>, Arc<Pod>)> = pods.filter(|(record, pod)| must_go(record, pod)).collect();
        let wave = |(record, pod): &(&Arc<PodRecord>, Arc<Pod>)| {
            (
                pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0) >= CRITICAL,
                record.family.role == Role::Fixture,
            )
        };
        let Some(first) = to_go.iter().map(wave).min() else { return Ok(Finding::yes(DRAINED)) };
        let living = to_go.iter().filter(|(_, pod)| pod.metadata.deletion_timestamp.is_none());
        let obstacles = together(living.map(|one| self.dislodge(one.0, &one.1, wave(one) == first)).collect()).await;
        let obstacle = obstacles.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().next();
        Ok(obstacle.unwrap_or_else(|| Finding::no("Draining", "waiting for its pods to end")))
    }

    /// Returns what keeps the pod there, if anything.
    async fn dislodge(&self, record: &PodRecord, pod: &Pod, is_its_turn: bool) -> Result<Option<Finding>> {
        let (key, now) = (record.key(), self.snapshot.now);
        let api = Api::<Pod>::namespaced(self.world.scope.tenant.client.clone(), &key.namespace);
        // The UID keeps a StatefulSet's new pod of the same name, on another node, from being hit.
        let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
        let grace = SignedDuration::from_secs(
            pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or(30),
        );
        let outcome = if let Some(left) = self.deadline.map(|end| end.duration_since(now)).filter(|left| *left <= grace)
        {
            // Any later, and the machine would go before the pod had had its time to end.
            let options = DeleteParams::default().grace_period(left.as_secs().clamp(1, u32::MAX.into()) as u32);
            api.delete(&key.name, &options.preconditions(preconditions)).await.map(drop)
        } else if !is_its_turn {
            return Ok(None);
        } else if let Some(obstacle) = self.obstacle(record) {
            return Ok(Some(obstacle));
        } else {
            let options = json!({"preconditions": preconditions});
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": key.name}, "deleteOptions": options});
            api.create_subresource::<_, serde_json::Value>("eviction", &key.name, &PostParams::default(), &eviction)
                .await
                .map(drop)
        };
        match outcome {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
            Err(kube::Error::Api(status)) => {
                let refusal = Finding::no("Blocked", format!("pod {key}: {}", status.message));
                let mut refusals = self.world.refusals.lock();
                refusals.retain(|_, (when, _)| when.elapsed() < REFUSAL_HOLDS);
                refusals.insert(record.uid.clone(), (Instant::now(), refusal.clone()));
                Ok(Some(refusal))
            }
            other => Ok(other.map(|()| None)?),
        }
    }

    fn obstacle(&self, pod: &PodRecord) -> Option<Finding> {
        if pod.is_protected(self.snapshot.now) {
            return Some(Finding::no("Blocked", format!("pod {} has the annotation {DO_NOT_DISRUPT}", pod.key())));
        }
        let is_shut =
            |name: &String| self.snapshot.member(name).is_none_or(|node| !self.snapshot.members[node].is_open());
        let is_patient = self.member.deleted_at().is_some_and(|began| awake::since(began) < PATIENCE_FOR_REPLACEMENTS);
        let has_to_wait = pod.family.owner.is_some()
            && (self.outlook.undecided.contains(&pod.uid) || self.outlook.promises.get(&pod.uid).is_some_and(is_shut));
        if is_patient && has_to_wait {
            return Some(Finding::no("AwaitingReplacement", "waiting for the nodes that its pods are to go to"));
        }
        let refusals = self.world.refusals.lock();
        refusals.get(&pod.uid).filter(|(when, _)| when.elapsed() < REFUSAL_HOLDS).map(|(_, refusal)| refusal.clone())
    }
}

/// A pod that tolerates the taint would only come back, and a static one cannot be evicted.
fn must_go(record: &PodRecord, pod: &Pod) -> bool {
    let is_stuck = record.ends.is_some_and(|due| awake::since(due) > STUCK_AFTER);
    let is_static = pod.owner_references().iter().any(|owner| owner.kind == "Node");
    !is_stuck && !is_static && !selectors::taint(&nodes::disrupted()).is_tolerated_by(&record.family.demand.tolerations)
}
