//! Chooses the nodes to remove next: empty ones, then drifted ones, then wasteful ones.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use slipway_api::karpenter::ConsolidationPolicy;
use slipway_api::karpenter::DisruptionReason::{self, Drifted, Empty, Underutilized};
use slipway_operator::hash;
use slipway_operator::{Next, awake};
use slipway_planner::{Candidate, Consolidation, Placement, Plan, Planner, Problem, Role};

use super::provision::Outlook;
use super::{Activity, World, until};
use crate::snapshot::Snapshot;
use crate::snapshot::leeway::Leeway;

/// Even with `consolidateAfter: 0s`, the scheduler gets this long to use an empty node.
const QUIET_FOR_EMPTY: Duration = Duration::from_secs(1);
/// And pods are not moved on the strength of a passing state.
const QUIET_FOR_MOVING: Duration = Duration::from_secs(5);
/// While a drain is younger than this, its pods may not have settled elsewhere.
const USUAL_DRAIN: Duration = Duration::from_secs(120);
/// After so many consolidations that saved nothing, none is tried until the pods or the shapes change.
const MOST_DISAPPOINTMENTS: u32 = 3;

pub enum Choice {
    Plan(DisruptionReason, Plan),
    /// A drifted node of a pool with replicas, to be replaced by one like it.
    Static(usize),
}

#[derive(Default)]
pub struct Chooser {
    /// For each reason, a digest of the latest question to which the answer was nothing.
    fruitless: [u64; 3],
    rest_until: Option<Instant>,
    /// A digest of the demand, and what it cost before the latest consolidation.
    before: Option<(u64, Option<f64>)>,
    disappointments: u32,
}

pub struct Situation<'a> {
    pub world: &'a World,
    pub snapshot: &'a Snapshot,
    pub outlook: &'a Outlook,
    pub activity: &'a Activity,
}

impl Chooser {
    /// Also says when to look again, if nothing changes.
    pub async fn choose(
        &mut self,
        at: &Situation<'_>,
        placed: &[Placement],
        may_move: bool,
    ) -> Result<(Option<Choice>, Next)> {
        let (snapshot, now) = (at.snapshot, at.snapshot.now);
        let changes = snapshot.inventory.pools.iter().filter_map(|pool| pool.spec.disruption.next_change(now));
        let protections = snapshot.inventory.pods.iter().filter_map(|pod| pod.protected_until);
        let mut next = changes
            .chain(protections)
            .map(|time| until(time, now))
            .min()
            .unwrap_or(Next::OnChange)
            .min(Next::After(Duration::from_secs(300)));
        if let Some(wait) = self.rest_until.and_then(|end| end.checked_duration_since(Instant::now())) {
            return Ok((None, Next::After(wait)));
        }
        let (began, leeway, mut problem) = (Instant::now(), Leeway::new(snapshot), snapshot.problem.clone());
        problem.apply(&Plan { placed: placed.to_vec(), ..Plan::default() });
        let problem = Arc::new(problem);

        let mut choice = None;
        for (index, reason) in [Empty, Drifted, Underutilized].into_iter().enumerate() {
            if choice.is_some()
                || (reason != Empty && !may_move)
                || (reason == Underutilized && !self.may_consolidate(snapshot, &problem, &mut next))
            {
                break;
            }
            let budgets = leeway.budgets(reason);
            let mut candidates =
                leeway.candidates(&problem, eligible(at, &leeway, &problem, reason, &mut next).into_iter());
            for candidate in
                candidates.extract_if(.., |one| budgets[one.budget] == 0).filter(|_| reason != Underutilized)
            {
                blocked(at, candidate.node, "its NodePool's disruption budgets let no more nodes go at present");
            }
            for Candidate { node, budget: pool, .. } in
                candidates.extract_if(.., |one| snapshot.inventory.pools[one.budget].spec.replicas.is_some())
            {
                match snapshot.standard_room(pool) {
                    0 => blocked(at, node, "the limits leave no room for its replacement"),
                    _ => choice = Some(Choice::Static(node)),
                }
            }
            let question = digest(snapshot, &problem, &candidates, &budgets);
            if choice.is_some() || candidates.is_empty() || self.fruitless[index] == question {
                continue;
            }
            let Consolidation { plan, pinned } = ask(problem.clone(), reason, candidates, budgets).await?;
            for (node, unplaced) in pinned.into_iter().filter(|_| reason == Drifted) {
                let pod = snapshot.members[node].movable.iter().find(|(group, _)| *group == unplaced.group);
                blocked(at, node, &snapshot.explain_pin(pod.map(|(_, pod)| &**pod), &unplaced.reason));
            }
            match plan {
                Some(plan) => choice = Some(Choice::Plan(reason, plan)),
                None => self.fruitless[index] = question,
            }
        }
        self.rest_until = Some(Instant::now() + began.elapsed() * 10).filter(|_| choice.is_none());
        Ok((choice, next))
    }

