//! How little the pods that run could cost at best.

use crate::pack;
use crate::place::Item;
use crate::{NodeState, Planner, Problem, sum_by_key};

/// No choice of nodes that keeps the `fixed` ones holds the problem's running pods for less.
///
/// It lets pods and machines be split, and minds requests, selectors, taints and daemons. It leaves out limits and the
/// rules between pods, so it is further from the best plan where those call for more nodes.
pub fn lower_bound(problem: &Problem, is_fixed: impl Fn(usize) -> bool) -> f64 {
    let planner = Planner::new(problem);
    let present = (0..problem.nodes.len()).filter(|node| problem.nodes[*node].state != NodeState::Gone);
    let (fixed, loose): (Vec<usize>, Vec<usize>) = present.partition(|node| is_fixed(*node));
    let valued = planner.value_pods_on(&loose);
    let spare = planner.spare_worth(&valued, fixed.iter().copied());
    let worth: f64 = valued.iter().map(|(_, count, value)| value * *count as f64).sum();
    let kept: f64 = fixed.iter().map(|node| problem.nodes[*node].shape.price).sum();
    (kept + (worth - spare).max(0.0)).min(problem.cost())
}

impl Planner<'_> {
    /// Each group that has movable pods on these nodes, in order, with their number and what one of them is worth.
    pub(crate) fn value_pods_on(&self, nodes: &[usize]) -> Vec<(usize, usize, f64)> {
        let model = &self.model;
        let pods = sum_by_key(nodes.iter().flat_map(|node| model.problem.movable_on(*node)).collect());
        let item = |(group, count): &(usize, usize)| {
            Item::of_size(model.rules[*group].size.clone(), model.rules[*group].mask, *count)
        };
        let sites = (0..model.sites.shape_count()).chain(nodes.iter().map(|node| model.sites.of_node(*node)));
        let values = pack::values(model, &pods.iter().map(item).collect::<Vec<_>>(), sites.collect());
        pods.into_iter().zip(values).map(|((group, count), value)| (group, count, value)).collect()
    }

    /// How much of the valued pods' worth could, at most, live for nothing in the free room of these nodes.
    pub(crate) fn spare_worth(&self, valued: &[(usize, usize, f64)], nodes: impl Iterator<Item = usize>) -> f64 {
        let most_for_each = |resource: usize| {
            let paying = valued.iter().filter(|(.., value)| *value > 0.0);
            paying.map(|(group, _, value)| value / self.model.rules[*group].size[resource]).fold(0.0, f64::max)
        };
        let rates: Vec<f64> = (0..self.model.resources.len()).map(most_for_each).collect();
        let spare = |node: usize| {
            let worths = self.state.bins[node].free.iter().zip(&rates).map(|(free, rate)| free * rate);
            worths.fold(f64::INFINITY, f64::min)
        };
        nodes.filter(|node| self.model.problem.nodes[*node].state == NodeState::Open).map(spare).sum()
    }
}
