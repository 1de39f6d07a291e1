//! The checker must be able to fail: each test spoils a plan that it accepts.

use std::sync::Arc;

use slipway_planner::{Group, Launch, NodeState, Placement, Plan, Planner, Problem, Reason, Role, Spread, Unplaced};

use crate::build::*;
use crate::checker::{Filter, Violation, check};
use crate::generate::mixed;
use crate::seeds::seeds;

#[test]
fn a_pod_that_is_dropped_or_doubled_is_missed_in_any_plan() {
    for_each_launch(|problem, plan, launch| {
        let group = plan.launches[launch].pods[0].0;
        let (mut dropped, mut doubled) = (plan.clone(), plan.clone());
        dropped.launches[launch].pods[0].1 -= 1;
        doubled.launches[launch].pods[0].1 += 1;
        let is_workload = problem.groups[group].role == Role::Workload;
        is_workload.then(|| check(problem, &dropped).is_err() && check(problem, &doubled).is_err())
    });
}

#[test]
fn a_node_that_is_shrunk_below_its_pods_is_refused_in_any_plan() {
    for_each_launch(|problem, plan, launch| {
        let (mut problem, Launch { shape, pods }) = (problem.clone(), &plan.launches[launch]);
        let memory = pods.iter().map(|(group, count)| problem.groups[*group].demand.requests[MEMORY] * *count as i64);
        let shrunk = problem.shapes[*shape].clone().having(MEMORY, memory.sum::<i64>() - 1);
        Arc::make_mut(&mut problem.shapes)[*shape] = shrunk;
        Some(check(&problem, plan).is_err())
    });
}

#[test]
fn a_pod_is_refused_by_each_filter_that_it_breaks() {
    let (web, db) = (|| pods(1, "web", 1), || pods(1, "db", 1));
    let cases = [
        (Filter::Resources, db(), pods(1, "web", 4)),
        (Filter::Resources, db().requesting("disks", 1), web().requesting("disks", 1)),
        (Filter::Selector, db(), web().only_on(ZONE, &["b"])),
        (Filter::Volume, db(), web().with_volume_in("b")),
        (Filter::HostPort, db().listening(80, None), web().listening(80, Some("10.0.0.1"))),
        (Filter::AntiAffinity, db(), web().apart(ZONE, "db")),
        (Filter::AntiAffinity, db().apart(NODE, "web"), web()),
    ];
    for (by, first, second) in cases {
        let problem = problem(["a", "b"].map(|zone| shape(4, 1.0).in_zone(zone).having("disks", 1)), [first, second]);
        let (apart, together) = (buying(&[(0, &[(0, 1)]), (1, &[(1, 1)])]), buying(&[(0, &[(0, 1), (1, 1)])]));
        tells_apart(&problem, &apart, &together, Violation::Refused { group: 1, node: 0, by });
    }
}

#[test]
fn a_taint_refuses_unless_it_is_only_a_preference() {
    let shapes = ["PreferNoSchedule", "NoSchedule"].map(|effect| shape(4, 1.0).tainted("gpu", effect));
    let problem = problem(shapes, [pods(1, "web", 1).tolerating("other")]);
    let refusal = Violation::Refused { group: 0, node: 0, by: Filter::Taint };
    tells_apart(&problem, &buying(&[(0, &[(0, 1)])]), &buying(&[(1, &[(0, 1)])]), refusal);
}

#[test]
fn daemons_take_room() {
    let problem = problem([shape(4, 1.0)], [pods(2, "web", 2), daemon("agent", 1)]);
    let refusal = Violation::Refused { group: 0, node: 0, by: Filter::Resources };
    tells_apart(&problem, &buying(&[(0, &[(0, 1)]), (0, &[(0, 1)])]), &buying(&[(0, &[(0, 2)])]), refusal);
}

#[test]
fn a_closed_node_takes_no_pod() {
    let mut problem = problem([], [pods(1, "web", 1)]);
    problem.nodes = vec![shape(4, 1.0).running(&[]); 2];
    problem.nodes[1].state = NodeState::Closed;
    let on = |node| Plan { placed: vec![Placement { group: 0, node, count: 1 }], ..Plan::default() };
    tells_apart(&problem, &on(0), &on(1), Violation::Refused { group: 0, node: 1, by: Filter::Closed });
}

#[test]
fn only_one_pod_can_be_the_first_of_its_kind() {
    let problem = problem([shape(4, 1.0)], [pods(2, "web", 1).near(NODE, "web")]);
    tells_apart(&problem, &buying(&[(0, &[(0, 2)])]), &buying(&[(0, &[(0, 1)]), (0, &[(0, 1)])]), Violation::NoOrder);
}

#[test]
fn pods_that_wait_for_each_other_are_never_bound() {
    let mut problem = problem([shape(4, 1.0)], [pods(1, "web", 1).near(NODE, "db"), pods(1, "db", 1)]);
    let plan = buying(&[(0, &[(0, 1), (1, 1)])]);
    assert_eq!(check(&problem, &plan), Ok(()));
    problem.groups[1] = pods(1, "db", 1).near(NODE, "web");
    assert_eq!(check(&problem, &plan), Err(Violation::NoOrder));
}

#[test]
fn a_spread_is_held_to_each_of_its_options() {
    let usual = || spread(ZONE, "web");
    let cases = [
        (usual(), Ok(())),
        (Spread { honours_node_terms: false, ..usual() }, Err(Violation::NoOrder)),
        (Spread { honours_node_terms: false, honours_taints: true, ..usual() }, Ok(())),
        (Spread { honours_node_terms: false, max_skew: 2, ..usual() }, Ok(())),
        (Spread { min_domains: 2, ..usual() }, Err(Violation::NoOrder)),
    ];
    for (spread, verdict) in cases {
        let web = pods(2, "web", 1).only_on(ZONE, &["a"]).spreading(spread.clone());
        let mut problem = problem([shape(4, 1.0).in_zone("a")], [web]);
        problem.nodes.push(shape(4, 1.0).in_zone("b").tainted("gpu", "NoSchedule").running(&[]));
        assert_eq!(check(&problem, &buying(&[(0, &[(0, 2)])])), verdict, "{spread:?}");
    }
}

