//! The Workspace controller.

mod access;
mod removal;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use slipway_api::Workspace;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::{FINALIZER, SYSTEM_NAMESPACE, annotation};
use slipway_api::workspace::{NAMESPACES_JOINED, Path};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile};

use self::access::Access;
use crate::{AT_ONCE, Directory, Placer};

/// How soon a workspace that waits for something looks again.
const RETRY: Duration = Duration::from_secs(1);
/// How far `status.used` may lag, so that many new clusters cause few writes.
const USE_LAG: Duration = Duration::from_secs(1);

struct Workspaces {
    client: Client,
    placer: Arc<Placer>,
    directory: Arc<Directory>,
    access: Access,
    /// Held while further namespaces are chosen and recorded, so that no two workspaces get the same.
    joining: tokio::sync::Mutex<()>,
}

pub async fn run(client: &Client, placer: &Arc<Placer>, kubeconfigs: &Cache<Secret>) {
    let (queue, directory) = (Queue::default(), placer.directory.clone());
    let (access, tree) = (Access::new(client, kubeconfigs.clone()), &placer.directory.tree);
    let owners = {
        let workspaces = tree.workspaces.cache.clone();
        move |namespace: String| workspaces.group(&namespace).into_iter().map(|owner| Key::of(&*owner))
    };
    let owners_too = owners.clone();
    let _subscriptions = (
        queue.follow(&tree.workspaces.cache, |workspace| [Key::of(workspace)]),
        queue.follow(&tree.namespaces, move |namespace| owners(namespace.name_any())),
        queue.follow(kubeconfigs, move |secret| {
            secret.namespace().filter(|name| !Path::could_be_home(name)).map(&owners_too).into_iter().flatten()
        }),
        access.follow(&queue),
    );
    let follow_use = async {
        loop {
            tokio::time::sleep(USE_LAG).await;
            placer.take_changed().iter().filter_map(|path| tree.get(path)).for_each(|one| queue.poke(Key::of(&*one)));
        }
    };
    let controller =
        Workspaces { client: client.clone(), placer: placer.clone(), directory, access, joining: Default::default() };
    tokio::join!(queue.run_at_most(AT_ONCE, "Workspace", Arc::new(controller)), follow_use);
}

#[async_trait]
impl Reconcile for Workspaces {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        self.directory.fresh().await?;
        match self.directory.tree.workspaces.cache.get(key) {
            Some(workspace) if workspace.metadata.deletion_timestamp.is_none() => self.serve(&workspace).await,
            Some(workspace) => self.remove(&workspace).await,
            None => self.access.grant(key, None).await.map(|()| Next::OnChange),
        }
    }
}

impl Workspaces {
    async fn serve(&self, workspace: &Workspace) -> Result<Next> {
        let (tree, key) = (&self.directory.tree, Key::of(workspace));
        let workspace = tree.workspaces.cache.add_finalizer(workspace, FINALIZER).await?;
        let mut status = workspace.status.clone().unwrap_or_default();
        let mut note = |kind, finding| {
            condition::set(&mut status.conditions, kind, finding, workspace.metadata.generation, Timestamp::now());
        };
        let too_deep = |fault| Finding::no("TooDeep", fault);
        let path = tree.resident(&key.namespace).and_then(|parent| parent.child(&key.name).map_err(too_deep));
        let path = match path {
            Ok(path) => self.make_home(&workspace, &path).await?.map_or(Ok(path), Err),
            unknown => unknown,
        };
        let path = match path {
            Ok(path) => path,
            Err(fault) => {
                note(READY, fault);
                return tree.workspaces.cache.set_status(&workspace, status).await.map(|_| Next::After(RETRY));
            }
        };

        let _turn = self.joining.lock().await;
        tree.fresh().await?;
        let (joined, refusal) = self.further_namespaces(&workspace);
        let next = if refusal.is_some() { Next::After(RETRY) } else { Next::OnChange };
        // A namespace that nobody has is root's. So members get rights in one only while the status has it.
        let mut recorded = workspace.clone();
        recorded.status.iter_mut().for_each(|had| had.namespaces.retain(|name| joined.contains(name)));
        self.access.grant(&key, Some(&recorded)).await?;
        let has_access = recorded.path().is_some() && recorded.namespaces().len() == joined.len() + 1;
        note(
            READY,
            if has_access { Finding::yes(READY) } else { Finding::no("Starting", "giving its members rights") },
        );
        note(NAMESPACES_JOINED, refusal.unwrap_or_else(|| Finding::yes(NAMESPACES_JOINED)));
        (status.namespace, status.namespaces) = (Some(path.home()), joined);
        (status.used, status.path) = (self.placer.used_by(&path), Some(path));
        tree.workspaces.cache.set_status(&workspace, status).await.map(|_| next)
    }

    /// Says what is in the way, if anything. It never takes a namespace that it has not made.
    async fn make_home(&self, workspace: &Workspace, path: &Path) -> Result<Option<Finding>> {
        let (namespaces, name) = (&self.directory.tree.namespaces, path.home());
        let Some(home) = namespaces.get(&Key::global(&name)) else {
            let marks = [
                (annotation::WORKSPACE.to_owned(), Key::of(workspace).to_string()),
                (annotation::WORKSPACE_UID.to_owned(), workspace.uid().unwrap_or_default()),
            ];
            let metadata = ObjectMeta { name: Some(name), annotations: Some(marks.into()), ..ObjectMeta::default() };
            return namespaces.create(&Namespace { metadata, ..Namespace::default() }).await.map(|_| None);
        };
        let advice =
            format!("delete it, or give it the annotation {} with this Workspace's UID", annotation::WORKSPACE_UID);
        Ok(match () {
            () if home.metadata.deletion_timestamp.is_some() => {
                Some(Finding::no("Starting", format!("waiting for the former namespace {name} to go")))
            }
            () if is_home_of(&home, workspace) => None,
            () => Some(Finding::no("HomeTaken", format!("namespace {name} was not made for it; {advice}"))),
        })
    }

    /// Those of its spec that it can have, and why it cannot have the others.
    fn further_namespaces(&self, workspace: &Workspace) -> (Vec<String>, Option<Finding>) {
        let (tree, mut joined, mut faults) = (&self.directory.tree, Vec::new(), Vec::new());
        for name in &workspace.spec.namespaces {
            let is_special = Path::could_be_home(name) || name == SYSTEM_NAMESPACE || name.starts_with("kube-");
            let mut owners = tree.workspaces.cache.group(name);
            owners.retain(|owner| owner.uid() != workspace.uid());
            match owners.first().and_then(|owner| owner.path()) {
                _ if is_special => faults.push(format!("{name} is reserved")),
                Some(other) => faults.push(format!("{name} belongs to workspace {other}")),
                None if tree.namespaces.get(&Key::global(name)).is_none() => faults.push(format!("there is no {name}")),
                None if joined.contains(name) => {}
                None => joined.push(name.clone()),
            }
        }
        (
            joined,
            (!faults.is_empty()).then(|| Finding::no("Refused", format!("spec.namespaces: {}", faults.join("; ")))),
        )
    }
}

fn is_home_of(namespace: &Namespace, workspace: &Workspace) -> bool {
    namespace.annotations().get(annotation::WORKSPACE_UID) == workspace.metadata.uid.as_ref()
}
