//! What the autoscaler would do with a cluster if it were left to work until it came to rest. It only computes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;
use slipway_api::NodePool;
use slipway_api::karpenter::ConsolidationPolicy;
use slipway_api::karpenter::DisruptionReason::{self, Drifted, Empty, Underutilized};
use slipway_api::names::label;
use slipway_planner::{Launch, NodeState, Plan, Planner, Problem, Unplaced, lower_bound};

use crate::catalog::Catalog;
use crate::inventory::Inventory;
use crate::inventory::pod::{Place, PodRecord};
use crate::snapshot::leeway::{LEAST_SAVING, Leeway};
use crate::snapshot::{Moment, Snapshot};

/// Beyond this many machines for an empty cluster, the plan is not gone over once more for something to consolidate.
const MOST_REVIEWED: usize = 100;
/// In a larger pool, a budget that lets any node go is taken to let all: its many steps would lead to about the same.
const MOST_PACED: usize = 50;
/// A static pool is advised no more machines than this.
const MOST_REPLICAS: usize = 10_000;

/// Costs are in US dollars.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    pub current_cost_per_hour: f64,
    pub cost_per_hour: f64,
    /// Nothing that holds the placed pods, and keeps the nodes that must stay, costs less.
    pub lower_bound_per_hour: f64,
    /// From the inventory to this advice.
    pub solve_seconds: f64,
    /// One for each machine.
    pub launch: Vec<Machine>,
    pub remove: Vec<Removal>,
    pub keep: Vec<Kept>,
    pub unschedulable: Vec<Unschedulable>,
    /// What was left out of account, such as a pool that is not ready.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub node_pool: String,
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: String,
    pub price_per_hour: f64,
    /// By workload, without daemons.
    pub pods: BTreeMap<String, usize>,
}

#[derive(Debug, Serialize)]
pub struct Removal {
    pub node: String,
    #[serde(flatten)]
    pub machine: Machine,
    /// Empty, Underutilized, Drifted, Surplus in a pool with replicas, or Deleted already.
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Kept {
    pub node: String,
    /// With the pods that it would have.
    #[serde(flatten)]
    pub machine: Machine,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Unschedulable {
    pub workload: String,
    pub count: usize,
    pub reason: String,
}

pub fn advise(inventory: Inventory, now: Timestamp) -> Advice {
    let (began, catalog) = (Instant::now(), Arc::new(Catalog::of(&inventory)));
    let snapshot = Snapshot::take(inventory, catalog, &Moment { now, ..Moment::default() });
    let mut rehearsal = Rehearsal::new(&snapshot);
    rehearsal.fill_static_pools();
    while rehearsal.step() {}
    let advice = rehearsal.advice();
    Advice { solve_seconds: began.elapsed().as_secs_f64(), ..advice }
}

struct Rehearsal<'a> {
    snapshot: &'a Snapshot,
    leeway: Leeway<'a>,
    problem: Problem,
    /// For each node that there was at the start, what keeps it for each of [`REASONS`].
    obstacles: Vec<[Option<String>; 3]>,
    removed: BTreeMap<usize, String>,
    unplaced: Vec<Unplaced>,
    pinned: BTreeMap<usize, Unplaced>,
}

const REASONS: [DisruptionReason; 3] = [Empty, Drifted, Underutilized];

impl<'a> Rehearsal<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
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

