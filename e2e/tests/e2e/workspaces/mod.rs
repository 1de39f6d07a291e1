//! Workspaces, and Placements on one Slipway.

mod issuer;
mod listers;
mod members;
mod placements;
mod quotas;

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, until};

use crate::manifests::*;

pub fn sleeping(name: &str, mut spec: Value) -> Value {
    spec["sleep"] = json!({"state": "Asleep"});
    cluster(name, spec)
}

pub fn within(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = json!(namespace);
    object
}

fn sites() -> Value {
    json!({"group": "workload.kcp.io", "version": "v1alpha1", "resource": "synctargets"})
}

pub fn placement(name: &str, mut spec: Value) -> Value {
    spec["locationResource"] = sites();
    json!({"apiVersion": "scheduling.kcp.io/v1alpha1", "kind": "Placement", "metadata": {"name": name}, "spec": spec})
}

/// Of root's Locations in these regions.
pub fn placement_in(regions: &[&str]) -> Value {
    let selectors = Vec::from_iter(regions.iter().map(|region| json!({"matchLabels": {"region": region}})));
    placement("ours", json!({"locationSelectors": selectors, "locationWorkspace": "root"}))
}

/// It has this label, and so have its Sites.
pub fn location(region: &str) -> Value {
    let (labels, kind) = (json!({"region": region}), "Location");
    let spec = json!({"resource": sites(), "instanceSelector": {"matchLabels": labels}});
    json!({"apiVersion": "scheduling.kcp.io/v1alpha1", "kind": kind, "metadata": {"name": region, "labels": labels}, "spec": spec})
}

/// Waits until a condition is false, with a message that contains `cause`.
#[track_caller]
pub fn until_unmet(management: &Kubectl, what: &str, kind: &str, cause: &str) {
    let is_unmet = |found: &Value| found["status"] == "False" && text(&found["message"]).contains(cause);
    until(&format!("{kind} of {what} says {cause:?}"), || condition(&management.get(what), kind), is_unmet);
}

/// Returns the object's status.
#[track_caller]
pub fn until_met(management: &Kubectl, what: &str, kind: &str) -> Value {
    let is_met = |object: &Value| condition(object, kind)["status"] == "True";
    until(&format!("{what} is {kind}"), || management.get(what), is_met)["status"].take()
}
