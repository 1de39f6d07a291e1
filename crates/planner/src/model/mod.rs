//! A problem as numbers and bit sets.
//!
//! Amounts are whole numbers held in `f64`, which is exact at these sizes and quick to divide.

mod counters;
mod min_values;
mod rules;
mod sites;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::counters::{Counters, Need, Tallies, Tally, Touch, UNBOUNDED};
pub use self::rules::Rules;
pub use self::sites::{Mask, Site, Sites};
use crate::{Problem, Resources, Role};

/// The most that a node counts as having of anything. A larger request fits nowhere.
const LARGEST_AMOUNT: i64 = 1 << 52;
/// The most kinds of resource that are planned for. A pod that requests a rarer one fits nowhere.
const MOST_RESOURCES: usize = 32;

pub struct Model<'a> {
    pub problem: &'a Problem,
    pub sites: Sites<'a>,
    pub counters: Counters<'a>,
    pub resources: Vec<&'a str>,
    /// Of each group.
    pub rules: Vec<Rules>,
    /// For each site in turn, what it has of each resource beside its fixtures.
    room: Vec<f64>,
    /// The distinct things that daemons do to the counters of a new node, and which of them each shape gets.
    furnishings: (IndexSet<Tallies, FxBuildHasher>, Vec<usize>),
    /// Each resource of each limit.
    pub gauges: Vec<(usize, &'a str)>,
    /// Those of the shapes, highest first.
    pub weights: Vec<i32>,
    /// The counters that some pod caps for those that come after it.
    pub guarded: FixedBitSet,
    pools: min_values::Pools<'a>,
    flexible: FxHashMap<Mask, Mask>,
}

impl<'a> Model<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let (mut sites, mut counters) = (Sites::new(problem), Counters::default());
        let resources = planned_resources(problem, &sites);
        let size = |requests: &Resources| resources.iter().map(|name| amount(requests, name, i64::MAX)).collect();
        let sizes: Vec<Vec<f64>> = problem.groups.iter().map(|group| size(&group.demand.requests)).collect();
        let daemons = daemon_masks(problem, &mut sites);
        let room = rooms(problem, &sites, &resources, &sizes, &daemons);

        let mut runs = vec![false; problem.groups.len()];
        let running = problem.nodes.iter().flat_map(|node| &node.pods).map(|(group, _)| group);
        running.chain(&problem.daemons).for_each(|group| runs[*group] = true);
        let mut compiler = rules::Compiler { problem, sites: &mut sites, counters: &mut counters };
        let (mut rules, mut taking_part) = (Vec::new(), Vec::new());
        for (index, (group, size)) in problem.groups.iter().zip(sizes).enumerate() {
            let is_unknown = |(name, wanted): (&String, &i64)| *wanted > 0 && !resources.contains(&name.as_str());
            let mask =
                if group.demand.requests.iter().any(is_unknown) { Mask::NONE } else { compiler.mask(&group.demand) };
            let holds_it = |site: Site| fits(&size, &room[site * size.len()..]);
            // Pods that fit nowhere get no rules, or those would change how the others are sorted and placed.
            if runs[index] || compiler.sites.members(mask).rev().any(holds_it) {
                taking_part.push(index);
                rules.push(compiler.compile(&group.demand, size, mask));
            } else {
                let (presence, conditions, wishes) = Default::default();
                rules.push(Rules { size, mask: Mask::NONE, presence, conditions, wishes });
            }
        }
        for group in taking_part {
            let counted = counters.counting(&problem.groups[group].demand, &problem.namespaces);
            let added = counted.into_iter().map(|counter| Touch { adds: 1, ..Touch::on(counter) });
            rules[group].presence = Touch::merge(added.chain(std::mem::take(&mut rules[group].presence)));
        }
        let limits = problem.limits.iter().enumerate();
        let gauges = limits.flat_map(|(limit, left)| left.keys().map(move |name| (limit, name.as_str()))).collect();
        let weights: BTreeSet<i32> = problem.shapes.iter().map(|shape| shape.weight).collect();
        let weights = weights.into_iter().rev().collect();
        let caps = rules.iter().flat_map(|rules| &rules.presence).filter(|touch| touch.lasting_cap != UNBOUNDED);
        let guarded = caps.map(|touch| touch.counter).collect();
        let (pools, (furnishings, flexible)) = (min_values::pools(&mut sites), Default::default());
        let mut model = Self {
            problem,
            sites,
            counters,
            resources,
            rules,
            room,
            furnishings,
            gauges,
            weights,
            guarded,
            pools,
            flexible,
        };
        model.furnish(&daemons);
        model
    }

    fn furnish(&mut self, daemons: &[(usize, Mask)]) {
        for site in 0..self.sites.shape_count() {
            let present = daemons.iter().filter(|(_, mask)| self.sites.contains(*mask, site));
            let counts_here =
                |touch: &&Touch| self.is_by_node(touch.counter) || self.domain_of(touch.counter, site).is_some();
            let mut tallies = Tallies::default();
            for touch in present.flat_map(|(group, _)| &self.rules[*group].presence).filter(counts_here) {
                tallies.take(touch, 1);
            }
            self.furnishings.1.push(self.furnishings.0.insert_full(tallies).0);
        }
    }

    pub fn room(&self, site: Site) -> &[f64] {
        &self.room[site * self.resources.len()..][..self.resources.len()]
    }

    /// The counters of a new node of this shape.
    pub fn furnishing(&self, shape: Site) -> &Tallies {
        &self.furnishings.0[self.furnishings.1[shape]]
    }

    /// Whether a daemon has to do with the counter.
    pub fn is_furnished(&self, counter: usize) -> bool {
        self.furnishings.0.iter().any(|tallies| tallies.get(counter) != Tally::EMPTY)
    }

    /// The shapes whose furnishing is `wanted`, and `with_nodes` every node too.
    pub fn select_shapes(&mut self, wanted: impl Fn(&Tallies) -> bool, with_nodes: bool) -> Mask {
        let verdicts: Vec<bool> = self.furnishings.0.iter().map(wanted).collect();
        self.sites.select(|site| self.furnishings.1.get(site).map_or(with_nodes, |furnishing| verdicts[*furnishing]))
    }

    pub fn is_by_node(&self, counter: usize) -> bool {
        self.counters.divisions[counter].is_none()
    }

    pub fn domain_of(&self, counter: usize, site: Site) -> Option<usize> {
        self.counters.divisions[counter].as_ref()?.domain_of(&self.sites, site)
    }

    /// Whether pods there are among the counter's pods anywhere, which they can be without being in a domain.
    pub fn is_counted(&self, counter: usize, site: Site) -> bool {
        self.counters.divisions[counter].as_ref().is_none_or(|division| self.sites.contains(division.eligible, site))
    }

    /// What one such machine takes from each gauge.
    pub fn charges(&self, site: Site) -> impl Iterator<Item = (usize, f64)> {
        let shape = self.sites.shape(site);
        let own = self.gauges.iter().enumerate().filter(|(_, (limit, _))| shape.limits.contains(limit));
        own.map(|(gauge, (_, name))| (gauge, amount(&shape.charge, name, i64::MAX))).filter(|(_, cost)| *cost > 0.0)
    }

    /// A gauge that has too little left for one such machine.
    pub fn exceeded(&self, site: Site, left: &[f64]) -> Option<usize> {
        self.charges(site).find(|(gauge, cost)| *cost > left[*gauge]).map(|(gauge, _)| gauge)
    }
}

