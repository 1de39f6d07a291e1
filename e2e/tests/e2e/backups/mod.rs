//! Backups, restores and clones.

mod interrupted;
mod schedules;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, Slipway, eventually, host_or_skip, outcome, until};

use crate::manifests::*;
use crate::volumes::{claim, mounting, volume_of};

/// `line` ends in the flag that takes `file`.
fn with_file(slipway: &Slipway, line: &str, file: &Path) -> Result<String, (i32, String)> {
    let output = slipway.command(line).arg(file).current_dir(slipway.path("")).output().unwrap();
    let remarks = String::from_utf8_lossy(&output.stderr).into_owned();
    outcome(output).map(|result| remarks + &result)
}

fn notes(cluster: &Kubectl) -> Vec<(String, Value)> {
    let all = cluster.get("configmaps -l notes")["items"].as_array().cloned().unwrap();
    all.iter().map(|map| (text(&map["metadata"]["name"]).to_owned(), map["metadata"]["uid"].clone())).collect()
}

fn note(cluster: &Kubectl, name: &str) {
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"notes": ""}}}));
}

#[test]
fn a_backup_serves_its_objects_to_the_old_credentials_in_an_empty_state_directory() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, file) = (slipway.create("team"), slipway.path("team.backup"));
    note(&team, "before");
    team.run("delete nodepool default");
    team.run("create secret generic bootstrap-token-abcdef -n kube-system --type bootstrap.kubernetes.io/token");
    let (id, before, token) = (slipway.id_of("team"), notes(&team), team.run("create token default"));
    fs::write(slipway.path("phrase"), "a passphrase of some length\n").unwrap();
    with_file(&slipway, "backup team --passphrase-file phrase --to", &file).unwrap();
    note(&team, "later");

    let whole = fs::read(&file).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() - 100] ^= 1;
    for (content, line, cause) in [
        (&whole[..whole.len() - 1], "restore team --replace --passphrase-file phrase --from", "damaged"),
        (&altered, "restore team --replace --passphrase-file phrase --from", "damaged"),
        (&whole, "restore team --replace --from", "give --passphrase-file"),
        (&whole, "restore --passphrase-file phrase --from", "give a name"),
        (&whole, "restore team --passphrase-file phrase --from", "give --replace"),
        (&whole, "restore twin --passphrase-file phrase --from", "still there"),
    ] {
        fs::write(slipway.path("tried"), content).unwrap();
        let (_, refusal) = with_file(&slipway, line, Path::new("tried")).unwrap_err();
        assert!(refusal.contains(cause), "{line}: {refusal}");
    }
    assert_eq!(notes(&team).len(), 2);

    slipway.run("down --purge");
    slipway.reap();
    slipway.up();
    with_file(&slipway, "restore renamed --passphrase-file phrase --from", &file).unwrap();
    assert_eq!((slipway.id_of("renamed"), notes(&team)), (id, before));
    assert_eq!((team.names("nodepools"), team.names("secrets -A")), (vec![], vec![]));
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    assert_eq!(
        team.attempt("create -f - -o jsonpath={.status.authenticated}", &[], review.to_string().as_bytes()).unwrap(),
        "true"
    );
    until("nothing stays staged", || slipway.management().names("secrets -A -l slipway.dev/staging"), Vec::is_empty);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_clone_has_the_objects_and_nothing_else_of_the_original_s_and_a_restore_has_nothing_later() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, file) = (slipway.create("team"), slipway.path("team.backup"));
    let metadata = json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}});
    let token = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"});
    team.apply(&list([
        claim("data", None),
        mounting(web("web", "page"), &["data"]),
        service("web", "LoadBalancer"),
        token,
    ]));
    note(&team, "before");
    eventually("the pod writes", || team.exec("web", "echo precious >/data/file"));
    let token_of = |cluster: &Kubectl| {
        until("it has a token", || cluster.get("secret token")["data"]["token"].take(), Value::is_string)
    };
    let (before, nodes, address) = (notes(&team), team.names("nodes"), team.balancer("web"));

    slipway.run("clone team copy");
    let copy = slipway.cluster("copy");
    assert_eq!(notes(&copy), before);
    copy.ready_pod("web");
    assert_eq!(eventually("the clone's pod looks", || copy.exec("web", "ls /data")), "");
    assert!(copy.names("nodes").iter().all(|node| !nodes.contains(node)));
    assert_ne!(copy.balancer("web"), address);
    assert_ne!(volume_of(&copy, "data"), volume_of(&team, "data"));
    assert_eq!(eventually("the clone serves", || slipway_e2e::http_get(copy.balancer("web"))), "page");
    assert_ne!(token_of(&copy), token_of(&team));
    let elsewhere = format!(
        "get pods --insecure-skip-tls-verify --server {}",
        text(&slipway.json("describe team")["cluster"]["status"]["endpoint"])
    );
    assert!(copy.try_run(&elsewhere).unwrap_err().contains("logged in"));
    copy.run("delete pods,pvc --all");

    assert!(with_file(&slipway, "backup team --to", &file).unwrap().contains("contents of 1 volume(s) are not in"));
    note(&team, "later");
    with_file(&slipway, "restore team --replace --from", &file).unwrap();
    assert_eq!((notes(&team), team.balancer("web")), (before, address));
    assert_eq!(eventually("the pod is back", || team.exec("web", "cat /data/file")), "precious");
    assert!(team.names("nodes").iter().all(|node| !nodes.contains(node)));
}
