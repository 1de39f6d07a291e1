//! The Provider kind, and the node classes that go with it.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::aws::Ec2Settings;
use crate::condition::Condition;
use crate::karpenter::NodePoolSpec;
use crate::metal::MetalSettings;
use crate::nutanix::NutanixSettings;
use crate::quantity::{self, Resources};

/// False while part of the spec cannot be used.
pub const CONFIGURED: &str = "Configured";

/// A source of machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "Provider", status = "ProviderStatus")]
#[kube(category = "slipway", doc = "A source of machines.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderSpec {
    /// The most that all its machines may have together. A resource listed here replaces the provider's own limit.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub limits: Resources,
    /// The spec of a NodePool named `default`, which each new cluster gets as its own to edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_node_pool: Option<NodePoolSpec>,
    /// The spec of the node class that this pool refers to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::open_object")]
    pub default_node_class: Option<serde_json::Value>,
    /// How images are pulled for its nodes.
    pub images: Images,
    /// ConfigMaps in namespace slipway-system, each with one CSV file of instance types. The first is the default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub catalogs: Vec<String>,
    /// For Provider ec2, which makes no call to AWS without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ec2: Option<Ec2Settings>,
    /// For Provider metal. Without it, nothing answers a network boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metal: Option<MetalSettings>,
    /// For Provider nutanix, which makes no call to Prism Central without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nutanix: Option<NutanixSettings>,
}

impl ProviderSpec {
    /// A field that is named after another provider.
    pub fn foreign_field(&self, provider: &str) -> Option<&'static str> {
        self.settings().into_iter().find(|(field, is_given)| *is_given && *field != provider).map(|(field, _)| field)
    }

    fn settings(&self) -> [(&'static str, bool); 3] {
        [("ec2", self.ec2.is_some()), ("metal", self.metal.is_some()), ("nutanix", self.nutanix.is_some())]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Images {
    /// Registries that have mirrors, or are not reached by HTTPS under their own name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub registries: Vec<Registry>,
    /// A Secret of type kubernetes.io/dockerconfigjson in namespace slipway-system. Every cluster pulls with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,
    /// Certificates to trust beside the host's, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authorities: Option<String>,
    /// Absent: as HTTPS_PROXY, HTTP_PROXY and NO_PROXY say in Slipway's environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// How much of what has been pulled is kept, such as 50Gi. Absent: 20Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9]{1,6}([KMGT]i|[kMGT])?$"))]
    pub cache_size: Option<String>,
}

impl Images {
    pub fn cache_bytes(&self) -> u64 {
        let given = self.cache_size.as_ref().and_then(|text| quantity::parse(quantity::MEMORY, text).ok());
        given.map_or(20 << 30, i64::cast_unsigned)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Registry {
    /// The host, and any port, with which its images' names start.
    #[schemars(pattern("^[^/ ]+$"))]
    pub name: String,
    /// Where it answers. Absent: https:// and its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^https?://"))]
    pub url: Option<String>,
    /// URLs that are tried first, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(pattern("^https?://")))]
    pub mirrors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proxy {
    /// Of an HTTP proxy, with http or https as its scheme. Pods are not given it.
    #[schemars(pattern("^https?://"))]
    pub url: String,
    /// Hosts, domains and ranges that are reached directly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProviderStatus {
    /// The resource version at which each catalog's ConfigMap was last read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub catalogs: BTreeMap<String, String>,
    /// The limits in force.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub limits: Resources,
    /// What it lacks, as it is configured: LoadBalancers, Routes, Volumes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unsupported: Vec<String>,
    /// Ready says that it can give machines, and Configured that its spec was taken. Provider metal adds NetworkBoot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Provider {
    /// False for one that does nothing without settings of its own, and has none.
    pub fn is_set_up(&self) -> bool {
        self.spec.settings().iter().all(|(field, is_given)| *is_given || self.metadata.name.as_deref() != Some(field))
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    /// The provider's own limits, overridden by those in the spec.
    pub fn limits_over(&self, mut own: Resources) -> Resources {
        own.0.extend(self.spec.limits.0.clone());
        own
    }
}

/// Settings of the nodes that Provider `local` makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "LocalNodeClass", category = "karpenter")]
#[kube(doc = "Settings of the nodes that Provider local makes.")]
#[serde(default, rename_all = "camelCase")]
pub struct LocalNodeClassSpec {
    /// The most pods that a node runs.
    #[schemars(range(min = 4, max = 250))]
    pub max_pods: u8,
}

impl Default for LocalNodeClassSpec {
    fn default() -> Self {
        Self { max_pods: 110 }
    }
}
