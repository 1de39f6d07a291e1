//! Servers beside a cloud. The test stands in for the servers' kubelets.

use slipway_e2e::{Kubectl, stand_in};
use slipway_rack::Machine;

use super::*;
use crate::rehearsal::*;

/// Gives each Machine of Provider metal that runs a Node, and keeps those Ready. Returns each Machine's provider.
fn tend(management: &Kubectl, team: &Kubectl) -> Vec<String> {
    let machines = items(management, "machines -A");
    for machine in machines.iter().filter(|one| text(&one["status"]["providerID"]).starts_with("metal:")) {
        let (name, status) = (text(&machine["metadata"]["name"]), &machine["status"]);
        if machine["metadata"]["deletionTimestamp"].is_null() && team.get(&format!("node {name}")).is_null() {
            team.apply(&stand_in::node(name, "unknown"));
        }
        let now = system_time();
        let ready = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]);
        let patch = json!({"status": {"capacity": status["capacity"], "allocatable": status["allocatable"], "conditions": ready}});
        // It may have gone meanwhile.
        let _ = team.attempt(&format!("patch node {name} --subresource=status -p"), &[&patch.to_string()], b"");
    }
    let mut providers = Vec::from_iter(machines.iter().map(|one| text(&one["spec"]["provider"]).to_owned()));
    providers.sort();
    providers
}

fn system_time() -> String {
    slipway_e2e::system("date -u +%FT%TZ")
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_fills_its_servers_bursts_to_the_cloud_and_moves_back() {
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let (management, servers) = (&bed.management, [1, 2, 3].map(|number| behind_bmc(&slipway, number)));
    bed.apply(&list(servers.iter().zip(1..).map(|((.., fields), number)| hardware(number, fields.clone()))));
    bed.apply(&instance("in-the-way", json!({"hardwareName": "server-3"})));
    let addons = json!({"coreDNS": false, "kubeProxy": false, "podNetwork": false});
    management.apply(&cluster("team", json!({"providers": ["metal", "simulated"], "addons": addons})));
    let team = slipway.create("team --if-not-exists");
    bed.wait_for("bmi in-the-way", "/status/phase", "Running");
    until(
        "the others are off",
        || servers.each_ref().map(|(one, ..)| (one.boots().len(), one.is_on())),
        |all| all[..2] == [(1, false); 2],
    );

    let workload = with(deployment("web", 3, "1500m"), json!({"terminationGracePeriodSeconds": 0}));
    apply_at_once(&team, &list(class_and_pool().into_iter().chain([workload])));
    until("both free servers are taken", || tend(management, &team), |providers| *providers == ["metal"; 2]);
    wait_for_condition(&bed, "cluster team", "PodsPlaceable", "False", "MetalNodeClass metal has no free server");
    assert_eq!(slipway.json("plan --cluster team")["launch"], json!([]));

    apply_at_once(&team, &simulated_pool("cloud", json!({})));
    team.patch("nodepool cloud", remove_empty_nodes_after("0s"));
    let homes = || (tend(management, &team), distinct(&items(&team, "pods"), "/spec/nodeName"));
    let are_on = |wanted: [&'static str; 3]| {
        move |(providers, homes): &(Vec<String>, std::collections::BTreeSet<String>)| {
            *providers == wanted && homes.len() == 3 && !homes.contains("")
        }
    };
    until("the third pod is in the cloud", homes, are_on(["metal", "metal", "simulated"]));
    assert!(node_labels(&team, INSTANCE_TYPE).contains(&"2cpu-4gi".to_owned()));

    management.run("delete bmi in-the-way");
    until("it has moved back", homes, are_on(["metal"; 3]));
    assert!(!team.run("get events -A").contains("SoldOut"), "more was asked for than there was");

    // A class whose image is missing must not keep pods from the cloud.
    team.run("scale deployment web --replicas=0");
    until("no machine is left", || tend(management, &team), Vec::is_empty);
    wait_until_gone(&bed, "bmi");
    management.patch("provider metal", json!({"spec": {"metal": {"images": ["custom-*"]}}}));
    team.patch("metalnodeclass metal", json!({"spec": {"image": "custom-absent"}}));
    team.run("scale deployment web --replicas=1");
    until(
        "a Machine says why",
        || management.get("machines -A").to_string(),
        |all| all.contains("no image custom-absent"),
    );
    until("the pod is in the cloud", || tend(management, &team), |providers| *providers == ["simulated"]);

    slipway.run("delete team");
    wait_until_gone(&bed, "bmi,bme");
    until("all are off", || servers.each_ref().map(|(one, ..)| one.is_on()), |on| *on == [false; 3]);
    until("no user data is left", || management.names("secrets"), |names| *names == ["bmc"]);
}
