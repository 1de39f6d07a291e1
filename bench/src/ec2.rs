//! How many calls to EC2 a thousand machines take, from their pending pods to the deletion of their cluster.

use std::process::ExitCode;
use std::time::Instant;

use serde_json::{Value, json};
use slipway_e2e::ec2::{Account, class_and_pool};
use slipway_e2e::{Slipway, eventually, until};

use crate::measure::report;

/// Each has pods of another size, spread over both zones, and so needs other offerings.
const CPUS: [&str; 4] = ["1", "3", "7", "15"];
const MACHINES: usize = 1000;
const COUNTED: [&str; 4] = ["CreateLaunchTemplate", "CreateFleet", "DescribeInstances", "TerminateInstances"];

pub fn run() -> ExitCode {
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.give_site_address();
    slipway.up();
    let (account, management) = (Account::open(&slipway), slipway.management());
    let spec = json!({"providers": ["ec2"], "addons": {"coreDNS": false, "kubeProxy": false}});
    management.apply(
        &json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "team"}, "spec": spec}),
    );
    let team = slipway.create("team --if-not-exists");
    let objects = Vec::from_iter(class_and_pool("default").into_iter().chain(CPUS.map(deployment)));

    let began = Instant::now();
    eventually("the kinds are served", || {
        team.try_apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))
    });
    let addressed = || {
        let column = management.run("get machines -A --no-headers -o custom-columns=:status.addresses[0]");
        column.lines().filter(|address| address.contains('.')).count()
    };
    let mut reached = 0;
    while reached < MACHINES {
        reached = until("more machines have an address", addressed, |count| *count > reached);
    }
    let (launched, instances) = (began.elapsed(), account.instances().len());
    slipway.run("delete team --timeout 10m");
    assert_eq!((instances, account.instances().len()), (MACHINES, 0));

    let calls = COUNTED.map(|action| account.cloud.calls(action));
    let each = Vec::from_iter(COUNTED.iter().zip(calls).map(|(action, count)| format!("{count} {action}")));
    let what = format!(
        "{MACHINES} machines, launched in {launched:.0?} and gone after {:.0?}: {}",
        began.elapsed(),
        each.join(", ")
    );
    report(&what, calls.iter().sum::<usize>() as f64, 200.0, "calls");
    ExitCode::SUCCESS
}

/// Each pod wants the same host port, and so a node of its own.
fn deployment(cpu: &str) -> Value {
    let (name, ports) = (format!("of-{cpu}"), json!([{"containerPort": 80, "hostPort": 80}]));
    let container = json!({"name": "main", "image": "none", "ports": ports, "resources": {"requests": {"cpu": cpu}}});
    let selector = json!({"matchLabels": {"app": name}});
    let spread = json!({
        "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector,
    });
    let pod = json!({"containers": [container], "topologySpreadConstraints": [spread]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"replicas": MACHINES / CPUS.len(), "selector": selector, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}
