//! How many requests to Prism Central it takes to know all about a thousand Nodes.

use std::process::ExitCode;
use std::time::Instant;

use serde_json::json;
use slipway_e2e::prism::{ELEMENTS, Kind, Prism, Version};
use slipway_e2e::stand_in::{self, Controller};
use slipway_e2e::{Slipway, until};

use crate::measure::report;

const NODES: usize = 1000;
const MOST_REQUESTS: f64 = 20.0;

pub fn run() -> ExitCode {
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.up();
    let prism = Prism::start(&slipway, Version::V4_2);
    prism.furnish();
    let category = |key: &str, value: &str| prism.put(Kind::Category, json!({"key": key, "value": value}));
    let region = category("region", "one");
    for name in ELEMENTS {
        prism.patch(
            Kind::Cluster,
            &prism.id_of(Kind::Cluster, name),
            json!({"categories": [region, category("zone", name)]}),
        );
    }
    let name = |number: usize| format!("node-{number}");
    let vm = |number| {
        prism.vm_like(&name(number), ELEMENTS[number % 2], &[&format!("10.0.{}.{}", number / 250, number % 250 + 1)])
    };
    let ids = prism.put_all(Kind::Vm, (0..NODES).map(vm).collect());
    let theirs = stand_in::cluster(&slipway, &prism);
    let nodes = Vec::from_iter(ids.iter().enumerate().map(|(number, id)| stand_in::node(&name(number), id)));
    theirs
        .attempt("create -f -", &[], json!({"apiVersion": "v1", "kind": "List", "items": nodes}).to_string().as_bytes())
        .unwrap();

    let began = Instant::now();
    let _controller =
        Controller::start(&slipway, &stand_in::config(&prism).to_string(), None, "--cloud-provider=nutanix");
    let placed = || theirs.names("nodes -l topology.kubernetes.io/zone,nutanix.com/prism-host-name").len();
    until("all are initialised", placed, |count| *count == NODES);
    let took = began.elapsed();

    // Each refresh starts with the first page of VMs, so all that lies between two of those is one refresh.
    let starts = || {
        let all = prism.requests("*").into_iter().enumerate();
        Vec::from_iter(
            all.filter(|(_, one)| one.path.ends_with("/vms") && one.query["$page"] == "0").map(|(place, _)| place),
        )
    };
    let starts = until("it has refreshed three times", starts, |starts| starts.len() > 3);
    report(
        &format!("from the start to knowing {NODES} Nodes, all initialised after {took:.0?}"),
        starts[1] as f64,
        MOST_REQUESTS,
        "requests",
    );
    let most = starts[1..].windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
    report("each later refresh", most as f64, MOST_REQUESTS, "requests");
    report("requests over a rate limit", prism.throttled() as f64, 0.0, "requests");
    ExitCode::SUCCESS
}
