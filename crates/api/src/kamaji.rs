//! Kamaji's TenantControlPlane, as far as hosting as processes can honour it.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::names;
use crate::schema::rule;

/// The API server, controller manager and scheduler of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "kamaji.clastix.io", version = "v1alpha1", kind = "TenantControlPlane", namespaced)]
#[kube(status = "TenantControlPlaneStatus", shortname = "tcp", category = "kamaji")]
#[kube(doc = "The API server, controller manager and scheduler of one cluster.")]
#[kube(printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.kubernetes.version"}"#)]
#[kube(
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.kubernetesResources.version.status"}"#
)]
#[kube(printcolumn = r#"{"name": "Endpoint", "type": "string", "jsonPath": ".status.controlPlaneEndpoint"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct TenantControlPlaneSpec {
    pub control_plane: ControlPlane,
    pub kubernetes: Kubernetes,
    #[serde(default)]
    pub network_profile: NetworkProfile,
    #[serde(default)]
    pub addons: Addons,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlane {
    pub service: Service,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// How the API server is published. Hosted as processes, every type is a port of the gateway.
    pub service_type: ServiceType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kubernetes {
    /// Such as v1.34.3.
    #[schemars(extend("x-kubernetes-validations" = rule("self == oldSelf", "cannot be changed: upgrades are not supported")))]
    #[schemars(length(max = 64))]
    pub version: String,
    pub kubelet: Empty,
}

/// An object that says something by being there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule("self.port == oldSelf.port && self.clusterDomain == oldSelf.clusterDomain && \
     self.podCidrs == oldSelf.podCidrs && self.serviceCidrs == oldSelf.serviceCidrs", "only certSANs can be changed")))]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkProfile {
    /// The port on which nodes reach the API server.
    #[schemars(range(min = 1024))]
    pub port: u16,
    /// Further names and addresses for the API server's certificate.
    #[serde(rename = "certSANs", skip_serializing_if = "Vec::is_empty")]
    pub cert_sans: Vec<String>,
    #[schemars(
        length(max = 253),
        regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$")
    )]
    pub cluster_domain: String,
    #[schemars(schema_with = "crate::schema::ipv4_ranges")]
    pub pod_cidrs: Vec<Ipv4Net>,
    #[schemars(schema_with = "crate::schema::ipv4_ranges")]
    pub service_cidrs: Vec<Ipv4Net>,
}

impl Default for NetworkProfile {
    fn default() -> Self {
        let ranges = crate::cluster::Network::default();
        Self {
            port: 6443,
            cert_sans: Vec::new(),
            cluster_domain: names::CLUSTER_DOMAIN.to_owned(),
            pod_cidrs: ranges.pods,
            service_cidrs: ranges.services,
        }
    }
}

impl NetworkProfile {
    pub fn pod_range(&self) -> Ipv4Net {
        self.pod_cidrs.first().copied().unwrap_or_default()
    }

    pub fn service_range(&self) -> Ipv4Net {
        self.service_cidrs.first().copied().unwrap_or_default()
    }

    /// The address of Service `kubernetes`.
    pub fn api_service_address(&self) -> Ipv4Addr {
        self.service_address(1)
    }

    pub fn dns_service_address(&self) -> Ipv4Addr {
        self.service_address(10)
    }

    fn service_address(&self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_range().network().to_bits() | offset)
    }
}

/// An add-on is installed while its field is present.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addons {
    #[serde(rename = "coreDNS", skip_serializing_if = "Option::is_none")]
    pub core_dns: Option<Empty>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kube_proxy: Option<Empty>,
    /// An overlay between the pods of nodes that are not on the control plane's host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flannel: Option<Empty>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantControlPlaneStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `address:port`, for users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<String>,
    /// `address:port`, for nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_endpoint: Option<String>,
    pub kubeconfig: KubeconfigsStatus,
    pub storage: StorageStatus,
    pub kubernetes_resources: KubernetesStatus,
    pub addons: AddonsStatus,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KubeconfigsStatus {
    pub admin: SecretStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StorageStatus {
    pub setup: StorageSetup,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StorageSetup {
    /// The datastore prefix and user. It also names the control plane on its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KubernetesStatus {
    pub version: VersionStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VersionStatus {
    /// The version that is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub status: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Provisioning,
    Ready,
    NotReady,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonsStatus {
    #[serde(rename = "coreDNS")]
    pub core_dns: AddonStatus,
    pub kube_proxy: AddonStatus,
    pub flannel: AddonStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonStatus {
    pub enabled: bool,
    /// When it was last installed, repaired or removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update: Option<Time>,
}

impl TenantControlPlane {
    /// What names its data and its processes, once that has been recorded.
    pub fn id(&self) -> Option<&str> {
        self.status.as_ref()?.storage.setup.schema.as_deref()
    }

    /// Whether it is stopped, and only holds the data of a deleted Cluster.
    pub fn is_retained(&self) -> bool {
        self.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(names::annotation::RETAINED))
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
