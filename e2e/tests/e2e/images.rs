//! Images, from registries and from archives.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::internet::{Internet, Login, SERVERS, skopeo_copy};
use slipway_e2e::tools::{run, tool};
use slipway_e2e::{Kubectl, Slipway, built, eventually, host_or_skip, outcome, until};
use slipway_host::NetNamespace;
use slipway_programs::{Image, system_program};

use crate::manifests::*;

/// An OCI archive of `app:1`: busybox, and a file `/bin/edition` that holds `edition`.
pub fn app_archive(slipway: &Slipway, edition: &str, with_webhook: bool) -> PathBuf {
    let (marker, archive) = (slipway.path("edition"), slipway.path(&format!("{edition}.tar")));
    fs::write(&marker, edition).unwrap();
    let mut image = Image::new("app:1", &["sh"]).program("busybox", system_program("busybox").unwrap()).unwrap();
    if with_webhook {
        image = image.program("test-webhook", built("test-webhook")).unwrap();
    }
    let applets = ["sh", "cat", "httpd", "wget", "stat"].into_iter();
    applets
        .fold(image.program("edition", marker).unwrap(), |image, name| image.link(name, "busybox"))
        .write(&archive)
        .unwrap();
    archive
}

fn printing(name: &str, image: &str, policy: &str) -> Value {
    let container =
        json!({"name": "app", "image": image, "imagePullPolicy": policy, "command": ["cat", "/bin/edition"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"restartPolicy": "Never", "containers": [container]}})
}

