//! Which nodes pods get, when they do not mind each other.

use slipway_planner::{Group, Placement, Preference, Role};

use super::{bought, plan};
use crate::build::*;

#[test]
fn nodes_that_are_there_are_filled_first() {
    let mut problem = problem([shape(8, 0.1)], [pods(5, "web", 1)]);
    problem.nodes.push(shape(4, 9.0).running(&[(0, 1)]));
    let plan = plan(&problem);
    assert_eq!(plan.placed, [Placement { group: 0, node: 0, count: 3 }]);
    assert_eq!(bought(&plan), [(0, 2)]);
}

#[test]
fn two_small_nodes_are_bought_if_one_large_costs_more() {
    let with_large_at = |price| bought(&plan(&problem([shape(4, 1.0), shape(8, price)], [pods(8, "web", 1)])));
    assert_eq!(with_large_at(2.1), [(0, 4), (0, 4)]);
    assert_eq!(with_large_at(1.9), [(1, 8)]);
}

#[test]
fn a_daemon_takes_room_only_where_it_runs() {
    let shapes = [shape(4, 1.0).in_zone("a"), shape(4, 1.1).in_zone("b")];
    let problem = problem(shapes, [pods(4, "web", 1), daemon("agent", 1).only_on(ZONE, &["a"])]);
    assert_eq!(bought(&plan(&problem)), [(1, 4)]);
}

#[test]
fn a_volume_decides_the_zone_and_attachments_the_number_of_nodes() {
    let shapes = [("a", 1.0), ("b", 2.0)].map(|(zone, price)| shape(8, price).in_zone(zone).having("disks", 2));
    let problem = problem(shapes, [pods(4, "db", 1).with_volume_in("b").requesting("disks", 1)]);
    assert_eq!(bought(&plan(&problem)), [(1, 2), (1, 2)]);
}

#[test]
fn a_tainted_node_is_bought_only_for_pods_that_tolerate_it() {
    let shapes = || [shape(4, 1.0).tainted("spot", "NoSchedule"), shape(4, 2.0)];
    assert_eq!(bought(&plan(&problem(shapes(), [pods(1, "web", 1)]))), [(1, 1)]);
    assert_eq!(bought(&plan(&problem(shapes(), [pods(1, "web", 1).tolerating("spot")]))), [(0, 1)]);
}

#[test]
fn a_preference_is_honoured_whatever_it_costs_and_then_given_up() {
    let shapes = [shape(4, 1.0).in_zone("a"), shape(4, 5.0).in_zone("b").under_limit(0)];
    let mut problem = problem(shapes, [pods(6, "web", 1).preferring(Preference::Node(vec![is_in(ZONE, &["b"])]))]);
    problem.limits.push(resources([(CPU, 4)]));
    assert_eq!(bought(&plan(&problem)), [(0, 2), (1, 4)]);
}

#[test]
fn addons_get_room_beside_workloads_but_no_node_without_them() {
    let dns = || Group { role: Role::Addon, ..pods(2, "dns", 1) };
    let shapes = || [shape(2, 1.0), shape(4, 1.5)];
    assert_eq!(bought(&plan(&problem(shapes(), [dns()]))), []);
    assert_eq!(bought(&plan(&problem(shapes(), [dns(), pods(1, "web", 1)]))), [(1, 3)]);
}

#[test]
fn pods_stay_where_they_were_promised_a_place() {
    let mut problem = problem([], [pods(1, "web", 1)]);
    problem.nodes = vec![shape(4, 1.0).running(&[]); 2];
    problem.promised.push(Placement { group: 0, node: 1, count: 1 });
    assert_eq!(plan(&problem).placed, problem.promised);
}

#[test]
fn an_addon_gives_up_a_preference_rather_than_crowd_out_every_workload() {
    let dns = pods(1, "dns", 1).preferring(Preference::Node(vec![is_in(ZONE, &["b"])]));
    let groups = [Group { role: Role::Addon, ..dns }, pods(1, "web", 4)];
    let mut problem = problem([shape(4, 1.0).in_zone("b").under_limit(0)], groups);
    problem.limits.push(resources([(CPU, 4)]));
    problem.nodes.push(shape(1, 1.0).in_zone("a").running(&[]));
    assert_eq!(plan(&problem).unplaced, []);
}
