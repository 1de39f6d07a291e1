//! The catalogues, and the offerings lately made from them.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use slipway_api::Machine;
use slipway_api::names::label;
use slipway_catalog::{Catalog, ClassSettings};
use slipway_provider::{CatalogSource, Labels, Offering};

use crate::class::Class;

const EXAMPLE_NAME: &str = "example";
/// Tenants choose how many classes there are, and the listing of a large catalogue takes a few megabytes.
const MOST_LISTINGS: usize = 32;

static EXAMPLE: LazyLock<Arc<Catalog>> = LazyLock::new(|| Catalog::example().into());

#[derive(Default)]
pub struct Shelf {
    catalogs: Vec<Loaded>,
    /// The one used last comes first.
    listings: VecDeque<Listing>,
}

#[derive(Clone)]
struct Loaded {
    name: String,
    version: Option<String>,
    catalog: Result<Arc<Catalog>, String>,
}

/// Classes that differ only in how their machines behave share one.
pub struct Listing {
    catalog: Arc<Catalog>,
    region: String,
    settings: ClassSettings,
    pub offerings: Arc<[Offering]>,
    /// Where each type's offerings begin.
    starts: HashMap<String, usize>,
}

impl Shelf {
    /// One bad catalogue leaves the others usable.
    pub fn load(&mut self, sources: &[CatalogSource]) -> Result<()> {
        let load = |source: &CatalogSource| {
            let (name, version) = (source.name.clone(), source.version().map(str::to_owned));
            let known = self.catalogs.iter().find(|known| known.name == name && known.version == version);
            known.cloned().unwrap_or_else(|| {
                let parsed = source.content().and_then(|content| Ok(Arc::new(Catalog::parse(content)?)));
                Loaded { catalog: parsed.map_err(|error| format!("catalog {name}: {error:#}")), name, version }
            })
        };
        self.catalogs = sources.iter().map(load).collect();
        self.catalogs.iter().try_for_each(|loaded| loaded.usable().map(drop))
    }

    pub fn listing(&mut self, class: &Class) -> Result<&Listing> {
        let catalog = self.catalog(class.spec.catalog.as_deref())?;
        let position = self.listings.iter().position(|listing| {
            Arc::ptr_eq(&listing.catalog, &catalog)
                && listing.region == class.region()
                && listing.settings == class.settings
        });
        let kept = position.and_then(|position| self.listings.remove(position));
        self.listings.truncate(MOST_LISTINGS - 1);
        self.listings.push_front(kept.unwrap_or_else(|| Listing::new(catalog, class)));
        Ok(&self.listings[0])
    }

    fn catalog(&self, name: Option<&str>) -> Result<Arc<Catalog>> {
        let found = self.catalogs.iter().find(|loaded| name.is_none_or(|name| name == loaded.name));
        if found.is_none() && name.is_none_or(|name| name == EXAMPLE_NAME) {
            return Ok(EXAMPLE.clone());
        }
        let choices = || Vec::from_iter(self.catalogs.iter().map(|loaded| loaded.name.as_str()).chain([EXAMPLE_NAME]));
        found.with_context(|| format!("spec.catalog: Provider simulated has only {}", choices().join(", ")))?.usable()
    }
}

impl Loaded {
    fn usable(&self) -> Result<Arc<Catalog>> {
        self.catalog.clone().map_err(|cause| anyhow!(cause))
    }
}

impl Listing {
    fn new(catalog: Arc<Catalog>, class: &Class) -> Self {
        let mark = Arc::new(Labels::from([(label::SIMULATED.to_owned(), "true".to_owned())]));
        let marked = |offering: &Offering| Offering { labels: offering.labels.with(mark.clone()), ..offering.clone() };
        let offerings: Arc<[Offering]> =
            catalog.offerings(class.region(), &class.settings).iter().map(marked).collect();
        let types = offerings.iter().map(|offering| offering.label(label::INSTANCE_TYPE).to_owned());
        let starts = types.enumerate().rev().map(|(index, name)| (name, index)).collect();
        Self { catalog, region: class.region().to_owned(), settings: class.settings.clone(), offerings, starts }
    }

    pub fn find(&self, machine: &Machine) -> Option<&Offering> {
        self.offerings[*self.starts.get(&machine.spec.instance_type)?..]
            .iter()
            .find(|offering| offering.is_for(machine))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{Value, json};

    use super::*;

    fn offerings(shelf: &mut Shelf, class: Value) -> Result<Arc<[Offering]>> {
        Ok(shelf.listing(&Class::read(Some(&class))?)?.offerings.clone())
    }

    fn source(version: &str, csv: &str) -> CatalogSource {
        let map = json!({"metadata": {"resourceVersion": version}, "data": {"any.csv": csv}});
        CatalogSource { name: "own".to_owned(), map: Some(serde_json::from_value::<ConfigMap>(map).unwrap().into()) }
    }

    #[test]
    fn offerings_are_shared_until_their_catalogue_changes() {
        let (mut shelf, csv) = (Shelf::default(), include_str!("../../../../examples/catalog.csv"));
        let mut after_loading = |version: &str, class: Value| {
            shelf.load(&[source(version, csv)]).unwrap();
            offerings(&mut shelf, class).unwrap()
        };
        let first = after_loading("1", json!({}));
        assert!(Arc::ptr_eq(&first, &after_loading("1", json!({"catalog": "own", "soldOut": [{}]}))));
        assert!(!Arc::ptr_eq(&first, &after_loading("1", json!({"region": "eu-west-1"}))));
        assert!(!Arc::ptr_eq(&first, &after_loading("2", json!({}))));
        (1..100).for_each(|pods| drop(after_loading("2", json!({"kubelet": {"maxPods": pods}}))));
        assert_eq!(shelf.listings.len(), MOST_LISTINGS);
    }

    #[test]
    fn the_example_never_stands_in_for_a_bad_catalogue() {
        let mut shelf = Shelf::default();
        assert!(shelf.load(&[source("1", "nonsense")]).unwrap_err().to_string().starts_with("catalog own: "));
        assert!(offerings(&mut shelf, json!({})).is_err());
        assert!(offerings(&mut shelf, json!({"catalog": "other"})).unwrap_err().to_string().contains("own, example"));
        assert!(!offerings(&mut shelf, json!({"catalog": "example"})).unwrap().is_empty());
    }
}
