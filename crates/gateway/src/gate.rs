//! The way to an API server, at which clients wait while it sleeps.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rustix::net::sockopt;
use slipway_operator::Dial;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};
use tokio::time::{sleep, timeout};

use crate::doorbell::RING_PERIOD;
use crate::{Doorbell, Visit, hello, tcp};

const HELLO_LIMIT: Duration = Duration::from_secs(10);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_HOLD: Duration = Duration::from_mins(2);
/// Go's clients give up for good after 10 s without a handshake, but try again after a reset. They all offer HTTP/2.
const LONGEST_HOLD_OF_HTTP2: Duration = Duration::from_secs(9);
/// A server that is told to stop finishes the requests that it has. This is a new client's time to make one.
const HEAD_START: Duration = Duration::from_secs(2);

/// It starts shut.
#[derive(Default)]
pub struct Gate {
    server: watch::Sender<Option<Dial>>,
    /// Held by each client that has just passed.
    newcomers: Arc<RwLock<()>>,
}

pub struct Route {
    pub gate: Arc<Gate>,
    /// A client without one does not count, and is turned away from a gate that is shut.
    pub doorbell: Option<Arc<dyn Doorbell>>,
}

impl Gate {
    pub fn open(&self, server: Dial) {
        self.server.send_replace(Some(server));
    }

    /// Once this returns, the server can be told to stop.
    pub async fn shut(&self) {
        self.server.send_replace(None);
        drop(self.newcomers.write().await);
    }

    /// `None` if it is shut, once it has changed or it is time to ring again.
    async fn pass(&self) -> Option<(Dial, OwnedRwLockReadGuard<()>)> {
        let mut changes = self.server.subscribe();
        let newcomer = self.newcomers.clone().read_owned().await;
        if let Some(server) = changes.borrow_and_update().clone() {
            return Some((server, newcomer));
        }
        drop(newcomer);
        let _ = timeout(RING_PERIOD, changes.changed()).await;
        None
    }
}

impl Route {
    /// Straight to a server that looks after its own clients. A gateway can be told a server name that they lack.
    pub fn to(address: String, server_name: Option<&str>) -> Self {
        let (gate, preface) = (Gate::default(), server_name.map(hello::preface).unwrap_or_default());
        gate.open(Arc::new(move || {
            let (connect, preface) = (timeout(CONNECT_LIMIT, TcpStream::connect(address.clone())), preface.clone());
            async move {
                let mut server = connect.await??;
                server.write_all(preface.as_bytes()).await.map(|()| server)
            }
            .boxed()
        }));
        Self { gate: Arc::new(gate), doorbell: None }
    }
}

pub(crate) async fn receive(
    mut client: TcpStream,
    route: Arc<impl Fn(Option<&str>) -> Option<Route>>,
) -> io::Result<()> {
    let hello = timeout(HELLO_LIMIT, hello::read(&mut client)).await??;
    let Some(first) = route(hello.server_name.as_deref()) else { return Ok(()) };
    let _visit = first.doorbell.clone().map(Visit::begin);
    let pass = async {
        let mut current = first;
        loop {
            // Also at an open gate, since the cluster may be falling asleep.
            current.doorbell.iter().for_each(|doorbell| doorbell.ring());
            if let Some(passed) = current.gate.pass().await {
                return Some(passed);
            }
            current.doorbell?;
            // The cluster may have moved meanwhile.
            current = route(hello.server_name.as_deref())?;
        }
    };
    let limit = if hello.offers_http2 { LONGEST_HOLD_OF_HTTP2 } else { LONGEST_HOLD };
    let Ok(Some((server, newcomer))) = timeout(limit, pass).await else {
        return Ok(sockopt::set_socket_linger(&client, Some(Duration::ZERO))?);
    };
    let head_start = async move {
        sleep(HEAD_START).await;
        drop(newcomer);
        std::future::pending().await
    };
    tokio::select! {
        outcome = async move { tcp::pass_on(client, server().await?, hello.bytes).await } => outcome,
        never = head_start => never,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;
    use crate::Forwarder;
    use crate::hello::tests::hello_for;

    #[derive(Default)]
    struct Rings(AtomicUsize);

    impl Doorbell for Rings {
        fn arrive(&self) {}

        fn leave(&self) {}

        fn ring(&self) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }

        fn is_worth_waiting(&self) -> bool {
            true
        }
    }

    #[tokio::test]
    async fn only_a_client_that_names_the_cluster_rings_and_is_held_until_the_gate_opens() {
        let (gate, rings) = (Arc::new(Gate::default()), Arc::new(Rings::default()));
        let (own_gate, own_rings) = (gate.clone(), rings.clone());
        let route = move |name: Option<&str>| {
            let doorbell = name.map(|_| own_rings.clone() as Arc<dyn Doorbell>);
            name.is_none_or(|name| name == "ours").then(|| Route { gate: own_gate.clone(), doorbell })
        };
        let front = Forwarder::tls(([127, 0, 0, 1], 0).into(), route).unwrap();
        let send = async |bytes: &[u8]| {
            let mut client = TcpStream::connect(front.address()).await.unwrap();
            client.write_all(bytes).await.unwrap();
            client
        };
        drop(send(b"").await);
        for stranger in [b"GET / HTTP/1.0\r\n\r\n".to_vec(), hello_for("theirs", "h2"), hello_for("127.0.0.1", "h2")] {
            assert!(send(&stranger).await.read_u8().await.is_err());
        }
        assert_eq!(rings.0.load(Ordering::Relaxed), 0);

        let hello = hello_for("ours", "http/1.1");
        let client = send(&hello).await;
        while rings.0.load(Ordering::Relaxed) < 2 {
            sleep(Duration::from_millis(10)).await;
        }
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        gate.open(Arc::new(move || TcpStream::connect(address).boxed()));
        let (mut passed, mut received) = (server.accept().await.unwrap().0, vec![0; hello.len()]);
        passed.read_exact(&mut received).await.unwrap();
        assert_eq!(received, hello);

        assert!(gate.shut().now_or_never().is_none(), "a newcomer has had no head start");
        drop((client, passed));
        gate.shut().await;
    }
}
