//! The objects of one kind that control planes own in the management cluster. One is written only when it, or what it
//! should be, has changed.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::{Metadata, NAME_LABEL, Open};
use slipway_api::names::MANAGER;
use slipway_operator::hash;
use slipway_operator::{Cache, Key, Selection};

use crate::secrets::{metadata, owner};

/// Where `kubectl rollout restart` leaves its mark.
const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Objects {
    kind: ApiResource,
    pub cache: Cache<DynamicObject>,
    /// For each, a digest of what was last written and of the live object just afterwards.
    settled: Mutex<HashMap<Key, u64>>,
}

pub struct Wanted<'a> {
    pub name: String,
    pub component: &'a str,
    pub metadata: &'a Option<Metadata>,
    pub spec: Value,
}

impl Objects {
    pub fn watch(client: &Client, group: &str, version: &str, kind: &str) -> Self {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let cache = Cache::start(client, kind.clone(), Selection { labels: NAME_LABEL, trim, ..Selection::default() });
        Self { kind, cache, settled: Mutex::default() }
    }

    /// Returns it as the cache has it.
    pub async fn keep(&self, plane: &TenantControlPlane, wanted: Wanted<'_>) -> Result<Arc<DynamicObject>> {
        self.cache.fresh().await?;
        let mut object = DynamicObject::new("", &self.kind).data(json!({"spec": wanted.spec}));
        object.metadata = metadata(plane, wanted.name, wanted.component);
        let Metadata { mut labels, annotations } = wanted.metadata.clone().unwrap_or_default();
        labels.append(object.labels_mut());
        (object.metadata.labels, object.metadata.annotations) = (Some(labels), Some(annotations));

        let key = Key::of(&object);
        if let Some(live) = self.cache.get(&key)
            && self.settled.lock().get(&key) == Some(&digest(&object, &live))
        {
            return Ok(live);
        }
        let live = self.cache.fetch(&key).await?;
        let is_ours = live.as_ref().is_none_or(|live| owner(live) == Some(Key::of(plane)));
        ensure!(is_ours, "{} {key} is someone else's; delete it, or choose another name", self.kind.kind);
        let mut written = match live {
            // An apply would leave what Kamaji has put into the pod.
            Some(live) if self.kind.kind == "Deployment" => self.cache.replace(&replacement(live, &object)).await?,
            Some(live) => {
                self.inherit_fields(&live).await?;
                self.cache.apply(&object).await?
            }
            None => self.cache.apply(&object).await?,
        };
        trim(&mut written);
        self.settled.lock().insert(key, digest(&object, &written));
        self.cache.fresh().await.map(|()| Arc::new(written))
    }

    /// An apply can remove only the fields that it has set, so Kamaji's become Slipway's.
    async fn inherit_fields(&self, live: &DynamicObject) -> Result<()> {
        let mut managers = live.managed_fields().to_vec();
        let is_ours = |entry: &ManagedFieldsEntry| {
            entry.operation.as_deref() == Some("Apply") && entry.manager.as_deref() == Some(MANAGER)
        };
        let has_made_it = |entry: &&mut ManagedFieldsEntry| {
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:metadata"]["f:ownerReferences"].is_object())
        };
        if !managers.iter().any(is_ours)
            && let Some(entry) = managers.iter_mut().find(has_made_it)
        {
            (entry.manager, entry.operation) = (Some(MANAGER.to_owned()), Some("Apply".to_owned()));
            self.cache.patch(live, json!({"metadata": {"managedFields": managers}})).await?;
        }
        Ok(())
    }

    /// Deletes those of a control plane, apart from the named ones.
    pub async fn prune(&self, plane: &Key, kept: &[String]) -> Result<()> {
        self.cache.fresh().await?;
        let is_made_for_it = |object: &DynamicObject| {
            let mut owners = object.owner_references().iter();
            owner(object).as_ref() == Some(plane) && owners.any(|one| one.kind == "TenantControlPlane")
        };
        for object in self.cache.select(|object| is_made_for_it(object) && !kept.contains(&object.name_any())) {
            self.cache.delete(&object).await?;
            self.settled.lock().remove(&Key::of(&*object));
        }
        Ok(())
    }
}

/// Its status, with its name and namespace.
pub fn status_of(object: &DynamicObject) -> Open {
    let mut status = object.data.get("status").cloned().unwrap_or_default();
    (status["name"], status["namespace"]) = (json!(object.name_any()), json!(object.namespace()));
    Open(status)
}

fn replacement(mut live: DynamicObject, wanted: &DynamicObject) -> DynamicObject {
    let restarted = live.data["spec"]["template"]["metadata"]["annotations"][RESTARTED].clone();
    live.data["spec"] = wanted.data["spec"].clone();
    if !restarted.is_null() {
        live.data["spec"]["template"]["metadata"]["annotations"][RESTARTED] = restarted;
    }
    live.labels_mut().extend(wanted.labels().clone());
    live.annotations_mut().extend(wanted.annotations().clone());
    live.metadata.owner_references.clone_from(&wanted.metadata.owner_references);
    live
}

/// Of the spec, only a digest and a Service's address are kept.
fn trim(object: &mut DynamicObject) {
    let spec = object.data["spec"].take();
    object.data["spec"] = json!({"clusterIP": spec["clusterIP"], "digest": hash(&spec)});
}

fn digest(wanted: &DynamicObject, live: &DynamicObject) -> u64 {
    let annotations = Vec::from_iter(wanted.annotations().keys().map(|key| live.annotations().get(key)));
    hash(&(json!(wanted), live.uid(), live.labels(), annotations, &live.data["spec"]))
}
