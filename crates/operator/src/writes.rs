//! Writes through a [`Cache`], so that its next reader sees them. Each changes only the object that was looked at.

use anyhow::{Context, Result};
use kube::ResourceExt;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::core::object::HasStatus;
use serde_json::{Value, json};
use slipway_api::names::MANAGER;

use crate::{Cache, Key, Kind, status_code};

/// The merge patch that makes `new` of `old`.
pub fn difference(old: &Value, new: &Value) -> Value {
    let Some((had, wanted)) = old.as_object().zip(new.as_object()) else { return new.clone() };
    let changed = had.keys().chain(wanted.keys()).filter(|key| old[key] != new[key]);
    changed.map(|key| (key, difference(&old[key], &new[key]))).collect()
}

impl<K: Kind> Cache<K> {
    /// Asks the server, not the cache. Use it before destroying anything on the strength of an absence.
    pub async fn fetch(&self, key: &Key) -> Result<Option<K>> {
        let request = self.request(key).get(&key.name, &GetParams::default())?;
        match self.send("read", key, request).await {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(&self, object: &K) -> Result<K> {
        let key = Key::of(object);
        self.write("create", &key, self.request(&key).create(&PostParams::default(), serde_json::to_vec(object)?)?)
            .await
    }

    /// Fails if the object has changed since it was read.
    pub async fn replace(&self, object: &K) -> Result<K> {
        let (key, body) = (Key::of(object), serde_json::to_vec(object)?);
        self.write("replace", &key, self.request(&key).replace(&key.name, &PostParams::default(), body)?).await
    }

    /// Server-side apply, taking over any field that someone else has set.
    pub async fn apply(&self, object: &K) -> Result<K> {
        let (key, options) = (Key::of(object), PatchParams::apply(MANAGER).force());
        self.write("apply", &key, self.request(&key).patch(&key.name, &options, &Patch::Apply(object))?).await
    }

    /// A merge patch, which fails if the object has changed since it was read.
    pub async fn patch(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version());
        let key = Key::of(object);
        let request = self.request(&key).patch(&key.name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.write("change", &key, request).await
    }

    /// A strategic merge patch of the status of a built-in kind, where others write status too.
    pub async fn patch_status(&self, object: &K, status: Value) -> Result<K> {
        let (key, patch) =
            (Key::of(object), Patch::Strategic(json!({"metadata": {"uid": object.uid()}, "status": status})));
        let request = self.request(&key).patch_subresource("status", &key.name, &PatchParams::default(), &patch)?;
        self.write("write the status of", &key, request).await
    }

    /// A merge patch of a custom kind's status, given as `{"status": ...}`.
    pub async fn merge_status(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version());
        let (key, patch) = (Key::of(object), Patch::Merge(patch));
        let request = self.request(&key).patch_subresource("status", &key.name, &PatchParams::default(), &patch)?;
        self.write("write the status of", &key, request).await
    }

    /// Replaces the status, unless it is already so.
    pub async fn set_status(&self, object: &K, status: K::Status) -> Result<K>
    where
        K: HasStatus<Status: PartialEq>,
    {
        let mut changed = object.clone();
        if object.status() == Some(&status) {
            return Ok(changed);
        }
        *changed.status_mut() = Some(status);
        let (key, body) = (Key::of(object), serde_json::to_vec(&changed)?);
        let request = self.request(&key).replace_subresource("status", &key.name, &PostParams::default(), body)?;
        self.write("write the status of", &key, request).await
    }

    pub async fn add_finalizer(&self, object: &K, finalizer: &str) -> Result<K> {
        if object.finalizers().iter().any(|held| held == finalizer) {
            return Ok(object.clone());
        }
        let finalizers = [object.finalizers(), &[finalizer.to_owned()]].concat();
        self.patch(object, json!({"metadata": {"finalizers": finalizers}})).await
    }

    pub async fn remove_finalizer(&self, object: &K, finalizer: &str) -> Result<()> {
        let kept: Vec<&String> = object.finalizers().iter().filter(|held| *held != finalizer).collect();
        if kept.len() < object.finalizers().len() {
            self.patch(object, json!({"metadata": {"finalizers": kept}})).await?;
        }
        Ok(())
    }

    /// Deletes this very object, not a later one of its name. One that is already going is left to go.
    pub async fn delete(&self, object: &K) -> Result<()> {
        if object.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let held = self.delete_with(object, DeleteParams::background()).await?;
        held.iter().filter(|held| !held.finalizers().is_empty()).for_each(|held| self.expect(held));
        Ok(())
    }

    /// Deletes the object unless it has changed since it was read.
    pub async fn delete_unchanged(&self, object: &K) -> Result<()> {
        let unchanged = Preconditions { uid: None, resource_version: object.resource_version() };
        self.delete_with(object, DeleteParams::background().preconditions(unchanged)).await.map(drop)
    }

    /// Deletes without a grace period, for a pod whose node is gone. The cache need not hold it.
    pub async fn delete_at_once(&self, object: &K) -> Result<()> {
        self.delete_with(object, DeleteParams::background().grace_period(0)).await.map(drop)
    }

    async fn delete_with(&self, object: &K, mut options: DeleteParams) -> Result<Option<K>> {
        let key = Key::of(object);
        options.preconditions.get_or_insert_default().uid = object.uid();
        match self.client.request_status::<K>(self.request(&key).delete(&key.name, &options)?).await {
            Ok(reply) => Ok(reply.left()),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot delete {} {key}", K::kind(&self.kind))),
        }
    }

    fn request(&self, key: &Key) -> Request {
        Request::new(K::url_path(&self.kind, Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty())))
    }

    async fn write(&self, verb: &str, key: &Key, request: http::Request<Vec<u8>>) -> Result<K> {
        tracing::debug!("{verb} {} {key}", K::kind(&self.kind));
        self.send(verb, key, request).await.inspect(|written| self.expect(written))
    }

    async fn send(&self, verb: &str, key: &Key, request: http::Request<Vec<u8>>) -> Result<K> {
        self.client.request(request).await.with_context(|| format!("cannot {verb} {} {key}", K::kind(&self.kind)))
    }
}
