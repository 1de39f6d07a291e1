use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::{host_or_skip, until};

use crate::manifests::*;
use crate::rehearsal::*;

const HEADER: &str =
    "instance_type,on_demand_usd_per_hour,spot_usd_per_hour,vcpu,memory_mib,arch,max_enis,ipv4_per_eni,zones";

fn machine(cluster_id: &str, name: &str, capacity_type: &str, class: &Value) -> Value {
    let spec = json!({
        "clusterID": cluster_id, "provider": "simulated", "claim": {"name": name, "uid": name}, "nodeClass": class,
        "instanceType": "m5x.large", "zone": "us-east-1a", "capacityType": capacity_type,
    });
    let metadata = json!({"name": name, "namespace": "slipway-system"});
    json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "Machine", "metadata": metadata, "spec": spec})
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn without_root_simulated_nodes_run_pods_fall_silent_and_outlast_a_restart() {
    let mut slipway = host_or_skip!();
    slipway.drop_root();
    let team = start(&mut slipway);
    let management = slipway.management();
    assert_eq!(team.names("nodepools"), [""; 0]);

    give_catalog(&management, "nonsense");
    let configured = condition(&management.get("provider simulated"), "Configured");
    assert!(text(&configured["message"]).starts_with("catalog given: "), "{configured}");
    give_catalog(&management, &format!("{HEADER}\nz1.large,0.1,,2,8192,amd64,3,10,a\n"));

    let class = json!({"region": "eu-north-1", "bootDelay": {"min": "1s", "max": "3s"}, "kubelet": {"maxPods": 7}});
    let mut pool = pool_of_class("rehearsal");
    pool["spec"]["template"]["spec"]["startupTaints"] = json!([{"key": "example.com/agent", "effect": "NoSchedule"}]);
    let budget = disruption_budget("web", 2);
    apply_at_once(&team, &list([simulated_class("rehearsal", class), pool, budget, deployment("web", 3, "1500m")]));
    wait_for_replicas(&team, "web", 3);
    until(
        "the budget counts them",
        || team.get("pdb web")["status"].take(),
        |status| status["disruptionsAllowed"] == 1,
    );
    let nodes = items(&team, "nodes");
    assert_eq!(nodes.len(), 3);
    assert_eq!(distinct(&nodes, "/metadata/labels/topology.kubernetes.io~1zone"), ["eu-north-1a".to_owned()].into());
    assert_eq!(distinct(&nodes, "/status/allocatable/pods"), ["7".to_owned()].into());

    let (silent, other) = (text(&nodes[0]["metadata"]["name"]), text(&nodes[1]["metadata"]["name"]));
    let renewed = |node: &str| team.get(&format!("lease {node} -n kube-node-lease"))["spec"]["renewTime"].take();
    let readiness = |node: &str| condition(&team.get(&format!("node {node}")), "Ready")["status"].take();
    team.run(&format!("annotate node {silent} slipway.dev/silent=true"));
    slipway.signal(Signal::KILL);
    slipway.up();
    let before = until("it answers again", || renewed(other), Value::is_string);
    until("the heartbeat goes on", || renewed(other), |now| now.is_string() && *now != before);
    until("the silent node is missed", || readiness(silent), |status| status == "Unknown");
    wait_for_replicas(&team, "web", 2);
    team.run(&format!("annotate node {silent} slipway.dev/silent-"));
    wait_for_replicas(&team, "web", 3);
    assert_eq!(distinct(&items(&team, "nodes"), "/metadata/uid"), distinct(&nodes, "/metadata/uid"));

    // With the autoscaler off, only the provider could bring a deleted Node back.
    management.patch("cluster team", json!({"spec": {"controllers": {"autoscaler": "Off"}}}));
    let reason = || condition(&management.get("cluster team"), "AutoscalerReady")["reason"].take();
    until("the autoscaler is off", reason, |reason| reason == "Off");
    team.run("delete deployment web");
    until("its pods have gone", || team.names("pods"), Vec::is_empty);
    team.patch(&format!("node {silent}"), json!({"metadata": {"finalizers": null}}));
    team.run(&format!("delete node {silent}"));
    slipway.signal(Signal::KILL);
    slipway.up();
    let before = until("it answers again", || renewed(other), Value::is_string);
    until("the heartbeat goes on", || renewed(other), |now| now.is_string() && *now != before);
    assert_eq!(team.names("nodes").len(), 2);

    slipway.run("delete team");
    assert_eq!(management.names("machines -A"), [""; 0]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_sold_out_launch_is_not_repeated_and_counts_for_nothing() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    // An autoscaler would delete Machines that have no NodeClaim.
    management.apply(&cluster("team", json!({"limits": {"nodes": 2}, "controllers": {"autoscaler": "Off"}})));
    let team = slipway.create("team --if-not-exists");
    let reason = |what: &str, kind: &str| condition(&management.get(what), kind)["reason"].take();

    let id = slipway.id_of("team");
    let class = json!({"soldOut": [{"capacityType": "spot"}], "memoryShortfallPercent": 50});
    let machine = |name: &str, capacity_type: &str| machine(&id, name, capacity_type, &class);
    apply_at_once(&management, &machine("spot", "spot"));
    until("it is sold out", || reason("machine spot -n slipway-system", "Ready"), |reason| reason == "SoldOut");

    apply_at_once(&management, &list(["a", "b", "c", "d"].map(|name| machine(name, "on-demand"))));
    let reasons = || {
        let machines = items(&management, "machines -A");
        let mut all = Vec::from_iter(machines.iter().map(|one| text(&condition(one, "Ready")["reason"]).to_owned()));
        all.sort();
        all
    };
    until("two have room", reasons, |all| all == &["LimitExceeded", "LimitExceeded", "Running", "Running", "SoldOut"]);
    let node = until("they register", || items(&team, "nodes"), |nodes| nodes.len() == 2).remove(0);
    let name = text(&node["metadata"]["name"]);
    let promised = management.get(&format!("machine {name} -n slipway-system"))["status"]["capacity"]["memory"].take();
    assert_ne!(node["status"]["capacity"]["memory"], promised);
    assert!(node["spec"]["taints"].to_string().contains("karpenter.sh/unregistered"), "{node}");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_real_catalogue_can_be_given() {
    let Some(file) = shared_data("catalog/ec2-us-east-1.csv") else { return };
    let mut slipway = host_or_skip!();
    let (team, csv) = (start(&mut slipway), std::fs::read_to_string(file).unwrap());
    give_catalog(&slipway.management(), &csv);
    apply_at_once(&team, &simulated_pool("rehearsal", json!({})));
    team.apply(&deployment("web", 100, "1"));
    wait_for_replicas(&team, "web", 100);
    for name in distinct(&items(&team, "nodes"), "/metadata/labels/node.kubernetes.io~1instance-type") {
        assert!(csv.contains(&format!("\n{name},")), "{name}");
    }
}

/// The Machines and the pods' places are given, so that only the provider and the Machine controller are under load.
#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_thousand_nodes_carry_thirty_thousand_pods() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    let network = json!({"pods": ["10.128.0.0/12"]});
    let addons = json!({"coreDNS": false, "kubeProxy": false});
    management
        .apply(&cluster("team", json!({"controllers": {"autoscaler": "Off"}, "network": network, "addons": addons})));
    let (team, id, began) = (slipway.create("team --if-not-exists"), slipway.id_of("team"), Instant::now());
    let names = Vec::from_iter((0..1000).map(|number| format!("m{number}")));
    let column = |what: &str, path: &str| team.run(&format!("get {what} --no-headers -o custom-columns=:{path}"));
    let ready_nodes = || column("nodes", "status.conditions[?(@.type==\"Ready\")].status").matches("True").count();

    for batch in names.chunks(250) {
        apply_at_once(&management, &list(batch.iter().map(|name| machine(&id, name, "on-demand", &json!({})))));
    }
    until("all nodes are Ready", ready_nodes, |count| *count == names.len());
    println!("1,000 nodes after {:.0?}", began.elapsed());
    for (number, batch) in names.chunks(100).enumerate() {
        let sets = batch.iter().map(|name| {
            let mut set = deployment(name, 30, "10m");
            (set["kind"], set["metadata"]["labels"]) = (json!("ReplicaSet"), json!({"batch": number.to_string()}));
            set["spec"]["template"]["spec"]["nodeName"] = json!(name);
            set
        });
        apply_at_once(&team, &list(sets));
        let full = || column(&format!("replicasets -l batch={number}"), "status.readyReplicas").matches("30").count();
        until("their pods are Ready", full, |count| *count == batch.len());
        println!("{} pods after {:.0?}", (number + 1) * 3000, began.elapsed());
    }
    assert_eq!(team.names("events --field-selector reason=NodeNotReady"), [""; 0]);
    assert_eq!(ready_nodes(), names.len());
}
