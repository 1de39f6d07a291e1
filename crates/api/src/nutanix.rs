//! What an administrator tells Provider `nutanix`, and its node class.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::aws::Patterns;
use crate::schema::rule;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule(
    "[has(self.certificateSHA256), has(self.certificateAuthorities), self.insecure].filter(given, given).size() <= 1",
    "give only one of certificateSHA256, certificateAuthorities and insecure",
)))]
#[serde(rename_all = "camelCase")]
pub struct NutanixSettings {
    /// Prism Central's host name or IP address.
    #[schemars(length(max = 253))]
    pub address: String,
    /// Absent: 9440.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// A Secret in namespace slipway-system, in the form that Nutanix's cloud controller reads.
    pub credentials_secret: String,
    /// The fingerprint of the only certificate to accept, as the factory's must be given.
    #[serde(rename = "certificateSHA256", skip_serializing_if = "Option::is_none")]
    pub certificate_sha256: Option<String>,
    /// Certificates to trust beside the host's, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authorities: Option<String>,
    /// Accepts any certificate.
    #[serde(default)]
    pub insecure: bool,
    /// Addresses, CIDRs and ranges first-last that are never a node's address.
    #[serde(default, rename = "ignoredNodeIPs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub ignored_node_ips: Vec<String>,
    /// The Prism Element clusters that node classes may use. Absent: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Patterns>,
    /// The names of the subnets that they may use.
    #[serde(default)]
    pub subnets: Patterns,
    /// The names of the images that they may use.
    #[serde(default)]
    pub images: Patterns,
    /// The keys of the categories that they may give a VM.
    #[serde(default)]
    pub categories: Patterns,
}

/// Settings of Nutanix VMs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "NutanixNodeClass", category = "karpenter")]
#[kube(doc = "Settings of the VMs that Provider nutanix makes.")]
#[serde(rename_all = "camelCase")]
pub struct NutanixNodeClassSpec {
    /// The name of a disk image with cloud-init, containerd and a kubelet.
    pub image: String,
    /// Names. A VM gets a NIC in each, and the first gives the node's address.
    #[schemars(length(min = 1, max = 8))]
    pub subnets: Vec<String>,
    /// The names of Prism Element clusters, each of which is a zone. Absent: all that are allowed and have the subnets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub clusters: Vec<String>,
    /// Existing categories, by key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub categories: BTreeMap<String, String>,
    /// Absent: 40Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[1-9][0-9]{0,4}[GT]i$"))]
    pub disk_size: Option<String>,
    /// Boots by UEFI instead of the BIOS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uefi: bool,
    /// The sizes that the autoscaler chooses from.
    #[schemars(length(min = 1, max = 128))]
    pub shapes: Vec<Shape>,
    /// Absent: 110.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 4, max = 250))]
    pub max_pods: Option<u8>,
    /// A #cloud-config or a script, which runs before the node joins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    /// Its nodes' instance type.
    #[schemars(pattern("^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$"))]
    pub name: String,
    /// The VM's number of vCPUs.
    #[schemars(range(min = 1, max = 1024))]
    pub cpu: u16,
    /// At least 1Gi.
    #[schemars(pattern("^[1-9][0-9]{0,5}[MG]i$"))]
    pub memory: String,
    /// What it counts as costing, in US dollars.
    #[schemars(range(min = 0.0001, max = 100_000))]
    pub price_per_hour: f64,
}
