//! A machine that has only its user data joins a hosted cluster.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use slipway_api::names::taint::UNINITIALIZED;
use slipway_api::names::{CLUSTER_DOMAIN, POD_RANGE};
use slipway_e2e::boot::Machine;
use slipway_e2e::{Kubectl, Slipway, eventually, host_or_skip, until};
use slipway_user_data::{Hosted, Node, Taint, for_hosted};

use crate::manifests::{condition, text, web};

const INSTANCE: &str = "i-0123456789abcdef0";
/// Its script sorts after `runcmd`, has our boundary in it, is not ASCII, and must run before the kubelet is set up.
const OWN: &str = "\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary=own

--own
Content-Type: text/cloud-config

#cloud-config
write_files:
- {path: /etc/own, content: \"written\\n\"}
runcmd:
- echo commanded >>/etc/own
--own
Content-Type: text/x-shellscript
Content-Disposition: attachment; filename=userdata.txt

#!/bin/sh
[ -e /etc/slipway/kubelet.env ] || cat >>/etc/own <<END
--//
scripted ⛵
END
--own--
";

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_kubelet_joins_with_only_its_user_data() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    let labels = [("team", "web"), ("node-role.kubernetes.io/worker", "")];
    let settings =
        json!({"maxPods": 17, "kubeReserved": {"cpu": "130m"}, "evictionHard": {"memory.available": "64Mi"}});
    let wanted = Node {
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        taints: vec![Taint { key: "own".to_owned(), value: "yes".to_owned(), effect: "NoSchedule".to_owned() }],
        kubelet: serde_json::from_value(settings).unwrap(),
        raid0: false,
    };
    let hosted = invitation(&slipway, &team);
    let user_data = for_hosted(&hosted, &wanted, Some(&OWN.replace('\n', "\r\n"))).unwrap();

    let machine = Machine::boot(&slipway, "team", INSTANCE, Some([172, 31, 0, 5].into()), &user_data);
    assert_eq!(fs::read_to_string(machine.path("/etc/own")).unwrap(), "written\ncommanded\n--//\nscripted ⛵\n");
    assert_eq!(machine.path("/etc/kubernetes/bootstrap-kubelet.conf").metadata().unwrap().mode() & 0o777, 0o600);

    let is_ready = |node: &Value| condition(node, "Ready")["status"] == "True";
    let node = until("its Node is ready", || team.get(&format!("node {INSTANCE}")), is_ready);
    let taints = node["spec"]["taints"].as_array().unwrap();
    assert!(taints.contains(&json!(wanted.taints[0])), "{taints:?}");
    assert!(taints.iter().any(|taint| taint["key"] == UNINITIALIZED), "{taints:?}");
    assert_eq!(node["metadata"]["labels"]["team"], "web");
    let (capacity, allocatable) = (&node["status"]["capacity"], &node["status"]["allocatable"]);
    let number = |value: &Value| text(value).trim_end_matches(char::is_alphabetic).parse::<u64>().unwrap();
    assert_eq!(allocatable["pods"], "17");
    assert_eq!(number(&capacity["cpu"]) * 1000 - number(&allocatable["cpu"]), 130);
    assert_eq!(number(&capacity["memory"]) - number(&allocatable["memory"]), 64 << 10);

    // It has no Machine, so the test does what the cloud controller and the approver would.
    let addresses = json!([{"type": "InternalIP", "address": machine.address}]);
    team.patch(&format!("node {INSTANCE} --subresource=status"), json!({"status": {"addresses": addresses}}));
    let mut pod = web("web", "hello");
    pod["spec"]["nodeName"] = json!(INSTANCE);
    team.apply(&pod);
    let pod = team.ready_pod("web");
    let range = text(&node["spec"]["podCIDR"]).strip_suffix("0/24").unwrap();
    assert!(text(&pod["status"]["podIP"]).starts_with(range), "{pod}");
    let resolver = eventually("the kubelet serves with a certificate of the cluster's", || {
        for request in team.names("csr --field-selector spec.signerName=kubernetes.io/kubelet-serving") {
            team.try_run(&format!("certificate approve {request}"))?;
        }
        team.exec("web", "cat /etc/resolv.conf")
    });
    assert!(resolver.contains(&format!("nameserver {}", hosted.dns_address)), "{resolver}");

    // The router stands for whatever is outside the cluster.
    let router = hosted.server.trim_start_matches("https://").split(':').next().unwrap();
    let listener = slipway.network_of("team").within(|| TcpListener::bind((router, 0))).unwrap();
    let port = listener.local_addr().unwrap().port();
    let caller = std::thread::spawn(move || listener.accept().unwrap().1);
    team.exec("web", &format!("nc -w 10 {router} {port} </dev/null")).unwrap();
    assert!(!caller.join().unwrap().ip().to_string().starts_with(range));
}

/// Makes a bootstrap token, as a provider would.
fn invitation(slipway: &Slipway, cluster: &Kubectl) -> Hosted {
    let (id, secret) = ("abcdef", "0123456789abcdef");
    cluster.apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"namespace": "kube-system", "name": format!("bootstrap-token-{id}")},
        "stringData": {
            "token-id": id,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }));
    let authority = cluster.run("config view --raw -o jsonpath={.clusters[0].cluster.certificate-authority-data}");
    Hosted {
        server: text(&slipway.json("describe team")["cluster"]["status"]["siteEndpoint"]).to_owned(),
        authority_pem: String::from_utf8(BASE64_STANDARD.decode(authority).unwrap()).unwrap(),
        token: format!("{id}.{secret}"),
        dns_address: [10, 96, 0, 10].into(),
        cluster_domain: CLUSTER_DOMAIN.to_owned(),
        pod_range: POD_RANGE.parse().unwrap(),
        pod_network: true,
    }
}
