//! Lets an administrator make a machine unknown again, which unlike deleting its BareMetalDiscovery keeps it dirty.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::metal::discovery::{DiscoveryStatus, FORGET};
use slipway_operator::{Key, Next, Reconcile};

use crate::world::World;

pub struct Controller(pub Arc<World>);

#[async_trait]
impl Reconcile for Controller {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let discoveries = &self.0.discoveries;
        discoveries.fresh().await?;
        if let Some(discovery) = discoveries.get(key).filter(|one| one.annotations().contains_key(FORGET)) {
            let DiscoveryStatus { is_dirty, dirty_macs, .. } = discovery.status.clone().unwrap_or_default();
            let blank = DiscoveryStatus { is_dirty, dirty_macs, ..DiscoveryStatus::default() };
            let discovery = discoveries.set_status(&discovery, blank).await?;
            discoveries.patch(&discovery, json!({"metadata": {"annotations": {FORGET: null}}})).await?;
        }
        Ok(Next::OnChange)
    }
}