    /// Notes what the cluster cost before a consolidation that is now certain.
    pub fn expect_less_than(&mut self, cost: f64) {
        self.before.iter_mut().for_each(|(_, before)| *before = Some(cost));
    }

    /// Under one demand, the cost falls with every consolidation but a few, so they come to an end.
    fn may_consolidate(&mut self, snapshot: &Snapshot, problem: &Problem, next: &mut Next) -> bool {
        let drains =
            snapshot.members.iter().filter_map(|member| USUAL_DRAIN.checked_sub(awake::since(member.deleted_at()?)));
        if let Some(wait) = drains.max() {
            *next = (*next).min(Next::After(wait));
            return false;
        }
        let pods = snapshot.inventory.pods.iter().filter(|pod| pod.family.role != Role::Fixture && pod.ends.is_none());
        let demand =
            pods.fold(Arc::as_ptr(&problem.shapes).addr() as u64, |sum, pod| sum.wrapping_add(hash(pod.workload())));
        match self.before.replace((demand, None)) {
            Some((earlier, before)) if earlier == demand => {
                self.disappointments += u32::from(before.is_some_and(|before| problem.cost() >= before))
            }
            _ => self.disappointments = 0,
        }
        self.disappointments < MOST_DISAPPOINTMENTS
    }
}

/// The nodes that the reason applies to and that nothing holds on to.
fn eligible(
    at: &Situation,
    leeway: &Leeway,
    problem: &Problem,
    reason: DisruptionReason,
    next: &mut Next,
) -> Vec<usize> {
    let (snapshot, mut nodes) = (at.snapshot, Vec::new());
    for (node, member) in snapshot.members.iter().enumerate().filter(|(_, member)| !member.is_leaving()) {
        let Some(pool) = member.pool.map(|pool| &snapshot.inventory.pools[pool].spec) else { continue };
        let is_at_ease = member.is_open() && at.outlook.expected[node].is_empty();
        let (applies, quiet) = match reason {
            Empty => (!problem.has_workloads_on(node), Some(QUIET_FOR_EMPTY)),
            Drifted => (is_at_ease && snapshot.drift_of(node).is_some(), None),
            Underutilized => (
                is_at_ease && pool.disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty,
                Some(QUIET_FOR_MOVING),
            ),
        };
        let from = quiet.map_or(Some(snapshot.now), |quiet| at.activity.quiet_from(snapshot, node, quiet));
        match from.filter(|_| applies) {
            Some(from) if from > snapshot.now => *next = (*next).min(until(from, snapshot.now)),
            Some(_) => match leeway.obstacle(node, reason) {
                Some(cause) => blocked(at, node, &cause),
                None => nodes.push(node),
            },
            None => {}
        }
    }
    nodes
}

async fn ask(
    problem: Arc<Problem>,
    reason: DisruptionReason,
    candidates: Vec<Candidate>,
    budgets: Vec<usize>,
) -> Result<Consolidation> {
    let answer = move || match reason {
        Empty => Planner::new(&problem).remove_empty(&candidates, &budgets),
        Drifted => Planner::new(&problem).replace_some(&candidates, &budgets),
        Underutilized => Planner::new(&problem).consolidate(&candidates, &budgets),
    };
    Ok(tokio::task::spawn_blocking(answer).await?)
}

fn blocked(at: &Situation, node: usize, cause: &str) {
    if let Some(claim) = &at.snapshot.members[node].claim {
        at.world.scope.tenant.events.notice(&**claim, "DisruptionBlocked", cause);
    }
}

fn digest(snapshot: &Snapshot, problem: &Problem, candidates: &[Candidate], budgets: &[usize]) -> u64 {
    let nodes = problem.nodes.iter().zip(&snapshot.members).map(|(node, member)| {
        let labels = member.node.as_ref().map(|node| &node.metadata.labels);
        hash((&member.name, labels, node.state as u8, &node.pods, &node.shape.taints, &node.shape.allocatable))
    });
    let groups: Vec<_> = problem.groups.iter().map(|group| &group.demand).collect();
    let candidates: Vec<_> = candidates.iter().map(|one| (one.node, one.least_saving.to_bits())).collect();
    hash((
        Vec::from_iter(nodes),
        groups,
        candidates,
        budgets,
        &problem.limits,
        &problem.namespaces,
        Arc::as_ptr(&problem.shapes).addr(),
    ))
}