/// Each daemon's group, and where it runs.
fn daemon_masks<'a>(problem: &'a Problem, sites: &mut Sites<'a>) -> Vec<(usize, Mask)> {
    let daemon = |group: &usize| {
        let demand = &problem.groups[*group].demand;
        let (meeting, tolerated) = (sites.meeting_any(&demand.node_terms), sites.tolerated(&demand.tolerations, false));
        (*group, sites.both(meeting, tolerated))
    };
    problem.daemons.iter().map(daemon).collect()
}

/// Takes the daemons off each shape, and the fixtures off each node.
fn rooms(problem: &Problem, sites: &Sites, names: &[&str], sizes: &[Vec<f64>], daemons: &[(usize, Mask)]) -> Vec<f64> {
    let mut rooms = Vec::new();
    for site in 0..sites.count() {
        rooms.extend(names.iter().map(|name| amount(&sites.shape(site).allocatable, name, LARGEST_AMOUNT)));
        let room = &mut rooms[site * names.len()..];
        if let Some(node) = site.checked_sub(sites.shape_count()) {
            let pods = problem.nodes[node].pods.iter();
            let fixtures = pods.filter(|(group, _)| problem.groups[*group].role == Role::Fixture);
            fixtures.for_each(|(group, count)| subtract(room, &sizes[*group], *count));
            continue;
        }
        for (group, _) in daemons.iter().filter(|(_, mask)| sites.contains(*mask, site)) {
            // A machine that cannot even hold its daemons is of no use.
            if !fits(&sizes[*group], room) {
                room.fill(0.0);
            }
            subtract(room, &sizes[*group], 1);
        }
    }
    rooms
}

fn amount(resources: &Resources, name: &str, most: i64) -> f64 {
    resources.get(name).map_or(0, |amount| (*amount).clamp(0, most)) as f64
}

/// Those that are both requested and offered, by name.
fn planned_resources<'a>(problem: &'a Problem, sites: &Sites<'a>) -> Vec<&'a str> {
    let mut requested = BTreeMap::<&str, usize>::new();
    for (name, _) in problem.groups.iter().flat_map(|group| &group.demand.requests).filter(|(_, wanted)| **wanted > 0) {
        *requested.entry(name).or_default() += 1;
    }
    let mut sizes: Vec<&Arc<Resources>> = (0..sites.count()).map(|site| &sites.shape(site).allocatable).collect();
    sizes.dedup_by(|a, b| Arc::ptr_eq(a, b));
    let offered: BTreeSet<&str> = sizes.into_iter().flat_map(|size| size.keys()).map(String::as_str).collect();
    let mut names: Vec<&str> = requested.keys().copied().filter(|name| offered.contains(name)).collect();
    names.sort_by_key(|name| std::cmp::Reverse(requested[name]));
    names.truncate(MOST_RESOURCES);
    names.sort_unstable();
    names
}

pub fn fits(size: &[f64], free: &[f64]) -> bool {
    size.iter().zip(free).all(|(wanted, free)| wanted <= free)
}

/// How many times `size` goes into `free`.
pub fn copies(size: &[f64], free: &[f64]) -> usize {
    let whole = |(wanted, free): (&f64, &f64)| (*free as u64).checked_div(*wanted as u64);
    size.iter().zip(free).filter_map(whole).min().map_or(usize::MAX, |copies| copies as usize)
}

/// Stops at nothing left: the scheduler minds only the resources that a pod requests.
pub fn subtract(free: &mut [f64], size: &[f64], count: usize) {
    free.iter_mut().zip(size).for_each(|(free, wanted)| *free = (*free - wanted * count as f64).max(0.0));
}
