//! Kamaji's TenantControlPlane and DataStore.
//!
//! Fields that are only copied into a Kubernetes object are kept as JSON. The API server checks them in that object.

mod addons;
mod control_plane;
mod data_store;
mod kubernetes;
mod network;
mod rules;
mod status;

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::addons::*;
pub use self::control_plane::*;
pub use self::data_store::*;
pub use self::kubernetes::*;
pub use self::network::NetworkProfile;
pub(crate) use self::rules::{control_plane_crd, refuse_downgrades};
pub use self::status::*;
use crate::condition::Condition;
use crate::names::{self, SYSTEM_NAMESPACE, label};
use crate::quantity::Size;

/// Names the control plane that an object of the management API belongs to.
pub const NAME_LABEL: &str = "kamaji.clastix.io/name";
/// With any value, it has Slipway leave the object alone.
pub const PAUSED: &str = "kamaji.clastix.io/paused";

/// How control planes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosted {
    AsProcesses,
    AsPods,
}

/// The API server, controller manager and scheduler of one cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "kamaji.clastix.io", version = "v1alpha1", kind = "TenantControlPlane", namespaced)]
#[kube(status = "TenantControlPlaneStatus", shortname = "tcp", category = "kamaji")]
#[kube(doc = "The API server, controller manager and scheduler of one cluster.")]
#[serde(rename_all = "camelCase")]
pub struct TenantControlPlaneSpec {
    /// How it runs and is published. Hosted as processes, what concerns pods or Services has no effect.
    pub control_plane: ControlPlane,
    /// Its version, its admission plugins, its OIDC issuer and its kubelets' settings.
    pub kubernetes: Kubernetes,
    /// The API server's address and port, and the cluster's ranges and domain.
    #[serde(default)]
    pub network_profile: NetworkProfile,
    #[serde(default)]
    pub addons: Addons,
    /// The DataStore that holds its objects. Changing it moves them. Absent: the default one.
    #[schemars(length(max = 253))]
    pub data_store: Option<String>,
    /// Its etcd prefix, or its database. Absent: the object's UID.
    #[schemars(length(max = 63))]
    pub data_store_schema: Option<String>,
    /// Its user in the DataStore. Absent: named after the schema.
    #[schemars(length(max = 63))]
    pub data_store_username: Option<String>,
    /// Resources that are kept in another etcd, which must have the same certificate authority.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub data_store_overrides: Vec<DataStoreOverride>,
    pub write_permissions: Option<WritePermissions>,
    /// The most that its objects may take together, such as 4Gi. Absent: its DataStore's tenantQuota.
    pub storage_quota: Option<Size>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataStoreOverride {
    /// As group/resource, such as /events.
    #[schemars(length(max = 253), pattern(r"^[-.a-z0-9]*/[-.a-z0-9]+$"))]
    pub resource: String,
    /// The name of the DataStore that has that resource. Changing it moves no objects.
    #[schemars(length(max = 253))]
    pub data_store: String,
}

/// What the cluster's users may not do outside the namespaces kube-system and kube-node-lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WritePermissions {
    /// Refuses new objects, except Nodes, CSINodes and certificate signing requests.
    pub block_creation: bool,
    /// Refuses changes to objects, except to Nodes, CSINodes and certificate signing requests.
    pub block_update: bool,
    /// Refuses the deletion of objects, except of Nodes, CSINodes and certificate signing requests.
    pub block_deletion: bool,
}

impl TenantControlPlaneSpec {
    /// As admission names them.
    pub fn blocked_operations(&self) -> Vec<&'static str> {
        let WritePermissions { block_creation, block_update, block_deletion } =
            self.write_permissions.unwrap_or_default();
        let all = [("CREATE", block_creation), ("UPDATE", block_update), ("DELETE", block_deletion)];
        all.into_iter().filter_map(|(operation, is_blocked)| is_blocked.then_some(operation)).collect()
    }
}

impl TenantControlPlane {
    /// What names its data and its processes, once that has been recorded.
    pub fn id(&self) -> Option<&str> {
        self.status.as_ref()?.storage.setup.schema.as_deref()
    }

    /// The id of the Cluster that it was made for. Outside Slipway's own namespace, the label means nothing.
    pub fn cluster_id(&self) -> Option<&String> {
        self.labels().get(label::CLUSTER_ID).filter(|_| self.metadata.namespace.as_deref() == Some(SYSTEM_NAMESPACE))
    }

    /// Whether it is stopped, and only holds the data of a deleted Cluster.
    pub fn is_retained(&self) -> bool {
        self.annotations().contains_key(names::annotation::RETAINED)
    }

    /// Whether it is to be stopped, because its Cluster sleeps.
    pub fn is_asleep(&self) -> bool {
        self.cluster_id().is_some() && self.annotations().contains_key(names::annotation::ASLEEP)
    }

    /// Whether it is asleep, or has not been ready since it was.
    pub fn is_dormant(&self) -> bool {
        let has_slept =
            |status: &TenantControlPlaneStatus| status.kubernetes_resources.version.status == State::Sleeping;
        self.is_asleep() || (self.cluster_id().is_some() && self.status.as_ref().is_some_and(has_slept))
    }

    /// Whether its data and keys are to outlive it. Deleting a Cluster's is how the Cluster's retained data goes.
    pub fn outlives_deletion(&self) -> bool {
        let policy = self.annotations().get(names::annotation::DELETION_POLICY);
        self.cluster_id().is_none() && policy.is_some_and(|policy| policy == "Retain")
    }

    /// The version that all its replicas have, or had before the upgrade that is under way.
    pub fn running_version(&self) -> Option<&str> {
        self.status.as_ref()?.kubernetes_resources.version.version.as_deref()
    }

    /// Those that it names, or that hold anything of it.
    pub fn data_stores(&self) -> impl Iterator<Item = &String> {
        let overrides = self.spec.data_store_overrides.iter().map(|one| &one.data_store);
        let recorded = self.status.iter().flat_map(|status| status.storage.data_stores());
        self.spec.data_store.iter().chain(overrides).chain(recorded)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
