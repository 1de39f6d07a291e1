//! The decisions of a proxy, which tells PXE clients what to boot and never gives an address.

use std::net::SocketAddrV4;

use dhcproto::v4::{DhcpOption, MessageType, OptionCode};

use super::PXE_CLASS;
use super::boot::Stage;
use super::reply::{Draft, Reply};
use super::request::Request;
use crate::config::Config;
use crate::link::Link;
use crate::mac;

/// PXE's discovery control, set to: load the named file without looking for boot servers.
const SKIP_DISCOVERY: [u8; 4] = [6, 1, 8, 255];

/// For a packet to port 67. All but a DISCOVER is between the client and the other server.
pub fn offer(config: &Config, link: &Link, packet: &[u8]) -> Option<Reply> {
    let request = Request::parse(packet).filter(|request| request.kind == MessageType::Discover)?;
    if request.relay.is_some_and(|relay| config.subnet_of(relay.link).is_none()) {
        return None;
    }
    name_file(config, link, &request, MessageType::Offer)
}

/// For a packet to port 4011, where a client asks again once it has an address.
pub fn acknowledge(config: &Config, link: &Link, packet: &[u8], from: SocketAddrV4) -> Option<Reply> {
    let request = Request::parse(packet)?;
    if !matches!(request.kind, MessageType::Request | MessageType::Inform) || !link.serves(config, *from.ip()) {
        return None;
    }
    Some(Reply { to: from, ..name_file(config, link, &request, MessageType::Ack)? })
}

fn name_file(config: &Config, link: &Link, request: &Request, kind: MessageType) -> Option<Reply> {
    let stage = Stage::of(request)?;
    let mut draft = Draft::new(request, kind, link.address());
    draft.boot_file = Some(stage.file(link.address(), config.http_port));
    draft.options.push(DhcpOption::ClassIdentifier(PXE_CLASS.into()));
    draft.echo(OptionCode::ClientMachineIdentifier);
    // Not for UEFI, where some firmware ignores an offer that has this. Without it, firmware asks on port 4011.
    if stage == Stage::Bios {
        draft.options.push(DhcpOption::VendorExtensions(SKIP_DISCOVERY.into()));
    }
    tracing::debug!(mac = mac::text(&request.mac), ?kind, file = draft.boot_file, "answering as a DHCP proxy");
    draft.finish()
}
