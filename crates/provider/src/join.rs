//! How a machine becomes a node of a hosted cluster.

use std::net::Ipv4Addr;

use anyhow::Result;
use futures::future::BoxFuture;
use ipnet::Ipv4Net;
use slipway_api::Machine;
use slipway_api::names::taint;
use slipway_user_data::{Hosted, Node, Taint, for_hosted_machine};

/// What a kubelet needs to become a node of one cluster.
pub struct Join {
    pub version: String,
    pub server: String,
    pub authority_pem: String,
    /// Issues a client certificate for this node alone, followed by its key, as PEM.
    pub issue_identity: Box<dyn Fn() -> Result<String> + Send + Sync>,
    /// A token that is good for at least half an hour, for machines that are launched in batches or far away.
    pub bootstrap_token: Box<dyn Fn() -> BoxFuture<'static, Result<String>> + Send + Sync>,
    pub dns_address: Ipv4Addr,
    pub cluster_domain: String,
    pub pod_range: Ipv4Net,
    /// Whether the node gets Slipway's CNI configuration.
    pub pod_network: bool,
}

impl Join {
    /// It has a bootstrap token.
    pub async fn cluster(&self) -> Result<Hosted> {
        Ok(Hosted {
            server: self.server.clone(),
            authority_pem: self.authority_pem.clone(),
            token: (self.bootstrap_token)().await?,
            dns_address: self.dns_address,
            cluster_domain: self.cluster_domain.clone(),
            pod_range: self.pod_range,
            pod_network: self.pod_network,
        })
    }

    /// The user data of one machine, whose Node is named after it. `node` and `own` are from its class.
    pub async fn cloud_config(&self, machine: &Machine, mut node: Node, own: Option<&str>) -> Result<String> {
        let spec = &machine.spec;
        let given = spec.taints.iter().map(|one| (&*one.key, one.value.as_deref().unwrap_or_default(), &*one.effect));
        let taint = |(key, value, effect): (&str, &str, &str)| Taint {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
        };
        node.taints.extend(given.chain([(taint::UNREGISTERED, "", "NoSchedule")]).map(taint));
        node.labels.clone_from(&spec.labels);
        Ok(for_hosted_machine(&self.cluster().await?, machine.node_name(), &node, own)?)
    }
}
