//! The day of someone who would otherwise use kind.

use serde_json::json;
use slipway_e2e::internet::Internet;
use slipway_e2e::tools::{run, tool};
use slipway_e2e::{eventually, host_or_skip, http_get, system, until};

use crate::images::app_archive;
use crate::leftovers::HostNetwork;
use crate::manifests::*;
use crate::restarts::cut_the_power;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/chart");
const DOCKER_S_RULES: [&str; 7] = [
    "-P FORWARD DROP",
    "-N DOCKER-USER",
    "-A FORWARD -j DOCKER-USER",
    "-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
    "-A FORWARD -i docker0 ! -o docker0 -j ACCEPT",
    "-t nat -A PREROUTING -m addrtype --dst-type LOCAL -p tcp --dport 8000 -j DNAT --to-destination 172.17.0.2:80",
    "-t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE",
];

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_chart_installs_on_an_ordinary_host_and_its_data_outlives_its_node_and_a_power_cut() {
    let mut slipway = host_or_skip!();
    let internet = Internet::around(&slipway);
    DOCKER_S_RULES.iter().for_each(|rule| drop(system(&format!("iptables-nft {rule}"))));
    // As on a host that keeps its rules across a reboot.
    let save_and_restore =
        || run(tool("sh").args(["-c", "iptables-nft-save | iptables-nft-restore"]).env("PATH", "/usr/sbin:/sbin"));
    save_and_restore();
    let host = HostNetwork::now();
    internet.push(&app_archive(&slipway, "first", true), "team/app:1");
    slipway.spawn("up");
    slipway.wait_for_output("ready");
    slipway
        .management()
        .patch("provider local", json!({"spec": {"images": {"certificateAuthorities": internet.authority}}}));

    let team = slipway.create("team");
    slipway.run("kubeconfig team --merge");
    let helm =
        |line: &str| run(tool("helm").args(line.split(' ')).arg(CHART).env_clear().env("HOME", slipway.path("")));
    helm("lint --strict");
    helm("install --wait --timeout=150s notes");

    let first = team.ready_pod("store-0");
    let (address, page) = (team.balancer("store"), text(&first["metadata"]["uid"]));
    assert_eq!(eventually("the page is served", || http_get(address)), page);
    assert_eq!(team.exec("store-0", "stat -c %u:%g /data/index.html").unwrap(), "1000:2000");
    let create = || team.try_run("create quota probe --dry-run=server").err().unwrap_or_default();
    until("the webhook refuses", create, |error| error.contains("refused by the pod"));
    assert_eq!(
        eventually("a pod reaches the internet", || team.exec("store-0", "wget -qO- www.example")),
        "the internet"
    );
    assert!(system("iptables-nft -S FORWARD").starts_with("-P FORWARD DROP"), "iptables must still read its table");
    assert!(!team.run("get events").contains("NotFullyPlanned"));

    team.run(&format!("delete node {}", text(&first["spec"]["nodeName"])));
    assert_ne!(team.ready_pod("store-0")["spec"]["nodeName"], first["spec"]["nodeName"]);
    assert_eq!(eventually("the page is served from a new node", || http_get(address)), page);
    let log = internet.log("443");
    let downloads = log.lines().filter(|line| line.contains("\"GET /v2/team/app/") && line.contains("slipway/"));
    assert_eq!(downloads.count(), 3, "three nodes, and one manifest, config and layer: {log}");

    cut_the_power(&mut slipway);
    assert!(http_get(address).is_err());
    slipway.run("up --detach");
    assert_eq!(team.names("statefulsets"), ["store"]);
    assert_eq!(eventually("the page is served again", || http_get(address)), page);
    eventually("a pod reaches the internet again", || team.exec("store-0", "wget -qO- www.example"));

    save_and_restore();
    assert_ne!(host.changes(), [""; 0]);
    slipway.run("down --purge");
    assert_eq!(host.changes(), [""; 0]);
    assert!(!slipway.state_dir().exists());
    assert!(!std::fs::read_to_string(slipway.path(".kube/config")).unwrap().contains("slipway"));
}
