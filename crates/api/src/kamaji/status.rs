//! What is known of a control plane.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Driver, Open};
use crate::condition::Condition;

/// False while a bootstrap object or an add-on cannot be written.
pub const ADDONS_READY: &str = "AddonsReady";
/// False while some replica is not yet as the spec says.
pub const ROLLED_OUT: &str = "RolledOut";
/// False while the spec has fields that are without effect. The message names them.
pub const HONOURED: &str = "Honoured";
/// False while the objects are not, or not only, in the DataStore that the spec names.
pub const STORED: &str = "Stored";
/// There, and false, only while the objects take more than their quota.
pub const WITHIN_QUOTA: &str = "WithinQuota";
/// False while a former certificate authority is still trusted.
pub const AUTHORITY_SETTLED: &str = "AuthoritySettled";

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantControlPlaneStatus {
    /// The generation of the spec that Slipway last worked on. RolledOut says whether the replicas have it.
    pub observed_generation: Option<i64>,
    /// `address:port`, never that of an Ingress or a Gateway.
    pub control_plane_endpoint: Option<String>,
    /// `address:port`, for nodes.
    pub site_endpoint: Option<String>,
    /// Kamaji has run it before.
    pub taken_over: Option<bool>,
    /// The Secrets, in its namespace, with its authorities, certificates and signing key.
    pub certificates: CertificatesStatus,
    /// The Secrets, in its namespace, with its kubeconfigs.
    pub kubeconfig: KubeconfigsStatus,
    /// Where its objects are, and any move that is under way.
    pub storage: StorageStatus,
    pub kubernetes_resources: KubernetesStatus,
    /// Which add-ons and policies Slipway has installed in the cluster.
    pub addons: AddonsStatus,
    /// Ready, RolledOut, AddonsReady, Stored, AuthoritySettled and Honoured; and WithinQuota while it is over that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CertificatesStatus {
    /// The cluster's certificate authority, in ca.crt and ca.key. One that is lost is never replaced.
    pub ca: SecretStatus,
    /// The certificate that the API server shows its clients, in apiserver.crt.
    pub api_server: SecretStatus,
    /// The certificate with which the API server calls kubelets.
    pub api_server_kubelet_client: SecretStatus,
    /// The authority by which aggregated APIs know the API server.
    #[serde(rename = "frontProxyCA")]
    pub front_proxy_ca: SecretStatus,
    /// The certificate with which the API server calls aggregated APIs.
    pub front_proxy_client: SecretStatus,
    /// The key pair that signs service accounts' tokens, in sa.key and sa.pub.
    pub sa: SecretStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeconfigsStatus {
    /// An administrator's, under the keys admin.conf, super-admin.conf, admin.svc and super-admin.svc.
    pub admin: SecretStatus,
    /// The controller manager's own, under the key controller-manager.conf.
    pub controller_manager: SecretStatus,
    /// The scheduler's own, under the key scheduler.conf.
    pub scheduler: SecretStatus,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretStatus {
    /// A Secret in the control plane's namespace.
    pub secret_name: Option<String>,
    /// The MD5 of its values, in order of their keys.
    pub checksum: Option<String>,
    /// When Slipway last saw the checksum change.
    pub last_update: Option<Time>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageStatus {
    /// The DataStore that has its objects.
    pub data_store_name: Option<String>,
    /// That of the DataStore that has its objects.
    pub driver: Option<Driver>,
    /// What it is called in that DataStore.
    pub setup: StorageSetup,
    /// The Secret with its connection string, schema, user and password for the DataStore.
    pub config: SecretStatus,
    /// The Secret with the DataStore's authority, and the client certificate that it shows there.
    pub certificate: SecretStatus,
    /// The DataStores that have had some of its resources, by an override.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// There only while its objects are being moved to another DataStore.
    #[serde(rename = "move")]
    pub moving: Option<Move>,
    /// The DataStore to which a move was given up. None is begun for as long as the spec names it.
    pub failed_move: Option<String>,
    /// The DataStores in which a move has left a copy, which is yet to be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<String>,
}

impl StorageStatus {
    /// All that may hold anything of the control plane.
    pub fn data_stores(&self) -> impl Iterator<Item = &String> {
        let target = self.moving.iter().map(|moving| &moving.to);
        self.data_store_name.iter().chain(&self.overrides).chain(target).chain(&self.leftovers)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// The name of the DataStore that gets them.
    pub to: String,
    pub step: MoveStep,
    /// When that step began.
    pub since: Time,
}

/// The control plane runs while Preparing, and is stopped while Copying.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MoveStep {
    Preparing,
    Copying,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StorageSetup {
    /// Its etcd prefix, or its database. It also names the control plane on its host.
    pub schema: Option<String>,
    /// Its user in the DataStore: spec.dataStoreUsername, or else one named after the schema.
    pub user: Option<String>,
}

impl StorageSetup {
    /// Whether the two could not share a DataStore.
    pub fn overlaps(&self, other: &Self) -> bool {
        (self.schema.is_some() && self.schema == other.schema) || (self.user.is_some() && self.user == other.user)
    }
}

/// Each object's own status, with its name and namespace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KubernetesStatus {
    /// The version that is running, the one that is coming, and the control plane's state in one word.
    pub version: VersionStatus,
    pub deployment: Option<Open>,
    pub service: Option<Open>,
    pub ingress: Option<Open>,
    pub gateway: Option<Open>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VersionStatus {
    /// The version that is running. In an upgrade, it changes once no replica has it any more.
    pub version: Option<String>,
    /// The version that its replicas are being given, on the way to the spec's.
    pub target: Option<String>,
    pub status: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Provisioning,
    Ready,
    NotReady,
    Upgrading,
    Migrating,
    CertificateAuthorityRotating,
    Sleeping,
    WriteLimited,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonsStatus {
    /// Follows spec.addons.coreDNS.
    #[serde(rename = "coreDNS")]
    pub core_dns: AddonStatus,
    /// Follows spec.addons.kubeProxy.
    pub kube_proxy: AddonStatus,
    /// The agents in the cluster. Follows spec.addons.konnectivity.
    pub konnectivity: AddonStatus,
    /// Follows spec.addons.flannel.
    pub flannel: AddonStatus,
    /// The policy that enforces spec.writePermissions.
    pub write_limits: AddonStatus,
    /// The policy that refuses writes past the storage quota.
    pub storage_quota: AddonStatus,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonStatus {
    /// Slipway has written its objects to the cluster. It does not say that any pod of it runs.
    pub enabled: bool,
    /// When it was last installed, repaired or removed.
    pub last_update: Option<Time>,
}
