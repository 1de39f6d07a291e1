//! The AddressPool kind: addresses for load balancers that Slipway's own gateway serves.

use std::net::IpAddr;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::address_range::AddressRange;
use crate::condition::Condition;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "AddressPool", status = "AddressPoolStatus")]
#[kube(category = "slipway", doc = "Addresses for Services of type LoadBalancer.")]
#[kube(printcolumn = r#"{"name": "Interface", "type": "string", "jsonPath": ".spec.interface"}"#)]
#[kube(printcolumn = r#"{"name": "Used", "type": "integer", "jsonPath": ".status.used"}"#)]
#[kube(printcolumn = r#"{"name": "Size", "type": "string", "jsonPath": ".status.size"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct AddressPoolSpec {
    /// Single addresses, CIDRs, and ranges written as first-last, of IPv4 and IPv6.
    #[schemars(schema_with = "ranges")]
    pub addresses: Vec<String>,
    /// The host's interface on which addresses are held and announced. Absent: the host must answer for them already.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[^/: ]{1,15}$"))]
    pub interface: Option<String>,
    /// False: only for Services that name this pool, or one of its addresses.
    #[serde(default = "yes")]
    pub auto_assign: bool,
    /// The Clusters that may use it, each as namespace/name or namespace/*. Absent: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(pattern("^[-a-z0-9]{1,63}/([-a-z0-9]{1,63}|[*])$")))]
    pub clusters: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AddressPoolStatus {
    /// How many addresses it has. It is text, because IPv6 has more than an integer holds.
    pub size: String,
    /// How many of its addresses are given out.
    pub used: u32,
    /// The one record of who has which address. A Service's status, which its tenant can write, only repeats it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocations: Vec<Allocation>,
    /// Ready, which is false if its spec is invalid, the host cannot hold an address, or it is being deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    /// The one that is given out.
    #[schemars(with = "String")]
    pub address: IpAddr,
    /// The `status.id` of the Cluster that has the Service.
    pub cluster_id: String,
    /// It follows from the Service's UID.
    pub balancer: String,
    /// As namespace/name, for people to read.
    #[serde(default)]
    pub service: String,
}

impl Allocation {
    pub fn is_for(&self, cluster_id: &str, balancer: &str) -> bool {
        self.cluster_id == cluster_id && self.balancer == balancer
    }
}

impl AddressPoolSpec {
    pub fn of(addresses: Vec<String>) -> Self {
        Self { addresses, interface: None, auto_assign: true, clusters: None }
    }

    /// In the order written, or what is wrong with one of them.
    pub fn ranges(&self) -> Result<Vec<AddressRange>, String> {
        let read = |(index, text): (usize, &String)| {
            let range = text.parse().and_then(|range: AddressRange| match &self.interface {
                Some(name) if range.is_loopback() => Err(format!("is loopback, which cannot be announced on {name}")),
                _ => Ok(range),
            });
            range.map_err(|cause| format!("spec.addresses[{index}]: {text:?} {cause}"))
        };
        self.addresses.iter().enumerate().map(read).collect()
    }

    /// `cluster` is namespace/name.
    pub fn is_open_to(&self, cluster: &str) -> bool {
        let matches =
            |entry: &String| entry.strip_suffix('*').map_or(entry == cluster, |start| cluster.starts_with(start));
        self.clusters.as_ref().is_none_or(|listed| listed.iter().any(matches))
    }
}

impl AddressPool {
    pub fn allocations(&self) -> &[Allocation] {
        self.status.as_ref().map_or(&[], |status| &status.allocations)
    }

    /// Whether an address is in one of its ranges, or is still in use from a range that it once had.
    pub fn covers(&self, address: IpAddr) -> bool {
        let mut ranges = self.spec.addresses.iter().filter_map(|text| text.parse::<AddressRange>().ok());
        ranges.any(|range| range.contains(address)) || self.allocations().iter().any(|one| one.address == address)
    }
}

fn yes() -> bool {
    true
}

fn ranges(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 64,
        "items": {
            "type": "string",
            "maxLength": 96,
            "x-kubernetes-validations": [{
                "rule": "isCIDR(self) || (self.split('-').size() <= 2 && self.split('-', 2).all(end, isIP(end.trim())))",
                "message": "must be an address, a CIDR or a range, such as 192.0.2.10-192.0.2.20",
            }],
        },
    })
}
