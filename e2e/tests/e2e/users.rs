//! People with sudo, and scripts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use slipway_e2e::internet::system_mount;
use slipway_e2e::tools::{run, tool};
use slipway_e2e::{built, host_or_skip, outcome, until};
use slipway_host::NetNamespace;

use crate::bad_input::refused;
use crate::images::app_archive;
use crate::leftovers::Footprint;

const INVOKER: u32 = 60_001;
const STRANGER: u32 = 60_002;
const OWN_KUBECONFIG: &str = "# mine\napiVersion: v1\nkind: Config\ncurrent-context: \"\"
clusters:\n- name: work # behind the VPN\n  cluster: {server: 'https://work.example'}
contexts:\n- name: work\n  context: {cluster: work, user: work}\nusers:\n- name: work\n  user: {token: hunter2}\n";

#[test]
fn whoever_ran_sudo_needs_it_no_more_and_nobody_else_gets_in() {
    let slipway = host_or_skip!();
    // The usual state directory, in a /var/lib that only this test sees.
    NetNamespace::isolate_thread_mounts().unwrap();
    fs::set_permissions(slipway.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(slipway.path("lib")).unwrap();
    system_mount(&slipway.path("lib"), "/var/lib");
    symlink("/var/lib/slipway", slipway.state_dir()).unwrap();
    fs::copy(built("slipway"), slipway.path("slipway")).unwrap();
    let home = |user: u32| slipway.path(&format!("home-{user}"));
    for user in [INVOKER, STRANGER] {
        fs::create_dir(home(user)).and_then(|()| chown(home(user), Some(user), Some(user))).unwrap();
    }
    let command = |user: u32, program: &Path, line: &str| {
        let mut command = Command::new(program);
        command
            .args(line.split(' '))
            .uid(user)
            .gid(user)
            .env_clear()
            .env("HOME", home(user))
            .current_dir(slipway.path(""));
        command
    };
    let attempt = |user: u32, line: &str| outcome(command(user, &slipway.path("slipway"), line).output().unwrap());
    let own = |line: &str| attempt(INVOKER, line).unwrap();

    let started = outcome(
        slipway
            .command("up --offline --detach")
            .env_remove("SLIPWAY_STATE_DIR")
            .env("SUDO_UID", INVOKER.to_string())
            .output()
            .unwrap(),
    );
    assert!(started.unwrap().starts_with("ready"));
    own("create team");
    assert_eq!(own("kubectl --cluster team -- get namespace default -o name"), "namespace/default");
    app_archive(&slipway, "first", false);
    own("image load team first.tar");
    assert!(attempt(INVOKER, "up").unwrap_err().1.contains("already running in /var/lib/slipway"));
    for line in ["list", "kubeconfig team", "image load team first.tar", "down --purge"] {
        let (_, message) = attempt(STRANGER, &format!("{line} --state-dir /var/lib/slipway")).unwrap_err();
        assert!(message.contains("root"), "{line}: {message}");
    }
    assert!(attempt(STRANGER, "list").is_err());
    let open_to = |user: u32| {
        let files = slipway_host::files::names(Path::new("/var/lib/slipway")).unwrap().into_iter();
        let can = |flag: &str, name: &str| {
            command(user, Path::new("/usr/bin/test"), &format!("{flag} /var/lib/slipway/{name}"))
                .status()
                .unwrap()
                .success()
        };
        files.filter(|name| can("-r", name) || can("-w", name)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(open_to(STRANGER), "kubectl");
    assert_eq!(open_to(INVOKER), "control.sock kubeconfig kubectl slipway.lock slipway.log");

    let (config, real) = (home(INVOKER).join(".kube/config"), home(INVOKER).join("dotfile"));
    own("kubeconfig team --merge");
    assert_eq!(config.metadata().unwrap().mode() & 0o777, 0o600);
    fs::rename(&config, &real).and_then(|()| symlink(&real, &config)).unwrap();
    let broken = OWN_KUBECONFIG.replace("hunter2}", "hunter2");
    fs::write(&real, &broken).unwrap();
    let (status, message) = attempt(INVOKER, "kubeconfig team --merge").unwrap_err();
    assert!(
        status == 2 && message.contains(".kube/config is not a kubeconfig") && !message.contains("hunter2"),
        "{message}"
    );
    assert_eq!(fs::read_to_string(&real).unwrap(), broken);

    fs::write(&real, OWN_KUBECONFIG).unwrap();
    own("kubeconfig team --merge");
    let kubectl = |line: &str| run(&mut command(INVOKER, Path::new("/var/lib/slipway/kubectl"), line));
    assert_eq!(
        (kubectl("config current-context"), kubectl("get nodepools -o name")),
        ("slipway-team".into(), "nodepool.karpenter.sh/default".into())
    );
    own("delete team");
    assert_eq!(fs::read_to_string(&real).unwrap(), OWN_KUBECONFIG);

    own("kubeconfig --merge");
    assert!(kubectl("get providers").contains("local"));
    own("down");
    own("down");
    assert!(attempt(INVOKER, "down --purge").unwrap_err().1.contains("use sudo"));
    slipway.run("up --offline --detach");
    own("down --purge");
    assert!(config.is_symlink() && !Path::new("/var/lib/slipway").exists());
    assert_eq!(fs::read_to_string(&real).unwrap(), OWN_KUBECONFIG);
    run(tool("umount").arg("/var/lib"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn scripts_can_repeat_themselves_set_limits_and_be_cancelled() {
    let slipway = host_or_skip!();
    refused(&slipway, "up --offline --detach --timeout 0s", 1, &["not ready after", "--timeout"]);
    refused(&slipway, "up --offline --detach --etcd /bin/sh", 2, &["not an etcd"]);
    slipway.run("up --offline --detach");
    refused(&slipway, "up --offline --detach", 1, &["already running"]);
    let bare = Footprint::of(&slipway);

    refused(&slipway, "create job --ttl 2d", 2, &["\"2d\" is not a duration"]);
    refused(&slipway, "create job --ttl 1h --timeout 0s", 1, &["not ready in time"]);
    let job = slipway.json("create job --if-not-exists");
    assert!(
        job["status"]["phase"] == "Ready" && job["spec"]["ttl"] == "1h" && job["status"]["expiresAt"].is_string(),
        "{job}"
    );
    slipway.run("delete job --no-wait");
    assert_ne!(slipway.json("create job --if-not-exists")["status"]["id"], job["status"]["id"]);

    slipway.management().patch("cluster job", json!({"spec": {"ttl": "15s"}}));
    until(
        "nothing is left",
        || (slipway.json("list")["items"].clone(), Footprint::of(&slipway)),
        |(all, left)| *all == json!([]) && *left == bare,
    );
    refused(&slipway, "delete job", 1, &["no cluster job"]);
    assert_eq!(slipway.json("delete job --ignore-not-found")["found"], false);

    let log = slipway.state_dir().join("slipway.log");
    assert!(fs::read_to_string(&log).unwrap().contains("ttl is over"));
    fs::File::options().append(true).open(&log).unwrap().set_len(11 << 20).unwrap();
    until("the log is rotated", || log.metadata().unwrap().len(), |size| *size < 1 << 20);
    slipway.run("down --purge");
    assert!(!slipway.state_dir().exists());
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_full_disk_is_named_and_costs_no_data() {
    let mut slipway = host_or_skip!();
    slipway.use_small_disk("600m");
    let filler = slipway.state_dir().join("filler");
    let fill = || std::io::copy(&mut std::io::repeat(0), &mut fs::File::create(&filler).unwrap()).unwrap_err();
    slipway.run("up --offline --detach");
    slipway.create("team").run("create configmap kept");

    fill();
    refused(&slipway, "create other --timeout 20s", 1, &["the disk that holds", "is full"]);
    slipway.run("down");
    fill();
    refused(&slipway, "up --offline --detach", 1, &["the disk that holds", "is full"]);
    fs::remove_file(&filler).unwrap();
    slipway.run("up --offline --detach");
    slipway.cluster("team").run("get configmap kept");
}
