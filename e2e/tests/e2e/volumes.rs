//! Volumes, and what becomes of data when claims and clusters go.

use std::fs;

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, eventually, host_or_skip, outcome, until};
use slipway_host::files::names;

use crate::bad_input::refused;
use crate::leftovers::Footprint;
use crate::manifests::*;

pub fn claim(name: &str, class: Option<&str>) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

fn class(name: &str, policy: &str, parameters: Value) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": "slipway.dev/local",
        "reclaimPolicy": policy,
        "volumeBindingMode": if policy == "Retain" { "WaitForFirstConsumer" } else { "Immediate" },
        "parameters": parameters,
    })
}

pub fn mounting(mut pod: Value, claims: &[&str]) -> Value {
    pod["spec"]["volumes"] =
        claims.iter().map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}})).collect();
    pod["spec"]["containers"][0]["volumeMounts"] =
        claims.iter().map(|name| json!({"name": name, "mountPath": format!("/{name}")})).collect();
    pod
}

#[track_caller]
pub fn volume_of(team: &Kubectl, claim: &str) -> String {
    let bound =
        until("the claim is bound", || team.get(&format!("pvc {claim}")), |claim| claim["status"]["phase"] == "Bound");
    text(&bound["spec"]["volumeName"]).to_owned()
}

#[test]
fn volumes_are_shared_by_nodes_follow_their_reclaim_policy_and_stay_in_their_directory() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, management) = (slipway.create("team"), slipway.management());
    let dir = slipway.state_dir().join("volumes").join(slipway.id_of("team"));
    team.apply(&list([
        class("keeping", "Retain", json!({})),
        class("escaping", "Delete", json!({"path": "../.."})),
        claim("shared", None),
        claim("early", None),
        claim("kept", Some("keeping")),
        claim("escape", Some("escaping")),
        mounting(web("one", "one"), &["shared", "kept"]),
        mounting(apart_from(web("two", "two"), "one"), &["shared"]),
    ]));
    eventually("the first pod writes", || team.exec("one", "echo hello | tee /shared/file >/kept/file"));
    assert_eq!(eventually("another node's pod reads", || team.exec("two", "cat /shared/file")), "hello");
    team.expect_event("escape", "parameters cannot be honoured");

    let [_, early, kept] = ["shared", "early", "kept"].map(|claim| volume_of(&team, claim));
    team.run(&format!("delete pv {early} --wait=false"));
    let (outside, mut forged) = (slipway.path("outside"), team.get(&format!("pv {early}")));
    fs::create_dir(&outside).unwrap();
    forged["metadata"] = json!({"name": "forged", "annotations": forged["metadata"]["annotations"]});
    (forged["spec"]["local"]["path"], forged["spec"]["claimRef"]["name"]) = (json!(outside), json!("gone"));
    team.apply(&forged);
    until("the forged volume is reclaimed", || team.names("pv"), |all| !all.contains(&"forged".to_owned()));
    assert!(outside.exists() && dir.join(&early).exists());

    team.run("delete pods,pvc --all");
    until(
        "only the retained volume is left",
        || (team.names("pv"), names(&dir).unwrap()),
        |left| *left == (vec![kept.clone()], vec![kept.clone()]),
    );
    team.run(&format!("delete pv {kept}"));
    assert_eq!(fs::read_to_string(dir.join(kept).join("file")).unwrap(), "hello\n");

    team.run("delete storageclass standard --wait=false");
    until("the class is back", || team.names("storageclasses").len(), |count| *count == 3);
    assert_eq!(management.get("cluster team")["status"]["addons"], json!(["coreDNS", "kubeProxy", "storage"]));
    management.patch("cluster team", json!({"spec": {"addons": {"storage": false}}}));
    until("the class has gone", || team.names("storageclasses"), |left| left == &["escaping", "keeping"]);

    let deleted = slipway.command("delete team").output().unwrap();
    assert!(String::from_utf8_lossy(&deleted.stderr).contains("destroys the data of its 1 volume(s)"), "{deleted:?}");
    assert!(outcome(deleted).is_ok() && !dir.exists());
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_can_refuse_deletion_or_leave_its_data_for_another_to_recover() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (bare, management) = (Footprint::of(&slipway), slipway.management());
    let team = slipway.create("team --deletion-policy Refuse");
    let id = slipway.id_of("team");
    team.run("create configmap notes --from-literal=key=value");
    team.apply(&list([claim("data", None), mounting(web("writer", "page"), &["data"])]));
    eventually("the pod writes", || team.exec("writer", "echo precious >/data/file"));
    refused(&slipway, "delete team", 1, &["deletionPolicy Refuse"]);
    assert!(management.try_run("delete cluster team").unwrap_err().contains("spec.deletionPolicy is Refuse"));
    refused(&slipway, "create brief --deletion-policy Refuse --ttl 1h", 2, &["cannot have a ttl"]);

    management.patch("cluster team", json!({"spec": {"deletionPolicy": "Retain"}}));
    assert!(slipway.run("delete team").contains(&format!("--recover {id}")));
    assert_eq!(Footprint::of(&slipway).processes, bare.processes);
    slipway.signal(rustix::process::Signal::TERM);
    slipway.up();
    let listed = slipway.json("list");
    assert_eq!((&listed["items"], text(&listed["retained"][0]["id"])), (&json!([]), id.as_str()));

    management.run("create namespace others");
    let mut thief = cluster("thief", json!({}));
    thief["metadata"] = json!({"name": "thief", "namespace": "others", "annotations": {"slipway.dev/recover": id}});
    management.apply(&thief);
    until("it is refused", || slipway.run("describe thief -n others"), |text| text.contains("no such retained data"));
    slipway.run("delete thief -n others");

    let again = slipway.create(&format!("again --recover {id}"));
    assert_eq!((slipway.id_of("again"), &again.get("configmap notes")["data"]["key"]), (id.clone(), &json!("value")));
    again.apply(&mounting(web("reader", "page"), &["data"]));
    assert_eq!(eventually("a new pod reads", || again.exec("reader", "cat /data/file")), "precious");

    assert_eq!(slipway.json("delete again")["retained"], json!(id));
    slipway.run(&format!("delete {id} --retained"));
    assert_eq!((Footprint::of(&slipway).files, management.names("tcp -A")), (bare.files, vec![]));
}
