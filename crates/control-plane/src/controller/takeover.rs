//! Clears away what only Kamaji's operator could answer for. Its Secrets, data and Deployment are simply carried on.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::minor_of;
use slipway_operator::Cache;

use super::turn::Turn;
use crate::Session;

const FINALIZERS: &str = "finalizer.kamaji.clastix.io";
/// They call the operator, and refuse every write when it does not answer.
const WEBHOOKS: [&str; 2] = ["kamaji-freeze", "kamaji-write-permissions"];

pub fn is_kamaji_s(finalizer: &str) -> bool {
    finalizer.starts_with(FINALIZERS)
}

impl Turn<'_> {
    /// Goes on from what Kamaji has made of the spec.
    pub(super) fn continue_kamaji_s(&mut self) {
        let is_kamaji_s = self.plane.finalizers().iter().any(|finalizer| is_kamaji_s(finalizer));
        if is_kamaji_s && self.status.taken_over.replace(true).is_none() {
            // Some pods may have the spec's version already, and must not be taken back.
            let recorded = &mut self.status.kubernetes_resources.version;
            let wanted = self.planes.resolve(&self.spec.kubernetes.version).ok();
            let next = recorded.version.as_deref().and_then(minor_of).map(|minor| minor + 1);
            recorded.target = wanted.filter(|wanted| next.is_some() && minor_of(wanted) == next);
        }
        // It takes ranges in the order of their text, and the first one's family cannot change.
        if self.status.taken_over.is_some() {
            let network = &mut self.spec.network_profile;
            network.service_cidrs.sort_by_key(ToString::to_string);
            network.pod_cidrs.sort_by_key(ToString::to_string);
        }
    }
}

/// Kamaji's finalizers are the record that this is still to do.
pub async fn finish(planes: &Cache<TenantControlPlane>, plane: &TenantControlPlane, session: &Session) -> Result<()> {
    let (theirs, kept): (Vec<_>, Vec<_>) = plane.finalizers().iter().partition(|finalizer| is_kamaji_s(finalizer));
    if theirs.is_empty() {
        return Ok(());
    }
    let webhooks = Api::<ValidatingWebhookConfiguration>::all(session.tenant.client.clone());
    for name in WEBHOOKS {
        match webhooks.delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            other => drop(other?),
        }
    }
    planes.patch(plane, json!({"metadata": {"finalizers": kept}})).await.map(drop)
}
