//! Which nodes are replaced, and which are not, on simulated nodes.

use std::time::Duration;

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, Slipway, host_or_skip, until};

use crate::manifests::*;
use crate::rehearsal::*;

/// Two small ones cost less than a large one, and a large one less than three small ones.
const CATALOG: &str = "\
instance_type,on_demand_usd_per_hour,vcpu,memory_mib,zones
z1.small,0.1,2,8192,a
z1.large,0.28,8,32768,a
";
/// Longer than the autoscaler lets a node be quiet before it moves its pods.
const LONG_ENOUGH: Duration = Duration::from_secs(8);

fn start_with_pool(slipway: &mut Slipway, disruption: Value) -> Kubectl {
    let (team, mut pool) = (start(slipway), pool_of_class("main"));
    give_catalog(&slipway.management(), CATALOG);
    pool["spec"]["disruption"] = disruption;
    apply_at_once(&team, &list([simulated_class("main", json!({"bootDelay": {"min": "1s", "max": "2s"}})), pool]));
    team
}

fn set_budgets(team: &Kubectl, budgets: Value) {
    team.patch("nodepool main", json!({"spec": {"disruption": {"budgets": budgets}}}));
}

#[track_caller]
fn expect_no_change(team: &Kubectl) {
    let before = team.names("nodes,nodeclaims");
    std::thread::sleep(LONG_ENOUGH);
    assert_eq!(team.names("nodes,nodeclaims"), before);
}

/// Waits until the only node is kept for a reason that contains `reason`.
#[track_caller]
fn expect_blocked(team: &Kubectl, reason: &str) {
    team.expect_event(&team.names("nodeclaims")[0], reason);
    assert_eq!(node_labels(team, INSTANCE_TYPE), ["z1.large"]);
}

