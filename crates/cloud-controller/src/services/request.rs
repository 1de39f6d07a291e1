//! What a Service asks of its balancer.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::ResourceExt;
use slipway_api::address_range::Family;
use slipway_api::names::annotation::{ADDRESS_POOL, ADDRESSES, IP_FAMILIES, PROXY_PROTOCOL};
use slipway_operator::Key;
use slipway_provider::{AddressRequest, Balancer, BalancerPort, Protocol, ProxyProtocol};

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// As the API server would write in.
const AFFINITY_SECONDS: i32 = 10_800;

/// By UID, so that a new Service of an old name gets a new balancer.
pub fn balancer_name(service: &Service) -> String {
    format!("a{}", service.uid().unwrap_or_default().replace('-', "")).chars().take(32).collect()
}

/// It has no backends yet.
pub fn balancer_for(cluster: &Key, service: &Service) -> Result<Balancer> {
    let spec = service.spec.as_ref().context("the Service has no spec")?;
    let ranges: Vec<&str> = match spec.load_balancer_source_ranges.as_deref() {
        Some(ranges @ [_, ..]) => ranges.iter().map(|text| text.trim()).collect(),
        _ => listed(service, SOURCE_RANGES).collect(),
    };
    let range = |text: &str| text.parse().with_context(|| format!("source range {text:?} is not a CIDR"));
    let ports: Vec<BalancerPort> = spec.ports.iter().flatten().map(port_for).collect::<Result<_>>()?;
    Ok(Balancer {
        name: balancer_name(service),
        cluster: cluster.to_string(),
        service: Key::of(service).to_string(),
        request: address_request(service, spec)?,
        backends: Vec::new(),
        allowed_sources: ranges.into_iter().map(range).collect::<Result<_>>()?,
        affinity: affinity(spec),
        health_port: spec.health_check_node_port.map(u16::try_from).transpose()?,
        proxy_protocol: proxy_protocol(service, &ports)?,
        ports,
    })
}

fn address_request(service: &Service, spec: &ServiceSpec) -> Result<AddressRequest> {
    let in_spec =
        spec.load_balancer_ip.iter().filter(|text| !text.is_empty()).map(|text| ("spec.loadBalancerIP", &text[..]));
    let mut addresses: Vec<IpAddr> = Vec::new();
    for (field, text) in in_spec.chain(listed(service, ADDRESSES).map(|text| (ADDRESSES, text))) {
        let address: IpAddr = text.parse().ok().with_context(|| format!("{field} {text:?} is not an address"))?;
        match addresses.iter().find(|other| other.is_ipv4() == address.is_ipv4()) {
            Some(other) => {
                ensure!(*other == address, "{field} {text:?} comes after {other}; ask for one of each family")
            }
            None => addresses.push(address),
        }
    }
    let mut families: Vec<&str> = listed(service, IP_FAMILIES).collect();
    // IPv4 alone is what every Service of an IPv4 cluster says, and so is no wish.
    if let Some(own) = spec.ip_families.as_ref().filter(|own| families.is_empty() && **own != ["IPv4"]) {
        families.extend(own.iter().map(String::as_str));
    }
    let family = |text: &str| match text {
        "IPv4" => Ok(Family::V4),
        "IPv6" => Ok(Family::V6),
        _ => bail!("{IP_FAMILIES} has {text:?}; use IPv4, IPv6 or both"),
    };
    let families = families.into_iter().map(family).collect::<Result<_>>()?;
    Ok(AddressRequest { pool: service.annotations().get(ADDRESS_POOL).cloned(), addresses, families })
}

fn affinity(spec: &ServiceSpec) -> Option<Duration> {
    let seconds = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    let time = Duration::from_secs(seconds.unwrap_or(AFFINITY_SECONDS).unsigned_abs().into());
    (spec.session_affinity.as_deref() == Some("ClientIP")).then_some(time)
}

fn proxy_protocol(service: &Service, ports: &[BalancerPort]) -> Result<Option<ProxyProtocol>> {
    let version = match service.annotations().get(PROXY_PROTOCOL).map(String::as_str) {
        None => return Ok(None),
        Some("v1") => ProxyProtocol::V1,
        Some("v2") => ProxyProtocol::V2,
        Some(other) => bail!("{PROXY_PROTOCOL} is {other:?}; use v1 or v2"),
    };
    let has_tcp = ports.iter().any(|port| port.protocol == Protocol::Tcp);
    ensure!(has_tcp, "{PROXY_PROTOCOL} is for TCP ports, and the Service has none");
    Ok(Some(version))
}

