//! How a control plane is published: its Service, Ingress and routes, and the addresses that follow from them.

use std::net::IpAddr;

use serde_json::{Value, json};
use slipway_api::kamaji::{Gateway, Ingress, NAME_LABEL, ServiceType, TenantControlPlaneSpec};

use crate::hosting::Address;

pub const API_PORT: &str = "kube-apiserver";
pub const AGENT_PORT: &str = "konnectivity-server";

pub fn service(name: &str, spec: &TenantControlPlaneSpec) -> Value {
    let (network, service) = (&spec.network_profile, &spec.control_plane.service);
    let port = |name: &str, port: u16| {
        let node_port = (service.service_type == ServiceType::NodePort).then_some(port);
        json!({"name": name, "protocol": "TCP", "port": port, "targetPort": port, "nodePort": node_port})
    };
    let mut ports = vec![port(API_PORT, network.port)];
    ports.extend(spec.addons.konnectivity.as_ref().map(|tunnels| port(AGENT_PORT, tunnels.server.port)));
    ports.extend(service.additional_ports.iter().cloned());
    let fixed = given(&network.address).filter(|address| address.parse::<IpAddr>().is_ok());
    let is_balancer = service.service_type == ServiceType::LoadBalancer;
    let is_external = !is_balancer && network.allow_address_as_external_ip == Some(true);
    super::without_nulls(json!({
        "type": service.service_type,
        "selector": {NAME_LABEL: name},
        "ports": ports,
        "externalIPs": fixed.filter(|_| is_external).map(|address| [address]),
        "loadBalancerClass": network.load_balancer_class,
        "loadBalancerSourceRanges": Some(&network.load_balancer_source_ranges).filter(|ranges| !ranges.is_empty()),
        "allocateLoadBalancerNodePorts": service.allocate_load_balancer_node_ports,
    }))
}

pub fn ingress(name: &str, ingress: &Ingress, host: &str, port: u16) -> Value {
    let backend = json!({"service": {"name": name, "port": {"number": port}}});
    let rule = json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    super::without_nulls(json!({"ingressClassName": ingress.ingress_class_name, "rules": [rule]}))
}

/// With `listener`, it attaches to that one of each parent, at the Service's own port.
pub fn route(name: &str, gateway: &Gateway, port: u16, listener: Option<&str>) -> Value {
    let mut parents = gateway.parent_refs.clone();
    for parent in parents.iter_mut().filter(|_| listener.is_some()) {
        (parent["sectionName"], parent["port"]) = (json!(listener), json!(port));
    }
    json!({"parentRefs": parents, "hostnames": [gateway.hostname], "rules": [{"backendRefs": [{"name": name, "port": port}]}]})
}

#[derive(Debug, PartialEq)]
pub struct Addresses {
    /// The Service's.
    pub own: Address,
    /// What the cluster's side sees of that.
    pub advertised: Address,
    /// What kubeconfigs name.
    pub public: Address,
    pub for_agents: Option<Address>,
}

