//! The objects that a control plane has in the management cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use crate::schema::{open_object, open_objects, rule};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule(
    "!has(self.ingress) || !has(self.gateway)",
    "ingress and gateway exclude each other",
)))]
pub struct ControlPlane {
    #[serde(default)]
    pub deployment: Box<Deployment>,
    pub service: Service,
    pub ingress: Option<Ingress>,
    pub gateway: Option<Gateway>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Metadata {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// How the API server is published. Hosted as processes, every type is a port of the gateway.
    pub service_type: ServiceType,
    pub additional_metadata: Option<Metadata>,
    /// Further ports of the Service, in its own format.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub additional_ports: Vec<Value>,
    pub allocate_load_balancer_node_ports: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// Its controller must pass TLS through, which most do only when an annotation says so.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    /// A name, with a port unless that is networkProfile.port.
    #[schemars(length(max = 259), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?(:[0-9]{1,5})?$"))]
    pub hostname: Option<String>,
    pub ingress_class_name: Option<String>,
    pub additional_metadata: Option<Metadata>,
}

/// TLSRoutes of the Gateway API.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    #[schemars(length(max = 253), pattern(r"^(\*\.)?[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub hostname: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub parent_refs: Vec<Value>,
    pub additional_metadata: Option<Metadata>,
}

/// A field that a pod or a Deployment has too means the same as there.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Deployment {
    /// 0 stops the control plane, and keeps its data.
    pub replicas: u16,
    #[schemars(schema_with = "open_object")]
    pub strategy: Value,
    pub registry_settings: RegistrySettings,
    pub service_account_name: String,
    pub automount_service_account_token: Option<bool>,
    pub runtime_class_name: Option<String>,
    pub node_selector: Option<BTreeMap<String, String>>,
    #[schemars(schema_with = "open_objects")]
    pub tolerations: Option<Vec<Value>>,
    #[schemars(schema_with = "open_object")]
    pub affinity: Option<Value>,
    /// One that has no labelSelector gets the Deployment's.
    #[schemars(schema_with = "open_objects")]
    pub topology_spread_constraints: Option<Vec<Value>>,
    #[schemars(schema_with = "open_object")]
    pub pod_security_context: Option<Value>,
    pub additional_metadata: Option<Metadata>,
    pub pod_additional_metadata: Option<Metadata>,
    #[schemars(schema_with = "open_objects")]
    pub additional_containers: Option<Vec<Value>>,
    #[schemars(schema_with = "open_objects")]
    pub additional_init_containers: Option<Vec<Value>>,
    #[schemars(schema_with = "open_objects")]
    pub additional_volumes: Option<Vec<Value>>,
    pub additional_volume_mounts: Option<ByContainer<Vec<Open>>>,
    pub container_security_contexts: Option<ByContainer<Open>>,
    pub resources: Option<ByContainer<Open>>,
    pub extra_args: Option<ByContainer<Vec<String>>>,
    pub probes: Option<AllProbes>,
}

impl Default for Deployment {
    fn default() -> Self {
        Self {
            replicas: 2,
            strategy: json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}),
            registry_settings: RegistrySettings::default(),
            service_account_name: "default".to_owned(),
            automount_service_account_token: None,
            runtime_class_name: None,
            node_selector: None,
            tolerations: None,
            affinity: None,
            topology_spread_constraints: None,
            pod_security_context: None,
            additional_metadata: None,
            pod_additional_metadata: None,
            additional_containers: None,
            additional_init_containers: None,
            additional_volumes: None,
            additional_volume_mounts: None,
            container_security_contexts: None,
            resources: None,
            extra_args: None,
            probes: None,
        }
    }
}

/// An object in the format of the container's field that it goes into.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Open(#[schemars(schema_with = "open_object")] pub Value);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ByContainer<T> {
    pub api_server: Option<T>,
    pub controller_manager: Option<T>,
    pub scheduler: Option<T>,
    pub kine: Option<T>,
}

/// A container's own timings win over those for all.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllProbes {
    #[serde(flatten)]
    pub all: Probes,
    pub api_server: Option<Probes>,
    pub controller_manager: Option<Probes>,
    pub scheduler: Option<Probes>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    pub startup: Option<Timing>,
    pub liveness: Option<Timing>,
    pub readiness: Option<Timing>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    pub initial_delay_seconds: Option<u16>,
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u16>,
    #[schemars(range(min = 1))]
    pub period_seconds: Option<u16>,
    #[schemars(range(min = 1))]
    pub success_threshold: Option<u16>,
    #[schemars(range(min = 1))]
    pub failure_threshold: Option<u16>,
}

/// An image is REGISTRY/IMAGE:VERSION, followed by the suffix.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistrySettings {
    pub registry: String,
    pub api_server_image: String,
    pub controller_manager_image: String,
    pub scheduler_image: String,
    pub tag_suffix: Option<String>,
}

impl Default for RegistrySettings {
    fn default() -> Self {
        Self {
            registry: "registry.k8s.io".to_owned(),
            api_server_image: "kube-apiserver".to_owned(),
            controller_manager_image: "kube-controller-manager".to_owned(),
            scheduler_image: "kube-scheduler".to_owned(),
            tag_suffix: None,
        }
    }
}
