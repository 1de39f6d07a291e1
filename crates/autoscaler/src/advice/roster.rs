//! A plan counts pods by group, and a group may span workloads. This says whose pods are where.

use std::collections::BTreeMap;

use slipway_planner::{NodeState, Problem};

use crate::inventory::pod::PodRecord;
use crate::snapshot::Snapshot;

/// Some or all of the pods that a record stands for.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub group: usize,
    pub pod: &'a PodRecord,
    pub count: usize,
}

pub struct Roster<'a> {
    /// For a node that is gone, those that it had at the start.
    pub on_nodes: Vec<Vec<Share<'a>>>,
    /// By group, those that have no node.
    pub left_over: Vec<Vec<Share<'a>>>,
}

impl<'a> Roster<'a> {
    /// Pods leave a node only when it goes, so one that stays has its own and perhaps more.
    pub fn new(snapshot: &'a Snapshot, after: &Problem) -> Self {
        let share = |group: usize, pod: &'a PodRecord| Share { group, pod, count: pod.count };
        let own = snapshot.members.iter().map(|member| member.movable.iter().map(|(group, pod)| share(*group, pod)));
        let mut on_nodes: Vec<Vec<Share>> = own.map(Iterator::collect).collect();
        on_nodes.resize(after.nodes.len(), Vec::new());
        // They are drawn from the end: those that were running, and then the others in their order.
        let waiting = snapshot.waiting.iter().enumerate();
        let mut loose: Vec<Vec<Share>> =
            waiting.map(|(group, pods)| pods.iter().rev().map(|pod| share(group, pod)).collect()).collect();
        let is_gone = |node: &usize| after.nodes[*node].state == NodeState::Gone;
        for share in (0..after.nodes.len()).filter(is_gone).flat_map(|node| &on_nodes[node]) {
            loose[share.group].push(*share);
        }
        for node in (0..after.nodes.len()).filter(|node| !is_gone(node)) {
            let mut arrived = BTreeMap::<usize, usize>::new();
            after.movable_on(node).for_each(|(group, count)| *arrived.entry(group).or_default() += count);
            on_nodes[node].iter().for_each(|own| *arrived.entry(own.group).or_default() -= own.count);
            arrived.into_iter().for_each(|(group, count)| draw(&mut loose[group], count, &mut on_nodes[node]));
        }
        Self { on_nodes, left_over: loose }
    }
}

fn draw<'a>(from: &mut Vec<Share<'a>>, mut wanted: usize, to: &mut Vec<Share<'a>>) {
    while let Some(last) = from.last_mut().filter(|_| wanted > 0) {
        let count = wanted.min(last.count);
        to.push(Share { count, ..*last });
        (wanted, last.count) = (wanted - count, last.count - count);
        from.pop_if(|last| last.count == 0);
    }
}
