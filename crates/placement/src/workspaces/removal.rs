//! The end of a Workspace: its clusters if it is told so, then its children, and last its home.

use anyhow::Result;
use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::FINALIZER;
use slipway_api::names::annotation::DELETE_CLUSTERS;
use slipway_api::{Cluster, Workspace};
use slipway_operator::{Key, Next, describe};

use super::{RETRY, Workspaces, is_home_of};

impl Workspaces {
    pub(super) async fn remove(&self, workspace: &Workspace) -> Result<Next> {
        let workspaces = &self.directory.tree.workspaces.cache;
        let outcome = self.empty(workspace).await;
        let Some(waiting_for) = outcome.unwrap_or_else(|error| Some(describe(&error))) else {
            return workspaces.remove_finalizer(workspace, FINALIZER).await.map(|()| Next::OnChange);
        };
        let (mut status, finding) =
            (workspace.status.clone().unwrap_or_default(), Finding::no("Deleting", waiting_for));
        condition::set(&mut status.conditions, READY, finding, workspace.metadata.generation, Timestamp::now());
        workspaces.set_status(workspace, status).await.map(|_| Next::After(RETRY))
    }

    /// Takes one step, and says what it then waits for, if anything. It asks the server what is left.
    async fn empty(&self, workspace: &Workspace) -> Result<Option<String>> {
        let (tree, all) = (&self.directory.tree, ListParams::default());
        let is_told = workspace.annotations().get(DELETE_CLUSTERS).is_some_and(|value| value == "true");
        let mut clusters = Vec::new();
        for namespace in workspace.namespaces() {
            clusters.extend(Api::<Cluster>::namespaced(self.client.clone(), &namespace).list(&all).await?);
        }
        if let Some(first) = clusters.first().filter(|_| !is_told) {
            let advice = format!("delete its clusters, or give it the annotation {DELETE_CLUSTERS}=true");
            return Ok(Some(format!("it has cluster {}; {advice}", Key::of(first))));
        }
        for cluster in &clusters {
            self.directory.clusters.delete(cluster).await?;
        }

        let (key, mut children) = (Key::of(workspace), Vec::new());
        if let Some(path) = workspace.path() {
            children = Api::<Workspace>::namespaced(self.client.clone(), &path.home()).list(&all).await?.items;
        }
        for child in &children {
            if is_told && child.annotations().get(DELETE_CLUSTERS).is_none_or(|value| value != "true") {
                let order = json!({"metadata": {"annotations": {DELETE_CLUSTERS: "true"}}});
                tree.workspaces.cache.patch(child, order).await?;
            }
            tree.workspaces.cache.delete(child).await?;
        }
        if !clusters.is_empty() || !children.is_empty() {
            return Ok(Some(format!("waiting for {} cluster(s) and {} workspace(s)", clusters.len(), children.len())));
        }

        self.access.grant(&key, None).await?;
        // The status may not yet have the home that was made for it.
        let path = tree.resident(&key.namespace).ok().and_then(|parent| parent.child(&key.name).ok());
        let home = workspace.path().or(path.as_ref()).and_then(|path| tree.namespaces.get(&Key::global(&path.home())));
        let Some(home) = home.filter(|home| is_home_of(home, workspace)) else { return Ok(None) };
        tree.namespaces.delete(&home).await?;
        Ok(Some(format!("waiting for namespace {} to go", home.name_any())))
    }
}
