//! Kamaji's operator, with which Slipway must not work on the same objects.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, CustomResourceExt};
use serde_json::json;
use slipway_api::{DataStore, TenantControlPlane};
use slipway_operator::{Key, describe};

/// Today's, and that of its earlier releases.
const LEASES: [&str; 2] = ["kamaji.clastix.io", "799b98bc.clastix.io"];
/// Twice its lease's duration, which leaves room for its clock.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);
const RECHECK: Duration = Duration::from_secs(5);

pub async fn until_absent(client: &Client) {
    let mut said = None;
    loop {
        let complaint = match running(client).await {
            Ok(None) => return,
            Ok(Some(lease)) => format!("standing back while Kamaji holds Lease {lease}; scale its Deployment to 0"),
            Err(error) => describe(&error),
        };
        if said.replace(complaint.clone()).as_ref() != Some(&complaint) {
            tracing::warn!("{complaint}");
        }
        tokio::time::sleep(RECHECK).await;
    }
}

pub async fn until_present(client: &Client) {
    while !matches!(running(client).await, Ok(Some(_))) {
        tokio::time::sleep(RECHECK).await;
    }
}

async fn running(client: &Client) -> Result<Option<Key>> {
    let is_held = |lease: &Lease| {
        let spec = lease.spec.clone().unwrap_or_default();
        spec.holder_identity.is_some_and(|holder| !holder.is_empty())
            && spec.renew_time.is_some_and(|renewed| Timestamp::now().duration_since(renewed.0) < SILENCE)
    };
    for name in LEASES {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let leases = Api::<Lease>::all(client.clone()).list(&named).await.context("cannot look for Kamaji's Lease")?;
        if let Some(lease) = leases.iter().find(|lease| is_held(lease)) {
            return Ok(Some(Key::of(lease)));
        }
    }
    Ok(None)
}

/// Its CRDs call the operator to convert their only version.
pub async fn drop_conversion(client: &Client) -> Result<()> {
    let kinds = Api::<CustomResourceDefinition>::all(client.clone());
    for name in [TenantControlPlane::crd_name(), DataStore::crd_name()] {
        if kinds.get_opt(name).await?.and_then(|kind| kind.spec.conversion?.webhook).is_some() {
            let plain = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
            kinds.patch(name, &PatchParams::default(), &Patch::Merge(plain)).await?;
        }
    }
    Ok(())
}
