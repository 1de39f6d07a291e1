mod booting;
mod leasing;
mod properties;

use std::net::Ipv4Addr;
use std::sync::Arc;

use dhcproto::v4::{DhcpOption, Message, MessageType, OptionCode};
use dhcproto::{Decodable, Encodable};

use super::reply::Reply;
use super::server::Server;
use crate::link::Link;
use crate::{Config, Lease, Mac, Mode, Subnet};

const OWN: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
const RELAY: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 254);
const NOWHERE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

fn ip(text: &str) -> Ipv4Addr {
    text.parse().unwrap()
}

fn mac(machine: u16) -> Mac {
    let [high, low] = machine.to_be_bytes();
    [2, 0, 0, 0, high, low]
}

fn link() -> Link {
    Link { name: "eth0".into(), network: "10.0.0.2/16".parse().unwrap() }
}

/// The link's own subnet with that pool, and one behind [`RELAY`].
fn config(start: &str, end: &str) -> Config {
    let subnet = |cidr: &str, pool, gateway| Subnet {
        cidr: cidr.parse().unwrap(),
        pool: Some(pool),
        gateway: Some(ip(gateway)),
        nameservers: vec![ip("10.0.0.3")],
    };
    let subnets = vec![
        subnet("10.0.0.0/16", ip(start)..=ip(end), "10.0.0.1"),
        subnet("10.1.0.0/24", ip("10.1.0.252")..=ip("10.1.0.255"), "10.1.0.1"),
    ];
    Config { interfaces: vec!["eth0".into()], mode: Mode::Server, subnets, files: "".into(), http_port: 8080 }
}

/// A client's message.
#[derive(Clone, Debug)]
struct Ask(Message);

impl Ask {
    fn new(kind: MessageType, machine: u16) -> Self {
        let message = Message::new_with_id(machine.into(), NOWHERE, NOWHERE, NOWHERE, NOWHERE, &mac(machine));
        Self(message).with(DhcpOption::MessageType(kind))
    }

    fn discover(machine: u16) -> Self {
        Self::new(MessageType::Discover, machine)
    }

    fn reboot(machine: u16, address: Ipv4Addr) -> Self {
        Self::new(MessageType::Request, machine).with(DhcpOption::RequestedIpAddress(address))
    }

    fn select(machine: u16, address: Ipv4Addr) -> Self {
        Self::reboot(machine, address).with(DhcpOption::ServerIdentifier(OWN))
    }

    fn renew(machine: u16, address: Ipv4Addr) -> Self {
        Self::new(MessageType::Request, machine).at(address)
    }

    fn release(machine: u16, address: Ipv4Addr) -> Self {
        Self::new(MessageType::Release, machine).at(address)
    }

    fn decline(machine: u16, address: Ipv4Addr) -> Self {
        Self::reboot(machine, address).with(DhcpOption::MessageType(MessageType::Decline))
    }

    fn with(mut self, option: DhcpOption) -> Self {
        self.0.opts_mut().insert(option);
        self
    }

    fn at(mut self, address: Ipv4Addr) -> Self {
        self.0.set_ciaddr(address);
        self
    }

    fn through(mut self, relay: Ipv4Addr) -> Self {
        self.0.set_giaddr(relay);
        self
    }

    fn pxe(self, architecture: u16) -> Self {
        self.with(DhcpOption::ClassIdentifier(format!("PXEClient:Arch:{architecture:05}").into()))
            .with(DhcpOption::ClientSystemArchitecture(architecture.into()))
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.to_vec().unwrap()
    }

    /// With more options at the end, exactly as given.
    fn ending_in(&self, options: &[u8]) -> Vec<u8> {
        [self.bytes().strip_suffix(&[255]).unwrap(), options].concat()
    }
}

impl Reply {
    fn message(&self) -> Message {
        Message::from_bytes(&self.packet).unwrap()
    }

    fn kind(&self) -> MessageType {
        self.message().opts().msg_type().unwrap()
    }

    fn address(&self) -> Ipv4Addr {
        self.message().yiaddr()
    }

    fn option(&self, code: OptionCode) -> Option<DhcpOption> {
        self.message().opts().get(code).cloned()
    }

    fn file(&self) -> Option<String> {
        self.message().fname_str().map(|name| name.unwrap().trim_end_matches('\0').into())
    }
}

/// A server with its clock and its storage.
struct Bench {
    config: Arc<Config>,
    server: Server,
    stored: Vec<Lease>,
    saves: usize,
    reserved: Vec<Ipv4Addr>,
    now: i64,
}

impl Bench {
    fn new(start: &str, end: &str) -> Self {
        let config = Arc::new(config(start, end));
        let server = Server::new(config.clone(), vec![link()], vec![OWN], Vec::new());
        Self { config, server, stored: Vec::new(), saves: 0, reserved: Vec::new(), now: 1_800_000_000 }
    }

    fn restart(&mut self) {
        self.server = Server::new(self.config.clone(), vec![link()], vec![OWN], self.stored.clone());
    }

    fn receive(&mut self, packet: &[u8]) -> Option<Reply> {
        self.server.answer(packet, 0, |address| self.reserved.contains(&address), self.now)
    }

    fn save(&mut self) -> Vec<Reply> {
        if self.server.leases.is_saved() {
            return Vec::new();
        }
        let snapshot = self.server.leases.snapshot();
        self.stored = snapshot.leases;
        self.saves += 1;
        self.server.saved(snapshot.revision, self.now).into_iter().map(|(_, reply)| reply).collect()
    }

    fn ask(&mut self, ask: Ask) -> Option<Reply> {
        self.receive(&ask.bytes()).or_else(|| self.save().pop())
    }

    fn verdict(&mut self, ask: Ask) -> Option<MessageType> {
        self.ask(ask).map(|reply| reply.kind())
    }

    fn offer(&mut self, machine: u16) -> Option<Ipv4Addr> {
        self.ask(Ask::discover(machine)).map(|offer| offer.address())
    }

    fn lease(&mut self, machine: u16) -> Option<Ipv4Addr> {
        let address = self.offer(machine)?;
        let ack = self.ask(Ask::select(machine, address)).unwrap();
        assert_eq!((ack.kind(), ack.address()), (MessageType::Ack, address));
        Some(address)
    }
}
