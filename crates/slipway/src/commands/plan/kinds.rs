//! The kinds that a plan depends on.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::api::{ApiResource, GroupVersionKind};
use slipway_api::ec2::{self, ClassKind, EC2NodeClass};
use slipway_api::metal::MetalNodeClass;
use slipway_api::nutanix::NutanixNodeClass;
use slipway_api::simulated::SimulatedNodeClass;
use slipway_api::{LocalNodeClass, NodeClaim, NodePool, Provisioner};

pub const EC2_GROUP: &str = ec2::GROUP;
pub const EC2_CLASS: &str = ClassKind::Ec2NodeClass.name();
pub const EC2_TEMPLATE: &str = ClassKind::AwsNodeTemplate.name();

/// In the order in which a cluster is listed. Pods come before their nodes and volumes, so that these are known even
/// if they are new.
pub fn all() -> Vec<ApiResource> {
    vec![
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<Node>(&()),
        ApiResource::erase::<NodeClaim>(&()),
        ApiResource::erase::<NodePool>(&()),
        ApiResource::erase::<Provisioner>(&()),
        ApiResource::erase::<LocalNodeClass>(&()),
        ApiResource::erase::<MetalNodeClass>(&()),
        ApiResource::erase::<NutanixNodeClass>(&()),
        ApiResource::erase::<SimulatedNodeClass>(&()),
        ApiResource::erase::<EC2NodeClass>(&()),
        ApiResource::from_gvk(&GroupVersionKind::gvk(EC2_GROUP, "v1alpha1", EC2_TEMPLATE)),
        ApiResource::erase::<PodDisruptionBudget>(&()),
        ApiResource::erase::<PersistentVolumeClaim>(&()),
        ApiResource::erase::<PersistentVolume>(&()),
        ApiResource::erase::<StorageClass>(&()),
        ApiResource::erase::<CSINode>(&()),
        ApiResource::erase::<Namespace>(&()),
        ApiResource::erase::<PriorityClass>(&()),
        ApiResource::erase::<RuntimeClass>(&()),
    ]
}

/// The version that is read too, of the kinds that Karpenter has in two.
pub fn beta_of(kind: &ApiResource) -> Option<ApiResource> {
    let has_one = ["NodeClaim", "NodePool", EC2_CLASS].contains(&kind.kind.as_str());
    has_one.then(|| {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, "v1beta1", &kind.kind), &kind.plural)
    })
}

/// Few clusters have these, so their absence is not worth a remark.
pub fn is_superseded(kind: &str) -> bool {
    ["Provisioner", EC2_TEMPLATE].contains(&kind)
}

pub fn is_namespaced(kind: &str) -> bool {
    let workloads = ["Pod", "ReplicaSet", "Deployment", "StatefulSet", "Job", "DaemonSet"];
    workloads.contains(&kind) || ["PodDisruptionBudget", "PersistentVolumeClaim"].contains(&kind)
}
