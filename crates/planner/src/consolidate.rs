//! Looks for nodes whose pods would cost less elsewhere: on the nodes that stay, on any number of new ones, or both.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use crate::model::{Rules, fits};
use crate::pack::Effort;
use crate::{NodeState, Plan, Planner, Unplaced};

/// Once so much work is done, no more small sets are tried. The most wasteful nodes have been by then.
const MOST_WORK: usize = 12_000_000;
/// Every pair is tried among so many of the most wasteful nodes.
const PAIRED: usize = 12;
/// How often a set is tried again without the nodes that have spoilt it.
const RETRIES: usize = 3;

/// A node that may go.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub node: usize,
    /// Which budget it counts against.
    pub budget: usize,
    /// What a plan must save for each such node that it removes, to be worth the disruption.
    pub least_saving: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Consolidation {
    pub plan: Option<Plan>,
    /// The nodes that were found to have a pod that fits nowhere else.
    pub pinned: BTreeMap<usize, Unplaced>,
}

impl Planner<'_> {
    /// Removes those that have no workloads, unless their add-ons would then need a new node.
    pub fn remove_empty(&mut self, candidates: &[Candidate], budgets: &[usize]) -> Consolidation {
        let problem = self.model.problem;
        let mut empty: Vec<Candidate> =
            candidates.iter().copied().filter(|one| !problem.has_workloads_on(one.node)).collect();
        empty.sort_by_key(|one| problem.movable_on(one.node).count());
        let bare = empty.iter().take_while(|one| problem.movable_on(one.node).next().is_none()).count();
        let sets = [&empty[..], &empty[..bare]].into_iter().chain(empty[bare..].chunks(1));
        let sets = sets.map(|set| nodes_of(&within(budgets, set))).filter(|nodes| !nodes.is_empty());
        let mut plans = sets.map(|nodes| self.replace_with(&nodes, Effort::QUICK));
        Consolidation {
            plan: plans.find(|plan| plan.launches.is_empty() && plan.unplaced.is_empty()),
            pinned: BTreeMap::new(),
        }
    }

    /// Replaces as many as it can at once, whatever that costs.
    pub fn replace_some(&mut self, candidates: &[Candidate], budgets: &[usize]) -> Consolidation {
        let (mut candidates, mut pinned, mut most) = (candidates.to_vec(), BTreeMap::new(), usize::MAX);
        let limit = self.work + 4 * MOST_WORK;
        loop {
            let mut nodes = nodes_of(&within(budgets, &candidates));
            nodes.truncate(most);
            if nodes.is_empty() || (most == 1 && self.work > limit) {
                return Consolidation { plan: None, pinned };
            }
            let plan = self.replace(&nodes);
            if plan.unplaced.is_empty() {
                return Consolidation { plan: Some(plan), pinned };
            }
            let known = pinned.len();
            pinned.extend(pinned_by(self, &plan));
            candidates.retain(|candidate| !pinned.contains_key(&candidate.node));
            if pinned.len() == known {
                most = nodes.len() / 2;
            }
        }
    }

    /// `budgets` say how many of their nodes may go at once. Pending pods are left out of account.
    pub fn consolidate(&mut self, candidates: &[Candidate], budgets: &[usize]) -> Consolidation {
        let (mut ranked, waste) = self.most_wasteful_first(candidates);
        let mut search = Search { waste, best: None, pinned: BTreeMap::new() };
        ranked.retain(|candidate| budgets[candidate.budget] > 0);

        let (mut size, mut retries) = (within(budgets, &ranked).len(), 0);
        while size > 1 {
            let mut set = within(budgets, &ranked);
            set.truncate(size);
            if set.is_empty() {
                break;
            }
            let pinned = search.pinned.len();
            if search.could_gain_from(self, &set) {
                search.attempt(self, &set);
            }
            if search.pinned.len() > pinned && retries < RETRIES {
                ranked.retain(|candidate| !search.pinned.contains_key(&candidate.node));
                retries += 1;
            } else {
                size /= 2;
            }
        }

        let limit = self.work + MOST_WORK;
        let singles = ranked.iter().map(|one| vec![*one]);
        let pairs = ranked.iter().take(PAIRED).enumerate();
        let pairs = pairs.flat_map(|(place, second)| ranked[..place].iter().map(|first| vec![*first, *second]));
        let neighbours = ranked.windows(3).skip(1).map(<[Candidate]>::to_vec);
        for (tried, set) in singles.chain(pairs).chain(neighbours).enumerate() {
            // One node is less disruption than a set that saves no more, so the worst few always get their turn.
            if self.work > limit || (search.best.is_some() && tried >= PAIRED) {
                break;
            }
            // A hopeless try can still show why a node must stay, which matters when none goes.
            let is_worth_trying = search.best.is_none() || search.could_gain_from(self, &set);
            if is_worth_trying && within(budgets, &set).len() == set.len() {
                search.attempt(self, &set);
            }
        }

        let problem = self.model.problem;
        let plan = search.best.map(|(_, quick)| {
            let thorough = self.replace(&quick.removed);
            if thorough.unplaced.is_empty() && problem.cost_of(&thorough) < problem.cost_of(&quick) {
                thorough
            } else {
                quick
            }
        });
        Consolidation { plan, pinned: search.pinned }
    }

    /// Also returns by how much their cost exceeds its lower bound.
    fn most_wasteful_first(&self, candidates: &[Candidate]) -> (Vec<Candidate>, f64) {
        let (problem, nodes) = (self.model.problem, nodes_of(candidates));
        let valued = self.value_pods_on(&nodes);
        let values: BTreeMap<usize, f64> = valued.iter().map(|(group, _, value)| (*group, *value)).collect();
        let is_candidate: FixedBitSet = nodes.into_iter().collect();
        let others = (0..problem.nodes.len()).filter(|node| !is_candidate.contains(*node));
        let (mut waste, mut ranked) = (self.spare_worth(&valued, others), Vec::new());
        for candidate in candidates {
            let worth: f64 =
                problem.movable_on(candidate.node).map(|(group, count)| values[&group] * count as f64).sum();
            let price = problem.nodes[candidate.node].shape.price;
            waste += (price - worth).max(0.0);
            ranked.push((worth / price.max(f64::MIN_POSITIVE), *candidate));
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        (ranked.into_iter().map(|(_, candidate)| candidate).collect(), waste)
    }
}

