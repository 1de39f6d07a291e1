//! Slipway's side: all the way from Kubernetes objects to the advice, as `slipway plan` goes.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::json;
use slipway_autoscaler::{Advice, Class, Inventory, advise};

use super::scenario::Scenario;

pub const ROUNDS: usize = 7;
/// Enough that reading the clock costs nothing, and few enough that their memory does not count.
const PODS_AT_ONCE: usize = 100;

pub struct Solved {
    pub advice: Advice,
    /// Of reading the pods and advising. Making the pods is left out.
    pub seconds: f64,
}

/// Nothing is kept from one solve to the next. Every pod must be placed.
pub fn solve(scenario: &Scenario, nodes: &[Arc<Node>], pods: impl IntoIterator<Item = impl Borrow<Pod>>) -> Solved {
    let (mut inventory, mut pods, mut spent) =
        (without_pods(scenario, nodes), pods.into_iter().peekable(), Duration::ZERO);
    while pods.peek().is_some() {
        let some = Vec::from_iter(pods.by_ref().take(PODS_AT_ONCE));
        let began = Instant::now();
        some.iter().for_each(|pod| inventory.add_pod(pod.borrow()));
        spent += began.elapsed();
    }
    let began = Instant::now();
    let advice = advise(inventory, Timestamp::now());
    spent += began.elapsed();
    assert!(advice.unschedulable.is_empty(), "pods were left: {:?}", advice.unschedulable.first());
    assert!(advice.warnings.is_empty(), "{:?}", advice.warnings);
    Solved { advice, seconds: spent.as_secs_f64() }
}

fn without_pods(scenario: &Scenario, nodes: &[Arc<Node>]) -> Inventory {
    let mut inventory = Inventory::default();
    let class = scenario.pool.spec.template.spec.node_class_ref.clone();
    inventory.classes.insert(class, Ok(Class::new("bench", scenario.offerings.clone())));
    inventory.pools.push(Arc::new(scenario.pool.clone()));
    inventory.nodes = nodes.to_vec();
    if let Some(Pod { metadata, spec, .. }) = &scenario.daemon {
        let template = json!({"metadata": {"labels": metadata.labels}, "spec": spec});
        let spec = json!({"selector": {"matchLabels": metadata.labels}, "template": template});
        inventory
            .daemon_sets
            .push(Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()));
    }
    inventory
}