    fn fill_static_pools(&mut self) {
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
    fn step(&mut self) -> bool {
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
    fn budgets(&self, reason: DisruptionReason) -> Vec<usize> {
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

    fn advice(&self) -> Advice {
        let (before, after, members) = (&self.snapshot.problem, &self.problem, &self.snapshot.members);
        let is_there = |node: &usize| after.nodes[*node].state != NodeState::Gone;
        let is_fixed = |node: usize| match self.obstacles.get(node) {
            Some(obstacles) => obstacles[2].is_some(),
            None => self
                .leeway
                .pool_of(after, node)
                .is_some_and(|pool| self.snapshot.inventory.pools[pool].spec.replicas.is_some()),
        };
        let budgets = REASONS.map(|reason| self.budgets(reason));
        let kept = |node: usize| Kept {
            node: members[node].name.clone(),
            machine: self.machine(after, node),
            reason: self.why_kept(node, &budgets),
        };
        let removal = |(node, reason): (&usize, &String)| {
            Some(Removal {
                node: members.get(*node)?.name.clone(),
                machine: self.machine(before, *node),
                reason: reason.clone(),
            })
        };
        // Sums of prices would otherwise show the noise of binary fractions.
        let dollars = |amount: f64| (amount * 1e8).round() / 1e8;
        Advice {
            current_cost_per_hour: dollars(before.nodes.iter().fold(0.0, |sum, node| sum + node.shape.price)),
            cost_per_hour: dollars(after.cost()),
            lower_bound_per_hour: dollars(lower_bound(after, is_fixed)),
            solve_seconds: 0.0,
            launch: (members.len()..after.nodes.len()).filter(is_there).map(|node| self.machine(after, node)).collect(),
            remove: self.removed.iter().filter_map(removal).collect(),
            keep: (0..members.len()).filter(is_there).map(kept).collect(),
            unschedulable: self.unschedulable(),
            warnings: self.warnings(),
        }
    }

    fn machine(&self, problem: &Problem, node: usize) -> Machine {
        let (shape, mut pods) = (&problem.nodes[node].shape, BTreeMap::new());
        problem.movable_on(node).for_each(|(group, count)| {
            *pods.entry(self.snapshot.cohorts[group].workload.clone()).or_default() += count
        });
        let [node_pool, instance_type, zone, capacity_type] =
            [label::NODE_POOL, label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE]
                .map(|key| shape.labels.get(key).unwrap_or_default().to_owned());
        Machine { node_pool, instance_type, zone, capacity_type, price_per_hour: shape.price, pods }
    }

    fn why_kept(&self, node: usize, budgets: &[Vec<usize>; 3]) -> String {
        let reason = if self.problem.has_workloads_on(node) { 2 } else { 0 };
        let spent = self.leeway.pool_of(&self.problem, node).filter(|pool| budgets[reason][*pool] == 0);
        if let Some(obstacle) = &self.obstacles[node][reason] {
            obstacle.clone()
        } else if let Some(pool) = spent {
            format!(
                "the disruption budgets of NodePool {} let no node go at present",
                self.snapshot.catalog.pools[pool].name
            )
        } else if let Some(Unplaced { group, reason, .. }) = self.pinned.get(&node) {
            format!(
                "a pod of {} fits nowhere else: {}",
                self.snapshot.cohorts[*group].workload,
                self.snapshot.explain(reason)
            )
        } else {
            format!(
                "no way was found to move its pods that saves enough (at least {}% of its price)",
                LEAST_SAVING * 100.0
            )
        }
    }

    fn unschedulable(&self) -> Vec<Unschedulable> {
        let (snapshot, mut counts) = (self.snapshot, BTreeMap::<(&str, String), usize>::new());
        for Unplaced { group, count, reason } in &self.unplaced {
            *counts.entry((&snapshot.cohorts[*group].workload, snapshot.explain(reason))).or_default() += count;
        }
        for (pod, cause) in snapshot.hindered.iter().filter(|(pod, _)| !snapshot.runs(pod)) {
            *counts.entry((&pod.family.workload, cause.clone())).or_default() += pod.count;
        }
        counts
            .into_iter()
            .map(|((workload, reason), count)| Unschedulable { workload: workload.to_owned(), count, reason })
            .collect()
    }

    fn warnings(&self) -> Vec<String> {
        let Snapshot { catalog, members, inventory, .. } = self.snapshot;
        let faults = catalog
            .pools
            .iter()
            .filter_map(|pool| Some(format!("NodePool {} is not used: {}", pool.name, pool.fault.as_ref()?.message)));
        let count =
            |wanted: fn(&PodRecord) -> bool| inventory.pods.iter().filter(|pod| wanted(pod)).map(|pod| pod.count).sum();
        let removed_pods = self.removed.keys().filter_map(|node| members.get(*node)).flat_map(|member| &member.movable);
        let is_too_large =
            |pool: &&Arc<NodePool>| pool.spec.replicas.is_some_and(|count| count as usize > MOST_REPLICAS);
        let too_large = format!("NodePool(s) have more replicas than the {MOST_REPLICAS} that are planned for each");
        let counted: [(usize, &str); 5] = [
            (
                removed_pods.filter(|(_, pod)| !pod.family.comes_back).count(),
                "pod(s) on nodes that would be removed have no controller, and would be lost; see do-not-disrupt",
            ),
            (inventory.pools.iter().filter(is_too_large).count(), &too_large),
            (
                members.iter().filter(|member| !member.is_priced).count(),
                "node(s) have an instance type with no known price, and count as free",
            ),
            (count(|pod| pod.family.claims_devices), "pod(s) have resource claims, which are not planned for"),
            (count(|pod| pod.place == Place::Gated), "pod(s) have scheduling gates, and are left out"),
        ];
        faults
            .chain(self.snapshot.oversized_daemons.clone())
            .chain(counted.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")))
            .collect()
    }
}
