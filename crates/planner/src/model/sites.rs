//! Sets of shapes and nodes, as bits. Labels are read once for each key, and never for each pod.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Problem, Requirement, Shape, Taint, Terms, Toleration};

/// A shape or a node. Shapes come first, in order of price.
pub type Site = usize;

/// A set of sites. Equal sets have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Mask(usize);

impl Mask {
    pub const ALL: Self = Self(0);
    pub const NONE: Self = Self(1);
}

/// One label of every site.
pub struct Column<'a> {
    pub values: IndexSet<&'a str, FxBuildHasher>,
    pub of_site: Vec<Option<u32>>,
}

pub struct Sites<'a> {
    all: Vec<&'a Shape>,
    /// For each site that is a shape, its index in the problem.
    shape_indices: Vec<usize>,
    taints: (IndexSet<&'a [Taint], FxBuildHasher>, Vec<usize>),
    columns: FxHashMap<&'a str, Rc<Column<'a>>>,
    masks: IndexSet<FixedBitSet, FxBuildHasher>,
    by_term: FxHashMap<&'a [Requirement], Mask>,
    by_tolerations: FxHashMap<(&'a [Toleration], bool), Mask>,
    by_key: FxHashMap<&'a str, Mask>,
    intersections: FxHashMap<(Mask, Mask), Mask>,
}

impl<'a> Sites<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let mut shape_indices: Vec<usize> = (0..problem.shapes.len()).collect();
        shape_indices.sort_by(|a, b| problem.shapes[*a].price.total_cmp(&problem.shapes[*b].price));
        let shapes = shape_indices.iter().map(|index| &problem.shapes[*index]);
        let all: Vec<&Shape> = shapes.chain(problem.nodes.iter().map(|node| &node.shape)).collect();
        let mut distinct = IndexSet::default();
        let taints = all.iter().map(|shape| distinct.insert_full(&*shape.taints).0).collect();
        // One bit more than there are sites, so that all and none differ even when there is no site.
        let none = FixedBitSet::with_capacity(all.len() + 1);
        let mut every = none.clone();
        every.insert_range(..all.len().max(1));
        Self {
            all,
            shape_indices,
            taints: (distinct, taints),
            columns: FxHashMap::default(),
            masks: [every, none].into_iter().collect(),
            by_term: FxHashMap::default(),
            by_tolerations: FxHashMap::default(),
            by_key: FxHashMap::default(),
            intersections: FxHashMap::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn shape_count(&self) -> usize {
        self.shape_indices.len()
    }

    pub fn of_node(&self, node: usize) -> Site {
        self.shape_count() + node
    }

    pub fn shape(&self, site: Site) -> &'a Shape {
        self.all[site]
    }

    pub fn shape_index(&self, site: Site) -> usize {
        self.shape_indices[site]
    }

    pub fn contains(&self, mask: Mask, site: Site) -> bool {
        self.masks[mask.0].contains(site)
    }

    pub fn members(&self, mask: Mask) -> impl DoubleEndedIterator<Item = Site> {
        self.masks[mask.0].ones().filter(|site| *site < self.count())
    }

    /// Cheapest first.
    pub fn shapes_in(&self, mask: Mask) -> impl Iterator<Item = Site> {
        self.members(mask).take_while(|site| *site < self.shape_count())
    }

    pub fn column(&mut self, key: &'a str) -> Rc<Column<'a>> {
        let read = || {
            let mut values = IndexSet::default();
            let number = |shape: &&'a Shape| Some(values.insert_full(shape.labels.get(key)?).0 as u32);
            Rc::new(Column { of_site: self.all.iter().map(number).collect(), values })
        };
        self.columns.entry(key).or_insert_with(read).clone()
    }

    pub fn collect(&mut self, sites: impl IntoIterator<Item = Site>) -> Mask {
        let mut bits = FixedBitSet::with_capacity(self.count() + 1);
        bits.extend(sites);
        self.intern(bits)
    }

    pub fn select(&mut self, wanted: impl Fn(Site) -> bool) -> Mask {
        self.collect((0..self.count()).filter(|site| wanted(*site)))
    }

    pub fn both(&mut self, a: Mask, b: Mask) -> Mask {
        let (low, high) = (a.min(b), a.max(b));
        if low == Mask::ALL || low == high {
            return high;
        }
        if let Some(known) = self.intersections.get(&(low, high)) {
            return *known;
        }
        let mask = self.intern(&self.masks[a.0] & &self.masks[b.0]);
        self.intersections.insert((low, high), mask);
        mask
    }

    /// Both masks together, unless that leaves no shape.
    pub fn narrow(&mut self, a: Mask, b: Mask) -> Option<Mask> {
        let both = self.both(a, b);
        self.shapes_in(both).next().map(|_| both)
    }

    pub fn meeting(&mut self, term: &'a [Requirement]) -> Mask {
        if let Some(known) = self.by_term.get(term) {
            return *known;
        }
        let mut mask = Mask::ALL;
        for Requirement { key, test } in term {
            let (column, if_absent) = (self.column(key), test.accepts(None));
            let verdicts: Vec<bool> = column.values.iter().map(|value| test.accepts(Some(value))).collect();
            let one = self.select(|site| column.of_site[site].map_or(if_absent, |value| verdicts[value as usize]));
            mask = self.both(mask, one);
        }
        self.by_term.insert(term, mask);
        mask
    }

    pub fn meeting_any(&mut self, terms: &'a Terms) -> Mask {
        let masks: Vec<Mask> = terms.iter().map(|term| self.meeting(term)).collect();
        masks.into_iter().reduce(|a, b| self.either(a, b)).unwrap_or(Mask::ALL)
    }

    pub fn either(&mut self, a: Mask, b: Mask) -> Mask {
        self.intern(&self.masks[a.0] | &self.masks[b.0])
    }

    pub fn having(&mut self, key: &'a str) -> Mask {
        if let Some(known) = self.by_key.get(key) {
            return *known;
        }
        let column = self.column(key);
        let mask = self.select(|site| column.of_site[site].is_some());
        self.by_key.insert(key, mask);
        mask
    }

    /// With `is_picky`, a taint that is only a preference counts too.
    pub fn tolerated(&mut self, tolerations: &'a [Toleration], is_picky: bool) -> Mask {
        if let Some(known) = self.by_tolerations.get(&(tolerations, is_picky)) {
            return *known;
        }
        let passes = |taint: &Taint| (taint.is_preference() && !is_picky) || taint.is_tolerated_by(tolerations);
        let verdicts: Vec<bool> = self.taints.0.iter().map(|taints| taints.iter().all(passes)).collect();
        let sites: Vec<Site> = (0..self.count()).filter(|site| verdicts[self.taints.1[*site]]).collect();
        let mask = self.collect(sites);
        self.by_tolerations.insert((tolerations, is_picky), mask);
        mask
    }

    fn intern(&mut self, bits: FixedBitSet) -> Mask {
        Mask(self.masks.insert_full(bits).0)
    }
}
