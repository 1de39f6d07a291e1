//! The catalogues that an administrator gives a Provider.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use slipway_api::names::SYSTEM_NAMESPACE;

/// One entry of a Provider's `spec.catalogs`.
pub struct CatalogSource {
    pub name: String,
    pub map: Option<Arc<ConfigMap>>,
}

impl CatalogSource {
    /// Changes whenever the content does.
    pub fn version(&self) -> Option<&str> {
        self.map.as_ref()?.metadata.resource_version.as_deref()
    }

    pub fn content(&self) -> Result<&[u8]> {
        let map = self.map.as_ref().with_context(|| format!("namespace {SYSTEM_NAMESPACE} has no such ConfigMap"))?;
        let text = map.data.iter().flatten().map(|(_, text)| text.as_bytes());
        let binary = map.binary_data.iter().flatten().map(|(_, bytes)| bytes.0.as_slice());
        match text.chain(binary).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => bail!("its ConfigMap must have exactly one key"),
        }
    }
}
