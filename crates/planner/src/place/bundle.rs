//! Joins pods that need company on their node with that company, so that the packer sees only independent items.

use rustc_hash::FxHashMap;

use super::item::{Joins, Member};
use super::{Item, Run};
use crate::model::{Need, Touch};

impl Run<'_, '_> {
    pub(super) fn bundle(&mut self, items: &mut Vec<Item>) {
        let mut company = FxHashMap::<usize, Vec<usize>>::default();
        let mut indexed = 0;
        // A bundle can be the company of another pod in turn, or need more company itself.
        let mut has_changed = items.iter().any(|item| self.wants_company(item));
        while std::mem::take(&mut has_changed) {
            for seeker in 0..items.len() {
                if items[seeker].count == 0 || !self.wants_company(&items[seeker]) {
                    continue;
                }
                for (index, item) in items.iter().enumerate().skip(indexed) {
                    let counted = item.by_node.iter().filter(|touch| touch.adds > 0);
                    counted.for_each(|touch| company.entry(touch.counter).or_default().push(index));
                }
                indexed = items.len();
                self.find_company(items, seeker, &company);
                has_changed |= items.len() > indexed;
            }
        }
        items.retain(|item| item.count > 0);
    }

    pub(super) fn wants_company(&self, item: &Item) -> bool {
        item.needs_company_on_node() || self.daemon_needed_by(item).is_some()
    }

    fn daemon_needed_by(&self, item: &Item) -> Option<usize> {
        let mut needed = item.touches().filter(|touch| touch.need != Need::None).map(|touch| touch.counter);
        needed.find(|counter| self.model.is_furnished(*counter))
    }

    /// The item on the new nodes whose daemons meet one of its needs, if any of those could hold it.
    pub(super) fn beside_daemon(&mut self, item: &Item) -> Option<Item> {
        let counter = self.daemon_needed_by(item)?;
        let furnished = self.model.select_shapes(|furnishing| furnishing.get(counter).count > 0, false);
        let mut settled = without_need(item, |needed| needed == counter);
        settled.mask = self.model.sites.both(settled.mask, furnished);
        self.has_home(&settled).then_some(settled)
    }

    /// Moves some of the seeker's count into new items, in which one of its needs is met.
    fn find_company(&mut self, items: &mut Vec<Item>, seeker: usize, company: &FxHashMap<usize, Vec<usize>>) {
        if let Some(settled) = self.beside_daemon(&items[seeker]) {
            items[seeker].count = 0;
            return items.push(settled);
        }
        let Some(need) = items[seeker].by_node.iter().copied().find(|touch| touch.need != Need::None) else { return };
        let (joins, before) = (items[seeker].joins, items[seeker].count);
        let is_host = |index: &usize| {
            let host = &items[*index];
            joins == Joins::Anyone && host.count > 0 && !host.needs_company_on_node()
        };
        let hosts: Vec<usize> = company.get(&need.counter).into_iter().flatten().copied().filter(is_host).collect();
        let mut hosts_left: usize = hosts.iter().map(|host| items[*host].count).sum();
        for host in hosts {
            let meets = |counter: usize| items[host].touches().any(|touch| touch.counter == counter && touch.adds > 0);
            let guest = without_need(&items[seeker], meets);
            let hosts_after = hosts_left - items[host].count;
            while items[host].count > 0 && items[seeker].count > 0 {
                let fair_share = items[seeker].count.div_ceil(hosts_after + items[host].count);
                let Some((bundle, guests)) = self.largest_bundle(&items[host], &guest, fair_share) else { break };
                let count = items[host].count.min(items[seeker].count / guests);
                items[host].count -= count;
                items[seeker].count -= count * guests;
                items.push(Item { count, ..bundle });
            }
            hosts_left = hosts_after;
        }
        let is_founded = || items.iter().any(|item| item.count > 0 && item.founds.contains(&need.counter));
        let is_first = need.need == Need::CompanyUnlessFirst && self.state.totals[need.counter] == 0;
        if is_first && items[seeker].count == before && !is_founded() {
            self.found(items, seeker, need.counter);
        }
    }

    /// Moves as many of the seeker as one node could hold into an item that needs no company, being the first.
    fn found(&mut self, items: &mut Vec<Item>, seeker: usize, counter: usize) {
        let founder = without_need(&items[seeker], |needed| needed == counter);
        let nothing = Item { founds: vec![counter], ..Item::of_size(vec![0.0; founder.size.len()], founder.mask, 1) };
        let most = if founder.joins == Joins::Nobody { 1 } else { founder.count };
        if let Some((bundle, pods)) = self.largest_bundle(&nothing, &founder, most) {
            items[seeker].count -= pods;
            items.push(Item { count: 1, ..bundle });
        }
    }

    /// One host with as many guests, up to `most`, as any node could hold.
    fn largest_bundle(&mut self, host: &Item, guest: &Item, most: usize) -> Option<(Item, usize)> {
        let (mut best, mut fitting, mut too_many) = (None, 0, most + 1);
        while fitting + 1 < too_many {
            let guests = if too_many > most { most } else { usize::midpoint(fitting, too_many) };
            let bundle = self.join(host, guest, guests);
            let gets_along = bundle.touches().all(|touch| touch.adds <= touch.cap.min(touch.skew));
            if gets_along && self.has_home(&without_need(&bundle, |_| true)) {
                (best, fitting) = (Some((bundle, guests)), guests);
            } else {
                too_many = guests;
            }
        }
        best
    }

    fn join(&mut self, host: &Item, guest: &Item, guests: usize) -> Item {
        let merge = |own: &[Touch], theirs: &[Touch]| {
            let all_guests = theirs.iter().map(|touch| Touch { adds: touch.adds * guests as u32, ..*touch });
            Touch::merge(own.iter().copied().chain(all_guests))
        };
        let members = guest.members.iter().map(|member| Member { pods: member.pods * guests, ..*member });
        let mut bundle = Item {
            members: host.members.iter().copied().chain(members).collect(),
            size: host.size.iter().zip(&guest.size).map(|(own, theirs)| own + theirs * guests as f64).collect(),
            mask: self.model.sites.both(host.mask, guest.mask),
            by_node: merge(&host.by_node, &guest.by_node),
            by_domain: merge(&host.by_domain, &guest.by_domain),
            is_addon: host.is_addon || guest.is_addon,
            joins: guest.joins,
            founds: [&host.founds[..], &guest.founds].concat(),
            count: 0,
        };
        let allowed = self.allowed(&bundle);
        let flexible = self.model.flexible_for(allowed, &bundle.size);
        bundle.mask = self.model.sites.both(bundle.mask, flexible);
        bundle
    }
}

pub(super) fn without_need(item: &Item, is_met: impl Fn(usize) -> bool) -> Item {
    let mut item = item.clone();
    let touches = item.by_node.iter_mut().chain(&mut item.by_domain);
    touches.filter(|touch| is_met(touch.counter)).for_each(|touch| touch.need = Need::None);
    item
}
