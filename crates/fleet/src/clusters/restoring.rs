//! Carries a restore or a clone through. For as long as the Cluster names what was staged, it stays stopped.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use slipway_api::Cluster;
use slipway_api::backup::RESTORING;
use slipway_api::cluster::ClusterStatus;
use slipway_api::condition::Finding;
use slipway_api::names::annotation;
use slipway_backup::ClusterRecord;
use slipway_operator::{Key, describe};

use super::resting::POLL;
use super::{Clusters, is_plane_of};
use crate::backups::staging::Staging;
use crate::plane_key;
use crate::status::Seen;

impl Clusters {
    pub(super) async fn restore(&self, cluster: &mut Cluster, name: &str, seen: &mut Seen) -> Result<()> {
        ensure!(!cluster.spec.is_attached(), "an attached cluster cannot have the annotation {}", annotation::RESTORE);
        let staging = Staging::find(&self.planes.direct, name, &Key::of(&*cluster)).await?;
        let record = staging.manifest.cluster().context("what is staged is not a cluster")?.clone();
        // Not only after the cluster has been stopped.
        self.check_id(cluster, &record)?;
        record.version.iter().try_for_each(|version| self.planes.resolve(version).map(drop))?;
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

    pub(super) fn check_id(&self, cluster: &Cluster, record: &ClusterRecord) -> Result<()> {
        let holder = self.planes.objects.get(&plane_key(&record.id));
        let is_free = holder.is_none_or(|plane| is_plane_of(&plane, cluster))
            && self.management.clusters.group(&record.id).iter().all(|other| other.uid() == cluster.uid());
        ensure!(is_free, "the cluster that was backed up, {}, is still there; delete it, or clone it", record.id);
        Ok(())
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
            let hosted = ClusterStatus { id: Some(record.id.clone()), ..ClusterStatus::default() };
            *cluster = clusters.set_status(cluster, cluster.status.clone().unwrap_or_default().around(hosted)).await?;
        }
        seen.plane = self.provide_plane(cluster, seen).await?;
        let plane = seen.plane.as_ref().context("spec.version is unknown")?;
        if let Some(waiting_for) = self.stop(cluster, plane).await? {
            return Ok(Some(waiting_for));
        }
        let (name, planes) = (staging.secret.name_any(), self.planes.clone());
        let (plane, version) = (plane_key(&record.id), record.version.clone());
        let copy = async move {
            let mut objects = staging.objects(&planes.direct).await?;
            planes.overwrite(&plane, &mut *objects, &staging.manifest.keys, version).await
        };
        if self.copying.poll(&key, &name, || tokio::spawn(copy))?.is_none() {
            return Ok(Some("copying its objects".to_owned()));
        }
        let mut status = cluster.status.clone().unwrap_or_default();
        (status.seeded_providers, status.exempts_webhooks) = (record.seeded_providers.clone(), true);
        *cluster = clusters.set_status(cluster, status).await?;
        self.end_restore(cluster, &name).await.map(|()| None)
    }

    pub(super) async fn end_restore(&self, cluster: &mut Cluster, staged: &str) -> Result<()> {
        let done = json!({"metadata": {"annotations": {annotation::RESTORE: null, annotation::ABANDON_SITE: null}}});
        *cluster = self.management.clusters.patch(cluster, done).await?;
        Staging::discard(&self.planes.direct, staged).await
    }
}
