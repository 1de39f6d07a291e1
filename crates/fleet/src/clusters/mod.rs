//! The Cluster controller.

mod attachment;
mod plane;
mod pod_range;
mod removal;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::future::join_all;
use ipnet::Ipv4Net;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use slipway_api::cluster::Mode;
use slipway_api::condition::Finding;
use slipway_api::names::{self, FINALIZER, KUBECONFIG_KEY, annotation, label};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_control_plane::{ControlPlanes, Session};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, Selection, Tenant, describe};
use slipway_provider::{Management, Scope};
use tokio_util::task::AbortOnDropHandle;

use crate::attached::Link;
use crate::status::{self, Seen};
use crate::{plane_key, remote};

pub struct Clusters {
    management: Arc<Management>,
    planes: Arc<ControlPlanes>,
    queue: Queue,
    pub kubeconfigs: Cache<Secret>,
    running: Mutex<HashMap<Key, Running>>,
    links: Mutex<HashMap<Key, Link>>,
    giving_ranges: tokio::sync::Mutex<()>,
}

/// The autoscaler and cloud controller of one cluster.
struct Running {
    scope: Arc<Scope>,
    cloud_mode: Mode,
    task: AbortOnDropHandle<()>,
}

pub fn owner_of_kubeconfig(secret: &Secret) -> Option<Key> {
    Some(Key::new(&secret.namespace()?, secret.name_any().strip_suffix(&names::kubeconfig_secret(""))?))
}

#[async_trait]
impl Reconcile for Clusters {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        tokio::try_join!(self.management.fresh(), self.planes.objects.fresh(), self.kubeconfigs.fresh())?;
        let cluster = self.management.clusters.get(key);
        self.release_orphans(key, cluster.as_deref()).await?;
        match cluster {
            Some(cluster) if cluster.metadata.deletion_timestamp.is_none() => return self.serve(&cluster).await,
            Some(cluster) => match &cluster.spec.kubeconfig_secret_ref {
                Some(reference) => return self.detach(&cluster, reference).await,
                None => self.delete(&cluster).await?,
            },
            None => self.forget(key).await,
        }
        Ok(Next::OnChange)
    }
}

impl Clusters {
    pub fn new(management: Arc<Management>, planes: Arc<ControlPlanes>, queue: Queue) -> Self {
        let kubeconfigs =
            Cache::start(&management.client, (), Selection { labels: label::CLUSTER_ID, ..Selection::default() });
        Self {
            management,
            planes,
            queue,
            kubeconfigs,
            running: Mutex::default(),
            links: Mutex::default(),
            giving_ranges: Default::default(),
        }
    }

    async fn serve(&self, cluster: &Cluster) -> Result<Next> {
        let (mut cluster, mut seen) =
            (self.management.clusters.add_finalizer(cluster, FINALIZER).await?, Seen::default());
        let outcome = self.converge(&mut cluster, &mut seen).await;
        seen.failure = outcome
            .as_ref()
            .err()
            .filter(|error| slipway_operator::status_code(error) != Some(409))
            .map(|error| Finding::no("Failed", describe(error)));
        let status = status::of_living(&cluster, &self.management, &seen);
        // A cluster that never starts expires like any other.
        let next = self.expire(&self.management.clusters.set_status(&cluster, status).await?).await?;
        outcome.map(|()| next)
    }

    /// Records the id before anything is made that bears it.
    async fn identify(&self, cluster: &Cluster) -> Result<Cluster> {
        let mut status = cluster.status.clone().unwrap_or_default();
        if let Some(retained) = cluster.annotations().get(annotation::RECOVER).filter(|_| status.id.is_none()) {
            ensure!(
                !cluster.spec.is_attached(),
                "an attached cluster cannot have the annotation {}",
                annotation::RECOVER
            );
            self.recover(cluster, retained).await?;
            status.id = Some(retained.clone());
        }
        status.id.get_or_insert_with(new_id);
        self.management.clusters.set_status(cluster, status).await
    }

    async fn converge(&self, cluster: &mut Cluster, seen: &mut Seen) -> Result<()> {
        *cluster = self.identify(cluster).await?;
        if let Some(reference) = cluster.spec.kubeconfig_secret_ref.clone() {
            return self.attach(cluster, &reference, seen).await;
        }
        if cluster.spec.network.pods.is_empty() {
            *cluster = self.give_pod_range(cluster).await?;
        }
        let id = cluster.id().unwrap_or_default();
        seen.version = Some(self.planes.resolve(&cluster.spec.version).map_err(|unknown| unknown.to_string()));
        seen.plane = self.ensure_plane(cluster, id).await?;
        let is_live = seen.plane.as_ref().is_some_and(|plane| plane.metadata.deletion_timestamp.is_none());
        let Some(session) = self.planes.session(&plane_key(id)).filter(|_| is_live) else {
            self.stop_controllers(&Key::of(&*cluster)).await;
            return Ok(());
        };
        seen.authority = Some(session.authority_id());
        seen.cut_off = remote::outage(&self.management, id, &session);
        let ranges = [session.network.pod_range(), session.network.service_range()];
        seen.scope = Some(self.ensure_controllers(cluster, &session.tenant, Some(ranges)));
        self.ensure_kubeconfig(cluster, id, &session).await
    }

