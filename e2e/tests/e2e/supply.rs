//! What is bought when a provider has less than it offered, and for pools that have replicas.

use serde_json::{Value, json};
use slipway_e2e::{eventually, host_or_skip, until};

use crate::manifests::*;
use crate::rehearsal::*;

const TWO_TYPES: &str = "\
instance_type,on_demand_usd_per_hour,vcpu,memory_mib,zones
z1.large,0.1,2,8192,a
z1.xlarge,0.3,4,16384,a
";

#[test]
fn what_is_sold_out_gives_way_to_the_next_best_and_then_to_another_provider() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    give_catalog(&slipway.management(), TWO_TYPES);
    let class = |sold_out: Value| simulated_class("first", json!({"soldOut": [sold_out]}));
    let mut pool = pool_of_class("first");
    pool["spec"]["weight"] = json!(10);
    apply_at_once(&team, &list([class(json!({"instanceType": "z1.large"})), pool]));
    team.run("wait nodepool/first --for=condition=Ready");
    team.apply(&deployment("web", 1, "1"));
    wait_for_replicas(&team, "web", 1);
    wait_for_types(&team, &["z1.xlarge"]);
    team.patch("nodepool first", remove_empty_nodes_after("8s"));
    team.run("wait nodeclaims --all --for=condition=Consolidatable --timeout=30s");

    apply_at_once(&team, &class(json!({})));
    team.apply(&apart_from(web("late", "late"), "web"));
    let node = team.get(&format!("node {}", text(&team.ready_pod("late")["spec"]["nodeName"])));
    assert!(text(&node["spec"]["providerID"]).starts_with("local://"), "{node}");
    assert!(team.run("get events --field-selector reason=SoldOut").contains("z1.large"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_type_that_is_smaller_than_promised_is_launched_once() {
    let mut slipway = host_or_skip!();
    let team = start(&mut slipway);
    give_catalog(&slipway.management(), TWO_TYPES);
    apply_at_once(&team, &simulated_pool("short", json!({"memoryShortfallPercent": 30})));
    let mut hungry = deployment("hungry", 1, "1");
    hungry["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("5Gi");
    team.apply(&hungry);
    wait_for_replicas(&team, "hungry", 1);
    wait_for_types(&team, &["z1.large", "z1.xlarge"]);
    let small = || team.get(&format!("nodeclaims -l {INSTANCE_TYPE}=z1.large"))["items"][0].clone();
    until("its claim says so", small, |claim| condition(claim, "ConsistentStateFound")["status"] == "False");

    // It stays learnt once that node has gone.
    team.patch("nodepool short", remove_empty_nodes_after("0s"));
    wait_for_types(&team, &["z1.xlarge"]);
    team.patch("nodepool short", remove_empty_nodes_after("Never"));
    team.run("scale deployment hungry --replicas=2");
    wait_for_replicas(&team, "hungry", 2);
    assert_eq!(node_labels(&team, INSTANCE_TYPE), ["z1.xlarge"; 2]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_static_pool_keeps_its_replicas_whatever_the_pods() {
    let mut slipway = host_or_skip!();
    let team = start(&mut slipway);
    give_catalog(&slipway.management(), TWO_TYPES);
    let mut pool = pool_of_class("fixed");
    (pool["spec"]["replicas"], pool["spec"]["disruption"]) = (json!(2), json!({}));
    apply_at_once(&team, &list([simulated_class("fixed", json!({})), pool]));
    wait_for_types(&team, &["z1.large"; 2]);
    until("the pool counts them", || team.get("nodepool fixed")["status"].take(), |status| status["nodes"] == 2);

    team.apply(&deployment("web", 3, "1500m"));
    wait_for_replicas(&team, "web", 2);
    let pending = team.names("pods --field-selector status.phase=Pending");
    team.expect_event(&pending[0], "raise spec.replicas");

    team.patch("nodepool fixed", json!({"spec": {"template": {"metadata": {"labels": {"round": "2"}}}}}));
    until("both are replaced", || node_labels(&team, "round"), |rounds| rounds == &["2"; 2]);

    team.run("scale deployment web --replicas=1");
    let pods =
        until("one pod runs", || items(&team, "pods"), |all| all.len() == 1 && all[0]["status"]["phase"] == "Running");
    team.run("scale nodepool fixed --replicas=1");
    until("the empty one has gone", || team.names("nodes"), |nodes| nodes == &[text(&pods[0]["spec"]["nodeName"])]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn nodes_are_not_bought_without_end_for_a_pod_that_they_turn_away() {
    let mut slipway = host_or_skip!();
    let (team, mut pool) = (start(&mut slipway), pool_of_class("slow"));
    pool["spec"]["template"]["spec"]["startupTaints"] = json!([{"key": "example.com/agent", "effect": "NoSchedule"}]);
    apply_at_once(&team, &list([simulated_class("slow", json!({"keepStartupTaints": true})), pool]));
    team.apply(&web("unlucky", "unlucky"));
    for count in 1..=3 {
        until("another node has come", || team.names("nodes").len(), |nodes| *nodes == count);
        eventually("it is tainted", || team.try_run("taint nodes --all --overwrite surprise:NoSchedule"));
    }
    team.expect_event("unlucky", "the nodes that were bought for it did not take it");
}
