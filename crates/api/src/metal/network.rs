//! BareMetalNetwork, which has addresses, and BareMetalEndpoint, which asks it or another kind of network for one.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, GROUP};
use crate::schema::{fixed, rule};

pub const ENDPOINT_FINALIZER: &str = "bme.finalizer.baremetal.com.rmb938";
pub const NETWORK_FINALIZER: &str = "bmn.finalizer.baremetal.com.rmb938";
pub const INSTANCE_LABEL: &str = "baremetal.com.rmb938/instance";
pub const NIC_LABEL: &str = "baremetal.com.rmb938/nic";

/// Of an endpoint. Another network's controller may have more, and must end at `Addressed` and at `Deleted`.
pub mod phase {
    pub const PENDING: &str = "Pending";
    pub const ADDRESSING: &str = "Addressing";
    pub const ADDRESSED: &str = "Addressed";
    pub const DELETING: &str = "Deleting";
    pub const DELETED: &str = "Deleted";
}

const MAC_PATTERN: &str = "^[0-9a-fA-F]{2}([-:][0-9a-fA-F]{2}){5}$";

/// A range of IPv4 or IPv6 addresses for endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "baremetal.com.rmb938", version = "v1alpha1", kind = "BareMetalNetwork", shortname = "bmn")]
#[kube(namespaced, doc = "A range of IPv4 or IPv6 addresses for endpoints.")]
#[schemars(extend("x-kubernetes-validations" = Self::rules()))]
pub struct NetworkSpec {
    /// The whole network, such as 192.0.2.0/24, which gives each address its prefix length.
    #[schemars(length(max = 49))]
    pub cidr: String,
    /// An address within cidr, which is never given out. A primary NIC has its default route through it.
    #[schemars(length(max = 45))]
    pub gateway: String,
    /// The first address that is given out.
    #[schemars(length(max = 45))]
    pub start: String,
    /// The last one.
    #[schemars(length(max = 45))]
    pub end: String,
    /// One to eight addresses of the family of cidr, for primary NICs. They are never given out.
    #[schemars(length(min = 1, max = 8), inner(length(max = 45)))]
    pub nameservers: Vec<String>,
    /// Domains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(pattern("^[-_.A-Za-z0-9]{1,253}$")))]
    pub search: Vec<String>,
}

impl NetworkSpec {
    fn rules() -> Vec<ValidationRule> {
        let on = |field: &str, expression: &str, message: &str| ValidationRule {
            field_path: Some(format!(".{field}")),
            ..rule(expression, message).remove(0)
        };
        let inside = |field| {
            let holds =
                format!("!isCIDR(self.cidr) || (isIP(self.{field}) && cidr(self.cidr).containsIP(self.{field}))");
            on(field, &holds, "must be an address within cidr")
        };
        let of_family = "!isCIDR(self.cidr) || self.nameservers.all(one, isIP(one) \
                         && ip(one).family() == cidr(self.cidr).ip().family() \
                         && self.nameservers.exists_one(other, other == one))";
        let mut all = fixed();
        all.push(on("cidr", "isCIDR(self.cidr)", "must be a range such as 192.0.2.0/24"));
        all.extend(["gateway", "start", "end"].map(inside));
        // CEL cannot order addresses. Those of IPv6 are left to the controller.
        let number = |field| {
            let octet = |place: usize| format!("int(self.{field}.split('.')[{place}]) * {}", 1 << (24 - 8 * place));
            [0, 1, 2, 3].map(octet).join(" + ")
        };
        let is_v4 = |field| format!("self.{field}.matches('^[0-9]{{1,3}}([.][0-9]{{1,3}}){{3}}$')");
        let in_order = format!("!{} || !{} || {} <= {}", is_v4("start"), is_v4("end"), number("start"), number("end"));
        all.push(on("start", &in_order, "must not be above end"));
        all.push(on("nameservers", of_family, "must be different addresses of cidr's family"));
        all
    }
}

/// One address of one NIC or bond.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "baremetal.com.rmb938", version = "v1alpha1", kind = "BareMetalEndpoint", shortname = "bme")]
#[kube(namespaced, status = "EndpointStatus", doc = "One address of one NIC or bond.")]
#[kube(printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "IP", "type": "string", "jsonPath": ".status.address.ip"}"#)]
#[kube(
    printcolumn = r#"{"name": "Network Group", "type": "string", "priority": 1, "jsonPath": ".spec.networkRef.group"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Network Kind", "type": "string", "priority": 1, "jsonPath": ".spec.networkRef.kind"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Network Name", "type": "string", "priority": 1, "jsonPath": ".spec.networkRef.name"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-validations" = rule("has(self.bond) == has(oldSelf.bond)", "bond cannot be changed")))]
#[serde(rename_all = "camelCase")]
pub struct EndpointSpec {
    /// It is on the primary NIC, whose first endpoint of each family gives the default route and the name servers.
    pub primary: bool,
    /// One MAC address: the NIC's, or that of a bond's first member.
    #[serde(rename = "macs")]
    #[schemars(length(max = 17), pattern(MAC_PATTERN), extend("x-kubernetes-validations" = fixed()))]
    pub mac: String,
    #[schemars(extend("x-kubernetes-validations" = fixed()))]
    pub network_ref: NetworkRef,
    /// There if the link is a bond. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<EndpointBond>,
    /// The tag of the VLAN that has the address. Absent: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    /// In bytes, from the BareMetalHardware's NIC. Absent: left to the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = fixed()))]
pub struct EndpointBond {
    /// The MAC addresses of its members.
    #[schemars(length(min = 1, max = 16), inner(length(max = 17), pattern(MAC_PATTERN)))]
    #[schemars(extend("x-kubernetes-validations" = rule("self.all(a, self.exists_one(b, a == b))", "must differ")))]
    pub macs: Vec<String>,
    #[serde(default)]
    pub mode: BondMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BondMode {
    BalanceRr,
    #[default]
    ActiveBackup,
    BalanceXor,
    Lacp,
    Broadcast,
    BalanceTlb,
    BalanceAlb,
}

/// In the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkRef {
    /// The name of the network's object.
    pub name: String,
    /// BareMetalNetwork, or a kind whose own controller gives the endpoints their addresses.
    pub kind: String,
    /// That kind's API group. For a BareMetalNetwork it is baremetal.com.rmb938.
    pub group: String,
}

impl NetworkRef {
    /// Whether it names a [`BareMetalNetwork`]. Any other kind has a controller of its own.
    pub fn is_built_in(&self) -> bool {
        self.group == GROUP && self.kind == "BareMetalNetwork"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EndpointStatus {
    /// For the controller of another kind of network. Slipway sets none.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Pending, Addressing, Addressed, Deleting or Deleted. Another network's controller sets Addressed and Deleted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub phase: String,
    /// What its network's controller has given it. It goes into the instance's config drive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// Without a prefix length.
    pub ip: String,
    /// Its network's.
    pub cidr: String,
    /// For the default route. It is used only if this is the first primary endpoint of its family.
    pub gateway: String,
    /// Their addresses. They are used only if this is the first primary endpoint of its family.
    #[schemars(length(min = 1))]
    pub nameservers: Vec<String>,
    /// Domains, which go with the name servers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
}

impl BareMetalEndpoint {
    pub fn phase(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.phase)
    }

    pub fn address(&self) -> Option<&Address> {
        self.status.as_ref()?.address.as_ref()
    }
}
