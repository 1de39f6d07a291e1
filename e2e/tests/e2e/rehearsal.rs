//! Manifests and waits for tests on simulated nodes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
pub use slipway_e2e::shared_data;
use slipway_e2e::{Kubectl, Slipway, until};

use crate::manifests::*;

pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

/// A SimulatedNodeClass and a NodePool of the same name, which removes no node by choice.
pub fn simulated_pool(name: &str, class: Value) -> Value {
    list([simulated_class(name, class), pool_of_class(name)])
}

pub fn simulated_class(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "SimulatedNodeClass", "metadata": {"name": name}, "spec": spec})
}

pub fn pool_of_class(name: &str) -> Value {
    let class = json!({"group": "slipway.dev", "kind": "SimulatedNodeClass", "name": name});
    let node = json!({"nodeClassRef": class, "requirements": []});
    let spec = json!({"template": {"spec": node}, "disruption": {"consolidateAfter": "Never"}});
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec})
}

/// A Cluster that has only simulated nodes, and no add-ons to take room on them.
pub fn simulated_cluster(name: &str) -> Value {
    cluster(name, json!({"providers": ["simulated"], "addons": {"coreDNS": false, "kubeProxy": false}}))
}

/// Starts Slipway with such a Cluster, named `team`.
#[track_caller]
pub fn start(slipway: &mut Slipway) -> Kubectl {
    slipway.up();
    slipway.management().apply(&simulated_cluster("team"));
    slipway.create("team --if-not-exists")
}

/// Its pods have its name as their `app` label.
pub fn deployment(name: &str, replicas: usize, cpu: &str) -> Value {
    let pod = requesting(web(name, name), cpu);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// Sets fields of a workload's pod spec.
pub fn with(mut workload: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        workload["spec"]["template"]["spec"][name] = value.clone();
    }
    workload
}

pub fn daemon_set(name: &str, cpu: &str) -> Value {
    let mut set = deployment(name, 1, cpu);
    set["kind"] = json!("DaemonSet");
    set["spec"].as_object_mut().unwrap().remove("replicas");
    set
}

pub fn disruption_budget(app: &str, min_available: usize) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec})
}

/// A volume that can be had only where a label has a value, and a claim of the same name that is bound to it.
pub fn volume_in(name: &str, key: &str, value: &str) -> [Value; 2] {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let volume = json!({
        "accessModes": modes, "capacity": size, "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    let claim =
        json!({"accessModes": modes, "resources": {"requests": size}, "storageClassName": "", "volumeName": name});
    [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)]
        .map(|(kind, spec)| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

pub fn mounting(workload: Value, claim: &str) -> Value {
    with(workload, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

/// Makes a CSV text the default catalogue, and waits until the Provider has read it.
#[track_caller]
pub fn give_catalog(management: &Kubectl, csv: &str) {
    let metadata = json!({"name": "given", "namespace": "slipway-system"});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"catalog.csv": csv}});
    apply_at_once(management, &map);
    management.patch("provider simulated", json!({"spec": {"catalogs": ["given"]}}));
    let version = management.get("configmap given -n slipway-system")["metadata"]["resourceVersion"].take();
    let read = || management.get("provider simulated")["status"]["catalogs"]["given"].take();
    until("the catalogue has been read", read, |read| *read == version);
}

/// By server-side apply, which a new kind does not hold up, and which takes large objects.
#[track_caller]
pub fn apply_at_once(kubectl: &Kubectl, manifest: &Value) {
    slipway_e2e::eventually("the manifest is accepted", || {
        kubectl.attempt("apply --server-side -f -", &[], manifest.to_string().as_bytes())
    });
}

#[track_caller]
pub fn wait_for_replicas(kubectl: &Kubectl, deployment: &str, ready: usize) {
    let count = || kubectl.get(&format!("deployment {deployment}"))["status"]["readyReplicas"].as_u64().unwrap_or(0);
    until(&format!("{deployment} has {ready} ready pods"), count, |count| *count == ready as u64);
}

pub fn items(kubectl: &Kubectl, what: &str) -> Vec<Value> {
    kubectl.get(what)["items"].as_array().cloned().unwrap_or_default()
}

pub fn distinct(objects: &[Value], pointer: &str) -> BTreeSet<String> {
    objects.iter().map(|object| text(object.pointer(pointer).unwrap_or(&Value::Null)).to_owned()).collect()
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().is_some_and(|all| all.iter().any(|one| one["key"] == key))
}

/// One label of each node, in order of value.
pub fn node_labels(kubectl: &Kubectl, key: &str) -> Vec<String> {
    let nodes = items(kubectl, "nodes");
    let mut values = Vec::from_iter(nodes.iter().map(|node| text(&node["metadata"]["labels"][key]).to_owned()));
    values.sort();
    values
}

#[track_caller]
pub fn wait_for_types(kubectl: &Kubectl, types: &[&str]) {
    until(&format!("the nodes are {types:?}"), || node_labels(kubectl, INSTANCE_TYPE), |seen| seen == types);
}
