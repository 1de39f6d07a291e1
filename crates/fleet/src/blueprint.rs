//! The TenantControlPlane that a Cluster's spec calls for. Fields that it has no say in are left to the administrators.

use std::collections::BTreeMap;

use kube::ResourceExt;
use slipway_api::cluster::ClusterSpec;
use slipway_api::kamaji::{AddonImage, Empty, Hosted, ServiceType, TenantControlPlaneSpec};
use slipway_api::names::{FINALIZER, SYSTEM_NAMESPACE, annotation, label};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_control_plane::ControlPlanes;
use slipway_operator::Key;
use slipway_provider::Management;

use crate::remote;

pub struct Blueprint<'a> {
    pub management: &'a Management,
    pub planes: &'a ControlPlanes,
}

impl Blueprint<'_> {
    /// It is nobody's yet. `None` for a version that there is not.
    pub fn plane(&self, id: &str, wanted: &ClusterSpec) -> Option<TenantControlPlane> {
        let spec = Some(self.follow(id, wanted, TenantControlPlaneSpec::default()));
        let mut spec = spec.filter(|spec| !spec.kubernetes.version.is_empty())?;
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
        Some(plane)
    }

    pub fn follow(&self, id: &str, wanted: &ClusterSpec, mut spec: TenantControlPlaneSpec) -> TenantControlPlaneSpec {
        let addons = &mut spec.addons;
        let switch =
            |addon: &mut Option<AddonImage>, is_on: bool| *addon = is_on.then(|| addon.take().unwrap_or_default());
        switch(&mut addons.core_dns, wanted.addons.core_dns);
        switch(&mut addons.kube_proxy, wanted.addons.kube_proxy);
        let needs_overlay =
            wanted.addons.pod_network && remote::needs_overlay(self.management, id, addons.flannel.is_some());
        addons.flannel = needs_overlay.then_some(Empty {});
        spec.kubernetes.version = self.planes.resolve(&wanted.version).unwrap_or(spec.kubernetes.version);
        spec.kubernetes.oidc.clone_from(&wanted.oidc);
        spec.data_store = wanted.data_store.clone().or(spec.data_store);
        spec
    }
}

/// The annotations of a Cluster's control plane. It must lack those without a value.
pub fn owned_by(cluster: &Cluster) -> BTreeMap<&'static str, Option<String>> {
    BTreeMap::from([
        (annotation::CLUSTER, Some(Key::of(cluster).to_string())),
        (annotation::CLUSTER_UID, cluster.uid()),
        (annotation::GATEWAY_PORT, cluster.annotations().get(annotation::GATEWAY_PORT).cloned()),
        (annotation::DELETION_POLICY, Some(format!("{:?}", cluster.spec.deletion_policy))),
        (annotation::OWN_POD_NETWORK, (!cluster.spec.addons.pod_network).then(|| true.to_string())),
    ])
}

/// Ten characters that start with a letter, as the name of a TenantControlPlane must. No vowels, so no words.
pub fn new_id() -> String {
    const SYMBOLS: &[u8] = b"bcdfghjkmnpqrstvwxz23456789";
    const LETTERS: usize = 19;
    (0..10)
        .map(|place| char::from(SYMBOLS[fastrand::usize(..if place == 0 { LETTERS } else { SYMBOLS.len() })]))
        .collect()
}
