//! Sleep, backups and spares, with control planes as pods.

use serde_json::json;
use slipway_e2e::production::Production;
use slipway_e2e::production::databases::Database;
use slipway_e2e::{eventually, host_or_skip, until};

use crate::manifests::cluster;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_in_sql_sleeps_by_itself_wakes_on_request_and_is_restored_into_another_driver() {
    let production = Production::for_clusters(host_or_skip!(), 1, "c4-m16");
    production.install("replicas=1,etcd.enabled=false,defaultDataStore=mariadb");
    let hub = &production.hub;
    let _databases = (Database::mariadb(&production), Database::postgres(&production));
    let slipway = |line: &str| production.slipway(line);
    let with_one_replica = || {
        let id = until("it has a control plane", || hub.names("tcp -A"), |all| all.len() == 1).remove(0);
        hub.run(&format!("scale tcp {id} -n slipway-system --replicas=1"));
    };
    hub.apply(&cluster("team", json!({"dataStore": "postgres", "sleep": {"state": "Asleep"}})));
    with_one_replica();
    slipway("create team --if-not-exists");
    let team = production.cluster("team");
    let pods = || hub.names("pods -n slipway-system -l kamaji.clastix.io/name");
    assert_eq!(pods(), [""; 0]);

    eventually("a request wakes it", || team.try_run("get namespaces"));
    slipway("wake team");
    team.run("create configmap kept");
    hub.patch("cluster team", json!({"spec": {"sleep": {"after": "10s"}}}));
    let generation = hub.get("cluster team")["metadata"]["generation"].take();
    for _ in 0..10 {
        team.run("get configmap kept");
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
    assert_eq!(hub.get("cluster team")["metadata"]["generation"], generation);
    until("it sleeps", pods, Vec::is_empty);
    hub.patch("cluster team", json!({"spec": {"sleep": {"after": null}}}));
    team.run("get configmap kept");

    slipway("backup team --to team.backup");
    team.run("create configmap later");
    slipway("delete team");
    hub.run("delete datastore postgres");
    slipway("restore team --from team.backup --no-wait");
    with_one_replica();
    slipway("wake team");
    assert_eq!(eventually("it answers at its address", || team.try_run("get configmaps -o name")).lines().count(), 2);
    assert!(slipway("backup team --to again.backup").contains("objects of cluster team"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_new_cluster_takes_a_spare_and_another_is_started() {
    let production = Production::for_clusters(host_or_skip!(), 1, "c4-m16");
    production.install("replicas=1,etcd.members=1,spares=1");
    let planes = || production.hub.get("tcp -A")["items"].take();
    let spare =
        until("a spare is ready", planes, |all| all[0]["metadata"]["annotations"]["slipway.dev/stocked"] == "true");
    assert!(production.slipway("create team -o json").contains(&format!(r#""id": {}"#, spare[0]["metadata"]["name"])));
    production.cluster("team").run("create configmap first");
    until("there is another", planes, |all| all[1].is_object());
}
