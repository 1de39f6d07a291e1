//! Every rule between pods, from a host port to a spread, as a bound on a count of pods in one place.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::sites::{Column, Mask, Site, Sites};
use crate::{Demand, Labels, PodSelector, Test, Topology};

pub const UNBOUNDED: u32 = u32::MAX;

/// Which pods are counted.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counted<'a> {
    /// Those that match all the selectors.
    Matching(Vec<&'a PodSelector>),
    /// Those that use a port: on one address, or with `None` on any.
    Port(&'a str, i32, Option<&'a str>),
}

/// How the sites fall into domains.
#[derive(Clone)]
pub struct Division<'a> {
    pub key: &'a str,
    pub column: Rc<Column<'a>>,
    /// Pods on other sites are not counted.
    pub eligible: Mask,
    /// Where its domains start in a table of all.
    pub offset: usize,
}

impl Division<'_> {
    pub fn domain_of(&self, sites: &Sites, site: Site) -> Option<usize> {
        let value = self.column.of_site[site].filter(|_| sites.contains(self.eligible, site))?;
        Some(self.offset + value as usize)
    }
}

#[derive(Default)]
pub struct Counters<'a> {
    known: IndexSet<(Counted<'a>, &'a Topology, Mask), FxBuildHasher>,
    /// `None` for a counter that counts by node.
    pub divisions: Vec<Option<Division<'a>>>,
    pub domain_count: usize,
    /// Counters by a label that their pods must have, so that a pod is not tried against all.
    by_label: FxHashMap<(&'a str, &'a str), Vec<usize>>,
    unindexed: Vec<usize>,
}

impl<'a> Counters<'a> {
    pub fn number(&mut self, sites: &mut Sites<'a>, counted: Counted<'a>, by: &'a Topology, eligible: Mask) -> usize {
        let eligible = if *by == Topology::Node { Mask::ALL } else { eligible };
        let (counter, is_new) = self.known.insert_full((counted, by, eligible));
        if !is_new {
            return counter;
        }
        self.divisions.push(match by {
            Topology::Node => None,
            Topology::Label(key) => {
                let division = Division { key, column: sites.column(key), eligible, offset: self.domain_count };
                self.domain_count += division.column.values.len();
                Some(division)
            }
        });
        if let Counted::Matching(selectors) = &self.known[counter].0 {
            let lists = selectors.iter().flat_map(|selector| &selector.labels).filter_map(|one| match &one.test {
                Test::In(values) => Some((one.key.as_str(), values)),
                _ => None,
            });
            let crowd = |(key, values): &(&str, &Vec<String>)| -> usize {
                values.iter().map(|value| self.by_label.get(&(*key, value.as_str())).map_or(0, Vec::len)).sum()
            };
            match lists.min_by_key(crowd) {
                Some((key, values)) => {
                    values.iter().for_each(|value| self.by_label.entry((key, value)).or_default().push(counter));
                }
                None => self.unindexed.push(counter),
            }
        }
        counter
    }

    pub fn count(&self) -> usize {
        self.divisions.len()
    }

    pub fn topology(&self, counter: usize) -> &'a Topology {
        self.known[counter].1
    }

    /// The counters whose selectors a pod matches, in order.
    pub fn counting(&self, demand: &'a Demand, namespaces: &BTreeMap<String, Labels>) -> Vec<usize> {
        let indexed =
            demand.labels.iter().filter_map(|(key, value)| self.by_label.get(&(key.as_str(), value.as_str())));
        let counts = |counter: &usize| match &self.known[*counter].0 {
            Counted::Matching(selectors) => selectors.iter().all(|selector| selects(selector, demand, namespaces)),
            Counted::Port(..) => false,
        };
        let mut found: Vec<usize> = indexed.flatten().chain(&self.unindexed).copied().filter(counts).collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}

