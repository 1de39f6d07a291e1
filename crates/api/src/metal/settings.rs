//! What an administrator tells Provider `metal`, and its node class.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Toleration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::instance::{IMAGE_NAME_PATTERN, Image};
use crate::aws::Patterns;
use crate::duration::Span;
use crate::schema::rule;

/// A condition of Provider `metal`: whether machines can boot from Slipway.
pub const NETWORK_BOOT: &str = "NetworkBoot";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetalSettings {
    /// The host's links on which machines are served, each at its first IPv4 address.
    #[schemars(length(min = 1, max = 16), inner(pattern("^[^/ ]{1,15}$")))]
    pub interfaces: Vec<String>,
    pub dhcp: Dhcp,
    /// The networks that machines boot in, also behind a relay. Server needs one for each link and relay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub subnets: Vec<BootSubnet>,
    /// For boot scripts and images. Absent: 8090.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub http_port: Option<u16>,
    /// For agents. Absent: 8091.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub https_port: Option<u16>,
    /// For the agent's kernel, such as console=ttyS1,115200.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(pattern("^[A-Za-z0-9][-_.,:=/A-Za-z0-9]{0,99}$")))]
    pub kernel_arguments: Vec<String>,
    /// How long a machine may take from power-on to its agent's first call. Absent: 20m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_timeout: Option<Span>,
    /// How long an agent at work may be silent. Absent: 2m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_timeout: Option<Span>,
    /// For a BareMetalInstance that names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_image: Option<Image>,
    /// The namespaces whose BareMetalHardware may become nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub namespaces: Vec<String>,
    /// The images that node classes may name, beside the one for their cluster's version.
    #[serde(default)]
    pub images: Patterns,
    /// The taints of hardware that nodes may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
}

/// Server gives addresses. Proxy only says what to boot, beside another server. External leaves DHCP to another server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Dhcp {
    Server,
    Proxy,
    #[default]
    External,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule("has(self.start) == has(self.end)", "give both start and end")))]
pub struct BootSubnet {
    /// The whole IPv4 network, such as 192.0.2.0/24.
    #[schemars(with = "String", length(max = 18))]
    #[schemars(extend("x-kubernetes-validations" = rule(
        "isCIDR(self) && cidr(self).ip().family() == 4",
        "must be an IPv4 range such as 192.0.2.0/24",
    )))]
    pub cidr: Ipv4Net,
    /// The first address that is leased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Ipv4Addr>,
    /// The last one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Ipv4Addr>,
    /// The router that leases name. It must lie within cidr, and is never leased itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    /// The name servers that leases name. They are never leased themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub nameservers: Vec<Ipv4Addr>,
}

impl MetalSettings {
    pub fn http_port(&self) -> u16 {
        self.http_port.unwrap_or(8090)
    }

    pub fn https_port(&self) -> u16 {
        self.https_port.unwrap_or(8091)
    }

    pub fn boot_timeout(&self) -> Duration {
        length(self.boot_timeout.as_ref(), Duration::from_mins(20))
    }

    pub fn agent_timeout(&self) -> Duration {
        length(self.agent_timeout.as_ref(), Duration::from_mins(2))
    }
}

fn length(span: Option<&Span>, usual: Duration) -> Duration {
    span.map_or(usual, |span| span.length().unwrap_or(Duration::from_secs(u32::MAX.into())))
}

/// The name of the node image for a version such as `v1.34.3`.
pub fn node_image_name(version: &str) -> String {
    format!("node-{version}.qcow2")
}

/// Which servers become nodes, and what they run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "MetalNodeClass", category = "karpenter")]
#[kube(doc = "Which servers Provider metal makes nodes of, and what they run.")]
#[serde(rename_all = "camelCase")]
pub struct MetalNodeClassSpec {
    /// Labels that their BareMetalHardware must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hardware_selector: BTreeMap<String, String>,
    /// The name of one of Slipway's images. Absent: the node image of the cluster's version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(IMAGE_NAME_PATTERN))]
    pub image: Option<String>,
    /// What a server without a price of its own counts as costing, in US dollars. Absent: less than any cloud.
    #[serde(rename = "pricePerCPUHour", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.000_001, max = 1000))]
    pub price_per_cpu_hour: Option<f64>,
    /// Absent: 110.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 4, max = 250))]
    pub max_pods: Option<u8>,
    /// A #cloud-config or a script, which runs before the node joins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
    /// Lines for authorized_keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 4096), pattern(r"^[^\r\n]+$")))]
    pub ssh_keys: Vec<String>,
}
