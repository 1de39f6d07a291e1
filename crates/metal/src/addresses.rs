//! Endpoints and networks. The endpoints are the only record of which addresses are taken.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use kube::ResourceExt;
use slipway_api::metal::network::phase::{ADDRESSED, ADDRESSING, DELETED, DELETING, PENDING};
use slipway_api::metal::network::{Address, ENDPOINT_FINALIZER, EndpointStatus, NETWORK_FINALIZER, NetworkSpec};
use slipway_api::metal::{BareMetalDiscovery, BareMetalEndpoint, BareMetalHardware};
use slipway_operator::{Key, Next, Reconcile};
use tokio::sync::Mutex;

use crate::world::World;

/// How soon an address that has become free is noticed.
const RECHECK: Duration = Duration::from_secs(5);

pub fn network_of(endpoint: &BareMetalEndpoint) -> Key {
    Key::new(&endpoint.namespace().unwrap_or_default(), &endpoint.spec.network_ref.name)
}

pub struct Endpoints {
    world: Arc<World>,
    /// Held while an address is chosen and written. It lists those whose write has had no answer, and may yet happen.
    in_doubt: Mutex<HashMap<Key, IpAddr>>,
}

#[async_trait]
impl Reconcile for Endpoints {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let endpoints = &self.world.endpoints;
        self.world.fresh().await?;
        let Some(endpoint) = endpoints.get(key) else {
            self.in_doubt.lock().await.remove(key);
            return Ok(Next::OnChange);
        };
        let (is_ours, is_deleted) =
            (endpoint.spec.network_ref.is_built_in(), endpoint.metadata.deletion_timestamp.is_some());
        let endpoint = match is_deleted {
            true => Arc::unwrap_or_clone(endpoint),
            false => endpoints.add_finalizer(&endpoint, ENDPOINT_FINALIZER).await?,
        };
        let mut status = endpoint.status.clone().unwrap_or_default();
        status.phase = match (endpoint.phase(), is_deleted) {
            // Without a phase, no controller has begun on it.
            (DELETED | "", true) => {
                return endpoints.remove_finalizer(&endpoint, ENDPOINT_FINALIZER).await.map(|()| Next::OnChange);
            }
            ("", false) => PENDING,
            _ if !is_ours => return Ok(Next::OnChange),
            (DELETING, true) if status.address.is_some() && self.may_be_in_use(&endpoint) => {
                self.world.events.notice(&endpoint, "AddressInUse", "it keeps its address until its machine is wiped");
                return Ok(Next::After(RECHECK));
            }
            (DELETING, true) => {
                status.address = None;
                DELETED
            }
            (_, true) => DELETING,
            (PENDING, false) => {
                self.world.events.notice(&endpoint, "Addressing", "looking for a free address");
                ADDRESSING
            }
            (_, false) if status.address.is_none() => return self.address(&endpoint).await,
            (_, false) => ADDRESSED,
        }
        .to_owned();
        endpoints.set_status(&endpoint, status).await.map(|_| Next::OnChange)
    }
}

impl Endpoints {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, in_doubt: Mutex::default() }
    }

    /// Whether the system that was given its address may still be on its machine.
    fn may_be_in_use(&self, endpoint: &BareMetalEndpoint) -> bool {
        let (world, mac) = (&self.world, &endpoint.spec.mac);
        let is_held = |one: &BareMetalHardware| one.is_dirty() && one.inventory().is_some_and(|all| all.has_mac(mac));
        let is_left = |one: &BareMetalDiscovery| one.status.iter().any(|status| status.dirty_macs.contains(mac));
        !world.hardware.select(is_held).is_empty() || !world.discoveries.select(is_left).is_empty()
    }

    async fn address(&self, endpoint: &BareMetalEndpoint) -> Result<Next> {
        let (world, key, name) = (&self.world, Key::of(endpoint), &endpoint.spec.network_ref.name);
        let refuse = |reason: &str, note: String| {
            world.events.warning(endpoint, reason, &note);
            Ok(Next::After(RECHECK))
        };
        let network = world.networks.get(&network_of(endpoint));
        let Some(network) = network.filter(|network| network.metadata.deletion_timestamp.is_none()) else {
            return refuse("NetworkNotFound", format!("there is no BareMetalNetwork {name}"));
        };

        let mut in_doubt = self.in_doubt.lock().await;
        world.endpoints.fresh().await?;
        // Of every network, since two may be the same wire.
        let all = world.endpoints.list();
        let given = all.iter().filter_map(|one| one.address()?.ip.parse().ok());
        let taken = given.chain(in_doubt.values().copied()).collect();
        let subnets = world.settings().unwrap_or_default().subnets;
        let leased = Vec::from_iter(subnets.iter().filter_map(|one| Some(one.start?.into()..=one.end?.into())));
        let ip = match lowest_free(&network.spec, &taken, &leased) {
            Ok(lowest) => in_doubt.get(&key).copied().or(lowest),
            Err(fault) => return refuse("InvalidNetwork", format!("BareMetalNetwork {name}: {fault:#}")),
        };
        let Some(ip) = ip else {
            return refuse(
                "NoIPAvailable",
                format!("every address of BareMetalNetwork {name} is taken, or is for DHCP"),
            );
        };
        let NetworkSpec { cidr, gateway, nameservers, search, .. } = network.spec.clone();
        let status = EndpointStatus {
            phase: ADDRESSED.to_owned(),
            address: Some(Address { ip: ip.to_string(), cidr, gateway, nameservers, search }),
            ..endpoint.status.clone().unwrap_or_default()
        };
        in_doubt.insert(key.clone(), ip);
        world.endpoints.set_status(endpoint, status).await?;
        in_doubt.remove(&key);
        world.events.normal(endpoint, "Addressed", &format!("it has the address {ip}"));
        Ok(Next::OnChange)
    }
}

