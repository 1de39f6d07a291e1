//! The kinds that a plan depends on.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::api::{ApiResource, GroupVersionKind};
use slipway_api::simulated::SimulatedNodeClass;
use slipway_api::{LocalNodeClass, NodeClaim, NodePool};

pub const EC2_GROUP: &str = "karpenter.k8s.aws";
pub const EC2_CLASS: &str = "EC2NodeClass";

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
        ApiResource::erase::<LocalNodeClass>(&()),
        ApiResource::erase::<SimulatedNodeClass>(&()),
        ApiResource::from_gvk(&GroupVersionKind::gvk(EC2_GROUP, "v1", EC2_CLASS)),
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

pub fn is_namespaced(kind: &str) -> bool {
    let workloads = ["Pod", "ReplicaSet", "Deployment", "StatefulSet", "Job", "DaemonSet"];
    workloads.contains(&kind) || ["PodDisruptionBudget", "PersistentVolumeClaim"].contains(&kind)
}
