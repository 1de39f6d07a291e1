//! The programs that a control plane keeps in its cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use crate::schema::{open_object, open_objects, rule};

/// An add-on is installed while its field is present.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addons {
    /// The cluster's DNS. An empty object installs it with the usual image.
    #[serde(rename = "coreDNS")]
    pub core_dns: Option<AddonImage>,
    /// Makes Service addresses work on each node. An empty object installs it with the usual image.
    pub kube_proxy: Option<AddonImage>,
    /// Tunnels from the nodes to the API server, for when it has no route to them.
    pub konnectivity: Option<Box<Konnectivity>>,
    /// An overlay between the pods of nodes that are not on the control plane's host.
    pub flannel: Option<Empty>,
}

/// An object that says something by being there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonImage {
    /// What comes before the image's own name.
    pub image_repository: Option<String>,
    /// Absent: the cluster's version for kube-proxy, and the one that Slipway pins for CoreDNS.
    pub image_tag: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Konnectivity {
    pub server: KonnectivityServer,
    pub agent: KonnectivityAgent,
}

/// It runs beside each API server.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KonnectivityServer {
    /// Where agents connect. With a NodePort Service it is the node port too.
    #[schemars(range(min = 1))]
    pub port: u16,
    pub image: String,
    /// The image's tag. Absent: v0.MINOR.0, with the minor of Kubernetes.
    pub version: Option<String>,
    /// Its container's requests and limits. Absent: none.
    #[schemars(schema_with = "open_object")]
    pub resources: Option<Value>,
    /// Copied to its container.
    #[schemars(schema_with = "open_object")]
    pub security_context: Option<Value>,
    /// Flags, as --name=value. They replace Slipway's of the same name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_args: Vec<String>,
}

impl Default for KonnectivityServer {
    fn default() -> Self {
        Self {
            port: 8132,
            image: "registry.k8s.io/kas-network-proxy/proxy-server".to_owned(),
            version: None,
            resources: None,
            security_context: None,
            extra_args: Vec::new(),
        }
    }
}

/// It runs in the cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule(
    "!has(self.replicas) || (self.mode == 'DaemonSet') == (self.replicas == 0)",
    "replicas must be above 0 in mode Deployment, and 0 or absent in mode DaemonSet",
)))]
#[serde(default, rename_all = "camelCase")]
pub struct KonnectivityAgent {
    pub mode: AgentMode,
    /// How many agents run in mode Deployment. In mode DaemonSet it must be 0 or absent.
    pub replicas: Option<u16>,
    pub image: String,
    /// The image's tag. Absent: v0.MINOR.0, with the minor of Kubernetes.
    pub version: Option<String>,
    #[schemars(schema_with = "open_objects")]
    pub tolerations: Vec<Value>,
    /// Runs the agents on their nodes' network, so that they need no pod network.
    pub host_network: bool,
    /// Flags, as --name=value. They replace Slipway's of the same name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_args: Vec<String>,
}

impl Default for KonnectivityAgent {
    fn default() -> Self {
        Self {
            mode: AgentMode::DaemonSet,
            replicas: None,
            image: "registry.k8s.io/kas-network-proxy/proxy-agent".to_owned(),
            version: None,
            tolerations: vec![json!({"key": "CriticalAddonsOnly", "operator": "Exists"})],
            host_network: false,
            extra_args: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AgentMode {
    DaemonSet,
    Deployment,
}
