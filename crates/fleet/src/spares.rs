//! Control planes that are started before anyone asks for them.
//!
//! A spare becomes a Cluster's by one write, which only one Cluster can win, and it never becomes a spare again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use kube::Api;
use kube::ResourceExt;
use kube::api::ListParams;
use parking_lot::Mutex;
use serde_json::json;
use slipway_api::cluster::{ClusterSpec, Network};
use slipway_api::condition::{self, READY};
use slipway_api::names::annotation::{GATEWAY_PORT, SPARE, STOCKED};
use slipway_api::{Cluster, NodePool, TenantControlPlane};
use slipway_control_plane::ControlPlanes;
use slipway_operator::{Keeper, Key, Next, Pass, Tenant, Wake, run_passes, status_code};
use slipway_provider::{Management, fingerprint};
use tokio::sync::watch;

use crate::blueprint::{Blueprint, new_id, owned_by};
use crate::plane_key;

/// The cluster that has just taken a spare gets the cores to itself for this long.
const PAUSE: Duration = Duration::from_secs(3);
/// How soon a change of the default ranges is followed.
const RECHECK: Duration = Duration::from_secs(30);

pub struct SpareSettings {
    pub count: usize,
    /// The ranges that new clusters get.
    pub network: watch::Receiver<Network>,
}

pub struct Spares {
    management: Arc<Management>,
    planes: Arc<ControlPlanes>,
    settings: SpareSettings,
    /// By id, those that have all that a cluster starts with, each with the connection through which it got that.
    stocked: Mutex<HashMap<String, Weak<Tenant>>>,
    last_taken: Mutex<Option<Instant>>,
}

impl Spares {
    pub fn new(management: Arc<Management>, planes: Arc<ControlPlanes>, settings: SpareSettings) -> Self {
        Self { management, planes, settings, stocked: Mutex::default(), last_taken: Mutex::default() }
    }

    /// Returns the id of the spare that is now this Cluster's.
    pub async fn take(&self, cluster: &Cluster) -> Result<Option<String>> {
        let (spec, ids) = (&cluster.spec, Vec::from_iter(self.stocked.lock().keys().cloned()));
        let is_special = spec.is_attached() || cluster.is_to_sleep() || spec.controllers.is_some();
        if ids.is_empty() || is_special || cluster.annotations().contains_key(GATEWAY_PORT) {
            return Ok(None);
        }
        let wanted = self.mark_for(spec);
        for plane in ids.iter().filter_map(|id| self.planes.objects.get(&plane_key(id))) {
            if wanted.is_none() || plane.annotations().get(SPARE) != wanted.as_ref() || !is_ready(&plane) {
                continue;
            }
            let mut annotations = json!(owned_by(cluster));
            (annotations[SPARE], annotations[STOCKED]) = (json!(null), json!(null));
            *self.last_taken.lock() = Some(Instant::now());
            match self.planes.objects.patch(&plane, json!({"metadata": {"annotations": annotations}})).await {
                Err(error) if matches!(status_code(&error), Some(404 | 409)) => {}
                taken => return taken.map(|plane| Some(plane.name_any())),
            }
        }
        Ok(None)
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        let wake = Wake::default().on_some(&self.planes.objects, |plane| plane.cluster_id().is_some());
        run_passes("spares".to_owned(), wake, self).await;
    }

    fn blueprint(&self) -> Blueprint<'_> {
        Blueprint { management: &self.management, planes: &self.planes }
    }

    /// Stands for all that a control plane would be made with.
    fn mark_for(&self, spec: &ClusterSpec) -> Option<String> {
        let plane = self.blueprint().plane("", spec).filter(|_| !spec.network.pods.is_empty())?;
        Some(fingerprint(json!(plane.spec)))
    }

    /// Does what a new cluster's autoscaler would take a second for.
    async fn stock(&self, plane: &TenantControlPlane) -> Result<bool> {
        let Some(session) = self.planes.session(&Key::of(plane)).filter(|_| is_ready(plane)) else { return Ok(false) };
        let (id, tenant) = (plane.name_any(), Arc::downgrade(&session.tenant));
        if !self.stocked.lock().get(&id).is_some_and(|known| known.ptr_eq(&tenant)) {
            let mut keeper = Keeper::new(session.tenant.clone(), || {});
            slipway_autoscaler::keep_kinds(&mut keeper, &self.management).await?;
            // An API server sets up the storage of a kind at the first request for it.
            Api::<NodePool>::all(session.tenant.client.clone()).list_metadata(&ListParams::default()).await?;
            self.stocked.lock().insert(id, tenant);
        }
        if !plane.annotations().contains_key(STOCKED) {
            self.planes.objects.patch(plane, json!({"metadata": {"annotations": {STOCKED: "true"}}})).await?;
        }
        Ok(true)
    }
}

#[async_trait]
impl Pass for &Spares {
    async fn pass(&mut self) -> Result<Next> {
        let (objects, count) = (&self.planes.objects, self.settings.count);
        objects.fresh().await?;
        let spec = ClusterSpec { network: self.settings.network.borrow().clone(), ..ClusterSpec::default() };
        let (mark, mut kept) = (self.mark_for(&spec), Vec::new());
        let is_spare =
            |plane: &TenantControlPlane| plane.cluster_id().is_some() && plane.annotations().contains_key(SPARE);
        for plane in objects.select(|plane| is_spare(plane) && plane.metadata.deletion_timestamp.is_none()) {
            match plane.annotations().get(SPARE) == mark.as_ref() && kept.len() < count {
                true => kept.push(plane),
                // Not if a Cluster has just taken it.
                false => objects.delete_unchanged(&plane).await?,
            }
        }
        self.stocked.lock().retain(|id, _| kept.iter().any(|plane| plane.name_any() == *id));
        let mut are_all_stocked = true;
        for plane in &kept {
            are_all_stocked &= self.stock(plane).await?;
        }
        let pause = self.last_taken.lock().and_then(|then| PAUSE.checked_sub(then.elapsed()));
        if let Some((mut plane, mark)) = self.blueprint().plane(&new_id(), &spec).zip(mark)
            && are_all_stocked
            && kept.len() < count
            && pause.is_none()
        {
            plane.annotations_mut().insert(SPARE.to_owned(), mark);
            objects.create(&plane).await?;
        }
        // After a restart a session comes with no change to its object.
        let recheck = if are_all_stocked { RECHECK } else { Duration::from_secs(1) };
        Ok(if count == 0 { Next::OnChange } else { Next::After(pause.unwrap_or(recheck)) })
    }
}

fn is_ready(plane: &TenantControlPlane) -> bool {
    plane.metadata.deletion_timestamp.is_none() && condition::holds(plane.conditions(), READY)
}
