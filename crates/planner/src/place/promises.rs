//! Keeps pods where an earlier plan put them, as far as the rules still allow.

use std::collections::{BTreeMap, BTreeSet};

use super::bundle::without_need;
use super::{Item, Run, State};
use crate::model::Need;
use crate::{Placement, Pods};

/// How many orders of the groups are tried.
const MOST_ORDERS: usize = 4;

/// One pod of each group, with its nodes and how many are promised to each.
type Promises = Vec<(Item, Pods)>;

impl Run<'_, '_> {
    /// The earlier plan mostly kept its rules in the usual order. Groups that one order fails go first in the next.
    pub(super) fn keep_promises(&mut self, promised: &[Placement], wanted: &BTreeMap<usize, usize>, start: &State) {
        let mut by_group = BTreeMap::<usize, Pods>::new();
        for one in promised.iter().filter(|one| wanted.contains_key(&one.group)) {
            by_group.entry(one.group).or_default().push((one.node, one.count));
        }
        let mut promises =
            Promises::from_iter(by_group.into_iter().map(|(group, nodes)| (self.item(group, usize::MAX, 0), nodes)));
        promises.sort_by(|(a, _), (b, _)| a.by_turn(b));
        let mut best = None::<(usize, State)>;
        for _ in 0..MOST_ORDERS {
            let mut waiting = wanted.clone();
            let failed = self.keep_in_order(promises.clone(), &mut waiting, start);
            if failed.is_empty() {
                return;
            }
            let (left, state) = (waiting.values().sum(), std::mem::replace(&mut self.state, start.clone()));
            if best.as_ref().is_none_or(|(fewest, _)| left < *fewest) {
                best = Some((left, state));
            }
            promises.sort_by_key(|(item, _)| !failed.contains(&item.members[0].group));
        }
        self.state = best.map_or_else(|| start.clone(), |(_, state)| state);
    }

    /// Takes the pods that keep their places off `waiting`. Returns the groups that another order might do more for.
    fn keep_in_order(
        &mut self,
        mut open: Promises,
        waiting: &mut BTreeMap<usize, usize>,
        start: &State,
    ) -> BTreeSet<usize> {
        let mut is_settled = true;
        while !open.is_empty() {
            // One group's pods can be what another's wait for.
            let mut has_changed = false;
            open.retain_mut(|(item, nodes)| {
                let waiting = waiting.entry(item.members[0].group).or_default();
                has_changed |= self.keep_for(item, nodes, waiting);
                *waiting > 0 && !nodes.is_empty()
            });
            if !has_changed {
                if is_settled {
                    break;
                }
                self.state.settle(self.model, start);
            }
            is_settled = !has_changed;
        }
        open.into_iter()
            .map(|(item, _)| item.members[0].group)
            .filter(|group| !self.model.rules[*group].conditions.is_empty())
            .collect()
    }

    fn keep_for(&mut self, item: &Item, nodes: &mut Pods, waiting: &mut usize) -> bool {
        let (mut course, before) = (self.course(item, true), *waiting);
        let founder = without_need(item, |_| true);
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
                    && bin.room(if is_first { &founder } else { item }) > 0
                    && self.broken(item, &self.least_counts(item, &course), bin.site).is_none()
                {
                    self.enter(item, &mut course, bin.site, 1);
                    self.state.put(*node, item, 1);
                    (*count, *waiting, has_changed) = (*count - 1, *waiting - 1, true);
                }
            }
            nodes.retain(|(_, count)| *count > 0);
        }
        *waiting < before
    }
}
