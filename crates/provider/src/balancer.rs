//! Load balancers for Services.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use slipway_api::address_range::Family;
use slipway_api::{AddressPool, Machine};
use slipway_operator::Cache;

/// Where kube-proxy says whether its node works.
pub const KUBE_PROXY_HEALTH_PORT: u16 = 10256;

/// What a Service asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Balancer {
    /// Unique within the cluster.
    pub name: String,
    /// The Cluster and the Service, each as namespace/name.
    pub cluster: String,
    pub service: String,
    #[serde(skip)]
    pub request: AddressRequest,
    pub ports: Vec<BalancerPort>,
    /// The machines that take new connections.
    pub backends: Vec<Backend>,
    /// Empty: everyone.
    pub allowed_sources: Vec<IpNet>,
    /// For how long after its last connection a client keeps to one machine.
    pub affinity: Option<Duration>,
    /// Where a node says whether it has a pod of the Service, when only such nodes may be used.
    pub health_port: Option<u16>,
    /// For its TCP ports.
    pub proxy_protocol: Option<ProxyProtocol>,
}

/// The default is any one address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressRequest {
    pub pool: Option<String>,
    /// At most one of each family.
    pub addresses: Vec<IpAddr>,
    /// It wants an address of each of these as well.
    pub families: Vec<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backend {
    pub address: IpAddr,
    /// Then the address has meaning only in the cluster's own network.
    pub is_on_host: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProxyProtocol {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerPort {
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Where a balancer answers.
#[derive(Clone, Debug, PartialEq)]
pub enum Ingress {
    Addresses(Vec<IpAddr>),
    Name(String),
}

impl fmt::Display for Ingress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Addresses(all) => out.write_str(&Vec::from_iter(all.iter().map(IpAddr::to_string)).join(" and ")),
            Self::Name(name) => out.write_str(name),
        }
    }
}

/// Balancers that pass connections on to the nodes' ports.
#[async_trait]
pub trait Balancers: Send + Sync {
    /// Creates or updates the balancer, and says where it answers, which changes only with its request.
    async fn ensure(&self, cluster_id: &str, balancer: &Balancer) -> Result<Ingress>;

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()>;

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>>;

    /// For a cluster that falls asleep: its balancers stay where they are, and send nothing more to its machines.
    async fn rest(&self, _cluster_id: &str) -> Result<()> {
        Ok(())
    }

    /// Whether a balancer still sends new connections to the machine, or has one open to it.
    fn is_in_use(&self, machine: &Machine) -> bool;
}

/// The AddressPools, and the balancers on them, which serve every provider that has none of its own.
pub struct Pooled {
    pub objects: Cache<AddressPool>,
    pub balancers: Arc<dyn Balancers>,
}

impl Pooled {
    /// IPv4 first.
    pub fn addresses_of(&self, cluster_id: &str, balancer: &str) -> Vec<IpAddr> {
        let pools = self.objects.list();
        let own = pools.iter().flat_map(|pool| pool.allocations()).filter(|one| one.is_for(cluster_id, balancer));
        Vec::from_iter(BTreeSet::from_iter(own.map(|one| one.address)))
    }

    /// Those of a machine's addresses that may be published as its own.
    pub fn outside_pools(&self, addresses: &[IpAddr]) -> Vec<IpAddr> {
        let pools = self.objects.list();
        addresses.iter().copied().filter(|address| !pools.iter().any(|pool| pool.covers(*address))).collect()
    }
}
