//! Who gets which address, and what the Service controller says of it. No node is needed.

use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::{eventually, host_or_skip, until};

use super::{balanced, expect_addresses, expect_reason, pool};
use crate::manifests::*;

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn no_address_is_given_twice_across_pools_clusters_and_restarts_and_a_freed_one_goes_to_who_waits() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (management, red, blue) = (slipway.management(), slipway.create("red"), slipway.create("blue"));
    let refusal = management.try_apply(&pool("bad", json!({"addresses": ["127.1.0.1-9"]}))).unwrap_err();
    assert!(refusal.contains("spec.addresses[0]") && refusal.contains("a CIDR or a range"), "{refusal}");
    management.attempt("apply -f -", &[], include_bytes!("../../../../examples/address-pool.yaml")).unwrap();
    expect_reason(&management, "addresspool lan", "NoInterface");
    management.patch("addresspool lan", json!({"spec": {"addresses": ["192.0.2.9-192.0.2.1"]}}));
    expect_reason(&management, "addresspool lan", "Invalid");
    management.run("delete addresspool lan");
    management.patch("addresspool local", json!({"spec": {"autoAssign": false}}));
    management.apply(&pool("one", json!({"addresses": ["127.1.0.1-127.1.0.2"]})));
    management.apply(&pool("two", json!({"addresses": ["127.1.0.2/31"], "clusters": ["default/blue"]})));
    expect_reason(&management, "addresspool two", "Ready");

    red.apply(&balanced("wish", json!({"slipway.dev/addresses": "127.1.0.2"})));
    expect_addresses(&red, "wish", &["127.1.0.2"]);
    blue.apply(&balanced("second", json!({"slipway.dev/address-pool": "two"})));
    expect_addresses(&blue, "second", &["127.1.0.3"]);
    red.apply(&balanced("first", json!({})));
    expect_addresses(&red, "first", &["127.1.0.1"]);
    for reason in ["EnsuringLoadBalancer", "UnAvailableLoadBalancer", "EnsuredLoadBalancer"] {
        red.expect_event("first", reason);
    }
    let mut classed = balanced("classed", json!({}));
    classed["spec"]["loadBalancerClass"] = json!("example.com/other");
    blue.apply(&list([classed, balanced("waiting", json!({}))]));
    blue.expect_event("waiting", "every IPv4 address of AddressPool one or two is in use");

    // What a tenant writes into a Service while Slipway is away counts for nothing.
    let set_cloud = |mode: &str| management.patch("cluster blue", json!({"spec": {"controllers": {"cloud": mode}}}));
    set_cloud("Off");
    let reason = || condition(&management.get("cluster blue"), "CloudControllerReady")["reason"].clone();
    until("the cloud controller is off", reason, |reason| reason == "Off");
    let forged = json!({"status": {"loadBalancer": {"ingress": [{"ip": "127.1.0.1"}]}}});
    blue.patch("service waiting --subresource=status", forged.clone());
    slipway.signal(Signal::KILL);
    slipway.up();
    set_cloud("Active");
    eventually("the first address listens again", || TcpStream::connect("127.1.0.1:80"));
    expect_addresses(&blue, "waiting", &[]);
    blue.patch("service second --subresource=status", forged);
    blue.patch("service second", json!({"metadata": {"finalizers": null}}));
    expect_addresses(&blue, "second", &["127.1.0.3"]);
    let finalizers = |name: &str| blue.get(&format!("service {name}"))["metadata"]["finalizers"].clone();
    until("the finalizer is back", || finalizers("second"), |held| *held == json!([FINALIZER]));

    red.patch("service wish", json!({"spec": {"type": "ClusterIP"}}));
    expect_addresses(&blue, "waiting", &["127.1.0.2"]);
    for reason in ["DeletingLoadBalancer", "DeletedLoadBalancer"] {
        red.expect_event("wish", reason);
    }
    assert_eq!(red.get("service wish")["metadata"]["finalizers"], Value::Null);

    // A Service stays where it is until the address that it now asks for is free.
    blue.patch("service waiting", json!({"spec": {"loadBalancerIP": "127.1.0.1"}}));
    blue.expect_event("waiting", "127.1.0.1 is in use");
    expect_addresses(&blue, "waiting", &["127.1.0.2"]);
    TcpStream::connect("127.1.0.2:80").unwrap();
    slipway.run("delete red");
    expect_addresses(&blue, "waiting", &["127.1.0.1"]);
    assert!(TcpStream::connect("127.1.0.2:80").is_err());

    management.run("delete addresspool two --wait=false");
    expect_reason(&management, "addresspool two", "Deleting");
    blue.run("delete service second");
    until("the empty pool has gone", || management.names("addresspools"), |pools| pools == &["local", "one"]);
    expect_addresses(&blue, "classed", &[]);
    assert_eq!(finalizers("classed"), Value::Null);
}
