//! A hub places sleeping Clusters on a Site. That has no leader, so that its hosting takes none of the two cores.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::api::{Api, poll};
use slipway_e2e::{Slipway, eventually};

use crate::measure::{median, report, spread};
use crate::writes;

const CLUSTERS: usize = 1000;
const ROUNDS: usize = 5;
/// As many as Slipway has.
const WRITERS: usize = 16;
const GROUP: &str = "/apis/slipway.dev/v1alpha1";
const GATEWAY: &str = "127.0.0.1:8443";

pub fn measure(first: Slipway) {
    let hosts = [first].into_iter().chain(std::iter::repeat_with(Slipway::on_this_host));
    let rounds = Vec::from_iter(hosts.take(ROUNDS).map(round));
    let [placing, replay, writes] = [0, 1, 2].map(|place| Vec::from_iter(rounds.iter().map(|round| round[place])));
    println!("its writes alone: {}", spread(&replay));
    report(
        &format!("placing {CLUSTERS} clusters: {}", spread(&placing)),
        median(&placing) / median(&replay),
        1.5,
        "times",
    );
    report("writes to each Cluster and its copy", writes.into_iter().fold(0.0, f64::max), 3.0, "writes");
}

fn each(write: impl Fn(&str) + Sync) {
    let next = AtomicUsize::new(0);
    let work = || {
        while let number @ ..CLUSTERS = next.fetch_add(1, Ordering::Relaxed) {
            write(&format!("c{number}"));
        }
    };
    std::thread::scope(|scope| (0..WRITERS).for_each(|_| drop(scope.spawn(work))));
}

/// Seconds for placing, seconds for the replay, and writes for each Cluster.
fn round(mut hub: Slipway) -> [f64; 3] {
    let mut site = Slipway::on_this_host();
    site.up();
    let (kubeconfig, lease) =
        (site.json("kubeconfig"), json!({"holderIdentity": "nobody", "leaseDurationSeconds": 86_400}));
    site.signal(Signal::KILL);
    hub.up();
    let apis = [Api::from_kubeconfig(&hub.json("kubeconfig")), Api::from_kubeconfig(&kubeconfig)];
    let [at_hub, at_site] = &apis;
    let leases = "/apis/coordination.k8s.io/v1/namespaces/slipway-system/leases";
    at_site.post(leases, &json!({"metadata": {"name": "slipway"}, "spec": lease}));
    std::fs::write(hub.path("site"), kubeconfig.to_string()).unwrap();
    let mut replica = hub.command(&format!("run --kubeconfig site --gateway {GATEWAY}"));
    let mut replica = replica.current_dir(hub.path("")).stderr(Stdio::null()).spawn().unwrap();
    eventually("the Site is added", || hub.attempt_here(&format!("site add far --from site --gateway {GATEWAY}")));
    hub.run("site cordon local");

    let manifest = |name: &str| json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": {"sleep": {"state": "Asleep"}}});
    let read = |api: &Api, path: &str| serde_json::from_str::<Value>(&api.get(path).unwrap()).unwrap();
    let (placed, first_copy) = (format!("{GROUP}/namespaces/default/clusters"), format!("{GROUP}/clusters?limit=1"));
    hub.send(Signal::STOP);
    each(|name| at_hub.post(&placed, &manifest(name)));
    let mut placing = 0.0;
    let written = writes::during(&apis, || {
        let began = Instant::now();
        hub.send(Signal::CONT);
        poll("all have their copies", || read(at_site, &first_copy)["metadata"]["remainingItemCount"] == CLUSTERS - 1);
        placing = began.elapsed().as_secs_f64();
    });
    println!("{written:?}");

    let (original, mut copy) = (read(at_hub, &format!("{placed}/c0")), read(at_site, &first_copy)["items"][0].take());
    copy["metadata"] = json!({"annotations": copy["metadata"]["annotations"]});
    let (again, metadata) = (format!("{GROUP}/namespaces/replay/clusters"), &original["metadata"]);
    let replay = hub.pause(|| {
        apis.iter().for_each(|api| api.post("/api/v1/namespaces", &json!({"metadata": {"name": "replay"}})));
        each(|name| at_hub.post(&again, &manifest(name)));
        let began = Instant::now();
        each(|name| {
            let marks =
                json!({"metadata": {"finalizers": metadata["finalizers"], "annotations": metadata["annotations"]}});
            let mut stored = at_hub.write("PATCH", &format!("{again}/{name}"), &marks);
            (stored["status"], stored["metadata"]["managedFields"]) = (original["status"].clone(), Value::Null);
            at_hub.write("PUT", &format!("{again}/{name}/status"), &stored);
            let mut copy = copy.clone();
            copy["metadata"]["name"] = json!(name);
            at_site.post(&again, &copy);
        });
        began.elapsed().as_secs_f64()
    });
    let _ = (replica.kill(), replica.wait());
    let to_clusters = written.iter().filter(|(kind, _)| kind.contains("clusters/")).map(|(_, count)| count);
    [placing, replay, to_clusters.sum::<f64>() / CLUSTERS as f64]
}
