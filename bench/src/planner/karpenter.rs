//! Karpenter's side of the comparison, by way of the Go program in bench/karpenter.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_api::names::label::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};
use slipway_provider::Offering;

use super::scenario::Scenario;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub seconds: f64,
    pub user_seconds: f64,
    pub nodes: usize,
    pub unscheduled: usize,
    pub cost_per_hour: f64,
}

pub fn solve(scenario: &Scenario, pods: &[Pod]) -> Outcome {
    let mut by_type = BTreeMap::<&str, Vec<&Offering>>::new();
    for offering in scenario.offerings.iter() {
        by_type.entry(offering.label(INSTANCE_TYPE)).or_default().push(offering);
    }
    let problem = json!({
        "instanceTypes": Vec::from_iter(by_type.iter().map(|(name, offerings)| instance_type(name, offerings))),
        "nodePool": scenario.pool,
        "daemonSetPods": scenario.daemon.as_slice(),
        "pods": pods,
    });
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(problem.to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let program = std::env::current_exe().unwrap().with_file_name("karpenter-solve");
    assert!(program.is_file(), "{} has not been built; run `cargo xtask bench planner`", program.display());
    serde_json::from_str(&slipway_e2e::tools::run(Command::new(program).stdin(input))).unwrap()
}

fn instance_type(name: &str, offerings: &[&Offering]) -> Value {
    let Offering { labels, capacity, allocatable, .. } = offerings[0];
    let mut labels = labels.to_map();
    labels.retain(|key, _| key != CAPACITY_TYPE && !key.ends_with("/zone"));
    let offerings = offerings.iter().map(
        |one| json!({"zone": one.label(ZONE), "capacityType": one.label(CAPACITY_TYPE), "price": one.price_per_hour}),
    );
    json!({
        "name": name,
        "labels": labels,
        "capacity": **capacity,
        "overhead": capacity.left_after(allocatable),
        "offerings": Vec::from_iter(offerings),
    })
}
