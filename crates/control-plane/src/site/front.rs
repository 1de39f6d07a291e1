//! The gateway in front of each API server: a loopback port that stays the same across restarts.

use std::collections::BTreeSet;
use std::net::{SocketAddr, SocketAddrV4};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::ResourceExt;
use slipway_api::names::annotation::GATEWAY_PORT;
use slipway_api::names::server_name;
use slipway_api::{Cluster, TenantControlPlane};
use slipway_gateway::{Forwarder, Porter, Route, Way};
use slipway_operator::Cache;

/// Below the ports that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 7443..30000;

/// The port that the control plane's annotation asks for, or else the one that it has had so far.
pub fn port_of(plane: &TenantControlPlane) -> Result<Option<u16>> {
    if let Some(text) = plane.annotations().get(GATEWAY_PORT) {
        let port = text.parse().ok().filter(|port| *port > 0);
        return port
            .map(Some)
            .with_context(|| format!("annotation {GATEWAY_PORT} is {text:?}; use a port from 1 to 65535"));
    }
    let recorded = plane.status.as_ref().and_then(|status| status.control_plane_endpoint.as_deref());
    Ok(recorded.and_then(|endpoint| endpoint.parse::<SocketAddr>().ok()).map(|address| address.port()))
}

/// Listens on `port`, or on the one that its Cluster has had, or on the first free one that nobody has a claim to.
pub fn open(
    port: Option<u16>,
    all: &Cache<TenantControlPlane>,
    porter: &Arc<Porter>,
    id: &str,
) -> Result<Arc<Forwarder>> {
    if let Some(open) = porter.front(id).filter(|open| port.is_none_or(|port| port == open.address().port())) {
        return Ok(open);
    }
    if let Some(port) = port {
        return porter.open_front(id, port).with_context(|| {
            format!(
                "the API server's port {port} is taken; free it, or move the cluster with the annotation {GATEWAY_PORT}"
            )
        });
    }
    let former = porter.clusters.group(id).first().and_then(port_of_cluster);
    let mut claimed = BTreeSet::from_iter(all.list().iter().filter_map(|plane| port_of(plane).ok()?));
    claimed.extend(porter.clusters.list().iter().filter_map(port_of_cluster));
    let mut free = former.into_iter().chain(PORTS.filter(|port| !claimed.contains(port)));
    free.find_map(|port| porter.open_front(id, port).ok()).with_context(|| format!("no port in {PORTS:?} is free"))
}

/// One that is or was at another Site has no control plane here to say it.
fn port_of_cluster(cluster: &Arc<Cluster>) -> Option<u16> {
    let address: SocketAddr = cluster.status.as_ref()?.endpoint.as_ref()?.strip_prefix("https://")?.parse().ok()?;
    (address.ip().is_loopback() && PORTS.contains(&address.port())).then_some(address.port())
}

/// The way in for nodes elsewhere. They do not count as clients, and unlike users they never ask for the server name.
pub fn open_door(address: SocketAddrV4, porter: &Arc<Porter>, id: &str) -> Result<Forwarder> {
    let (gate, doorbell, of_users) = (porter.gate(id), porter.doorbell(id, Way::ApiServer), server_name(id));
    let route = move |name: Option<&str>| {
        Some(Route { gate: gate.clone(), doorbell: (name == Some(&of_users)).then(|| doorbell.clone()) })
    };
    Forwarder::tls(address.into(), route).with_context(|| {
        format!("cannot listen at {address}; free it, or move the cluster with the annotation {GATEWAY_PORT}")
    })
}
