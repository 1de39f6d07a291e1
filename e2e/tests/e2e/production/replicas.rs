//! A Cluster under `slipway run`, whose load balancer outlives the replica that holds its address.

use serde_json::json;
use slipway_api::names::annotation;
use slipway_e2e::production::Production;
use slipway_e2e::{eventually, host_or_skip};

use crate::manifests::service;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_is_served_and_its_balancer_s_address_moves_to_another_replica() {
    let production = Production::for_clusters(host_or_skip!(), 2, "c2-m8");
    production.install("loadBalancers.enabled=true,etcd.members=1");
    let hub = &production.hub;
    let slipway = |line: &str| production.slipway(line);
    slipway("create team");
    let team = production.cluster("team");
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