#[track_caller]
fn edition_in(team: &Kubectl, pod: &Value) -> String {
    team.apply(pod);
    let name = text(&pod["metadata"]["name"]);
    until(
        "the pod has run",
        || team.get(&format!("pod {name}"))["status"].clone(),
        |status| status["phase"] == "Succeeded",
    );
    eventually("it has a log", || team.try_run(&format!("logs {name}")))
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn pulls_use_mirrors_credentials_and_proxies_and_say_why_they_fail() {
    let mut slipway = host_or_skip!();
    let mut internet = Internet::around(&slipway);
    internet.push(&app_archive(&slipway, "first", false), "team/app:1");
    [(5000, Login::None), (5001, Login::Basic), (5002, Login::Token)]
        .into_iter()
        .for_each(|(port, login)| internet.registry(port, login));
    slipway.spawn("up");
    slipway.wait_for_output("ready");
    let (team, management) = (slipway.create("team"), slipway.management());
    // Keeps the node.
    team.apply(&web("web", "page"));
    let configure = |images: Value| {
        management.patch("provider local", json!({"spec": {"images": images}}));
        let is_current = |provider: &Value| {
            condition(provider, "Configured")["observedGeneration"] == provider["metadata"]["generation"]
        };
        condition(&until("it is taken on", || management.get("provider local"), is_current), "Configured")
    };
    let fail = |cases: &[(&str, &str, &str)]| {
        team.apply(&list(cases.iter().map(|(name, image, _)| printing(name, image, "Always"))));
        cases.iter().for_each(|(name, _, cause)| team.expect_event(name, cause));
        // Or they would go on pulling.
        team.run(&format!("delete pods --now {}", Vec::from_iter(cases.iter().map(|case| case.0)).join(" ")));
    };
    let pull = |name: &str, image: &str| edition_in(&team, &printing(name, image, "Always"));
    fail(&[
        ("untrusted", "registry.example/team/app:1", "add its CA to spec.images.certificateAuthorities"),
        ("plain", "registry.example:5000/team/app:1", "for plain HTTP, give its url"),
        ("nowhere", "registry.invalid/team/app:1", "cannot reach registry.invalid: failed to lookup address"),
    ]);

    let registries = json!([
        {"name": "mirrored.invalid", "mirrors": ["http://dead.example:1", "http://mirror.example:5000"]},
        {"name": "basic.example", "url": "http://basic.example:5001"},
        {"name": "token.example", "url": "http://token.example:5002"},
    ]);
    configure(json!({"registries": registries, "certificateAuthorities": internet.authority}));
    assert_eq!(pull("mirrored", "mirrored.invalid/team/app:1"), "first");
    let digest = text(&team.get("pod mirrored")["status"]["containerStatuses"][0]["imageID"])
        .split_once('@')
        .unwrap()
        .1
        .to_owned();
    let login = "create secret docker-registry login --docker-username=me --docker-password=hunter2 --docker-server";
    team.run(&format!("{login}=basic.example"));
    let mut with_secret = printing("secret", "basic.example/team/app:1", "Always");
    with_secret["spec"]["imagePullSecrets"] = json!([{"name": "login"}]);
    assert_eq!(edition_in(&team, &with_secret), "first");
    fail(&[
        ("typo", "registry.example/team/app:2", "does not have registry.example/team/app:2"),
        ("by-digest", &format!("basic.example/team/app@{digest}"), "denies access to team/app"),
        ("anonymous", "token.example/team/app:1", "denies access to team/app"),
    ]);

    assert!(text(&configure(json!({"credentialsSecret": "login"}))["message"]).contains("has no Secret login"));
    management.run(&format!("-n slipway-system {login}=token.example"));
    internet.proxy(3128);
    assert_eq!(
        configure(
            json!({"proxy": {"url": format!("http://{SERVERS}:3128"), "except": ["token.example", "login.example"]}})
        )["status"],
        "True"
    );
    assert_eq!(pull("token", "token.example/team/app:1"), "first");
    assert_eq!(pull("proxied", "registry.example/team/app:1"), "first");
    assert!(internet.log("proxy").contains("CONNECT registry.example:443") && !internet.log("proxy").contains("token"));
    internet.push(&app_archive(&slipway, "second", false), "team/app:1");
    let blobs = slipway.state_dir().join("images/cache/blobs");
    run(tool("mount").args(["-t", "tmpfs", "-o", "size=1m", "small"]).arg(&blobs));
    fail(&[("crowded", "registry.example/team/app:1", "the disk of Slipway's state directory is full")]);
    run(tool("umount").arg("--lazy").arg(&blobs));
    assert_eq!(pull("moved", "registry.example/team/app:1"), "second");

    slipway.signal(Signal::KILL);
    slipway.up();
    let other = slipway.create("other");
    assert_eq!(edition_in(&other, &printing("cached", "registry.example/team/app:1", "Always")), "second");
    other.apply(&printing("new", "registry.example/team/new:1", "Always"));
    other.expect_event("new", "runs --offline and has not pulled it before");
    assert!(!fs::read_to_string(slipway.path("log")).unwrap().contains("hunter2"));
}

fn load(slipway: &Slipway, file: &Path, flags: &[&str]) -> Result<String, (i32, String)> {
    outcome(slipway.command("image load team").arg(file).args(flags).output().unwrap())
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn loaded_archives_reach_present_and_future_nodes_of_their_cluster_alone() {
    let mut slipway = host_or_skip!();
    NetNamespace::isolate_thread_mounts().unwrap();
    slipway.up();
    let team = slipway.create("team");
    let convert = |edition: &str, kind: &str, name: &str| {
        let (from, to) = (app_archive(&slipway, edition, false), slipway.path(&format!("{edition}.{kind}")));
        run(skopeo_copy()
            .arg(format!("oci-archive:{}", from.display()))
            .arg(format!("{kind}-archive:{}:{name}", to.display())));
        to
    };
    let docker = convert("first", "docker", "app:1");
    assert!(load(&slipway, &docker, &[]).unwrap().contains("library/app:1\ncluster team has 0 node(s)"));
    team.apply(&web("web", "page"));
    assert_eq!(edition_in(&team, &printing("future", "app:1", "Never")), "first");

    let (oci, node) = (convert("second", "oci", "1"), team.names("nodes"));
    assert!(load(&slipway, &oci, &[]).unwrap_err().1.contains("give one with --tag"));
    let loaded: Value = serde_json::from_str(&load(&slipway, &oci, &["--tag=app:1", "-o", "json"]).unwrap()).unwrap();
    assert_eq!(loaded["nodes"], json!(node));
    assert_eq!(edition_in(&team, &printing("present", "app:1", "IfNotPresent")), "second");
    run(tool("gzip").arg(convert("third", "docker", "registry.example/app:latest")));
    let piped =
        slipway.command("image load team -").stdin(File::open(slipway.path("third.docker.gz")).unwrap()).output();
    outcome(piped.unwrap()).unwrap();
    assert_eq!(edition_in(&team, &printing("always", "registry.example/app", "Always")), "third");

    let store = slipway.state_dir().join("images").join(slipway.id_of("team"));
    let kept = || ["", "blobs"].map(|dir| slipway_host::files::names(&store.join(dir)).unwrap());
    let (before, whole, bad) = (kept(), fs::read(&docker).unwrap(), slipway.path("bad"));
    assert_eq!(before[1].len(), 6, "the first edition must have gone");
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    run(tool("tar").arg("-cf").arg(&bad).args(["-C", "/etc", "passwd"]));
    for (content, cause) in [
        (fs::read(&bad).unwrap(), "no index.json or manifest.json"),
        (b"FROM scratch\n".repeat(100_000), "not a tar archive"),
        (Vec::new(), "it is empty"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (flipped, "is missing or damaged"),
    ] {
        fs::write(&bad, content).unwrap();
        let (status, message) = load(&slipway, &bad, &[]).unwrap_err();
        assert!(
            status == 2 && message.contains(bad.to_str().unwrap()) && message.contains(cause),
            "{status} {message}"
        );
    }
    assert_eq!(kept(), before);
    run(tool("mount").args(["-t", "tmpfs", "-o", "size=64k", "small"]).arg(&store));
    let (status, message) = load(&slipway, &docker, &[]).unwrap_err();
    run(tool("umount").arg("--lazy").arg(&store));
    assert!(status == 1 && message.contains("No space left on device"), "{message}");

    let other = slipway.create("other");
    other.apply(&printing("foreign", "app:1", "IfNotPresent"));
    other.expect_event("foreign", "has not pulled it before");
    slipway.run("delete team");
    assert!(!store.exists());
}
