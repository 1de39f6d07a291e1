//! The offerings that the catalogue makes under a class. Classes that are alike share theirs, across clusters.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use slipway_api::Machine;
use slipway_api::karpenter::Requirement;
use slipway_api::names::label;
use slipway_catalog::{Catalog, ClassSettings};
use slipway_provider::{Labels, Offering};

use crate::class::Blueprint;

const ZONE_ID: &str = "topology.k8s.aws/zone-id";
/// Each takes a few megabytes. A class that is in use holds on to its own.
const MOST_LISTINGS: usize = 16;

/// The one used last comes first.
#[derive(Default)]
pub struct Listings(Mutex<VecDeque<Listing>>);

struct Listing {
    catalog: Arc<Catalog>,
    basis: Basis,
    offerings: Arc<[Offering]>,
}

#[derive(Default, PartialEq)]
struct Basis {
    settings: ClassSettings,
    /// With their ids. `None`: all.
    zones: Option<BTreeMap<String, Option<String>>>,
    /// What each image asks of a type.
    images: Vec<Vec<Requirement>>,
}

impl Listings {
    /// With no blueprint, for a machine that someone else has launched.
    pub fn of(&self, catalog: &Arc<Catalog>, region: &str, blueprint: Option<&Blueprint>) -> Result<Arc<[Offering]>> {
        let basis = match blueprint {
            None => Basis::default(),
            Some(blueprint) => Basis {
                settings: blueprint.settings()?,
                zones: Some(blueprint.subnets.iter().map(|one| (one.zone.clone(), one.zone_id.clone())).collect()),
                images: blueprint.images.iter().map(|image| image.requirements.clone()).collect(),
            },
        };
        let mut listings = self.0.lock();
        listings.retain(|listing| Arc::ptr_eq(&listing.catalog, catalog));
        let kept = listings.iter().position(|listing| listing.basis == basis).and_then(|place| listings.remove(place));
        listings.truncate(MOST_LISTINGS - 1);
        listings.push_front(kept.unwrap_or_else(|| Listing {
            offerings: basis.offerings(catalog, region),
            catalog: catalog.clone(),
            basis,
        }));
        Ok(listings[0].offerings.clone())
    }
}

impl Basis {
    fn offerings(&self, catalog: &Catalog, region: &str) -> Arc<[Offering]> {
        let all = catalog.offerings(region, &self.settings);
        let Some(zones) = &self.zones else { return all };
        let layer = |id: &Option<String>| Arc::new(Labels::from_iter(id.clone().map(|id| (ZONE_ID.to_owned(), id))));
        let layers: BTreeMap<&str, Arc<Labels>> = zones.iter().map(|(zone, id)| (zone.as_str(), layer(id))).collect();
        let has_image = |offering: &&Offering| {
            self.images.is_empty()
                || self.images.iter().any(|needs| Blueprint::meets(needs, |key| offering.labels.get(key)))
        };
        let placed = |offering: &Offering| {
            let labels = offering.labels.with(layers.get(offering.label(label::ZONE))?.clone());
            Some(Offering { labels, ..offering.clone() })
        };
        all.iter().filter(has_image).filter_map(placed).collect()
    }
}

/// A machine that is taken over may have been bought in a way that is not on offer, such as from a reservation.
pub fn find<'a>(offerings: &'a [Offering], machine: &Machine) -> Option<&'a Offering> {
    let start = offerings.iter().position(|one| one.label(label::INSTANCE_TYPE) == machine.spec.instance_type)?;
    offerings[start..].iter().find(|one| one.is_for(machine)).or(machine
        .spec
        .adopts
        .as_ref()
        .map(|_| &offerings[start]))
}
