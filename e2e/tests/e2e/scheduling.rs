//! The real kube-scheduler binds what was planned, on simulated nodes that start at different times.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use slipway_e2e::{Kubectl, host_or_skip, until};

use crate::manifests::*;
use crate::rehearsal::*;

fn staggered() -> Value {
    json!({"bootDelay": {"min": "1s", "max": "5s"}})
}

/// Waits until only the pods of `hopeless` Deployments lack a node.
#[track_caller]
fn wait_until_bound(team: &Kubectl, hopeless: &[&str]) {
    let short = || {
        let deployments = items(team, "deployments").into_iter();
        let short = deployments.filter(|one| one["status"]["readyReplicas"] != one["spec"]["replicas"]);
        let names = Vec::from_iter(short.map(|one| text(&one["metadata"]["name"]).to_owned()));
        (names, team.run("get pods --field-selector status.phase=Pending"))
    };
    until("every pod that can run does", short, |(names, _)| names == hopeless);
}

/// How many pods of a Deployment are on the nodes that have each value of a label.
fn pods_by(team: &Kubectl, app: &str, key: &str) -> BTreeMap<String, usize> {
    let (nodes, mut counts) = (items(team, "nodes"), BTreeMap::new());
    for pod in items(team, &format!("pods -l app={app}")) {
        let node = nodes.iter().find(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]).unwrap();
        *counts.entry(text(&node["metadata"]["labels"][key]).to_owned()).or_default() += 1;
    }
    counts
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn karpenter_s_example_workloads_are_bound() {
    let (Some(catalog), Some(examples)) =
        (shared_data("catalog/ec2-us-east-1.csv"), shared_data("karpenter/examples/workloads"))
    else {
        return;
    };
    let mut slipway = host_or_skip!();
    let team = start(&mut slipway);
    give_catalog(&slipway.management(), &std::fs::read_to_string(catalog).unwrap());
    // Alone, because the scheduler may trade a preference for room on a node that was bought for others.
    team.run(&format!("apply --validate=false -f {}", examples.join("prefer-arm.yaml").display()));
    team.run("scale deployment prefer-arm --replicas=4");
    apply_at_once(&team, &simulated_pool("rehearsal", staggered()));
    wait_until_bound(&team, &[]);
    assert_eq!(pods_by(&team, "prefer-arm", "kubernetes.io/arch"), [("arm64".to_owned(), 4)].into());

    // Some of them misspell a field, and most have no replicas yet.
    team.run(&format!("apply --validate=false -f {}", examples.display()));
    let deployments = items(&team, "deployments");
    assert_eq!(deployments.len(), std::fs::read_dir(examples).unwrap().count());
    for idle in deployments.iter().filter(|one| one["spec"]["replicas"] == 0) {
        team.run(&format!("scale deployment {} --replicas=4", text(&idle["metadata"]["name"])));
    }
    wait_until_bound(&team, &["gpu-amd"]);
    team.expect_event(&team.names("pods -l app=gpu-amd")[0], "it requests amd.com/gpu, and no shape");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_random_mix_of_constraints_is_bound_or_told_why_not() {
    bind_a_random_mix(1);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn more_random_mixes_are_bound() {
    let given = std::env::var("SLIPWAY_TEST_SEEDS").ok();
    given.as_deref().unwrap_or("2 3 4").split(' ').for_each(|seed| bind_a_random_mix(seed.parse().unwrap()));
}

fn bind_a_random_mix(seed: u64) {
    println!("seed {seed}");
    let mut slipway = host_or_skip!();
    let (team, mut rng) = (start(&mut slipway), Rng::with_seed(seed));
    let mut batch = pool_of_class("batch");
    batch["spec"]["template"]["metadata"] = json!({"labels": {"team": "batch"}});
    batch["spec"]["template"]["spec"]["taints"] = json!([{"key": "batch", "effect": "NoSchedule"}]);
    let pools = [simulated_class("batch", staggered()), batch, simulated_class("plain", staggered())];
    apply_at_once(&team, &list(pools.into_iter().chain([pool_of_class("plain"), daemon_set("agent", "150m")])));

    let mut volumes = Vec::new();
    let mix = Vec::from_iter((0..30).map(|number| random_deployment(number, &mut rng, &mut volumes)));
    apply_at_once(&team, &list(volumes));
    let hopeless = [
        ("x-huge", deployment("x-huge", 1, "900"), "requests 900 of cpu"),
        (
            "x-lonely",
            with(deployment("x-lonely", 1, "1"), near("nobody", ZONE)),
            "its pod affinity needs a matching pod",
        ),
        ("x-mars", with(deployment("x-mars", 1, "1"), json!({"nodeSelector": {ZONE: "mars"}})), "zone in (mars)"),
        ("x-zonal", with(deployment("x-zonal", 4, "1"), apart("x-zonal", ZONE)), "anti-affinity rules out every"),
    ];
    apply_at_once(&team, &list(mix.into_iter().chain(hopeless.iter().map(|(_, manifest, _)| manifest.clone()))));

    wait_until_bound(&team, &hopeless.each_ref().map(|(name, ..)| *name));
    wait_for_replicas(&team, "x-zonal", 3);
    for (name, _, reason) in hopeless {
        let pending = team.names(&format!("pods -l app={name} --field-selector status.phase=Pending"));
        team.expect_event(&pending[0], reason);
    }
    let daemons = || team.get("daemonset agent")["status"].take();
    until("each daemon has its room", daemons, |status| status["numberReady"] == status["desiredNumberScheduled"]);
}

/// Whatever is drawn, its pods can all be bound.
fn random_deployment(number: usize, rng: &mut Rng, volumes: &mut Vec<Value>) -> Value {
    let (name, zone) = (format!("app-{number}"), format!("us-east-1{}", rng.char('a'..='c')));
    let (replicas, cpu) = (rng.usize(1..=8), rng.choice(["100m", "250m", "500m", "1", "2500m"]).unwrap());
    let mut plain = deployment(&name, replicas, cpu);
    let container = &mut plain["spec"]["template"]["spec"]["containers"][0];
    container["resources"]["requests"]["memory"] = json!(rng.choice(["128Mi", "1Gi", "3Gi"]).unwrap());
    let spread = |key: &str, skew: u32, when: &str| json!({"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": when, "labelSelector": {"matchLabels": {"app": name}}});
    let spread_over_zones = spread(ZONE, 1, "DoNotSchedule");
    // The first two are there for others to be near to, and apart from.
    let fields = match if number < 2 { 0 } else { rng.usize(..16) } {
        1 => json!({"nodeSelector": {ZONE: zone}}),
        2 => json!({"nodeSelector": {"kubernetes.io/arch": "amd64", CAPACITY_TYPE: "on-demand"}}),
        3 => json!({"nodeSelector": {"team": "batch"}, "tolerations": [{"key": "batch"}]}),
        4 => json!({"topologySpreadConstraints": [spread_over_zones]}),
        5 => json!({"topologySpreadConstraints": [spread_over_zones, spread(HOSTNAME, 2, "DoNotSchedule")]}),
        6 => json!({"topologySpreadConstraints": [spread(CAPACITY_TYPE, 1, "ScheduleAnyway")]}),
        7 => apart(&name, HOSTNAME),
        8 => apart("app-1", HOSTNAME),
        9 => near(&name, ZONE),
        10 => near("app-0", ZONE),
        11 => {
            container["ports"] = json!([{"containerPort": 80, "hostPort": rng.u16(8080..=8081)}]);
            json!({})
        }
        12 => {
            let sidecar = json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always", "resources": {"limits": {"cpu": "200m"}}});
            json!({"initContainers": [sidecar, {"name": "init", "image": "init", "resources": {"requests": {"cpu": "1"}}}]})
        }
        13 => {
            container["resources"]["limits"] = json!({"nvidia.com/gpu": "1"});
            json!({})
        }
        14 => {
            volumes.extend(volume_in(&name, ZONE, &zone));
            return mounting(plain, &name);
        }
        _ => json!({}),
    };
    with(plain, fields)
}

fn near(app: &str, key: &str) -> Value {
    json!({"affinity": {"podAffinity": required(app, key)}})
}

fn apart(app: &str, key: &str) -> Value {
    json!({"affinity": {"podAntiAffinity": required(app, key)}})
}

fn required(app: &str, key: &str) -> Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_first_node_to_start_goes_to_its_own_pod_and_not_to_those_that_have_waited_longer() {
    let mut slipway = host_or_skip!();
    let team = start(&mut slipway);
    team.apply(&deployment("small", 3, "600m"));
    until("they wait", || team.names("pods").len(), |count| *count == 3);
    team.apply(&requesting(web("large", "large"), "1900m"));
    team.expect_event("large", "the cluster has no NodePool");

    let mut pool = pool_of_class("slow");
    let node = &mut pool["spec"]["template"]["spec"];
    node["requirements"] = json!([{"key": INSTANCE_TYPE, "operator": "In", "values": ["m5x.large"]}]);
    node["startupTaints"] = json!([{"key": "example.com/agent", "effect": "NoSchedule"}]);
    // Its pods stand for those at the end of a long queue.
    let late = with(daemon_set("late", "10m"), json!({"schedulerName": "absent"}));
    apply_at_once(&team, &list([late, simulated_class("slow", json!({"keepStartupTaints": true})), pool]));
    until("both nodes are held", || team.names("nodes -l slipway.dev/held").len(), |count| *count == 2);
    let mut claims = items(&team, "nodeclaims");
    claims.sort_by_key(|claim| claim["spec"]["resources"]["requests"]["cpu"] != "1900m");
    let [first, second] = [0, 1].map(|place| text(&claims[place]["status"]["nodeName"]));

    team.run(&format!("taint node {first} example.com/agent-"));
    assert_eq!(team.ready_pod("large")["spec"]["nodeName"], first);
    assert_eq!(items(&team, "pods -l app=late")[0]["status"]["nominatedNodeName"], first);
    team.run(&format!("taint node {second} example.com/agent-"));
    wait_for_replicas(&team, "small", 3);
    assert_eq!(team.names("nodeclaims").len(), 2);
}
