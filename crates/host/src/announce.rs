//! Tells a link's neighbours that an address is now here: a gratuitous ARP request, or a neighbour advertisement.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rustix::net::{AddressFamily, SendFlags, SocketAddrAny, SocketFlags, SocketType, sendto, socket_with};

pub(crate) type HardwareAddress = [u8; 6];

const ARP: [u8; 2] = [0x08, 0x06];
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const ICMPV6: u8 = 58;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub(crate) fn announce(link: u32, own: HardwareAddress, address: IpAddr) -> io::Result<()> {
    let (kind, to, packet) = match address {
        IpAddr::V4(address) => (ARP, [0xff; 6], arp_request(own, address)),
        IpAddr::V6(address) => (IPV6, [0x33, 0x33, 0, 0, 0, 1], advertisement(own, address)),
    };
    // Without a protocol, it receives nothing.
    let socket = socket_with(AddressFamily::PACKET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    sendto(socket, &packet, SendFlags::DONTWAIT, &link_address(link, kind, to))?;
    Ok(())
}

/// RFC 5227: it asks for the sender's own address.
fn arp_request(own: HardwareAddress, address: Ipv4Addr) -> Vec<u8> {
    let (ethernet, lengths, request) = ([0, 1], [6, 4], [0, 1]);
    [&ethernet[..], &IPV4, &lengths, &request, &own, &address.octets(), &[0; 6], &address.octets()].concat()
}

/// RFC 4861, 7.2.6: unsolicited, and overriding what a neighbour has cached.
fn advertisement(own: HardwareAddress, address: Ipv6Addr) -> Vec<u8> {
    let (kind, flags, option) = ([136, 0, 0, 0], [0x20, 0, 0, 0], [2, 1]);
    let mut message = [&kind[..], &flags, &address.octets(), &option, &own].concat();
    let (ends, length) = ([address.octets(), ALL_NODES.octets()].concat(), message.len() as u8);
    let sum = checksum(&[&ends[..], &[0, length, 0, ICMPV6], &message].concat());
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    let (version, hop_limit) = ([0x60, 0, 0, 0], 255);
    [&version[..], &[0, length, ICMPV6, hop_limit], &ends, &message].concat()
}

fn checksum(bytes: &[u8]) -> u16 {
    let add = |sum: u16, word: &[u8; 2]| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    };
    !bytes.as_chunks().0.iter().fold(0, add)
}

/// A `sockaddr_ll`.
#[expect(unsafe_code, reason = "there is no safe wrapper")]
fn link_address(link: u32, kind: [u8; 2], to: HardwareAddress) -> SocketAddrAny {
    let family = AddressFamily::PACKET.as_raw().to_ne_bytes();
    let bytes = [&family[..], &kind, &link.to_ne_bytes(), &[0, 0, 0, 6], &to, &[0, 0]].concat();
    // SAFETY: these are the 20 initialised bytes of a `sockaddr_ll`, and they are copied one by one.
    unsafe { SocketAddrAny::read(bytes.as_ptr().cast(), bytes.len() as u32) }
}
