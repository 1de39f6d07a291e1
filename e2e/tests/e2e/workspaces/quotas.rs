use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::{host_or_skip, until};

use super::*;
use crate::rehearsal::items;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn quotas_count_children_hold_against_a_burst_and_a_crash_and_clear_by_themselves() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    slipway.run("workspace create org --quota clusters=3,cpu=6 --providers local");
    slipway.run("workspace create root:org:x --providers local");
    slipway.run("workspace create root:org:y");
    let placed = || {
        let all = items(&management, "clusters -A");
        let have = |holds: &str| all.iter().filter(|one| condition(one, "Placed")["status"] == holds).count();
        (have("True"), have("False"))
    };
    let small = |index: usize| {
        within(["ws-org--x", "ws-org--y"][index % 2], sleeping(&format!("c{index}"), json!({"limits": {"cpu": 1}})))
    };
    // They all come at one moment, and Slipway is killed as it places them.
    slipway.pause(|| management.apply(&list((0..12).map(small))));
    std::thread::sleep(std::time::Duration::from_millis(50));
    slipway.signal(Signal::KILL);
    slipway.up();
    until("three are placed", placed, |counts| *counts == (3, 9));
    until(
        "its use shows",
        || management.get("workspace org")["status"]["used"].take(),
        |used| *used == json!({"clusters": "3", "cpu": "3"}),
    );
    let (_, refusal) = slipway.attempt("create late -w y --limits cpu=1").unwrap_err();
    assert!(refusal.ends_with("workspace root:org has no room for it in its quota of 3 clusters"), "{refusal}");
    management.patch("workspace org", json!({"spec": {"quota": {"clusters": 4}}}));
    until("one more is placed", placed, |counts| *counts == (4, 9));
    management.run("delete clusters --all -A");

    management.apply(&within("ws-org--x", cluster("web", json!({}))));
    until_unmet(&management, "cluster web -n ws-org--x", "Ready", "so the Cluster needs spec.limits.cpu");
    let set_limit = |cpu: u8| management.patch("cluster web -n ws-org--x", json!({"spec": {"limits": {"cpu": cpu}}}));
    set_limit(1);
    slipway.run("create web -w x --if-not-exists");
    set_limit(64);
    until_unmet(&management, "cluster web -n ws-org--x", "Admitted", "quota of 6 cpu");
    let team = slipway.cluster("web -w x");
    team.apply(&requesting(web("big", "page"), "1200m"));
    until_unmet(&management, "cluster web -n ws-org--x", "PodsPlaceable", "cpu limit of the Cluster (1)");
    management.patch("workspace org", json!({"spec": {"quota": {"cpu": 64}}}));
    team.ready_pod("big");

    management.patch("workspace org", json!({"spec": {"maxTTL": "5s", "quota": {"cpu": null}}}));
    management.apply(&within("ws-org--y", sleeping("long", json!({"ttl": "1h"}))));
    until_unmet(&management, "cluster long -n ws-org--y", "Ready", "deleted after at most 5s");
    slipway.run("create brief -w y --asleep --no-wait");
    until("only the new one expires", || management.names("clusters -A"), |names| names == &["web", "long"]);

    // A home without its Workspace is not root's.
    management.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ws-taken"}}));
    assert!(slipway.attempt("workspace create taken").unwrap_err().1.contains("was not made for it"));
    management.run("annotate workspace y -n ws-org slipway.dev/delete-clusters=true");
    // In this order, or Slipway may still see it being deleted, and delete its clusters as it was told.
    slipway.pause(|| {
        management.patch("workspace y -n ws-org", json!({"metadata": {"finalizers": null}}));
        management.run("delete workspace y -n ws-org");
    });
    until_unmet(&management, "cluster long -n ws-org--y", "Ready", "the home of no workspace");
}
