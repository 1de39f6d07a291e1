//! Tries a property on many seeds, and cuts a failing problem down to what matters.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use slipway_planner::{Demand, NodeState, Problem, Shape};

/// A failure starts with its kind, up to a colon. Only a smaller problem that fails in the same way stands in for it.
pub type Verdict = Result<(), String>;

pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("PLANNER_SEEDS") else { return 0..usual };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("PLANNER_SEEDS should look like 0..1000")
}

pub fn for_all(usual: u64, generate: fn(u64) -> Problem, property: impl Fn(&Problem, u64) -> Verdict) {
    let failure = |problem: &Problem, seed: u64| {
        catch_unwind(AssertUnwindSafe(|| property(problem, seed))).unwrap_or_else(|_| Err("panic".to_owned())).err()
    };
    for seed in seeds(usual) {
        let problem = generate(seed);
        if let Some(first) = failure(&problem, seed) {
            let small = shrink(problem, |smaller| failure(smaller, seed).is_some_and(|new| kind(&new) == kind(&first)));
            let complaint = failure(&small, seed).unwrap_or(first);
            panic!("PLANNER_SEEDS={seed}..{} fails with {complaint}\n{}", seed + 1, describe(&small));
        }
    }
}

fn kind(failure: &str) -> &str {
    failure.split(':').next().unwrap_or(failure)
}

fn shrink(mut problem: Problem, fails: impl Fn(&Problem) -> bool) -> Problem {
    let (mut next, mut has_shrunk) = (0, false);
    loop {
        match simpler(&problem).into_iter().enumerate().skip(next).find(|(_, smaller)| fails(smaller)) {
            Some((place, smaller)) => (problem, next, has_shrunk) = (smaller, place, true),
            None if has_shrunk => (next, has_shrunk) = (0, false),
            None => return problem,
        }
    }
}

/// Each lacks one thing. Groups and nodes keep their indices.
fn simpler(problem: &Problem) -> Vec<Problem> {
    let mut all = Vec::new();
    let mut offer = |change: &dyn Fn(&mut Problem) -> bool| {
        let mut copy = problem.clone();
        all.extend(change(&mut copy).then_some(copy));
    };
    offer(&|copy| copy.promised.pop().is_some());
    (0..problem.daemons.len()).for_each(|daemon| offer(&|copy| remove(&mut copy.daemons, daemon)));
    (0..problem.limits.len()).for_each(|limit| offer(&|copy| copy.limits[limit].pop_first().is_some()));
    for (index, node) in problem.nodes.iter().enumerate().filter(|(_, node)| node.state != NodeState::Gone) {
        offer(&|copy| {
            (copy.nodes[index].state, copy.nodes[index].pods) = (NodeState::Gone, Vec::new());
            true
        });
        (0..node.pods.len()).for_each(|pod| offer(&|copy| remove(&mut copy.nodes[index].pods, pod)));
    }
    for index in 0..problem.shapes.len() {
        offer(&|copy| {
            copy.shapes = [&problem.shapes[..index], &problem.shapes[index + 1..]].concat().into();
            true
        });
    }
    let plainer_shapes: [fn(&mut Shape) -> bool; 3] = [
        |shape| std::mem::take(&mut shape.weight) != 0,
        |shape| !std::mem::take(&mut shape.taints).is_empty(),
        |shape| !std::mem::take(&mut shape.min_values).is_empty(),
    ];
    for change in plainer_shapes {
        offer(&|copy| Arc::make_mut(&mut copy.shapes).iter_mut().map(change).filter(|changed| *changed).count() > 0);
    }
    let plainer_pods: [fn(&mut Demand, usize) -> bool; 9] = [
        |pod, place| pod.requests.clone().keys().nth(place).is_some_and(|name| pod.requests.remove(name).is_some()),
        |pod, place| remove(&mut pod.node_terms, place),
        |pod, place| remove(&mut pod.volume_terms, place),
        |pod, place| remove(&mut pod.tolerations, place),
        |pod, place| remove(&mut pod.host_ports, place),
        |pod, place| remove(&mut pod.affinity, place),
        |pod, place| remove(&mut pod.anti_affinity, place),
        |pod, place| remove(&mut pod.spread, place),
        |pod, place| remove(&mut pod.preferences, place),
    ];
    for group in 0..problem.groups.len() {
        offer(&|copy| {
            copy.groups[group].pending.checked_sub(1).map(|less| copy.groups[group].pending = less).is_some()
        });
        for (change, place) in plainer_pods.iter().flat_map(|change| [(change, 0), (change, 1)]) {
            offer(&|copy| change(Arc::make_mut(&mut copy.groups[group].demand), place));
        }
    }
    all
}

fn remove<T>(list: &mut Vec<T>, place: usize) -> bool {
    (place < list.len()).then(|| list.remove(place)).is_some()
}

/// One line for each thing that plays a part, without its empty fields.
fn describe(problem: &Problem) -> String {
    let shape = |shape: &Shape| {
        let Shape { labels, taints, allocatable, price, weight, limits, min_values, .. } = shape;
        let labels = labels.to_map();
        format!(
            "{price:.3} {labels:?} {allocatable:?}, weight: {weight}, taints: {taints:?}, limits: {limits:?}, min_values: {min_values:?}"
        )
    };
    let mut lines = vec![format!("limits: {:?}, promised: {:?}", problem.limits, problem.promised)];
    lines.extend(problem.shapes.iter().enumerate().map(|(index, one)| format!("shape {index}: {}", shape(one))));
    for (index, node) in problem.nodes.iter().enumerate().filter(|(_, node)| node.state != NodeState::Gone) {
        lines.push(format!("node {index}: {:?} with {:?}, {}", node.state, node.pods, shape(&node.shape)));
    }
    for (index, group) in problem.groups.iter().enumerate() {
        let is_running = problem.nodes.iter().flat_map(|node| &node.pods).any(|(own, _)| *own == index);
        if group.pending > 0 || is_running || problem.daemons.contains(&index) {
            lines.push(format!("group {index}: {} pending, {:?} {:?}", group.pending, group.role, group.demand));
        }
    }
    let is_empty = |field: &&str| [": []", ": {}", ": None", ": 0"].iter().any(|nothing| field.ends_with(nothing));
    let brief = |line: &String| Vec::from_iter(line.split(", ").filter(|field| !is_empty(field))).join(", ");
    Vec::from_iter(lines.iter().map(brief)).join("\n").replace('"', "")
}