#[test]
fn many_nodes_become_one_and_one_becomes_two_unless_something_forbids_it() {
    let mut slipway = host_or_skip!();
    let never = json!([{"nodes": "0", "schedule": "* * * * *", "duration": "1h"}]);
    let team = start_with_pool(&mut slipway, json!({"budgets": never}));
    team.apply(&deployment("web", 0, "1500m"));
    for replicas in 1..=4 {
        team.run(&format!("scale deployment web --replicas={replicas}"));
        wait_for_replicas(&team, "web", replicas);
    }
    expect_no_change(&team);
    assert_eq!(node_labels(&team, INSTANCE_TYPE), ["z1.small"; 4]);
    let only_on_a_leap_day = json!({"nodes": "0", "schedule": "0 0 29 2 *", "duration": "1m"});
    set_budgets(&team, json!([only_on_a_leap_day, {"nodes": "0", "reasons": ["Drifted"]}]));
    wait_for_types(&team, &["z1.large"]);
    wait_for_replicas(&team, "web", 4);

    team.apply(&disruption_budget("web", 2));
    team.run("scale deployment web --replicas=2");
    expect_blocked(&team, "PodDisruptionBudget default/web allows no eviction");
    team.run("annotate pods --all karpenter.sh/do-not-disrupt=true");
    team.apply(&disruption_budget("web", 1));
    expect_blocked(&team, "has the annotation karpenter.sh/do-not-disrupt");
    team.run("annotate pods --all karpenter.sh/do-not-disrupt-");
    wait_for_types(&team, &["z1.small"; 2]);
    wait_for_replicas(&team, "web", 2);

    expect_no_change(&team);
    let plan = slipway.json("plan --cluster team");
    assert_eq!((&plan["remove"], &plan["launch"], &plan["costPerHour"]), (&json!([]), &json!([]), &json!(0.2)));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn pods_move_to_a_cheaper_pool_only_once_its_node_is_ready_and_still_of_use() {
    let mut slipway = host_or_skip!();
    let team = start_with_pool(&mut slipway, json!({}));
    let only_large = json!([{"key": INSTANCE_TYPE, "operator": "In", "values": ["z1.large"]}]);
    team.patch("nodepool main", json!({"spec": {"template": {"spec": {"requirements": only_large}}}}));
    team.apply(&deployment("web", 1, "1"));
    wait_for_replicas(&team, "web", 1);
    let pod = team.names("pods");

    // The replacement starts only when this test takes its start-up taint off.
    let mut cheap = pool_of_class("cheap");
    cheap["spec"]["template"]["spec"]["startupTaints"] = json!([{"key": "example.com/agent", "effect": "NoSchedule"}]);
    apply_at_once(&team, &list([simulated_class("cheap", json!({"keepStartupTaints": true})), cheap]));
    let let_it_start = || {
        until(
            "it has registered",
            || team.try_run("taint nodes -l karpenter.sh/nodepool=cheap example.com/agent-"),
            |outcome| outcome.as_ref().is_ok_and(|said| said.contains("untainted")),
        )
    };
    wait_for_types(&team, &["z1.large", "z1.small"]);
    expect_no_change(&team);
    team.run("annotate pods --all karpenter.sh/do-not-disrupt=true");
    let_it_start().unwrap();
    wait_for_types(&team, &["z1.large"]);
    assert_eq!(team.names("pods"), pod);
    let taints = || items(&team, "nodes")[0]["spec"]["taints"].take();
    until("the old node is open again", taints, Value::is_null);

    team.run("annotate pods --all karpenter.sh/do-not-disrupt-");
    let_it_start().unwrap();
    until("the pod has moved", || node_labels(&team, "karpenter.sh/nodepool"), |pools| pools == &["cheap"]);
    wait_for_replicas(&team, "web", 1);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_node_is_replaced_for_drift_for_a_daemon_and_for_its_age_but_not_for_a_new_way_of_hashing() {
    let mut slipway = host_or_skip!();
    let team = start_with_pool(&mut slipway, json!({"consolidateAfter": "Never"}));
    team.apply(&deployment("web", 1, "1500m"));
    wait_for_replicas(&team, "web", 1);
    let expect_replacement = |change: &dyn Fn()| {
        let before = team.names("nodes");
        change();
        until("the node is replaced", || team.names("nodes"), |now| now.len() == 1 && *now != before);
        wait_for_replicas(&team, "web", 1);
    };

    let stamps = || items(&team, "nodeclaims")[0]["metadata"]["annotations"].take();
    let (claim, current) = (team.names("nodeclaims"), stamps());
    team.run(
        "annotate nodeclaims --all --overwrite karpenter.sh/nodepool-hash=1 karpenter.sh/nodepool-hash-version=v3",
    );
    until("it has today's hash", stamps, |stamps| *stamps == current);
    assert_eq!(team.names("nodeclaims"), claim);

    set_budgets(&team, json!([{"nodes": "0", "reasons": ["Drifted"]}]));
    team.patch("nodepool main", json!({"spec": {"template": {"metadata": {"labels": {"round": "2"}}}}}));
    team.expect_event(&claim[0], "disruption budgets let no more nodes go");
    assert_eq!(condition(&items(&team, "nodeclaims")[0], "Drifted")["reason"], "NodePoolDrifted");
    expect_replacement(&|| set_budgets(&team, json!([])));
    assert_eq!(node_labels(&team, "round"), ["2"]);

    expect_replacement(&|| team.patch("simulatednodeclass main", json!({"spec": {"kubelet": {"maxPods": 9}}})));
    assert_eq!(items(&team, "nodes")[0]["status"]["allocatable"]["pods"], "9");

    expect_replacement(&|| team.apply(&daemon_set("agent", "1")));
    wait_for_types(&team, &["z1.large"]);
    until("the daemon runs", || team.get("daemonset agent")["status"].take(), |status| status["numberReady"] == 1);

    expect_replacement(&|| {
        team.patch("nodepool main", json!({"spec": {"template": {"spec": {"expireAfter": "20s"}}}}))
    });
    team.expect_event(&team.names("nodeclaims")[0], "it has reached its expireAfter");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_node_with_a_volume_of_its_own_outlasts_emptiness_drift_and_expiry() {
    let mut slipway = host_or_skip!();
    let team = start_with_pool(&mut slipway, json!({"consolidateAfter": "Never"}));
    team.patch("nodepool main", json!({"spec": {"template": {"spec": {"expireAfter": "25s"}}}}));
    team.apply(&deployment("web", 1, "3"));
    wait_for_replicas(&team, "web", 1);
    apply_at_once(&team, &list(volume_in("data", HOSTNAME, &team.names("nodes")[0])));
    team.run("wait pv/data --for=jsonpath={.status.phase}=Bound");
    let claim = team.names("nodeclaims");

    team.run("delete deployment web");
    team.patch("nodepool main", remove_empty_nodes_after("0s"));
    team.patch("nodepool main", json!({"spec": {"template": {"metadata": {"labels": {"round": "2"}}}}}));
    expect_blocked(&team, "it has expired, but the volume data would go with it");
    assert_eq!(team.names("nodeclaims"), claim);

    team.run("delete pvc data");
    until("the node goes with no volume to keep it", || team.names("nodes"), Vec::is_empty);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_dead_node_is_replaced_unless_most_are_dead() {
    let mut slipway = host_or_skip!();
    let team = start_with_pool(&mut slipway, json!({"consolidateAfter": "Never"}));
    team.run("annotate nodepool main slipway.dev/repair-after=5s");
    team.apply(&deployment("web", 2, "1500m"));
    wait_for_replicas(&team, "web", 2);
    let (nodes, claims) = (team.names("nodes"), team.names("nodeclaims"));

    team.run("annotate nodes --all slipway.dev/silent=true");
    wait_for_replicas(&team, "web", 0);
    team.expect_event(&claims[0], "more than a fifth of its NodePool's nodes are not Ready");
    team.run(&format!("annotate node {} slipway.dev/silent-", nodes[0]));
    until("the dead one has gone", || team.names("nodes"), |now| now.contains(&nodes[0]) && !now.contains(&nodes[1]));
    wait_for_replicas(&team, "web", 2);
}