struct Search {
    /// No plan saves more.
    waste: f64,
    /// With what it saves beyond the least that it must.
    best: Option<(f64, Plan)>,
    pinned: BTreeMap<usize, Unplaced>,
}

impl Search {
    fn could_gain_from(&self, planner: &Planner, set: &[Candidate]) -> bool {
        let price: f64 = set.iter().map(|one| planner.model.problem.nodes[one.node].shape.price).sum();
        let at_most = price.min(self.waste) - set.iter().map(|one| one.least_saving).sum::<f64>();
        at_most + 1e-9 > self.best.as_ref().map_or(0.0, |(gain, _)| *gain)
    }

    fn attempt(&mut self, planner: &mut Planner, set: &[Candidate]) {
        let (problem, plan) = (planner.model.problem, planner.replace_with(&nodes_of(set), Effort::QUICK));
        self.pinned.extend(pinned_by(planner, &plan));
        let gain = -problem.cost_of(&plan) - set.iter().map(|one| one.least_saving).sum::<f64>();
        // A node that costs nothing is still worth giving back, but not worth replacing.
        let is_worthwhile = gain > 1e-12 || (gain > -1e-12 && plan.launches.is_empty());
        if plan.unplaced.is_empty() && is_worthwhile && self.best.as_ref().is_none_or(|(best, _)| gain > *best) {
            self.best = Some((gain, plan));
        }
    }
}

/// Pods that only crowd each other out may well move one node at a time, and so pin no node of a larger set. Nor does
/// one that no shape would hold, while some other node has room for it.
fn pinned_by(planner: &Planner, plan: &Plan) -> Vec<(usize, Unplaced)> {
    let Planner { model, state, .. } = planner;
    let fits_elsewhere = |group: usize, node: usize| {
        let Rules { mask, size, .. } = &model.rules[group];
        state.bins.iter().enumerate().any(|(other, bin)| {
            other != node
                && bin.state == NodeState::Open
                && model.sites.contains(*mask, bin.site)
                && fits(size, &bin.free)
        })
    };
    let pin = |node: &usize| {
        let is_own = |unplaced: &&Unplaced| model.problem.movable_on(*node).any(|(group, _)| group == unplaced.group);
        let is_certain = |unplaced: &&Unplaced| plan.removed.len() == 1 || unplaced.reason.is_about_the_pod_alone();
        let is_stuck = |unplaced: &&Unplaced| plan.removed.len() == 1 || !fits_elsewhere(unplaced.group, *node);
        Some((*node, plan.unplaced.iter().filter(is_certain).filter(is_own).find(is_stuck)?.clone()))
    };
    plan.removed.iter().filter_map(pin).collect()
}

fn within(budgets: &[usize], candidates: &[Candidate]) -> Vec<Candidate> {
    let mut left = budgets.to_vec();
    let mut spend = |budget: usize| left[budget].checked_sub(1).map(|less| left[budget] = less).is_some();
    candidates.iter().copied().filter(|candidate| spend(candidate.budget)).collect()
}

fn nodes_of(candidates: &[Candidate]) -> Vec<usize> {
    candidates.iter().map(|candidate| candidate.node).collect()
}
