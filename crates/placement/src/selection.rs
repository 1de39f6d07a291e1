//! From a namespace to its Placement, and from there to Locations.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::SelectorExt;
use slipway_api::condition::Finding;
use slipway_api::scheduling::DEFAULT;
use slipway_api::workspace::Path;
use slipway_api::{Location, Placement};
use slipway_operator::Key;

use crate::Directory;

pub const INVALID_SELECTOR: &str = "InvalidSelector";
const NO_MATCH: &str = "LocationNoMatch";

/// The Locations that a Placement selects.
pub struct Matches {
    pub workspace: Path,
    pub chosen: Arc<Location>,
    pub others: Vec<Arc<Location>>,
}

impl Directory {
    /// The nearest workspace that has one decides, by name and with `default` last. One whose selector cannot be read
    /// counts, or a slip in it would send clusters anywhere.
    pub(crate) fn placement_for(&self, owner: &Path, namespace: &str) -> Option<(Path, Arc<Placement>)> {
        let namespace = self.tree.namespaces.get(&Key::global(namespace))?;
        let selects = |placement: &Arc<Placement>| {
            placement.namespaces().map_or(true, |selector| selector.matches(namespace.labels()))
        };
        owner.lineage().find_map(|path| {
            let selecting = self.placements.workspace(&path).all().into_iter().filter(selects);
            Some((path, selecting.min_by_key(|placement| placement.name_any() == DEFAULT)?))
        })
    }

    /// `own` is the Placement's workspace.
    pub(crate) fn matches(&self, own: &Path, placement: &Placement) -> Result<Matches, Finding> {
        let invalid = |fault: String| Finding::no(INVALID_SELECTOR, fault);
        let selectors = placement.namespaces().and_then(|_| placement.locations()).map_err(invalid)?;
        let workspace = self.location_workspace(own, placement)?;
        let mut others = self.locations.workspace(&workspace).all();
        others.retain(|location| selectors.iter().any(|selector| selector.matches(location.labels())));

        let recorded = placement.selected().filter(|selected| selected.path == workspace);
        let merit = |location: &Location| {
            let is_recorded = recorded.is_some_and(|own| Some(&own.location_name) == location.metadata.name.as_ref());
            // So that Placements that select the same Locations do not all take the same one.
            let mut lot = DefaultHasher::new();
            (own, &placement.metadata.name, &location.metadata.name).hash(&mut lot);
            Reverse((location.is_available(), is_recorded, lot.finish()))
        };
        others.sort_by_cached_key(|location| merit(location));
        if others.is_empty() {
            let message = format!("no Location of workspace {workspace} matches spec.locationSelectors");
            return Err(Finding::no(NO_MATCH, message));
        }
        Ok(Matches { workspace, chosen: others.remove(0), others })
    }

    /// A stranger is not told whether a workspace exists.
    fn location_workspace(&self, own: &Path, placement: &Placement) -> Result<Path, Finding> {
        let Some(given) = &placement.spec.location_workspace else { return Ok(own.clone()) };
        let is_shared = |path: &Path| {
            let shared_with = self.tree.get(path).map(|other| other.spec.share_locations_with.clone());
            path.contains(own) || shared_with.iter().flatten().any(|friend| friend.contains(own))
        };
        given.parse().ok().or_else(|| self.tree.resident(given).ok()).filter(is_shared).ok_or_else(|| {
            let message = format!("spec.locationWorkspace: there is no workspace {given} that shares with {own}");
            Finding::no(NO_MATCH, message)
        })
    }
}
