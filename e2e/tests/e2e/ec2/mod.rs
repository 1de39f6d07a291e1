//! Provider `ec2`, on moto.

mod attached;
mod faults;
mod hosted;

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_e2e::ec2::Account;
use slipway_e2e::{Kubectl, Slipway, until};

use crate::manifests::*;
use crate::rehearsal::*;

/// Starts Slipway with a Cluster named `team`, which has only EC2's nodes and no add-ons.
pub fn start_on_ec2(slipway: &mut Slipway) -> (Account, Kubectl) {
    slipway.give_site_address();
    slipway.up();
    let spec = json!({"providers": ["ec2"], "addons": {"coreDNS": false, "kubeProxy": false}});
    slipway.management().apply(&cluster("team", spec));
    (Account::open(slipway), slipway.create("team --if-not-exists"))
}

/// One pod, which needs no kubelet to end.
fn workload(name: &str, node_selector: Value) -> Value {
    with(deployment(name, 1, "1"), json!({"nodeSelector": node_selector, "terminationGracePeriodSeconds": 0}))
}

#[track_caller]
fn wait_for_instances(account: &Account, count: usize) -> Vec<Value> {
    until(&format!("{count} instances run"), || account.instances(), |all| all.len() == count)
}

/// Stands in for the kubelets of moto's instances: it registers their Nodes, and keeps them Ready.
struct Kubelets<'a> {
    account: &'a Account,
    cluster: &'a Kubectl,
    /// An EKS node has its private DNS name, and its cluster's own cloud controller.
    is_eks: bool,
    last_beat: Cell<Instant>,
}

impl<'a> Kubelets<'a> {
    fn new(account: &'a Account, cluster: &'a Kubectl, is_eks: bool) -> Self {
        Self { account, cluster, is_eks, last_beat: Instant::now().into() }
    }

    /// Does their work until `look` sees what is `wanted`.
    #[track_caller]
    fn until<T: std::fmt::Debug>(&self, what: &str, look: impl Fn() -> T, wanted: impl Fn(&T) -> bool) -> T {
        until(what, || (self.work(), look()).1, wanted)
    }

    fn work(&self) {
        let nodes = self.cluster.names("nodes");
        for instance in self.account.instances().iter().filter(|one| !nodes.contains(&self.name_of(one))) {
            self.register(instance, json!({}));
        }
        if self.last_beat.get().elapsed() > Duration::from_secs(10) && !nodes.is_empty() {
            self.last_beat.set(Instant::now());
            let spec = json!({"renewTime": slipway_e2e::system("date -u +%Y-%m-%dT%H:%M:%S.000000Z")});
            let lease = |name: &String| {
                let metadata = json!({"name": name, "namespace": "kube-node-lease"});
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
            };
            apply_at_once(self.cluster, &list(nodes.iter().map(lease)));
        }
    }

    fn name_of(&self, instance: &Value) -> String {
        text(&instance[if self.is_eks { "PrivateDnsName" } else { "InstanceId" }]).to_owned()
    }

    /// With labels, it is one that Karpenter has already taken into service.
    fn register(&self, instance: &Value, labels: Value) {
        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let mut taints = Vec::from_iter((labels == json!({})).then(|| taint("karpenter.sh/unregistered")));
        taints.extend((!self.is_eks).then(|| taint("node.cloudprovider.kubernetes.io/uninitialized")));
        let resources = json!({"cpu": "2", "memory": "8Gi", "pods": "110", "ephemeral-storage": "20Gi"});
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name_of(instance), "labels": labels},
            "spec": {"taints": taints, "providerID": self.is_eks.then(|| provider_id(instance))},
            "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.cluster.attempt("create -f -", &[], node.to_string().as_bytes()).unwrap();
    }

    /// Waits until the workload's pod is on the Node of an instance that is `wanted`, and returns the instance.
    #[track_caller]
    fn home_of(&self, workload: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let look = || {
            let node = self.cluster.get(&format!("pods -l app={workload}"))["items"][0]["spec"]["nodeName"].clone();
            self.account.instances().into_iter().find(|one| node == self.name_of(one).as_str())
        };
        self.until(&format!("{workload} has its node"), look, |home| home.as_ref().is_some_and(&wanted)).unwrap()
    }
}

fn provider_id(instance: &Value) -> String {
    format!("aws:///{}/{}", text(&instance["Placement"]["AvailabilityZone"]), text(&instance["InstanceId"]))
}

fn warn_of_interruption(account: &Account, queue: &str, instance: &Value) {
    let url = account.cloud.call("sqs", "GetQueueUrl", json!({"QueueName": queue}))["QueueUrl"].take();
    let detail = json!({"instance-id": instance["InstanceId"], "instance-action": "terminate"});
    let event = json!({"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "detail": detail});
    account.cloud.call("sqs", "SendMessage", json!({"QueueUrl": url, "MessageBody": event.to_string()}));
}
