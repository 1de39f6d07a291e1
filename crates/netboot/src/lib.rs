//! DHCP and TFTP for network boot: takes a machine from its firmware to iPXE's request for a boot script.

mod config;
mod dhcp;
mod link;
mod mac;
mod peer;
mod records;
mod tftp;

use std::net::Ipv4Addr;
use std::sync::Arc;

use futures::future::{OptionFuture, join_all};
use ipnet::Ipv4Net;

pub use config::{Config, Mode, Subnet};
pub use mac::Mac;
pub use peer::Peer;
pub use records::{Lease, MAX_LEASES, Records};

use dhcp::{Proxying, Serving};
use link::{HostAddresses, Link};
use tftp::Tftp;

/// iPXE for BIOS firmware, in [`Config::files`].
pub const BIOS_FILE: &str = "undionly.kpxe";
/// iPXE for x86-64 UEFI firmware, likewise.
pub const UEFI_FILE: &str = "snponly.efi";
/// What iPXE is told to ask the HTTP server for.
pub const SCRIPT_PATH: &str = "/ipxe/boot";

/// Holds its ports until it is dropped. It does not follow an interface that is made anew or changes its address.
pub struct Netboot {
    config: Arc<Config>,
    links: Vec<Link>,
    server: Option<Serving>,
    proxies: Vec<Proxying>,
    tftp: Vec<Tftp>,
}

impl Netboot {
    /// Binds everything, in the network namespace of the calling thread. The error names the interface or port.
    pub async fn bind(config: Config, leases: Vec<Lease>, records: Arc<dyn Records>) -> anyhow::Result<Self> {
        config.check().map_err(anyhow::Error::msg)?;
        let config = Arc::new(config);
        let host = HostAddresses::read()?;
        let links = config.interfaces.iter().map(|name| host.link(name, &config)).collect::<Result<Vec<_>, _>>()?;
        let (mut server, mut proxies) = (None, Vec::new());
        match config.mode {
            Mode::Server => server = Some(Serving::bind(config.clone(), &links, host.all(), leases, records)?),
            Mode::Proxy => {
                proxies = links.iter().map(|link| Proxying::bind(config.clone(), link)).collect::<Result<_, _>>()?;
            }
            Mode::Off => {}
        }
        let tftp = links.iter().map(|link| Tftp::bind(config.clone(), link)).collect::<Result<_, _>>()?;
        Ok(Self { config, links, server, proxies, tftp })
    }

    /// Each interface with the address at which machines are told to find this host.
    pub fn addresses(&self) -> Vec<(String, Ipv4Net)> {
        self.links.iter().map(|link| (link.name.clone(), link.network)).collect()
    }

    /// Serves until the future is dropped, which ends all transfers at once: nothing is spawned.
    pub async fn run(&self) {
        tokio::join!(
            OptionFuture::from(self.server.as_ref().map(Serving::run)),
            join_all(self.proxies.iter().map(Proxying::run)),
            join_all(self.tftp.iter().map(Tftp::run)),
        );
    }

    /// Who is at an address that has just connected. Reads the neighbour table of the calling thread's namespace.
    pub fn peer(&self, address: Ipv4Addr) -> Peer {
        let known = if self.links.iter().any(|link| link.network.contains(&address)) {
            peer::neighbour(&self.links, address)
        } else if self.config.subnet_of(address).is_none() {
            None
        } else if let Some(server) = &self.server {
            server.holder(address)
        } else {
            return Peer::Relayed;
        };
        known.map_or(Peer::Stranger, Peer::Known)
    }
}
