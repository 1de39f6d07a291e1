//! Keeps objects in a cluster as Slipway defines them, and writes only when one has changed.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;
use slipway_api::names::label;

use crate::{Cache, Key, Subscription, Tenant, status_code};

pub struct Keeper {
    tenant: Arc<Tenant>,
    disturbed: Arc<dyn Fn() + Send + Sync>,
    watched: HashMap<String, Subscription>,
}

struct Wanted {
    cache: Cache<DynamicObject>,
    object: DynamicObject,
    id: (String, Key),
}

impl Keeper {
    /// `disturbed` is called when a kept object changes or goes.
    pub fn new(tenant: Arc<Tenant>, disturbed: impl Fn() + Send + Sync + 'static) -> Self {
        Self { tenant, disturbed: Arc::new(disturbed), watched: HashMap::new() }
    }

    /// Creates or repairs the objects of the set named `part`, and says whether any changed.
    /// Fields that only the tenant has set stay.
    pub async fn keep(&mut self, part: &str, manifests: Vec<Value>) -> Result<bool> {
        let mut stale = self.prepare(part, manifests).await?;
        stale.retain(|wanted| {
            let now = wanted.cache.get(&wanted.id.1).map(|live| digest(&wanted.object, &live));
            now.is_none() || now.as_ref() != self.tenant.settled.lock().get(&wanted.id)
        });
        let repairs = stale.iter().map(|wanted| async {
            let before = wanted.cache.get(&wanted.id.1).and_then(|live| live.resource_version());
            repair(wanted).await.map(|after| (after.resource_version() != before, digest(&wanted.object, &after)))
        });
        let (mut changed, mut failure) = (false, None);
        for (wanted, outcome) in stale.iter().zip(join_all(repairs).await) {
            match outcome {
                Ok((was_changed, digest)) => {
                    changed |= was_changed;
                    self.tenant.settled.lock().insert(wanted.id.clone(), digest);
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(changed), Err)
    }

    /// Deletes those of the objects that still bear the set's label, and says whether there were any.
    pub async fn remove(&mut self, part: &str, manifests: Vec<Value>) -> Result<bool> {
        let mut removed = false;
        for Wanted { cache, id, .. } in self.prepare(part, manifests).await? {
            self.tenant.settled.lock().remove(&id);
            let ours = |live: &DynamicObject| live.labels().get(label::PART_OF).is_some_and(|owner| owner == part);
            if cache.get(&id.1).is_some()
                && let Some(live) = cache.fetch(&id.1).await?.filter(ours)
            {
                cache.delete(&live).await?;
                removed = true;
            }
        }
        Ok(removed)
    }

    /// The whole of a kept object, from the server.
    pub async fn fetch(&self, manifest: &Value) -> Result<Option<DynamicObject>> {
        let object: DynamicObject = serde_json::from_value(manifest.clone())?;
        self.tenant.kept(&kind_of(&object)?).fetch(&Key::of(&object)).await
    }

    async fn prepare(&mut self, part: &str, manifests: Vec<Value>) -> Result<Vec<Wanted>> {
        let mut all = Vec::new();
        for manifest in manifests {
            let mut object: DynamicObject = serde_json::from_value(manifest)?;
            object.labels_mut().insert(label::PART_OF.to_owned(), part.to_owned());
            let kind = kind_of(&object)?;
            let (cache, disturbed) = (self.tenant.kept(&kind), self.disturbed.clone());
            self.watched.entry(kind.kind.clone()).or_insert_with(|| cache.observe(move |_| disturbed()));
            all.push(Wanted { cache, id: (kind.kind, Key::of(&object)), object });
        }
        try_join_all(all.iter().map(|wanted| wanted.cache.fresh())).await?;
        Ok(all)
    }
}

async fn repair(wanted: &Wanted) -> Result<DynamicObject> {
    match wanted.cache.apply(&wanted.object).await {
        // Someone made it anew with another value in a field that cannot be changed. Never for a CRD, whose
        // objects would go with it.
        Err(error) if is_immutable_field(&error) && wanted.id.0 != "CustomResourceDefinition" => {
            wanted.cache.delete(&wanted.cache.fetch(&wanted.id.1).await?.ok_or(error)?).await?;
            wanted.cache.apply(&wanted.object).await
        }
        other => other,
    }
}

fn is_immutable_field(error: &anyhow::Error) -> bool {
    let message = crate::describe(error);
    status_code(error) == Some(422)
        && ["immutable", "cannot change", "may not change"].iter().any(|cue| message.contains(cue))
}

fn kind_of(object: &DynamicObject) -> Result<ApiResource> {
    let types = object.types.as_ref().context("a manifest has no kind")?;
    Ok(ApiResource::from_gvk(&GroupVersionKind::try_from(types)?))
}

/// Where there is a generation, a change of status alone does not count.
fn digest(wanted: &DynamicObject, live: &DynamicObject) -> u64 {
    let version = live.metadata.generation.map(|generation| generation.to_string()).or(live.resource_version());
    crate::hash((&wanted.data, live.uid(), live.labels(), version))
}
