//! What the autoscaler would do with a cluster if it were left to work until it came to rest. It only computes.

mod rehearsal;
mod roster;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;
use slipway_api::NodePool;
use slipway_api::names::label;
use slipway_planner::{NodeState, Shape, Unplaced, lower_bound};

use self::rehearsal::{MOST_REPLICAS, REASONS, Rehearsal};
use self::roster::{Roster, Share};
use crate::catalog::Catalog;
use crate::inventory::Inventory;
use crate::inventory::pod::{Place, PodRecord};
use crate::snapshot::leeway::LEAST_SAVING;
use crate::snapshot::{Moment, Snapshot};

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

impl Machine {
    fn of(shape: &Shape, shares: &[Share]) -> Self {
        let mut pods = BTreeMap::new();
        shares.iter().for_each(|share| *pods.entry(share.pod.workload()).or_default() += share.count);
        let pool_label =
            if shape.labels.get(label::PROVISIONER).is_some() { label::PROVISIONER } else { label::NODE_POOL };
        let [node_pool, instance_type, zone, capacity_type] =
            [pool_label, label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE]
                .map(|key| shape.labels.get(key).unwrap_or_default().to_owned());
        Self { node_pool, instance_type, zone, capacity_type, price_per_hour: shape.price, pods }
    }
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

impl Rehearsal<'_> {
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
        let (budgets, roster) = (REASONS.map(|reason| self.budgets(reason)), Roster::new(self.snapshot, after));
        let machine = |node: usize| Machine::of(&after.nodes[node].shape, &roster.on_nodes[node]);
        let kept = |node: usize| Kept {
            node: members[node].name.clone(),
            machine: machine(node),
            reason: self.why_kept(node, &roster.on_nodes[node], &budgets),
        };
        let removal = |(node, reason): (&usize, &String)| {
            Some(Removal { node: members.get(*node)?.name.clone(), machine: machine(*node), reason: reason.clone() })
        };
        // Sums of prices would otherwise show the noise of binary fractions.
        let dollars = |amount: f64| (amount * 1e8).round() / 1e8;
        Advice {
            current_cost_per_hour: dollars(before.nodes.iter().fold(0.0, |sum, node| sum + node.shape.price)),
            cost_per_hour: dollars(after.cost()),
            lower_bound_per_hour: dollars(lower_bound(after, is_fixed)),
            solve_seconds: 0.0,
            launch: (members.len()..after.nodes.len()).filter(is_there).map(machine).collect(),
            remove: self.removed.iter().filter_map(removal).collect(),
            keep: (0..members.len()).filter(is_there).map(kept).collect(),
            unschedulable: self.unschedulable(&roster),
            warnings: self.warnings(),
        }
    }

    fn why_kept(&self, node: usize, pods: &[Share], budgets: &[Vec<usize>; 3]) -> String {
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
            self.snapshot.explain_pin(pods.iter().find(|share| share.group == *group).map(|share| share.pod), reason)
        } else {
            format!(
                "no way was found to move its pods that saves enough (at least {}% of its price)",
                LEAST_SAVING * 100.0
            )
        }
    }

    fn unschedulable(&self, roster: &Roster) -> Vec<Unschedulable> {
        let (snapshot, mut counts) = (self.snapshot, BTreeMap::<(String, String), usize>::new());
        for Unplaced { group, reason, .. } in &self.unplaced {
            let cause = snapshot.explain(reason);
            for Share { pod, count, .. } in &roster.left_over[*group] {
                *counts.entry((pod.workload(), cause.clone())).or_default() += count;
            }
        }
        for (pod, cause) in snapshot.hindered.iter().filter(|(pod, _)| !snapshot.runs(pod)) {
            *counts.entry((pod.workload(), cause.clone())).or_default() += pod.count;
        }
        counts.into_iter().map(|((workload, reason), count)| Unschedulable { workload, count, reason }).collect()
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
                removed_pods.filter(|(_, pod)| pod.family.owner.is_none()).count(),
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