fn listed<'a>(service: &'a Service, annotation: &str) -> impl Iterator<Item = &'a str> {
    let list = service.annotations().get(annotation).map_or("", String::as_str);
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn port_for(port: &ServicePort) -> Result<BalancerPort> {
    let protocol = match port.protocol.as_deref().unwrap_or("TCP") {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        other => bail!("port {} uses {other}; load balancers forward TCP and UDP", port.port),
    };
    let node_port = port
        .node_port
        .with_context(|| format!("port {} has no node port; set allocateLoadBalancerNodePorts", port.port))?;
    Ok(BalancerPort { protocol, port: port.port.try_into()?, node_port: node_port.try_into()? })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(annotations: Value, spec: Value) -> Result<Balancer> {
        let uid = "01234567-89ab-cdef-0123-456789abcdef";
        let metadata = json!({"namespace": "shop", "name": "dns", "uid": uid, "annotations": annotations});
        let service = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        balancer_for(&Key::new("default", "team"), &service)
    }

    #[test]
    fn a_service_becomes_a_balancer() {
        let annotations = json!({
            SOURCE_RANGES: "127.0.0.0/8, 10.0.0.0/8",
            ADDRESS_POOL: "lan",
            ADDRESSES: "2001:db8::9, 127.9.0.9",
            PROXY_PROTOCOL: "v2",
        });
        let spec = json!({
            "ports": [{"port": 53, "nodePort": 30053, "protocol": "UDP"}, {"port": 53, "nodePort": 30054}],
            "ipFamilies": ["IPv4"],
            "sessionAffinity": "ClientIP",
            "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 60}},
            "healthCheckNodePort": 30999,
            "loadBalancerIP": "127.9.0.9",
        });
        let addresses = vec![[127, 9, 0, 9].into(), "2001:db8::9".parse().unwrap()];
        let expected = Balancer {
            name: "a0123456789abcdef0123456789abcde".to_owned(),
            cluster: "default/team".to_owned(),
            service: "shop/dns".to_owned(),
            request: AddressRequest { pool: Some("lan".to_owned()), addresses, families: vec![] },
            ports: vec![
                BalancerPort { protocol: Protocol::Udp, port: 53, node_port: 30053 },
                BalancerPort { protocol: Protocol::Tcp, port: 53, node_port: 30054 },
            ],
            backends: vec![],
            allowed_sources: vec!["127.0.0.0/8".parse().unwrap(), "10.0.0.0/8".parse().unwrap()],
            affinity: Some(Duration::from_secs(60)),
            health_port: Some(30999),
            proxy_protocol: Some(ProxyProtocol::V2),
        };
        assert_eq!(read(annotations, spec).unwrap(), expected);
    }

    #[test]
    fn the_spec_s_source_ranges_and_the_annotation_s_families_win() {
        let spec = json!({"loadBalancerSourceRanges": [" 10.0.0.0/8"], "ipFamilies": ["IPv6", "IPv4"]});
        assert_eq!(read(json!({}), spec.clone()).unwrap().request.families, [Family::V6, Family::V4]);
        let balancer = read(json!({SOURCE_RANGES: "0.0.0.0/0", IP_FAMILIES: "IPv6"}), spec).unwrap();
        assert_eq!(balancer.allowed_sources, ["10.0.0.0/8".parse().unwrap()]);
        assert_eq!(balancer.request.families, [Family::V6]);
    }

    #[test]
    fn what_cannot_be_forwarded_is_named() {
        let none = || json!({});
        for (annotations, spec, cause) in [
            (none(), json!({"ports": [{"port": 9, "nodePort": 30009, "protocol": "SCTP"}]}), "port 9 uses SCTP"),
            (none(), json!({"ports": [{"port": 9}]}), "allocateLoadBalancerNodePorts"),
            (none(), json!({"loadBalancerIP": "soon"}), "spec.loadBalancerIP \"soon\""),
            (json!({ADDRESSES: "192.0.2.2"}), json!({"loadBalancerIP": "192.0.2.1"}), "one of each family"),
            (json!({IP_FAMILIES: "IPv4,six"}), none(), "ip-families has \"six\""),
            (json!({PROXY_PROTOCOL: "true"}), none(), "use v1 or v2"),
            (json!({PROXY_PROTOCOL: "v1"}), none(), "is for TCP ports"),
            (json!({SOURCE_RANGES: "10.0.0.1"}), none(), "is not a CIDR"),
        ] {
            assert!(read(annotations, spec).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
