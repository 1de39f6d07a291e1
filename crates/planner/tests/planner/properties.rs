//! What holds for every problem.

use fastrand::Rng;
use slipway_planner::{Candidate, NodeState, Placement, Plan, Planner, Problem, Role, lower_bound};

use crate::checker::check;
use crate::generate::{crowded, hopeless, mixed, tiny};
use crate::optimum::cheapest_purchase;
use crate::seeds::{Verdict, for_all, seeds};

const ROUNDING: f64 = 1e-9;

#[test]
fn the_checker_accepts_every_plan_for_pending_pods() {
    for_all(1500, mixed, |problem, _| accepted(problem, &provision(problem)));
}

#[test]
fn the_checker_accepts_every_plan_for_many_replicas() {
    for_all(50, crowded, |problem, _| accepted(problem, &provision(problem)));
}

#[test]
fn the_checker_accepts_every_replacement() {
    for_all(1000, mixed, |problem, seed| {
        let (problem, mut rng) = (after(problem, &provision(problem)), Rng::with_seed(seed));
        let nodes: Vec<usize> = present(&problem).filter(|_| rng.bool()).collect();
        if nodes.is_empty() { Ok(()) } else { accepted(&problem, &Planner::new(&problem).replace(&nodes)) }
    });
}

#[test]
fn the_same_problem_gets_the_same_plan_whatever_was_asked_before() {
    for_all(300, mixed, |problem, _| {
        let (first, mut planner) = (provision(problem), Planner::new(problem));
        let is_repeated = planner.provision() == first;
        planner.replace(&Vec::from_iter(present(problem)));
        let later = planner.provision();
        ensure(is_repeated && later == first, || format!("another plan: {first:?}, then {later:?}"))
    });
}

#[test]
fn planning_again_changes_nothing() {
    for_all(1000, mixed, |problem, _| {
        let first = provision(problem);
        let second = provision(&after(problem, &first));
        ensure(second.changes_nothing() || outgrows_min_values(problem, &first, &second), || {
            format!("a second plan: {first:?}, then {second:?}")
        })
    });
}

#[test]
fn nothing_more_is_bought_while_the_nodes_boot() {
    for_all(1000, mixed, |problem, _| {
        let first = provision(problem);
        let second = provision(&booting(problem, &first));
        ensure(second.launches.is_empty() || outgrows_min_values(problem, &first, &second), || {
            format!("a second purchase: {first:?}, then {second:?}")
        })
    });
}

#[test]
fn pods_that_fit_nowhere_change_nothing_for_the_others() {
    for_all(1000, mixed, |problem, seed| {
        let mut burdened = problem.clone();
        burdened.groups.push(hopeless(seed));
        let (without, with) = (provision(problem), provision(&burdened));
        let is_same = (&with.placed, &with.launches) == (&without.placed, &without.launches);
        ensure(is_same, || format!("another plan: {without:?}, but {with:?}"))
    });
}

#[test]
fn consolidation_saves_within_its_budgets_and_comes_to_rest() {
    for_all(300, mixed, |problem, seed| {
        let mut problem = after(problem, &provision(problem));
        for _ in 0..50 {
            let (candidates, budgets) = leeway(&problem, seed);
            let Some(plan) = Planner::new(&problem).consolidate(&candidates, &budgets).plan else { return Ok(()) };
            may_disrupt(&problem, &plan, &candidates, &budgets)?;
            let least: f64 = removed(&plan, &candidates).map(|one| one.least_saving).sum();
            let next = after(&problem, &plan);
            ensure(next.cost() + least <= problem.cost() + ROUNDING, || format!("too little saved: {plan:?}"))?;
            problem = next;
        }
        Err("no rest".to_owned())
    });
}

#[test]
fn a_node_that_is_said_to_be_pinned_cannot_go_alone() {
    for_all(300, mixed, |problem, seed| {
        let ((candidates, budgets), mut planner) = (leeway(problem, seed), Planner::new(problem));
        planner.replace_some(&candidates, &budgets).pinned.into_keys().try_for_each(|node| {
            let plan = planner.replace(&[node]);
            ensure(!plan.unplaced.is_empty(), || format!("not pinned: {plan:?}"))
        })
    });
}

#[test]
fn only_nodes_without_workloads_go_as_empty_and_nothing_is_bought_for_that() {
    for_all(1000, mixed, |problem, seed| {
        let (candidates, budgets) = leeway(problem, seed);
        let Some(plan) = Planner::new(problem).remove_empty(&candidates, &budgets).plan else { return Ok(()) };
        may_disrupt(problem, &plan, &candidates, &budgets)?;
        let mut evicted = plan.removed.iter().flat_map(|node| &problem.nodes[*node].pods);
        let is_idle = evicted.all(|(group, _)| problem.groups[*group].role != Role::Workload);
        ensure(is_idle && plan.launches.is_empty(), || format!("not empty: {plan:?}"))
    });
}