#[test]
fn a_spread_may_be_kept_by_going_before_the_pods_that_it_counts() {
    let groups = [pods(3, "web", 1), pods(1, "web", 1).spreading(spread(ZONE, "web"))];
    let mut problem = problem([shape(4, 1.0).in_zone("a")], groups);
    problem.nodes.push(shape(4, 1.0).in_zone("b").running(&[]));
    let plan = buying(&[(0, &[(0, 3), (1, 1)])]);
    assert_eq!(check(&problem, &plan), Ok(()));
    problem.nodes.push(shape(4, 1.0).in_zone("a").running(&[(0, 1)]));
    assert_eq!(check(&problem, &plan), Err(Violation::NoOrder));
}

#[test]
fn limits_count_every_launch() {
    let mut problem = problem([shape(4, 1.0).under_limit(0)], [pods(2, "web", 1)]);
    problem.limits.push(resources([(CPU, 7)]));
    let (one, two) = (buying(&[(0, &[(0, 2)])]), buying(&[(0, &[(0, 1)]), (0, &[(0, 1)])]));
    tells_apart(&problem, &one, &two, Violation::OverLimit { limit: 0 });
}

#[test]
fn min_values_count_only_shapes_that_hold_all_the_pods() {
    let problem = problem(pool_of_two_types([shape(2, 1.0), shape(4, 2.0)]), [pods(2, "web", 2)]);
    let (two, one) = (buying(&[(1, &[(0, 1)]), (0, &[(0, 1)])]), buying(&[(1, &[(0, 2)])]));
    tells_apart(&problem, &two, &one, Violation::TooFewValues { launch: 0 });
}

#[test]
fn nothing_may_be_bought_for_no_pods_or_for_addons_alone() {
    let problem = problem([shape(4, 1.0)], [Group { role: Role::Addon, ..pods(1, "dns", 1) }]);
    tells_apart(&problem, &Plan::default(), &buying(&[(0, &[(0, 1)])]), Violation::BoughtForAddonsAlone);
    tells_apart(&problem, &Plan::default(), &buying(&[(0, &[])]), Violation::UselessLaunch { launch: 0 });
}

#[test]
fn a_node_goes_once_and_its_pods_need_another() {
    let mut problem = problem([shape(4, 1.0)], [pods(0, "web", 1)]);
    problem.nodes.push(shape(8, 2.0).running(&[(0, 1)]));
    let good = Plan { removed: vec![0], ..buying(&[(0, &[(0, 1)])]) };
    tells_apart(&problem, &good, &Plan { launches: Vec::new(), ..good.clone() }, Violation::Miscounted { group: 0 });
    tells_apart(&problem, &good, &Plan { removed: vec![0, 0], ..good.clone() }, Violation::BadRemoval { node: 0 });
}

#[test]
fn a_pod_that_has_a_place_may_not_be_left_out() {
    let problem = problem([shape(4, 1.0)], [pods(2, "web", 3)]);
    let lazy = Plan { unplaced: vec![left_out(Reason::AfterOthers)], ..buying(&[(0, &[(0, 1)])]) };
    tells_apart(&problem, &buying(&[(0, &[(0, 1)]), (0, &[(0, 1)])]), &lazy, Violation::LeftOut { group: 0 });
}

#[test]
fn a_reason_must_be_the_true_one() {
    let problem = problem([shape(4, 1.0)], [pods(1, "web", 9)]);
    let because = |reason| Plan { unplaced: vec![left_out(reason)], ..Plan::default() };
    let too_big = |largest| Reason::TooBig { resource: CPU.to_owned(), wanted: 9, largest };
    let lies = [
        too_big(5),
        Reason::NoShapes,
        Reason::Labels(vec![is_in(ZONE, &["a"])]),
        Reason::Taint(taint("gpu", "NoSchedule")),
        Reason::MinValues,
        Reason::DaemonInTheWay,
        Reason::Affinity(topology(ZONE)),
        Reason::AfterOthers,
    ];
    for lie in lies {
        tells_apart(&problem, &because(too_big(4)), &because(lie), Violation::FalseReason { group: 0 });
    }
}

/// `is_caught` spoils one launch of a random plan, unless it returns `None`.
fn for_each_launch(is_caught: impl Fn(&Problem, &Plan, usize) -> Option<bool>) {
    let mut tried = 0;
    for seed in seeds(100) {
        let problem = mixed(seed);
        let plan = Planner::new(&problem).provision();
        for caught in (0..plan.launches.len()).filter_map(|launch| is_caught(&problem, &plan, launch)) {
            assert!(caught, "seed {seed}");
            tried += 1;
        }
    }
    assert!(tried > 0);
}

#[track_caller]
fn tells_apart(problem: &Problem, good: &Plan, bad: &Plan, violation: Violation) {
    assert_eq!((check(problem, good), check(problem, bad)), (Ok(()), Err(violation)), "{bad:?}");
}

fn buying(launches: &[(usize, &[(usize, usize)])]) -> Plan {
    let launches = launches.iter().map(|(shape, pods)| Launch { shape: *shape, pods: pods.to_vec() }).collect();
    Plan { launches, ..Plan::default() }
}

fn left_out(reason: Reason) -> Unplaced {
    Unplaced { group: 0, count: 1, reason }
}
