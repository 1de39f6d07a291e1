//! Sleep, wake on request, and spares.

mod cycles;
mod idleness;
mod spares;

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::{Kubectl, Slipway, eventually, host_or_skip, http_get, until};

use crate::leftovers::Footprint;
use crate::manifests::*;
use crate::rehearsal::deployment;

fn state_of(slipway: &Slipway, name: &str) -> Value {
    slipway.json(&format!("describe {name}"))["cluster"].take()
}

#[track_caller]
fn until_phase(slipway: &Slipway, name: &str, phase: &str) -> Value {
    until(&format!("{name} is {phase}"), || state_of(slipway, name), |cluster| cluster["status"]["phase"] == phase)
}

fn cron_job(schedule: &str) -> Value {
    let container = json!({"name": "job", "image": slipway_programs::BUSYBOX_IMAGE, "command": ["true"]});
    let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "job"}, "spec": {"schedule": schedule, "jobTemplate": job}})
}

/// It refuses everything but the workloads of namespace `default`, and nothing will ever answer for it.
fn broken_webhook() -> Value {
    let webhook = json!({
        "name": "broken.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "policy", "name": "absent"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}],
        "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]}]},
    });
    let kind = "ValidatingWebhookConfiguration";
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "broken"}, "webhooks": [webhook]})
}

#[test]
fn a_request_wakes_a_cluster_despite_its_webhook_and_its_service_answers_where_it_did() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let bare = Footprint::of(&slipway);
    let holds_nothing = |slipway: &Slipway| {
        let now = Footprint::of(slipway);
        assert_eq!(
            (now.processes.len(), now.mounts, now.cgroups.len()),
            (bare.processes.len(), bare.mounts.clone(), bare.cgroups.len())
        );
    };
    let team = slipway.create("team --asleep");
    holds_nothing(&slipway);
    team.apply(&list([deployment("web", 1, "100m"), service("web", "LoadBalancer"), cron_job("0 0 29 2 *")]));
    let address = team.balancer("web");
    assert_eq!(eventually("the page is served", || http_get(address)), "web");
    team.apply(&broken_webhook());

    let asleep = slipway.json("sleep team");
    assert!(text(&asleep["status"]["wakesAt"]).ends_with("-02-28T23:59:00Z"), "{asleep}");
    assert_eq!(slipway.json("describe team")["waitingFor"], json!([]));
    holds_nothing(&slipway);
    slipway.signal(Signal::KILL);
    slipway.spawn("up --offline --gateway 127.0.0.1:8443");
    slipway.wait_for_output("ready");

    let own = text(&asleep["status"]["endpoint"]).trim_start_matches("https://");
    for port in [own, "127.0.0.1:8443", &address.to_string()] {
        drop(eventually("the port is open", || TcpStream::connect(port)));
        TcpStream::connect(port).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    }
    assert!(http_get(address).is_err());
    assert_eq!(state_of(&slipway, "team")["metadata"]["generation"], asleep["metadata"]["generation"]);

    let through_one_port = slipway.path("shared.kubeconfig");
    std::fs::write(&through_one_port, slipway.run("kubeconfig team --server 127.0.0.1:8443")).unwrap();
    let shared = Kubectl::new(slipway.program("kubectl"), through_one_port);
    std::thread::scope(|scope| {
        for client in [&team, &team, &shared] {
            scope.spawn(|| assert_eq!(client.names("deployments"), ["web"]));
        }
    });
    assert!(
        shared.try_run("get pods --tls-server-name another.clusters.slipway.invalid --request-timeout 2s").is_err()
    );
    assert_eq!(eventually("the page is served again", || http_get(address)), "web");
    assert_eq!((team.balancer("web"), team.names("nodes").len()), (address, 1));
    let generation = |cluster: &Value| cluster["metadata"]["generation"].as_u64().unwrap();
    assert_eq!(generation(&until_phase(&slipway, "team", "Ready")), generation(&asleep) + 1);
    assert!(team.try_run("create namespace refused").unwrap_err().contains("broken.example.com"));
}
