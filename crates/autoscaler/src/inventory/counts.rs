//! Offerings of which there are only so many, such as servers. To the planner each is one more limit.

use kube::ResourceExt;
use slipway_api::NodeClaim;
use slipway_api::karpenter::NodeClassRef;
use slipway_api::names::label;
use slipway_provider::Offering;

use super::Inventory;

pub struct Counted<'a> {
    pub class: &'a NodeClassRef,
    pub left: usize,
}

impl Inventory {
    /// In the order of their limits, which come after the pools' and the inventory's own.
    pub(crate) fn counted(&self) -> impl Iterator<Item = Counted<'_>> {
        let usable = self.classes.iter().filter_map(|(reference, class)| Some((reference, class.as_ref().ok()?)));
        usable.flat_map(|(reference, class)| {
            class.counts.iter().map(move |left| Counted { class: reference, left: *left })
        })
    }

    /// The limit of a class's first offering, if they are counted.
    pub(crate) fn first_count_limit(&self, class: &NodeClassRef) -> Option<usize> {
        Some(self.pools.len() + self.limits.len() + self.counted().position(|one| one.class == class)?)
    }

    /// For a claim that its provider does not know of yet.
    pub(crate) fn count_off(&mut self, claim: &NodeClaim) {
        let Some(Ok(class)) = self.classes.get_mut(&claim.spec.node.node_class_ref) else { return };
        let is_claimed = |offering: &Offering| {
            let agrees = |key: &&str| claim.labels().get(*key).is_some_and(|value| value == offering.label(key));
            [label::INSTANCE_TYPE, label::ZONE].iter().all(agrees)
        };
        if let Some((_, left)) = class.offerings.iter().zip(&mut class.counts).find(|(one, _)| is_claimed(one)) {
            *left = left.saturating_sub(1);
        }
    }
}
