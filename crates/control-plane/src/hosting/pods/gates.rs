//! While a control plane sleeps, its Service leads to the gateway of Slipway's own replicas.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde_json::{Value, json};
use slipway_api::Cluster;
use slipway_api::backup::RESTORING;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::sleep::{ASLEEP, FALLING_ASLEEP};
use slipway_gateway::Porter;
use slipway_operator::{Key, Next, Queue, Reconcile};

use super::replicas::Replicas;
use crate::secrets::owner;

/// Slipway's own pods, which are in the same namespace as the control planes of Clusters.
#[derive(Clone)]
pub struct GatewayPods {
    pub label: (String, String),
    pub port: u16,
}

impl GatewayPods {
    pub(super) fn divert(&self, service: &mut Value) {
        service["selector"] = json!({&self.label.0: self.label.1});
        service["ports"][0]["targetPort"] = json!(self.port);
    }
}

/// Keeps each Cluster's gate open while it has a pod that is ready. Every replica does. Runs until it is dropped.
pub async fn tend_gates(client: &Client, porter: Arc<Porter>) {
    let (queue, replicas) = (Queue::default(), Replicas::watch(client));
    let _subscriptions = [
        queue.follow(&replicas.0, |pod: &Pod| owner(pod).filter(|plane| plane.namespace == SYSTEM_NAMESPACE)),
        queue.follow(&porter.clusters, |cluster: &Cluster| cluster.id().map(|id| Key::new(SYSTEM_NAMESPACE, id))),
    ];
    queue.run("gate of", Arc::new(Gates { porter, replicas })).await;
}

struct Gates {
    porter: Arc<Porter>,
    replicas: Replicas,
}

#[async_trait]
impl Reconcile for Gates {
    async fn reconcile(&self, plane: &Key) -> Result<Next> {
        let Some(cluster) = self.porter.clusters.group(&plane.name).pop() else {
            self.porter.forget(&plane.name);
            return Ok(Next::OnChange);
        };
        let endpoint = cluster.status.as_ref().and_then(|status| status.site_endpoint.as_deref());
        let port = endpoint.and_then(|endpoint| endpoint.rsplit(':').next()?.parse().ok());
        let is_stopping = [FALLING_ASLEEP, ASLEEP, RESTORING].contains(&cluster.reason());
        match port.filter(|_| !is_stopping && self.replicas.is_any_ready(plane)) {
            Some(port) => self.porter.gate(&plane.name).open(self.replicas.dial(plane.clone(), port)),
            None => self.porter.gate(&plane.name).shut().await,
        }
        Ok(Next::OnChange)
    }
}
