//! Datagrams to and from one BMC, sent again until they are answered.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::{UdpSocket, lookup_host};
use tokio::time::timeout;

use crate::{Error, Result};

/// After each transmission.
const WAITS_MS: [u64; 3] = [1000, 1500, 2500];
const MAX_DATAGRAM_BYTES: usize = 1024;

pub struct Link {
    socket: UdpSocket,
    authority: String,
}

impl Link {
    pub async fn to(authority: &str) -> Result<Self> {
        let open = async {
            // A BMC that has both kinds of address often serves IPMI on IPv4 alone.
            let peer = lookup_host(authority).await?.min_by_key(|peer| peer.is_ipv6());
            let peer = peer.ok_or(io::ErrorKind::AddrNotAvailable)?;
            let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0)).await?;
            socket.connect(peer).await?;
            io::Result::Ok(socket)
        };
        let socket = open.await.map_err(|why| Error::Unreachable(format!("cannot reach {authority}: {why}")))?;
        Ok(Self { socket, authority: authority.to_owned() })
    }

    /// Sends what `request` makes until `accept` takes a datagram. Both are given the number of the transmission.
    pub async fn exchange<T>(
        &self,
        mut request: impl FnMut(u8) -> Result<Vec<u8>>,
        mut accept: impl FnMut(u8, &[u8]) -> Option<T>,
    ) -> Result<T> {
        let mut fault = None;
        for (transmission, wait) in (0..).zip(WAITS_MS) {
            fault = self.socket.send(&request(transmission)?).await.err().or(fault);
            let listen = async {
                let mut datagram = [0; MAX_DATAGRAM_BYTES];
                loop {
                    match self.socket.recv(&mut datagram).await.map(|size| accept(transmission, &datagram[..size])) {
                        Ok(Some(answer)) => return answer,
                        Ok(None) => {}
                        // This is ICMP, which a BMC that is starting sends too.
                        Err(error) => fault = Some(error),
                    }
                }
            };
            if let Ok(answer) = timeout(Duration::from_millis(wait), listen).await {
                return Ok(answer);
            }
        }
        let cause = fault.map(|fault| format!(": {fault}")).unwrap_or_default();
        Err(Error::Unreachable(format!("no answer to IPMI from {}{cause}", self.authority)))
    }

    /// For a farewell, which nothing depends on.
    pub async fn send_once(&self, datagram: &[u8]) {
        let _ = self.socket.send(datagram).await;
    }
}
