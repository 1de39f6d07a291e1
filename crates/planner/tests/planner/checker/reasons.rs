//! Whether a pod that was left out really has no place, and for the reason given.

use slipway_planner::{Demand, Problem, Reason, Resources, Role, Shape, Unplaced};

use super::Violation;
use super::cluster::{Cluster, Filter};
use super::matching::{meets_a_term, meets_all, needed, repels};
use super::pools::{has_min_values, shortages};

/// How far a pod gets on a new node that is alone in the world.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Hurdle {
    Labels,
    Volume,
    Taint,
    Topology,
    Size,
    Daemon,
    MinValues,
    Cleared,
}

/// `after` and `limits` are as the plan leaves them.
pub fn check(after: &Cluster, limits: &[Resources], unplaced: &Unplaced) -> Result<(), Violation> {
    let group = unplaced.group;
    if !is_true(after, limits, unplaced) {
        return Err(Violation::FalseReason { group });
    }
    // A spread may hold out for a domain that has no node yet, which the scheduler cannot see.
    let is_excused = unplaced.reason == Reason::NoRoomForAddons || !after.demand(group).spread.is_empty();
    if !is_excused && has_place(after, limits, group) { Err(Violation::LeftOut { group }) } else { Ok(()) }
}

fn has_place(after: &Cluster, limits: &[Resources], group: usize) -> bool {
    let is_for_sale = |shape: &&Shape| {
        shortages(limits, shape).is_empty() && first_hurdle(after.problem, shape, group) == Hurdle::Cleared
    };
    let keeps_min_values = |node: usize| {
        let (problem, host) = (after.problem, &after.hosts[node]);
        let planned = host.pods.iter().copied().filter(|other| !problem.daemons.contains(other));
        node < problem.nodes.len() || has_min_values(problem, host.shape, &Vec::from_iter(planned.chain([group])))
    };
    (0..after.hosts.len()).any(|node| after.filter(group, node).is_ok() && keeps_min_values(node))
        || after.problem.shapes.iter().filter(is_for_sale).any(|shape| {
            let mut grown = after.clone();
            let node = grown.launch(shape);
            grown.filter(group, node).is_ok()
        })
}

fn is_true(after: &Cluster, limits: &[Resources], Unplaced { group, reason, .. }: &Unplaced) -> bool {
    let (problem, pod) = (after.problem, after.demand(*group));
    let reaching =
        |hurdle: Hurdle| problem.shapes.iter().filter(move |shape| first_hurdle(problem, shape, *group) >= hurdle);
    let all_fall_at = |hurdle: Hurdle| {
        reaching(hurdle).count() > 0 && reaching(hurdle).all(|shape| first_hurdle(problem, shape, *group) == hurdle)
    };
    match reason {
        Reason::NoShapes => problem.shapes.is_empty(),
        Reason::Labels(blamed) => {
            all_fall_at(Hurdle::Labels) && !problem.shapes.iter().any(|shape| meets_all(&shape.labels.to_map(), blamed))
        }
        Reason::Volume(_) => all_fall_at(Hurdle::Volume),
        Reason::Taint(taint) => {
            all_fall_at(Hurdle::Taint)
                && repels(taint, pod)
                && reaching(Hurdle::Taint).any(|shape| shape.taints.contains(taint))
        }
        Reason::NoTopology(topology) => all_fall_at(Hurdle::Topology) && needed(pod).any(|own| own == topology),
        Reason::TooBig { resource, wanted, largest } => {
            let rooms =
                reaching(Hurdle::Size).map(|shape| alone(problem, shape)).filter(|new| !new.is_overcommitted(0));
            pod.requests.get(resource) == Some(wanted)
                && wanted > largest
                && rooms.map(|new| new.free(0, resource)).max().unwrap_or(0) == *largest
        }
        Reason::NoShapeFits => all_fall_at(Hurdle::Size),
        Reason::DaemonInTheWay => all_fall_at(Hurdle::Daemon),
        Reason::MinValues => all_fall_at(Hurdle::MinValues),
        Reason::Limit { limit, resource } => {
            reaching(Hurdle::Cleared).any(|shape| shortages(limits, shape).contains(&(*limit, resource)))
        }
        Reason::NoRoomForAddons => problem.groups.iter().any(|group| group.role == Role::Addon),
        Reason::Affinity(topology) => pod.affinity.iter().any(|term| term.topology == *topology),
        Reason::AntiAffinity(topology) => after.pods().any(|(other, _)| {
            let shuns = |one: &Demand, another: &Demand| {
                one.anti_affinity.iter().any(|term| term.topology == *topology && after.picks(term, another))
            };
            shuns(pod, after.demand(other)) || shuns(after.demand(other), pod)
        }),
        Reason::Spread(topology) => pod.spread.iter().any(|spread| spread.term.topology == *topology),
        Reason::AfterOthers => after.pods().count() > 0,
    }
}

fn first_hurdle(problem: &Problem, shape: &Shape, group: usize) -> Hurdle {
    let new = alone(problem, shape);
    let pod = new.demand(group);
    match new.filter_in_any_order(group, 0) {
        _ if !meets_a_term(&new.hosts[0].labels, &pod.node_terms) => Hurdle::Labels,
        Err(Filter::Volume) => Hurdle::Volume,
        Err(Filter::Taint) => Hurdle::Taint,
        _ if needed(pod).any(|topology| new.domain(0, topology).is_none()) => Hurdle::Topology,
        Err(Filter::Resources) => Hurdle::Size,
        _ if new.is_overcommitted(0) => Hurdle::Size,
        Err(_) => Hurdle::Daemon,
        Ok(()) if !has_min_values(problem, shape, &[group]) => Hurdle::MinValues,
        Ok(()) => Hurdle::Cleared,
    }
}

fn alone<'a>(problem: &'a Problem, shape: &'a Shape) -> Cluster<'a> {
    let mut cluster = Cluster { problem, hosts: Vec::new() };
    cluster.launch(shape);
    cluster
}
