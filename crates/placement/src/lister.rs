//! The objects of one kind, by workspace and name. A workspace's objects are those in its home.

use std::sync::Arc;

use kube::core::{NamespaceResourceScope, Selector, SelectorExt, Status};
use kube::{Client, ResourceExt};
use slipway_api::workspace::Path;
use slipway_operator::{Cache, Kind, Selection};

/// It reads from memory. Until its cache is fresh, a miss means nothing.
pub struct Lister<K: Kind> {
    pub cache: Cache<K>,
}

/// Narrowed to one workspace.
pub struct Within<'a, K: Kind> {
    cache: &'a Cache<K>,
    home: String,
}

impl<K: Kind<DynamicType = (), Scope = NamespaceResourceScope>> Lister<K> {
    /// One list and watch for all workspaces.
    pub fn of_all(client: &Client, selection: Selection<K>) -> Self {
        Self { cache: Cache::start(client, (), selection) }
    }

    /// It needs rights in that workspace only, and knows no other.
    pub fn of_one(client: &Client, workspace: &Path) -> Self {
        Self { cache: Cache::within(client, &workspace.home(), Selection::default()) }
    }

    pub fn list(&self, selector: &Selector) -> Vec<Arc<K>> {
        let is_at_home = |object: &K| object.meta().namespace.as_deref().is_some_and(Path::could_be_home);
        self.cache.select(|object| is_at_home(object) && selector.matches(object.labels()))
    }

    /// One that does not exist has no objects.
    pub fn workspace(&self, path: &Path) -> Within<'_, K> {
        Within { cache: &self.cache, home: path.home() }
    }
}

impl<K: Kind<DynamicType = ()>> Within<'_, K> {
    /// In order of name.
    pub fn list(&self, selector: &Selector) -> Vec<Arc<K>> {
        self.cache.select_in(&self.home, |object| selector.matches(object.labels()))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.list(&Selector::default())
    }

    /// A miss is the NotFound that an API server would give.
    pub fn get(&self, name: &str) -> kube::Result<Arc<K>> {
        self.cache.find(&self.home, name).ok_or_else(|| {
            let message = format!("{}.{} {name:?} not found", K::plural(&()), K::group(&()));
            kube::Error::Api(Status::failure(&message, "NotFound").with_code(404).boxed())
        })
    }
}
