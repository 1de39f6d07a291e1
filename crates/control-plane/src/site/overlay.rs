//! Puts a cluster's router on flannel's overlay, where it stands for the API server and the local nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::names::annotation::FLANNEL;
use slipway_api::{Machine, TenantControlPlane};
use slipway_host::Network;
use slipway_host::site::Peer;
use slipway_operator::{Cache, Next, Pass, Wake, run_passes};
use tokio_util::task::AbortOnDropHandle;

use super::Site;
use crate::Session;

#[derive(Default)]
pub struct Overlay {
    follower: Option<AbortOnDropHandle<()>>,
}

impl Overlay {
    /// The router is on the overlay for as long as the add-on is wanted.
    pub async fn keep(
        &mut self,
        plane: &TenantControlPlane,
        session: &Session,
        machines: &Cache<Machine>,
    ) -> Result<()> {
        let Some(Site { address, network: Some(network) }) = &session.place.site else { return Ok(()) };
        if plane.spec.addons.flannel.is_none() {
            self.follower = None;
            return network.leave_overlay().await;
        }
        if self.follower.is_none() {
            network.join_overlay(*address).await?;
            let (id, nodes) = (plane.id().unwrap_or_default().to_owned(), session.tenant.nodes());
            let (name, owner) = (format!("overlay of {id}"), id.clone());
            let wake = Wake::default().on(&nodes).on_some(machines, move |machine| machine.spec.cluster_id == owner);
            let (network, machines, pod_range) = (network.clone(), machines.clone(), session.network.pod_range());
            let peers = Peers { id, network, pod_range, nodes, machines, routed: None };
            self.follower = Some(AbortOnDropHandle::new(tokio::spawn(run_passes(name, wake, peers))));
        }
        Ok(())
    }
}

struct Peers {
    id: String,
    network: Network,
    pod_range: Ipv4Net,
    nodes: Cache<Node>,
    machines: Cache<Machine>,
    routed: Option<BTreeSet<Peer>>,
}

#[async_trait]
impl Pass for Peers {
    async fn pass(&mut self) -> Result<Next> {
        tokio::try_join!(self.nodes.fresh(), self.machines.fresh())?;
        let machines = self.machines.select(|machine| machine.spec.cluster_id == self.id);
        let machines = BTreeMap::from_iter(machines.iter().map(|machine| (machine.node_name(), machine)));
        let peer = |node: &Node| peer(node, machines.get(node.name_any().as_str())?, self.pod_range);
        let wanted = BTreeSet::from_iter(self.nodes.list().iter().filter_map(|node| peer(node)));
        if self.routed.as_ref() != Some(&wanted) {
            self.routed = None;
            self.network.set_peers(&wanted).await?;
            self.routed = Some(wanted);
        }
        Ok(Next::OnChange)
    }
}

/// The host sends to this peer, so the Node can only choose among its Machine's addresses.
fn peer(node: &Node, machine: &Machine, pod_range: Ipv4Net) -> Option<Peer> {
    let said = |key: &str| node.annotations().get(&format!("{FLANNEL}{key}"));
    let pods: Ipv4Net = node.spec.as_ref()?.pod_cidr.as_ref()?.parse().ok()?;
    let address: Ipv4Addr = said("public-ip")?.parse().ok()?;
    let link: Value = serde_json::from_str(said("backend-data")?).ok()?;
    let hardware_address: [u8; 6] = hex::decode(link["VtepMAC"].as_str()?.replace(':', "")).ok()?.try_into().ok()?;
    let is_unicast = hardware_address[0] & 1 == 0 && hardware_address != [0; 6];
    let is_sound = is_unicast && pod_range.contains(&pods) && machine.addresses().contains(&address.into());
    is_sound.then_some(Peer { pods: pods.trunc(), address, hardware_address })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slipway_api::machine::{MachineSpec, MachineStatus};

    use super::*;

    fn read(pods: &str, address: &str, link: &str) -> Option<Peer> {
        let data = json!({"VNI": 7443, "VtepMAC": link}).to_string();
        let annotations = json!({format!("{FLANNEL}public-ip"): address, format!("{FLANNEL}backend-data"): data});
        let node = json!({"metadata": {"annotations": annotations}, "spec": {"podCIDR": pods}});
        let status = MachineStatus { addresses: vec![[192, 0, 2, 7].into()], ..MachineStatus::default() };
        let machine = Machine { status: Some(status), ..Machine::new("a", MachineSpec::default()) };
        peer(&serde_json::from_value(node).unwrap(), &machine, "10.244.0.0/16".parse().unwrap())
    }

    #[test]
    fn a_node_is_a_peer_only_at_its_machine_s_address_and_within_the_pod_range() {
        let (pods, address, link) = ("10.244.3.0/24", "192.0.2.7", "0a:00:00:00:00:ff");
        let hardware_address = [10, 0, 0, 0, 0, 255];
        let wanted = Peer { pods: pods.parse().unwrap(), address: address.parse().unwrap(), hardware_address };
        assert_eq!(read(pods, address, link), Some(wanted));
        assert_eq!((read("0.0.0.0/0", address, link), read(pods, "192.0.2.8", link)), (None, None));
        for bad in ["", "0a:00", "ff:ff:ff:ff:ff:ff", "00:00:00:00:00:00", "⛵"] {
            assert_eq!(read(pods, address, bad), None, "{bad}");
        }
    }
}
