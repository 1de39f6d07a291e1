//! Searches for an order in which pods pass the filters that depend on it: affinity and spread.

use std::collections::HashSet;

use super::cluster::Cluster;

/// A pod's group, and the node that is planned for it.
pub type Binding = (usize, usize);

pub fn exists(cluster: &Cluster, bindings: &[Binding]) -> bool {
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
        linked.sort_unstable();
        if !search(&mut cluster.clone(), &linked, &mut HashSet::new()) {
            return false;
        }
    }
    true
}

fn minds(cluster: &Cluster, group: usize, other: usize) -> bool {
    let (pod, other) = (cluster.demand(group), cluster.demand(other));
    cluster.is_company_for(pod, other) || pod.spread.iter().any(|spread| cluster.picks(&spread.term, other))
}

fn search(cluster: &mut Cluster, waiting: &[Binding], dead_ends: &mut HashSet<Vec<Binding>>) -> bool {
    if waiting.is_empty() {
        return true;
    }
    if !dead_ends.insert(waiting.to_vec()) {
        return false;
    }
    let rivals =
        |one: &Binding| waiting.iter().filter(|other| *other != one && hinders(cluster, *one, **other)).count();
    let ready = waiting.iter().enumerate().filter(|(_, (group, node))| cluster.filter_by_order(*group, *node).is_ok());
    let mut choices: Vec<(usize, usize)> = ready.map(|(index, one)| (rivals(one), index)).collect();
    choices.sort_unstable();
    // A pod that is in nobody's way loses nothing by going now.
    if choices.first().is_some_and(|(rivals, _)| *rivals == 0) {
        choices.truncate(1);
    }
    choices.into_iter().any(|(_, index)| {
        let mut rest = waiting.to_vec();
        let (group, node) = rest.remove(index);
        cluster.hosts[node].pods.push(group);
        let is_found = search(cluster, &rest, dead_ends);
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
