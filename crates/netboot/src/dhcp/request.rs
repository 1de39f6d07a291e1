//! What a client asks.
//!
//! dhcproto's owned `Message` drops all options after a bad one, and in a debug build panics on some of the wrong
//! length. So this takes the borrowed view, which only splits the options, and checks those that matter.

use std::net::Ipv4Addr;

use dhcproto::v4::borrowed::{DhcpOptionIterator, Message};
use dhcproto::v4::{HType, MessageType, Opcode, OptionCode};

use crate::config::is_unicast;
use crate::mac::Mac;

const OPTIONS_OFFSET: usize = 240;
const MAX_OPTION: usize = 255;
/// Within the relay agent's information (RFC 3527).
const LINK_SELECTION: u8 = 5;

pub struct Request<'a> {
    pub kind: MessageType,
    pub mac: Mac,
    pub transaction: u32,
    pub wants_broadcast: bool,
    /// `ciaddr`: the address that the client already uses.
    pub current: Option<Ipv4Addr>,
    pub wanted: Option<Ipv4Addr>,
    /// The server that the client chose.
    pub server: Option<Ipv4Addr>,
    pub relay: Option<Relay>,
    message: Message<'a>,
}

#[derive(Clone, Copy)]
pub struct Relay {
    /// `giaddr`: where answers go.
    pub address: Ipv4Addr,
    /// An address in the client's subnet.
    pub link: Ipv4Addr,
}

impl<'a> Request<'a> {
    /// `None` for anything but a well-formed request of an Ethernet client.
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let message = Message::new(packet).ok()?;
        // The length comes first, because `chaddr` trusts it.
        let is_ethernet = message.htype() == HType::Eth && message.hlen() == 6;
        let is_sound = is_whole(&packet[OPTIONS_OFFSET..]) && message.opts().all(|option| option.len() <= MAX_OPTION);
        if message.opcode() != Opcode::BootRequest || !is_ethernet || !is_sound {
            return None;
        }
        let mac = Mac::try_from(message.chaddr()).ok().filter(|mac| *mac != [0; 6] && mac[0] & 1 == 0)?;
        let option = |code| find(message.opts(), code);
        let [kind] = option(OptionCode::MessageType)?[..] else { return None };
        let selected = option(OptionCode::RelayAgentInformation).and_then(|all| nested(&all, LINK_SELECTION));
        let selected = address(selected)?;
        Some(Self {
            kind: kind.into(),
            mac,
            transaction: message.xid(),
            wants_broadcast: message.flags().broadcast(),
            current: host(message.ciaddr())?,
            wanted: address(option(OptionCode::RequestedIpAddress))?,
            server: address(option(OptionCode::ServerIdentifier))?,
            relay: host(message.giaddr())?.map(|address| Relay { address, link: selected.unwrap_or(address) }),
            message,
        })
    }

    pub fn option(&self, code: OptionCode) -> Option<Vec<u8>> {
        find(self.message.opts(), code)
    }
}

/// An option within the data of another.
pub fn nested(options: &[u8], code: u8) -> Option<Vec<u8>> {
    find(DhcpOptionIterator::new(options), code.into())
}

fn find(mut options: DhcpOptionIterator, code: OptionCode) -> Option<Vec<u8>> {
    options.find(|option| option.code() == code).map(|option| option.data().to_vec())
}

/// Whether no option runs past the end.
fn is_whole(mut options: &[u8]) -> bool {
    loop {
        options = match options {
            [] | [255, ..] => return true,
            [0, rest @ ..] => rest,
            [_, length, rest @ ..] if rest.len() >= usize::from(*length) => &rest[usize::from(*length)..],
            _ => return false,
        };
    }
}

/// The outer `None` is for a malformed option, and the inner for a missing one.
fn address(option: Option<Vec<u8>>) -> Option<Option<Ipv4Addr>> {
    option.map(<[u8; 4]>::try_from).transpose().ok().map(|octets| octets.map(Ipv4Addr::from))
}

/// Likewise for a field of the header, to which an answer may be sent.
fn host(field: Ipv4Addr) -> Option<Option<Ipv4Addr>> {
    if field.is_unspecified() { Some(None) } else { is_unicast(field).then_some(Some(field)) }
}
