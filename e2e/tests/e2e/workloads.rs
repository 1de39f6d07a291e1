//! What a user of a cluster expects to work.

use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use base64::Engine;
use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::{Kubectl, built, eventually, finish_get, host_or_skip, http_get, system, until};

use crate::leftovers::HostNetwork;
use crate::manifests::*;

#[test]
fn the_demo_serves_a_page_from_a_new_node_and_leaves_the_host_network_alone() {
    let mut slipway = host_or_skip!();
    let before = HostNetwork::now();
    slipway.spawn("up --demo --offline");
    let output = slipway.wait_for_output("Ctrl-C");

    let demo = slipway.cluster("demo");
    let page = format!("Hello from pod {} on node {}", demo.names("pods")[0], demo.names("nodes")[0]);
    assert!(output.starts_with("ready") && output.contains(&page), "{output}");
    assert_eq!(http_get(demo.balancer("web")).unwrap(), page);
    assert_eq!(slipway.run("kubectl --cluster demo -- get deployments -o name"), "deployment.apps/web");
    assert_eq!(slipway.run("kubectl -- get clusters -o name"), "cluster.slipway.dev/demo");
    assert_eq!(before.changes(), [""; 0]);
    assert_eq!(slipway.signal(Signal::INT), Some(0));
}

#[test]
fn two_nodes_have_pod_traffic_dns_logs_exec_and_balancers_and_go_with_their_pods() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    assert_eq!(team.names("nodes"), [""; 0]);
    team.apply(&list([web("one", "first"), apart_from(web("two", "second"), "one"), service("two", "LoadBalancer")]));
    let (one, two) = (team.ready_pod("one"), team.ready_pod("two"));
    assert_eq!(team.names("nodes").len(), 2);
    assert_ne!(one["spec"]["nodeName"], two["spec"]["nodeName"]);

    let node = team.get(&format!("node {}", text(&one["spec"]["nodeName"])));
    assert_eq!(node["spec"]["providerID"], format!("local://{}", text(&node["metadata"]["name"])));
    assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "local");
    assert_eq!(node["status"]["addresses"][0], json!({"type": "InternalIP", "address": one["status"]["hostIP"]}));
    assert_eq!(
        (&node["spec"]["taints"], &condition(&node, "NetworkUnavailable")["reason"]),
        (&json!(null), &json!("RouteCreated"))
    );

    assert_eq!(eventually("logs work", || team.try_run("logs one")), "serving first");
    let direct = format!("wget -qO- {}", text(&two["status"]["podIP"]));
    assert_eq!(eventually("a pod reaches the other node's", || team.exec("one", &direct)), "second");
    assert_eq!(eventually("a Service name resolves", || team.exec("one", "wget -qO- two")), "second");
    assert_eq!(eventually("a pod reaches itself by its Service", || team.exec("two", "wget -qO- two")), "second");
    let address = team.balancer("two");
    assert_eq!(eventually("the balancer answers", || http_get(address)), "second");

    // Only one node has the pod, so the other must never be tried.
    team.patch("service two", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    eventually("the balancer uses the pod's node alone", || (0..6).try_for_each(|_| http_get(address).map(drop)));

    let dns = json!({"type": "LoadBalancer", "selector": {"k8s-app": "kube-dns"}, "ports": [{"port": 53, "protocol": "UDP"}]});
    team.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "kube-system", "name": "dns"}, "spec": dns}));
    let dns = team.balancer("dns -n kube-system");
    let answer = eventually("UDP is forwarded", || {
        let (socket, mut reply) = (UdpSocket::bind("127.0.0.1:0")?, [0; 512]);
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to(
            b"ID\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01",
            dns,
        )?;
        socket.recv(&mut reply).map(|length| reply[..length].to_vec())
    });
    assert!(answer.ends_with(&[10, 96, 0, 1]), "{answer:?}");

    team.run("delete service two");
    assert!(TcpStream::connect(address).is_err());
    team.patch("nodepool default", remove_empty_nodes_after("1s"));
    team.run("delete pods --all");
    until("every node has gone", || team.names("nodes,nodeclaims"), Vec::is_empty);
    // The add-ons' pods are pending again by now, and must not bring one back.
    until(
        "CoreDNS is pending",
        || team.names("pods -n kube-system --field-selector status.phase=Pending").len(),
        |count| *count == 2,
    );
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!((team.names("nodeclaims"), &slipway.json("describe team")["machines"]), (vec![], &json!([])));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_departing_node_keeps_its_connections_until_they_end() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    team.apply(&list([
        web("server", "page"),
        apart_from(web("other", "other"), "server"),
        service("server", "LoadBalancer"),
    ]));
    team.ready_pod("server");
    let departing = text(&team.ready_pod("other")["spec"]["nodeName"]).to_owned();
    let address = team.balancer("server");
    // Each is asked directly, since the balancer passes over one whose kube-proxy is not ready yet.
    let network = slipway.network_of("team");
    let node_port = team.get("service server")["spec"]["ports"][0]["nodePort"].clone();
    for pod in ["server", "other"] {
        let node = format!("{}:{node_port}", text(&team.ready_pod(pod)["status"]["hostIP"])).parse().unwrap();
        eventually("the node forwards", || network.within(|| http_get(node)));
    }

    // Healthy nodes take turns, so one of these goes through the node that is to leave.
    let through =
        format!("ss -Htn state established dst {}:{node_port}", text(&team.ready_pod("other")["status"]["hostIP"]));
    let open = eventually("a connection goes through that node", || {
        let open = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        let established = network.within(|| Ok(system(&through))).unwrap();
        if established.is_empty() { Err("none does") } else { Ok(open) }
    });
    team.run(&format!("delete node {departing} --wait=false"));
    let waiting = || slipway.json("describe team")["waitingFor"].to_string();
    until("the machine waits for its connection", waiting, |list| {
        list.contains(&departing) && list.contains("connections")
    });
    until("its pod has been evicted", || team.names("pods"), |pods| pods == &["server"]);
    assert_eq!(http_get(address).unwrap(), "page");
    assert_eq!(open.map(|stream| finish_get(stream).unwrap()), ["page", "page"]);
    until("the node has gone", || team.names("nodes"), |nodes| !nodes.contains(&departing));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_api_server_calls_webhooks_and_aggregated_apis_in_pods() {
    let mut slipway = host_or_skip!();
    slipway.up();
    a_pod_s_webhook_and_api_are_called(&slipway.create("team"));
}

