//! The end of a Cluster, and the way back for one whose data was retained.
//!
//! Retained data is held by its TenantControlPlane, which stays, stopped, until a new Cluster takes it over.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::cluster::DeletionPolicy;
use slipway_api::condition::{self, READY};
use slipway_api::names::{FINALIZER, annotation};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_control_plane::RETAINED;
use slipway_operator::{Key, Next};

use super::kubeconfig::kubeconfig_key;
use super::{Clusters, is_plane_of};
use crate::{cluster_of, plane_key, status};

/// Timers stand still while the machine is suspended, and a time to live does not.
const LONGEST_TIMER: Duration = Duration::from_secs(30);

impl Clusters {
    /// Deletes the Cluster if its time is up, and otherwise says when to look again.
    pub(super) async fn expire(&self, cluster: &Cluster) -> Result<Next> {
        let Some(end) = cluster.expires_at() else { return Ok(Next::OnChange) };
        if let Ok(left) = Duration::try_from(end.duration_since(Timestamp::now())) {
            // One clock serves all that sleep.
            return Ok(if cluster.spec.is_asleep() { Next::OnChange } else { Next::After(left.min(LONGEST_TIMER)) });
        }
        tracing::info!(cluster = %Key::of(cluster), "deleting a cluster whose ttl is over");
        // Only its workspace's limit can end the life of such a Cluster.
        if cluster.spec.deletion_policy == DeletionPolicy::Refuse {
            let retain = json!({"spec": {"deletionPolicy": DeletionPolicy::Retain}});
            let wish = if cluster.spec.is_attached() { json!({"spec": {"deletionPolicy": null}}) } else { retain };
            return self.management.clusters.patch(cluster, wish).await.map(|_| Next::OnChange);
        }
        // Not if the ttl has been extended meanwhile.
        self.management.clusters.delete_unchanged(cluster).await.map(|()| Next::OnChange)
    }

    pub(super) async fn delete(&self, cluster: &Cluster) -> Result<()> {
        self.forget(&Key::of(cluster)).await;
        let elsewhere = self.delete_copy(cluster).await?;
        if let Some(waiting_for) = self.release_own(cluster).await?.or(elsewhere) {
            let mut status = status::of_deleted(cluster, waiting_for);
            if cluster.remote_site().is_none() {
                status::count_machines(&mut status, &self.management);
            }
            return self.management.clusters.set_status(cluster, status).await.map(drop);
        }
        if let Some(secret) = self.kubeconfigs.get(&kubeconfig_key(cluster)) {
            self.kubeconfigs.delete(&secret).await?;
        }
        self.management.clusters.remove_finalizer(cluster, FINALIZER).await
    }

    /// Like [`Self::release`], for whatever this Cluster has.
    pub(super) async fn release_own(&self, cluster: &Cluster) -> Result<Option<String>> {
        let is_own =
            |id: &&str| self.planes.objects.get(&plane_key(id)).is_none_or(|plane| is_plane_of(&plane, cluster));
        match cluster.id().filter(is_own) {
            Some(id) => self.release(id, cluster.spec.deletion_policy).await,
            None => Ok(None),
        }
    }

    /// Takes one step in removing all that bears an id, and says what it then waits for, if anything.
    /// A deletion that should have been refused, and has got this far, retains the data.
    pub(super) async fn release(&self, id: &str, policy: DeletionPolicy) -> Result<Option<String>> {
        if let Some(waiting_for) = self.terminate_machines(id).await? {
            return Ok(Some(waiting_for));
        }
        let pooled = &self.management.pooled.balancers;
        for name in pooled.names(id).await? {
            pooled.delete(id, &name).await?;
        }
        for provider in &self.management.providers {
            provider.release(id).await?;
            if policy == DeletionPolicy::Delete {
                provider.erase(id).await?;
            }
        }
        let Some(plane) = self.planes.objects.get(&plane_key(id)) else { return Ok(None) };
        if policy != DeletionPolicy::Delete {
            return self.retain(&plane).await;
        }
        self.planes.objects.delete(&plane).await?;
        Ok(Some("waiting for the control plane and its data to be removed".to_owned()))
    }

