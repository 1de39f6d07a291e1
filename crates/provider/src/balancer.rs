//! Load balancers for Services.

use std::net::IpAddr;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::IpNet;
use slipway_api::Machine;

/// What a Service asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancer {
    /// Unique within the cluster.
    pub name: String,
    pub requested_address: Option<IpAddr>,
    pub ports: Vec<BalancerPort>,
    /// The addresses of the machines that take new connections.
    pub backends: Vec<IpAddr>,
    /// Empty: everyone.
    pub allowed_sources: Vec<IpNet>,
    pub sticky: bool,
    /// Where a node says whether it has a pod of the Service, when only such nodes may be used.
    pub health_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BalancerPort {
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Where a balancer answers.
#[derive(Clone, Debug, PartialEq)]
pub enum Ingress {
    Address(IpAddr),
    Name(String),
}

/// Balancers that pass connections on to the nodes' ports.
#[async_trait]
pub trait Balancers: Send + Sync {
    /// Creates or updates the balancer, and says where it answers, which stays the same until it is deleted.
    async fn ensure(&self, cluster_id: &str, balancer: &Balancer) -> Result<Ingress>;

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()>;

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>>;

    /// Whether a balancer still sends new connections to the machine, or has one open to it.
    fn is_in_use(&self, machine: &Machine) -> bool;
}
