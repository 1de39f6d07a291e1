//! Keeps pods where an earlier plan put them, as far as the rules still allow.

use std::collections::BTreeMap;

use super::Run;
use super::bundle::without_need;
use crate::model::Need;
use crate::{Placement, Pods};

impl Run<'_, '_> {
    /// Takes the pods that keep their places off `wanted`.
    pub(super) fn keep_promises(&mut self, promised: &[Placement], wanted: &mut BTreeMap<usize, usize>) {
        let mut open = BTreeMap::<usize, Pods>::new();
        promised.iter().for_each(|one| open.entry(one.group).or_default().push((one.node, one.count)));
        // One group's pods can be what another's wait for.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (group, nodes) in open.iter_mut().filter(|(_, nodes)| !nodes.is_empty()) {
                if let Some(waiting) = wanted.get_mut(group) {
                    has_changed |= self.keep_for(*group, nodes, waiting);
                }
            }
        }
    }

    fn keep_for(&mut self, group: usize, nodes: &mut Pods, waiting: &mut usize) -> bool {
        let (item, before) = (self.item(group, usize::MAX, *waiting), *waiting);
        let mut course = self.course(&item, true);
        let founder = without_need(&item, |_| true);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (node, count) in nodes.iter_mut() {
                let is_first = item.by_node.iter().all(|touch| {
                    touch.need == Need::None
                        || (touch.need == Need::CompanyUnlessFirst && self.state.totals[touch.counter] == 0)
                });
                let bin = &self.state.bins[*node];
                if *waiting > 0
                    && *count > 0
                    && self.model.sites.contains(item.mask, bin.site)
                    && bin.room(if is_first { &founder } else { &item }) > 0
                    && self.broken(&item, &self.least_counts(&item, &course), bin.site).is_none()
                {
                    self.enter(&item, &mut course, bin.site);
                    self.state.put(*node, &item, 1);
                    (*count, *waiting, has_changed) = (*count - 1, *waiting - 1, true);
                }
            }
            nodes.retain(|(_, count)| *count > 0);
        }
        *waiting < before
    }
}
