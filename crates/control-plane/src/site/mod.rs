//! The ways between a control plane and nodes that are not on its host.

pub mod egress;
pub mod front;
mod overlay;

use std::net::SocketAddrV4;

use slipway_host::Network;

pub use self::overlay::Overlay;

#[derive(Clone)]
pub struct Site {
    /// The site address, with the control plane's gateway port.
    pub address: SocketAddrV4,
    /// The control plane's own. Without root it has none.
    pub network: Option<Network>,
}

impl Site {
    pub fn without_network(address: SocketAddrV4) -> Self {
        Self { address, network: None }
    }
}