#[test]
fn forced_replacement_keeps_to_its_budgets_and_strands_no_pod() {
    for_all(500, mixed, |problem, seed| {
        let problem = after(problem, &provision(problem));
        let (candidates, budgets) = leeway(&problem, seed);
        let plan = Planner::new(&problem).replace_some(&candidates, &budgets).plan;
        plan.map_or(Ok(()), |plan| may_disrupt(&problem, &plan, &candidates, &budgets))
    });
}

#[test]
fn the_lower_bound_is_never_above_the_optimum() {
    for_all(500, tiny, |problem, seed| {
        let running = after(problem, &provision(problem));
        let (fixed, loose): (Vec<usize>, Vec<usize>) = present(&running).partition(|node| seed >> (node % 8) & 3 == 3);
        let mut emptied = running.clone();
        emptied.groups.iter_mut().for_each(|group| group.pending = 0);
        emptied.apply(&Plan { removed: loose, ..Plan::default() });
        let optimum = emptied.cost() + cheapest_purchase(&emptied);
        let bound = lower_bound(&running, |node| fixed.contains(&node));
        ensure(bound <= optimum + ROUNDING, || format!("too high: {bound} for {optimum}, keeping {fixed:?}"))
    });
}

#[test]
fn tiny_problems_are_solved_nearly_as_well_as_by_trying_everything() {
    let excess = |problem: &Problem| {
        let (plan, optimum) = (provision(problem), cheapest_purchase(problem));
        (optimum.is_finite() && optimum > 0.0).then(|| problem.cost_of(&plan) / optimum)
    };
    for_all(500, tiny, |problem, _| {
        let ratio = excess(problem).unwrap_or(1.0);
        ensure((1.0 - ROUNDING..=1.25).contains(&ratio), || format!("far from the optimum: {ratio} times"))
    });
    let ratios: Vec<f64> = seeds(500).filter_map(|seed| excess(&tiny(seed))).collect();
    let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
    assert!(mean < 1.005, "{mean} times the optimum on average");
}

fn provision(problem: &Problem) -> Plan {
    Planner::new(problem).provision()
}

fn after(problem: &Problem, plan: &Plan) -> Problem {
    let mut next = problem.clone();
    next.apply(plan);
    next
}

/// The nodes are launched, and the pods are still pending.
fn booting(problem: &Problem, plan: &Plan) -> Problem {
    let (mut launched, mut promised) = (Plan { placed: Vec::new(), ..plan.clone() }, plan.placed.clone());
    for (launch, node) in launched.launches.iter_mut().zip(problem.nodes.len()..) {
        promised.extend(launch.pods.drain(..).map(|(group, count)| Placement { group, node, count }));
    }
    Problem { promised, ..after(problem, &launched) }
}

/// `minValues` bind a purchase and not a node, so a node that has been bought can take pods that it could not before.
fn outgrows_min_values(problem: &Problem, first: &Plan, second: &Plan) -> bool {
    second.placed.iter().any(|one| {
        let launch = one.node.checked_sub(problem.nodes.len()).map(|index| &first.launches[index]);
        launch.is_some_and(|launch| !problem.shapes[launch.shape].min_values.is_empty())
            && first.unplaced.iter().any(|unplaced| unplaced.group == one.group)
    })
}

fn present(problem: &Problem) -> impl Iterator<Item = usize> {
    (0..problem.nodes.len()).filter(|node| problem.nodes[*node].state != NodeState::Gone)
}

/// Most nodes, under two budgets. A node gets the same terms each time.
fn leeway(problem: &Problem, seed: u64) -> (Vec<Candidate>, [usize; 2]) {
    let mut rng = Rng::with_seed(seed);
    let (budgets, least_saving) = ([rng.usize(1..8), rng.usize(..3)], if rng.bool() { 0.0 } else { 0.02 });
    let terms: Vec<usize> = problem.nodes.iter().map(|_| rng.usize(..8)).collect();
    let candidate = |node: usize| Candidate { node, budget: usize::from(terms[node] > 5), least_saving };
    (present(problem).filter(|node| terms[*node] > 0).map(candidate).collect(), budgets)
}

fn removed<'a>(plan: &'a Plan, candidates: &'a [Candidate]) -> impl Iterator<Item = &'a Candidate> {
    candidates.iter().filter(|one| plan.removed.contains(&one.node))
}

fn may_disrupt(problem: &Problem, plan: &Plan, candidates: &[Candidate], budgets: &[usize]) -> Verdict {
    let spent = |budget: usize| removed(plan, candidates).filter(|one| one.budget == budget).count();
    let is_allowed = removed(plan, candidates).count() == plan.removed.len()
        && budgets.iter().enumerate().all(|(budget, most)| spent(budget) <= *most);
    ensure(is_allowed && !plan.removed.is_empty(), || format!("the wrong nodes go: {plan:?} under {budgets:?}"))?;
    ensure(plan.unplaced.is_empty(), || format!("stranded pods: {plan:?}"))?;
    accepted(problem, plan)
}

fn accepted(problem: &Problem, plan: &Plan) -> Verdict {
    check(problem, plan).map_err(|violation| format!("{violation:?}: {plan:?}"))
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(complaint()) }
}
