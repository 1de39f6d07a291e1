//! Slipway's own firewall tables: one on the host, and one in each cluster's network.

use std::io::{Seek, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::Command;

use super::LINK_PREFIX;
use crate::NetNamespace;

const CALL_LIMIT: Duration = Duration::from_secs(60);
/// Where clouds serve a machine's credentials: most of them, Azure's agent, and Alibaba.
pub(crate) const METADATA: [Ipv4Net; 3] = [
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(168, 63, 129, 16), 32),
    Ipv4Net::new_assert(Ipv4Addr::new(100, 100, 100, 200), 32),
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Firewall {
    pub installation: String,
    pub nft: PathBuf,
    /// Its rules are invisible to nft.
    pub iptables_legacy: Option<PathBuf>,
    pub firewall_cmd: Option<PathBuf>,
}

impl Firewall {
    pub(super) fn link_prefix(&self) -> String {
        LINK_PREFIX.chars().chain(self.installation.chars().take(4)).collect()
    }

    pub(super) fn name(&self) -> String {
        format!("slipway-{}", self.installation)
    }

    /// Writes only what is missing. `opened` are the links on which forwarding is on for our sake alone.
    pub(super) async fn keep(&self, opened: &[u32]) -> Result<()> {
        let (ruleset, stamp) = (self.ruleset().await?, format!("guards {} links: {}", opened.len(), checksum(opened)));
        if !objects(&ruleset, "rule").any(|rule| rule["table"] == self.name() && rule["comment"] == stamp) {
            run(&self.nft, &["-f", "-"], &self.table(opened, &stamp), None).await?;
        }
        self.set_exceptions(&ruleset, true).await
    }

    pub(super) async fn remove(&self) -> Result<()> {
        self.set_exceptions(&self.ruleset().await?, false).await?;
        run(&self.nft, &["-f", "-"], &deletion(&self.name()), None).await.map(drop)
    }

    /// Inside a cluster's network. Clusters share their ranges, so the host must see only each link's own address.
    pub(super) async fn guard_cluster(&self, network: &NetNamespace, uplink: &str, private: &[Ipv4Net]) -> Result<()> {
        let ranges = private.iter().chain(&METADATA);
        let refusals: String = ranges.map(|range| format!("oifname {uplink} ip daddr {range} reject; ")).collect();
        let rules = format!(
            "chain forward {{ type filter hook forward priority 0; {refusals} oifname {uplink} ct state invalid drop; }}
            chain output {{ type filter hook output priority 0; {refusals} }}
            chain postrouting {{ type nat hook postrouting priority 100; oifname {uplink} masquerade; }}"
        );
        run(&self.nft, &["-f", "-"], &replacement("slipway", &rules), Some(network)).await.map(drop)
    }

    fn table(&self, opened: &[u32], stamp: &str) -> String {
        let ours = format!("\"{}*\"", self.link_prefix());
        // Replies must be forwarded, but the host must not become a router for its neighbours.
        let guards: String = opened.iter().map(|index| format!("meta nfproto ipv4 iif {index} drop; ")).collect();
        let rules = format!(
            "chain input {{ type filter hook input priority -1; iifname {ours} reject; }}
            chain forward {{
                type filter hook forward priority -1;
                iifname {ours} tcp flags syn tcp option maxseg size set rt mtu
                ct state established,related accept
                oifname {ours} drop
                ct status dnat accept
                {guards}
            }}
            chain postrouting {{ type nat hook postrouting priority 100; iifname {ours} masquerade comment \"{stamp}\"; }}"
        );
        replacement(&self.name(), &rules)
    }

    async fn ruleset(&self) -> Result<Value> {
        let listing = run(&self.nft, &["--json", "--terse", "list", "ruleset"], "", None).await?;
        serde_json::from_str(&listing).context("cannot read the firewall's rules")
    }
}

/// Works whether or not the table exists.
fn deletion(table: &str) -> String {
    format!("add table inet {table}\ndelete table inet {table}\n")
}

pub(crate) fn replacement(table: &str, chains: &str) -> String {
    format!("{}table inet {table} {{\n{chains}\n}}\n", deletion(table))
}

pub(super) fn objects<'a>(ruleset: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    ruleset["nftables"].as_array().into_iter().flatten().filter_map(move |entry| entry.get(kind))
}

fn checksum(indexes: &[u32]) -> u32 {
    indexes.iter().fold(0, |sum, index| sum.wrapping_mul(65_599).wrapping_add(*index))
}

pub(crate) async fn run(
    program: &Path,
    arguments: &[&str],
    input: &str,
    network: Option<&NetNamespace>,
) -> Result<String> {
    let mut script = std::fs::File::from(memfd_create("rules", MemfdFlags::CLOEXEC)?);
    script.write_all(input.as_bytes())?;
    script.rewind()?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(script).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let child = match network {
        Some(network) => network.within(|| command.spawn()),
        None => command.spawn(),
    };
    let name = program.display();
    let finished = child.with_context(|| format!("cannot run {name}"))?.wait_with_output();
    let output = tokio::time::timeout(CALL_LIMIT, finished).await.with_context(|| format!("{name} hangs"))??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", complaint.lines().next().unwrap_or_default());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
