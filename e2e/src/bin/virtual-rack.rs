//! A rack to watch: Slipway, two virtual servers and a pod that needs one, in a network of their own, and a shell there.

use std::collections::HashMap;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_e2e::metal::*;
use slipway_e2e::{Kubectl, Slipway, built, eventually};
use slipway_rack::{Bmc, Firmware, Spec};

const WELCOME: &str = "
Two servers are off, and a pod is pending. Slipway boots each to take its inventory, and then installs one for the pod.
Changes are printed as they happen. This shell is inside the rack's network; try:

  slipway kubectl -- get bmd,bmh,bmi,bme                     the servers, and what is on them
  tail -f server-1/console.log                               a server's console
  slipway kubectl --cluster team -- get nodes,pods -o wide
  slipway kubectl --cluster team -- delete deployment web    its server is wiped and switched off
  exit                                                       removes everything
";
const SERVERS: &str =
    "get bmh --no-headers -o custom-columns=:metadata.name,:status.poweredOn,:status.work.action,:status.work.step";
const PODS: &str = "get pods --no-headers -o custom-columns=:metadata.name,:status.phase";

fn main() -> ExitCode {
    let use_kvm = match Vec::from_iter(std::env::args().skip(1)).join(" ").as_str() {
        "" => false,
        "--kvm" => true,
        _ => {
            eprintln!("usage: cargo xtask rack [--kvm]");
            return ExitCode::from(2);
        }
    };
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    eprintln!("starting Slipway, the servers' BMCs and a cluster");
    let (bed, local) = (Bed::start(&mut slipway, json!({})), ([127, 0, 0, 1], 0).into());
    let kinds = [(1, Firmware::Bios, Bmc::Ipmi(local)), (2, Firmware::Uefi, Bmc::Redfish(local))];
    let _servers = kinds.map(|(number, firmware, bmc)| {
        let server = bed.server(Spec { memory_mib: 2048, use_kvm, ..spec(number, firmware, bmc) });
        bed.apply(&hardware(number, bmc_of(&server)));
        server
    });
    // CoreDNS would keep a node.
    let cluster = json!({"providers": ["metal"], "addons": {"coreDNS": false}});
    bed.apply(&json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "team"}, "spec": cluster}));
    let team = slipway.create("team --if-not-exists");
    for manifest in class_and_pool().into_iter().chain([web()]) {
        eventually("the cluster has its kinds", || team.try_apply(&manifest));
    }

    println!("{WELCOME}");
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| narrate(&bed.management, &team, &has_ended));
        let status = shell(&slipway).status();
        has_ended.store(true, Ordering::Relaxed);
        status.unwrap();
    });
    eprintln!("removing the rack");
    ExitCode::SUCCESS
}

fn web() -> Value {
    let command = ["sh", "-c", "echo Hello from a server >/tmp/index.html; trap exit TERM; httpd -f -h /tmp & wait"];
    let (labels, container) =
        (json!({"app": "web"}), json!({"name": "web", "image": slipway_programs::BUSYBOX_IMAGE, "command": command}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

fn shell(slipway: &Slipway) -> Command {
    let (mut shell, programs) = (Command::new("bash"), built("slipway").with_file_name(""));
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap_or_default());
    shell.arg("--norc").current_dir(slipway.path("")).env("PS1", "rack$ ").env("PATH", path);
    for (name, value) in slipway.command("").get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

fn narrate(management: &Kubectl, team: &Kubectl, has_ended: &AtomicBool) {
    let (began, mut told) = (Instant::now(), HashMap::new());
    while !has_ended.load(Ordering::Relaxed) {
        let rows = [management.try_run(SERVERS), team.try_run(PODS)].map(Result::unwrap_or_default).join("\n");
        for row in rows.lines() {
            let words = row.split_whitespace().filter(|word| *word != "<none>").map(|word| match word {
                "true" => "on",
                "false" => "off",
                other => other,
            });
            let words = Vec::from_iter(words);
            let Some((name, state)) = words.split_first().map(|(name, state)| (name, state.join(" "))) else {
                continue;
            };
            if !state.is_empty() && told.insert((*name).to_owned(), state.clone()).as_ref() != Some(&state) {
                println!("\r[{:4} s] {name}: {state}", began.elapsed().as_secs());
            }
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}
