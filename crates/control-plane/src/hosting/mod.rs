//! Where control planes run.

pub(crate) mod jail;
mod pods;
mod processes;

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use slipway_api::TenantControlPlane;
use slipway_api::condition::Finding;
use slipway_api::kamaji::{Hosted, TenantControlPlaneSpec, TenantControlPlaneStatus};
use slipway_gateway::Forwarder;
use slipway_operator::{Cache, Dial, Key, Next, Queue, Subscription};

pub use self::pods::{GatewayPods, Pods, tend_gates};
pub use self::processes::Processes;
pub(crate) use self::processes::place_at;
use crate::description::{Component, Description};
use crate::site::Site;

/// Called when a component has died, or is stable again.
pub type Disturbed = Arc<dyn Fn() + Send + Sync>;

/// Every operation can be repeated, and takes over whatever an earlier Slipway left running.
#[async_trait]
pub trait Hosting: Send + Sync {
    fn hosted(&self) -> Hosted;

    /// Has a control plane poked when anything that it holds for it changes.
    fn follow(&self, _queue: &Queue) -> Vec<Subscription> {
        Vec::new()
    }

    /// Resets the fields that it cannot honour.
    fn honour(&self, _spec: &mut TenantControlPlaneSpec) {}

    /// The exact version that `wanted` stands for, such as v1.34.3.
    fn resolve(&self, wanted: &str) -> Result<String>;

    /// Succeeds once the programs of an exact version are there.
    async fn provide(&self, _version: &str) -> Result<()> {
        Ok(())
    }

    /// Makes room for a control plane that has its id, and records its addresses.
    async fn place(
        &self,
        plane: &TenantControlPlane,
        all: &Cache<TenantControlPlane>,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<Place>;

    /// Sees to it that at least these components run as described. It does not wait for them.
    async fn run(
        &self,
        plane: &TenantControlPlane,
        description: &Description,
        components: &[Component],
        disturbed: Disturbed,
    ) -> Result<()>;

    /// A port of this machine for a Cluster at another Site, if control planes here have such ports.
    fn front(&self, _id: &str, _port: Option<u16>, _all: &Cache<TenantControlPlane>) -> Result<Option<Arc<Forwarder>>> {
        Ok(None)
    }

    /// Lets in the clients that have waited for its API server.
    fn admit_clients(&self, _description: &Description) {}

    /// How many sleeping control planes may be starting at one time.
    fn wakes_at_once(&self) -> usize;

    /// Records what it knows of the replicas.
    fn progress(&self, key: &Key, description: &Description, status: &mut TenantControlPlaneStatus) -> Progress;

    async fn remove(&self, key: &Key, id: &str) -> Result<()>;

    /// The control planes that it holds, and that nothing else would remove once their objects are gone.
    async fn ids(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// The addresses of one API server.
#[derive(Clone)]
pub struct Place {
    pub cluster_name: String,
    /// Where it listens, in its own network.
    pub listen: SocketAddr,
    /// Slipway's own way to it.
    pub dial: Dial,
    /// Gives a way to each replica, where clients reach them without the gateway.
    pub unwatched: Option<Arc<dyn Fn() -> Vec<Dial> + Send + Sync>>,
    pub for_users: Address,
    pub for_nodes: Address,
    /// What stands behind Service `kubernetes`, unless only nodes in its own network can reach it.
    pub advertised: Option<Address>,
    /// For the pods of the management cluster.
    pub for_neighbours: Option<Address>,
    /// Where konnectivity's agents connect.
    pub for_agents: Option<Address>,
    /// All names and addresses by which it is called.
    pub hosts: Vec<String>,
    pub site: Option<Site>,
}

impl Place {
    /// Where the programs beside it reach it.
    pub fn local_server(&self) -> String {
        match self.listen.ip().is_unspecified() {
            true => format!("https://localhost:{}", self.listen.port()),
            false => format!("https://{}", self.listen),
        }
    }
}

/// A name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn url(&self) -> String {
        format!("https://{self}")
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse::<Ipv6Addr>() {
            Ok(address) => write!(out, "[{address}]:{}", self.port),
            Err(_) => write!(out, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Default)]
pub struct Progress {
    /// Some API server has been started.
    pub is_started: bool,
    /// Some replica takes the users' connections, if its API server is ready.
    pub is_serving: bool,
    /// Every replica is as described.
    pub is_rolled_out: bool,
    /// Why a component does not run.
    pub failure: Option<String>,
}

/// Not a failure to be logged: the control plane waits for something, and says so in its condition Ready.
#[derive(Debug, thiserror::Error)]
#[error("{}", finding.message)]
pub struct Obstacle {
    pub finding: Finding,
    pub next: Next,
}

/// It is looked at again after `pause`, or when anything changes.
pub fn obstacle(reason: &str, message: impl ToString, pause: Duration) -> anyhow::Error {
    Obstacle { finding: Finding::no(reason, message.to_string()), next: Next::After(pause) }.into()
}
