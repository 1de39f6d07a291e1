//! Objects that wait in a DataStore to become a cluster's. A Secret in Slipway's own namespace stands for them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::DataStore;
use slipway_api::kamaji::DEFAULT_DATA_STORE;
use slipway_api::names::{FINALIZER, SYSTEM_NAMESPACE, annotation};
use slipway_backup::Manifest;
use slipway_control_plane::{DirectAccess, Store};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, Selection, awake};
use slipway_provider::Management;

use crate::blueprint::new_id;

const LABEL: &str = "slipway.dev/staging";
const DATA_STORE: &str = "slipway.dev/data-store";
/// It is written last, and so says that every object is there.
const MANIFEST: &str = "manifest.v1.json";
/// After this, what no Cluster has asked for is deleted.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

pub struct Staging {
    pub secret: Secret,
    pub manifest: Manifest,
}

impl Staging {
    /// Returns its name.
    pub async fn fill(
        access: &DirectAccess,
        target: &Key,
        manifest: &Manifest,
        write_objects: impl AsyncFnOnce(&mut dyn Store) -> Result<()>,
    ) -> Result<String> {
        let (api, name) =
            (Api::<Secret>::namespaced(access.client.clone(), SYSTEM_NAMESPACE), format!("restore-{}", new_id()));
        let data_store = choose_data_store(access, manifest).await?;
        let annotations = [(annotation::CLUSTER, target.to_string()), (DATA_STORE, data_store.clone())];
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(LABEL.to_owned(), true.to_string())].into()),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value)).into()),
            finalizers: Some(vec![FINALIZER.to_owned()]),
            ..ObjectMeta::default()
        };
        let secret = api.create(&PostParams::default(), &Secret { metadata, ..Secret::default() }).await?;
        let fill = async {
            let mut store = access.scratch(&data_store, &name).await?;
            store.grant().await?;
            store.raise(0).await?;
            write_objects(&mut *store).await?;
            let mut done = json!({"data": {MANIFEST: ByteString(serde_json::to_vec(manifest)?)}});
            done["metadata"] = json!({"resourceVersion": secret.resource_version()});
            api.patch(&name, &PatchParams::default(), &Patch::Merge(done)).await.context("it has taken too long")
        };
        if let Err(error) = fill.await {
            // Otherwise it goes when its time is up.
            let _ = Self::discard(access, &name).await;
            return Err(error);
        }
        Ok(name)
    }

    /// Only one that is whole, and was made for this Cluster.
    pub async fn find(access: &DirectAccess, name: &str, target: &Key) -> Result<Self> {
        let api = Api::<Secret>::namespaced(access.client.clone(), SYSTEM_NAMESPACE);
        let is_name = slipway_api::names::check_label(name).is_ok();
        let secret = if is_name { api.get_opt(name).await? } else { None };
        let staging = secret.filter(|secret| target_of(secret).as_ref() == Some(target)).and_then(|secret| {
            let manifest = serde_json::from_slice(&secret.data.as_ref()?.get(MANIFEST)?.0).ok()?;
            secret.metadata.deletion_timestamp.is_none().then_some(Self { secret, manifest })
        });
        staging.with_context(|| {
            format!(
                "annotation {} is {name:?}, and nothing of that name is staged for it; restore it again",
                annotation::RESTORE
            )
        })
    }

    pub async fn discard(access: &DirectAccess, name: &str) -> Result<()> {
        let api = Api::<Secret>::namespaced(access.client.clone(), SYSTEM_NAMESPACE);
        Ok(api.delete(name, &DeleteParams::default()).await.map(drop)?)
    }

    pub async fn objects(&self, access: &DirectAccess) -> Result<Box<dyn Store>> {
        objects_of(access, &self.secret).await
    }
}

fn target_of(secret: &Secret) -> Option<Key> {
    secret.annotations().get(annotation::CLUSTER).filter(|_| secret.labels().contains_key(LABEL))?.parse().ok()
}

async fn objects_of(access: &DirectAccess, secret: &Secret) -> Result<Box<dyn Store>> {
    access.scratch(secret.annotations().get(DATA_STORE).map_or("", String::as_str), &secret.name_any()).await
}

/// Any will do, since the objects are copied from there.
async fn choose_data_store(access: &DirectAccess, manifest: &Manifest) -> Result<String> {
    let stores = Api::<DataStore>::all(access.client.clone()).list(&ListParams::default()).await?;
    let ready = stores.iter().filter(|store| store.status.as_ref().is_some_and(|status| status.ready));
    let former = manifest.cluster().and_then(|record| record.spec["dataStore"].as_str());
    let best =
        ready.map(ResourceExt::name_any).max_by_key(|name| (Some(name.as_str()) == former, name == DEFAULT_DATA_STORE));
    best.context("no DataStore is ready")
}

/// Deletes what has been used, or given up.
pub struct Sweeper {
    management: Arc<Management>,
    access: DirectAccess,
    secrets: Cache<Secret>,
}

impl Sweeper {
    /// Runs until it is dropped.
    pub async fn run(management: Arc<Management>, access: DirectAccess) {
        let selection =
            Selection { labels: LABEL, trim: |secret: &mut Secret| secret.data = None, ..Selection::default() };
        let (secrets, queue) = (Cache::within(&management.client, SYSTEM_NAMESPACE, selection), Queue::default());
        let _subscription = queue.follow(&secrets, |secret| [Key::of(secret)]);
        queue.run("staged restore", Arc::new(Self { management, access, secrets })).await;
    }
}

#[async_trait]
impl Reconcile for Sweeper {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        self.secrets.fresh().await?;
        let Some((secret, target)) = self.secrets.get(key).and_then(|one| target_of(&one).map(|target| (one, target)))
        else {
            return Ok(Next::OnChange);
        };
        let cluster = self.management.clusters.fetch(&target).await?;
        if cluster.is_some_and(|cluster| cluster.annotations().get(annotation::RESTORE) == Some(&key.name)) {
            return Ok(Next::After(Duration::from_secs(10)));
        }
        if secret.metadata.deletion_timestamp.is_some() {
            objects_of(&self.access, &secret).await?.erase().await?;
            return self.secrets.remove_finalizer(&secret, FINALIZER).await.map(|()| Next::OnChange);
        }
        let age = secret.creation_timestamp().map(|created| awake::since(created.0)).unwrap_or_default();
        match LONGEST_WAIT.checked_sub(age) {
            Some(left) => Ok(Next::After(left)),
            None => self.secrets.delete(&secret).await.map(|()| Next::OnChange),
        }
    }
}
