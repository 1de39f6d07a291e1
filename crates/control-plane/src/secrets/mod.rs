//! Keeps a control plane's [`Pki`] in Secrets.

pub mod layout;
mod orders;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube::{Client, Resource, ResourceExt};
use md5::{Digest, Md5};
use serde_json::json;
use slipway_api::TenantControlPlane;
use slipway_api::condition;
use slipway_api::kamaji::{NAME_LABEL, ROLLED_OUT, SecretStatus, TenantControlPlaneStatus};
use slipway_operator::{Cache, Key, Selection};
use time::OffsetDateTime;

use self::layout::{LEAVES, Layout, ROOTS, keys_of};
pub use self::orders::END_OVERLAP;
use crate::pki::Pki;

type Data = BTreeMap<String, ByteString>;

pub struct Secrets(pub Cache<Secret>);

/// A control plane's files, and the Secrets that they came from. Storing fails if one of those has changed.
pub struct Loaded {
    pub pki: Pki,
    /// By suffix, each with the orders on it that have been followed.
    found: BTreeMap<&'static str, (Arc<Secret>, Vec<&'static str>)>,
}

/// The control plane that an object of the management API belongs to.
pub fn owner(object: &impl ResourceExt) -> Option<Key> {
    Some(Key::new(&object.namespace()?, object.labels().get(NAME_LABEL)?))
}

