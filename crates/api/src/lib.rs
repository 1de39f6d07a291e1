//! Slipway's kinds, with their defaults and validation. Nothing here does I/O.

pub mod address_pool;
pub mod address_range;
pub mod aws;
pub mod backup;
pub mod check;
pub mod cluster;
pub mod condition;
pub mod duration;
pub mod ec2;
pub mod kamaji;
pub mod karpenter;
pub mod machine;
pub mod metal;
pub mod names;
pub mod node;
pub mod nutanix;
pub mod oidc;
pub mod placing;
pub mod provider;
pub mod quantity;
pub mod schedule;
pub mod scheduling;
mod schema;
pub mod simulated;
pub mod site;
pub mod sleep;
pub mod usage;
pub mod workspace;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::json;

pub use address_pool::AddressPool;
pub use cluster::Cluster;
pub use kamaji::{DataStore, TenantControlPlane};
pub use karpenter::{NodeClaim, NodePool, Provisioner};
pub use machine::Machine;
pub use provider::{LocalNodeClass, Provider};
pub use scheduling::{Location, Placement};
pub use site::Site;
pub use workspace::Workspace;

/// The kinds that live in the management API. A Cluster that names no ranges gets those of `network`, if it has any.
pub fn management_crds(network: &cluster::Network, hosted: kamaji::Hosted) -> Vec<CustomResourceDefinition> {
    let mut cluster = Cluster::crd();
    schema::restrict_names(&mut cluster, "a-z0-9", schema::LABEL_ADVICE);
    kamaji::refuse_downgrades(&mut cluster, ".spec.version", "status.version");
    schema::default_spec(&mut cluster);
    schema::set_default(&mut cluster, &["spec", "network"], json!(network));
    if !network.pods.is_empty() {
        schema::set_default(&mut cluster, &["spec", "network", "pods"], json!(network.pods));
    }
    schema::set_default(&mut cluster, &["spec", "network", "services"], json!(network.services));
    let own = vec![
        AddressPool::crd(),
        backup::BackupStore::crd(),
        cluster,
        DataStore::crd(),
        Machine::crd(),
        Provider::crd(),
        kamaji::control_plane_crd(hosted),
        site::crd(),
        usage::Usage::crd(),
        workspace::crd(),
    ];
    [own, metal::crds(), scheduling::crds()].concat()
}

/// The kinds that live in every cluster, beside the node classes of its providers.
pub fn tenant_crds() -> Vec<CustomResourceDefinition> {
    vec![karpenter::node_pool_crd(), NodeClaim::crd(), karpenter::provisioner_crd()]
}

/// [`LocalNodeClass`], whose `spec` may be left out.
pub fn local_node_class_crd() -> CustomResourceDefinition {
    let mut crd = LocalNodeClass::crd();
    schema::default_spec(&mut crd);
    crd
}
