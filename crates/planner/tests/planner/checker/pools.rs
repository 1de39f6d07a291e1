//! What a pool asks of a launch: its limits and its `minValues`.

use std::collections::BTreeSet;
use std::sync::Arc;

use slipway_planner::{Plan, Problem, Resources, Shape};

use super::cluster::Cluster;
use super::matching::needed;

pub fn limits_after(problem: &Problem, plan: &Plan) -> Vec<Resources> {
    let mut limits = problem.limits.clone();
    let removed = plan.removed.iter().map(|node| (&problem.nodes[*node].shape, 1));
    for (shape, sign) in removed.chain(plan.launches.iter().map(|launch| (&problem.shapes[launch.shape], -1))) {
        for (limit, resource, amount) in charges(shape) {
            limits[limit].entry(resource.clone()).and_modify(|left| *left += sign * amount);
        }
    }
    limits
}

/// Each limit and resource that the shape takes something from, and how much.
pub fn charges(shape: &Shape) -> impl Iterator<Item = (usize, &String, i64)> {
    let taken = || shape.charge.iter().filter(|(_, amount)| **amount > 0);
    shape.limits.iter().flat_map(move |limit| taken().map(|(resource, amount)| (*limit, resource, *amount)))
}

/// The limits and resources that have too little left for one more of the shape.
pub fn shortages<'a>(limits: &[Resources], shape: &'a Shape) -> Vec<(usize, &'a String)> {
    let short =
        charges(shape).filter(|(limit, name, amount)| limits[*limit].get(*name).is_some_and(|left| left < amount));
    short.map(|(limit, resource, _)| (limit, resource)).collect()
}

/// Whether enough shapes of the same pool could hold these pods too.
pub fn has_min_values(problem: &Problem, shape: &Shape, pods: &[usize]) -> bool {
    let holds_them = |other: &&Shape| {
        let mut cluster = Cluster { problem, hosts: Vec::new() };
        let node = cluster.launch(other);
        !cluster.is_overcommitted(node)
            && pods.iter().all(|group| {
                let has_keys = needed(cluster.demand(*group)).all(|topology| cluster.domain(node, topology).is_some());
                let passes = has_keys && cluster.filter_by_node(*group, node).is_ok();
                cluster.hosts[node].pods.push(*group);
                passes
            })
    };
    shape.min_values.iter().all(|(key, least)| {
        let pool = problem.shapes.iter().filter(|other| Arc::ptr_eq(&other.min_values, &shape.min_values));
        let values = pool.filter(holds_them).filter_map(|other| other.labels.to_map().remove(key));
        values.collect::<BTreeSet<_>>().len() >= *least
    })
}
