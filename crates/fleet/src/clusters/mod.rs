//! The Cluster controller.

mod attachment;
mod idling;
mod kubeconfig;
mod mirroring;
mod moving;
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
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use parking_lot::Mutex;
use slipway_api::cluster::{ClusterStatus, Mode};
use slipway_api::condition::Finding;
use slipway_api::names::{FINALIZER, annotation, label};
use slipway_api::sleep::FALLING_ASLEEP;
use slipway_api::{Cluster, TenantControlPlane, site};
use slipway_control_plane::ControlPlanes;
use slipway_gateway::Forwarder;
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, Selection, Tenant, describe};
use slipway_placement::Placer;
use slipway_provider::{Management, Scope};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use self::idling::Vigil;
pub use self::kubeconfig::owner_of_kubeconfig;
use crate::attached::Link;
use crate::blueprint::new_id;
use crate::chores::Chores;
use crate::sites::Sites;
use crate::spares::Spares;
use crate::status::{self, Seen};
use crate::{Fleet, remote};

/// How many Clusters have what the placer has said written at one time, so that a burst leaves the API to others too.
const PLACING_AT_ONCE: usize = 16;

pub struct Clusters {
    management: Arc<Management>,
    planes: Arc<ControlPlanes>,
    spares: Arc<Spares>,
    placer: Arc<Placer>,
    sites: Arc<Sites>,
    queue: Queue,
    pub kubeconfigs: Cache<Secret>,
    running: Mutex<HashMap<Key, Running>>,
    links: Mutex<HashMap<Key, Link>>,
    /// The ports of those at other Sites.
    fronts: Mutex<HashMap<Key, Arc<Forwarder>>>,
    copying: Chores<()>,
    shipping: Chores<String>,
    giving_ranges: tokio::sync::Mutex<()>,
    placing: Semaphore,
}

/// The autoscaler and cloud controller of one cluster.
struct Running {
    scope: Arc<Scope>,
    cloud_mode: Mode,
    vigil: Vigil,
    task: AbortOnDropHandle<()>,
}

#[async_trait]
impl Reconcile for Clusters {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let directory = &self.placer.directory;
        tokio::try_join!(
            self.management.fresh(),
            self.planes.objects.fresh(),
            self.kubeconfigs.fresh(),
            directory.fresh()
        )?;
        let cluster = self.management.clusters.get(key);
        self.placer.count(key, cluster.as_deref());
        self.release_orphans(key, cluster.as_deref()).await?;
        let sweep = self.retire_stale_copies(key, cluster.as_deref()).await;
        let next = match cluster {
            Some(cluster) if cluster.metadata.deletion_timestamp.is_none() => self.serve(&cluster).await?,
            Some(cluster) => match &cluster.spec.kubeconfig_secret_ref {
                Some(reference) => self.detach(&cluster, reference).await?,
                None => self.delete(&cluster).await.map(|()| Next::OnChange)?,
            },
            None => {
                self.forget(key).await;
                Next::OnChange
            }
        };
        Ok(next.min(sweep))
    }
}

impl Clusters {
    pub fn new(fleet: &Fleet, sites: Arc<Sites>) -> Self {
        let (management, selection) =
            (&fleet.management, Selection { labels: label::CLUSTER_ID, ..Selection::default() });
        Self {
            management: management.clone(),
            planes: fleet.planes.clone(),
            spares: fleet.spares.clone(),
            placer: fleet.placer.clone(),
            sites,
            queue: fleet.cluster_queue.clone(),
            kubeconfigs: Cache::start(&management.client, (), selection),
            running: Mutex::default(),
            links: Mutex::default(),
            fronts: Mutex::default(),
            copying: Chores::default(),
            shipping: Chores::default(),
            giving_ranges: Default::default(),
            placing: Semaphore::new(PLACING_AT_ONCE),
        }
    }

    async fn serve(&self, cluster: &Cluster) -> Result<Next> {
        let (mut cluster, status) = (cluster.clone(), self.placer.admit(cluster));
        let outcome = match status.site.as_deref() {
            Some(site::LOCAL) => self.host(&mut cluster, status).await,
            Some(_) => self.mirror(&mut cluster, status).await,
            None => {
                let _turn = self.placing.acquire().await?;
                cluster = self.management.clusters.set_status(&cluster, status::of_unplaced(&cluster, status)).await?;
                Ok(Next::OnChange)
            }
        };
        // A cluster that never starts expires like any other. A move goes only by a status that has just been written.
        let expiry = self.expire(&cluster).await?;
        let is_stale = outcome.as_ref().is_err_and(|error| slipway_operator::status_code(error) == Some(409));
        let moving = if is_stale { Next::OnChange } else { self.relocate(&mut cluster).await? };
        outcome.map(|next| next.min(expiry).min(moving))
    }

    /// `status` is what the placer has said.
    async fn host(&self, cluster: &mut Cluster, status: ClusterStatus) -> Result<Next> {
        *cluster = self.management.clusters.add_finalizer(cluster, FINALIZER).await?;
        let mut seen = Seen { public_endpoint: self.sites.public_endpoint(), ..Seen::default() };
        let outcome = self.converge(cluster, status, &mut seen).await;
        seen.failure = outcome
            .as_ref()
            .err()
            .filter(|error| slipway_operator::status_code(error) != Some(409))
            .map(|error| Finding::no("Failed", describe(error)));
        let status = status::of_living(cluster, &self.management, &seen);
        *cluster = self.management.clusters.set_status(cluster, status).await?;
        // After a move to this Slipway, the control plane has taken the port over.
        if seen.plane.iter().flat_map(|plane| &plane.status).any(|own| own.control_plane_endpoint.is_some()) {
            self.fronts.lock().remove(&Key::of(&*cluster));
        }
        outcome.map(|()| seen.next())
    }

    /// Records the id before anything is made that bears it.
    async fn identify(&self, cluster: &Cluster, mut status: ClusterStatus) -> Result<Cluster> {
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

    async fn converge(&self, cluster: &mut Cluster, status: ClusterStatus, seen: &mut Seen) -> Result<()> {
        if let Some(staged) = cluster.annotations().get(annotation::RESTORE).cloned() {
            *cluster = self.management.clusters.set_status(cluster, status).await?;
            return self.restore(cluster, &staged, seen).await;
        }
        *cluster = self.identify(cluster, status).await?;
        if let Some(reference) = cluster.spec.kubeconfig_secret_ref.clone() {
            return self.attach(cluster, &reference, seen).await;
        }
        seen.plane = self.provide_plane(cluster, seen).await?;
        let Some(plane) = seen.plane.clone().filter(|plane| plane.metadata.deletion_timestamp.is_none()) else {
            self.stop_controllers(&Key::of(&*cluster)).await;
            return Ok(());
        };
        let rests =
            |cluster: &Cluster| plane.is_asleep() || (cluster.is_to_sleep() && cluster.reason() == FALLING_ASLEEP);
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
            (scope, _) if cluster.is_to_sleep() => self.begin_to_sleep(cluster, scope.as_deref(), seen).await,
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
        self.fronts.lock().remove(key);
        self.copying.forget(key);
        self.shipping.forget(key);
        self.stop_controllers(key).await;
    }

    /// Returns once they have really stopped, so that they make nothing more.
    async fn stop_controllers(&self, key: &Key) {
        let Some(running) = self.running.lock().remove(key) else { return };
        running.task.abort();
        let _ = running.task.await;
    }
}

fn is_plane_of(plane: &TenantControlPlane, cluster: &Cluster) -> bool {
    plane.annotations().get(annotation::CLUSTER_UID) == cluster.metadata.uid.as_ref()
}
