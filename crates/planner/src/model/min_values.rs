//! Keeps a pool from depending on too few kinds of machine.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Mask, Model, Site, fits};

impl Model<'_> {
    /// Leaves out each shape whose `min_values` are not met by the shapes of its pool that are in the mask, and are at
    /// least as large. Whatever is packed onto a shape that remains therefore has that many ways to be launched.
    pub fn flexible(&mut self, mask: Mask) -> Mask {
        if let Some(known) = self.flexible.get(&mask) {
            return *known;
        }
        // The dearest first, since those are the likeliest to be large enough.
        let mut bound: Vec<Site> =
            self.sites.shapes_in(mask).filter(|site| !self.sites.shape(*site).min_values.is_empty()).collect();
        bound.reverse();
        let mut rigid = FxHashSet::default();
        for site in &bound {
            let wanted = &self.sites.shape(*site).min_values;
            for (key, least) in wanted.iter() {
                let (column, mut seen) = (self.sites.column(key), FxHashSet::default());
                let stands_in = |other: &&Site| {
                    Arc::ptr_eq(wanted, &self.sites.shape(**other).min_values)
                        && fits(self.room(*site), self.room(**other))
                };
                let values = bound.iter().filter(stands_in).filter_map(|other| column.of_site[*other]);
                if values.filter(|value| seen.insert(*value)).take(*least).count() < *least {
                    rigid.insert(*site);
                }
            }
        }
        let others = if rigid.is_empty() { Mask::ALL } else { self.sites.select(|site| !rigid.contains(&site)) };
        let flexible = self.sites.both(mask, others);
        self.flexible.insert(mask, flexible);
        flexible
    }
}
