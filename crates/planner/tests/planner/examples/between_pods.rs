//! Ports, affinity, anti-affinity and spread.

use slipway_planner::{Placement, Preference, Reason, Shape, Spread, Topology};

use super::{bought, left_out, plan};
use crate::build::*;

/// The first is the cheapest.
fn zones() -> [Shape; 3] {
    [("a", 1.0), ("b", 1.1), ("c", 1.2)].map(|(zone, price)| shape(8, price).in_zone(zone))
}

#[test]
fn a_port_is_shared_only_between_different_addresses() {
    let nodes_for = |addresses: [Option<&str>; 2]| {
        plan(&problem(zones(), addresses.map(|address| pods(1, "web", 1).listening(80, address)))).launches.len()
    };
    assert_eq!(nodes_for([Some("10.0.0.1"), Some("10.0.0.2")]), 1);
    assert_eq!(nodes_for([Some("10.0.0.1"), None]), 2);
}

#[test]
fn a_spread_pays_for_every_zone() {
    let problem = problem(zones(), [pods(6, "web", 1).spreading(spread(ZONE, "web"))]);
    assert_eq!(bought(&plan(&problem)), [(0, 2), (1, 2), (2, 2)]);
}

#[test]
fn with_too_few_domains_each_gets_no_more_than_the_skew() {
    let problem = problem(zones(), [pods(5, "web", 1).spreading(Spread { min_domains: 4, ..spread(ZONE, "web") })]);
    assert_eq!(left_out(&plan(&problem)), [(0, 2, Reason::Spread(topology(ZONE)))]);
}

#[test]
fn a_running_pod_keeps_away_those_that_it_shuns() {
    let mut problem = problem(zones(), [pods(0, "db", 1).apart(ZONE, "web"), pods(1, "web", 1)]);
    problem.nodes.push(shape(8, 1.0).in_zone("a").running(&[(0, 1)]));
    assert_eq!(bought(&plan(&problem)), [(1, 1)]);
}

#[test]
fn pods_that_would_rather_be_apart_share_a_zone_once_each_has_one() {
    let problem = problem(zones(), [pods(4, "web", 1).preferring(Preference::AntiAffinity(term(ZONE, "web")))]);
    assert_eq!(bought(&plan(&problem)), [(0, 2), (1, 1), (2, 1)]);
}

#[test]
fn a_node_is_bought_large_enough_for_a_pod_and_its_company() {
    let problem = problem([shape(2, 1.0), shape(4, 3.0)], [pods(1, "web", 2).near(NODE, "db"), pods(1, "db", 2)]);
    assert_eq!(bought(&plan(&problem)), [(1, 2)]);
}

#[test]
fn pods_that_want_one_node_do_not_start_a_second() {
    let plan = plan(&problem([shape(3, 1.0)], [pods(4, "web", 1).near(NODE, "web")]));
    assert_eq!((bought(&plan), left_out(&plan)), (vec![(0, 3)], vec![(0, 1, Reason::Affinity(Topology::Node))]));
}

#[test]
fn a_pod_does_not_wait_for_company_that_has_no_place_itself() {
    let groups = [pods(1, "web", 1).near(NODE, "web"), pods(1, "web", 1).near(ZONE, "missing")];
    assert_eq!(left_out(&plan(&problem(zones(), groups))), [(1, 1, Reason::Affinity(topology(ZONE)))]);
}

#[test]
fn a_pod_joins_company_that_was_placed_only_after_giving_up_a_wish() {
    let db = pods(1, "db", 1).preferring(Preference::Affinity(term(ZONE, "missing")));
    assert_eq!(bought(&plan(&problem(zones(), [pods(1, "web", 1).near(ZONE, "db"), db]))), [(0, 2)]);
}

#[test]
fn a_pod_is_the_first_of_its_kind_if_the_others_are_in_no_zone() {
    let mut problem = problem(zones(), [pods(1, "web", 1).near(ZONE, "web")]);
    problem.nodes.push(shape(8, 1.0).running(&[(0, 1)]));
    assert_eq!(bought(&plan(&problem)), [(0, 1)]);
}

#[test]
fn a_pod_keeps_out_of_a_zone_to_which_another_node_brings_a_daemon_that_it_shuns() {
    let shapes = zones().into_iter().chain([shape(8, 2.0).in_zone("a").labelled(TYPE, "gpu")]);
    let on_gpus = [pods(1, "job", 8).only_on(TYPE, &["gpu"]), daemon("driver", 0).only_on(TYPE, &["gpu"])];
    let problem = problem(shapes, on_gpus.into_iter().chain([pods(1, "web", 1).apart(ZONE, "driver")]));
    assert_eq!(bought(&plan(&problem)), [(1, 1), (3, 1)]);
}

#[test]
fn a_daemon_is_in_nobodys_zone_on_a_node_that_has_none() {
    let problem = problem([shape(8, 1.0)], [pods(1, "web", 1).apart(ZONE, "agent"), daemon("agent", 1)]);
    assert_eq!(bought(&plan(&problem)), [(0, 1)]);
}

#[test]
fn promises_are_kept_that_hold_in_only_one_order() {
    let mut problem = problem(zones(), [pods(1, "web", 1), pods(1, "web", 1).near(NODE, "web")]);
    problem.nodes = vec![shape(1, 1.0).running(&[]); 2];
    problem.promised = [0, 1].map(|index| Placement { group: index, node: index, count: 1 }).into();
    assert_eq!(plan(&problem).placed, problem.promised);
}
