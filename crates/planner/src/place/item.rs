//! Pods as they are placed: one at a time, or several that must share a node.

use std::cmp::Ordering;

use super::Run;
use crate::Role;
use crate::model::{Mask, Need, Touch};

#[derive(Clone)]
pub struct Item {
    pub members: Vec<Member>,
    pub size: Vec<f64>,
    pub mask: Mask,
    pub by_node: Vec<Touch>,
    pub by_domain: Vec<Touch>,
    pub is_addon: bool,
    pub joins: Joins,
    /// Counters by node whose first pods it has. It can be placed only while there are no others.
    pub founds: Vec<usize>,
    /// How many such items there are.
    pub count: usize,
}

/// Whom a pod may be bundled with. Each bundle of it that finds no place narrows this, so that it holds up no one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Joins {
    Anyone,
    ItsGroup,
    Nobody,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub group: usize,
    /// How many of its wishes it has given up.
    pub given_up: usize,
    /// How many pods of the group are in each item.
    pub pods: usize,
}

impl Item {
    pub fn of_size(size: Vec<f64>, mask: Mask, count: usize) -> Self {
        let (members, by_node, by_domain, founds) = Default::default();
        Self { members, size, mask, by_node, by_domain, is_addon: false, joins: Joins::Anyone, founds, count }
    }

    pub fn touches(&self) -> impl Iterator<Item = &Touch> {
        self.by_node.iter().chain(&self.by_domain)
    }

    pub fn needs_company_on_node(&self) -> bool {
        self.by_node.iter().any(|touch| touch.need != Need::None)
    }

    /// Add-ons go first, as the scheduler has it. Pods that look at domains go once those that they count are there.
    pub fn by_turn(&self, other: &Self) -> Ordering {
        let rank = |item: &Self| {
            let looks_at_domains = item.by_domain.iter().any(Touch::asks_something);
            (!item.is_addon, item.founds.is_empty(), looks_at_domains, item.by_node.is_empty())
        };
        rank(self).cmp(&rank(other)).then_with(|| other.size.partial_cmp(&self.size).unwrap_or(Ordering::Equal))
    }

    pub fn is_bundle(&self) -> bool {
        self.members.iter().map(|member| member.pods).sum::<usize>() > 1
    }
}

impl Run<'_, '_> {
    /// A wish that no node could meet is left out at once, so that it costs the pod none of its others.
    pub(super) fn item(&mut self, group: usize, given_up: usize, count: usize) -> Item {
        let mut item = Item::of_size(self.model.rules[group].size.clone(), self.model.rules[group].mask, count);
        item.mask = self.model.flexible_for(item.mask, &item.size);
        let rules = &self.model.rules[group];
        let mut touches = [&rules.presence[..], &rules.conditions].concat();
        let given_up = given_up.min(rules.wishes.len());
        for index in (given_up..rules.wishes.len()).rev() {
            let wish = &self.model.rules[group].wishes[index];
            let (before, touch) = (item.mask, wish.touch);
            item.mask = self.model.sites.both(before, wish.mask);
            if item.mask == before || self.has_home(&item) {
                touches.extend(touch);
            } else {
                item.mask = before;
            }
        }
        (item.by_node, item.by_domain) =
            Touch::merge(touches).into_iter().partition(|touch| self.model.is_by_node(touch.counter));
        item.by_domain.retain(|touch| self.watched.contains_key(&touch.counter));
        if item.by_domain.iter().any(|touch| self.model.is_furnished(touch.counter)) {
            let tolerable = self.model.select_shapes(|furnishing| furnishing.room(&item.by_domain) > 0, true);
            item.mask = self.model.sites.both(item.mask, tolerable);
        }
        item.is_addon = self.model.problem.groups[group].role == Role::Addon;
        item.members.push(Member { group, given_up, pods: 1 });
        item
    }

    /// The sites whose labels and taints allow all its pods, whatever they wish for and wherever they are sent.
    pub(super) fn allowed(&mut self, item: &Item) -> Mask {
        item.members
            .iter()
            .fold(Mask::ALL, |mask, member| self.model.sites.both(mask, self.model.rules[member.group].mask))
    }

    /// What else can be tried for items that have found no place: a bundle is taken apart, and a pod gives up a wish.
    pub(super) fn ease(&mut self, stuck: Vec<Item>) -> Vec<Item> {
        let mut eased = Vec::new();
        for item in stuck {
            for Member { group, given_up, pods } in item.members.iter().copied() {
                if item.is_bundle() {
                    let joins = if item.joins == Joins::Anyone { Joins::ItsGroup } else { Joins::Nobody };
                    eased.push(Item { joins, ..self.item(group, given_up, item.count * pods) });
                } else if given_up < self.model.rules[group].wishes.len() {
                    eased.push(self.item(group, given_up + 1, item.count));
                }
            }
        }
        eased
    }
}