/// The error says what is lacking.
pub fn addresses(spec: &TenantControlPlaneSpec, service: &Value) -> Result<Addresses, &'static str> {
    let (network, plane) = (&spec.network_profile, &spec.control_plane);
    let balancer = &service["status"]["loadBalancer"]["ingress"][0];
    let own = match (given(&network.address), plane.service.service_type) {
        (Some(address), _) => Ok(address),
        (None, ServiceType::NodePort) => Err("a NodePort Service needs spec.networkProfile.address"),
        (None, ServiceType::ClusterIP) => service["spec"]["clusterIP"].as_str().ok_or("its Service has no address"),
        (None, ServiceType::LoadBalancer) => (balancer["ip"].as_str().or(balancer["hostname"].as_str()))
            .ok_or("waiting for its Service to get a load balancer"),
    }?;
    let at = |host: &str, port: u16| Address { host: host.to_owned(), port };
    let advertised = given(&network.advertise_address).unwrap_or(own);
    let gateway =
        plane.gateway.as_ref().map(|one| given(&one.hostname).ok_or("give spec.controlPlane.gateway.hostname"));
    let ingress =
        plane.ingress.as_ref().map(|one| given(&one.hostname).ok_or("give spec.controlPlane.ingress.hostname"));
    // An Ingress has only one port, so it cannot carry the agents.
    let passing = gateway.transpose()?.unwrap_or(advertised);
    let public = match ingress.transpose()?.map(|name| name.split_once(':').ok_or(name)) {
        Some(Ok((host, port))) => {
            at(host, port.parse().map_err(|_| "spec.controlPlane.ingress.hostname has no valid port")?)
        }
        Some(Err(host)) => at(host, network.port),
        None => at(passing, network.port),
    };
    let for_agents = spec.addons.konnectivity.as_ref().map(|tunnels| at(passing, tunnels.server.port));
    Ok(Addresses { own: at(own, network.port), advertised: at(advertised, network.port), public, for_agents })
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(kind: &str, mut plane: Value, network: Value) -> TenantControlPlaneSpec {
        plane["service"] = json!({"serviceType": kind});
        let kubernetes = json!({"version": "v1.34.3", "kubelet": {}});
        let all = json!({"controlPlane": plane, "kubernetes": kubernetes, "networkProfile": network, "addons": {"konnectivity": {}}});
        serde_json::from_value(all).unwrap()
    }

    fn seen(kind: &str, plane: Value, network: Value, balancer: Value) -> String {
        let service = json!({"spec": {"clusterIP": "10.0.0.7"}, "status": {"loadBalancer": {"ingress": [balancer]}}});
        match addresses(&spec(kind, plane, network), &service) {
            Ok(all) => format!("{} {} {} {}", all.own, all.advertised, all.public, all.for_agents.unwrap()),
            Err(lack) => lack.to_owned(),
        }
    }

    #[test]
    fn each_side_gets_the_address_that_it_can_reach() {
        let none = || json!({});
        assert_eq!(
            seen("ClusterIP", none(), none(), none()),
            "10.0.0.7:6443 10.0.0.7:6443 10.0.0.7:6443 10.0.0.7:8132"
        );
        assert_eq!(seen("LoadBalancer", none(), none(), json!({"hostname": "lb"})), "lb:6443 lb:6443 lb:6443 lb:8132");
        let (ingress, hidden) = (json!({"ingress": {"hostname": "in:443"}}), json!({"advertiseAddress": "fd00::1"}));
        assert_eq!(
            seen("LoadBalancer", ingress, hidden, json!({"ip": "192.0.2.1"})),
            "192.0.2.1:6443 [fd00::1]:6443 in:443 [fd00::1]:8132"
        );
        let (gateway, fixed) = (json!({"gateway": {"hostname": "gw"}}), json!({"address": "node", "port": 30443}));
        assert_eq!(seen("NodePort", gateway, fixed, none()), "node:30443 node:30443 gw:30443 gw:8132");
    }

    #[test]
    fn what_is_lacking_is_named() {
        let none = || json!({});
        assert!(seen("NodePort", none(), json!({"address": ""}), none()).ends_with("networkProfile.address"));
        assert!(seen("LoadBalancer", none(), none(), none()).ends_with("load balancer"));
        assert!(seen("ClusterIP", json!({"ingress": {}}), none(), none()).ends_with("ingress.hostname"));
    }

    #[test]
    fn a_fixed_address_goes_where_the_type_of_service_has_it() {
        let network = json!({"address": "192.0.2.1", "allowAddressAsExternalIP": true, "port": 30443});
        let [node, balancer] =
            ["NodePort", "LoadBalancer"].map(|kind| service("a", &spec(kind, json!({}), network.clone())));
        assert_eq!((&node["externalIPs"], &node["ports"][0]["nodePort"]), (&json!(["192.0.2.1"]), &json!(30443)));
        assert_eq!((balancer.get("loadBalancerIP"), balancer.get("externalIPs")), (None, None));
    }
}
