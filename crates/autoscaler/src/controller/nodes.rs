//! The changes that take a Node into service, and out of it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::NodeClaim;
use slipway_api::karpenter::FINALIZER;
use slipway_api::names::label::{self, HELD};
use slipway_api::names::taint;
use slipway_api::node::taints;

use crate::inventory::requests::amounts;
use crate::snapshot::Member;
use crate::snapshot::member::{CORDON_TAINT, is_ready, is_start_up_taint};

const DO_NOT_SYNC: &str = "karpenter.sh/do-not-sync-taints";

/// Gives the Node what its claim promises, marks its progress, and opens it again after a removal that was called off.
pub fn change(member: &Member, claim: &NodeClaim, should_hold: impl Fn() -> bool) -> Option<Value> {
    let node = member.node.as_deref()?;
    // The labels go first and alone. A kubelet that gets a pod before it has seen them refuses that pod for good.
    if !node.labels().contains_key(label::REGISTERED) {
        let finalizers: BTreeSet<&str> = node.finalizers().iter().map(String::as_str).chain([FINALIZER]).collect();
        let mut metadata =
            json!({"labels": claim.labels(), "annotations": claim.annotations(), "finalizers": finalizers});
        metadata["labels"][label::REGISTERED] = json!("true");
        return Some(json!({"metadata": metadata, "spec": missing_taints(member, claim, node)}));
    }
    let is_over = |one: &Taint| one.key == taint::UNREGISTERED || (one.key == taint::DISRUPTED && !member.is_chosen);
    let has_started = !node.labels().contains_key(label::INITIALIZED) && start_up_obstacle(claim, node).is_none();
    if !has_started && !taints(node).iter().any(is_over) {
        return None;
    }
    let mut patch =
        json!({"metadata": {}, "spec": {"taints": Vec::from_iter(taints(node).iter().filter(|one| !is_over(one)))}});
    if has_started {
        patch["metadata"]["labels"][label::INITIALIZED] = json!("true");
    }
    // A cordon, unlike a taint of our own, lets every DaemonSet's pod in.
    if taints(node).iter().any(|one| one.key == taint::UNREGISTERED) && should_hold() {
        (patch["metadata"]["labels"][HELD], patch["spec"]["unschedulable"]) = (json!("true"), json!(true));
    }
    Some(patch)
}

/// A cloud's machine with wholly its own user data registers without its pool's taints.
fn missing_taints(member: &Member, claim: &NodeClaim, node: &Node) -> Value {
    let is_synced = member.name != member.machine && node.labels().get(DO_NOT_SYNC).is_none_or(|value| value != "true");
    let is_missing = |one: &&Taint| !taints(node).iter().any(|own| (&own.key, &own.effect) == (&one.key, &one.effect));
    let wanted = claim.spec.node.taints.iter().chain(&claim.spec.node.startup_taints);
    match Vec::from_iter(wanted.filter(|one| is_synced && is_missing(one))) {
        missing if missing.is_empty() => json!({}),
        missing => json!({"taints": Vec::from_iter(taints(node).iter().chain(missing))}),
    }
}

/// The taint goes with the cordon, or the scheduler would try the node in between, fail, and forget its nominations.
pub fn opening(node: &Node) -> Value {
    let kept: Vec<&Taint> = taints(node).iter().filter(|one| one.key != CORDON_TAINT).collect();
    json!({"metadata": {"labels": {HELD: null}}, "spec": {"unschedulable": null, "taints": kept}})
}

/// Keeps new pods off a node.
pub fn closing(node: &Node) -> Option<Value> {
    let is_closed = taints(node).iter().any(|one| one.key == taint::DISRUPTED);
    (!is_closed).then(|| json!({"spec": {"taints": ([taints(node), &[disrupted()]].concat())}}))
}

pub fn is_closed(node: &Node) -> bool {
    node.labels().contains_key(HELD) || closing(node).is_none()
}

pub fn disrupted() -> Taint {
    Taint { key: taint::DISRUPTED.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() }
}

pub fn start_up_obstacle(claim: &NodeClaim, node: &Node) -> Option<String> {
    if !is_ready(node) {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let message =
            conditions.find(|condition| condition.type_ == "Ready").and_then(|ready| ready.message.as_deref());
        return Some(format!("the Node to be Ready ({})", message.unwrap_or_default()));
    }
    let starting: Vec<&String> =
        taints(node).iter().filter(|one| is_start_up_taint(one, Some(claim))).map(|one| &one.key).collect();
    if !starting.is_empty() {
        return Some(format!("the Node to lose its start-up taints {starting:?}"));
    }
    let real = amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref()));
    let mut requested = claim.spec.resources.requests.0.iter().filter(|(_, wanted)| **wanted > 0);
    let (missing, _) =
        requested.find(|(name, _)| name.contains('/') && real.get(*name).is_none_or(|amount| *amount == 0))?;
    Some(format!("the Node to report {missing}"))
}
