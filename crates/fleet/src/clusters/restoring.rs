//! Carries a restore or a clone through. For as long as the Cluster names what was staged, it stays stopped.

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::Cluster;
use slipway_api::backup::RESTORING;
use slipway_api::cluster::ClusterStatus;
use slipway_api::condition::Finding;
use slipway_api::names::annotation;
use slipway_backup::ClusterRecord;
use slipway_operator::{Key, describe};
use tokio_util::task::AbortOnDropHandle;

use super::resting::POLL;
use super::{Clusters, is_plane_of};
use crate::backups::staging::Staging;
use crate::plane_key;
use crate::status::Seen;

/// It may take longer than a reconcile.
pub(super) struct Copying {
    /// The name of what was staged.
    source: String,
    task: AbortOnDropHandle<Result<()>>,
}

impl Clusters {
    pub(super) async fn restore(&self, cluster: &mut Cluster, name: &str, seen: &mut Seen) -> Result<()> {
        ensure!(!cluster.spec.is_attached(), "an attached cluster cannot have the annotation {}", annotation::RESTORE);
        let staging = Staging::find(&self.planes.direct, name, &Key::of(&*cluster)).await?;
        let record = staging.manifest.cluster().context("what is staged is not a cluster")?.clone();
        self.check(cluster, &record)?;
        if cluster.reason() != RESTORING {
            *cluster = self.begin_to_stop(cluster, RESTORING, None).await?;
        }
        let outcome = self.restore_from(cluster, staging, &record, seen).await;
        let waiting_for = outcome.as_ref().map_or_else(|error| Some(describe(error)), Clone::clone);
        seen.rest =
            Some(Finding::no(RESTORING, waiting_for.unwrap_or_else(|| "starting its control plane".to_owned())));
        seen.look_again(POLL);
        outcome.map(drop)
    }

    /// What would be found out only after the cluster has been stopped.
    fn check(&self, cluster: &Cluster, record: &ClusterRecord) -> Result<()> {
        let holder = self.planes.objects.get(&plane_key(&record.id));
        let is_free = holder.is_none_or(|plane| is_plane_of(&plane, cluster))
            && self.management.clusters.group(&record.id).iter().all(|other| other.uid() == cluster.uid());
        ensure!(is_free, "the cluster that was backed up, {}, is still there; delete it, or clone it", record.id);
        record.version.iter().try_for_each(|version| self.planes.resolve(version).map(drop))
    }

    /// Takes one step, and says what it then waits for, if anything.
    async fn restore_from(
        &self,
        cluster: &mut Cluster,
        staging: Staging,
        record: &ClusterRecord,
        seen: &mut Seen,
    ) -> Result<Option<String>> {
        let (key, clusters) = (Key::of(&*cluster), &self.management.clusters);
        self.stop_controllers(&key).await;
        if cluster.id() != Some(&record.id) {
            // The old credentials name the backup's id, so another cluster of this name goes as if it were deleted.
            if let Some(waiting_for) = self.release_own(cluster).await? {
                return Ok(Some(waiting_for));
            }
            let conditions = cluster.conditions().to_vec();
            let status = ClusterStatus { id: Some(record.id.clone()), conditions, ..ClusterStatus::default() };
            *cluster = clusters.set_status(cluster, status).await?;
        }
        seen.plane = self.provide_plane(cluster, seen).await?;
        let plane = seen.plane.as_ref().context("spec.version is unknown")?;
        if let Some(waiting_for) = self.stop(cluster, plane).await? {
            return Ok(Some(waiting_for));
        }
        let name = staging.secret.name_any();
        if !self.copy(&key, staging, record)? {
            return Ok(Some("copying its objects".to_owned()));
        }
        let mut status = cluster.status.clone().unwrap_or_default();
        (status.seeded_providers, status.exempts_webhooks) = (record.seeded_providers.clone(), true);
        *cluster = clusters.set_status(cluster, status).await?;
        *cluster = clusters.patch(cluster, json!({"metadata": {"annotations": {annotation::RESTORE: null}}})).await?;
        Staging::discard(&self.planes.direct, &name).await.map(|()| None)
    }

    /// Starts the copy, or says once that it is done.
    fn copy(&self, key: &Key, staging: Staging, record: &ClusterRecord) -> Result<bool> {
        let (mut all, source) = (self.copying.lock(), staging.secret.name_any());
        match all.remove(key) {
            Some(own) if own.source == source && own.task.is_finished() => {
                let outcome = own.task.now_or_never().and_then(Result::ok);
                return outcome.unwrap_or_else(|| Err(anyhow!("the copy has panicked"))).map(|()| true);
            }
            // That of an earlier restore ends first, so that two never write at once.
            Some(running) if !running.task.is_finished() => drop(all.insert(key.clone(), running)),
            _ => {
                let (planes, plane, version) = (self.planes.clone(), plane_key(&record.id), record.version.clone());
                let task = tokio::spawn(async move {
                    let mut objects = staging.objects(&planes.direct).await?;
                    planes.overwrite(&plane, &mut *objects, &staging.manifest.keys, version).await
                });
                all.insert(key.clone(), Copying { source, task: AbortOnDropHandle::new(task) });
            }
        }
        Ok(false)
    }
}