pub fn a_pod_s_webhook_and_api_are_called(team: &Kubectl) {
    // The server is linked against this machine's libraries, which every node has.
    let (mut pod, mut hook) = (web("hook", "unused"), service("hook", "ClusterIP"));
    pod["spec"]["volumes"] =
        json!(["lib", "lib64"].map(|dir| json!({"name": dir, "hostPath": {"path": format!("/{dir}")}})));
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!(["lib", "lib64"].map(|dir| json!({"name": dir, "mountPath": format!("/{dir}")})));
    hook["spec"]["ports"] = json!([{"port": 443, "targetPort": 8443}]);
    team.apply(&list([pod, hook]));
    team.ready_pod("hook");

    let identity = rcgen::generate_simple_self_signed(["hook.default.svc".to_owned()]).unwrap();
    let pem = identity.cert.pem() + &identity.signing_key.serialize_pem();
    for (file, content) in [("pem", pem.into_bytes()), ("server", std::fs::read(built("test-webhook")).unwrap())] {
        let copy =
            || team.attempt("exec -i hook -- sh -c", &[&format!("cat >/tmp/{file}; wc -c </tmp/{file}")], &content);
        assert_eq!(eventually("a file is copied", copy), content.len().to_string());
    }
    team.exec("hook", "chmod +x /tmp/server; /tmp/server /tmp/pem >/tmp/log 2>&1 &").unwrap();

    let (trust, target) = (
        base64::engine::general_purpose::STANDARD.encode(identity.cert.pem()),
        json!({"namespace": "default", "name": "hook"}),
    );
    team.apply(&crate::isolation::secret_webhook(json!({"service": target, "caBundle": trust})));
    let create = || team.try_run("create secret generic probe --dry-run=server").err().unwrap_or_default();
    until("the webhook refuses", create, |error| error.contains("refused by the pod"));

    let spec = json!({"group": "served.by.a.pod", "version": "v1", "service": target, "caBundle": trust, "groupPriorityMinimum": 1, "versionPriority": 1});
    team.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.served.by.a.pod"}, "spec": spec}));
    let served = eventually("the aggregated API answers", || team.try_run("get --raw /apis/served.by.a.pod/v1"));
    assert!(served.contains("APIResourceList"), "{served}");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_previous_kubernetes_version_works_too() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team --version 1.33");
    team.apply(&list([web("one", "older"), service("one", "ClusterIP")]));
    assert_eq!(eventually("a Service name resolves", || team.exec("one", "wget -qO- one")), "older");
    assert_eq!(team.get("nodes")["items"][0]["status"]["nodeInfo"]["kubeletVersion"], "v1.33.4");
    assert!(team.run("get --raw /version").contains("v1.33.4"));
}
