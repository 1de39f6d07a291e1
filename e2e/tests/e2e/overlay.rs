//! Machines on a network of their own, which has no routes to pods, and a local node beside them.

use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_api::names::label::NODE_POOL;
use slipway_e2e::boot::{Guest, Machine};
use slipway_e2e::ec2::{Account, class_and_pool};
use slipway_e2e::lan::{HOST, Lan};
use slipway_e2e::{Kubectl, Slipway, eventually, finish_get, host_or_skip, system, until};
use slipway_host::NetNamespace;

use crate::leftovers::HostNetwork;
use crate::manifests::*;
use crate::rehearsal::apply_at_once;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn pods_on_machines_elsewhere_reach_each_other_and_local_ones_until_the_overlay_is_switched_off() {
    let mut slipway = host_or_skip!();
    let lan = Lan::around(&slipway);
    slipway.up();
    let (account, management) = (Account::open(&slipway), slipway.management());
    let pool = pool_on_the_lan(&account, &management);
    management.apply(&cluster("team", json!({"addons": {"coreDNS": false}})));
    let team = slipway.create("team --if-not-exists");
    let status = || management.get("cluster team");
    let has_flannel = || status()["status"]["addons"].as_array().unwrap().contains(&json!("flannel"));
    let [a, b] = [("a", "b"), ("b", "a")].map(|(name, other)| apart_from(in_pool(name, "far"), other));
    apply_at_once(&team, &list(pool.into_iter().chain([a, b, in_pool("near", "default"), service("a", "ClusterIP")])));

    // Without a site address, nothing listens on the LAN, and nothing is bought.
    let network =
        until("it lacks a site address", || condition(&status(), "NetworkReady"), |it| it["status"] == "False");
    assert!(text(&network["message"]).contains("--site-address"), "{network}");
    until("the claims say so", || team.get("nodeclaims").to_string(), |claims| claims.contains("NoSiteAddress"));
    team.ready_pod("near");
    assert!(TcpStream::connect((HOST, 7443)).is_err() && account.instances().is_empty() && !has_flannel());

    slipway.signal(Signal::KILL);
    let host = HostNetwork::now();
    slipway.use_site_address(HOST);
    slipway.up();
    let instances = until("two instances run", || account.instances(), |all| all.len() == 2);
    until("it has flannel", has_flannel, |has| *has);
    assert_eq!(status()["status"]["siteEndpoint"], format!("https://{HOST}:7443"));
    assert_eq!(host.changes(), [""; 0]);
    let _machines = Vec::from_iter(instances.iter().map(|instance| boot(&slipway, &lan, &account, instance)));

    let pods = ["a", "b", "near"].map(|name| (name, text(&team.ready_pod(name)["status"]["podIP"]).to_owned()));
    assert_eq!(eventually("a kubelet elsewhere gives logs", || team.try_run("logs a")), "serving a");
    for (name, own) in &pods {
        eventually("Service kubernetes answers", || team.exec(name, "nc -w 2 10.96.0.1 443 </dev/null"));
        // Many packets of full size, and the address that the server saw.
        let cgi = "printf '#!/bin/sh\\necho; seq 50000; echo $REMOTE_ADDR' >/tmp/cgi-bin/caller";
        team.exec(name, &format!("mkdir /tmp/cgi-bin; {cgi}; chmod +x /tmp/cgi-bin/caller")).unwrap();
        for (other, address) in pods.iter().filter(|(other, _)| other != name) {
            let fetch = || team.exec(other, &format!("timeout 5 wget -qO- {own}/cgi-bin/caller"));
            let page = eventually(&format!("{other} reaches {name}"), fetch);
            assert_eq!(page.lines().count(), 50_001);
            assert!(page.ends_with(&format!("{address}]")) || page.ends_with(address), "{:?}", page.lines().last());
        }
    }
    assert_eq!(team.run("get --raw /api/v1/namespaces/default/pods/b:80/proxy/"), "b");
    let local = text(&team.get("pod near")["spec"]["nodeName"]).to_owned();
    assert_eq!(
        team.names(&format!("pods -n kube-system -l k8s-app=flannel --field-selector spec.nodeName={local}")),
        [""; 0]
    );
    let local = NetNamespace::open(&slipway.state_dir().join("machines").join(local)).unwrap().unwrap();
    let through_service = format!("{}:80", text(&team.get("service a")["spec"]["clusterIP"]));
    let from_local_node = || local.within(|| TcpStream::connect(&through_service)).and_then(finish_get);
    assert_eq!(eventually("a local node reaches a Service elsewhere", from_local_node), "a");

    // The proxy for kubelets leads neither to the host nor to other ports.
    let _baits = [10250, 10251].map(|port| TcpListener::bind((HOST, port)).unwrap());
    let addresses = json!({"addresses": [{"type": "InternalIP", "address": HOST}]});
    team.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "own"}, "status": addresses}));
    for (port, cause) in [(10250, "no node can have the address"), (10251, "unreachable")] {
        let refusal = team.try_run(&format!("get --raw /api/v1/nodes/own:{port}/proxy/")).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    team.run("delete node own");

    let router = slipway.network_of("team");
    let in_router = |line: &str| router.within(|| Ok(system(line))).unwrap();
    let peers =
        || ["ip route show dev overlay", "bridge fdb show dev overlay"].map(|line| in_router(line).lines().count());
    assert_eq!(peers(), [2, 2]);
    let leaving = text(&team.get("pod b")["spec"]["nodeName"]).to_owned();
    team.run(&format!("annotate node {leaving} flannel.alpha.coreos.com/public-ip-"));
    until("the router forgets a peer", peers, |counts| *counts == [1, 1]);

    slipway.signal(Signal::KILL);
    assert_eq!(from_local_node().unwrap(), "a");
    local.within(|| TcpStream::connect("10.96.0.1:443")).unwrap();
    slipway.up();

    management.patch("cluster team", json!({"spec": {"addons": {"podNetwork": false}}}));
    until("flannel is no longer listed", has_flannel, |has| !has);
    assert_eq!(team.names("daemonsets,clusterroles,serviceaccounts -A -l slipway.dev/part-of=flannel"), [""; 0]);
    assert!(!in_router("ip link").contains("overlay"));
    team.apply(&apart_from(in_pool("unwired", "default"), "near"));
    let nodes = || team.get(&format!("nodes -l {NODE_POOL}=default"))["items"].as_array().cloned().unwrap_or_default();
    let lacks_cni = |node: &Value| text(&condition(node, "Ready")["message"]).contains("cni plugin not initialized");
    let nodes = until("a new node waits for a CNI", nodes, |all| {
        all.iter().any(|one| lacks_cni(one) && one["spec"]["podCIDR"].is_string())
    });
    let new = text(&nodes.iter().find(|one| lacks_cni(one)).unwrap()["metadata"]["name"]);
    let spec = slipway.state_dir().join("machines").join(new).join("root/etc/containerd/config.toml");
    assert!(!std::fs::read_to_string(spec).unwrap().contains("conf_template"));
}

