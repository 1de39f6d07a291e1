//! Makes one plan, in two stages. First each pod gets a node that is there, or the domains in which it may have a new
//! one, in an order that kube-scheduler could follow. What then ties pods together lies within a node, and the packer
//! is free to look for the cheapest machines.

mod bundle;
mod buy;
mod course;
mod explain;
mod item;
mod promises;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use self::course::Cells;
pub use self::explain::Reason;
pub use self::item::Item;
pub use self::state::State;
use crate::model::{Model, Tally, UNBOUNDED};
use crate::pack::{Effort, Packer};
use crate::{Launch, Placement, Plan, Unplaced, sum_by_key};

/// After so many tries at fitting linked pods within the limits, their number is halved each time.
const GENTLE_TRIES: usize = 6;

pub struct Run<'a, 'p> {
    pub model: &'p mut Model<'a>,
    pub cells: &'p mut Cells<'a>,
    pub packer: &'p mut Packer,
    pub effort: Effort,
    pub may_buy: bool,
    pub state: State,
    pub work: usize,
    /// The domain counters that some rule looks at, each with the smallest skew that is asked of it.
    pub watched: FxHashMap<usize, u32>,
    /// Counters and domains that spreads rely on having no node.
    pub absent: BTreeSet<(usize, usize)>,
    /// Those that turned out to get one.
    pub assumed: BTreeSet<(usize, usize)>,
    /// The domains in which a new node's daemons turned out to be at odds with other pods.
    pub daemons_to_come: BTreeMap<usize, Tally>,
}

impl Run<'_, '_> {
    pub fn plan(&mut self, wanted: &BTreeMap<usize, usize>, promised: &[Placement]) -> Plan {
        self.watch(wanted);
        let (start, existing) = (self.state.clone(), self.state.bins.len());
        loop {
            self.keep_promises(promised, wanted, &start);
            self.place_in_rounds(wanted, &start);
            let (absent, launched) = (std::mem::take(&mut self.absent), &self.state.bins[existing..]);
            let is_opened = |(counter, domain): &(usize, usize)| {
                launched.iter().any(|bin| self.model.domain_of(*counter, bin.site) == Some(*domain))
            };
            let (known, opened): (usize, Vec<_>) = (self.assumed.len(), absent.into_iter().filter(is_opened).collect());
            self.assumed.extend(opened);
            if !self.finds_daemons_at_odds(existing) && self.assumed.len() == known {
                return self.write_down(wanted, existing);
            }
            self.state.clone_from(&start);
        }
    }

    /// Says why workloads have no place, in a cluster in which nothing is bought because none has.
    pub fn explain_idle(&mut self, workloads: &BTreeMap<usize, usize>) -> Vec<Unplaced> {
        self.may_buy = true;
        self.watch(workloads);
        let unplaced = |(group, count): (&usize, &usize)| {
            // The scheduler would put the add-ons first, so a node with room for only the workloads is of no use.
            let reason = Some(self.explain(*group)).filter(|reason| *reason != Reason::AfterOthers);
            Unplaced { group: *group, count: *count, reason: reason.unwrap_or(Reason::NoRoomForAddons) }
        };
        workloads.iter().map(unplaced).collect()
    }

    /// Domains are chosen before machines, and so before it is known which daemons will be in them.
    fn finds_daemons_at_odds(&mut self, existing: usize) -> bool {
        let (model, known) = (&*self.model, self.daemons_to_come.len());
        let mut arriving = BTreeMap::new();
        for site in self.state.bins[existing..].iter().map(|bin| bin.site) {
            let tallies = model.furnishing(site).0.iter();
            arriving.extend(tallies.filter_map(|(counter, tally)| Some((model.domain_of(*counter, site)?, *tally))));
        }
        for bin in self.state.bins.iter().take_while(|_| !arriving.is_empty()) {
            let touches = bin.planned.iter().flat_map(|(group, _)| &model.rules[*group].presence);
            self.daemons_to_come.extend(touches.filter_map(|touch| {
                let (domain, daemons) = arriving.get_key_value(&model.domain_of(touch.counter, bin.site)?)?;
                (!daemons.admits(touch.adds, touch.cap)).then_some((*domain, *daemons))
            }));
        }
        self.daemons_to_come.len() > known
    }

    /// Pods that have been placed can be the company that others lacked, or even out their spread.
    fn place_in_rounds(&mut self, wanted: &BTreeMap<usize, usize>, start: &State) {
        let mut waiting = self.still_waiting(wanted);
        for round in 0.. {
            let items = waiting.iter().map(|(group, count)| self.item(*group, 0, *count)).collect();
            if self.place(items) && self.still_waiting(wanted) == waiting {
                // Groups can push each other over a limit until none is left, although one alone would get a node.
                for (group, count) in &waiting {
                    let item = self.item(*group, 0, *count);
                    self.place(vec![item]);
                }
            }
            let before = std::mem::replace(&mut waiting, self.still_waiting(wanted));
            if waiting.is_empty() {
                return;
            }
            self.state.settle(self.model, start);
            // Promises that were kept before the first round may have held it back.
            if waiting == before && (round > 0 || waiting == *wanted) {
                return;
            }
        }
    }

