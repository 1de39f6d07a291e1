//! What a cluster's network needs once it has nodes elsewhere: the site address, and a place on their overlay.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::Path;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::neighbour::NeighbourAttribute::{Destination, LinkLayerAddress};
use rtnetlink::packet_route::neighbour::NeighbourFlags;
use rtnetlink::{LinkUnspec, LinkVxlan, RouteMessageBuilder};
use rustix::io::Errno;

use crate::Network;
use crate::links::{Links, hardware_address, tolerate};
use crate::network::BRIDGE;
use crate::way_out::firewall::{METADATA, replacement, run};

/// Linux's default, and so flannel's.
pub const VXLAN_PORT: u16 = 8472;
const LINK: &str = "overlay";
const MTU: u32 = 1450;

/// A node at the far end of the overlay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    pub pods: Ipv4Net,
    pub address: Ipv4Addr,
    /// Of its VXLAN link.
    pub hardware_address: [u8; 6],
}

/// Whether one of the host's links has it.
pub async fn is_own_address(address: Ipv4Addr) -> Result<bool> {
    let links = Links::of_host()?;
    Ok(links.handle.address().get().set_address_filter(address.into()).execute().try_next().await?.is_some())
}

/// Whether it leads to the host itself, or to where a cloud serves the host's credentials.
pub async fn is_off_limits(address: Ipv4Addr) -> Result<bool> {
    let is_metadata = METADATA.iter().any(|range| range.contains(&address));
    Ok(is_metadata || address.is_loopback() || address.is_unspecified() || is_own_address(address).await?)
}

impl Network {
    /// Turns what local nodes send to the site address back to the API server, which they then reach with no way out
    /// and while Slipway is down. What comes from the overlay may only go to them.
    pub async fn answer_for(&self, nft: &Path, site: SocketAddrV4, api_server: SocketAddr) -> Result<()> {
        let (address, port) = (site.ip(), site.port());
        let rules = format!(
            "chain prerouting {{
                type nat hook prerouting priority -100;
                ip daddr {address} tcp dport {port} dnat ip to {api_server}
            }}
            chain input {{ type filter hook input priority 0; iifname {LINK} ct state new drop; }}
            chain forward {{ type filter hook forward priority 0; iifname {LINK} oifname != {BRIDGE} drop; }}"
        );
        run(nft, &["-f", "-"], &replacement("site", &rules), Some(&self.namespace)).await.map(drop)
    }

    /// Of the router on the overlay.
    pub fn overlay_hardware_address(&self) -> String {
        Vec::from_iter(hardware_address(self.router()).iter().map(|byte| format!("{byte:02x}"))).join(":")
    }

    /// Gives the router a VXLAN link, unless it has this one. The link is made from the host's network, so its packets
    /// come and go there, and the host needs no route or rule. The port of `site` is the overlay's VNI.
    pub async fn join_overlay(&self, site: SocketAddrV4) -> Result<()> {
        let (links, alias) = (Links::of(&self.namespace)?, site.to_string());
        if links.alias(LINK).await.as_ref() == Some(&alias) {
            return Ok(());
        }
        links.remove(LINK).await?;
        let link = LinkVxlan::new(LINK, site.port().into()).local(*site.ip()).port(VXLAN_PORT).learning(false);
        let link = link.address(hardware_address(self.router())).mtu(MTU).setns_by_fd(self.namespace.raw_fd());
        Links::of_host()?.handle.link().add(link.build()).execute().await.context("cannot add a VXLAN link")?;
        let up = links.handle.link().set(LinkUnspec::new_with_name(LINK).up().build()).execute().await;
        up.with_context(|| format!("cannot listen for VXLAN on UDP port {VXLAN_PORT}"))?;
        // Last, since it says that the link is whole.
        links.set_alias(LINK, alias).await
    }

    pub async fn leave_overlay(&self) -> Result<()> {
        Links::of(&self.namespace)?.remove(LINK).await
    }

    /// Routes these peers' pods over the overlay, and no others.
    pub async fn set_peers(&self, peers: &BTreeSet<Peer>) -> Result<()> {
        let links = Links::of(&self.namespace)?;
        let (index, neighbours) = (links.index(LINK).await?, links.handle.neighbours());
        let route = |pods: Ipv4Net| {
            let route = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(pods.network(), pods.prefix_len());
            route.gateway(pods.network()).output_interface(index)
        };
        let ranges = BTreeSet::from_iter(peers.iter().map(|peer| peer.pods));
        for old in links.routes().await?.iter().filter(|old| old.link == Some(index)) {
            if !ranges.contains(&old.range) {
                tolerate(Errno::SRCH, links.handle.route().del(route(old.range).build()).execute().await)?;
            }
        }
        let known = BTreeSet::from_iter(peers.iter().map(|peer| &peer.hardware_address[..]));
        for family in [AddressFamily::Inet, AddressFamily::Bridge] {
            let all: Vec<_> = neighbours.get().set_address_family(family).execute().try_collect().await?;
            for mut old in all.into_iter().filter(|old| old.header.ifindex == index) {
                old.attributes.retain(|one| matches!(one, Destination(_) | LinkLayerAddress(_)));
                if old.attributes.iter().any(|one| matches!(one, LinkLayerAddress(own) if !known.contains(&own[..]))) {
                    tolerate(Errno::NOENT, neighbours.del(old).execute().await)?;
                }
            }
        }
        for Peer { pods, address, hardware_address } in peers {
            let add = async {
                let tunnel = neighbours.add_bridge(index, hardware_address).destination((*address).into());
                tunnel.flags(NeighbourFlags::Own).replace().execute().await?;
                let neighbour = neighbours.add(index, pods.network().into()).link_layer_address(hardware_address);
                neighbour.replace().execute().await?;
                let route = route(*pods).pref_source(self.router()).onlink().build();
                links.handle.route().add(route).replace().execute().await
            };
            add.await.with_context(|| format!("cannot route {pods} to {address}"))?;
        }
        Ok(())
    }
}
