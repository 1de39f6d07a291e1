//! Keeps a pool from depending on too few kinds of machine.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::sites::Column;
use super::{Mask, Model, Site, Sites, fits};

/// The shapes of one pool that has `min_values`.
pub struct Pool<'a> {
    /// The dearest first, since those are the likeliest to be large enough.
    shapes: Vec<Site>,
    /// Every other site.
    others: Mask,
    wanted: Vec<(Rc<Column<'a>>, usize)>,
}

/// By the address of their `min_values`, which the shapes of a pool share.
pub type Pools<'a> = IndexMap<usize, Pool<'a>, FxBuildHasher>;

pub fn pools<'a>(sites: &mut Sites<'a>) -> Pools<'a> {
    let mut members = IndexMap::<usize, Vec<Site>, FxBuildHasher>::default();
    for site in (0..sites.shape_count()).rev().filter(|site| !sites.shape(*site).min_values.is_empty()) {
        members.entry(pool_of(sites, site)).or_default().push(site);
    }
    let pool = |(address, shapes): (usize, Vec<Site>)| {
        let others = sites.select(|site| shapes.binary_search_by(|own| site.cmp(own)).is_err());
        let wanted = sites.shape(shapes[0]).min_values.iter().map(|(key, least)| (sites.column(key), *least)).collect();
        (address, Pool { shapes, others, wanted })
    };
    members.into_iter().map(pool).collect()
}

fn pool_of(sites: &Sites, shape: Site) -> usize {
    Arc::as_ptr(&sites.shape(shape).min_values).addr()
}

impl Model<'_> {
    pub fn has_min_values(&self) -> bool {
        !self.pools.is_empty()
    }

    /// Whether the site is a node, or its pool has enough ways to hold pods of this size together.
    pub fn is_flexible(&self, site: Site, is_allowed: impl Fn(Site) -> bool, size: &[f64]) -> bool {
        let pool = self.pools.get(&pool_of(&self.sites, site)).filter(|_| site < self.sites.shape_count());
        pool.is_none_or(|pool| self.has_choice(pool, is_allowed, size))
    }

    /// Leaves out the pools that have too few ways to hold pods of this size.
    pub fn flexible_for(&mut self, allowed: Mask, size: &[f64]) -> Mask {
        let rigid =
            self.pools.values().filter(|pool| !self.has_choice(pool, |site| self.sites.contains(allowed, site), size));
        let others: Vec<Mask> = rigid.map(|pool| pool.others).collect();
        others.into_iter().fold(allowed, |mask, others| self.sites.both(mask, others))
    }

    /// Leaves out the shapes that have too few stand-ins once they are full.
    pub fn flexible_when_full(&mut self, allowed: Mask) -> Mask {
        if let Some(known) = self.flexible.get(&allowed) {
            return *known;
        }
        let is_allowed = |site: Site| self.sites.contains(allowed, site);
        let is_requested =
            |resource| self.rules.iter().any(|rules| rules.mask != Mask::NONE && rules.size[resource] > 0.0);
        let filled: Vec<f64> = (0..self.resources.len()).map(|resource| f64::from(is_requested(resource))).collect();
        let full = |site: Site| Vec::from_iter(self.room(site).iter().zip(&filled).map(|(room, part)| room * part));
        let is_flexible = |site: &Site| self.is_flexible(*site, is_allowed, &full(*site));
        let sites: Vec<Site> = self.sites.members(allowed).filter(is_flexible).collect();
        let flexible = self.sites.collect(sites);
        self.flexible.insert(allowed, flexible);
        flexible
    }

    fn has_choice(&self, pool: &Pool, is_allowed: impl Fn(Site) -> bool, size: &[f64]) -> bool {
        let stands_in = |site: &&Site| is_allowed(**site) && fits(size, self.room(**site));
        pool.wanted.iter().all(|(column, least)| {
            let mut seen = FxHashSet::default();
            let values = pool.shapes.iter().filter(stands_in).filter_map(|site| column.of_site[*site]);
            values.filter(|value| seen.insert(*value)).take(*least).count() == *least
        })
    }
}
