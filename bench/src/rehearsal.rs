//! What becomes of a plan under the real kube-scheduler, and how long pods wait for one. The nodes are simulated.

use std::fs;
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, Slipway, eventually, tools, until};

use crate::measure::{median, report, spread};
use crate::planner::priced::{self, DAEMON, Deployment};
use crate::planner::scenario::Size;
use slipway_e2e::api::Api;

const LONE_PODS: usize = 15;
const BURST: usize = 300;
const KARPENTER_S_WINDOW: f64 = 1.0;
const LONGEST_REHEARSAL: Duration = Duration::from_secs(20 * 60);
const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn run() -> ExitCode {
    if priced::is_absent("the rehearsal") {
        return ExitCode::SUCCESS;
    }
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.up();
    let management = slipway.management();
    management.run(&format!("create configmap ec2 -n slipway-system --from-file={}", priced::catalog_file().display()));
    management.patch("provider simulated", json!({"spec": {"catalogs": ["ec2"]}}));
    waits(&slipway, &cluster(&slipway, "waits", json!({})));
    slipway.run("delete waits");
    realised_cost(&slipway, &cluster(&slipway, "web", json!({"bootDelay": {"min": "10s", "max": "60s"}})));
    ExitCode::SUCCESS
}

/// With Karpenter's general-purpose pool and one DaemonSet. Nothing is consolidated, so no mistake is made good later.
fn cluster(slipway: &Slipway, name: &str, class: Value) -> Kubectl {
    let spec = json!({
        "providers": ["simulated"], "addons": {"coreDNS": false, "kubeProxy": false}, "network": {"pods": ["10.128.0.0/12"]},
    });
    slipway.management().apply(&object("slipway.dev/v1alpha1", "Cluster", name, spec));
    let (team, mut pool) = (slipway.create(&format!("{name} --if-not-exists")), json!(priced::scenario().pool.spec));
    pool["template"]["spec"]["nodeClassRef"] =
        json!({"group": "slipway.dev", "kind": "SimulatedNodeClass", "name": "ec2"});
    pool["disruption"] = json!({"consolidateAfter": "Never"});
    let daemon = Deployment { name: "agent".to_owned(), size: DAEMON, replicas: 1 };
    let objects = list([
        object("slipway.dev/v1alpha1", "SimulatedNodeClass", "ec2", class),
        object("karpenter.sh/v1", "NodePool", "general-purpose", pool),
        workload("DaemonSet", &daemon),
    ]);
    eventually("the kinds are served", || team.try_apply(&objects));
    team.run("wait nodepool/general-purpose --for=condition=Ready --timeout=60s");
    team
}

/// Each pod wants the same host port, and so a node of its own.
fn waits(slipway: &Slipway, team: &Kubectl) {
    let api = Api::from_kubeconfig(&slipway.json("kubeconfig waits"));
    let count = |path: &str| api.get(path).map_or(0, |list| list.matches(r#""creationTimestamp""#).count());
    let mut seconds = Vec::new();
    for round in 0..=LONE_PODS {
        let container = json!({"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]});
        let (began, name) = (Instant::now(), format!("lone-{round}"));
        api.post(PODS, &object("v1", "Pod", &name, json!({"containers": [container]})));
        while count("/apis/karpenter.sh/v1/nodeclaims") <= round {
            assert!(began.elapsed() < slipway_e2e::PATIENCE, "no node was claimed");
            sleep(Duration::from_millis(10));
        }
        // The first finds no Node at all, and so does not wait for the scheduler's verdict.
        seconds.extend((round > 0).then(|| began.elapsed().as_secs_f64()));
        team.run(&format!("wait pod/{name} --for=condition=Ready"));
        sleep(Duration::from_secs(2));
    }
    let what = format!("a lone pod's wait for its NodeClaim: {}", spread(&seconds));
    report(&what, median(&seconds) / KARPENTER_S_WINDOW, 0.25, "times Karpenter's window of 1 s");

    let size = Size { cpu_milli: 4000, memory_mib: 1024 };
    let before = plans(slipway);
    team.apply(&workload("Deployment", &Deployment { name: "burst".to_owned(), size, replicas: BURST }));
    until("the burst runs", || ready_pods(team), |ready| *ready == BURST);
    report(&format!("plans for a burst of {BURST} pods"), (plans(slipway) - before) as f64, 1.0, "plan(s)");
}

fn realised_cost(slipway: &Slipway, team: &Kubectl) {
    let (deployments, file) = (priced::deployments("web.csv"), slipway.path("web.json"));
    fs::write(&file, list(deployments.iter().map(|one| workload("Deployment", one))).to_string()).unwrap();
    let cost = |plan: &mut Command, field: &str| {
        serde_json::from_str::<Value>(&tools::run(plan)).unwrap()[field].as_f64().unwrap()
    };
    let planned = cost(slipway.command("plan --cluster web -o json -f").arg(&file), "costPerHour");

    let (began, before, pods) = (Instant::now(), plans(slipway), deployments.iter().map(|one| one.replicas).sum());
    team.attempt("create -f -", &[], &fs::read(file).unwrap()).unwrap();
    while ready_pods(team) < pods && began.elapsed() < LONGEST_REHEARSAL {
        sleep(Duration::from_secs(5));
    }
    let (took, realised) =
        (began.elapsed(), cost(&mut slipway.command("plan --cluster web -o json"), "currentCostPerHour"));
    let what = format!(
        "realised cost of web.csv: ${realised:.4} an hour on {} nodes, bought in {} plans; all Ready after {took:.0?}",
        team.names("nodeclaims").len(),
        plans(slipway) - before,
    );
    report(&what, realised / planned, 1.03, &format!("times the plan's ${planned:.4}"));
    report("pods left pending", (pods - ready_pods(team)) as f64, 0.0, "pods");
}

/// How many times nodes have been bought so far.
fn plans(slipway: &Slipway) -> usize {
    fs::read_to_string(slipway.path("log")).unwrap().matches("buying nodes").count()
}

fn ready_pods(team: &Kubectl) -> usize {
    let column = team.run("get deployments --no-headers -o custom-columns=:status.readyReplicas");
    column.lines().filter_map(|count| count.trim().parse::<usize>().ok()).sum()
}

fn workload(kind: &str, deployment: &Deployment) -> Value {
    let mut pod = json!(deployment.pod(0));
    pod["spec"]["containers"][0]["image"] = json!("none");
    let labels = &pod["metadata"]["labels"];
    let mut spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}});
    if kind == "Deployment" {
        spec["replicas"] = json!(deployment.replicas);
    }
    object("apps/v1", kind, &deployment.name, spec)
}

pub fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}