/// What marks an object as a control plane's.
pub fn metadata(plane: &TenantControlPlane, name: String, component: &str) -> ObjectMeta {
    let owner = plane.name_any();
    let labels =
        [("kamaji.clastix.io/project", "kamaji"), (NAME_LABEL, &owner), ("kamaji.clastix.io/component", component)];
    ObjectMeta {
        name: Some(name),
        namespace: plane.namespace(),
        labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        owner_references: plane.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

impl Secrets {
    pub fn watch(client: &Client) -> Self {
        Self(Cache::start(client, (), Selection { labels: NAME_LABEL, ..Selection::default() }))
    }

    pub fn key(plane: &TenantControlPlane, suffix: &str) -> Key {
        Key::new(&plane.namespace().unwrap_or_default(), &format!("{}-{suffix}", plane.name_any()))
    }

    /// Once a control plane has run, a lost authority or signing key is an error: new ones would lock everyone out.
    /// Before that, it takes those that an administrator has put there.
    pub async fn load(&self, plane: &TenantControlPlane, now: OffsetDateTime) -> Result<Loaded> {
        self.0.fresh().await?;
        let (mut pki, mut found, has_run) = (Pki::default(), BTreeMap::new(), plane.running_version().is_some());
        for (index, layout) in layout::all().enumerate() {
            let (key, is_root) = (Self::key(plane, layout.suffix), index < ROOTS.len());
            let secret = match self.0.get(&key) {
                None if is_root && plane.cluster_id().is_none() => self.0.fetch(&key).await?.map(Arc::new),
                cached => cached,
            };
            let Some(secret) = secret else {
                ensure!(!(is_root && has_run), "Secret {key} is missing, or has lost its labels; restore it");
                continue;
            };
            let other = owner(&*secret).filter(|owner| *owner != Key::of(plane));
            ensure!(other.is_none(), "Secret {key} belongs to another control plane; choose another name");
            for (place, file) in layout.files.iter().enumerate() {
                let bytes = keys_of(file).into_iter().find_map(|key| secret.data.as_ref()?.get(key));
                let is_lost = bytes.is_none() && is_root && has_run && place < 2;
                ensure!(!is_lost, "Secret {key} has lost its {file}; restore it");
                pki.0.extend(bytes.map(|bytes| ((*file).to_owned(), String::from_utf8_lossy(&bytes.0).into_owned())));
            }
            if layout.files.contains(&"sa.key") && is_in_every_replica(plane, &secret) {
                pki.promote_signing_key();
            }
            let followed = orders::follow(layout, &secret, &mut pki, now)?;
            found.insert(layout.suffix, (secret, followed));
        }
        Ok(Loaded { pki, found })
    }

    pub async fn store(
        &self,
        plane: &TenantControlPlane,
        loaded: &Loaded,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<()> {
        // The roots first, so that no certificate is ever stored without its authority.
        for layouts in [&ROOTS[..], &LEAVES] {
            let stored = try_join_all(layouts.iter().map(|layout| self.store_one(plane, layout, loaded))).await?;
            for (layout, secret) in layouts.iter().zip(stored) {
                if let Some((recorded, secret)) = (layout.status)(status).zip(secret) {
                    record(recorded, &secret);
                }
            }
        }
        Ok(())
    }

    async fn store_one(&self, plane: &TenantControlPlane, layout: &Layout, loaded: &Loaded) -> Result<Option<Secret>> {
        let mut wanted = BTreeMap::new();
        for file in layout.files {
            let bytes = loaded.pki.0.get(*file).map(|text| ByteString(text.as_bytes().to_vec()));
            wanted.extend(keys_of(file).into_iter().map(|key| (key.to_owned(), bytes.clone())));
        }
        let own = metadata(plane, Self::key(plane, layout.suffix).name, layout.suffix);
        let Some((secret, followed)) = loaded.found.get(layout.suffix) else {
            let data = Data::from_iter(wanted.into_iter().filter_map(|(key, bytes)| Some((key, bytes?))));
            if data.is_empty() {
                return Ok(None);
            }
            // Not an apply: a Secret that the cache does not select must not be overwritten.
            return self.0.create(&Secret { metadata: own, data: Some(data), ..Secret::default() }).await.map(Some);
        };
        wanted.retain(|key, bytes| secret.data.as_ref().and_then(|data| data.get(key)) != bytes.as_ref());
        // A deletion in the foreground takes what the control plane owns before Slipway has a say.
        let is_root = ROOTS.iter().any(|root| root.suffix == layout.suffix);
        let must_be_disowned = is_root && plane.outlives_deletion() && !secret.owner_references().is_empty();
        if wanted.is_empty() && followed.is_empty() && owner(&**secret).is_some() && !must_be_disowned {
            return Ok(Some(Secret::clone(secret)));
        }
        let stamps = BTreeMap::from_iter(followed.iter().map(|order| (order, format!("{:.0}", Timestamp::now()))));
        let mut patch = json!({"metadata": {"labels": own.labels, "annotations": stamps}, "data": wanted});
        if must_be_disowned {
            patch["metadata"]["ownerReferences"] = json!(null);
        }
        self.0.patch(secret, patch).await.map(Some)
    }

    /// With `keeps_roots`, the authorities and the signing key outlive the control plane.
    pub async fn delete(&self, plane: &TenantControlPlane, keeps_roots: bool) -> Result<()> {
        self.0.fresh().await?;
        let own = self.0.select(|secret| owner(secret) == Some(Key::of(plane)));
        let steps = own.iter().map(async |secret| {
            let is_named = |layout: &Layout| Self::key(plane, layout.suffix) == Key::of(&**secret);
            if keeps_roots && ROOTS.iter().any(is_named) {
                return self.0.patch(secret, json!({"metadata": {"ownerReferences": null}})).await.map(drop);
            }
            self.0.remove_finalizer(secret, "finalizer.kamaji.clastix.io/datastore-secret").await?;
            if layout::all().any(is_named) { self.0.delete(secret).await } else { Ok(()) }
        });
        try_join_all(steps).await.map(drop)
    }
}

fn is_in_every_replica(plane: &TenantControlPlane, signing_keys: &Secret) -> bool {
    let recorded = plane.status.as_ref().and_then(|status| status.certificates.sa.checksum.as_ref());
    condition::holds(plane.conditions(), ROLLED_OUT) && recorded == Some(&checksum(signing_keys))
}

fn record(recorded: &mut SecretStatus, secret: &Secret) {
    let checksum = Some(checksum(secret));
    if recorded.checksum != checksum {
        *recorded =
            SecretStatus { secret_name: Some(secret.name_any()), checksum, last_update: Some(Time(Timestamp::now())) };
    }
}

fn checksum(secret: &Secret) -> String {
    let values = secret.data.iter().flat_map(Data::values);
    hex::encode(values.fold(Md5::new(), |sum, bytes| sum.chain_update(&bytes.0)).finalize())
}
