//! DHCPv4 (RFC 2131), and PXE's use of it. Only `serving` and `proxying` do I/O.

mod boot;
mod leases;
mod proxy;
mod proxying;
mod reply;
mod request;
mod server;
mod serving;
#[cfg(test)]
mod tests;

pub use proxying::Proxying;
pub use serving::Serving;

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
/// The option in which iPXE nests its own.
const IPXE_OPTIONS: u8 = 175;
/// How the vendor class of a PXE client, and of an answer to one, begins.
const PXE_CLASS: &[u8] = b"PXEClient";
