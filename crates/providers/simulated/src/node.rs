//! What a kubelet would write about its machine.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeStatus, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use slipway_api::Machine;
use slipway_api::names::{annotation, label, taint};
use slipway_api::quantity::MEMORY;

use crate::class::Class;

pub const LEASE_NAMESPACE: &str = "kube-node-lease";

pub fn registration(machine: &Machine, class: &Class, version: &str) -> Result<Node> {
    let (name, mut status) = (machine.name_any(), machine.status.clone().unwrap_or_default());
    let shortfall = status.capacity.get(MEMORY) / 100 * i64::from(class.spec.memory_shortfall_percent.unwrap_or(0));
    for size in [&mut status.capacity, &mut status.allocatable] {
        size.0.entry(MEMORY.to_owned()).and_modify(|bytes| *bytes = (*bytes - shortfall).max(0));
    }
    let mut labels = status.labels;
    labels.insert(label::HOSTNAME.to_owned(), name.clone());
    for (deprecated, current) in label::DEPRECATED {
        labels.extend(labels.get(current).map(|value| (deprecated.to_owned(), value.clone())));
    }
    let mut taints = machine.spec.taints.clone();
    taints.retain(|one| one.key != taint::UNREGISTERED);
    taints.push(Taint { key: taint::UNREGISTERED.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() });
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": status.provider_id, "taints": taints},
        "status": {
            "capacity": status.capacity,
            "allocatable": status.allocatable,
            "addresses": [{"type": "Hostname", "address": name}],
            "conditions": conditions(false),
            "nodeInfo": {
                "architecture": labels.get(label::ARCH),
                "operatingSystem": labels.get(label::OS),
                "kubeletVersion": version,
                "osImage": crate::NAME,
            },
        },
    }))?)
}

pub fn conditions(is_ready: bool) -> Value {
    let ready = if is_ready { ("Ready", "True", "KubeletReady") } else { ("Ready", "False", "KubeletNotReady") };
    let all = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ready,
    ];
    let now = Time(Timestamp::now());
    Value::from_iter(all.map(|(kind, status, reason)| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": "the node is simulated",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    }))
}

/// The Node owns it, so that it goes with the Node.
pub fn lease(node: &Node) -> Value {
    json!({
        "apiVersion": Lease::api_version(&()),
        "kind": Lease::kind(&()),
        "metadata": {"name": node.name_any(), "ownerReferences": [node.owner_ref(&())]},
        "spec": {"holderIdentity": node.name_any(), "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
    })
}

/// Keeps what the functions below and the kubelets read.
pub fn trim(node: &mut Node) {
    node.annotations_mut().retain(|key, _| key == annotation::SILENT);
    node.labels_mut().retain(|key, _| [label::REGISTERED, label::INITIALIZED].contains(&key.as_str()));
    let mut conditions = node.status.take().and_then(|status| status.conditions);
    conditions.iter_mut().for_each(|all| all.retain(|condition| condition.type_ == "Ready"));
    node.status = Some(NodeStatus { conditions, ..NodeStatus::default() });
}

pub fn is_silent(node: &Node) -> bool {
    node.annotations().get(annotation::SILENT).is_some_and(|value| value == "true")
}
