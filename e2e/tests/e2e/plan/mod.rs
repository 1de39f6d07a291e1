//! `slipway plan`. The tests on files need neither root nor a cluster.

mod decisions;
mod generations;
mod inputs;
mod live;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use slipway_e2e::{built, host_or_skip, outcome, until};

use crate::manifests::*;

const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/catalog.csv");
const SHARED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data");
const ZONE: &str = "topology.kubernetes.io/zone";

fn attempt(arguments: &[&str], input: &str) -> Result<String, (i32, String)> {
    let mut command = Command::new(built("slipway"));
    command.arg("plan").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    outcome(child.wait_with_output().unwrap())
}

fn attempt_on(objects: &[Value], format: &str) -> Result<String, (i32, String)> {
    attempt(&["-f", "-", "--catalog", CATALOG, "-o", format], &list(objects.to_vec()).to_string())
}

#[track_caller]
fn plan(objects: &[Value]) -> Value {
    serde_json::from_str(&attempt_on(objects, "json").unwrap()).unwrap()
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// How many pods the new machines would get.
fn launched_pods(plan: &Value) -> u64 {
    let counts = entries(&plan["launch"]).iter().flat_map(|launch| launch["pods"].as_object().unwrap().values());
    counts.map(|count| count.as_u64().unwrap()).sum()
}

fn launched(plan: &Value, field: &str) -> Vec<String> {
    let mut values: Vec<String> =
        entries(&plan["launch"]).iter().map(|launch| text(&launch[field]).to_owned()).collect();
    values.sort();
    values
}

fn object(version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) = (version.into(), kind.into(), name.into());
    rest
}

fn workload(kind: &str, name: &str, replicas: u32, cpu: &str) -> Value {
    let pod = requesting(web(name, name), cpu);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name, json!({"spec": spec}))
}

fn owned(mut object: Value, kind: &str, owner: &str) -> Value {
    let reference = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true});
    object["metadata"]["ownerReferences"] = json!([reference]);
    object
}

/// A pod of Deployment `web`.
fn replica(index: u32, cpu: &str, node: Option<&str>) -> Value {
    let mut pod = owned(requesting(web(&format!("web-abc-{index}"), "web"), cpu), "ReplicaSet", "web-abc");
    pod["metadata"]["labels"] = json!({"app": "web", "pod-template-hash": "abc"});
    pod["spec"]["nodeName"] = json!(node);
    pod
}

fn pool(requirements: Value) -> Value {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let template = json!({"spec": {"nodeClassRef": class, "requirements": requirements}});
    object("karpenter.sh/v1", "NodePool", "general", json!({"spec": {"template": template}}))
}

fn on_demand_amd64() -> Value {
    let is = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    pool(json!([is("kubernetes.io/arch", "amd64"), is("karpenter.sh/capacity-type", "on-demand")]))
}

/// An m5x.4xlarge of pool `general` as Karpenter leaves it: the Node and its NodeClaim.
fn large_node(name: &str) -> [Value; 2] {
    let labels = json!({
        "karpenter.sh/nodepool": "general", "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true",
        "node.kubernetes.io/instance-type": "m5x.4xlarge", ZONE: "us-east-1a",
        "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "kubernetes.io/hostname": name,
    });
    let holds = |kind: &str| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let (size, id) = (json!({"cpu": "15890m", "memory": "56Gi", "pods": "234"}), format!("aws:///us-east-1a/{name}"));
    let status = json!({"capacity": size, "allocatable": size, "conditions": [holds("Ready")]});
    let node = json!({"metadata": {"labels": labels}, "spec": {"providerID": id}, "status": status});
    let conditions = ["Launched", "Registered", "Initialized", "Ready"].map(holds);
    let status =
        json!({"providerID": id, "nodeName": name, "capacity": size, "allocatable": size, "conditions": conditions});
    let claim = json!({"metadata": {"labels": labels}, "spec": on_demand_amd64()["spec"]["template"]["spec"], "status": status});
    [object("v1", "Node", name, node), object("karpenter.sh/v1", "NodeClaim", &format!("claim-{name}"), claim)]
}