pub struct Networks(pub Arc<World>);

#[async_trait]
impl Reconcile for Networks {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let world = &self.0;
        world.fresh().await?;
        let Some(network) = world.networks.get(key) else { return Ok(Next::OnChange) };
        let is_user = |one: &BareMetalEndpoint| {
            one.spec.network_ref.is_built_in() && one.address().is_some() && network_of(one) == *key
        };
        if network.metadata.deletion_timestamp.is_none() {
            if let Err(fault) = lowest_free(&network.spec, &HashSet::new(), &[]) {
                world.events.warning(&*network, "InvalidNetwork", &format!("{fault:#}"));
            }
            world.networks.add_finalizer(&network, NETWORK_FINALIZER).await?;
        } else if world.endpoints.select(is_user).is_empty() {
            world.networks.remove_finalizer(&network, NETWORK_FINALIZER).await?;
        } else {
            world.events.notice(&*network, "NetworkInUse", "it stays until no endpoint has one of its addresses");
        }
        Ok(Next::OnChange)
    }
}

fn lowest_free(
    network: &NetworkSpec,
    taken: &HashSet<IpAddr>,
    leased: &[RangeInclusive<IpAddr>],
) -> Result<Option<IpAddr>> {
    let cidr: IpNet = network.cidr.parse().context("spec.cidr")?;
    let (start, end): (IpAddr, IpAddr) =
        (network.start.parse().context("spec.start")?, network.end.parse().context("spec.end")?);
    ensure!(start <= end, "spec.start: it is above spec.end");
    let mut range: IpAddrRange = match (start, end) {
        (IpAddr::V4(start), IpAddr::V4(end)) => Ipv4AddrRange::new(start, end).into(),
        (IpAddr::V6(start), IpAddr::V6(end)) => Ipv6AddrRange::new(start, end).into(),
        _ => anyhow::bail!("spec.end: it is not of the family of spec.start"),
    };
    let named = network.nameservers.iter().chain([&network.gateway]).filter_map(|text| text.parse().ok());
    let reserved = Vec::from_iter(named.chain([cidr.network(), cidr.broadcast()]));
    Ok(range.find(|ip| !reserved.contains(ip) && !taken.contains(ip) && !leased.iter().any(|pool| pool.contains(ip))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_of(texts: [&str; 5], leased: &[RangeInclusive<IpAddr>]) -> Result<Vec<String>> {
        let [cidr, start, end, gateway, server] = texts.map(str::to_owned);
        let network = NetworkSpec { cidr, start, end, gateway, nameservers: vec![server], search: Vec::new() };
        let (mut taken, mut all) = (HashSet::new(), Vec::new());
        while let Some(ip) = lowest_free(&network, &taken, leased)? {
            taken.insert(ip);
            all.push(ip.to_string());
        }
        Ok(all)
    }

    #[test]
    fn addresses_that_mean_something_else_are_passed_over() {
        let leased = [IpAddr::from([10, 0, 0, 4])..=IpAddr::from([10, 0, 0, 5])];
        let four = all_of(["10.0.0.0/29", "10.0.0.0", "10.0.0.7", "10.0.0.1", "10.0.0.3"], &leased);
        assert_eq!(four.unwrap(), ["10.0.0.2", "10.0.0.6"]);
        let six = all_of(["fd00::/64", "fd00::", "fd00::4", "fd00:0::1", "FD00::3"], &leased);
        assert_eq!(six.unwrap(), ["fd00::2", "fd00::4"]);
        let backwards = all_of(["10.0.0.0/24", "10.0.0.9", "10.0.0.8", "10.0.0.1", "10.0.0.1"], &[]);
        assert_eq!(backwards.unwrap_err().to_string(), "spec.start: it is above spec.end");
    }
}
