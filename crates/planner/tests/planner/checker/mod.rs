//! Judges a plan by kube-scheduler's rules, one pod at a time. It uses the planner's data types and none of its logic.
//!
//! The removed nodes are taken to be gone, and all new nodes to be there with their daemons, before any pod is bound.

mod cluster;
mod matching;
mod order;
mod pools;
mod reasons;

use slipway_planner::{NodeState, Plan, Problem, Role};

pub use self::cluster::{Cluster, Filter};
use self::order::Binding;

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// The node is not there, or is removed twice.
    BadRemoval {
        node: usize,
    },
    /// Its pods are not each placed or explained exactly once.
    Miscounted {
        group: usize,
    },
    Refused {
        group: usize,
        node: usize,
        by: Filter,
    },
    /// Affinity or spread turns a pod away in every order.
    NoOrder,
    OrderTooHardToFind,
    /// It has no pods, or too little room for its daemons.
    UselessLaunch {
        launch: usize,
    },
    BoughtForAddonsAlone,
    OverLimit {
        limit: usize,
    },
    TooFewValues {
        launch: usize,
    },
    WrongCost,
    FalseReason {
        group: usize,
    },
    /// A node, or a shape within the limits, would take it.
    LeftOut {
        group: usize,
    },
}

/// A plan that removes nodes answers for their pods, and any other plan for the pending ones.
pub fn check(problem: &Problem, plan: &Plan) -> Result<(), Violation> {
    check_removals(problem, plan)?;
    let mut before = Cluster::without(problem, &plan.removed);
    let mut bindings: Vec<Binding> =
        plan.placed.iter().flat_map(|one| vec![(one.group, one.node); one.count]).collect();
    for (index, launch) in plan.launches.iter().enumerate() {
        let shape = &problem.shapes[launch.shape];
        let node = before.launch(shape);
        let pods: Vec<usize> = launch.pods.iter().flat_map(|(group, count)| vec![*group; *count]).collect();
        require(!pods.is_empty() && !before.is_overcommitted(node), Violation::UselessLaunch { launch: index })?;
        require(pools::has_min_values(problem, shape, &pods), Violation::TooFewValues { launch: index })?;
        bindings.extend(pods.into_iter().map(|group| (group, node)));
    }

    let mut after = before.clone();
    for (group, node) in bindings.iter().copied() {
        after.filter_in_any_order(group, node).map_err(|by| Violation::Refused { group, node, by })?;
        after.hosts[node].pods.push(group);
    }
    let has_workloads = after.pods().any(|(group, _)| problem.groups[group].role == Role::Workload);
    check_counts(problem, plan, &bindings, has_workloads)?;
    require(has_workloads || plan.launches.is_empty(), Violation::BoughtForAddonsAlone)?;
    order::check(&before, &bindings)?;

    let limits = pools::limits_after(problem, plan);
    for (limit, resource, _) in plan.launches.iter().flat_map(|launch| pools::charges(&problem.shapes[launch.shape])) {
        require(limits[limit].get(resource).is_none_or(|left| *left >= 0), Violation::OverLimit { limit })?;
    }
    let stated = problem.cost() + problem.cost_of(plan);
    let present = after.hosts.iter().filter(|host| host.state != NodeState::Gone);
    require((present.map(|host| host.shape.price).sum::<f64>() - stated).abs() < 1e-9, Violation::WrongCost)?;
    plan.unplaced.iter().try_for_each(|unplaced| reasons::check(&after, &limits, unplaced))
}

fn check_removals(problem: &Problem, plan: &Plan) -> Result<(), Violation> {
    plan.removed.iter().copied().enumerate().try_for_each(|(place, node)| {
        let is_there = problem.nodes[node].state != NodeState::Gone && !plan.removed[..place].contains(&node);
        require(is_there, Violation::BadRemoval { node })
    })
}

fn check_counts(problem: &Problem, plan: &Plan, bindings: &[Binding], has_workloads: bool) -> Result<(), Violation> {
    problem.groups.iter().enumerate().try_for_each(|(group, details)| {
        let evicted = plan.removed.iter().flat_map(|node| &problem.nodes[*node].pods).filter(|(own, _)| *own == group);
        let wanted = match details.role {
            _ if plan.removed.is_empty() => details.pending,
            Role::Fixture => 0,
            Role::Workload | Role::Addon => evicted.map(|(_, count)| count).sum(),
        };
        let placed = bindings.iter().filter(|(own, _)| *own == group).count();
        let explained: usize = plan.unplaced.iter().filter(|one| one.group == group).map(|one| one.count).sum();
        let may_wait = details.role == Role::Addon && !has_workloads;
        require(
            placed + explained == wanted || (may_wait && placed + explained < wanted),
            Violation::Miscounted { group },
        )
    })
}

fn require(holds: bool, violation: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation) }
}
