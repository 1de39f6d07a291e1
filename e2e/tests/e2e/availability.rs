//! What a service's clients notice while real nodes are replaced under it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde_json::json;
use slipway_e2e::{eventually, host_or_skip, http_get, until};

use crate::manifests::*;
use crate::rehearsal::*;

/// Asks until `stop` is dropped, and returns every outcome.
fn keep_asking(address: SocketAddr, stop: Receiver<()>) -> Vec<Result<String, String>> {
    let (mut outcomes, began) = (Vec::new(), Instant::now());
    while stop.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
        outcomes.push(http_get(address).map_err(|error| format!("after {:.1?}: {error}", began.elapsed())));
    }
    outcomes
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_service_under_a_budget_answers_every_request_through_consolidation_and_drift() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    team.patch("nodepool default", remove_empty_nodes_after("Never"));

    // As any service should, it says when it is ready, and serves on until kube-proxy has heard of its end.
    let mut web = deployment("web", 1, "600m");
    let container = &mut web["spec"]["template"]["spec"]["containers"][0];
    container["command"][2] = json!("hostname >/tmp/index.html; trap exit TERM; httpd -f -h /tmp & wait");
    container["readinessProbe"] = json!({"httpGet": {"port": 80}, "periodSeconds": 1});
    container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
    team.apply(&list([web, service("web", "LoadBalancer"), disruption_budget("web", 1)]));
    wait_for_replicas(&team, "web", 1);
    team.run("scale deployment web --replicas=2");
    wait_for_replicas(&team, "web", 2);
    let (address, first_nodes) = (team.balancer("web"), team.names("nodes"));
    assert_eq!(first_nodes.len(), 2);
    eventually("the service answers", || http_get(address));

    let (stop, stopped) = mpsc::channel();
    let client = std::thread::spawn(move || keep_asking(address, stopped));
    let disruption =
        json!({"consolidateAfter": "0s", "consolidationPolicy": "WhenEmptyOrUnderutilized", "budgets": []});
    team.patch("nodepool default", json!({"spec": {"disruption": disruption}}));
    let is_one_new_node = |nodes: &Vec<String>| nodes.len() == 1 && !first_nodes.contains(&nodes[0]);
    until("two nodes have become a cheaper one", || team.names("nodes"), is_one_new_node);
    wait_for_replicas(&team, "web", 2);
    team.patch("nodepool default", json!({"spec": {"template": {"metadata": {"labels": {"round": "2"}}}}}));
    until("the drifted node is replaced", || node_labels(&team, "round"), |rounds| rounds == &["2"]);
    wait_for_replicas(&team, "web", 2);
    drop(stop);

    let outcomes = client.join().unwrap();
    let failures = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()));
    assert!(failures.is_empty(), "of {} requests, these failed: {failures:?}", outcomes.len());
    let pods = BTreeSet::from_iter(outcomes.iter().flatten());
    assert!(pods.len() >= 5 && pods.iter().all(|pod| pod.starts_with("web-")), "{pods:?}");
    println!("{} requests were answered by {} pods", outcomes.len(), pods.len());
}
