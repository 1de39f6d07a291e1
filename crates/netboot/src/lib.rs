//! DHCP and TFTP for network boot.

mod config;
mod mac;
mod records;

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;

pub use config::{Config, Mode, Subnet};
pub use mac::Mac;
pub use records::{Lease, MAX_LEASES, Records};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Known(Mac),
    Relayed,
    Stranger,
}

pub struct Netboot(Config);

impl Netboot {
    pub async fn bind(_config: Config, _leases: Vec<Lease>, _records: Arc<dyn Records>) -> anyhow::Result<Self> {
        anyhow::bail!("network boot is not implemented yet")
    }

    pub fn addresses(&self) -> Vec<(String, Ipv4Net)> {
        Vec::new()
    }

    pub async fn run(&self) {
        std::future::pending().await
    }

    pub fn peer(&self, address: Ipv4Addr) -> Peer {
        self.0.subnet_of(address).map_or(Peer::Stranger, |_| Peer::Relayed)
    }
}
