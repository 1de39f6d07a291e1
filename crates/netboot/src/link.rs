//! The configured interfaces, and sockets that are tied to one.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use if_addrs::IfAddr;
use ipnet::Ipv4Net;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::UdpSocket;

use crate::config::Config;

/// More than an Ethernet frame holds, and so more than any request.
pub const MAX_PACKET: usize = 2048;
/// For a whole rack that is switched on at once. The kernel gives no more than `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    /// With the interface's own address.
    pub network: Ipv4Net,
}

impl Link {
    pub fn address(&self) -> Ipv4Addr {
        self.network.addr()
    }

    /// Whether `address` is on this link's network or in a configured subnet.
    pub fn serves(&self, config: &Config, address: Ipv4Addr) -> bool {
        self.network.contains(&address) || config.subnet_of(address).is_some()
    }

    pub fn bind(&self, address: Ipv4Addr, port: u16) -> Result<UdpSocket> {
        self.listen(port, Type::DGRAM, |socket| socket.bind(&SocketAddrV4::new(address, port).into()))
    }

    /// A socket that neither receives nor sends through any other interface.
    pub fn listen(&self, port: u16, kind: Type, prepare: impl FnOnce(&Socket) -> io::Result<()>) -> Result<UdpSocket> {
        let open = || {
            let socket = Socket::new(Domain::IPV4, kind.nonblocking(), Some(Protocol::UDP))?;
            socket.bind_device(Some(self.name.as_bytes()))?;
            socket.set_broadcast(true)?;
            socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
            prepare(&socket)?;
            UdpSocket::from_std(socket.into())
        };
        open().map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "the port is in use".into(),
                ErrorKind::PermissionDenied => {
                    "no permission: it takes root, or CAP_NET_BIND_SERVICE and CAP_NET_RAW".into()
                }
                _ => error.to_string(),
            };
            anyhow!("cannot listen on UDP port {port} of interface {}: {cause}", self.name)
        })
    }
}

pub async fn receive<'a>(socket: &UdpSocket, buffer: &'a mut [u8]) -> (&'a [u8], SocketAddrV4) {
    loop {
        match socket.recv_from(buffer).await {
            Ok((length, SocketAddr::V4(from))) => return (&buffer[..length], from),
            Ok((_, SocketAddr::V6(_))) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot receive a request for network boot");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// A packet that cannot be sent is as good as lost on the way: the client asks again.
pub async fn send(socket: &UdpSocket, packet: &[u8], to: SocketAddrV4) {
    if let Err(error) = socket.send_to(packet, to).await {
        tracing::debug!(%error, %to, "cannot answer a request for network boot");
    }
}

/// Every IPv4 address of this host, with the name of its interface.
pub struct HostAddresses(Vec<(String, Ipv4Net)>);

impl HostAddresses {
    pub fn read() -> Result<Self> {
        let all = if_addrs::get_if_addrs().context("cannot list the network interfaces")?;
        let ipv4 = all.into_iter().filter_map(|interface| match interface.addr {
            IfAddr::V4(address) => Some((interface.name, Ipv4Net::new(address.ip, address.prefixlen).ok()?)),
            IfAddr::V6(_) => None,
        });
        Ok(Self(ipv4.collect()))
    }

    pub fn all(&self) -> Vec<Ipv4Addr> {
        self.0.iter().map(|(_, network)| network.addr()).collect()
    }

    /// Of an interface's addresses, takes the first that is in a configured subnet, or else the first.
    pub fn link(&self, name: &str, config: &Config) -> Result<Link> {
        let networks = self.0.iter().filter(|(interface, _)| interface == name).map(|(_, network)| *network);
        if let Some(network) = networks.min_by_key(|network| config.subnet_of(network.addr()).is_none()) {
            return Ok(Link { name: name.into(), network });
        }
        match rustix::net::netdevice::name_to_index(Socket::new(Domain::IPV4, Type::DGRAM, None)?, name) {
            Ok(_) => bail!("interface {name} has no IPv4 address"),
            Err(_) => bail!("there is no interface {name}"),
        }
    }
}
