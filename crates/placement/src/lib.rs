//! Who may have which clusters, and where they run: Workspaces, Locations and Placements, and the choice of a Site.

mod defaults;
mod lister;
mod locations;
mod placements;
mod placer;
mod selection;
mod tree;
mod workspaces;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use slipway_api::{Cluster, Location, Placement, Site};
use slipway_operator::{Cache, Selection};

pub use crate::defaults::create_defaults;
pub use crate::lister::{Lister, Within};
pub use crate::placements::follow_locations;
pub use crate::placer::Placer;
pub use crate::tree::Tree;

/// How many objects of a kind are looked at, and so written, at one time.
const AT_ONCE: usize = 16;

/// All that the controllers here read, with one watch for each kind.
pub struct Directory {
    pub tree: Tree,
    pub locations: Lister<Location>,
    pub placements: Lister<Placement>,
    pub sites: Cache<Site>,
    pub clusters: Cache<Cluster>,
}

impl Directory {
    pub fn new(client: &Client, sites: Cache<Site>, clusters: Cache<Cluster>) -> Self {
        Self {
            tree: Tree::new(client),
            locations: Lister::of_all(client, Selection::default()),
            placements: Lister::of_all(client, Selection { tags: placements::tags, ..Selection::default() }),
            sites,
            clusters,
        }
    }

    pub async fn fresh(&self) -> Result<()> {
        self.tree.fresh().await?;
        self.locations.cache.fresh().await?;
        self.placements.cache.fresh().await?;
        self.sites.fresh().await?;
        self.clusters.fresh().await
    }
}

/// `kubeconfigs` has the Secrets that Slipway has made for Clusters. Runs until it is dropped.
pub async fn run(client: &Client, placer: &Arc<Placer>, kubeconfigs: &Cache<Secret>) {
    let directory = &placer.directory;
    tokio::join!(workspaces::run(client, placer, kubeconfigs), locations::run(directory), placements::run(directory));
}
