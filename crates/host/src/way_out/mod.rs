//! The way from clusters' networks to the host's: a link for each cluster, and address translation at both ends.
//!
//! Nothing else changes the host's network. Each change is recorded before it is made, so that it can be undone after
//! a crash.

mod exceptions;
pub(crate) mod firewall;
mod forwarding;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use rtnetlink::LinkVeth;
use serde::{Deserialize, Serialize};

pub use self::firewall::Firewall;
use crate::links::{Links, hardware_address};
use crate::{Network, files, ranges};

pub const RECORD: &str = "way-out.json";
/// Starts the name of the host's end of each link, in every installation.
pub(crate) const LINK_PREFIX: &str = "slip";
/// The cluster's end.
const UPLINK: &str = "uplink";
/// However many clusters ask, the host is looked at only this often.
const REPAIR_PERIOD: Duration = Duration::from_secs(4);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    firewall: Firewall,
    /// The boot and network namespace in which `opened` has meaning.
    host: String,
    /// The host's own links on which Slipway has turned forwarding on.
    opened: BTreeSet<String>,
}

pub struct WayOut {
    state_dir: PathBuf,
    firewall: Firewall,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    repaired: Option<Instant>,
    /// The links that this process has set up.
    links: BTreeSet<String>,
}

impl WayOut {
    pub fn new(state_dir: &Path, firewall: Firewall) -> Self {
        Self { state_dir: state_dir.to_owned(), firewall, state: Default::default() }
    }

    /// Gives a cluster's network its way out, or repairs it. What is sent to the `private` ranges never leaves.
    pub async fn connect(&self, cluster_id: &str, network: &Network, private: &[Ipv4Net]) -> Result<()> {
        let (mut state, host, name) = (self.state.lock().await, Links::of_host()?, self.link_name(cluster_id));
        // First, so that no link is ever without the rules that guard the host.
        if state.repaired.is_none_or(|then| then.elapsed() > REPAIR_PERIOD) {
            self.repair_host(&host.names().await?).await?;
            state.repaired = Some(Instant::now());
        }
        if !state.links.contains(&name) || host.index(&name).await.is_err() {
            self.firewall.guard_cluster(&network.namespace, UPLINK, private).await?;
            plug_in(&host, &name, network, private).await?;
            state.links.insert(name.clone());
        }
        forwarding::set(&name, true)
    }

    /// With the last cluster's link, everything else goes too.
    pub async fn disconnect(&self, cluster_id: &str) -> Result<()> {
        let (mut state, host, name) = (self.state.lock().await, Links::of_host()?, self.link_name(cluster_id));
        host.remove(&name).await?;
        state.links.remove(&name);
        if !host.names().await?.values().any(|name| name.starts_with(&self.firewall.link_prefix())) {
            state.repaired = None;
            Self::close(&self.state_dir).await?;
        }
        Ok(())
    }

    /// Undoes whatever a state directory's Slipway has done to the host's network.
    pub async fn close(state_dir: &Path) -> Result<()> {
        let path = state_dir.join(RECORD);
        let Some(record) = files::read_json::<Record>(&path)? else { return Ok(()) };
        if record.host == host_identity()? && !forwarding::is_on_everywhere()? {
            record.opened.iter().try_for_each(|link| forwarding::set(link, false))?;
        }
        let host = Links::of_host()?;
        for name in host.names().await?.values().filter(|name| name.starts_with(&record.firewall.link_prefix())) {
            host.remove(name).await?;
        }
        record.firewall.remove().await?;
        Ok(fs::remove_file(path)?)
    }

    /// Follows links that come and go, and a firewall that someone has reloaded.
    async fn repair_host(&self, links: &BTreeMap<u32, String>) -> Result<()> {
        let (path, host) = (self.state_dir.join(RECORD), host_identity()?);
        let before = files::read_json::<Record>(&path)?;
        let mut opened = BTreeSet::new();
        if !forwarding::is_on_everywhere()? {
            let was_opened = |name: &String| before.iter().any(|was| was.host == host && was.opened.contains(name));
            for name in links.values().filter(|name| *name != "lo" && !name.starts_with(LINK_PREFIX)) {
                if was_opened(name) || forwarding::is_off(name)? {
                    opened.insert(name.clone());
                }
            }
        }
        let record = Record { firewall: self.firewall.clone(), host, opened };
        if before.as_ref() != Some(&record) {
            files::write_json(&path, &record)?;
        }
        let guarded = links.iter().filter(|(_, name)| record.opened.contains(*name)).map(|(index, _)| *index);
        self.firewall.keep(&Vec::from_iter(guarded)).await?;
        record.opened.iter().try_for_each(|link| forwarding::set(link, true))
    }

    /// A link's name may have 15 characters.
    fn link_name(&self, cluster_id: &str) -> String {
        self.firewall.link_prefix().chars().chain(cluster_id.chars()).take(15).collect()
    }
}

/// A link that is already there keeps its addresses, and so its connections.
async fn plug_in(host: &Links, name: &str, network: &Network, private: &[Ipv4Net]) -> Result<()> {
    let (inside, routes, index) = (Links::of(&network.namespace)?, host.routes().await?, host.index(name).await.ok());
    let own = routes.iter().find(|route| index.is_some() && route.link == index && route.range.prefix_len() == 31);
    let pair = match own {
        Some(route) if inside.index(UPLINK).await.is_ok() => route.range,
        _ => {
            let routed = routes.iter().map(|route| route.range).filter(ranges::is_specific);
            let taken: Vec<Ipv4Net> = routed.chain(private.iter().copied()).collect();
            let pair = free_pair(&taken).context("the host's routes leave no two addresses free for a link")?;
            host.remove(name).await?;
            let link = LinkVeth::new(UPLINK, name).address(hardware_address(pair.broadcast()));
            let link = link.setns_by_fd(network.namespace.raw_fd()).build();
            host.handle.link().add(link).execute().await.context("cannot add a veth pair")?;
            pair
        }
    };
    host.bring_up(name, pair.network(), pair).await?;
    inside.bring_up(UPLINK, pair.broadcast(), pair).await?;
    inside.route_all_to(pair.network()).await
}

fn free_pair(taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    let mut pairs = ranges::FOR_LINKS.iter().filter_map(|range| range.subnets(31).ok()).flatten();
    pairs.find(|pair| ranges::overlap(*pair, taken).is_none())
}

fn host_identity() -> Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{} {}", boot.trim(), fs::metadata("/proc/thread-self/ns/net")?.ino()))
}
