//! Weights, limits and `minValues`.

use slipway_planner::{Reason, Shape};

use super::{bought, left_out, plan};
use crate::build::*;

fn favoured(shape: Shape) -> Shape {
    Shape { weight: 10, ..shape }
}

#[test]
fn weight_comes_before_price_until_a_limit_is_reached() {
    let mut problem = problem([shape(4, 1.0), favoured(shape(4, 5.0)).under_limit(0)], [pods(9, "web", 1)]);
    problem.limits.push(resources([(CPU, 8)]));
    assert_eq!(bought(&plan(&problem)), [(0, 1), (1, 4), (1, 4)]);
}

#[test]
fn a_lower_weight_gets_only_the_pods_that_the_higher_cannot_hold() {
    let problem = problem([shape(8, 1.0), favoured(shape(2, 5.0))], [pods(2, "web", 1), pods(1, "db", 6)]);
    assert_eq!(bought(&plan(&problem)), [(0, 1), (1, 2)]);
}

#[test]
fn what_a_limit_leaves_out_is_told_so() {
    let mut problem = problem([shape(4, 1.0).under_limit(0)], [pods(6, "web", 1)]);
    problem.limits.push(resources([(CPU, 7)]));
    assert_eq!(left_out(&plan(&problem)), [(0, 2, Reason::Limit { limit: 0, resource: CPU.to_owned() })]);
}

#[test]
fn min_values_keep_a_node_no_fuller_than_another_type_could_be() {
    let problem = problem(pool_of_two_types([shape(4, 1.0), shape(8, 1.2)]), [pods(8, "web", 1)]);
    assert_eq!(bought(&plan(&problem)), [(0, 4), (0, 4)]);
}

#[test]
fn min_values_are_met_by_types_of_which_neither_is_larger() {
    let shapes = [shape(4, 1.0).having(MEMORY, 8), shape(8, 1.2).having(MEMORY, 4)];
    let problem = problem(pool_of_two_types(shapes), [pods(4, "web", 1).requesting(MEMORY, 2)]);
    assert_eq!(bought(&plan(&problem)), [(0, 2), (0, 2)]);
}

#[test]
fn min_values_hold_for_the_pods_of_a_node_together() {
    let groups = [pods(1, "web", 1).only_on(TYPE, &["0", "1"]), pods(1, "db", 1).only_on(TYPE, &["0", "2"])];
    let problem = problem(pool_of_two_types([shape(4, 1.0), shape(4, 2.0), shape(4, 2.0)]), groups);
    assert_eq!(bought(&plan(&problem)), [(0, 1), (0, 1)]);
}

#[test]
fn pods_that_push_each_other_over_a_limit_are_not_all_left_out() {
    let shapes = [shape(16, 5.0).in_zone("b").having("gpu", 1), shape(8, 1.0).in_zone("c")];
    let groups = [pods(1, "db", 1), pods(1, "db", 1).requesting("gpu", 1).spreading(spread(ZONE, "db"))];
    let mut problem = problem(shapes.map(|shape| shape.under_limit(0)), groups);
    problem.limits.push(resources([(CPU, 20)]));
    problem.nodes = vec![shape(1, 1.0).in_zone("b").running(&[(0, 1)]), shape(0, 1.0).in_zone("c").running(&[])];
    assert_eq!(bought(&plan(&problem)), [(1, 1)]);
}
