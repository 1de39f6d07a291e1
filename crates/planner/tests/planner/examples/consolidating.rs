//! Which nodes go, and what takes their place.

use slipway_planner::{Candidate, Consolidation, Placement, Plan, Planner, Problem, Reason};

use super::bought;
use crate::build::*;
use crate::checker::check;

#[track_caller]
fn consolidate(problem: &Problem, budget: usize, least_saving: f64) -> Consolidation {
    let candidates = Vec::from_iter((0..problem.nodes.len()).map(|node| Candidate { node, budget: 0, least_saving }));
    let found = Planner::new(problem).consolidate(&candidates, &[budget]);
    found.plan.iter().for_each(|plan| assert_eq!(check(problem, plan), Ok(()), "{plan:?}"));
    found
}

#[track_caller]
fn saving(problem: &Problem, budget: usize) -> Plan {
    consolidate(problem, budget, 0.0).plan.expect("a saving")
}

#[test]
fn a_node_goes_if_its_pods_fit_on_the_others() {
    let mut problem = problem([], [pods(0, "web", 1)]);
    problem.nodes = vec![shape(4, 1.0).running(&[(0, 3)]), shape(2, 1.0).running(&[(0, 1)])];
    let placed = vec![Placement { group: 0, node: 0, count: 1 }];
    assert_eq!(saving(&problem, 1), Plan { removed: vec![1], placed, ..Plan::default() });
}

#[test]
fn one_node_becomes_two_cheaper_ones() {
    let mut problem = problem([shape(4, 1.0)], [pods(0, "web", 1)]);
    problem.nodes.push(shape(8, 3.0).running(&[(0, 8)]));
    assert_eq!(bought(&saving(&problem, 1)), [(0, 4), (0, 4)]);
}

#[test]
fn nodes_of_two_pools_become_one_of_a_third_if_the_budget_allows() {
    let mut problem = problem([shape(8, 1.5).under_limit(2)], [pods(0, "web", 1)]);
    problem.limits = [0, 0, 8].map(|left| resources([(CPU, left)])).into();
    problem.nodes = [0, 1].map(|pool| shape(4, 1.0).under_limit(pool).running(&[(0, 4)])).into();
    assert_eq!(bought(&saving(&problem, 2)), [(0, 8)]);
    assert_eq!(consolidate(&problem, 1, 0.0).plan, None);
}

#[test]
fn a_replacement_may_use_the_part_of_a_limit_that_it_frees() {
    let mut problem = problem([shape(4, 1.0).under_limit(0)], [pods(0, "web", 1)]);
    problem.limits.push(resources([(CPU, 0)]));
    problem.nodes.push(shape(8, 2.0).under_limit(0).running(&[(0, 2)]));
    assert_eq!(bought(&saving(&problem, 1)), [(0, 2)]);
}

#[test]
fn a_small_saving_is_not_worth_the_disruption() {
    let mut problem = problem([shape(4, 0.9)], [pods(0, "web", 1)]);
    problem.nodes.push(shape(4, 1.0).running(&[(0, 4)]));
    assert!(consolidate(&problem, 1, 0.05).plan.is_some());
    assert_eq!(consolidate(&problem, 1, 0.15).plan, None);
}

#[test]
fn a_pod_that_fits_nowhere_else_pins_its_node() {
    let mut problem = problem([shape(4, 1.0).in_zone("a")], [pods(0, "db", 1).with_volume_in("b")]);
    problem.nodes.push(shape(8, 9.0).in_zone("b").running(&[(0, 1)]));
    let found = consolidate(&problem, 1, 0.0);
    assert_eq!((found.plan, &found.pinned[&0].reason), (None, &Reason::Volume(vec![is_in(ZONE, &["b"])])));
}

#[test]
fn there_is_no_plan_when_every_node_is_pinned() {
    let mut problem = problem([], [pods(0, "db", 1)]);
    problem.nodes = vec![shape(1, 1.0).running(&[(0, 1)]); 2];
    assert_eq!(consolidate(&problem, 2, 0.0).plan, None);
}

#[test]
fn nodes_that_can_no_longer_be_bought_are_still_merged() {
    let mut problem = problem([], [pods(0, "db", 1)]);
    problem.nodes = vec![shape(4, 1.0).running(&[(0, 1)]); 2];
    assert_eq!(saving(&problem, 2).removed.len(), 1);
}

/// The scheduler counts its zone until it has gone, and so would bind none of its pods' successors.
#[test]
fn the_last_node_of_a_zone_that_is_no_longer_offered_keeps_its_spread_pods() {
    let zone = |name: &str, price: f64| shape(4, price).in_zone(name);
    let mut problem = problem([zone("a", 1.0)], [pods(0, "web", 1).spreading(spread(ZONE, "web"))]);
    problem.nodes = vec![zone("a", 1.0).running(&[(0, 2)]), zone("b", 1.0).running(&[(0, 2)])];
    let found = consolidate(&problem, 2, 0.0);
    assert_eq!((found.plan, &found.pinned[&1].reason), (None, &Reason::Spread(topology(ZONE))));
}
