//! Gives a stopped control plane other objects and keys. It must stay stopped until this has once been done in full.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use serde_json::json;
use slipway_api::TenantControlPlane;
use slipway_operator::Key;
use time::OffsetDateTime;

use super::ControlPlanes;
use crate::datastore::{Account, RootKeys, Store};
use crate::secrets::Secrets;
use crate::secrets::layout::{ROOTS, keys_of};

impl ControlPlanes {
    /// `version` is the one that wrote the objects. With no `keys`, it keeps its own.
    pub async fn overwrite(
        &self,
        key: &Key,
        source: &mut dyn Store,
        keys: &RootKeys,
        version: Option<String>,
    ) -> Result<()> {
        let plane =
            self.objects.fetch(key).await?.filter(TenantControlPlane::is_asleep).context("it is not stopped")?;
        let mut status = plane.status.clone().unwrap_or_default();
        ensure!(status.storage.moving.is_none(), "it is being moved to another DataStore");
        let recorded = &mut status.kubernetes_resources.version;
        (recorded.version, recorded.target) = (version, None);
        self.objects.set_status(&plane, status).await?;
        let own = self.secrets.load(&plane, OffsetDateTime::now_utc()).await?.pki;
        if !keys.is_empty() {
            self.replace_roots(&plane, keys).await?;
        }

        let mut target = self.direct.of(&plane, Account::of(&plane)?.with_password_from(&own)?).await?;
        // So that a watcher that comes back is told to list anew.
        let revision = target.revision().await?;
        target.erase().await?;
        target.grant().await?;
        target.raise(revision).await?;
        let mut cursor = Vec::new();
        while let Some(entries) = source.read(&mut cursor).await? {
            target.write(&entries).await?;
        }
        Ok(())
    }

    /// The next turn renews every certificate that the former ones have signed.
    async fn replace_roots(&self, plane: &TenantControlPlane, keys: &RootKeys) -> Result<()> {
        for layout in &ROOTS {
            let key = Secrets::key(plane, layout.suffix);
            let secret = self.secrets.0.fetch(&key).await?.with_context(|| format!("Secret {key} is missing"))?;
            let mut data = BTreeMap::new();
            for file in layout.files {
                let bytes = keys.get(*file).map(|text| ByteString(text.clone().into_bytes()));
                data.extend(keys_of(file).into_iter().map(|key| (key, bytes.clone())));
            }
            self.secrets.0.patch(&secret, json!({"data": data})).await?;
        }
        Ok(())
    }
}
