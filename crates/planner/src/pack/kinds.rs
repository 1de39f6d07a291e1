//! The shapes that are worth looking at: those that no other beats on price, room and pods admitted all at once.

use fixedbitset::FixedBitSet;

use crate::model::{Mask, Model, Site, Tallies, fits};

pub struct Kind {
    pub site: Site,
    pub price: f64,
    /// Of the resources that are being packed.
    pub room: Vec<f64>,
    /// Which of the masks that are being packed it is in.
    pub masks: FixedBitSet,
    pub tallies: Tallies,
    pub charges: Vec<(usize, f64)>,
}

/// Keeps the ratios finite for machines that cost nothing.
const LEAST_PRICE: f64 = 1e-9;

/// `sites` must be in order of price, and so is the result.
pub fn shortlist(model: &Model, sites: impl Iterator<Item = Site>, masks: &[Mask], resources: &[usize]) -> Vec<Kind> {
    let (mut kept, mut last_winner) = (Vec::<Kind>::new(), 0);
    for site in sites {
        let mut admitted = FixedBitSet::with_capacity(masks.len());
        admitted.extend((0..masks.len()).filter(|index| model.sites.contains(masks[*index], site)));
        if admitted.is_clear() {
            continue;
        }
        let is_shape = site < model.sites.shape_count();
        let kind = Kind {
            site,
            price: model.sites.shape(site).price.max(LEAST_PRICE),
            room: resources.iter().map(|resource| model.room(site)[*resource]).collect(),
            masks: admitted,
            tallies: if is_shape { model.furnishing(site).clone() } else { Tallies::default() },
            charges: model.charges(site).collect(),
        };
        // The offerings of one type come together, and mostly lose to the same kind.
        if kept.get(last_winner).is_some_and(|winner| winner.serves_as(&kind)) {
            continue;
        }
        match kept.iter().rposition(|other| other.serves_as(&kind)) {
            Some(winner) => last_winner = winner,
            None => {
                last_winner = kept.len();
                kept.push(kind);
            }
        }
    }
    kept
}

/// For each of so many masks, the kinds that are in it.
pub fn by_mask(kinds: &[Kind], masks: usize) -> Vec<FixedBitSet> {
    let mut members = vec![FixedBitSet::with_capacity(kinds.len()); masks];
    for (index, kind) in kinds.iter().enumerate() {
        kind.masks.ones().for_each(|mask| members[mask].insert(index));
    }
    members
}

impl Kind {
    /// Whether it can hold any one pod that the other can.
    pub fn covers(&self, other: &Self) -> bool {
        fits(&other.room, &self.room) && other.masks.is_subset(&self.masks)
    }

    fn serves_as(&self, other: &Self) -> bool {
        let is_no_more =
            |(gauge, own): &(usize, f64)| other.charges.iter().any(|(at, cost)| at == gauge && own <= cost);
        self.covers(other)
            && (self.tallies.0.is_empty() || self.tallies == other.tallies)
            && self.charges.iter().all(is_no_more)
    }

    /// How many of it the limits allow.
    pub fn affordable(&self, left: &[f64]) -> usize {
        self.charges.iter().map(|(gauge, cost)| (left[*gauge] / cost) as usize).fold(usize::MAX, usize::min)
    }

    pub fn is_affordable(&self, left: &[f64]) -> bool {
        self.charges.iter().all(|(gauge, cost)| left[*gauge] >= *cost && left[*gauge] > 0.0)
    }

    pub fn charge(&self, left: &mut [f64], machines: f64) {
        self.charges.iter().for_each(|(gauge, cost)| left[*gauge] -= cost * machines);
    }
}
