//! What it takes to look over a whole cluster for savings, against planning its pods afresh.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::json;
use slipway_api::karpenter::{Budget, Operator, Requirement};
use slipway_api::names::label::{INITIALIZED, INSTANCE_TYPE, NODE_POOL, ZONE};
use slipway_api::quantity::{CPU, MEMORY};
use slipway_autoscaler::{Advice, Machine};
use slipway_provider::Offering;

use super::priced::{self, DAEMON, Deployment};
use super::scenario::Scenario;
use super::slipway::{ROUNDS, solve};
use crate::measure::{median, report, spread};

const NODES: usize = 1_000;
const PODS: usize = 30_000;
/// A tight packing of the pods takes a little over [`NODES`] machines of at most this size.
const MOST_CPUS_AT_REST: &str = "32";

#[derive(Default)]
struct Cluster {
    nodes: Vec<Arc<Node>>,
    pods: Vec<Pod>,
}

pub fn run() {
    if priced::is_absent("consolidation") {
        return;
    }
    let deployments = priced::with_more_workloads(&priced::deployments("services.csv"), PODS);
    let mut scenario = priced::scenario();
    scenario.pool.spec.disruption.budgets = vec![Budget { nodes: "100%".to_owned(), ..Budget::default() }];
    let advice = compare("a wasteful cluster", &scenario, &wasteful(&scenario, &deployments), &deployments);
    assert!(advice.cost_per_hour < advice.current_cost_per_hour, "no saving was found");

    let small =
        Requirement { operator: Operator::Lte, ..Requirement::is("karpenter.k8s.aws/instance-cpu", MOST_CPUS_AT_REST) };
    scenario.pool.spec.template.spec.requirements.push(small);
    let advice = compare("a cluster at rest", &scenario, &at_rest(&scenario, &deployments), &deployments);
    assert!(advice.remove.is_empty(), "the cluster was not at rest");
}

/// Reading the pods costs both the same, and would flatter the ratio, so it is left out.
fn compare(name: &str, scenario: &Scenario, cluster: &Cluster, deployments: &[Deployment]) -> Advice {
    let pending = Vec::from_iter(priced::pods(deployments.to_vec()));
    let (mut fresh, mut passes) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        fresh.push(solve(scenario, &[], &pending).advice.solve_seconds);
        passes.push(solve(scenario, &cluster.nodes, &cluster.pods).advice);
    }
    let (seconds, advice) = (Vec::from_iter(passes.iter().map(|pass| pass.solve_seconds)), passes.remove(0));
    let what = [
        format!("consolidation of {name}, {} nodes and {} pods", cluster.nodes.len(), cluster.pods.len()),
        format!(
            "{} nodes go and {} come, from ${:.2} to ${:.2} an hour",
            advice.remove.len(),
            advice.launch.len(),
            advice.current_cost_per_hour,
            advice.cost_per_hour
        ),
        format!("until nothing more is found: {}", spread(&seconds)),
        format!("a fresh solve: {}", spread(&fresh)),
    ];
    report(&what.join("\n    "), median(&seconds) / median(&fresh), 10.0, "times a fresh solve");
    advice
}

/// Pods are dealt out at random, and each node is the cheapest of one family that they fill by at most two thirds.
fn wasteful(scenario: &Scenario, deployments: &[Deployment]) -> Cluster {
    let mut deck = Vec::from_iter(deployments.iter().flat_map(|deployment| vec![deployment; deployment.replicas]));
    Rng::with_seed(1).shuffle(&mut deck);
    let family = Vec::from_iter(scenario.offerings.iter().filter(|one| one.label(INSTANCE_TYPE).starts_with("m7i.")));
    let mut cluster = Cluster::default();
    for hand in deck.chunks(PODS / NODES) {
        let sizes = || hand.iter().map(|deployment| deployment.size).chain([DAEMON]);
        let requests = [
            (CPU, sizes().map(|size| size.cpu_milli).sum()),
            (MEMORY, sizes().map(|size| size.memory_mib << 20).sum()),
        ];
        let is_roomy = |one: &&&Offering| {
            requests.iter().all(|(name, wanted): &(_, i64)| one.allocatable.get(name) * 2 >= wanted * 3)
        };
        let cheapest = family.iter().filter(is_roomy).min_by(|a, b| a.price_per_hour.total_cmp(&b.price_per_hour));
        cluster.add(scenario, cheapest.unwrap(), hand.iter().copied());
    }
    cluster
}

/// What the autoscaler makes of the pods, once it has found nothing more to improve.
fn at_rest(scenario: &Scenario, deployments: &[Deployment]) -> Cluster {
    let by_name = HashMap::<_, _>::from_iter(deployments.iter().map(|one| (format!("default/{}", one.name), one)));
    let after = |advice: Advice| {
        let mut cluster = Cluster::default();
        for Machine { instance_type, zone, pods, .. } in
            advice.keep.into_iter().map(|kept| kept.machine).chain(advice.launch)
        {
            let is_bought = |one: &&Offering| one.label(INSTANCE_TYPE) == instance_type && one.label(ZONE) == zone;
            let pods = pods.iter().flat_map(|(workload, count)| vec![by_name[workload]; *count]);
            cluster.add(scenario, scenario.offerings.iter().find(is_bought).unwrap(), pods);
        }
        cluster
    };
    let launched = after(solve(scenario, &[], priced::pods(deployments.to_vec())).advice);
    after(solve(scenario, &launched.nodes, &launched.pods).advice)
}

impl Cluster {
    /// A Ready node that runs one pod for each mention of a Deployment.
    fn add<'a>(&mut self, scenario: &Scenario, offering: &Offering, pods: impl Iterator<Item = &'a Deployment>) {
        let name = format!("node-{:05}", self.nodes.len());
        let mut labels = json!(offering.labels.to_map());
        (labels[NODE_POOL], labels[INITIALIZED]) = (json!(scenario.pool.metadata.name), json!("true"));
        let status = json!({"allocatable": *offering.allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": name, "labels": labels}, "status": status});
        self.nodes.push(Arc::new(serde_json::from_value(node).unwrap()));
        for deployment in pods {
            let mut pod = deployment.pod(self.pods.len());
            pod.spec.as_mut().unwrap().node_name = Some(name.clone());
            self.pods.push(pod);
        }
    }
}
