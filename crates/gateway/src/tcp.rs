use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Backends;
use crate::backends::Lease;
use crate::relay::relay;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const MOST_ATTEMPTS: usize = 16;
const MOST_CONNECTIONS: u64 = 65_536;
/// After this much silence, a client is asked whether it is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Connections inherit these, which saves calls for each.
pub(crate) fn tune(listener: &TcpListener) -> io::Result<()> {
    sockopt::set_tcp_nodelay(listener, true)?;
    sockopt::set_tcp_keepidle(listener, KEEPALIVE)?;
    Ok(sockopt::set_socket_keepalive(listener, true)?)
}

pub(crate) async fn serve(listener: TcpListener, backends: Arc<Backends>) {
    // A connection takes two descriptors, and one port's clients get at most half of the process's.
    let most = getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |limit| MOST_CONNECTIONS.min(limit / 4));
    accept_each(listener, most as usize, |client, peer| forward(client, peer, backends.clone())).await;
}

/// Gives each connection a task of its own, up to `most` at once. Dropping this ends them all.
pub async fn accept_each<F>(listener: TcpListener, most: usize, handle: impl Fn(TcpStream, SocketAddr) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < most => match accepted {
                Ok((client, peer)) => drop(connections.spawn(handle(client, peer))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn forward(mut client: TcpStream, peer: SocketAddr, backends: Arc<Backends>) -> io::Result<()> {
    let Some((mut backend, lease)) = connect(peer, &backends).await else { return Ok(()) };
    sockopt::set_socket_keepalive(&backend, true)?;
    let preface = match lease.proxy_header {
        Some(header) => header.encode(peer, client.local_addr()?),
        None => Vec::new(),
    };
    if relay(&mut client, &mut backend, preface).await.is_err() {
        // A reset is passed on as one, or a stream that was cut short would look complete.
        for stream in [&client, &backend] {
            sockopt::set_socket_linger(stream, Some(Duration::ZERO))?;
        }
    }
    Ok(())
}

async fn connect(peer: SocketAddr, backends: &Arc<Backends>) -> Option<(TcpStream, Lease)> {
    let mut tried = Vec::new();
    while tried.len() < MOST_ATTEMPTS {
        let lease = backends.lease(peer.ip(), &tried)?;
        match timeout(CONNECT_LIMIT, lease.endpoint.connect()).await {
            Ok(Ok(backend)) => return Some((backend, lease)),
            _ => tried.push(lease.endpoint.address),
        }
    }
    None
}