pub fn selects(selector: &PodSelector, demand: &Demand, namespaces: &BTreeMap<String, Labels>) -> bool {
    let by_labels = || {
        let (none, wanted) = (Labels::new(), selector.namespace_labels.as_ref());
        let labels = namespaces.get(&demand.namespace).unwrap_or(&none);
        wanted.is_some_and(|wanted| wanted.iter().all(|requirement| requirement.is_met_by(labels)))
    };
    (selector.namespaces.contains(&demand.namespace) || by_labels())
        && selector.labels.iter().all(|requirement| requirement.is_met_by(&demand.labels))
}

/// What a pod adds to one counter, and what it asks of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Touch {
    pub counter: usize,
    pub adds: u32,
    /// The most that the count may be, with the pod itself.
    pub cap: u32,
    /// The cap that pods which are planned after it must keep too.
    pub lasting_cap: u32,
    /// How far the count may be above that of the emptiest domain.
    pub skew: u32,
    pub min_domains: u32,
    pub need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Need {
    None,
    /// A counted pod must be there already, unless there is none anywhere.
    CompanyUnlessFirst,
    Company,
}

impl Touch {
    pub fn on(counter: usize) -> Self {
        let (cap, lasting_cap, skew) = (UNBOUNDED, UNBOUNDED, UNBOUNDED);
        Self { counter, adds: 0, cap, lasting_cap, skew, min_domains: 0, need: Need::None }
    }

    pub fn asks_something(&self) -> bool {
        self.cap != UNBOUNDED || self.skew != UNBOUNDED || self.need != Need::None
    }

    /// One for each counter, in order.
    pub fn merge(touches: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all: Vec<Self> = touches.into_iter().collect();
        all.sort_by_key(|touch| touch.counter);
        all.dedup_by(|next, kept| {
            let is_same = next.counter == kept.counter;
            if is_same {
                kept.adds += next.adds;
                kept.cap = kept.cap.min(next.cap);
                kept.lasting_cap = kept.lasting_cap.min(next.lasting_cap);
                kept.skew = kept.skew.min(next.skew);
                kept.min_domains = kept.min_domains.max(next.min_domains);
                kept.need = kept.need.max(next.need);
            }
            is_same
        });
        all
    }
}

/// One counter on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tally {
    pub count: u32,
    pub cap: u32,
}

impl Tally {
    pub const EMPTY: Self = Self { count: 0, cap: UNBOUNDED };

    pub fn admits(self, adds: u32, cap: u32) -> bool {
        self.count + adds <= if adds > 0 { cap.min(self.cap) } else { cap }
    }

    /// How many more pods there is room for that each add `adds` and bring their own `cap`.
    pub fn room(self, adds: u32, cap: u32) -> usize {
        match cap.min(self.cap).saturating_sub(self.count).checked_div(adds) {
            Some(room) => room as usize,
            None if self.count > cap => 0,
            None => usize::MAX,
        }
    }

    pub fn take(&mut self, adds: u32, cap: u32, pods: usize) {
        *self = Self { count: self.count + adds * pods as u32, cap: self.cap.min(cap) };
    }
}

/// The counters of one node, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tallies(pub Vec<(usize, Tally)>);

impl Tallies {
    pub fn get(&self, counter: usize) -> Tally {
        self.0.binary_search_by_key(&counter, |(known, _)| *known).map_or(Tally::EMPTY, |found| self.0[found].1)
    }

    pub fn room(&self, touches: &[Touch]) -> usize {
        touches.iter().map(|touch| self.get(touch.counter).room(touch.adds, touch.cap)).fold(usize::MAX, usize::min)
    }

    pub fn take(&mut self, touch: &Touch, pods: usize) {
        let place = self.0.binary_search_by_key(&touch.counter, |(known, _)| *known).unwrap_or_else(|place| {
            self.0.insert(place, (touch.counter, Tally::EMPTY));
            place
        });
        self.0[place].1.take(touch.adds, touch.lasting_cap, pods);
    }
}
