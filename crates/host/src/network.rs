//! The private network of one cluster: a namespace with a bridge, and no link to any other cluster's.
//!
//! The control plane runs in that namespace, which also routes between the nodes' pod ranges. Slipway reaches in by
//! opening sockets there, so the host needs no route to it.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use rtnetlink::packet_route::route::RouteMessage;
use rtnetlink::{LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};
use rustix::io::Errno;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use crate::links::{Links, hardware_address, tolerate};
use crate::{NetNamespace, files, ranges};

pub(crate) const BRIDGE: &str = "nodes";
const NODE_LINK: &str = "eth0";
const SUBNET_FILE: &str = "subnet.json";

#[derive(Clone, Debug)]
pub struct Network {
    pub namespace: NetNamespace,
    pub subnet: Ipv4Net,
}

impl Network {
    /// The address that the router has whenever the network exists.
    pub async fn reserve(dir: &Path, cluster_ranges: &[Ipv4Net]) -> Result<Ipv4Addr> {
        subnet_in(dir, cluster_ranges).await.map(router_of)
    }

    pub async fn ensure(dir: &Path, cluster_ranges: &[Ipv4Net]) -> Result<Self> {
        let subnet = subnet_in(dir, cluster_ranges).await?;
        let network = Self { namespace: NetNamespace::ensure(dir)?, subnet };
        let links = router_in(&network.namespace).await?;
        // A bridge without an address of its own would change it whenever a node comes or goes.
        let bridge = LinkBridge::new(BRIDGE).address(hardware_address(network.router())).build();
        tolerate(Errno::EXIST, links.handle.link().add(bridge).execute().await).context("cannot add a bridge")?;
        links.bring_up(BRIDGE, network.router(), subnet).await?;
        Ok(network)
    }

    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let Some(namespace) = NetNamespace::open(dir)? else { return Ok(None) };
        Ok(files::read_json(&dir.join(SUBNET_FILE))?.map(|subnet| Self { namespace, subnet }))
    }

    /// The bridge's address: the nodes' default route, and where they find the API server.
    pub fn router(&self) -> Ipv4Addr {
        router_of(self.subnet)
    }

    pub fn node_addresses(&self) -> impl Iterator<Item = Ipv4Addr> + use<> {
        self.subnet.hosts().skip(1)
    }

    pub fn endpoint(&self, address: SocketAddr) -> Endpoint {
        Endpoint { namespace: Some(self.namespace.clone()), address }
    }

    /// Plugs a node's namespace into the bridge.
    pub async fn attach(&self, node: &NetNamespace, address: Ipv4Addr) -> Result<()> {
        let (outside, inside) = (Links::of(&self.namespace)?, router_in(node).await?);
        let port = port_name(address);
        if inside.index(NODE_LINK).await.is_err() {
            self.detach(address).await?;
            let mut pair = LinkVeth::new(NODE_LINK, &port).address(hardware_address(address));
            pair = pair.setns_by_fd(node.raw_fd());
            outside.handle.link().add(pair.build()).execute().await.context("cannot add a veth pair")?;
        }
        let plugged = LinkUnspec::new_with_name(&port).controller(outside.index(BRIDGE).await?).up().build();
        outside.handle.link().set(plugged).execute().await.context("cannot plug the node into the bridge")?;
        inside.bring_up(NODE_LINK, address, self.subnet).await?;
        inside.route_all_to(self.router()).await
    }

    pub async fn detach(&self, address: Ipv4Addr) -> Result<()> {
        Links::of(&self.namespace)?.remove(&port_name(address)).await
    }

    /// Each range that is routed to a node, with that node's address.
    pub async fn routes(&self) -> Result<Vec<(Ipv4Net, Ipv4Addr)>> {
        let all = Links::of(&self.namespace)?.routes().await?.into_iter();
        Ok(all.filter_map(|route| Some((route.range, route.via.filter(|via| self.subnet.contains(via))?))).collect())
    }

    pub async fn add_route(&self, range: Ipv4Net, via: Ipv4Addr) -> Result<()> {
        let links = Links::of(&self.namespace)?;
        let added = links.handle.route().add(route(range, via)).replace().execute().await;
        added.with_context(|| format!("cannot route {range} to {via}"))
    }

    pub async fn remove_route(&self, range: Ipv4Net, via: Ipv4Addr) -> Result<()> {
        let links = Links::of(&self.namespace)?;
        let removed = links.handle.route().del(route(range, via)).execute().await;
        tolerate(Errno::SRCH, removed).with_context(|| format!("cannot remove the route to {range}"))
    }
}

/// A new network gets a subnet apart from the cluster's own ranges, and keeps it.
async fn subnet_in(dir: &Path, cluster_ranges: &[Ipv4Net]) -> Result<Ipv4Net> {
    if let Some(recorded) = files::read_json(&dir.join(SUBNET_FILE))? {
        return Ok(recorded);
    }
    let subnet = ranges::choose(&ranges::FOR_NODES, cluster_ranges, &ranges::of_host().await?);
    let subnet = subnet.context("the pod and Service ranges leave no room for nodes")?;
    files::write_json(&dir.join(SUBNET_FILE), &subnet).map(|()| subnet)
}

fn router_of(subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 1)
}

fn route(range: Ipv4Net, via: Ipv4Addr) -> RouteMessage {
    RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(range.network(), range.prefix_len()).gateway(via).build()
}

fn port_name(address: Ipv4Addr) -> String {
    format!("node{:08x}", address.to_bits())
}

/// These settings belong to the namespace; the host's own stay as they are.
async fn router_in(namespace: &NetNamespace) -> Result<Links> {
    let settings = [("ip_forward", "1"), ("conf/all/send_redirects", "0"), ("conf/default/send_redirects", "0")];
    let set = |(name, value): &(&str, &str)| fs::write(Path::new("/proc/sys/net/ipv4").join(name), value);
    namespace.within(|| settings.iter().try_for_each(set)).context("cannot turn on forwarding")?;
    let links = Links::of(namespace)?;
    links.handle.link().set(LinkUnspec::new_with_name("lo").up().build()).execute().await?;
    Ok(links)
}

/// An address, and the network in which it has meaning.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// `None`: the host's network.
    pub namespace: Option<NetNamespace>,
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn on_host(address: SocketAddr) -> Self {
        Self { namespace: None, address }
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let open = if self.address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
        let stream = self.inside(open)?.connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub fn connect_udp(&self) -> io::Result<UdpSocket> {
        let any: IpAddr =
            if self.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = self.inside(|| std::net::UdpSocket::bind((any, 0)))?;
        socket.connect(self.address)?;
        socket.set_nonblocking(true)?;
        UdpSocket::from_std(socket)
    }

    fn inside<T>(&self, open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match &self.namespace {
            Some(namespace) => namespace.within(open),
            None => open(),
        }
    }
}
