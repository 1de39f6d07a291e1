//! The objects and keys of control planes, past their API servers. It needs no controller, so any process can use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use slipway_api::kamaji::StorageSetup;
use slipway_api::{DataStore, TenantControlPlane};

use super::{Account, Settings, Store};
use crate::EmbeddedEtcd;
use crate::pki::Pki;
use crate::secrets::Secrets;
use crate::secrets::layout::{ROOTS, keys_of};

/// Authorities and signing keys, by file name.
pub type RootKeys = BTreeMap<String, String>;

#[derive(Clone)]
pub struct DirectAccess {
    pub client: Client,
    embedded: Option<Arc<Settings>>,
}

impl DirectAccess {
    pub fn new(client: &Client, embedded: Option<&EmbeddedEtcd>) -> Self {
        Self { client: client.clone(), embedded: embedded.map(|etcd| Arc::new(etcd.settings.clone())) }
    }

    /// Reads its objects as they are at this moment.
    pub async fn snapshot(&self, plane: &TenantControlPlane) -> Result<Box<dyn Store>> {
        let elsewhere = plane.spec.data_store_overrides.iter().find(|one| !one.resource.ends_with("/events"));
        ensure!(
            elsewhere.is_none(),
            "its dataStoreOverrides keep objects in two places, which cannot be read at one moment"
        );
        let mut store = self.of(plane, Account::of(plane)?).await?;
        store.freeze().await.map(|()| store)
    }

    pub async fn root_keys(&self, plane: &TenantControlPlane) -> Result<RootKeys> {
        let mut keys = RootKeys::new();
        for layout in &ROOTS {
            let key = Secrets::key(plane, layout.suffix);
            let secret = Api::<Secret>::namespaced(self.client.clone(), &key.namespace).get_opt(&key.name).await?;
            let data = secret.and_then(|secret| secret.data).with_context(|| format!("Secret {key} is missing"))?;
            for file in layout.files {
                let text = data.get(keys_of(file)[0]).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
                keys.extend(text.map(|text| ((*file).to_owned(), text)));
            }
        }
        Ok(keys)
    }

    /// A place for objects that no control plane runs on.
    pub async fn scratch(&self, data_store: &str, name: &str) -> Result<Box<dyn Store>> {
        let account = Account::named(&StorageSetup { schema: Some(name.to_owned()), user: None })?;
        self.settings(data_store).await?.connect(&account.with_password_from(&Pki::default())?).await
    }

    pub(crate) async fn of(&self, plane: &TenantControlPlane, account: Account) -> Result<Box<dyn Store>> {
        let name = plane.status.as_ref().and_then(|status| status.storage.data_store_name.as_deref());
        self.settings(name.context("it has no DataStore yet")?).await?.connect(&account).await
    }

    async fn settings(&self, name: &str) -> Result<Arc<Settings>> {
        if let Some(embedded) = self.embedded.as_ref().filter(|own| own.name == name) {
            return Ok(embedded.clone());
        }
        let store = Api::<DataStore>::all(self.client.clone()).get_opt(name).await?;
        Settings::read(&self.client, &store.with_context(|| format!("there is no DataStore {name}"))?)
            .await
            .map(Arc::new)
    }
}

/// Fails unless a control plane could start with them.
pub fn check_root_keys(keys: &RootKeys) -> Result<()> {
    let mut pki = Pki(keys.clone());
    ["ca", "front-proxy-ca"].into_iter().try_for_each(|name| pki.authority(name).map(drop))?;
    pki.file("sa.key")?;
    pki.complete_signing_keys()
}
