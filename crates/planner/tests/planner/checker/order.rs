//! Searches for an order in which pods pass the filters that depend on it: affinity and spread.

use std::collections::HashSet;

use slipway_planner::Topology;

use super::Violation;
use super::cluster::{Cluster, Host};
use super::matching::needed_terms;

/// A pod's group, and the node that is planned for it.
pub type Binding = (usize, usize);

/// The search can take exponential time, and fails a plan rather than hang.
const MOST_STEPS: usize = 10_000;

pub fn check(cluster: &Cluster, bindings: &[Binding]) -> Result<(), Violation> {
    // Pods that cannot see each other are ordered apart, or their orders would multiply.
    let mut rest = bindings.to_vec();
    while let Some(first) = rest.pop() {
        let (mut linked, mut next) = (vec![first], 0);
        while let Some((group, _)) = linked.get(next).copied() {
            linked.extend(
                rest.extract_if(.., |(other, _)| minds(cluster, group, *other) || minds(cluster, *other, group)),
            );
            next += 1;
        }
        let mut waiting = Vec::from_iter(linked.iter().map(|one| on_first_alike(cluster, *one, &linked)));
        waiting.sort_unstable();
        let mut end = cluster.clone();
        waiting.iter().for_each(|(group, node)| end.hosts[*node].pods.push(*group));
        let mut tried = HashSet::new();
        if !search(&mut cluster.clone(), &end, &waiting, &mut tried) {
            return Err(if tried.len() < MOST_STEPS { Violation::NoOrder } else { Violation::OrderTooHardToFind });
        }
    }
    Ok(())
}

fn minds(cluster: &Cluster, group: usize, other: usize) -> bool {
    let (pod, other) = (cluster.demand(group), cluster.demand(other));
    cluster.is_company_for(pod, other) || pod.spread.iter().any(|spread| cluster.picks(&spread.term, other))
}

/// Where no rule tells nodes apart, the first with the same labels and taints stands for the pod's own.
fn on_first_alike(cluster: &Cluster, (group, node): Binding, linked: &[Binding]) -> Binding {
    let tells_nodes_apart = |(other, _): &Binding| {
        let mut by_node = needed_terms(cluster.demand(*other)).filter(|term| term.topology == Topology::Node);
        by_node.any(|term| *other == group || cluster.picks(term, cluster.demand(group)))
    };
    let own = &cluster.hosts[node];
    let is_alike =
        |host: &Host| (&host.labels, &host.shape.taints, host.state) == (&own.labels, &own.shape.taints, own.state);
    (group, cluster.hosts.iter().position(is_alike).filter(|_| !linked.iter().any(tells_nodes_apart)).unwrap_or(node))
}

/// `waiting` is sorted, and `end` has all its pods bound.
fn search(cluster: &mut Cluster, end: &Cluster, waiting: &[Binding], tried: &mut HashSet<Vec<Binding>>) -> bool {
    let mut distinct = waiting.to_vec();
    distinct.dedup();
    let is_too_late = |(group, node): &Binding| !cluster.keeps_spreads(cluster.demand(*group), *node, end);
    if tried.len() >= MOST_STEPS || !tried.insert(waiting.to_vec()) || distinct.iter().any(is_too_late) {
        return false;
    }
    let rivals =
        |one: Binding| distinct.iter().filter(|other| **other != one && hinders(cluster, one, **other)).count();
    let ready = distinct.iter().filter(|(group, node)| cluster.filter_by_order(*group, *node).is_ok());
    let mut choices: Vec<(usize, Binding)> = ready.map(|one| (rivals(*one), *one)).collect();
    // A pod that is in nobody's way loses nothing by going now. Otherwise those that can be hindered are tried first.
    choices.sort_by_key(|(rivals, (group, _))| {
        let pod = cluster.demand(*group);
        let is_rival = |(other, _): &Binding| other != group && cluster.is_company_for(pod, cluster.demand(*other));
        let must_be_first = cluster.is_first_of_its_kind(pod) && distinct.iter().any(is_rival);
        (*rivals > 0, !must_be_first, pod.spread.is_empty(), *rivals)
    });
    if choices.first().is_some_and(|(rivals, _)| *rivals == 0) {
        choices.truncate(1);
    }
    waiting.is_empty()
        || choices.into_iter().any(|(_, (group, node))| {
            let mut rest = waiting.to_vec();
            rest.remove(waiting.partition_point(|other| *other < (group, node)));
            cluster.hosts[node].pods.push(group);
            let is_found = search(cluster, end, &rest, tried);
            cluster.hosts[node].pods.pop();
            is_found
        })
}

/// Whether binding the first could ever turn the second away.
fn hinders(cluster: &Cluster, (group, node): Binding, (other_group, other_node): Binding) -> bool {
    let (pod, other) = (cluster.demand(group), cluster.demand(other_group));
    let mut spreads = other.spread.iter().map(|spread| &spread.term);
    spreads.any(|term| cluster.are_together(node, other_node, &term.topology) && cluster.picks(term, pod))
        || (cluster.is_company_for(other, pod) && cluster.is_first_of_its_kind(other))
}
