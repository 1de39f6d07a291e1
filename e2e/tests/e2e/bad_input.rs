//! Each fault gets a message or a condition that names the cause and the remedy.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::{Slipway, eventually, host_or_skip, outcome, until};

use crate::manifests::*;

#[track_caller]
pub fn refused(slipway: &Slipway, line: &str, status: i32, words: &[&str]) {
    let (code, message) = slipway.attempt(line).unwrap_err();
    assert!(code == status && words.iter().all(|word| message.contains(word)), "{line}: {code}: {message}");
}

#[track_caller]
fn waits_for(slipway: &Slipway, cluster: &str, words: &[&str]) {
    let waiting = || slipway.json(&format!("describe {cluster}"))["waitingFor"].to_string();
    until("describe names the cause", waiting, |list| words.iter().all(|word| list.contains(word)));
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let slipway = host_or_skip!();
    refused(&slipway, "list", 1, &["there is no Slipway", "slipway up"]);
    refused(&slipway, "create Team_A", 2, &["contains 'T'", "lower-case"]);
    refused(&slipway, "create team --version 1.12", 2, &["\"1.12\"", "v1.34.3 or v1.33.4"]);
    refused(&slipway, "create team --limits memory=4GB", 2, &["memory", "\"4GB\"", "4Gi"]);
    refused(&slipway, "up --offline --site-address 192.0.2.1:7443", 2, &["--site-address", "with no port"]);
    refused(&slipway, "up --offline --site-address 127.0.0.1", 2, &["--site-address", "other machines can reach"]);
    refused(&slipway, "up --offline --site-address 192.0.2.1", 2, &["192.0.2.1 is not an address of this host"]);
    refused(&slipway, "fetch --kubernetes 2", 2, &["v1.34.3"]);
    refused(&slipway, "list --kubeconfig /etc/passwd", 2, &["/etc/passwd is not a kubeconfig"]);
    refused(&slipway, "list --kubeconfig /dev/null", 2, &["/dev/null: the kubeconfig cannot be used", "context"]);

    let no_programs = slipway.command("up --offline").env("SLIPWAY_CACHE_DIR", slipway.path("empty")).output().unwrap();
    let (_, message) = outcome(no_programs).unwrap_err();
    assert!(message.contains(" is not in") && message.contains("`slipway fetch`"), "{message}");

    let _squatter = TcpListener::bind("127.0.0.1:7001").unwrap();
    refused(&slipway, "up --offline --api-port 7001", 1, &["port 7001 is taken", "--api-port"]);
    assert_ne!(slipway.record()["apiPort"], 7001);
    refused(&slipway, "up --offline --etcd /bin/sh", 2, &["/bin/sh is not an etcd"]);
    assert_eq!(crate::leftovers::Footprint::of(&slipway).processes, [].into());
}

#[test]
fn a_new_state_directory_prefers_a_recent_etcd_on_the_path() {
    let slipway = host_or_skip!();
    let etcd = slipway.path("etcd");
    let chosen_with = |version: &str| {
        fs::write(&etcd, format!("#!/bin/sh\necho etcd Version: {version}\n")).unwrap();
        fs::set_permissions(&etcd, fs::Permissions::from_mode(0o755)).unwrap();
        // With an empty cache it stops just after it has chosen.
        let mut up = slipway.command("up --offline");
        up.env("PATH", slipway.path("")).env("SLIPWAY_CACHE_DIR", slipway.path("empty")).output().unwrap();
        slipway.record()["etcd"].clone()
    };
    assert_eq!((chosen_with("3.4.23"), chosen_with("3.5.16")), (json!(null), json!(null)));
    slipway.run("down --purge");
    assert_eq!(chosen_with("3.5.16"), json!(etcd));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn faults_of_a_running_slipway_are_named_and_clear_when_mended() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    refused(&slipway, "up --offline", 1, &["already running", &format!("process {}", slipway.pid()), "slipway down"]);
    let (saved, kubeconfig) = (slipway.path("saved on Windows"), slipway.run("kubeconfig"));
    assert!(kubeconfig.contains("certificate-authority-data: LS0t"), "a value has left its key's line");
    fs::write(&saved, format!("\u{feff}---\n{kubeconfig}\n---\n").replace('\n', "\r\n")).unwrap();
    let listed = outcome(slipway.command("list --kubeconfig").arg(saved).output().unwrap());
    assert_eq!(listed, Ok(slipway.run("list")));
    refused(&slipway, "describe nobody", 1, &["no cluster nobody", "slipway list"]);
    for (name, spec, complaint) in [
        ("a.b", json!({}), "metadata.name must have"),
        ("a", json!({"network": {"pods": ["10.96.0.0/12"]}}), "must not overlap"),
        ("a", json!({"network": {"services": ["10.96.0.1/16"]}}), "spec.network.services[0]"),
        ("a", json!({"limits": {"cpu": "lots"}}), "spec.limits.cpu"),
        ("a", json!({"limits": {"cpu": -1}}), "spec.limits.cpu"),
        ("a", json!({"addon": {}}), "unknown field \"spec.addon\""),
    ] {
        let error = management.try_apply(&cluster(name, spec)).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }

    management.apply(&cluster("team", json!({"version": "v1.12.0", "providers": ["cloud"]})));
    waits_for(&slipway, "team", &["spec.version", "v1.12.0", "use v1.34.3", "no provider"]);
    let _first_port = TcpListener::bind("127.0.0.1:7443").unwrap();
    management.patch("cluster team", json!({"spec": {"version": "1.34", "providers": null}}));
    let status =
        until("it starts", || management.get("cluster team")["status"].clone(), |status| status["phase"] == "Ready");
    assert_eq!((text(&status["version"]), text(&status["endpoint"])), ("v1.34.3", "https://127.0.0.1:7444"));
    refused(&slipway, "create team", 1, &["already exists", "slipway delete team"]);
    let downgrade = management.try_apply(&cluster("team", json!({"version": "1.33"}))).unwrap_err();
    assert!(downgrade.contains("spec.version") && downgrade.contains("cannot go back"), "{downgrade}");

    let (team, web_port) = (slipway.cluster("team"), TcpListener::bind("0.0.0.0:80").unwrap());
    team.apply(&service("web", "LoadBalancer"));
    team.expect_event("web", ":80 is taken by a program on the host");
    drop(web_port);
    team.balancer("web");

    slipway.signal(Signal::KILL);
    let _own_port = TcpListener::bind("127.0.0.1:7444").unwrap();
    slipway.up();
    waits_for(&slipway, "team", &["port 7444 is taken", "slipway.dev/gateway-port"]);
    management.run("annotate cluster team slipway.dev/gateway-port=7500");
    until("the kubeconfig follows", || slipway.run("kubeconfig team"), |config| config.contains(":7500"));
    let moved = slipway.cluster("team");
    eventually("it answers there", || moved.try_run("get service web"));
}

#[test]
fn a_missing_node_program_is_a_condition() {
    let mut slipway = host_or_skip!();
    slipway.hide_path();
    slipway.up();
    slipway.create("team");
    waits_for(&slipway, "team", &["containerd is not on PATH", "apt-get install containerd"]);
}
