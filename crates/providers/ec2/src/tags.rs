//! The tags by which Slipway, and Karpenter, know their own.

use slipway_aws::{Filter, Tags};

use crate::account::Link;

pub const INSTALLATION: &str = "slipway.dev/installation";
pub const CLUSTER: &str = "slipway.dev/cluster-id";
/// The client token of an instance's batch.
pub const LAUNCH: &str = "slipway.dev/launch";
/// On what belongs to an attached cluster, and so stays when that is detached.
pub const EKS_CLUSTER: &str = "eks:eks-cluster-name";

const RESERVED_STARTS: [&str; 3] = ["slipway.dev/", "kubernetes.io/cluster", "aws:"];
const RESERVED: [&str; 6] = [
    EKS_CLUSTER,
    "karpenter.sh/nodepool",
    "karpenter.sh/nodeclaim",
    "karpenter.sh/provisioner-name",
    "karpenter.sh/managed-by",
    "karpenter.k8s.aws/ec2nodeclass",
];

pub fn is_reserved(key: &str) -> bool {
    RESERVED.contains(&key) || RESERVED_STARTS.iter().any(|start| key.starts_with(start))
}

pub fn owned_by_eks(cluster: &str) -> (String, String) {
    (format!("kubernetes.io/cluster/{cluster}"), "owned".to_owned())
}

pub fn of_cluster(link: &Link, cluster_id: &str) -> Tags {
    [(INSTALLATION.to_owned(), link.installation.clone()), (CLUSTER.to_owned(), cluster_id.to_owned())].into()
}

pub fn having(key: &str, value: &str) -> Filter {
    Filter::new(format!("tag:{key}"), [value])
}