    /// `ranges` are those of a hosted cluster's pods and Services.
    fn ensure_controllers(&self, cluster: &Cluster, tenant: &Arc<Tenant>, ranges: Option<[Ipv4Net; 2]>) -> Arc<Scope> {
        let (mut running, key) = (self.running.lock(), Key::of(cluster));
        let (id, cloud_mode) = (cluster.id().unwrap_or_default(), cluster.spec.cloud_mode());
        if let Some(current) = running.get(&key).filter(|current| {
            Arc::ptr_eq(&current.scope.tenant, tenant) && current.scope.id == id && current.cloud_mode == cloud_mode
        }) {
            return current.scope.clone();
        }
        let scope = Arc::new(Scope::new(
            id.to_owned(),
            key.clone(),
            tenant.clone(),
            self.management.clone(),
            self.queue.clone(),
        ));
        let autoscaler = slipway_autoscaler::run(scope.clone());
        let cloud = slipway_cloud_controller::run(scope.clone(), cloud_mode, ranges);
        let watch = scope.clone().keep_watch();
        let own = scope.clone();
        let task = tokio::spawn(async move {
            let providers = join_all(own.management.providers.iter().map(|provider| provider.accompany(own.clone())));
            tokio::join!(autoscaler, cloud, watch, providers);
        });
        running.insert(key, Running { scope: scope.clone(), cloud_mode, task: AbortOnDropHandle::new(task) });
        scope
    }

    async fn forget(&self, key: &Key) {
        self.links.lock().remove(key);
        self.stop_controllers(key).await;
    }

    /// Returns once they have really stopped, so that they make nothing more.
    async fn stop_controllers(&self, key: &Key) {
        let Some(running) = self.running.lock().remove(key) else { return };
        running.task.abort();
        let _ = running.task.await;
    }

    async fn ensure_kubeconfig(&self, cluster: &Cluster, id: &str, session: &Session) -> Result<()> {
        let (key, content) = (
            kubeconfig_key(cluster),
            ByteString(
                session
                    .kubeconfig(&names::context(&cluster.namespace().unwrap_or_default(), &cluster.name_any()))?
                    .into_bytes(),
            ),
        );
        let stored = self.kubeconfigs.get(&key);
        if stored
            .as_ref()
            .is_some_and(|stored| stored.data.as_ref().and_then(|data| data.get(KUBECONFIG_KEY)) == Some(&content))
        {
            return Ok(());
        }
        if stored.is_none() {
            let is_ours = |secret: Secret| {
                secret.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
            };
            ensure!(
                self.kubeconfigs.fetch(&key).await?.is_none_or(is_ours),
                "Secret {key} is someone else's; delete it, or name the cluster differently"
            );
        }
        let metadata = ObjectMeta {
            name: Some(key.name),
            namespace: Some(key.namespace),
            labels: Some([(label::CLUSTER_ID.to_owned(), id.to_owned())].into()),
            owner_references: cluster.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let data = Some([(KUBECONFIG_KEY.to_owned(), content)].into());
        self.kubeconfigs.apply(&Secret { metadata, data, ..Secret::default() }).await.map(drop)
    }
}

fn is_plane_of(plane: &TenantControlPlane, cluster: &Cluster) -> bool {
    plane.annotations().get(annotation::CLUSTER_UID) == cluster.metadata.uid.as_ref()
}

fn kubeconfig_key(cluster: &Cluster) -> Key {
    Key::new(&cluster.namespace().unwrap_or_default(), &names::kubeconfig_secret(&cluster.name_any()))
}

/// Ten characters that start with a letter, as the name of a TenantControlPlane must. No vowels, so no words.
fn new_id() -> String {
    const SYMBOLS: &[u8] = b"bcdfghjkmnpqrstvwxz23456789";
    const LETTERS: usize = 19;
    (0..10)
        .map(|place| char::from(SYMBOLS[fastrand::usize(..if place == 0 { LETTERS } else { SYMBOLS.len() })]))
        .collect()
}