    /// Says whether the limits got in the way.
    fn place(&mut self, mut items: Vec<Item>) -> bool {
        let mut has_met_limits = false;
        while !items.is_empty() {
            let over_limits = self.place_within_limits(items);
            has_met_limits |= !over_limits.is_empty();
            items = self.ease(over_limits);
        }
        has_met_limits
    }

    fn still_waiting(&self, wanted: &BTreeMap<usize, usize>) -> BTreeMap<usize, usize> {
        let placed = planned(&self.state);
        let left = wanted.iter().map(|(group, count)| (*group, count - placed.get(group).unwrap_or(&0)));
        left.filter(|(_, count)| *count > 0).collect()
    }

    fn watch(&mut self, wanted: &BTreeMap<usize, usize>) {
        let own = wanted.keys().map(|group| &self.model.rules[*group]).flat_map(|rules| {
            let wished = rules.wishes.iter().filter_map(|wish| wish.touch.as_ref());
            rules.presence.iter().chain(&rules.conditions).chain(wished)
        });
        for touch in own.filter(|touch| touch.asks_something() || self.model.guarded.contains(touch.counter)) {
            let skew = self.watched.entry(touch.counter).or_insert(UNBOUNDED);
            *skew = touch.skew.min(*skew);
        }
    }

    /// Returns the items that the limits leave out. Others may have been placed on the strength of such an item's
    /// domain, and are then placed again without it.
    fn place_within_limits(&mut self, mut items: Vec<Item>) -> Vec<Item> {
        let is_linked = |item: &Item| !item.by_domain.is_empty();
        let start = (!self.state.left.is_empty() && items.iter().any(is_linked)).then(|| self.state.clone());
        let mut left_out = Vec::new();
        for tries in 0.. {
            let to_buy = self.assign_all(items.clone());
            let unbought = self.buy(to_buy);
            let Some(start) = start.as_ref().filter(|_| unbought.iter().any(is_linked)) else {
                left_out.extend(unbought);
                break;
            };
            let members = unbought.iter().filter(|item| is_linked(item)).flat_map(|item| &item.members);
            let cut: BTreeSet<usize> = members.map(|member| member.group).collect();
            let (now, before) = (planned(&self.state), planned(start));
            for item in items.iter_mut().filter(|item| cut.contains(&item.members[0].group)) {
                let placed_of = |all: &BTreeMap<usize, usize>| all.get(&item.members[0].group).copied().unwrap_or(0);
                let placed = (placed_of(&now) - placed_of(&before)).min(item.count - 1);
                let kept = if tries < GENTLE_TRIES { placed } else { placed / 2 };
                left_out.push(Item { count: item.count - kept, ..item.clone() });
                item.count = kept;
            }
            items.retain(|item| item.count > 0);
            self.state.clone_from(start);
        }
        left_out
    }

    /// Returns the items that need new nodes, each narrowed to its domains.
    fn assign_all(&mut self, mut items: Vec<Item>) -> Vec<Item> {
        let mut to_buy = Vec::new();
        while !items.is_empty() {
            for item in &mut items {
                if self.wants_company(item) {
                    self.assign(item, false);
                }
            }
            self.bundle(&mut items);
            items.sort_by(Item::by_turn);
            let waiting = |items: &[Item]| items.iter().map(|item| item.count).sum::<usize>();
            let before = waiting(&items);
            items.iter_mut().for_each(|item| to_buy.extend(self.assign(item, true)));
            items.retain(|item| item.count > 0);
            if waiting(&items) == before {
                items = self.ease(items);
            }
        }
        to_buy
    }

    fn write_down(&mut self, wanted: &BTreeMap<usize, usize>, existing: usize) -> Plan {
        let mut plan = Plan::default();
        for (node, bin) in self.state.bins.iter().enumerate().filter(|(_, bin)| !bin.planned.is_empty()) {
            let pods = sum_by_key(bin.planned.clone());
            if node < existing {
                plan.placed.extend(pods.into_iter().map(|(group, count)| Placement { group, node, count }));
            } else {
                plan.launches.push(Launch { shape: self.model.sites.shape_index(bin.site), pods });
            }
        }
        for (group, count) in self.still_waiting(wanted) {
            plan.unplaced.push(Unplaced { group, count, reason: self.explain(group) });
        }
        plan
    }
}

/// How many pods of each group have been given a node.
fn planned(state: &State) -> BTreeMap<usize, usize> {
    sum_by_key(state.bins.iter().flat_map(|bin| bin.planned.iter().copied()).collect()).into_iter().collect()
}
