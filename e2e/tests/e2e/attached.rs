use std::net::TcpListener;

use base64::Engine;
use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::{Kubectl, Slipway, host_or_skip, until};

use crate::manifests::*;
use crate::rehearsal::*;

/// A cluster with no autoscaler. Its kubeconfig is left in the file of its name.
pub fn existing(slipway: &Slipway, name: &str) -> Kubectl {
    let management = slipway.management();
    let spec = json!({"controlPlane": {"service": {"serviceType": "ClusterIP"}}, "kubernetes": {"version": "v1.34.3", "kubelet": {}}});
    let plane = json!({"apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "TenantControlPlane", "metadata": {"name": name}, "spec": spec});
    apply_at_once(&management, &plane);
    until(
        "it is ready",
        || condition(&management.get(&format!("tcp {name}")), "Ready"),
        |ready| ready["status"] == "True",
    );
    let secret = management.get(&format!("secret {name}-admin-kubeconfig"));
    let kubeconfig = base64::engine::general_purpose::STANDARD.decode(text(&secret["data"]["admin.conf"])).unwrap();
    std::fs::write(slipway.path(name), kubeconfig).unwrap();
    Kubectl::new(slipway.program("kubectl"), slipway.path(name))
}

pub fn attach(slipway: &Slipway, name: &str, file: &str) -> Result<String, (i32, String)> {
    slipway_e2e::outcome(slipway.command(&format!("create {name} --attach")).arg(slipway.path(file)).output().unwrap())
}

fn kubeconfig_of(cluster: &Kubectl) -> Value {
    serde_json::from_str(&cluster.run("config view --raw -o json")).unwrap()
}

fn secret(name: &str, kubeconfig: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": kubeconfig.to_string()}})
}

fn karpenter_lease(seconds: u32) -> Value {
    let metadata = json!({"name": "karpenter-leader-election", "namespace": "kube-public"});
    let now = slipway_e2e::system("date -u +%Y-%m-%dT%H:%M:%S.000000Z");
    let spec = json!({"holderIdentity": "karpenter-0", "leaseDurationSeconds": seconds, "renewTime": now.trim()});
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
}

#[track_caller]
fn expect_reason(management: &Kubectl, kind: &str, reason: &str) {
    let look = || condition(&management.get("cluster theirs"), kind);
    until(&format!("{kind} has the reason {reason}"), look, |condition| condition["reason"] == reason);
}

#[test]
fn an_attached_cluster_is_observed_yields_to_karpenter_and_keeps_its_machines() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (management, theirs) = (slipway.management(), existing(&slipway, "own"));
    let foreign = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "foreign"}, "spec": {"providerID": "local://foreign"}});
    theirs.apply(&list([foreign, karpenter_lease(3600)]));
    attach(&slipway, "theirs", "own").unwrap();
    expect_reason(&management, "AutoscalerReady", "Observing");
    assert_eq!(slipway.cluster("theirs").names("nodes"), ["foreign"]);
    let description = slipway.run("describe theirs");
    assert!(
        description.contains("cannot serve an attached cluster") && description.contains("Observe"),
        "{description}"
    );

    management.patch("cluster theirs", json!({"spec": {"controllers": {"autoscaler": "Active", "cloud": "Active"}}}));
    expect_reason(&management, "AutoscalerReady", "KarpenterRunning");
    assert_eq!(theirs.names("crds"), [""; 0]);
    // Nothing tells of its expiry.
    theirs.apply(&karpenter_lease(3));
    expect_reason(&management, "AutoscalerReady", "Running");
    apply_at_once(&theirs, &simulated_pool("rehearsal", json!({})));
    assert_eq!(theirs.names("nodepools"), ["rehearsal"]);
    theirs.apply(&deployment("web", 2, "1"));
    wait_for_replicas(&theirs, "web", 2);
    let (machines, nodes) = (management.names("machines -A"), theirs.names("nodes"));
    assert!(nodes.contains(&"foreign".to_owned()), "{nodes:?}");

    assert!(slipway.run("delete theirs").contains("detached"));
    for object in items(&theirs, "nodes,nodeclaims") {
        assert_eq!(object["metadata"]["finalizers"], Value::Null, "{object}");
    }
    until("its credentials have gone", || management.names("secrets"), |all| !all.concat().contains("attach"));
    slipway.signal(Signal::KILL);
    slipway.up();
    let is_detached = |machine: &Value| condition(machine, "Ready")["reason"] == "Detached";
    until("they are detached", || items(&management, "machines -A"), |all| all.iter().all(is_detached));
    assert_eq!(management.names("machines -A"), machines);
    assert_eq!(
        slipway_e2e::eventually("it answers", || theirs.try_run("get nodes -o name")).lines().count(),
        nodes.len()
    );
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn only_a_safe_kubeconfig_of_the_same_cluster_is_followed() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (management, good) = (slipway.management(), kubeconfig_of(&existing(&slipway, "own")));
    let changed = |pointer: &str, value: Value| {
        let mut kubeconfig = good.clone();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        kubeconfig
    };
    let exec =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [slipway.path("ran")]});
    let plugin = changed("/users/0/user", json!({"exec": exec}));
    std::fs::write(slipway.path("plugin"), plugin.to_string()).unwrap();
    let (status, complaint) = attach(&slipway, "theirs", "plugin").unwrap_err();
    assert!(status == 2 && complaint.contains("it uses exec"), "{complaint}");

    // `false` is what kubectl makes of a bare `Off`.
    let spec = json!({"kubeconfigSecretRef": {"name": "way-in"}, "controllers": {"cloud": false}, "addons": {"storage": false}});
    management.apply(&cluster("theirs", spec));
    expect_reason(&management, "Ready", "SecretNotFound");
    assert!(text(&condition(&management.get("cluster theirs"), "UpToDate")["message"]).contains("spec.addons"));
    for (patch, cause) in [
        (json!({"kubeconfigSecretRef": null}), "cannot be added or removed"),
        (json!({"deletionPolicy": "Retain"}), "only detaches"),
        (json!({"version": "v1.33.4"}), "cannot be upgraded"),
        (json!({"controllers": {"cloud": "Maybe"}}), "Unsupported value"),
    ] {
        let refusal =
            management.attempt("patch cluster theirs --type=merge -p", &[&json!({"spec": patch}).to_string()], b"");
        assert!(refusal.as_ref().is_err_and(|refusal| refusal.contains(cause)), "{refusal:?}");
    }

    management.apply(&secret("way-in", &plugin));
    expect_reason(&management, "Ready", "BadKubeconfig");
    assert!(slipway.attempt("kubectl --cluster theirs -- get nodes").is_err() && !slipway.path("ran").exists());
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    for (kubeconfig, reason) in [
        (good.clone(), "Ready"),
        (changed("/users/0/user", json!({"token": "not-the-token"})), "Unauthorized"),
        (
            changed("/clusters/0/cluster/server", json!(format!("https://{}", mute.local_addr().unwrap()))),
            "Unreachable",
        ),
        (kubeconfig_of(&existing(&slipway, "another")), "DifferentCluster"),
        (good.clone(), "Ready"),
    ] {
        management.apply(&secret("way-in", &kubeconfig));
        expect_reason(&management, "Ready", reason);
    }
    assert!(!std::fs::read_to_string(slipway.path("log")).unwrap().contains("not-the-token"));
    slipway.run("delete theirs");
    management.run("get secret way-in");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn karpenter_s_own_kinds_are_used_as_they_are() {
    let Some(kinds) = shared_data("karpenter/crds/v1.14.1") else { return };
    let mut slipway = host_or_skip!();
    slipway.up();
    let (management, theirs) = (slipway.management(), existing(&slipway, "own"));
    theirs.attempt("apply --server-side -f", &[kinds.to_str().unwrap()], b"").unwrap();
    let specs =
        || ["nodepools", "nodeclaims"].map(|kind| theirs.get(&format!("crd {kind}.karpenter.sh"))["spec"].take());
    let before = specs();

    attach(&slipway, "theirs", "own").unwrap();
    management.patch("cluster theirs", json!({"spec": {"controllers": {"autoscaler": "Active"}}}));
    expect_reason(&management, "AutoscalerReady", "Running");
    apply_at_once(&theirs, &simulated_pool("rehearsal", json!({})));
    theirs.apply(&deployment("web", 2, "1"));
    wait_for_replicas(&theirs, "web", 2);
    assert!(specs() == before);
}
