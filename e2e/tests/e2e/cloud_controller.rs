//! `slipway cloud-controller`, on a real API server and a fake Prism Central.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use slipway_e2e::prism::{API_KEY, Fault, Kind, PASSWORD, Prism, USERNAME, Version};
use slipway_e2e::stand_in::{self, Controller, UNINITIALIZED, node};
use slipway_e2e::{Kubectl, host_or_skip, outcome, until};

use crate::manifests::*;
use crate::rehearsal::*;

const LISTS: &str = "GET /ahv/config/vms";
const LOOKS: &str = "GET /ahv/config/vms/*";

fn addresses(node: &Value) -> Vec<&str> {
    node["status"]["addresses"].as_array().into_iter().flatten().map(|one| text(&one["address"])).collect()
}

#[track_caller]
fn wait_for_node(theirs: &Kubectl, name: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    until(
        &format!("Node {name} {what}"),
        || theirs.get(&format!("node {name}")),
        |node| !node.is_null() && wanted(node),
    )
}

#[track_caller]
fn initialised(theirs: &Kubectl, name: &str) -> Value {
    wait_for_node(theirs, name, "is initialised", |node| !has_taint(node, UNINITIALIZED))
}

#[track_caller]
fn wait_for_calls(prism: &Prism, call: &str, count: usize) {
    prism.reset_requests();
    until(&format!("{count} times {call}"), || prism.count(call), |made| *made >= count);
}

