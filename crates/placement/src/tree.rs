//! Which workspaces there are, and whose each namespace is. Only Slipway's own record counts, never a label.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, ResourceExt};
use slipway_api::Workspace;
use slipway_api::condition::Finding;
use slipway_api::names::annotation;
use slipway_api::workspace::Path;
use slipway_operator::{Cache, Key, Selection, Subscription};

use crate::Lister;

pub(crate) const UNKNOWN_WORKSPACE: &str = "UnknownWorkspace";

pub struct Tree {
    /// Grouped by each of their namespaces.
    pub workspaces: Lister<Workspace>,
    pub namespaces: Cache<Namespace>,
}

impl Tree {
    pub fn new(client: &Client) -> Self {
        let workspaces = Lister::of_all(client, Selection { tags: Workspace::namespaces, ..Selection::default() });
        Self { workspaces, namespaces: Cache::all(client) }
    }

    pub async fn fresh(&self) -> Result<()> {
        self.workspaces.cache.fresh().await?;
        self.namespaces.fresh().await
    }

    /// Only one that has its home. Root has no object.
    pub fn get(&self, path: &Path) -> Option<Arc<Workspace>> {
        let found = self.workspaces.workspace(&path.parent()?).get(path.name()).ok();
        found.filter(|workspace| workspace.path() == Some(path))
    }

    /// The workspace, and then each ancestor below root.
    pub fn lineage(&self, path: &Path) -> Result<Vec<(Path, Arc<Workspace>)>, Finding> {
        let found = |path: Path| match self.get(&path) {
            Some(workspace) => Ok((path, workspace)),
            None => Err(Finding::no(UNKNOWN_WORKSPACE, format!("there is no workspace {path}"))),
        };
        path.lineage().filter(|path| !path.is_root()).map(found).collect()
    }

    /// A namespace that no workspace has is root's, unless it was made as a home.
    pub fn owner(&self, namespace: &str) -> Result<Path, Finding> {
        if let Some(path) = self.workspaces.cache.group(namespace).first().and_then(|owner| owner.path()) {
            return Ok(path.clone());
        }
        let is_plain = |found: Arc<Namespace>| !found.annotations().contains_key(annotation::WORKSPACE_UID);
        if !Path::could_be_home(namespace) || self.namespaces.get(&Key::global(namespace)).is_some_and(is_plain) {
            return Ok(Path::root());
        }
        Err(Finding::no(UNKNOWN_WORKSPACE, format!("namespace {namespace} is the home of no workspace")))
    }

    /// The workspace whose home this is.
    pub fn resident(&self, namespace: &str) -> Result<Path, Finding> {
        let advice = "put it in the status.namespace of a Workspace, or for root in default";
        let found = self.owner(namespace).ok().filter(|path| path.home() == namespace);
        found.ok_or_else(|| Finding::no(UNKNOWN_WORKSPACE, format!("namespace {namespace} is no home; {advice}")))
    }

    /// Those of a workspace, and of all below it.
    pub fn namespaces_under(&self, workspace: &Workspace) -> Vec<String> {
        let children = workspace.path().map(|path| self.workspaces.workspace(path).all()).unwrap_or_default();
        let below = children.iter().flat_map(|child| self.namespaces_under(child));
        workspace.namespaces().into_iter().chain(below).collect()
    }

    /// Not for a change of what a workspace uses, or of its conditions.
    pub fn observe_workspaces(&self, observer: impl Fn(&Workspace) + Send + Sync + 'static) -> Subscription {
        self.workspaces.cache.observe_changes(|own| (own.metadata.generation, own.namespaces()), observer)
    }
}
