//! Provider `nutanix`, on a fake Prism Central.

mod classes;
mod fake;
mod hosted;
mod launches;
mod outages;

use serde_json::{Value, json};
use slipway_e2e::prism::{IMAGE, Kind, PASSWORD, Prism, SUBNET, USERNAME, Version, credentials_secret};
use slipway_e2e::{Kubectl, Slipway, until};

use crate::manifests::*;
use crate::rehearsal::*;

const CREATE: &str = "POST /ahv/config/vms";
const POWER_ON: &str = "POST *power-on";

/// Starts Slipway with a Cluster named `team`, which has only Nutanix's nodes. No kubelet runs on them.
pub fn start_on_nutanix(slipway: &mut Slipway, version: Version) -> (Prism, Kubectl) {
    slipway.give_site_address();
    let prism = Prism::start(slipway, version);
    prism.furnish();
    let team = start_with(slipway, &prism, json!({"coreDNS": false, "kubeProxy": false, "podNetwork": false}));
    (prism, team)
}

fn start_with(slipway: &mut Slipway, prism: &Prism, addons: Value) -> Kubectl {
    slipway.up();
    let management = slipway.management();
    management.apply(&cluster("team", json!({"providers": ["nutanix"], "addons": addons})));
    give_credentials(&management, "basic_auth", json!({"username": USERNAME, "password": PASSWORD}));
    let settings = json!({
        "address": "127.0.0.1", "port": prism.port, "credentialsSecret": "prism", "certificateSHA256": prism.sha256,
        "clusters": ["pe-*"], "subnets": [format!("{SUBNET}*")], "images": [format!("{IMAGE}*")], "categories": ["team"],
    });
    management.patch("provider nutanix", json!({"spec": {"nutanix": settings}}));
    wait_for_condition(&management, "provider nutanix", "Ready", "True", "");
    slipway.create("team --if-not-exists")
}

fn give_credentials(management: &Kubectl, kind: &str, fields: Value) {
    management.apply(&credentials_secret("slipway-system", "prism", kind, fields));
}

/// A NutanixNodeClass with further `fields`, and a NodePool of the same name that removes no node by choice.
pub fn class_and_pool(name: &str, fields: Value) -> [Value; 2] {
    let shapes = json!([
        {"name": "large", "cpu": 8, "memory": "32Gi", "pricePerHour": 0.3},
        {"name": "small", "cpu": 2, "memory": "4Gi", "pricePerHour": 0.05},
    ]);
    let mut spec = json!({"image": IMAGE, "subnets": [SUBNET], "shapes": shapes});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let (mut class, mut pool) = (simulated_class(name, spec), pool_of_class(name));
    class["kind"] = json!("NutanixNodeClass");
    pool["spec"]["template"]["spec"]["nodeClassRef"]["kind"] = class["kind"].clone();
    [class, pool]
}

/// Its name is `fixed`.
fn static_pool(replicas: usize) -> Value {
    let [class, mut pool] = class_and_pool("fixed", json!({}));
    pool["spec"]["replicas"] = json!(replicas);
    list([class, pool])
}

fn provider_id(vm: &Value) -> String {
    format!("nutanix://{}", text(&vm["extId"]))
}

/// Waits until there are so many Machines, each with a running VM of its own, and returns those VMs.
#[track_caller]
fn wait_for_launched(management: &Kubectl, prism: &Prism, count: usize) -> Vec<Value> {
    let look = || {
        let (machines, mut vms) = (items(management, "machines -A"), prism.all(Kind::Vm));
        let ids = distinct(&machines, "/status/providerID");
        vms.retain(|vm| vm["powerState"] == "ON" && ids.contains(&provider_id(vm)));
        (Vec::from_iter(machines.iter().map(|machine| condition(machine, "Ready"))), vms)
    };
    let are_launched = |(machines, vms): &(Vec<Value>, Vec<Value>)| machines.len() == count && vms.len() == count;
    until(&format!("{count} Machines have a running VM"), look, are_launched).1
}

#[track_caller]
fn wait_for_condition(kubectl: &Kubectl, object: &str, kind: &str, status: &str, cause: &str) {
    let is_so = |one: &Value| one["status"] == status && text(&one["message"]).contains(cause);
    until(&format!("{object} has {kind}={status} and says {cause:?}"), || condition(&kubectl.get(object), kind), is_so);
}