fn in_pool(name: &str, pool: &str) -> Value {
    let mut pod = web(name, name);
    pod["spec"]["nodeSelector"] = json!({NODE_POOL: pool});
    pod
}

/// A class and a pool named `far`, whose instances get addresses of the LAN, and no routes.
fn pool_on_the_lan(account: &Account, management: &Kubectl) -> [Value; 2] {
    let vpc = account.cloud.call("ec2", "CreateVpc", json!({"CidrBlock": "198.51.100.0/24"}))["Vpc"]["VpcId"].take();
    let subnet = json!({"VpcId": vpc, "CidrBlock": "198.51.100.128/25", "AvailabilityZone": format!("{}a", slipway_e2e::aws::REGION)});
    let subnet = account.cloud.call("ec2", "CreateSubnet", subnet)["Subnet"]["SubnetId"].take();
    let settings = json!({"routeTables": null, "loadBalancers": null, "allow": {"subnets": [subnet]}});
    management.patch("provider ec2", json!({"spec": {"ec2": settings}}));
    let [mut class, pool] = class_and_pool("far");
    class["spec"]["subnetSelectorTerms"] = json!([{"id": subnet}]);
    [class, pool]
}

fn boot(slipway: &Slipway, lan: &Lan, account: &Account, instance: &Value) -> Machine {
    let guest = Guest {
        uuid: &format!("{:032x}", fastrand::u128(..)),
        address: text(&instance["PrivateIpAddress"]).parse().unwrap(),
        metadata: &json!({"uuid": instance["InstanceId"]}),
        user_data: &account.user_data(instance),
    };
    Machine::boot_on(slipway, lan, &guest)
}