#[test]
fn upstream_s_manifests_and_recorded_replies_initialise_nodes() {
    let Some(given) = shared_data("nutanix/config") else { return };
    let mut slipway = host_or_skip!();
    slipway.up();
    let prism = Prism::start(&slipway, Version::V4_0);
    assert!(prism.load_recordings());
    let theirs = stand_in::cluster(&slipway, &prism);
    theirs.run("delete secret nutanix-creds -n kube-system");
    let port = prism.port.to_string();
    let values = [
        ("USERNAME", USERNAME),
        ("PASSWORD", PASSWORD),
        ("ENDPOINT", "127.0.0.1"),
        ("PORT", &port),
        ("INSECURE", "true"),
    ];
    for file in ["rbac.yaml", "secret.yaml", "cm.yaml"] {
        let filled = |text: String, (name, value): &(&str, &str)| text.replace(&format!("${{NUTANIX_{name}}}"), value);
        let manifest = values.iter().fold(fs::read_to_string(given.join(file)).unwrap(), filled);
        theirs.attempt("apply -f -", &[], manifest.as_bytes()).unwrap();
    }
    let config = theirs.get("configmap nutanix-config -n kube-system")["data"]["nutanix_config.json"].take();
    let token = theirs.run("create token cloud-controller-manager -n kube-system");
    let controller = Controller::start(&slipway, text(&config), Some(&token), "--leader-elect=true");

    let id = "69a6d1c5-79b6-4178-a529-46238569eeb2";
    theirs.apply(&node("first", id));
    let first = initialised(&theirs, "first");
    assert_eq!(first["spec"]["providerID"], format!("nutanix://{id}"));
    assert_eq!(addresses(&first), ["192.168.1.150", "PC-NameOption-1"]);
    let labels = json!({
        INSTANCE_TYPE: "ahv-vm", "beta.kubernetes.io/instance-type": "ahv-vm",
        REGION: "Unnamed", "failure-domain.beta.kubernetes.io/region": "Unnamed",
        ZONE: "Acme", "failure-domain.beta.kubernetes.io/zone": "Acme",
    });
    assert_eq!(first["metadata"]["labels"], labels);
    theirs.expect_event("first", "Synced");
    assert_eq!((controller.log().matches("WARN").count(), prism.throttled()), (0, 0), "{}", controller.log());
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn nodes_follow_their_vms_and_go_only_when_prism_keeps_saying_so() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let prism = Prism::start(&slipway, Version::V4_2);
    prism.furnish();
    let theirs = stand_in::cluster(&slipway, &prism);
    let category = |key: &str, value: &str| prism.put(Kind::Category, json!({"key": key, "value": value}));
    let element = prism.id_of(Kind::Cluster, "pe-a");
    prism.patch(
        Kind::Cluster,
        &element,
        json!({"categories": [category("region", "Zürich"), category("zone", "rack 1")]}),
    );
    let one = prism.add_vm("vm one", "pe-a", &["10.0.0.5", "10.0.0.6", "10.0.0.7", "10.0.0.200"]);
    let [two, three] = [("two", "10.0.1.2"), ("three", "10.0.1.3")].map(|(name, ip)| prism.add_vm(name, "pe-a", &[ip]));
    let mut config = stand_in::config(&prism);
    config["ignoredNodeIPs"] = json!(["10.0.0.128/25"]);
    let start = || Controller::start(&slipway, &config.to_string(), None, "--node-monitor-period=1s");
    let leader = start();

    theirs.apply(&node("one", &one));
    let first = initialised(&theirs, "one");
    let labels = &first["metadata"]["labels"];
    assert_eq!(
        [REGION, ZONE, "nutanix.com/prism-element-name"].map(|key| text(&labels[key])),
        ["Z_rich", "rack_1", "pe-a"]
    );
    assert_eq!(addresses(&first), ["10.0.0.5", "10.0.0.6", "10.0.0.7", "vm one"]);
    let follower = start();

    // A category that is newer than all that the controller has read, and a kubelet that names another's address.
    prism.patch(
        Kind::Vm,
        &two,
        json!({"categories": [{"extId": category("zone", "own")}], "customAttributes": ["providerid:given"]}),
    );
    let mut mistaken = node("three", &three);
    mistaken["metadata"]["annotations"] = json!({"alpha.kubernetes.io/provided-node-ip": "10.0.1.2"});
    prism.reverse_addresses(true);
    wait_for_calls(&prism, LISTS, 2);
    theirs.apply(&list([node("two", &two), mistaken]));
    let second = initialised(&theirs, "two");
    assert_eq!(
        (text(&second["spec"]["providerID"]), text(&second["metadata"]["labels"][ZONE])),
        ("nutanix://given", "own")
    );
    theirs.expect_event("three", "is not among its machine's addresses");
    assert!(has_taint(&theirs.get("node three"), UNINITIALIZED));
    assert_eq!(addresses(&theirs.get("node one")), addresses(&first));

    // The credentials change, the leader leaves, and a VM fails over, which gives it another id, host and address.
    prism.accept(None, Some(API_KEY));
    stand_in::set_credentials(&theirs, "api_key", json!({"apiKey": API_KEY}));
    let logins = || Vec::from_iter(prism.requests(LISTS).into_iter().map(|request| request.login));
    until("the key is used", logins, |all| all.iter().any(|login| login == "key"));
    assert!(!follower.log().contains("leading"));
    kill_process(Pid::from_child(&leader.process.0), Signal::TERM).unwrap();
    let mut moved = prism.vm_like("vm one", "pe-b", &["10.0.2.5"]);
    (moved["biosUuid"], moved["powerState"]) = (json!(one), json!("OFF"));
    prism.put(Kind::Vm, moved);
    prism.remove(Kind::Vm, &one);
    until("the follower leads", || follower.log(), |log| log.contains("leading"));
    let after = wait_for_node(&theirs, "one", "is shut down", |node| has_taint(node, SHUT_DOWN));
    let labels = &after["metadata"]["labels"];
    assert_eq!([ZONE, "nutanix.com/prism-host-name"].map(|key| text(&labels[key])), ["rack_1", "pe-b-1"]);
    assert_eq!(
        (addresses(&after), &after["spec"]["providerID"]),
        (vec!["10.0.2.5", "vm one"], &first["spec"]["providerID"])
    );
    theirs.patch(
        "node one --subresource=status",
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    wait_for_node(&theirs, "one", "has lost the taint", |node| !has_taint(node, SHUT_DOWN));

    prism.inject(LOOKS, Fault::HtmlNotFound, usize::MAX);
    prism.remove(Kind::Vm, &two);
    wait_for_calls(&prism, LOOKS, 4);
    assert_eq!(theirs.names("nodes"), ["one", "three", "two"]);
    prism.remove(Kind::Vm, &three);
    prism.heal();
    until("the Node is deleted", || theirs.names("nodes"), |names| *names == ["one", "three"]);
    // It has never been initialised, so its VM may be too new to be seen.
    theirs.expect_event("three", "the cloud has no machine with its system UUID");
    assert_eq!(theirs.names("nodes"), ["one", "three"]);
    assert!(![leader.log(), follower.log()].iter().any(|log| log.contains(API_KEY) || log.contains(PASSWORD)));
}

#[test]
fn a_bad_config_file_stops_the_start() {
    let slipway = host_or_skip!();
    let complaint = |content: &str| {
        let file = slipway.path("config.json");
        fs::write(&file, content).unwrap();
        let (status, said) =
            outcome(slipway.command("cloud-controller --cloud-config").arg(file).output().unwrap()).unwrap_err();
        assert_eq!(status, 2, "{said}");
        said
    };
    let good = "\u{feff}{\r\n\"prismCentral\": {\"address\": \"pc\", \"credentialRef\": {\"name\": \"c\"}},\r\n\"ignoredNodeIPs\": [\"::1\"]}";
    assert!(complaint(good).contains("give --kubeconfig"));
    let said = complaint(&good.replace("::1", "soon"));
    assert!(
        said.contains("config.json: ignoredNodeIPs[0]: \"soon\" is not an address") && said.contains("line 3"),
        "{said}"
    );
    assert!(complaint(&" ".repeat(2 << 20)).contains("1 MiB"));
}
