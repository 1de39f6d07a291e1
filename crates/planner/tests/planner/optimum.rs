//! The cheapest packing, by trying them all.

use slipway_planner::Problem;

use crate::checker::Cluster;

/// The least that new nodes for the pending pods can cost, under the rules that hold within a node.
pub fn cheapest_purchase(problem: &Problem) -> f64 {
    let pods: Vec<usize> =
        problem.groups.iter().enumerate().flat_map(|(index, group)| vec![index; group.pending]).collect();
    let holds = |mut cluster: Cluster, node: usize, set: usize| {
        (0..pods.len()).filter(|pod| set >> pod & 1 == 1).all(|pod| {
            let passes = cluster.filter_in_any_order(pods[pod], node).is_ok();
            cluster.hosts[node].pods.push(pods[pod]);
            passes
        })
    };
    let price_of_one_node = |set: usize| {
        let fitting = problem.shapes.iter().filter(|shape| {
            let mut cluster = Cluster { problem, hosts: Vec::new() };
            let node = cluster.launch(shape);
            !cluster.is_overcommitted(node) && holds(cluster, node, set)
        });
        fitting.map(|shape| shape.price).fold(f64::INFINITY, f64::min)
    };

    // For each set of pods, as bits.
    let mut least = vec![0.0];
    for set in 1..1 << pods.len() {
        let splits = parts_of(set).map(|part| least[part] + least[set ^ part]);
        least.push(splits.fold(price_of_one_node(set), f64::min));
    }
    for node in 0..problem.nodes.len() {
        let held: Vec<usize> =
            (0..least.len()).filter(|set| holds(Cluster::without(problem, &[]), node, *set)).collect();
        let with_node = |set: usize| held.iter().map(|taken| least[set & !taken]).fold(f64::INFINITY, f64::min);
        least = (0..least.len()).map(with_node).collect();
    }
    least[least.len() - 1]
}

fn parts_of(set: usize) -> impl Iterator<Item = usize> {
    (1..set).filter(move |part| part & set == *part)
}
