//! Forwards TCP and UDP from an address on the host to a cluster's nodes, and DNS the other way. It holds the clients
//! of a sleeping cluster, and asks for it to be woken.

mod backends;
mod dns;
mod doorbell;
mod gate;
mod health;
mod hello;
mod pipes;
mod porter;
mod proxy_header;
mod relay;
mod tcp;
mod udp;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures::FutureExt;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio_util::task::AbortOnDropHandle;

pub use backends::{Backends, Targets};
pub use doorbell::{Doorbell, Visit};
pub use gate::{Gate, Route};
pub use health::Health;
pub use porter::{Porter, Way};
pub use proxy_header::ProxyHeader;
pub use tcp::accept_each;

/// A listening address. Dropping it closes the address and every connection that came through it.
pub struct Forwarder {
    address: SocketAddr,
    task: AbortOnDropHandle<()>,
}

impl Forwarder {
    pub fn tcp(address: SocketAddr, backends: Arc<Backends>) -> io::Result<Self> {
        Self::tcp_on(listen(address)?, backends)
    }

    /// Passes TLS on unopened. `route` is given the server name that the client has asked for.
    pub fn tls(
        address: SocketAddr,
        route: impl Fn(Option<&str>) -> Option<Route> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (listener, route) = (listen(address)?, Arc::new(route));
        tcp::tune(&listener)?;
        let address = listener.local_addr()?;
        let serve =
            accept_each(listener, tcp::most_connections(), move |client, _| gate::receive(client, route.clone()));
        Ok(Self::running(address, serve))
    }

    /// For an address that the host may only get later.
    pub fn tcp_ahead(address: SocketAddr, backends: Arc<Backends>) -> io::Result<Self> {
        let socket = TcpSocket::from_std_stream(unbound(address, SocketType::STREAM)?.into());
        Self::tcp_on(listen_with(socket, address)?, backends)
    }

    /// Likewise.
    pub fn udp_ahead(address: SocketAddr, backends: Arc<Backends>) -> io::Result<Self> {
        let socket = unbound(address, SocketType::DGRAM)?;
        rustix::net::bind(&socket, &address)?;
        Ok(Self::running(address, udp::serve(UdpSocket::from_std(socket.into())?, backends)))
    }

    fn tcp_on(listener: TcpListener, backends: Arc<Backends>) -> io::Result<Self> {
        tcp::tune(&listener)?;
        Ok(Self::running(listener.local_addr()?, tcp::serve(listener, backends)))
    }

    pub fn udp(address: SocketAddr, backends: Arc<Backends>) -> io::Result<Self> {
        let socket = bind_udp(address)?;
        Ok(Self::running(socket.local_addr()?, udp::serve(socket, backends)))
    }

    /// Answers DNS over UDP and TCP, through the host's resolvers.
    pub fn dns(address: SocketAddr) -> io::Result<Self> {
        let both = futures::future::join(dns::serve_udp(bind_udp(address)?), dns::serve_tcp(listen(address)?));
        Ok(Self::running(address, both))
    }

    fn running(address: SocketAddr, serve: impl Future<Output: Send> + Send + 'static) -> Self {
        Self { address, task: AbortOnDropHandle::new(tokio::spawn(serve.map(drop))) }
    }

    /// Like dropping it, but returns only when the address can be used again.
    pub async fn close(self) {
        self.task.abort();
        let _ = self.task.await;
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    listen_with(if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?, address)
}

/// A socket that can be bound to any address of that family.
fn unbound(address: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    rustix::net::sockopt::set_ip_freebind(&socket, true)?;
    Ok(socket)
}

fn listen_with(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}
