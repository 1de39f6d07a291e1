//! What the planner does, one case at a time. Every plan here passes the checker too.

mod between_pods;
mod buying;
mod consolidating;
mod pools;
mod reasons;

use slipway_planner::{Plan, Planner, Problem, Reason};

use crate::checker::check;

#[track_caller]
fn plan(problem: &Problem) -> Plan {
    let plan = Planner::new(problem).provision();
    assert_eq!(check(problem, &plan), Ok(()), "{plan:?}");
    plan
}

/// The shape of each launch and its number of pods, in order.
fn bought(plan: &Plan) -> Vec<(usize, usize)> {
    let launches = plan.launches.iter().map(|launch| (launch.shape, launch.pods.iter().map(|(_, count)| count).sum()));
    let mut bought: Vec<_> = launches.collect();
    bought.sort_unstable();
    bought
}

fn left_out(plan: &Plan) -> Vec<(usize, usize, Reason)> {
    plan.unplaced.iter().map(|one| (one.group, one.count, one.reason.clone())).collect()
}
