//! Which nodes may be removed by choice, and how many at once.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::karpenter::{ConsolidationPolicy, DisruptionReason};
use slipway_api::names::annotation::{DO_NOT_CONSOLIDATE, DO_NOT_DISRUPT};
use slipway_planner::{Candidate, NodeState, Problem, Role};

use super::Snapshot;
use super::guards::Guards;
use crate::inventory::pod::PodRecord;

/// Moving pods must save this much of what their nodes cost. Without it, nodes would be swapped for a trifle.
pub const LEAST_SAVING: f64 = 0.03;
/// With the policy Balanced, the share of the pool's cost that is saved must be this much of the share of pods moved.
const BALANCE: f64 = 0.5;

pub struct Leeway<'a> {
    snapshot: &'a Snapshot,
    guards: Guards<'a>,
    /// By address: why a running pod could not be planned anew.
    hindered: HashMap<usize, &'a str>,
}

impl<'a> Leeway<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let guards = Guards::new(&snapshot.inventory);
        let hindered = snapshot.hindered.iter().map(|(pod, cause)| (Arc::as_ptr(pod).addr(), cause.as_str())).collect();
        Self { snapshot, guards, hindered }
    }

    /// What keeps a node from being removed for this reason, budgets aside.
    pub fn obstacle(&self, node: usize, reason: DisruptionReason) -> Option<String> {
        let (snapshot, member) = (self.snapshot, &self.snapshot.members[node]);
        let Some(index) = member.pool else { return Some("no NodePool manages it".to_owned()) };
        let (pool, name) = (&snapshot.inventory.pools[index].spec, &snapshot.catalog.pools[index].name);
        let annotations = member
            .node
            .iter()
            .map(|node| node.annotations())
            .chain(member.claim.iter().map(|claim| claim.annotations()));
        let is_marked = |key: &str| annotations.clone().filter_map(|all| all.get(key)).any(|value| value == "true");
        let (is_for_cost, is_repack) = (reason != DisruptionReason::Drifted, reason == DisruptionReason::Underutilized);
        let causes = [
            (member.deleted_at().is_some(), "it is leaving already".to_owned()),
            (
                member.node.is_none() || (member.is_booting() && reason != DisruptionReason::Empty),
                "it is still starting".to_owned(),
            ),
            (is_marked(DO_NOT_DISRUPT), format!("it has the annotation {DO_NOT_DISRUPT}")),
            (is_for_cost && is_marked(DO_NOT_CONSOLIDATE), format!("it has the annotation {DO_NOT_CONSOLIDATE}")),
            (is_for_cost && pool.replicas.is_some(), format!("NodePool {name} has a fixed number of nodes")),
            (
                is_for_cost && pool.disruption.consolidate_after.length().is_none(),
                format!("NodePool {name} has consolidateAfter: Never"),
            ),
            (
                is_repack && pool.disruption.consolidation_policy == ConsolidationPolicy::WhenEmpty,
                format!("it has pods, and NodePool {name} has consolidationPolicy: WhenEmpty"),
            ),
            (is_repack && !member.is_priced, "its instance type has no known price".to_owned()),
        ];
        if let Some((_, cause)) = causes.into_iter().find(|(applies, _)| *applies) {
            return Some(cause);
        }
        if let Some(volume) = &member.volume {
            return Some(format!("the volume {volume} would go with it"));
        }
        // A drain that has a deadline cannot be held up by pods for good.
        let has_deadline =
            member.claim.as_ref().is_some_and(|claim| claim.spec.node.termination_grace_period.is_some());
        let mut pods = member.pods.iter().filter(|pod| pod.ends.is_none());
        pods.find_map(|pod| match self.hindered.get(&Arc::as_ptr(pod).addr()) {
            Some(cause) => Some(format!("pod {}: {cause}", pod.key())),
            None if pod.family.claims_devices => {
                Some(format!("pod {} has resource claims, which are not planned for", pod.key()))
            }
            None => self.holds_on(pod).filter(|_| is_for_cost || !has_deadline),
        })
    }

    fn holds_on(&self, pod: &PodRecord) -> Option<String> {
        if pod.is_protected(self.snapshot.now) {
            return Some(format!("pod {} has the annotation {DO_NOT_DISRUPT}", pod.key()));
        }
        self.guards.objection(pod).filter(|_| pod.family.role != Role::Fixture)
    }

    /// How many more nodes each pool lets go for a reason. Those that are leaving, or not Ready, use it up.
    pub fn budgets(&self, reason: DisruptionReason) -> Vec<usize> {
        self.balances(reason).into_iter().map(|balance| usize::try_from(balance).unwrap_or(0)).collect()
    }

    /// The same, and negative where more nodes are out than is allowed.
    pub fn balances(&self, reason: DisruptionReason) -> Vec<i64> {
        let Snapshot { inventory, members, now, .. } = self.snapshot;
        let mut counts = vec![(0, 0); inventory.pools.len()];
        for (member, pool) in members.iter().filter_map(|member| Some((member, member.pool?))) {
            let is_out = member.is_leaving() || member.unready_since().is_some();
            counts[pool] = (counts[pool].0 + 1, counts[pool].1 + i64::from(is_out));
        }
        let allowed = inventory.pools.iter().zip(counts);
        allowed
            .map(|(pool, (all, out))| pool.spec.disruption.allowance(reason, all, *now).min(all) as i64 - out)
            .collect()
    }

    pub fn candidates(&self, problem: &Problem, nodes: impl Iterator<Item = usize>) -> Vec<Candidate> {
        let pools = &self.snapshot.inventory.pools;
        let disruption = |node: usize| 1.0 + problem.movable_on(node).map(|(_, count)| count as f64).sum::<f64>();
        let mut totals = vec![(0.0, 0.0); pools.len()];
        for node in (0..problem.nodes.len()).filter(|node| problem.nodes[*node].state != NodeState::Gone) {
            if let Some((price, moved)) = self.pool_of(problem, node).map(|pool| &mut totals[pool]) {
                (*price, *moved) = (*price + problem.nodes[node].shape.price, *moved + disruption(node));
            }
        }
        let candidate = |node: usize| {
            let pool = self.pool_of(problem, node).filter(|_| problem.nodes[node].state != NodeState::Gone)?;
            let mut least_saving = problem.nodes[node].shape.price * LEAST_SAVING;
            if pools[pool].spec.disruption.consolidation_policy == ConsolidationPolicy::Balanced {
                least_saving = least_saving.max(BALANCE * totals[pool].0 * disruption(node) / totals[pool].1);
            }
            Some(Candidate { node, budget: pool, least_saving })
        };
        nodes.filter_map(candidate).collect()
    }

    /// The pools' limits come first, in the pools' order.
    pub fn pool_of(&self, problem: &Problem, node: usize) -> Option<usize> {
        problem.nodes[node].shape.limits.iter().copied().find(|limit| *limit < self.snapshot.inventory.pools.len())
    }
}
