//! What one tenant's trouble adds to the time from another's pending pod to its Machine.

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use slipway_e2e::api::Api;
use slipway_e2e::{Slipway, eventually, page_at, until};

use crate::measure::{median, report, spread};
use crate::rehearsal::{list, object};

const ROUNDS: usize = 21;
const FLOOD: usize = 50_000;
const WRITERS: usize = 16;
const METRICS: &str = "127.0.0.1:9464";
const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn run() -> ExitCode {
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.spawn(&format!("up --offline --metrics-address {METRICS}"));
    slipway.wait_for_output("ready");
    // Its few nodes never come, so that every pass plans for all its pods.
    let noisy = cluster(&slipway, "noisy", json!({"nodes": 20}), json!({"bootDelay": {"min": "1h", "max": "1h"}}));
    let mut witness = Witness {
        api: cluster(&slipway, "witness", json!({}), json!({})),
        management: Api::from_kubeconfig(&slipway.json("kubeconfig")),
        id: slipway.id_of("witness"),
        pods: 0,
    };
    // The first finds no Node at all, and so does not wait for the scheduler's verdict. Its node stays.
    witness.add_pod();
    let quiet = witness.waits();
    println!("beside a quiet tenant: {}", spread(&quiet));
    let compare = |what: &str, waits: Vec<f64>| {
        report(&format!("{what}: {}", spread(&waits)), median(&waits) / median(&quiet), 1.2, "times")
    };

    let server = slipway.process_of(&format!("planes/{}/kube-apiserver", slipway.id_of("noisy"))).unwrap();
    noisy.post(PODS, &pod("first", 0));
    kill_process(server, Signal::STOP).unwrap();
    compare("beside one whose API server hangs", witness.waits());
    let _ = kill_process(server, Signal::CONT);
    slipway.run("wake noisy");

    let next = AtomicUsize::new(0);
    let flood = || {
        while let number @ ..FLOOD = next.fetch_add(1, Ordering::Relaxed) {
            noisy.post(PODS, &pod(&format!("p{number}"), number));
        }
    };
    std::thread::scope(|scope| (0..WRITERS).for_each(|_| drop(scope.spawn(flood))));
    until("it has planned for them", || of_noisy("unschedulable_pods_count"), |count| *count > FLOOD * 9 / 10);
    let plans = of_noisy("scheduling_duration_seconds_count");
    compare(&format!("beside one with {FLOOD} pending pods"), witness.waits());
    let plans = of_noisy("scheduling_duration_seconds_count") - plans;
    assert!(plans > 0, "that tenant's autoscaler has stood still");
    println!("that one's pods were planned for {plans} times meanwhile");
    slipway.management().patch("cluster noisy", json!({"spec": {"controllers": {"autoscaler": "Off"}}}));
    println!("the same with its autoscaler off, which leaves Kubernetes' own load: {}", spread(&witness.waits()));
    ExitCode::SUCCESS
}

fn of_noisy(metric: &str) -> usize {
    let start = format!(r#"karpenter_scheduler_{metric}{{cluster="default/noisy"}} "#);
    let scraped = page_at(METRICS.parse().unwrap(), "/metrics").unwrap();
    scraped.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).unwrap_or(0)
}

fn cluster(slipway: &Slipway, name: &str, limits: Value, class: Value) -> Api {
    let spec = json!({"providers": ["simulated"], "limits": limits, "addons": {"coreDNS": false, "kubeProxy": false}});
    slipway.management().apply(&object("slipway.dev/v1alpha1", "Cluster", name, spec));
    let node = json!({"nodeClassRef": {"group": "slipway.dev", "kind": "SimulatedNodeClass", "name": "any"}, "requirements": []});
    let pool = json!({"template": {"spec": node}, "disruption": {"consolidateAfter": "Never"}});
    let objects = list([
        object("slipway.dev/v1alpha1", "SimulatedNodeClass", "any", class),
        object("karpenter.sh/v1", "NodePool", "any", pool),
    ]);
    let team = slipway.create(&format!("{name} --if-not-exists"));
    eventually("the kinds are served", || team.try_apply(&objects));
    team.run("wait nodepool/any --for=condition=Ready --timeout=60s");
    Api::from_kubeconfig(&slipway.json(&format!("kubeconfig {name}")))
}

/// In a hundred sizes.
fn pod(name: &str, number: usize) -> Value {
    let requests = json!({"cpu": format!("{}m", 1000 + number % 100 * 20), "memory": "2Gi"});
    object(
        "v1",
        "Pod",
        name,
        json!({"containers": [{"name": "main", "image": "none", "resources": {"requests": requests}}]}),
    )
}

struct Witness {
    api: Api,
    management: Api,
    id: String,
    pods: usize,
}

impl Witness {
    fn waits(&mut self) -> Vec<f64> {
        (0..ROUNDS).map(|_| self.round()).collect()
    }

    /// Leaves the cluster as it was, since one with more nodes is slower whatever its neighbour does.
    fn round(&mut self) -> f64 {
        let (took, pod, machine) = self.add_pod();
        let claim = machine["spec"]["claim"]["name"].as_str().unwrap();
        for path in [format!("{pod}?gracePeriodSeconds=0"), format!("/apis/karpenter.sh/v1/nodeclaims/{claim}")] {
            assert_eq!(self.api.status("DELETE", &path), 200);
        }
        let claims = || self.api.list("/apis/karpenter.sh/v1/nodeclaims").unwrap().len();
        until("its node is gone", claims, |count| *count == 1);
        // Not in step with the other tenant's passes.
        sleep(Duration::from_millis(fastrand::u64(1000..1500)));
        took
    }

    /// Each pod wants the same host port, and so a node of its own. Returns the wait, the pod's path and the Machine.
    fn add_pod(&mut self) -> (f64, String, Value) {
        let machines = format!("/apis/slipway.dev/v1alpha1/machines?labelSelector=slipway.dev/cluster-id={}", self.id);
        let (name, mut added) =
            (format!("lone-{}", self.pods), self.management.watch(&machines).filter(|event| event["type"] == "ADDED"));
        let container = json!({"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]});
        self.api.post(PODS, &object("v1", "Pod", &name, json!({"containers": [container]})));
        let began = Instant::now();
        let machine = added.next().unwrap()["object"].take();
        let (took, path) = (began.elapsed().as_secs_f64(), format!("{PODS}/{name}"));
        self.pods += 1;
        eventually("the pod runs", || self.api.get(&path).filter(|pod| pod.contains(r#""Running""#)).ok_or(()));
        (took, path, machine)
    }
}
