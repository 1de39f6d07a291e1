//! Load balancers on the addresses of AddressPools.

mod addresses;
mod proxy_protocol;
mod traffic;

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, until};

use crate::manifests::{service, text};

fn pool(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "AddressPool", "metadata": {"name": name}, "spec": spec})
}

fn balanced(name: &str, annotations: Value) -> Value {
    let mut service = service(name, "LoadBalancer");
    service["metadata"]["annotations"] = annotations;
    service
}

#[track_caller]
fn expect_addresses(cluster: &Kubectl, service: &str, expected: &[&str]) {
    let entries = Vec::from_iter(expected.iter().map(|address| json!({"ip": address, "ipMode": "Proxy"})));
    let look = || cluster.get(&format!("service {service}"))["status"]["loadBalancer"].clone();
    let wanted = if entries.is_empty() { json!({}) } else { json!({"ingress": entries}) };
    until(&format!("Service {service} has {expected:?}"), look, |status| *status == wanted);
}

#[track_caller]
fn expect_reason(management: &Kubectl, object: &str, reason: &str) {
    let look = || crate::manifests::condition(&management.get(object), "Ready");
    until(&format!("{object} says {reason}"), look, |ready| text(&ready["reason"]) == reason);
}
