//! The version of a cluster, its admission plugins, and the configuration of its kubelets.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::oidc::Oidc;

const USUAL_PLUGINS: &str = "CertificateApproval CertificateSigning CertificateSubjectRestriction DefaultIngressClass \
    DefaultStorageClass DefaultTolerationSeconds LimitRanger MutatingAdmissionWebhook NamespaceLifecycle \
    PersistentVolumeClaimResize Priority ResourceQuota RuntimeClass ServiceAccount StorageObjectInUseProtection \
    TaintNodesByCondition ValidatingAdmissionWebhook";
const OTHER_PLUGINS: &str = "AlwaysAdmit AlwaysDeny AlwaysPullImages DenyEscalatingExec DenyExecOnPrivileged \
    DenyServiceExternalIPs EventRateLimit ExtendedResourceToleration ImagePolicyWebhook LimitPodHardAntiAffinityTopology \
    NamespaceAutoProvision NamespaceExists NodeRestriction OwnerReferencesPermissionEnforcement PersistentVolumeLabel \
    PodNodeSelector PodSecurity PodSecurityPolicy PodTolerationRestriction SecurityContextDeny";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    /// Such as v1.34.3. Raising it upgrades the control plane, one minor at a time.
    #[schemars(length(max = 64))]
    pub version: String,
    /// How the API server reaches kubelets, and the configuration of those that join with kubeadm.
    pub kubelet: Kubelet,
    /// They are enabled beside those that the API server has by default.
    #[serde(default = "usual_plugins")]
    #[schemars(schema_with = "plugins")]
    pub admission_controllers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Box<Oidc>>,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { version: String::new(), kubelet: Kubelet::default(), admission_controllers: usual_plugins(), oidc: None }
    }
}

fn usual_plugins() -> Vec<String> {
    USUAL_PLUGINS.split(' ').map(str::to_owned).collect()
}

fn plugins(_: &mut SchemaGenerator) -> Schema {
    let known = Vec::from_iter(USUAL_PLUGINS.split(' ').chain(OTHER_PLUGINS.split(' ')));
    json_schema!({"type": "array", "items": {"type": "string", "enum": known}})
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    /// By which of a Node's addresses the API server calls its kubelet.
    #[schemars(length(min = 1), extend("x-kubernetes-list-type" = "set"))]
    pub preferred_address_types: Vec<AddressType>,
    /// The cgroup driver. Absent: systemd.
    pub cgroupfs: Option<CgroupDriver>,
    /// RFC 6902, for the KubeletConfiguration that `kubeadm join` reads.
    #[serde(rename = "configurationJSONPatches", skip_serializing_if = "Vec::is_empty")]
    pub configuration_json_patches: Vec<JsonPatch>,
}

impl Default for Kubelet {
    fn default() -> Self {
        Self {
            preferred_address_types: vec![AddressType::InternalIP, AddressType::ExternalIP, AddressType::Hostname],
            cgroupfs: None,
            configuration_json_patches: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AddressType {
    Hostname,
    InternalIP,
    ExternalIP,
    InternalDNS,
    ExternalDNS,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Systemd,
    Cgroupfs,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JsonPatch {
    /// Unlike in the RFC, replace adds a path that is missing, and remove passes over it.
    #[schemars(extend("enum" = ["add", "remove", "replace", "move", "copy", "test"]))]
    pub op: String,
    /// A JSON pointer into the KubeletConfiguration, such as /maxPods.
    pub path: String,
    /// For move and copy, the pointer to the source.
    pub from: Option<String>,
    /// For add, replace and test, any JSON value.
    #[schemars(default, schema_with = "anything")]
    pub value: Option<Value>,
}

fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// The 34 of v1.34.3. The `v` and the patch may be left out.
pub fn minor_of(version: &str) -> Option<u32> {
    version.strip_prefix('v').unwrap_or(version).strip_prefix("1.")?.split('.').next()?.parse().ok()
}
