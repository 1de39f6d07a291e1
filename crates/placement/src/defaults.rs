//! What lets a new installation place clusters on itself.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ObjectMeta;
use slipway_api::scheduling::{DEFAULT, PlacementSpec};
use slipway_api::workspace::Path;
use slipway_api::{Location, Placement, Site, site};
use slipway_operator::Key;

use crate::Directory;

const LABEL: &str = "slipway.dev/location";

/// The Site comes last. While it is there, a Location or Placement that has been deleted stays away.
pub async fn create_defaults(directory: &Directory) -> Result<()> {
    directory.fresh().await?;
    if directory.sites.get(&Key::global(site::LOCAL)).is_some() {
        return Ok(());
    }
    let (root, labels) = (Path::root(), Some([(LABEL.to_owned(), DEFAULT.to_owned())].into()));
    let metadata = ObjectMeta { name: Some(DEFAULT.to_owned()), namespace: Some(root.home()), ..ObjectMeta::default() };
    if directory.locations.workspace(&root).get(DEFAULT).is_err() {
        let metadata = ObjectMeta { labels: labels.clone(), ..metadata.clone() };
        directory.locations.cache.create(&Location { metadata, spec: Default::default(), status: None }).await?;
    }
    if directory.placements.workspace(&root).get(DEFAULT).is_err() {
        let location_selectors = vec![LabelSelector { match_labels: labels, match_expressions: None }];
        let spec = PlacementSpec { location_selectors, ..PlacementSpec::default() };
        directory.placements.cache.create(&Placement { metadata, spec, status: None }).await?;
    }
    directory.sites.create(&Site::new(site::LOCAL, Default::default())).await.map(drop)
}
