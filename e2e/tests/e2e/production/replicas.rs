//! A Cluster under `slipway run`, whose load balancer outlives the replica that holds its address.

use serde_json::json;
use slipway_api::names::annotation;
use slipway_e2e::production::Production;
use slipway_e2e::production::images::{self, KONNECTIVITY_VERSION};
use slipway_e2e::tools::run;
use slipway_e2e::{Kubectl, eventually, host_or_skip};

use crate::manifests::service;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_is_served_and_its_balancer_s_address_moves_to_another_replica() {
    let production = Production::prepare(host_or_skip!(), 2, "c2-m8");
    let mut server = images::konnectivity("server");
    server.name = server.name.replace(KONNECTIVITY_VERSION, "v0.34.0");
    production.load([server]);
    production.install("loadBalancers.enabled=true,etcd.members=1");
    let (hub, outer) = (&production.hub, &production.outer);
    let slipway = |line: &str| run(outer.command(line).arg("--kubeconfig").arg(hub.kubeconfig()));
    slipway("create team");
    std::fs::write(outer.path("team"), slipway("kubeconfig team")).unwrap();
    let team = Kubectl::new(outer.program("kubectl"), outer.path("team"));
    eventually("the cluster answers", || team.try_run("get nodepools"));

    let address = production.pool("site", 1);
    // With no provider of real nodes, the cluster has no source of balancers by default.
    let mut web = service("web", "LoadBalancer");
    web["metadata"]["annotations"] = json!({annotation::ADDRESS_POOL: "site"});
    team.apply(&web);
    assert_eq!(team.balancer("web"), (address, 80).into());
    let published = || hub.run("get configmaps -n slipway-system -l slipway.dev/cluster-id -o jsonpath={..data}");
    assert!(published().contains(&address.to_string()));
    production.lose_the_holder();

    slipway("delete team --yes");
    assert_eq!(published(), "");
    assert_eq!(hub.names("tcp -A"), [""; 0]);
    assert_eq!(hub.get("addresspool site")["status"]["used"], 0);
}
