//! A client for what no installed program does: taking a proxy's offer, being many machines, and losing packets.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use dhcproto::v4::{DhcpOption, Flags, Message, MessageType};
use dhcproto::{Decodable, Encodable};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;

use crate::bed::{Machine, PATIENCE};

pub struct Client(UdpSocket);

impl Client {
    pub fn on(machine: &Machine, port: u16) -> Self {
        let socket = machine.within(|| Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)).unwrap();
        socket.bind_device(Some(b"nic")).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.set_recv_buffer_size(1 << 20).unwrap();
        socket.bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port).into()).unwrap();
        Self(UdpSocket::from_std(socket.into()).unwrap())
    }

    pub fn send(&self, packet: &[u8], to: impl Into<SocketAddr>) {
        SockRef::from(&self.0).send_to(packet, &to.into().into()).unwrap();
    }

    pub fn broadcast(&self, message: &Message) {
        self.send(&message.to_vec().unwrap(), (Ipv4Addr::BROADCAST, 67));
    }

    pub async fn receive(&self, within: Duration) -> Option<(Vec<u8>, SocketAddr)> {
        let mut packet = Vec::with_capacity(2048);
        let (_, from) = tokio::time::timeout(within, self.0.recv_buf_from(&mut packet)).await.ok()?.unwrap();
        Some((packet, from))
    }

    pub async fn message(&self) -> Message {
        Message::from_bytes(&self.receive(PATIENCE).await.expect("no answer").0).unwrap()
    }
}

/// As x86-64 UEFI firmware sends it.
pub fn message(kind: MessageType, machine: u8) -> Message {
    let mut message = Message::default();
    message.set_chaddr(&[2, 0, 0, 0, 0, machine]).set_flags(Flags::default().set_broadcast());
    let options = [
        DhcpOption::MessageType(kind),
        DhcpOption::ClassIdentifier(b"PXEClient:Arch:00007:UNDI:003016".into()),
        DhcpOption::ClientSystemArchitecture(7.into()),
    ];
    message.set_opts(options.into_iter().collect());
    message
}

pub fn request(machine: u8, address: Ipv4Addr) -> Message {
    let mut request = message(MessageType::Request, machine);
    request.opts_mut().insert(DhcpOption::RequestedIpAddress(address));
    request
}
