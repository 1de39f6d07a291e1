//! The agents, which open tunnels to the server beside each API server.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, AddonsStatus, AgentMode, TenantControlPlaneSpec, minor_of};
use slipway_api::names::label;
use slipway_operator::Keeper;

use super::{Addon, NAMESPACE};
use crate::Session;
use crate::bootstrap::{cluster_binding, user};
use crate::description::{arguments, flags};
use crate::pki::KONNECTIVITY_SERVER;

pub const AGENT: &str = "konnectivity-agent";
const TOKEN: &str = "konnectivity-agent-token";

/// Its releases are numbered after those of Kubernetes.
pub fn image(name: &str, tag: &Option<String>, kubernetes: &str) -> String {
    let usual = || format!("v0.{}.0", minor_of(kubernetes).unwrap_or_default());
    format!("{name}:{}", tag.clone().filter(|tag| !tag.is_empty()).unwrap_or_else(usual))
}

pub struct Konnectivity;

#[async_trait]
impl Addon for Konnectivity {
    fn name(&self) -> &'static str {
        "konnectivity"
    }

    fn is_wanted(&self, spec: &TenantControlPlaneSpec) -> bool {
        spec.addons.konnectivity.is_some()
    }

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus {
        &mut all.konnectivity
    }

    /// The workload of the mode that is not wanted comes last.
    fn define(&self, session: &Session, spec: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
        let agent = spec.addons.konnectivity.clone().unwrap_or_default().agent;
        let server = session.place.for_agents.as_ref().unwrap_or(&session.place.for_nodes);
        let own = flags(&[
            ("proxy-server-host", &server.host),
            ("proxy-server-port", &server.port.to_string()),
            ("ca-cert", "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"),
            ("service-account-token-path", &format!("/var/run/secrets/tokens/{TOKEN}")),
            ("admin-server-port", "8133"),
            ("health-server-port", "8134"),
            // In a rollout there are more servers than each of them says.
            ("sync-forever", "true"),
            ("sync-interval-cap", "5s"),
        ]);
        let token =
            json!({"serviceAccountToken": {"path": TOKEN, "audience": KONNECTIVITY_SERVER, "expirationSeconds": 3600}});
        let template = json!({
            "metadata": {"labels": {"k8s-app": AGENT, label::ADDON: self.name()}},
            "spec": {
                "serviceAccountName": AGENT,
                "priorityClassName": "system-cluster-critical",
                "hostNetwork": agent.host_network,
                // It must not wait for CoreDNS to find the server.
                "dnsPolicy": "Default",
                "nodeSelector": {label::OS: "linux"},
                "tolerations": agent.tolerations,
                "containers": [{
                    "name": AGENT,
                    "image": image(&agent.image, &agent.version, &session.version),
                    "command": ["/proxy-agent"],
                    "args": arguments(own, &agent.extra_args),
                    "livenessProbe": {"httpGet": {"path": "/healthz", "port": 8134}, "initialDelaySeconds": 15, "timeoutSeconds": 15},
                    "volumeMounts": [{"name": "agent-token", "mountPath": "/var/run/secrets/tokens"}],
                }],
                "volumes": [{"name": "agent-token", "projected": {"sources": [token]}}],
            },
        });
        let metadata = json!({"namespace": NAMESPACE, "name": AGENT, "labels": {"k8s-app": AGENT}});
        let workload = |kind: AgentMode| {
            let mut spec = json!({"selector": {"matchLabels": {"k8s-app": AGENT}}, "template": template});
            if let Some(replicas) = agent.replicas.filter(|_| kind == AgentMode::Deployment) {
                spec["replicas"] = json!(replicas);
            }
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
        };
        let other = if agent.mode == AgentMode::DaemonSet { AgentMode::Deployment } else { AgentMode::DaemonSet };
        Ok(vec![
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            cluster_binding(KONNECTIVITY_SERVER, "system:auth-delegator", user(KONNECTIVITY_SERVER)),
            workload(agent.mode),
            workload(other),
        ])
    }

    async fn create_or_update(&self, mut objects: Vec<Value>, keeper: &mut Keeper) -> Result<bool> {
        let unwanted = Vec::from_iter(objects.pop());
        Ok(keeper.keep(self.name(), objects).await? | keeper.remove(self.name(), unwanted).await?)
    }
}
