//! A Cluster's TenantControlPlane. Fields that the Cluster has no say in are left to the administrators.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use slipway_api::kamaji::{AddonImage, Empty, Hosted, ServiceType, TenantControlPlaneSpec};
use slipway_api::names::{FINALIZER, SYSTEM_NAMESPACE, annotation, label};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_operator::Key;

use super::{Clusters, is_plane_of};
use crate::{plane_key, remote};

impl Clusters {
    /// `None` while a new Cluster asks for a version that there is not.
    pub(super) async fn ensure_plane(&self, cluster: &Cluster, id: &str) -> Result<Option<TenantControlPlane>> {
        let wanted = &cluster.spec;
        let followed = [
            (annotation::GATEWAY_PORT, cluster.annotations().get(annotation::GATEWAY_PORT).cloned()),
            (annotation::DELETION_POLICY, Some(format!("{:?}", wanted.deletion_policy))),
            (annotation::OWN_POD_NETWORK, (!wanted.addons.pod_network).then(|| true.to_string())),
        ];
        if let Some(plane) = self.planes.objects.get(&plane_key(id)) {
            ensure!(is_plane_of(&plane, cluster), "status.id {id} belongs to another Cluster");
            let spec = self.follow(cluster, id, plane.spec.clone());
            if plane.spec == spec && followed.iter().all(|(key, value)| plane.annotations().get(*key) == value.as_ref())
            {
                return Ok(Some((*plane).clone()));
            }
            let addons = json!({"coreDNS": spec.addons.core_dns, "kubeProxy": spec.addons.kube_proxy, "flannel": spec.addons.flannel});
            let patch = json!({
                "metadata": {"annotations": BTreeMap::from(followed)},
                "spec": {"addons": addons, "kubernetes": {"version": spec.kubernetes.version}, "dataStore": spec.data_store},
            });
            return self.planes.objects.patch(&plane, patch).await.map(Some);
        }

        // Starting afresh would give an empty cluster under the old name, and hide the loss.
        let has_run = cluster.status.as_ref().is_some_and(|status| status.version.is_some());
        ensure!(
            !has_run,
            "its TenantControlPlane {} has been deleted; delete the Cluster and create it again",
            plane_key(id)
        );
        let mut spec = self.follow(cluster, id, TenantControlPlaneSpec::default());
        if spec.kubernetes.version.is_empty() {
            return Ok(None);
        }
        spec.network_profile.pod_cidrs = wanted.network.pods.iter().map(|range| (*range).into()).collect();
        spec.network_profile.service_cidrs = wanted.network.services.iter().map(|range| (*range).into()).collect();
        if self.planes.hosted() == Hosted::AsPods {
            // Its nodes are outside the management cluster.
            spec.control_plane.service.service_type = ServiceType::LoadBalancer;
            spec.addons.konnectivity = Some(Box::default());
        }
        let mut plane = TenantControlPlane::new(id, spec);
        plane.metadata.namespace = Some(SYSTEM_NAMESPACE.to_owned());
        plane.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        plane.labels_mut().insert(label::CLUSTER_ID.to_owned(), id.to_owned());
        let owner =
            [(annotation::CLUSTER, Some(Key::of(cluster).to_string())), (annotation::CLUSTER_UID, cluster.uid())];
        let annotations = owner.into_iter().chain(followed).filter_map(|(key, value)| Some((key.to_owned(), value?)));
        plane.annotations_mut().extend(annotations);
        self.planes.objects.apply(&plane).await.map(Some)
    }

    fn follow(&self, cluster: &Cluster, id: &str, mut spec: TenantControlPlaneSpec) -> TenantControlPlaneSpec {
        let (wanted, addons) = (&cluster.spec, &mut spec.addons);
        let switch =
            |addon: &mut Option<AddonImage>, is_on: bool| *addon = is_on.then(|| addon.take().unwrap_or_default());
        switch(&mut addons.core_dns, wanted.addons.core_dns);
        switch(&mut addons.kube_proxy, wanted.addons.kube_proxy);
        let needs_overlay =
            wanted.addons.pod_network && remote::needs_overlay(&self.management, id, addons.flannel.is_some());
        addons.flannel = needs_overlay.then_some(Empty {});
        spec.kubernetes.version = self.planes.resolve(&wanted.version).unwrap_or(spec.kubernetes.version);
        spec.data_store = wanted.data_store.clone().or(spec.data_store);
        spec
    }
}
