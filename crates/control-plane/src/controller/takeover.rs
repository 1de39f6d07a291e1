//! Clears away what only Kamaji's operator could answer for. Its Secrets, data and Deployment are simply carried on.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::TenantControlPlane;
use slipway_operator::Cache;

use crate::Session;

const FINALIZERS: &str = "finalizer.kamaji.clastix.io";
/// They call the operator, and refuse every write when it does not answer.
const WEBHOOKS: [&str; 2] = ["kamaji-freeze", "kamaji-write-permissions"];

pub fn is_kamaji_s(finalizer: &str) -> bool {
    finalizer.starts_with(FINALIZERS)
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
