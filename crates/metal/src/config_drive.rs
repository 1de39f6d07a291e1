//! The files of a config drive, in OpenStack's format, as cloud-init reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::metal::network::{BondMode, EndpointSpec, NIC_LABEL};
use slipway_api::metal::{BareMetalEndpoint, BareMetalInstance};

/// By path. The endpoints come in the order of their NICs.
pub fn files(
    instance: &BareMetalInstance,
    endpoints: &[Arc<BareMetalEndpoint>],
    user_data: Option<String>,
) -> Result<BTreeMap<String, String>> {
    let keys = instance.spec.ssh_keys.iter().enumerate().map(|(place, key)| (format!("key-{place}"), key));
    let (name, public_keys) = (instance.name_any(), BTreeMap::from_iter(keys));
    let metadata = json!({"uuid": instance.uid(), "name": name, "hostname": name, "public_keys": public_keys});
    let texts = [
        ("meta_data.json", metadata.to_string()),
        ("network_data.json", network_data(endpoints)?.to_string()),
        ("user_data", user_data.unwrap_or_else(|| "#cloud-config\n{}\n".to_owned())),
    ];
    Ok(texts.map(|(name, text)| (format!("openstack/latest/{name}"), text)).into())
}

pub fn network_data(endpoints: &[Arc<BareMetalEndpoint>]) -> Result<Value> {
    let (mut links, mut networks, mut services) = (Links::default(), Vec::new(), Vec::new());
    let mut routed_families = BTreeSet::new();
    for endpoint in endpoints {
        let in_status = || format!("status.address of BareMetalEndpoint {}", endpoint.name_any());
        let address = endpoint.address().with_context(|| format!("there is no {}", in_status()))?;
        let ip: IpAddr = address.ip.parse().context("ip").with_context(in_status)?;
        let cidr: IpNet = address.cidr.parse().context("cidr").with_context(in_status)?;
        ensure!(cidr.contains(&ip), "{}: {ip} is not within {cidr}", in_status());
        let nic = endpoint.labels().get(NIC_LABEL).map_or("nic", String::as_str);
        let mut network = json!({
            "id": format!("network{}", networks.len()),
            "link": links.add(nic, &endpoint.spec),
            "type": if ip.is_ipv4() { "ipv4" } else { "ipv6" },
            "ip_address": ip,
            "netmask": cidr.netmask(),
        });
        if endpoint.spec.primary && routed_families.insert(ip.is_ipv4()) {
            let gateway: IpAddr = address.gateway.parse().context("gateway").with_context(in_status)?;
            let servers: Result<Vec<IpAddr>, _> = address.nameservers.iter().map(|one| one.parse()).collect();
            let servers = servers.context("nameservers").with_context(in_status)?;
            let any: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            network["routes"] = json!([{"network": any, "netmask": any, "gateway": gateway}]);
            (network["dns_nameservers"], network["dns_search"]) = (json!(servers), json!(address.search));
            services.extend(servers.iter().map(|server| json!({"type": "dns", "address": server})));
        }
        networks.push(network);
    }
    Ok(json!({"links": links.0, "networks": networks, "services": services}))
}

#[derive(Default)]
struct Links(Vec<Value>);

impl Links {
    /// Returns the id of the link that gets the address.
    fn add(&mut self, nic: &str, spec: &EndpointSpec) -> String {
        let mac = |text: &str| text.to_lowercase().replace('-', ":");
        let mut link = json!({"type": "phy", "ethernet_mac_address": mac(&spec.mac)});
        if let Some(bond) = &spec.bond {
            let member = |(place, own): (usize, &String)| {
                self.put(format!("{nic}-bond-{place}"), json!({"type": "phy", "ethernet_mac_address": mac(own)}), spec)
            };
            link["bond_links"] = bond.macs.iter().enumerate().map(member).collect();
            link["bond_mode"] = if bond.mode == BondMode::Lacp { json!("802.3ad") } else { json!(bond.mode) };
            (link["type"], link["bond_miimon"]) = (json!("bond"), json!(100));
        }
        let id = self.put(nic.to_owned(), link, spec);
        let Some(tag) = spec.vlan else { return id };
        let vlan = json!({"type": "vlan", "vlan_link": id, "vlan_id": tag, "vlan_mac_address": mac(&spec.mac)});
        self.put(format!("{nic}.{tag}"), vlan, spec)
    }

    /// Several endpoints may share a link.
    fn put(&mut self, id: String, mut link: Value, spec: &EndpointSpec) -> String {
        if self.0.iter().all(|known| known["id"] != id) {
            link["id"] = json!(id);
            spec.mtu.inspect(|mtu| link["mtu"] = json!(mtu));
            self.0.push(link);
        }
        id
    }
}
