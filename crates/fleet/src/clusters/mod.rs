//! The Cluster controller.

mod attachment;
mod idling;
mod plane;
mod pod_range;
mod removal;
mod resting;
mod restoring;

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
use slipway_api::sleep::FALLING_ASLEEP;
use slipway_api::{Cluster, TenantControlPlane};
use slipway_control_plane::ControlPlanes;
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, Selection, Tenant, describe};
use slipway_provider::{Management, Scope};
use tokio_util::task::AbortOnDropHandle;

use self::idling::Vigil;
use self::restoring::Copying;
use crate::attached::Link;
use crate::blueprint::new_id;
use crate::remote;
use crate::spares::Spares;
use crate::status::{self, Seen};

pub struct Clusters {
    management: Arc<Management>,
    planes: Arc<ControlPlanes>,
    spares: Arc<Spares>,
    queue: Queue,
    pub kubeconfigs: Cache<Secret>,
    running: Mutex<HashMap<Key, Running>>,
    links: Mutex<HashMap<Key, Link>>,
    copying: Mutex<HashMap<Key, Copying>>,
    giving_ranges: tokio::sync::Mutex<()>,
}

/// The autoscaler and cloud controller of one cluster.
struct Running {
    scope: Arc<Scope>,
    cloud_mode: Mode,
    vigil: Vigil,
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
    pub fn new(management: Arc<Management>, planes: Arc<ControlPlanes>, spares: Arc<Spares>, queue: Queue) -> Self {
        let kubeconfigs =
            Cache::start(&management.client, (), Selection { labels: label::CLUSTER_ID, ..Selection::default() });
        Self {
            management,
            planes,
            spares,
            queue,
            kubeconfigs,
            running: Mutex::default(),
            links: Mutex::default(),
            copying: Mutex::default(),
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
        outcome.map(|()| next.min(seen.next()))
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
        if status.id.is_none() {
            // It may have taken a spare, and been cut short.
            let mut own = self.planes.objects.group(&Key::of(cluster).to_string());
            own.retain(|plane| plane.cluster_id().is_some() && is_plane_of(plane, cluster));
            status.id = match own.pop() {
                Some(plane) => Some(plane.name_any()),
                None => self.spares.take(cluster).await?.or_else(|| Some(new_id())),
            };
        }
        self.management.clusters.set_status(cluster, status).await
    }

    async fn converge(&self, cluster: &mut Cluster, seen: &mut Seen) -> Result<()> {
        if let Some(staged) = cluster.annotations().get(annotation::RESTORE).cloned() {
            return self.restore(cluster, &staged, seen).await;
        }
        *cluster = self.identify(cluster).await?;
        if let Some(reference) = cluster.spec.kubeconfig_secret_ref.clone() {
            return self.attach(cluster, &reference, seen).await;
        }
        seen.plane = self.provide_plane(cluster, seen).await?;
        let Some(plane) = seen.plane.clone().filter(|plane| plane.metadata.deletion_timestamp.is_none()) else {
            self.stop_controllers(&Key::of(&*cluster)).await;
            return Ok(());
        };
        let rests =
            |cluster: &Cluster| plane.is_asleep() || (cluster.spec.is_asleep() && cluster.reason() == FALLING_ASLEEP);
        if !rests(cluster) {
            self.keep_awake(cluster, &plane, seen).await?;
        }
        if rests(cluster) {
            seen.scope = None;
            self.rest(cluster, &plane, seen).await?;
            self.ensure_kubeconfig(cluster, &plane).await?;
        }
        Ok(())
    }

    async fn keep_awake(&self, cluster: &mut Cluster, plane: &TenantControlPlane, seen: &mut Seen) -> Result<()> {
        let session = self.planes.session(&Key::of(plane));
        if let Some(session) = &session {
            seen.authority = Some(session.authority_id());
            seen.cut_off = remote::outage(&self.management, &plane.name_any(), session);
            let ranges = [session.network.pod_range(), session.network.service_range()];
            seen.scope = Some(self.ensure_controllers(cluster, &session.tenant, Some(ranges)));
            self.ensure_kubeconfig(cluster, plane).await?;
        } else {
            self.stop_controllers(&Key::of(&*cluster)).await;
        }
        match (seen.scope.clone(), session) {
            (scope, _) if cluster.spec.is_asleep() => self.begin_to_sleep(cluster, scope.as_deref(), seen).await,
            (Some(scope), Some(session)) => self.idle(cluster, &scope, &session, seen).await,
            _ => Ok(()),
        }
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
        running.insert(
            key,
            Running { scope: scope.clone(), cloud_mode, vigil: Vigil::default(), task: AbortOnDropHandle::new(task) },
        );
        scope
    }

    async fn forget(&self, key: &Key) {
        self.links.lock().remove(key);
        self.copying.lock().remove(key);
        self.stop_controllers(key).await;
    }

    /// Returns once they have really stopped, so that they make nothing more.
    async fn stop_controllers(&self, key: &Key) {
        let Some(running) = self.running.lock().remove(key) else { return };
        running.task.abort();
        let _ = running.task.await;
    }

    async fn ensure_kubeconfig(&self, cluster: &Cluster, plane: &TenantControlPlane) -> Result<()> {
        let context = names::context(&cluster.namespace().unwrap_or_default(), &cluster.name_any());
        let Some(text) = self.planes.kubeconfig(plane, &context).await? else { return Ok(()) };
        let (key, content) = (kubeconfig_key(cluster), ByteString(text.into_bytes()));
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
            labels: Some([(label::CLUSTER_ID.to_owned(), plane.name_any())].into()),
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
