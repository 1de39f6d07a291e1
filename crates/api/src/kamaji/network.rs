//! A cluster's address ranges, and the addresses of its API server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::names;
use crate::schema::rule;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkProfile {
    /// Where the API server is reached. Absent: at its Service's address. A NodePort Service needs it.
    #[schemars(length(max = 253), pattern(r"^[-.:a-zA-Z0-9]*$"))]
    pub address: Option<String>,
    /// The IP address at which nodes and users reach it instead, as behind address translation.
    #[schemars(length(max = 45))]
    #[schemars(extend("x-kubernetes-validations" = rule("self == '' || isIP(self)", "must be an IP address")))]
    pub advertise_address: Option<String>,
    /// Makes `address` an external IP of a ClusterIP or NodePort Service.
    #[serde(rename = "allowAddressAsExternalIP")]
    pub allow_address_as_external_ip: Option<bool>,
    /// The port of the API server and of its Service. With a NodePort Service it is the node port too.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// Further names and addresses for the API server's certificate.
    #[serde(rename = "certSANs", skip_serializing_if = "Vec::is_empty")]
    pub cert_sans: Vec<String>,
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$"))]
    pub cluster_domain: String,
    /// Counts only while podCidrs is absent.
    #[schemars(schema_with = "range_or_nothing")]
    pub pod_cidr: String,
    /// Counts only while serviceCidrs is absent.
    #[schemars(schema_with = "range_or_nothing")]
    pub service_cidr: String,
    /// One range, or one of each family. A second can be added later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "ranges::<1, 2>")]
    pub pod_cidrs: Vec<IpNet>,
    /// One range, or one of each family. The first has Service kubernetes. A second can be added later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "ranges::<1, 2>")]
    pub service_cidrs: Vec<IpNet>,
    /// Absent: in each range of Services, the address that ends in 10.
    #[serde(rename = "dnsServiceIPs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "addresses")]
    pub dns_service_ips: Vec<IpAddr>,
    /// Copied to the Service. It needs serviceType LoadBalancer, and cannot be changed while it has that type.
    #[schemars(length(min = 1, max = 316))]
    pub load_balancer_class: Option<String>,
    /// The ranges from which the balancer admits clients. It needs serviceType LoadBalancer. Absent: all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "ranges::<0, 16>")]
    pub load_balancer_source_ranges: Vec<IpNet>,
}

impl Default for NetworkProfile {
    fn default() -> Self {
        Self {
            address: None,
            advertise_address: None,
            allow_address_as_external_ip: None,
            port: 6443,
            cert_sans: Vec::new(),
            cluster_domain: names::CLUSTER_DOMAIN.to_owned(),
            pod_cidr: names::POD_RANGE.to_owned(),
            service_cidr: names::SERVICE_RANGE.to_owned(),
            pod_cidrs: Vec::new(),
            service_cidrs: Vec::new(),
            dns_service_ips: Vec::new(),
            load_balancer_class: None,
            load_balancer_source_ranges: Vec::new(),
        }
    }
}

impl NetworkProfile {
    pub fn pod_ranges(&self) -> Vec<IpNet> {
        plural_or_singular(&self.pod_cidrs, &self.pod_cidr, names::POD_RANGE)
    }

    pub fn service_ranges(&self) -> Vec<IpNet> {
        plural_or_singular(&self.service_cidrs, &self.service_cidr, names::SERVICE_RANGE)
    }

    /// For what knows only IPv4, which every Cluster has.
    pub fn pod_range(&self) -> Ipv4Net {
        ipv4_among(&self.pod_ranges())
    }

    /// Likewise.
    pub fn service_range(&self) -> Ipv4Net {
        ipv4_among(&self.service_ranges())
    }

    /// Likewise.
    pub fn dns_service_address(&self) -> Ipv4Addr {
        let ipv4 = |address: IpAddr| if let IpAddr::V4(address) = address { Some(address) } else { None };
        self.dns_service_addresses().into_iter().find_map(ipv4).unwrap_or(Ipv4Addr::UNSPECIFIED)
    }

    /// The address of Service `kubernetes`.
    pub fn api_service_address(&self) -> IpAddr {
        address_in(self.service_ranges().first().copied().unwrap_or_default(), 1)
    }

    pub fn dns_service_addresses(&self) -> Vec<IpAddr> {
        let usual = |range: IpNet| address_in(range, if range.addr().is_ipv4() { 10 } else { 0x10 });
        match &self.dns_service_ips[..] {
            [] => self.service_ranges().into_iter().map(usual).collect(),
            given => given.to_vec(),
        }
    }
}

fn plural_or_singular(plural: &[IpNet], singular: &str, usual: &str) -> Vec<IpNet> {
    if plural.is_empty() { singular.parse().or(usual.parse()).into_iter().collect() } else { plural.to_vec() }
}

fn ipv4_among(ranges: &[IpNet]) -> Ipv4Net {
    ranges.iter().find_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None }).unwrap_or_default()
}

fn address_in(range: IpNet, offset: u8) -> IpAddr {
    match range.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() | u32::from(offset)).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() | u128::from(offset)).into(),
    }
}

const RANGE_ADVICE: &str = "must be a range such as 10.244.0.0/16 or fd00:244::/56";

fn range_or_nothing(_: &mut SchemaGenerator) -> Schema {
    let rules = rule("self == '' || isCIDR(self)", RANGE_ADVICE);
    json_schema!({"type": "string", "maxLength": 49, "x-kubernetes-validations": rules})
}

fn ranges<const FEWEST: usize, const MOST: usize>(_: &mut SchemaGenerator) -> Schema {
    let rules = rule("isCIDR(self)", RANGE_ADVICE);
    let items = json_schema!({"type": "string", "maxLength": 49, "x-kubernetes-validations": rules});
    json_schema!({"type": "array", "minItems": FEWEST, "maxItems": MOST, "items": items})
}

fn addresses(_: &mut SchemaGenerator) -> Schema {
    let rules = rule("isIP(self)", "must be an IP address");
    json_schema!({"type": "array", "maxItems": 8, "items": {"type": "string", "maxLength": 45, "x-kubernetes-validations": rules}})
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn addresses(profile: Value) -> String {
        let profile: NetworkProfile = serde_json::from_value(profile).unwrap();
        format!("{} {:?}", profile.api_service_address(), profile.dns_service_addresses())
    }

    #[test]
    fn addresses_follow_from_the_ranges_unless_they_are_given() {
        assert_eq!(addresses(json!({"serviceCidr": ""})), "10.96.0.1 [10.96.0.10]");
        assert_eq!(addresses(json!({"serviceCidr": "10.1.0.0/24"})), "10.1.0.1 [10.1.0.10]");
        let both = json!({"serviceCidr": "10.1.0.0/24", "serviceCidrs": ["fd00::/120", "10.2.0.0/24"]});
        assert_eq!(addresses(both), "fd00::1 [fd00::10, 10.2.0.10]");
        assert_eq!(addresses(json!({"dnsServiceIPs": ["10.96.0.53"]})), "10.96.0.1 [10.96.0.53]");
    }
}
