//! What a pod is told when it gets no node.

use slipway_planner::{Group, Reason, Role};

use super::{bought, left_out, plan};
use crate::build::*;

#[test]
fn a_pod_that_fits_nowhere_is_told_why_and_holds_up_no_other() {
    let web = || pods(1, "web", 1);
    let cases = [
        (web().only_on(ZONE, &["c"]), Reason::Labels(vec![is_in(ZONE, &["c"])])),
        (web().with_volume_in("c"), Reason::Volume(vec![is_in(ZONE, &["c"])])),
        (web().only_on(ZONE, &["b"]), Reason::Taint(taint("gpu", "NoSchedule"))),
        (web().spreading(spread("rack", "web")), Reason::NoTopology(topology("rack"))),
        (pods(1, "web", 4), Reason::TooBig { resource: CPU.to_owned(), wanted: 4, largest: 3 }),
        (web().listening(80, None), Reason::DaemonInTheWay),
        (web().near(ZONE, "missing"), Reason::Affinity(topology(ZONE))),
    ];
    for (group, reason) in cases {
        let shapes = [shape(4, 1.0).in_zone("a"), shape(4, 1.0).in_zone("b").tainted("gpu", "NoSchedule")];
        let plan = plan(&problem(shapes, [group, pods(1, "db", 1), daemon("agent", 1).listening(80, None)]));
        assert_eq!((left_out(&plan), bought(&plan)), (vec![(0, 1, reason)], vec![(0, 1)]));
    }
}

#[test]
fn every_workload_that_the_addons_crowd_out_is_told_so() {
    let groups = [Group { role: Role::Addon, ..pods(1, "dns", 4) }, pods(1, "db", 4), pods(1, "web", 1)];
    let mut problem = problem([shape(4, 1.0).under_limit(0)], groups);
    problem.limits.push(resources([(CPU, 4)]));
    assert_eq!(left_out(&plan(&problem)), [(1, 1, Reason::NoRoomForAddons), (2, 1, Reason::NoRoomForAddons)]);
}

#[test]
fn affinity_is_not_blamed_where_a_daemon_would_meet_it() {
    let dns = Group { role: Role::Addon, ..pods(1, "dns", 4) };
    let groups = [dns, pods(1, "web", 1).near(ZONE, "agent"), daemon("agent", 0)];
    let mut problem = problem([shape(4, 1.0).in_zone("a").under_limit(0)], groups);
    problem.limits.push(resources([(CPU, 4)]));
    assert_eq!(left_out(&plan(&problem)), [(1, 1, Reason::NoRoomForAddons)]);
}
