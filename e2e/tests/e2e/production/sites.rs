//! The chart's rights suffice for workspaces, and it serves as a Site of the Slipway that it runs in.

use slipway_e2e::production::Production;
use slipway_e2e::{eventually, host_or_skip, until};

use crate::manifests::text;
use crate::workspaces::until_met;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_chart_has_workspaces_and_a_cluster_of_pods_is_drained_to_a_hub_of_processes() {
    let production = Production::for_clusters(host_or_skip!(), 1, "c4-m16");
    production.install("replicas=1,etcd.members=1,gateway.service.type=LoadBalancer");
    let (outer, inner) = (&production.outer, &production.hub);
    production.slipway("workspace create team --user ann --may-attach");
    std::fs::write(outer.path("ann"), production.slipway("workspace kubeconfig team --user ann")).unwrap();
    outer.run_here("--kubeconfig ann create own --asleep");
    production.slipway("workspace delete team --with-clusters");

    std::fs::copy(inner.kubeconfig(), outer.path("inner")).unwrap();
    let gateway = inner.balancer("slipway-gateway -n slipway-system");
    eventually("it is added", || outer.attempt_here(&format!("site add pods --from inner --gateway {gateway}")));
    outer.run("site cordon local");
    let id = text(&outer.json("create web --asleep")["status"]["id"]).to_owned();
    inner.run(&format!("scale tcp {id} -n slipway-system --replicas=1"));
    let (web, management) = (outer.cluster("web"), outer.management());
    eventually("a request wakes it", || web.try_run("create configmap kept"));
    until_met(&management, "cluster web", "Ready");

    outer.run("site uncordon local");
    outer.run("site drain pods");
    eventually("it answers from its new Site", || web.try_run("get configmap kept"));
    assert_eq!(management.get("cluster web")["status"]["site"], "local");
    until("nothing is left", || inner.names("tcp -A"), Vec::is_empty);
}
