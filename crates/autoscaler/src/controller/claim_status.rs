//! A living NodeClaim's status, as a function of its Machine, its Node and its pool.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::karpenter::{
    CONSISTENT_STATE_FOUND, CONSOLIDATABLE, DISRUPTION_REASON, DRIFTED, INITIALIZED, LAUNCHED, NodeClaimStatus,
    REGISTERED,
};
use slipway_api::names::label;
use slipway_api::quantity::{self, CPU, MEMORY, Resources};
use slipway_api::{Machine, NodeClaim};

use super::claims::Steps;
use super::nodes;
use crate::inventory::requests::amounts;

/// Pods that come and go all the time must not cause a write each.
const POD_EVENT_PRECISION: Duration = Duration::from_secs(10);

impl Steps<'_> {
    pub(super) fn status(
        &self,
        index: usize,
        claim: &NodeClaim,
        machine: &Machine,
        node: Option<&Node>,
    ) -> NodeClaimStatus {
        let (snapshot, member) = (self.snapshot, &self.snapshot.members[index]);
        let mut status = claim.status.clone().unwrap_or_default();
        if let Some(of_machine) = &machine.status {
            status.provider_id.clone_from(&of_machine.provider_id);
            status.image_id = of_machine.image_id.clone().or(status.image_id);
            // Whoever launched it knew its class's settings.
            if machine.spec.adopts.is_none() {
                (status.capacity, status.allocatable) = (of_machine.capacity.clone(), of_machine.allocatable.clone());
            }
        }
        status.node_name = Some(member.last_name().to_owned());
        if let Some(event) = self.activity.last_event(&member.name)
            && status.last_pod_event_time.as_ref().is_none_or(|last| last.0 < event - POD_EVENT_PRECISION)
        {
            status.last_pod_event_time = Some(Time(event));
        }

        let stage = |kind: &str, key: &str, waiting_for: Option<String>| match node
            .is_some_and(|node| node.labels().contains_key(key))
        {
            true => Finding::yes(kind),
            false => Finding::no(
                "Waiting",
                format!("waiting for {}", waiting_for.as_deref().unwrap_or("the kubelet to register")),
            ),
        };
        let launched = condition::find(machine.conditions(), READY).map(Finding::from);
        let stages = [
            (LAUNCHED, launched.unwrap_or_else(|| Finding::no("Launching", "waiting for the provider"))),
            (REGISTERED, stage(REGISTERED, label::REGISTERED, None)),
            (
                INITIALIZED,
                stage(INITIALIZED, label::INITIALIZED, node.and_then(|node| nodes::start_up_obstacle(claim, node))),
            ),
        ];
        let ready = stages.iter().map(|(_, finding)| finding).find(|finding| !finding.holds).cloned();
        let has_started = stages[2].1.holds;
        // A node that has been chosen is no longer in the problem, and so cannot be judged anew.
        let drift = if member.is_chosen {
            condition::find(&status.conditions, DRIFTED).map(Finding::from)
        } else {
            snapshot.drift_of(index)
        };
        let is_quiet = has_started
            && self.activity.quiet_from(snapshot, index, Duration::ZERO).is_some_and(|time| time <= snapshot.now);
        let optional = [
            (READY, Some(ready.unwrap_or_else(|| Finding::yes(READY)))),
            (CONSISTENT_STATE_FOUND, node.filter(|_| has_started).map(|node| consistency(&status.allocatable, node))),
            (DRIFTED, drift),
            (CONSOLIDATABLE, is_quiet.then(|| Finding::yes(CONSOLIDATABLE))),
            (
                DISRUPTION_REASON,
                self.disruption
                    .reason()
                    .filter(|_| member.is_chosen)
                    .map(|reason| Finding::yes(&format!("{reason:?}"))),
            ),
        ];
        for (kind, finding) in stages.map(|(kind, finding)| (kind, Some(finding))).into_iter().chain(optional) {
            match finding {
                Some(finding) => {
                    condition::set(&mut status.conditions, kind, finding, claim.metadata.generation, snapshot.now)
                }
                None => status.conditions.retain(|condition| condition.type_ != kind),
            }
        }
        status
    }
}

/// A node may have a tenth less than was expected.
fn consistency(expected: &Resources, node: &Node) -> Finding {
    let real = Resources(amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref())));
    let short = [CPU, MEMORY].into_iter().find(|name| real.get(name) < expected.get(name) / 10 * 9);
    short.map_or(Finding::yes(CONSISTENT_STATE_FOUND), |name| {
        let [real, expected] = [&real, expected].map(|amounts| quantity::format(name, amounts.get(name)));
        Finding::no(
            "ConsistencyCheckFailed",
            format!("its Node has {real} of {name} for pods, and {expected} was expected"),
        )
    })
}
