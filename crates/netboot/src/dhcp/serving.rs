//! A DHCP server's sockets, clock and saves.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::sync::Notify;

use super::SERVER_PORT;
use super::leases::Snapshot;
use super::server::Server;
use crate::config::Config;
use crate::link::{Link, MAX_PACKET, receive, send};
use crate::mac::Mac;
use crate::records::{Lease, Records};

/// The leases that are given during a save, and this long after it, share the next.
const SAVE_PAUSE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Serving {
    server: Mutex<Server>,
    /// In the order of the links.
    sockets: Vec<UdpSocket>,
    records: Arc<dyn Records>,
    changed: Notify,
}

impl Serving {
    pub fn bind(
        config: Arc<Config>,
        links: &[Link],
        own_addresses: Vec<Ipv4Addr>,
        leases: Vec<Lease>,
        records: Arc<dyn Records>,
    ) -> anyhow::Result<Self> {
        // Without SO_REUSEADDR, so that a second server on the same interface is an error.
        let sockets = links.iter().map(|link| link.bind(Ipv4Addr::UNSPECIFIED, SERVER_PORT));
        let sockets = sockets.collect::<Result<_, _>>()?;
        for Link { name, network } in links.iter().filter(|link| config.subnet_of(link.address()).is_none()) {
            tracing::warn!("no subnet has {network}, so DHCP on interface {name} only answers relays");
        }
        let server = Mutex::new(Server::new(config, links.to_vec(), own_addresses, leases));
        Ok(Self { server, sockets, records, changed: Notify::new() })
    }

    pub fn holder(&self, address: Ipv4Addr) -> Option<Mac> {
        self.server.lock().leases.holder(address, now())
    }

    pub async fn run(&self) {
        tokio::join!(join_all((0..self.sockets.len()).map(|link| self.listen(link))), self.keep_saved());
    }

    async fn listen(&self, link: usize) {
        let socket = &self.sockets[link];
        let mut buffer = vec![0; MAX_PACKET];
        loop {
            let (packet, _) = receive(socket, &mut buffer).await;
            let reply = self.server.lock().answer(packet, link, |address| self.records.is_reserved(address), now());
            match reply {
                Some(reply) => send(socket, &reply.packet, reply.to).await,
                None => self.changed.notify_one(),
            }
        }
    }

    async fn keep_saved(&self) {
        loop {
            while self.server.lock().leases.is_saved() {
                self.changed.notified().await;
            }
            let Snapshot { revision, leases } = self.server.lock().leases.snapshot();
            if let Err(error) = self.records.save(leases).await {
                tracing::warn!("cannot save the DHCP leases, so none is given or extended: {error:#}");
                self.server.lock().not_saved();
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            let replies = self.server.lock().saved(revision, now());
            for (link, reply) in replies {
                send(&self.sockets[link], &reply.packet, reply.to).await;
            }
            tokio::time::sleep(SAVE_PAUSE).await;
        }
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs().cast_signed())
}
