//! Where control planes run.

pub(crate) mod jail;
mod processes;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use slipway_api::kamaji::NetworkProfile;
use slipway_host::{Endpoint, Network};
use slipway_programs::Release;

pub use processes::Processes;

use crate::description::{Component, Description};

/// Called when a component has died, or is stable again.
pub type Disturbed = Arc<dyn Fn() + Send + Sync>;

/// Every operation can be repeated, and takes over whatever an earlier Slipway left running.
#[async_trait]
pub trait Hosting: Send + Sync {
    /// Whether the programs of a release are there. While they are on their way, `false`.
    async fn provide(&self, release: &'static Release) -> Result<bool>;

    /// Makes room for a control plane, and says where its API server will listen.
    async fn place(&self, id: &str, network: &NetworkProfile) -> Result<Endpoint>;

    /// Where nodes elsewhere reach control planes, if they can.
    fn site_address(&self) -> Option<Ipv4Addr>;

    /// Makes `site` lead to the API server in a control plane's own network too. Gives that network, if it has one.
    async fn answer_for(&self, id: &str, site: SocketAddrV4, api_server: &Endpoint) -> Result<Option<Network>>;

    /// Sees to it that these components run as described. It does not wait for them.
    async fn run(&self, description: &Description, components: &[Component], disturbed: Disturbed) -> Result<()>;

    /// Why a component has just died, if it has.
    fn failure(&self, id: &str, component: Component) -> Option<String>;

    async fn remove(&self, id: &str) -> Result<()>;

    /// The tenants' control planes that it holds.
    async fn ids(&self) -> Result<Vec<String>>;
}
