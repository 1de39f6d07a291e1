//! The nodes and counters as they stand while a plan is made.

use super::Item;
use crate::model::{Model, Need, Site, Tallies, Touch, UNBOUNDED, copies, fits, subtract};
use crate::{NodeState, Pods, Role};

#[derive(Clone)]
pub struct State {
    /// The problem's nodes, and then those that are to be launched.
    pub bins: Vec<Bin>,
    pub domains: Vec<Domain>,
    /// For each counter, its pods anywhere.
    pub totals: Vec<u32>,
    /// Of each gauge.
    pub left: Vec<f64>,
}

#[derive(Clone)]
pub struct Bin {
    pub site: Site,
    pub state: NodeState,
    pub free: Vec<f64>,
    pub tallies: Tallies,
    /// What this plan puts there.
    pub planned: Pods,
}

#[derive(Clone, Copy, Default)]
pub struct Domain {
    pub count: u32,
    /// How many pods there let no more counted pods in.
    pub guards: u32,
}

impl Bin {
    pub fn empty(model: &Model, site: Site, state: NodeState, tallies: Tallies) -> Self {
        Self { site, state, free: model.room(site).to_vec(), tallies, planned: Vec::new() }
    }

    /// For how many of the item it has room, if the item is in its mask.
    pub fn room(&self, item: &Item) -> usize {
        let has_company = |touch: &Touch| touch.need == Need::None || self.tallies.get(touch.counter).count > 0;
        if self.state == NodeState::Open && fits(&item.size, &self.free) && item.by_node.iter().all(has_company) {
            copies(&item.size, &self.free).min(self.tallies.room(&item.by_node))
        } else {
            0
        }
    }
}

impl State {
    pub fn new(model: &Model) -> Self {
        let problem = model.problem;
        let mut state = Self {
            bins: Vec::new(),
            domains: vec![Domain::default(); model.counters.domain_count],
            totals: vec![0; model.counters.count()],
            left: model.gauges.iter().map(|(limit, name)| problem.limits[*limit][*name] as f64).collect(),
        };
        for (index, node) in problem.nodes.iter().enumerate() {
            let mut bin = Bin::empty(model, model.sites.of_node(index), node.state, Tallies::default());
            for (group, count) in &node.pods {
                let rules = &model.rules[*group];
                if problem.groups[*group].role != Role::Fixture {
                    subtract(&mut bin.free, &rules.size, *count);
                }
                let by_node = rules.presence.iter().filter(|touch| model.is_by_node(touch.counter));
                by_node.for_each(|touch| bin.tallies.take(touch, *count));
                state.count(model, &rules.presence, bin.site, *count as i32);
            }
            state.bins.push(bin);
        }
        state
    }

    /// Takes a node away with all its pods.
    pub fn remove(&mut self, model: &Model, node: usize) {
        let site = model.sites.of_node(node);
        self.bins[node].state = NodeState::Gone;
        model.charges(site).for_each(|(gauge, cost)| self.left[gauge] += cost);
        for (group, count) in &model.problem.nodes[node].pods {
            self.count(model, &model.rules[*group].presence, site, -(*count as i32));
        }
    }

    /// Puts items on a node. Their domains are counted apart, since those are chosen first.
    pub fn put(&mut self, bin: usize, item: &Item, count: usize) {
        let bin = &mut self.bins[bin];
        subtract(&mut bin.free, &item.size, count);
        for touch in &item.by_node {
            bin.tallies.take(touch, count);
            self.totals[touch.counter] += touch.adds * count as u32;
        }
        for member in &item.members {
            match bin.planned.last_mut().filter(|(group, _)| *group == member.group) {
                Some((_, planned)) => *planned += member.pods * count,
                None => bin.planned.push((member.group, member.pods * count)),
            }
        }
    }

    /// Counts pods in the domains of a site, or with a negative number takes them off.
    pub fn count(&mut self, model: &Model, touches: &[Touch], site: Site, pods: i32) {
        for touch in touches {
            let added = touch.adds as i32 * pods;
            self.totals[touch.counter] = self.totals[touch.counter].saturating_add_signed(added);
            if let Some(domain) = model.domain_of(touch.counter, site).map(|domain| &mut self.domains[domain]) {
                domain.count = domain.count.saturating_add_signed(added);
                if touch.lasting_cap != UNBOUNDED {
                    domain.guards = domain.guards.saturating_add_signed(pods);
                }
            }
        }
    }
}
