//! A DHCP proxy's sockets on one link.
//!
//! Port 67 is not bound, since the other server may be on this host. Of two sockets that share a port only one gets
//! each unicast packet, so we would take that server's renewals and relayed requests. A raw socket gets copies.

use std::mem::MaybeUninit;
use std::sync::Arc;

use socket2::{SockFilter, Type};
use tokio::net::UdpSocket;

use super::{SERVER_PORT, proxy};
use crate::config::Config;
use crate::link::{Link, MAX_PACKET, receive, send};

const PXE_PORT: u16 = 4011;
const UDP_HEADER: usize = 8;

/// Classic BPF, so that the link's other UDP traffic stays in the kernel.
const TO_SERVER_PORT: [SockFilter; 5] = [
    SockFilter::new(0xb1, 0, 0, 0),                  // x = the length of the IP header
    SockFilter::new(0x48, 0, 0, 2),                  // a = the destination port, at x + 2
    SockFilter::new(0x15, 0, 1, SERVER_PORT as u32), // unless it is this one, skip the next
    SockFilter::new(0x06, 0, 0, u32::MAX),           // keep
    SockFilter::new(0x06, 0, 0, 0),                  // drop
];

pub struct Proxying {
    config: Arc<Config>,
    link: Link,
    raw: UdpSocket,
    pxe: UdpSocket,
}

impl Proxying {
    pub fn bind(config: Arc<Config>, link: &Link) -> anyhow::Result<Self> {
        let raw = link.listen(SERVER_PORT, Type::RAW, |socket| {
            socket.attach_filter(&TO_SERVER_PORT)?;
            // For its first moment it took packets from every interface and to every port.
            while socket.recv(&mut [MaybeUninit::uninit()]).is_ok() {}
            Ok(())
        })?;
        Ok(Self { config, link: link.clone(), raw, pxe: link.bind(link.address(), PXE_PORT)? })
    }

    pub async fn run(&self) {
        tokio::join!(self.offer(), self.acknowledge());
    }

    async fn offer(&self) {
        let mut buffer = vec![0; MAX_PACKET];
        loop {
            let (packet, _) = receive(&self.raw, &mut buffer).await;
            if let Some(reply) = payload(packet).and_then(|packet| proxy::offer(&self.config, &self.link, packet)) {
                send(&self.raw, &datagram(reply.to.port(), &reply.packet), reply.to).await;
            }
        }
    }

    async fn acknowledge(&self) {
        let mut buffer = vec![0; MAX_PACKET];
        loop {
            let (packet, from) = receive(&self.pxe, &mut buffer).await;
            if let Some(reply) = proxy::acknowledge(&self.config, &self.link, packet, from) {
                send(&self.pxe, &reply.packet, reply.to).await;
            }
        }
    }
}

/// What is in the UDP datagram in an IP packet.
pub fn payload(packet: &[u8]) -> Option<&[u8]> {
    let datagram = packet.get(usize::from(packet.first()? & 0xf) * 4..)?;
    let [_, _, _, _, high, low, ..] = *datagram else { return None };
    datagram.get(UDP_HEADER..usize::from(u16::from_be_bytes([high, low])))
}

/// The kernel adds the IP header. A checksum of zero stands for none.
fn datagram(port: u16, payload: &[u8]) -> Vec<u8> {
    let header = [SERVER_PORT, port, (UDP_HEADER + payload.len()) as u16, 0].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}
