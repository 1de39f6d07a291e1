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
    /// The Service in front of the API servers.
    pub service: Service,
    pub ingress: Option<Ingress>,
    pub gateway: Option<Gateway>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Metadata {
    /// Added to the object's own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Added to the object's own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// How the API server is published. Hosted as processes, every type is a port of the gateway.
    pub service_type: ServiceType,
    /// Labels and annotations for the Service, such as those that a load balancer's controller reads.
    pub additional_metadata: Option<Metadata>,
    /// Further ports of the Service, in its own format.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub additional_ports: Vec<Value>,
    /// Copied to the Service. It needs serviceType LoadBalancer.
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
    /// Copied to the Ingress. Absent: the management cluster's default class.
    pub ingress_class_name: Option<String>,
    /// Labels and annotations for the Ingress, such as the one that passes TLS through.
    pub additional_metadata: Option<Metadata>,
}

/// TLSRoutes of the Gateway API.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    /// The name that the routes match, and at which the API server is reached. There is no address without it.
    #[schemars(length(max = 253), pattern(r"^(\*\.)?[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub hostname: Option<String>,
    /// The Gateways that the routes attach to, in a TLSRoute's format.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "open_objects")]
    pub parent_refs: Vec<Value>,
    /// Labels and annotations for the TLSRoutes.
    pub additional_metadata: Option<Metadata>,
}

/// A field that a pod or a Deployment has too means the same as there.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Deployment {
    /// 0 stops the control plane, and keeps its data.
    pub replicas: u16,
    /// How pods are replaced. Absent: all the new ones start at once, and an old one goes only when a new one is ready.
    #[schemars(schema_with = "open_object")]
    pub strategy: Value,
    pub registry_settings: RegistrySettings,
    pub service_account_name: String,
    /// Absent: false, unless there are additional containers or init containers.
    pub automount_service_account_token: Option<bool>,
    /// The RuntimeClass of the control plane's pods, in the management cluster.
    pub runtime_class_name: Option<String>,
    /// Labels that a node of the management cluster must have to run the pods.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints of the management cluster's nodes that the pods put up with.
    #[schemars(schema_with = "open_objects")]
    pub tolerations: Option<Vec<Value>>,
    /// Copied to the pods, for example to keep replicas on different nodes.
    #[schemars(schema_with = "open_object")]
    pub affinity: Option<Value>,
    /// One that has no labelSelector gets the Deployment's.
    #[schemars(schema_with = "open_objects")]
    pub topology_spread_constraints: Option<Vec<Value>>,
    /// Copied to the pods as their securityContext.
    #[schemars(schema_with = "open_object")]
    pub pod_security_context: Option<Value>,
    /// Labels and annotations for the Deployment itself, and not for its pods.
    pub additional_metadata: Option<Metadata>,
    /// Labels and annotations for the pods. Slipway's own win over them.
    pub pod_additional_metadata: Option<Metadata>,
    /// Containers that run in each pod beside Slipway's, in a pod's format.
    #[schemars(schema_with = "open_objects")]
    pub additional_containers: Option<Vec<Value>>,
    /// Init containers, in a pod's format. They come before kine, so they cannot use it.
    #[schemars(schema_with = "open_objects")]
    pub additional_init_containers: Option<Vec<Value>>,
    /// Volumes of each pod, for additionalVolumeMounts and the additional containers.
    #[schemars(schema_with = "open_objects")]
    pub additional_volumes: Option<Vec<Value>>,
    /// By container, where it mounts any of additionalVolumes.
    pub additional_volume_mounts: Option<ByContainer<Vec<Open>>>,
    /// By container, its securityContext.
    pub container_security_contexts: Option<ByContainer<Open>>,
    /// By container, its requests and limits. Absent: none.
    pub resources: Option<ByContainer<Open>>,
    /// By container, flags that replace Slipway's of the same name. The condition Honoured names any that are dropped.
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
    /// For the container of kube-apiserver.
    pub api_server: Option<T>,
    /// For the container of kube-controller-manager.
    pub controller_manager: Option<T>,
    /// For the container of kube-scheduler.
    pub scheduler: Option<T>,
    /// For the container of kine, which only a control plane on an SQL DataStore has.
    pub kine: Option<T>,
}

/// A container's own timings win over those for all.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllProbes {
    #[serde(flatten)]
    pub all: Probes,
    /// For kube-apiserver alone. Its liveness does not depend on the DataStore.
    pub api_server: Option<Probes>,
    /// For kube-controller-manager alone.
    pub controller_manager: Option<Probes>,
    /// For kube-scheduler alone.
    pub scheduler: Option<Probes>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    /// With no timings for a container, own or shared: every second, with a timeout of 10 s, until 300 failures.
    pub startup: Option<Timing>,
    /// With no timings for a container, own or shared: every 10 s, with a timeout of 10 s, until 6 failures.
    pub liveness: Option<Timing>,
    /// With no timings for a container, own or shared: every 5 s, with a timeout of 10 s, until 3 failures.
    pub readiness: Option<Timing>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    /// The wait before the first try. Absent from both its own timings and the shared ones: 0.
    pub initial_delay_seconds: Option<u16>,
    /// How long one try may take. Absent from both its own timings and the shared ones: 1, as in Kubernetes.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u16>,
    /// The time between tries. Absent from both its own timings and the shared ones: 10, as in Kubernetes.
    #[schemars(range(min = 1))]
    pub period_seconds: Option<u16>,
    /// How many tries in a row must pass. Kubernetes allows more than 1 only for readiness.
    #[schemars(range(min = 1))]
    pub success_threshold: Option<u16>,
    /// How many tries in a row must fail. Absent from both its own timings and the shared ones: 3, as in Kubernetes.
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
    /// Follows the version in the tags of all three images, such as -fips.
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
