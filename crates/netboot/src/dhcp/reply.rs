//! What a client is told, and where that is sent.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcproto::v4::{DhcpOption, Flags, Message, MessageType, Opcode, OptionCode, UnknownOption};
use dhcproto::{Encodable, Encoder};

use super::request::Request;
use super::{CLIENT_PORT, SERVER_PORT};

/// Some relays and firmware drop what is shorter than a BOOTP packet.
const MIN_PACKET: usize = 300;

#[derive(Clone, Debug)]
pub struct Reply {
    pub to: SocketAddrV4,
    pub packet: Vec<u8>,
}

pub struct Draft<'a> {
    request: &'a Request<'a>,
    kind: MessageType,
    server: Ipv4Addr,
    pub address: Option<Ipv4Addr>,
    /// At most 127 bytes.
    pub boot_file: Option<String>,
    pub options: Vec<DhcpOption>,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a Request<'a>, kind: MessageType, server: Ipv4Addr) -> Self {
        Self { request, kind, server, address: None, boot_file: None, options: Vec::new() }
    }

    /// Returns an option of the request byte for byte, if it is there.
    pub fn echo(&mut self, code: OptionCode) {
        self.options.extend(self.request.option(code).map(|data| raw(code.into(), data)));
    }

    pub fn finish(mut self) -> Option<Reply> {
        // RFC 6842, and RFC 3046, by which the relay's information is last.
        self.echo(OptionCode::ClientIdentifier);
        self.echo(OptionCode::RelayAgentInformation);
        let first = [DhcpOption::MessageType(self.kind), DhcpOption::ServerIdentifier(self.server)];
        let mut packet = Vec::new();
        let mut encoder = Encoder::new(&mut packet);
        self.header().encode(&mut encoder).ok()?;
        // One by one, since the message's own map would sort them.
        for option in first.iter().chain(&self.options).chain([&DhcpOption::End]) {
            option.encode(&mut encoder).ok()?;
        }
        packet.resize(packet.len().max(MIN_PACKET), 0);
        Some(Reply { to: self.destination(), packet })
    }

    fn header(&self) -> Message {
        let request = self.request;
        let fields = [
            request.current.filter(|_| self.kind == MessageType::Ack),
            self.address,
            self.boot_file.as_ref().map(|_| self.server),
            request.relay.map(|relay| relay.address),
        ];
        let [ciaddr, yiaddr, siaddr, giaddr] = fields.map(|field| field.unwrap_or(Ipv4Addr::UNSPECIFIED));
        let mut header = Message::new_with_id(request.transaction, ciaddr, yiaddr, siaddr, giaddr, &request.mac);
        header.set_opcode(Opcode::BootReply);
        // With no address to send it to, a relay has to broadcast.
        if request.wants_broadcast || (ciaddr.is_unspecified() && yiaddr.is_unspecified()) {
            header.set_flags(Flags::default().set_broadcast());
        }
        if let Some(file) = &self.boot_file {
            header.set_fname_str(file);
        }
        header
    }

    /// RFC 2131, 4.1. A client without an address gets a broadcast, since it would not answer ARP.
    fn destination(&self) -> SocketAddrV4 {
        match (self.request.relay, self.request.current) {
            (Some(relay), _) => SocketAddrV4::new(relay.address, SERVER_PORT),
            (None, Some(current)) if self.kind == MessageType::Ack => SocketAddrV4::new(current, CLIENT_PORT),
            (None, _) => SocketAddrV4::new(Ipv4Addr::BROADCAST, CLIENT_PORT),
        }
    }
}

pub fn raw(code: u8, data: Vec<u8>) -> DhcpOption {
    DhcpOption::Unknown(UnknownOption::new(code.into(), data))
}
