//! What a cloud says about Nodes whose machines Slipway has not launched.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Node;

use crate::Labels;

#[async_trait]
pub trait Instances: Send + Sync {
    /// The start of its provider IDs.
    fn scheme(&self) -> &str;

    /// Learns what is older than `age`, or not known, of these Nodes.
    async fn refresh(&self, nodes: &[Arc<Node>], age: Duration) -> Result<()>;

    /// It does not wait.
    fn find(&self, node: &Node) -> Presence;
}

pub enum Presence {
    Found {
        is_shut_down: bool,
        facts: Result<NodeFacts>,
    },
    /// With the reason.
    Unknown(String),
    /// Beyond doubt.
    Gone,
}

/// What a Node is told about its machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub provider_id: String,
    /// Set at first, and again only if they go missing, since pods and volumes are tied to them.
    pub labels: Labels,
    /// Kept up to date.
    pub moving_labels: Labels,
    /// The best first.
    pub addresses: Vec<IpAddr>,
    /// Absent: the Node keeps its own.
    pub hostname: Option<String>,
}
