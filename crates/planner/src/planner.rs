//! One problem, compiled once and then asked several questions.

use std::collections::BTreeMap;

use crate::model::Model;
use crate::pack::{Effort, Packer};
use crate::place::{Cells, Run, State};
use crate::{NodeState, Placement, Plan, Problem, Role, sum_by_key};

pub struct Planner<'a> {
    pub(crate) model: Model<'a>,
    pub(crate) state: State,
    cells: Cells<'a>,
    packer: Packer,
    /// Pods tried on machines so far. It stands in for time, so that every answer can be repeated.
    pub(crate) work: usize,
}

impl<'a> Planner<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let model = Model::new(problem);
        Self { state: State::new(&model), model, cells: Cells::default(), packer: Packer::default(), work: 0 }
    }

    /// Finds nodes for the pending pods.
    pub fn provision(&mut self) -> Plan {
        let problem = self.model.problem;
        let pending = problem.groups.iter().map(|group| group.pending).enumerate().filter(|(_, count)| *count > 0);
        self.solve(&[], &pending.collect(), &problem.promised, Effort::FULL)
    }

    /// Finds other nodes for the pods of these, whatever that costs. It is possible if nothing is left unplaced.
    pub fn replace(&mut self, nodes: &[usize]) -> Plan {
        self.replace_with(nodes, Effort::FULL)
    }

    pub(crate) fn replace_with(&mut self, nodes: &[usize], effort: Effort) -> Plan {
        let pods = nodes.iter().flat_map(|node| self.model.problem.movable_on(*node)).collect();
        self.solve(nodes, &sum_by_key(pods).into_iter().collect(), &[], effort)
    }

    fn solve(
        &mut self,
        removed: &[usize],
        wanted: &BTreeMap<usize, usize>,
        promised: &[Placement],
        effort: Effort,
    ) -> Plan {
        let problem = self.model.problem;
        let is_workload = |group: usize| problem.groups[group].role == Role::Workload;
        let mut nodes = (0..problem.nodes.len()).filter(|node| problem.nodes[*node].state != NodeState::Gone);
        let is_busy = nodes.any(|node| problem.has_workloads_on(node) && !removed.contains(&node));
        let (workloads, addons): (BTreeMap<_, _>, BTreeMap<_, _>) =
            wanted.iter().partition(|(group, _)| is_workload(**group));

        let places_work = |plan: &Plan| {
            let left_out: usize = plan.unplaced.iter().filter(|one| is_workload(one.group)).map(|one| one.count).sum();
            left_out < workloads.values().sum()
        };
        if is_busy || !workloads.is_empty() {
            let plan = self.run(removed, effort, true, |run| run.plan(wanted, promised));
            if is_busy || places_work(&plan) || addons.is_empty() {
                return plan;
            }
        }
        let idle = self.run(removed, effort, false, |run| {
            let plan = run.plan(&addons, promised);
            Plan { unplaced: run.explain_idle(&workloads), ..plan }
        });
        if idle.placed.is_empty() || idle.unplaced.is_empty() {
            return idle;
        }
        // Add-ons that make do with the nodes that are there may no longer be in the way.
        Some(self.run(removed, effort, true, |run| run.plan(wanted, &idle.placed))).filter(places_work).unwrap_or(idle)
    }

    fn run(&mut self, removed: &[usize], effort: Effort, may_buy: bool, plan: impl FnOnce(&mut Run) -> Plan) -> Plan {
        let mut state = self.state.clone();
        removed.iter().for_each(|node| state.remove(&self.model, *node));
        let (watched, absent, assumed, daemons_to_come) = Default::default();
        let (model, cells, packer, work) = (&mut self.model, &mut self.cells, &mut self.packer, state.bins.len() * 20);
        let mut run =
            Run { model, cells, packer, effort, may_buy, state, work, watched, absent, assumed, daemons_to_come };
        let plan = plan(&mut run);
        self.work += run.work + std::mem::take(&mut self.packer.work);
        Plan { removed: removed.to_vec(), ..plan }
    }
}
