//! What a cluster takes to start and to keep. Times are ratios to B, a bare kube-apiserver's cold start in the same run.

mod baseline;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_e2e::Slipway;
use slipway_programs::BUSYBOX_IMAGE;

pub use self::baseline::Baseline;
use crate::measure::{mebibytes, median, report, spread};
use slipway_e2e::api::{Api, poll};

const ROUNDS: usize = 7;
const CLUSTERS: usize = 10;
/// Lets the last step's background work end before the next is timed.
const REST: Duration = Duration::from_secs(5);
pub const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn run() -> ExitCode {
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.up();
    let [baseline, create, first_pod] = start_times(&slipway);
    slipway.run("down --purge");
    drop(slipway);

    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.up();
    sleep(REST);
    let alone = mebibytes(slipway.pid(), "VmRSS");
    let apis = fill(&slipway);
    eprintln!("letting {CLUSTERS} clusters settle, and then watching them for a minute");
    sleep(Duration::from_secs(30));
    let writes = crate::writes::during(&apis, || sleep(Duration::from_secs(60)));
    let loaded = mebibytes(slipway.pid(), "VmRSS");

    let b = median(&baseline);
    println!("B, a bare kube-apiserver's cold start: {}", spread(&baseline));
    let figures = [
        (format!("create until pods are accepted: {}", spread(&create)), median(&create) / b, 1.5, "B"),
        (format!("first pod until Running: {}", spread(&first_pod)), median(&first_pod) / b, 2.0, "B"),
        ("memory with no cluster".to_owned(), alone, 40.0, "MiB"),
        (
            format!("memory for each of {CLUSTERS} clusters ({loaded:.1} MiB in all)"),
            (loaded - alone) / CLUSTERS as f64,
            3.0,
            "MiB",
        ),
        (
            format!("writes in a settled minute {writes:?}"),
            writes.values().fold(0.0, |sum, count| sum + count),
            0.0,
            "writes",
        ),
    ];
    for (what, measured, most, unit) in figures {
        report(&what, measured, most, unit);
    }
    ExitCode::SUCCESS
}

/// The three are taken in turn, so that a busy spell of the machine hits all alike.
fn start_times(slipway: &Slipway) -> [Vec<f64>; 3] {
    let (baseline, mut times) = (Baseline::new(slipway), [const { Vec::new() }; 3]);
    for round in 0..ROUNDS {
        sleep(REST);
        times[0].push(baseline.cold_start(round).as_secs_f64());

        sleep(REST);
        let began = Instant::now();
        slipway.run("create timed");
        let api = Api::from_kubeconfig(&slipway.json("kubeconfig timed"));
        api.post(&format!("{PODS}?dryRun=All"), &pod());
        times[1].push(began.elapsed().as_secs_f64());

        sleep(REST);
        let began = Instant::now();
        run_pod(&api);
        times[2].push(began.elapsed().as_secs_f64());
        slipway.run("delete timed");
        eprintln!("round {}: {:.2?} s", round + 1, times.each_ref().map(|all| all[round]));
    }
    times
}

/// Clusters that each have a node, a running pod and a load balancer. The management API comes first.
fn fill(slipway: &Slipway) -> Vec<Api> {
    slipway
        .management()
        .patch("provider local", json!({"spec": {"limits": {"cpu": CLUSTERS, "memory": format!("{CLUSTERS}Gi")}}}));
    let mut apis = vec![Api::from_kubeconfig(&slipway.json("kubeconfig"))];
    for index in 0..CLUSTERS {
        slipway.run(&format!("create c{index}"));
        let api = Api::from_kubeconfig(&slipway.json(&format!("kubeconfig c{index}")));
        let spec = json!({"type": "LoadBalancer", "selector": {"app": "first"}, "ports": [{"port": 80}]});
        api.post("/api/v1/namespaces/default/services", &json!({"metadata": {"name": "first"}, "spec": spec}));
        run_pod(&api);
        apis.push(api);
    }
    apis
}

pub fn pod() -> Value {
    let container = json!({"name": "first", "image": BUSYBOX_IMAGE, "command": ["httpd", "-f"]});
    json!({"metadata": {"name": "first", "labels": {"app": "first"}}, "spec": {"containers": [container]}})
}

fn run_pod(api: &Api) {
    api.post(PODS, &pod());
    let phase = || {
        serde_json::from_str::<Value>(&api.get(&format!("{PODS}/first"))?)
            .ok()
            .map(|pod| pod["status"]["phase"].clone())
    };
    poll("the pod runs", || phase().is_some_and(|phase| phase == "Running"));
}
