//! What machines call: DHCP and TFTP, HTTP for boot scripts and images, and HTTPS for agents.

mod boot;
mod files;
mod hello;
mod http;
mod keys;
mod leases;
mod orders;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use slipway_api::condition::{self, Finding};
use slipway_api::metal::{BootSubnet, Dhcp, MetalSettings, NETWORK_BOOT, PROVIDER};
use slipway_netboot::{BIOS_FILE, Config, Mode, Netboot, Subnet, UEFI_FILE};
use slipway_operator::{Key, describe};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::keys::Keys;
use self::leases::Leases;
use crate::BOOT_DIR;
use crate::world::World;

/// How soon a link or a boot image that has come or gone is noticed.
const RECHECK: Duration = Duration::from_secs(2);

struct Server {
    world: Arc<World>,
    settings: MetalSettings,
    keys: Keys,
    netboot: Netboot,
    /// Hellos take turns, so that two machines with one UUID cannot both be the first.
    greeting: tokio::sync::Mutex<()>,
}

/// Dropping it closes every socket.
struct Running {
    server: Arc<Server>,
    links: Vec<Option<u32>>,
    tasks: JoinSet<()>,
}

/// Serves as Provider metal says, and reports there. Runs until it is dropped.
pub async fn keep(world: Arc<World>) {
    let (changed, mut running) = (Arc::new(Notify::new()), None::<Running>);
    let signal = changed.clone();
    let _subscription = world.providers.observe(move |_| signal.notify_one());
    loop {
        let settings = world.settings();
        if let Some(mut old) = running.take_if(|old| Some(&old.server.settings) != settings.as_ref() || old.has_moved())
        {
            old.tasks.shutdown().await;
        }
        let outcome = async {
            let Some(settings) = &settings else { return Ok(None) };
            if running.is_none() {
                running = Some(Running::start(world.clone(), settings.clone()).await?);
            }
            check_boot_image(&world).map(Some)
        };
        let finding = match outcome.await {
            Ok(serving) => serving.map(|()| Finding::yes("Serving")),
            Err(error) => Some(Finding::no("NotServing", describe(&error))),
        };
        world.set_listening(finding.as_ref().is_some_and(|finding| finding.holds));
        let reported = report(&world, finding).await;
        if settings.is_none() && reported.is_ok() {
            changed.notified().await;
        } else {
            let _ = tokio::time::timeout(RECHECK, changed.notified()).await;
        }
    }
}

fn check_boot_image(world: &World) -> Result<()> {
    let dir = world.dir.join(BOOT_DIR);
    for name in [boot::KERNEL, boot::INITRD, BIOS_FILE, UEFI_FILE] {
        ensure!(dir.join(name).is_file(), "{} has no {name}; run `slipway metal boot-image`", dir.display());
    }
    Ok(())
}

async fn report(world: &World, finding: Option<Finding>) -> Result<()> {
    let Some(provider) = world.providers.get(&Key::global(PROVIDER)) else { return Ok(()) };
    let mut status = provider.status.clone().unwrap_or_default();
    let before = status.conditions.clone();
    match finding {
        Some(finding) => {
            condition::set(
                &mut status.conditions,
                NETWORK_BOOT,
                finding,
                provider.metadata.generation,
                Timestamp::now(),
            );
        }
        None => status.conditions.retain(|condition| condition.type_ != NETWORK_BOOT),
    }
    if status.conditions != before {
        world.providers.set_status(&provider, status).await?;
    }
    Ok(())
}

impl Running {
    async fn start(world: Arc<World>, settings: MetalSettings) -> Result<Self> {
        let subnet = |one: &BootSubnet| Subnet {
            cidr: one.cidr,
            pool: one.start.zip(one.end).map(|(start, end)| start..=end),
            gateway: one.gateway,
            nameservers: one.nameservers.clone(),
        };
        let config = Config {
            interfaces: settings.interfaces.clone(),
            mode: match settings.dhcp {
                Dhcp::Server => Mode::Server,
                Dhcp::Proxy => Mode::Proxy,
                Dhcp::External => Mode::Off,
            },
            subnets: settings.subnets.iter().map(subnet).collect(),
            files: world.dir.join(BOOT_DIR),
            http_port: settings.http_port(),
        };
        config.check().map_err(|fault| anyhow::anyhow!("spec.metal.{fault}"))?;
        let (keys, links) = (Keys::load(&world.client).await?, link_indices(&settings));
        let (records, leases) = Leases::load(&world).await?;
        let netboot = Netboot::bind(config, leases, Arc::new(records)).await?;

        let mut listeners = Vec::new();
        for (_, network) in netboot.addresses() {
            for (port, is_for_agents) in [(settings.http_port(), false), (settings.https_port(), true)] {
                let address = SocketAddr::from((network.addr(), port));
                let listener =
                    slipway_gateway::listen(address).with_context(|| format!("cannot listen on {address}"))?;
                listeners.push((listener, is_for_agents));
            }
        }
        let server = Arc::new(Server { world, settings, keys, netboot, greeting: Default::default() });
        let (mut tasks, serving) = (JoinSet::new(), server.clone());
        tasks.spawn(async move {
            let web = listeners.into_iter().map(|(listener, for_agents)| http::serve(&serving, listener, for_agents));
            tokio::join!(serving.netboot.run(), join_all(web));
        });
        Ok(Self { server, links, tasks })
    }

    /// Whether a link has been made anew, or has lost its address.
    fn has_moved(&self) -> bool {
        let is_lost = |address: Ipv4Addr| UdpSocket::bind((address, 0)).is_err();
        link_indices(&self.server.settings) != self.links
            || self.server.netboot.addresses().iter().any(|(_, network)| is_lost(network.addr()))
    }
}

fn link_indices(settings: &MetalSettings) -> Vec<Option<u32>> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok();
    let index = |name: &String| rustix::net::netdevice::name_to_index(socket.as_ref()?, name).ok();
    settings.interfaces.iter().map(index).collect()
}
