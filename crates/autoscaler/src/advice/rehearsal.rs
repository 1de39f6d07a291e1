//! Takes the autoscaler's steps on a copy of the problem.

use std::collections::BTreeMap;

use slipway_api::karpenter::ConsolidationPolicy;
use slipway_api::karpenter::DisruptionReason::{self, Drifted, Empty, Underutilized};
use slipway_planner::{Launch, NodeState, Plan, Planner, Problem, Unplaced};

use crate::snapshot::Snapshot;
use crate::snapshot::leeway::Leeway;

/// Beyond this many machines for an empty cluster, the plan is not gone over once more for something to consolidate.
const MOST_REVIEWED: usize = 100;
/// In a larger pool, a budget that lets any node go is taken to let all: its many steps would lead to about the same.
const MOST_PACED: usize = 50;
/// A static pool is advised no more machines than this.
pub const MOST_REPLICAS: usize = 10_000;

pub struct Rehearsal<'a> {
    pub snapshot: &'a Snapshot,
    pub leeway: Leeway<'a>,
    pub problem: Problem,
    /// For each node that there was at the start, what keeps it for each of [`REASONS`].
    pub obstacles: Vec<[Option<String>; 3]>,
    pub removed: BTreeMap<usize, String>,
    pub unplaced: Vec<Unplaced>,
    pub pinned: BTreeMap<usize, Unplaced>,
}

pub const REASONS: [DisruptionReason; 3] = [Empty, Drifted, Underutilized];

impl<'a> Rehearsal<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let leeway = Leeway::new(snapshot);
        let obstacles = |node: usize| {
            REASONS.map(|reason| match reason {
                Drifted if snapshot.drift_of(node).is_none() => Some(String::new()),
                _ => leeway.obstacle(node, reason),
            })
        };
        let obstacles = (0..snapshot.members.len()).map(obstacles).collect();
        let leaving = (0..snapshot.members.len()).filter(|node| snapshot.members[*node].is_leaving());
        let (removed, (unplaced, pinned)) =
            (leaving.map(|node| (node, "Deleted".to_owned())).collect(), Default::default());
        Self { snapshot, leeway, problem: snapshot.problem.clone(), obstacles, removed, unplaced, pinned }
    }

    pub fn fill_static_pools(&mut self) {
        for pool in 0..self.snapshot.catalog.pools.len() {
            let (short, mut removed) = self.snapshot.static_change(pool, &self.leeway);
            self.removed.extend(removed.iter().map(|node| (*node, "Surplus".to_owned())));
            let drifted = self.drifted_replicas(pool);
            self.removed.extend(drifted.iter().map(|node| (*node, format!("{Drifted:?}"))));
            let wanted = short + drifted.len();
            removed.extend(drifted);
            let standard = self.snapshot.catalog.pools[pool].standard.clone();
            let launches = vec![Launch { shape: 0, pods: Vec::new() }; wanted.min(MOST_REPLICAS)];
            let shapes = std::mem::replace(&mut self.problem.shapes, standard.into_iter().collect());
            self.problem.apply(&Plan { removed, launches, ..Plan::default() });
            self.problem.shapes = shapes;
        }
    }

    fn drifted_replicas(&self, pool: usize) -> Vec<usize> {
        let Snapshot { members, inventory, .. } = self.snapshot;
        let can_replace = inventory.pools[pool].spec.replicas.is_some()
            && self.snapshot.standard_room(pool) > 0
            && self.budgets(Drifted)[pool] > 0;
        let own = (0..members.len()).filter(|node| can_replace && members[*node].pool == Some(pool));
        own.filter(|node| self.obstacles[*node][1].is_none() && !self.removed.contains_key(node)).collect()
    }

    /// Does the next thing that the autoscaler would, and says whether there was one.
    pub fn step(&mut self) -> bool {
        let (problem, mut planner) = (&self.problem, Planner::new(&self.problem));
        let provisioning = planner.provision();
        self.unplaced.clone_from(&provisioning.unplaced);
        let mut next = (!provisioning.changes_nothing()).then_some((provisioning, Empty));
        for (index, reason) in REASONS.into_iter().enumerate() {
            if next.is_some() || (self.obstacles.is_empty() && problem.nodes.len() > MOST_REVIEWED) {
                break;
            }
            let free = (0..problem.nodes.len()).filter(|node| self.may_go(*node, index));
            let (candidates, budgets) = (self.leeway.candidates(problem, free), self.budgets(reason));
            let outcome = match reason {
                Empty => planner.remove_empty(&candidates, &budgets),
                Drifted => planner.replace_some(&candidates, &budgets),
                Underutilized => planner.consolidate(&candidates, &budgets),
            };
            self.pinned.extend(outcome.pinned);
            next = outcome.plan.map(|plan| (plan, reason));
        }
        let Some((plan, reason)) = next else { return false };
        self.removed.extend(plan.removed.iter().map(|node| (*node, format!("{reason:?}"))));
        self.problem.apply(&plan);
        true
    }

    /// Nodes that are leaving or not Ready only delay the others, and so are not charged.
    pub fn budgets(&self, reason: DisruptionReason) -> Vec<usize> {
        let (problem, pools) = (&self.problem, &self.snapshot.inventory.pools);
        let mut sizes = vec![0; pools.len()];
        let present = (0..problem.nodes.len()).filter(|node| problem.nodes[*node].state != NodeState::Gone);
        present.filter_map(|node| self.leeway.pool_of(problem, node)).for_each(|pool| sizes[pool] += 1);
        let allowances = pools.iter().zip(sizes).map(|(pool, size)| {
            let allowed = pool.spec.disruption.allowance(reason, size, self.snapshot.now);
            if allowed > 0 && size > MOST_PACED { size } else { allowed }
        });
        allowances.collect()
    }

    fn may_go(&self, node: usize, reason: usize) -> bool {
        let Some(pool) = self.leeway.pool_of(&self.problem, node).map(|pool| &self.snapshot.inventory.pools[pool].spec)
        else {
            return false;
        };
        let repacks = pool.disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty
            && pool.disruption.consolidate_after.length().is_some();
        let is_new_and_free = REASONS[reason] == Underutilized && repacks;
        pool.replicas.is_none()
            && self.obstacles.get(node).map_or(is_new_and_free, |obstacles| obstacles[reason].is_none())
    }
}