    /// Says what it then waits for, if anything.
    pub(super) async fn terminate_machines(&self, id: &str) -> Result<Option<String>> {
        let machines = self.management.machines_of(id);
        for machine in &machines {
            self.management.machines.delete(machine).await?;
        }
        Ok((!machines.is_empty()).then(|| format!("waiting for {} machine(s) to be terminated", machines.len())))
    }

    async fn retain(&self, plane: &TenantControlPlane) -> Result<Option<String>> {
        if !plane.is_retained() {
            let marks = json!({annotation::RETAINED: format!("{:.0}", Timestamp::now()), annotation::DELETION_POLICY: DeletionPolicy::Retain});
            self.planes.objects.patch(plane, json!({"metadata": {"annotations": marks}})).await?;
        }
        let has_stopped = condition::find(plane.conditions(), READY).is_some_and(|ready| ready.reason == RETAINED);
        Ok((!has_stopped).then(|| "waiting for the control plane to stop".to_owned()))
    }

    /// Follows the recorded policy of each control plane whose Cluster of this name is gone. Either its data was
    /// retained, or someone took the Cluster's finalizer away.
    pub(super) async fn release_orphans(&self, key: &Key, cached: Option<&Cluster>) -> Result<()> {
        let is_orphan = |plane: &TenantControlPlane, cluster: Option<&Cluster>| {
            cluster.is_none_or(|cluster| !is_plane_of(plane, cluster))
        };
        let named = self.planes.objects.group(&key.to_string());
        for plane in named.into_iter().filter(|plane| cluster_of(plane).is_some() && is_orphan(plane, cached)) {
            let policy = plane.annotations().get(annotation::DELETION_POLICY);
            let policy =
                policy.and_then(|text| serde_json::from_value(json!(text)).ok()).unwrap_or(DeletionPolicy::Retain);
            let is_settled = plane.is_retained() && policy != DeletionPolicy::Delete;
            if !is_settled && is_orphan(&plane, self.management.clusters.fetch(key).await?.as_ref()) {
                if self.running.lock().get(key).is_some_and(|running| running.scope.id == plane.name_any()) {
                    self.stop_controllers(key).await;
                }
                self.release(&plane.name_any(), policy).await?;
            }
        }
        Ok(())
    }

    /// Makes a retained control plane this Cluster's. Of two that try, one loses the write.
    pub(super) async fn recover(&self, cluster: &Cluster, id: &str) -> Result<()> {
        let plane = self.planes.objects.get(&plane_key(id));
        if plane.as_ref().is_some_and(|plane| is_plane_of(plane, cluster)) {
            return Ok(());
        }
        let is_available = |plane: &TenantControlPlane| {
            plane.is_retained()
                && plane.annotations().get(annotation::DELETION_POLICY).is_some_and(|policy| policy == "Retain")
                && cluster_of(plane).map(|former| former.namespace) == cluster.namespace()
                && self.management.clusters.group(id).is_empty()
        };
        let plane = plane.filter(|plane| is_available(plane)).with_context(|| {
            format!(
                "annotation {} is {id:?}, and this namespace has no such retained data; see `slipway list`",
                annotation::RECOVER
            )
        })?;
        let (had, wants) = (&plane.spec.network_profile, &cluster.spec.network);
        ensure!(
            wants.pods == [had.pod_range()] && wants.services == [had.service_range()],
            "the retained cluster has the ranges {} and {}; create the Cluster again with those in spec.network",
            had.pod_range(),
            had.service_range()
        );
        let marks = json!({
            annotation::CLUSTER: Key::of(cluster).to_string(),
            annotation::CLUSTER_UID: cluster.uid(),
            annotation::RETAINED: null,
        });
        self.planes.objects.patch(&plane, json!({"metadata": {"annotations": marks}})).await.map(drop)
    }
}
