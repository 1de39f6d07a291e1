//! The end of a control plane, with or without its data.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::TenantControlPlane;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::kamaji::State;
use slipway_api::names::FINALIZER;
use slipway_api::names::annotation::DELETION_POLICY;
use slipway_operator::{Key, Next, describe};

use super::turn::UNSETTLED;
use super::{ControlPlanes, takeover};
use crate::datastore::Account;

/// The reason of the Ready condition once a retained control plane has stopped.
pub const RETAINED: &str = "Retained";

impl ControlPlanes {
    /// For a control plane whose finalizer someone took away. That may have been an accident, so the data stays.
    pub(super) async fn abandon(&self, key: &Key, id: &str) -> Result<()> {
        tracing::warn!("stopping control plane {id}, whose object is gone; its data stays in the datastore");
        self.hosting.remove(key, id).await
    }

    pub(super) async fn park(&self, plane: &TenantControlPlane) -> Result<Next> {
        self.hosting.remove(&Key::of(plane), &Account::of(plane)?.schema).await?;
        let stopped = Finding::no(RETAINED, "the control plane is stopped, and its data is kept");
        self.report_stopped(plane, stopped).await.map(|()| Next::OnChange)
    }

    pub(super) async fn tear_down(&self, plane: &TenantControlPlane) -> Result<Next> {
        let is_held_by_us = |finalizer: &&String| *finalizer == FINALIZER || takeover::is_kamaji_s(finalizer);
        let (ours, kept): (Vec<_>, Vec<_>) = plane.finalizers().iter().partition(is_held_by_us);
        if ours.is_empty() {
            return Ok(Next::OnChange);
        }
        let is_retained = plane.outlives_deletion();
        // Nothing is made under names that cannot be used.
        if let Ok(account) = Account::of(plane) {
            self.hosting.remove(&Key::of(plane), &account.schema).await?;
            if !is_retained && let Err(error) = self.erase(plane, &account).await {
                let advice = format!("to leave it there, set the annotation {DELETION_POLICY} to Retain");
                let message = format!("waiting to delete its data: {}; {advice}", describe(&error));
                return self
                    .report_stopped(plane, Finding::no("Deleting", message))
                    .await
                    .map(|()| Next::After(UNSETTLED));
            }
        }
        self.secrets.delete(plane, is_retained).await?;
        self.objects.patch(plane, json!({"metadata": {"finalizers": kept}})).await.map(|_| Next::OnChange)
    }

    async fn erase(&self, plane: &TenantControlPlane, account: &Account) -> Result<()> {
        let Some(own) = plane.status.as_ref().map(|status| &status.storage) else { return Ok(()) };
        for name in BTreeSet::from_iter(own.data_stores()) {
            if !self.stores.is_shared(plane, name) {
                let mut store = self.stores.settings(name)?.connect(account).await?;
                store.erase().await.with_context(|| format!("DataStore {name}"))?;
            }
        }
        Ok(())
    }

    async fn report_stopped(&self, plane: &TenantControlPlane, finding: Finding) -> Result<()> {
        let mut status = plane.status.clone().unwrap_or_default();
        status.kubernetes_resources.version.status = State::NotReady;
        condition::set(&mut status.conditions, READY, finding, plane.metadata.generation, Timestamp::now());
        self.objects.set_status(plane, status).await.map(drop)
    }
}
