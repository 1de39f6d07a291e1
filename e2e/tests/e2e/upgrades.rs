//! A Cluster of `slipway up` gets a new version and a new authority, and its nodes follow.

use serde_json::{Value, json};
use slipway_e2e::production::counter::Counter;
use slipway_e2e::{eventually, host_or_skip, until};
use slipway_programs::Release;

use crate::manifests::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_control_plane_goes_first_then_the_addons_and_the_nodes_as_their_budget_allows() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, newest) = (slipway.create("team --version 1.33"), Release::newest().version);
    let pod = web("web", "hello");
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": pod["metadata"], "spec": pod["spec"]}});
    team.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}));
    let budget =
        |nodes: &str| team.patch("nodepool default", json!({"spec": {"disruption": {"budgets": [{"nodes": nodes}]}}}));
    let kubelets = || team.try_run("get nodes -o jsonpath={..kubeletVersion}").unwrap_or_default();
    budget("0");
    eventually("the pod runs", || team.exec("deployment/web", "true"));
    let counter = Counter::start(&team);

    let (status, refusal) = slipway.attempt("upgrade team --version 1.35").unwrap_err();
    assert!(status == 2 && refusal.contains("not one that Slipway has"), "{refusal}");
    counter.through(|| {
        slipway.run("upgrade team --version 1.34 --no-wait");
        let up_to_date = || condition(&slipway.management().get("cluster team"), "UpToDate");
        until("only the node is left", up_to_date, |found| found["reason"] == "ReplacingNodes");
    });
    let proxies = || {
        team.run("get pods -n kube-system -l k8s-app=kube-proxy -o jsonpath={..status.containerStatuses[?(@.ready==true)].image}")
    };
    until("the old node runs the new kube-proxy", proxies, |image| image.ends_with(newest));
    let drift = || condition(&team.get("nodeclaims")["items"][0], "Drifted");
    until("it has drifted", drift, |drift| drift["reason"] == "VersionDrifted");
    assert_eq!(kubelets(), "v1.33.4");
    budget("1");
    slipway.run("upgrade team --version 1.34 --timeout 150s");
    until("only a new node is left", kubelets, |versions| versions == newest);
    let (status, refusal) = slipway.attempt("upgrade team --version 1.33").unwrap_err();
    assert!(status == 2 && refusal.contains("spec.version"), "{refusal}");

    budget("0");
    let node = || team.get("nodes")["items"][0].take();
    let (before, secret) = (node(), format!("-n slipway-system secret {}-ca", slipway.id_of("team")));
    counter.through(|| {
        slipway.management().run(&format!("annotate {secret} certs.kamaji.clastix.io/rotate="));
        until("it has drifted", drift, |drift| drift["reason"] == "AuthorityDrifted");
    });
    eventually("the old kubeconfig reaches the old node", || team.exec("deployment/web", "true"));
    let ready_since = |node: &Value| condition(node, "Ready")["lastTransitionTime"].take();
    assert_eq!(ready_since(&node()), ready_since(&before));
    budget("1");
    until(
        "the node is replaced",
        || team.names("nodes"),
        |names| names.len() == 1 && before["metadata"]["name"] != names[0],
    );

    drop(counter);
    slipway.management().run(&format!("annotate {secret} slipway.dev/end-overlap="));
    let _ = until(
        "the old kubeconfig is refused",
        || team.try_run("get nodes"),
        |outcome| {
            outcome.as_ref().is_err_and(|refusal| refusal.contains("certificate") || refusal.contains("logged in"))
        },
    );
    eventually("a new one reaches the new node", || slipway.cluster("team").exec("deployment/web", "true"));
}
