//! Load balancers' addresses on the host's interfaces. Only those in the record are ever taken off again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, CacheInfo};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use rustix::io::Errno;

use crate::announce::{HardwareAddress, announce};
use crate::files;
use crate::links::{Links, tolerate};

pub const RECORD: &str = "held-addresses.json";
/// One may be lost.
const ANNOUNCEMENTS: u8 = 3;

/// Addresses, each with the name of its interface.
pub type Placements = BTreeMap<IpAddr, String>;

pub struct HeldAddresses {
    record: PathBuf,
    lifetime: Option<Duration>,
    recorded: BTreeSet<(IpAddr, String)>,
    /// The link as it was when each address was last announced, and how often that has been done there.
    announced: BTreeMap<IpAddr, (Link, u8)>,
}

/// The host as [`HeldAddresses::keep`] has left it.
#[derive(Clone, Default)]
pub struct Holdings {
    pub interfaces: BTreeSet<String>,
    /// What the host has apart from those that are held.
    pub own_addresses: BTreeSet<IpAddr>,
    /// Why each of these is not held.
    pub faults: BTreeMap<IpAddr, String>,
}

#[derive(Clone, Copy, PartialEq)]
struct Link {
    index: u32,
    /// `None` while it is down, and where it has no neighbours to tell.
    announces_as: Option<HardwareAddress>,
}

impl HeldAddresses {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let record = state_dir.join(RECORD);
        Ok(Self {
            recorded: files::read_json(&record)?.unwrap_or_default(),
            record,
            lifetime: None,
            announced: BTreeMap::new(),
        })
    }

    /// Has the kernel take an address off when [`Self::keep`] has not been called for this long.
    pub fn lasting(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    pub(crate) async fn release_all(state_dir: &Path) -> Result<()> {
        let mut held = Self::open(state_dir)?;
        if held.is_empty() { Ok(()) } else { held.keep(&Placements::new()).await.map(drop) }
    }

    pub fn is_empty(&self) -> bool {
        self.recorded.is_empty()
    }

    /// Whether [`Self::keep`] has an announcement to repeat.
    pub fn is_announcing(&self) -> bool {
        self.announced.values().any(|(_, times)| *times < ANNOUNCEMENTS)
    }

    /// Holds exactly these addresses, and announces those that are new to their link.
    pub async fn keep(&mut self, wanted: &Placements) -> Result<Holdings> {
        let netlink = Links::of_host()?;
        let links: Vec<LinkMessage> = netlink.handle.link().get().execute().try_collect().await?;
        let links: BTreeMap<String, Link> = links.iter().filter_map(read_link).collect();
        let mut holdings = Holdings { interfaces: links.keys().cloned().collect(), ..Holdings::default() };
        let mut present = BTreeSet::new();
        for message in netlink.handle.address().get().execute().try_collect::<Vec<_>>().await? {
            let Some(address) = address_in(&message) else { continue };
            let name = links.iter().find(|(_, link)| link.index == message.header.index).map(|(name, _)| name);
            let is_alone = message.header.prefix_len == IpNet::from(address).prefix_len();
            match name.filter(|name| is_alone && self.recorded.contains(&(address, (*name).clone()))) {
                None => drop(holdings.own_addresses.insert(address)),
                Some(name) if wanted.get(&address) == Some(name) => drop(present.insert(address)),
                Some(name) => {
                    let removed = netlink.handle.address().del(message).execute().await;
                    tolerate(Errno::ADDRNOTAVAIL, removed)
                        .with_context(|| format!("cannot take {address} off {name}"))?;
                }
            }
        }
        // Before any is added, so that a crash cannot leave one behind.
        let ours =
            wanted.iter().filter(|(address, _)| present.contains(address) || !holdings.own_addresses.contains(address));
        self.save(ours.map(|(address, name)| (*address, name.clone())).collect())?;

        let (before, lifetime) = (std::mem::take(&mut self.announced), self.lifetime);
        for (&address, name) in wanted {
            let hold = async {
                let link = *links.get(name).with_context(|| format!("the host has no interface {name}"))?;
                let is_new = !present.contains(&address);
                ensure!(
                    !(is_new && holdings.own_addresses.contains(&address)),
                    "it is one of the host's own addresses"
                );
                if is_new || lifetime.is_some() {
                    add(&netlink, link, address, lifetime).await?;
                }
                Ok(link)
            };
            match hold.await {
                Ok(link) => {
                    let earlier = before.get(&address).filter(|(then, _)| *then == link && present.contains(&address));
                    self.announce(link, address, earlier.map_or(0, |(_, times)| *times));
                }
                Err(error) => drop(holdings.faults.insert(address, format!("cannot put {address} on {name}: {error}"))),
            }
        }
        Ok(holdings)
    }

    fn announce(&mut self, link: Link, address: IpAddr, times: u8) {
        let Some(own) = link.announces_as else { return };
        // The kernel answers those who ask, so a failure only delays the neighbours that knew another holder.
        if times < ANNOUNCEMENTS
            && let Err(error) = announce(link.index, own, address)
        {
            tracing::warn!("cannot announce {address}: {error}");
        }
        self.announced.insert(address, (link, ANNOUNCEMENTS.min(times + 1)));
    }

    fn save(&mut self, recorded: BTreeSet<(IpAddr, String)>) -> Result<()> {
        if recorded == self.recorded {
            return Ok(());
        }
        if recorded.is_empty() {
            files::unless_absent(fs::remove_file(&self.record))?;
        } else {
            files::write_json(&self.record, &recorded)?;
        }
        self.recorded = recorded;
        Ok(())
    }
}

/// Alone in its prefix, and in IPv6 deprecated, so that the host's own connections never come from it.
async fn add(netlink: &Links, link: Link, address: IpAddr, lifetime: Option<Duration>) -> Result<()> {
    let mut request = netlink.handle.address().add(link.index, address, IpNet::from(address).prefix_len()).replace();
    let (message, mut lifetimes) = (request.message_mut(), CacheInfo::default());
    lifetimes.ifa_valid = lifetime.map_or(Ok(u32::MAX), |lifetime| lifetime.as_secs().try_into())?;
    lifetimes.ifa_preferred = if address.is_ipv6() { 0 } else { lifetimes.ifa_valid };
    message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
    if address.is_ipv6() {
        // Nothing can listen on it during duplicate address detection.
        message.header.flags = AddressHeaderFlags::Nodad;
    }
    Ok(request.execute().await?)
}

fn read_link(message: &LinkMessage) -> Option<(String, Link)> {
    let (mut name, mut hardware, flags) = (None, None, message.header.flags);
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::IfName(text) => name = Some(text.clone()),
            LinkAttribute::Address(bytes) => hardware = HardwareAddress::try_from(&bytes[..]).ok(),
            _ => {}
        }
    }
    let has_neighbours =
        flags.contains(LinkFlags::Running) && !flags.intersects(LinkFlags::Noarp | LinkFlags::Loopback);
    Some((name?, Link { index: message.header.index, announces_as: hardware.filter(|_| has_neighbours) }))
}

/// On a point-to-point link, `Address` is the peer's.
fn address_in(message: &AddressMessage) -> Option<IpAddr> {
    message.attributes.iter().fold(None, |found, attribute| match attribute {
        AddressAttribute::Local(address) => Some(*address),
        AddressAttribute::Address(address) => found.or(Some(*address)),
        _ => found,
    })
}
