use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::backends::Lease;
use crate::doorbell::RING_PERIOD;
use crate::relay::relay;
use crate::{Backends, Visit};

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const MOST_ATTEMPTS: usize = 16;
const MOST_CONNECTIONS: u64 = 65_536;
/// After this much silence, a client is asked whether it is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// A port scan has hung up by then, and a client that expects the server to speak first has not.
const SILENCE_OF_A_CLIENT: Duration = Duration::from_secs(1);
/// Time for a machine to be bought and a pod to start.
const LONGEST_HOLD: Duration = Duration::from_mins(5);

/// Connections inherit these, which saves calls for each.
pub(crate) fn tune(listener: &TcpListener) -> io::Result<()> {
    sockopt::set_tcp_nodelay(listener, true)?;
    sockopt::set_tcp_keepidle(listener, KEEPALIVE)?;
    Ok(sockopt::set_socket_keepalive(listener, true)?)
}

/// A connection takes two descriptors, and one port's clients get at most half of the process's.
pub(crate) fn most_connections() -> usize {
    getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |limit| MOST_CONNECTIONS.min(limit / 4)) as usize
}

pub(crate) async fn serve(listener: TcpListener, backends: Arc<Backends>) {
    accept_each(listener, most_connections(), |client, peer| forward(client, peer, backends.clone())).await;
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

async fn forward(client: TcpStream, peer: SocketAddr, backends: Arc<Backends>) -> io::Result<()> {
    let connected = match connect(peer, &backends).await {
        // Boxed, so that no other connection carries its state.
        None => Box::pin(timeout(LONGEST_HOLD, hold(&client, peer, &backends))).await.ok().flatten(),
        some => some,
    };
    let Some((backend, lease)) = connected else { return Ok(()) };
    let preface = match lease.proxy_header {
        Some(header) => header.encode(peer, client.local_addr()?),
        None => Vec::new(),
    };
    pass_on(client, backend, preface).await
}

/// Waits for a backend, if the cluster sleeps or is waking.
async fn hold(client: &TcpStream, peer: SocketAddr, backends: &Arc<Backends>) -> Option<(TcpStream, Lease)> {
    let doorbell = backends.doorbell(peer.ip())?;
    let has_left = async |patience| matches!(timeout(patience, client.peek(&mut [0])).await, Ok(Ok(0) | Err(_)));
    if has_left(SILENCE_OF_A_CLIENT).await {
        return None;
    }
    let _visit = Visit::begin(doorbell.clone());
    while !has_left(Duration::ZERO).await {
        doorbell.ring();
        sleep(RING_PERIOD).await;
        if let Some(connected) = connect(peer, backends).await {
            return Some(connected);
        }
    }
    None
}

/// The backend gets `preface` first.
pub(crate) async fn pass_on(mut client: TcpStream, mut backend: TcpStream, preface: Vec<u8>) -> io::Result<()> {
    sockopt::set_socket_keepalive(&backend, true)?;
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
