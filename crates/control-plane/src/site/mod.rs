//! The ways between a control plane and nodes that are not on its host.

pub mod egress;
pub mod front;
mod overlay;

use std::net::SocketAddrV4;

use anyhow::{Context, Result};
use slipway_api::kamaji::NetworkProfile;
use slipway_api::names::annotation::GATEWAY_PORT;
use slipway_gateway::Forwarder;
use slipway_host::{Endpoint, Network};
use tokio_util::task::AbortOnDropHandle;

pub use self::overlay::Overlay;

#[derive(Clone)]
pub struct Site {
    /// The site address, with the control plane's gateway port.
    pub address: SocketAddrV4,
    /// The control plane's own. Without root it has none.
    pub network: Option<Network>,
}

/// Lets nodes elsewhere reach the API server, and it their kubelets, until it is dropped.
pub struct Door {
    pub site: Site,
    _way_in: Forwarder,
    way_out: Option<AbortOnDropHandle<()>>,
}

impl Door {
    /// `before` is the same control plane's, at another port.
    pub fn open(site: Site, api_server: &Endpoint, profile: &NetworkProfile, before: Option<Self>) -> Result<Self> {
        let way_in = front::forward(site.address.into(), api_server.clone()).with_context(|| {
            format!(
                "cannot listen at {}; free it, or move the cluster with the annotation {GATEWAY_PORT}",
                site.address
            )
        })?;
        let way_out = match (before.and_then(|door| door.way_out), &site.network) {
            (None, Some(network)) => Some(egress::start(network, profile)?),
            (running, _) => running,
        };
        Ok(Self { site, _way_in: way_in, way_out })
    }
}
