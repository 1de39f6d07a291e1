//! Has the packer choose machines for the items that need new nodes.

use super::state::Bin;
use super::{Item, Run};
use crate::model::{Mask, Site};

impl Run<'_, '_> {
    /// Returns what could not be bought.
    pub(super) fn buy(&mut self, mut items: Vec<Item>) -> Vec<Item> {
        self.keep_out_of_absent_domains(&mut items);
        if self.model.has_min_values() {
            items.iter_mut().for_each(|item| self.prefer_flexible_shapes(item));
        }
        let mut has_put_back = true;
        while std::mem::take(&mut has_put_back) {
            for (site, contents) in self.packer.pack(self.model, &items, &mut self.state.left, self.effort) {
                let bin = self.state.bins.len();
                self.state.bins.push(Bin::launched(self.model, site));
                for (item, packed) in contents {
                    let count = self.within_min_values(&self.state.bins[bin], &items[item], packed);
                    has_put_back |= count < packed;
                    if count > 0 {
                        self.state.put(bin, &items[item], count);
                        items[item].count -= count;
                    }
                }
            }
            items.retain(|item| item.count > 0);
        }
        items
    }

    fn keep_out_of_absent_domains(&mut self, items: &mut [Item]) {
        if self.absent.is_empty() || items.is_empty() {
            return;
        }
        let is_elsewhere = |site: &usize| {
            self.absent.iter().all(|(counter, domain)| self.model.domain_of(*counter, *site) != Some(*domain))
        };
        let sites: Vec<usize> = (0..self.model.sites.shape_count()).filter(is_elsewhere).collect();
        let elsewhere = self.model.sites.collect(sites);
        for item in items {
            let narrowed = self.model.sites.both(item.mask, elsewhere);
            if self.offer(item, narrowed).is_some() {
                item.mask = narrowed;
            }
        }
    }

    /// The packer fills machines to the brim, so it should get those that have stand-ins even then.
    fn prefer_flexible_shapes(&mut self, item: &mut Item) {
        let allowed = self.allowed(item);
        let flexible = self.model.flexible_when_full(allowed);
        let narrowed = self.model.sites.both(item.mask, flexible);
        let weight = |mask: Mask| self.offer(item, mask).map(|(weight, _)| weight);
        if weight(narrowed) == weight(item.mask) {
            item.mask = narrowed;
        }
    }

    /// Each item leaves its pool enough choice, but several together may not. Says how many, up to `most`, do.
    pub(super) fn within_min_values(&self, bin: &Bin, item: &Item, most: usize) -> usize {
        let model = &*self.model;
        if !model.has_min_values() {
            return most;
        }
        let groups = || bin.planned.iter().map(|(group, _)| *group).chain(item.members.iter().map(|one| one.group));
        let is_allowed = |site: Site| groups().all(|group| model.sites.contains(model.rules[group].mask, site));
        let keeps_choice = |count: usize| {
            let amounts = model.room(bin.site).iter().zip(&bin.free).zip(&item.size);
            let size: Vec<f64> = amounts.map(|((room, free), own)| room - free + own * count as f64).collect();
            model.is_flexible(bin.site, is_allowed, &size)
        };
        if most == 0 || keeps_choice(most) { most } else { (1..most).take_while(|count| keeps_choice(*count)).count() }
    }
}
