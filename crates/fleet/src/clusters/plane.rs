//! Keeps a Cluster's TenantControlPlane.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use slipway_api::names::annotation;
use slipway_api::{Cluster, TenantControlPlane};
use slipway_operator::difference;

use super::{Clusters, is_plane_of};
use crate::blueprint::{Blueprint, owned_by};
use crate::plane_key;
use crate::status::Seen;

impl Clusters {
    /// `None` while a new Cluster asks for a version that there is not.
    pub(super) async fn provide_plane(
        &self,
        cluster: &mut Cluster,
        seen: &mut Seen,
    ) -> Result<Option<TenantControlPlane>> {
        if cluster.spec.network.pods.is_empty() {
            *cluster = self.give_pod_range(cluster).await?;
        }
        seen.version = Some(self.planes.resolve(&cluster.spec.version).map_err(|unknown| unknown.to_string()));
        self.ensure_plane(cluster, cluster.id().unwrap_or_default()).await
    }

    async fn ensure_plane(&self, cluster: &Cluster, id: &str) -> Result<Option<TenantControlPlane>> {
        let (blueprint, existing) =
            (Blueprint { management: &self.management, planes: &self.planes }, self.planes.objects.get(&plane_key(id)));
        // One that runs is stopped only once its machines have gone.
        let is_to_stop = cluster.is_to_sleep() || cluster.annotations().contains_key(annotation::RESTORE);
        let is_asleep = is_to_stop && existing.as_ref().is_none_or(|plane| plane.is_asleep());
        let mut annotations = owned_by(cluster);
        annotations.insert(annotation::ASLEEP, is_asleep.then(|| true.to_string()));
        if let Some(plane) = existing {
            ensure!(is_plane_of(&plane, cluster), "status.id {id} belongs to another Cluster");
            let spec = blueprint.follow(id, &cluster.spec, plane.spec.clone());
            if plane.spec == spec
                && annotations.iter().all(|(key, value)| plane.annotations().get(*key) == value.as_ref())
            {
                return Ok(Some((*plane).clone()));
            }
            let patch =
                json!({"metadata": {"annotations": annotations}, "spec": difference(&json!(plane.spec), &json!(spec))});
            return self.planes.objects.patch(&plane, patch).await.map(Some);
        }

        // Starting afresh would give an empty cluster under the old name, and hide the loss.
        let has_run = cluster.status.as_ref().is_some_and(|status| status.version.is_some());
        ensure!(
            !has_run,
            "its TenantControlPlane {} has been deleted; delete the Cluster and create it again",
            plane_key(id)
        );
        let Some(mut plane) = blueprint.plane(id, &cluster.spec) else { return Ok(None) };
        plane
            .annotations_mut()
            .extend(annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        self.planes.objects.apply(&plane).await.map(Some)
    }
}
