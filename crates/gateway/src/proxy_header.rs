//! The PROXY protocol, by which a backend learns its client's address.

use std::net::{IpAddr, SocketAddr};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Version 2, and a connection that is relayed.
const COMMAND: u8 = 0x21;
const TCP_OVER_IPV4: u8 = 0x11;
const TCP_OVER_IPV6: u8 = 0x21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyHeader {
    /// Version 1.
    Text,
    /// Version 2.
    Binary,
}

impl ProxyHeader {
    /// `client` and `front` are the two ends of one connection, and so of one family.
    pub(crate) fn encode(self, client: SocketAddr, front: SocketAddr) -> Vec<u8> {
        if self == Self::Text {
            let (family, from, to) = (if client.is_ipv4() { 4 } else { 6 }, client.ip(), front.ip());
            return format!("PROXY TCP{family} {from} {to} {} {}\r\n", client.port(), front.port()).into_bytes();
        }
        let octets = |end: SocketAddr| match end.ip() {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let (family, length) = if client.is_ipv4() { (TCP_OVER_IPV4, 12) } else { (TCP_OVER_IPV6, 36) };
        let ports = [client.port().to_be_bytes(), front.port().to_be_bytes()];
        [SIGNATURE, &[COMMAND, family, 0, length], &octets(client), &octets(front), ports.as_flattened()].concat()
    }
}
