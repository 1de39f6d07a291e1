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
    fn empty(model: &Model, site: Site, state: NodeState, tallies: Tallies) -> Self {
        Self { site, state, free: model.room(site).to_vec(), tallies, planned: Vec::new() }
    }

    pub fn launched(model: &Model, shape: Site) -> Self {
        Self::empty(model, shape, NodeState::Open, model.furnishing(shape).clone())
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
            state.bins.push(Bin::empty(model, model.sites.of_node(index), node.state, Tallies::default()));
            for (group, count) in &node.pods {
                if problem.groups[*group].role != Role::Fixture {
                    subtract(&mut state.bins[index].free, &model.rules[*group].size, *count);
                }
                state.run(model, index, *group, *count);
            }
        }
        state
    }

    /// As it will be once the pods that were planned since `start` run, and what they asked of the scheduler is past.
    pub fn settle(&mut self, model: &Model, start: &Self) {
        self.domains.clone_from(&start.domains);
        self.totals.clone_from(&start.totals);
        for index in 0..self.bins.len() {
            let (site, planned) = (self.bins[index].site, std::mem::take(&mut self.bins[index].planned));
            if let Some(before) = start.bins.get(index) {
                self.bins[index].tallies.clone_from(&before.tallies);
            } else {
                self.bins[index].tallies.clone_from(model.furnishing(site));
                for (counter, tally) in &model.furnishing(site).0 {
                    self.count(
                        model,
                        &[Touch { adds: tally.count, lasting_cap: tally.cap, ..Touch::on(*counter) }],
                        site,
                        1,
                    );
                }
            }
            planned.iter().for_each(|(group, count)| self.run(model, index, *group, *count));
            self.bins[index].planned = planned;
        }
    }

    /// Counts pods that are running on a node.
    fn run(&mut self, model: &Model, bin: usize, group: usize, count: usize) {
        let presence = &model.rules[group].presence;
        let by_node = presence.iter().filter(|touch| model.is_by_node(touch.counter));
        by_node.for_each(|touch| self.bins[bin].tallies.take(touch, count));
        self.count(model, presence, self.bins[bin].site, count as i32);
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

    /// Puts items on a node. Domains and totals are counted apart, since the domains are chosen first.
    pub fn put(&mut self, bin: usize, item: &Item, count: usize) {
        let bin = &mut self.bins[bin];
        subtract(&mut bin.free, &item.size, count);
        item.by_node.iter().for_each(|touch| bin.tallies.take(touch, count));
        for member in &item.members {
            match bin.planned.last_mut().filter(|(group, _)| *group == member.group) {
                Some((_, planned)) => *planned += member.pods * count,
                None => bin.planned.push((member.group, member.pods * count)),
            }
        }
    }

    /// Counts pods in the domains of a site, or with a negative number takes them off.
    pub fn count(&mut self, model: &Model, touches: &[Touch], site: Site, pods: i32) {
        for touch in touches.iter().filter(|touch| model.is_counted(touch.counter, site)) {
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
