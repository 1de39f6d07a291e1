//! Keeps the autoscaler's kinds in the cluster, and gives a new cluster its providers' default NodePools.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use slipway_api::NodePool;
use slipway_api::cluster::{AUTOSCALER_READY, LEASE_UNKNOWN, Mode, STARTING};
use slipway_api::condition::Finding;
use slipway_api::names::MANAGER;
use slipway_api::names::annotation::LAST_APPLIED;
use slipway_operator::{Keeper, Key, Next, Pass, describe, run_passes};
use slipway_provider::{Management, Scope};
use tokio::sync::Notify;

/// `attempted` is notified after each attempt.
pub async fn run(scope: Arc<Scope>, attempted: Arc<Notify>) {
    let wake = scope.wake_on_cluster().on(&scope.management.provider_objects);
    let keeper = Keeper::new(scope.tenant.clone(), wake.trigger());
    let name = format!("autoscaler of {} (kinds)", scope.key);
    run_passes(name, wake, Installer { scope, keeper, attempted }).await;
}

/// Those of a hosted cluster.
pub async fn keep_kinds(keeper: &mut Keeper, management: &Management) -> Result<()> {
    let classes = management.providers.iter().flat_map(|provider| provider.node_classes()).map(|crd| json!(crd));
    let kinds = slipway_api::tenant_crds().iter().map(|crd| json!(crd)).chain(classes).collect();
    keeper.keep("autoscaler", kinds).await.map(drop)
}

pub fn class_kind(crd: &CustomResourceDefinition) -> ApiResource {
    let spec = &crd.spec;
    let version = spec.versions.iter().find(|version| version.storage).map_or("", |version| &version.name);
    ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(&spec.group, version, &spec.names.kind),
        &spec.names.plural,
    )
}

struct Installer {
    scope: Arc<Scope>,
    keeper: Keeper,
    attempted: Arc<Notify>,
}

#[async_trait]
impl Pass for Installer {
    async fn pass(&mut self) -> Result<Next> {
        if let Err(hindrance) = self.scope.may_scale() {
            // Holding back by choice is no fault, and leaves the cluster Ready.
            if hindrance.reason != STARTING {
                self.scope.report(AUTOSCALER_READY, Finding { holds: hindrance.reason != LEASE_UNKNOWN, ..hindrance });
            }
            // One that has been Off from the start does not even fill its caches.
            if self.scope.cluster()?.spec.autoscaler_mode() != Mode::Off {
                self.attempted.notify_one();
            }
            return Ok(Next::OnChange);
        }
        let outcome = self.install().await;
        match &outcome {
            Ok(()) => self.scope.report(AUTOSCALER_READY, Finding::yes("Running")),
            // A new kind takes a moment to be served.
            Err(error) if slipway_operator::status_code(error) == Some(404) => return outcome.map(|()| Next::OnChange),
            Err(error) => self.scope.report(AUTOSCALER_READY, Finding::no("Failed", describe(error))),
        }
        self.attempted.notify_one();
        outcome.map(|()| Next::OnChange)
    }
}

impl Installer {
    async fn install(&mut self) -> Result<()> {
        let (cluster, management) = (self.scope.cluster()?, self.scope.management.clone());
        if cluster.spec.is_attached() {
            return self.add_missing_kinds().await;
        }
        keep_kinds(&mut self.keeper, &management).await?;

        management.provider_objects.fresh().await?;
        let recorded = cluster.status.iter().flat_map(|status| &status.seeded_providers);
        let done: Vec<String> = recorded.chain(&*self.scope.seeded.lock()).cloned().collect();
        for provider in management.providers.iter().filter(|provider| cluster.may_use(provider.name())) {
            let name = provider.name().to_owned();
            let Some(object) = management.provider_objects.get(&Key::global(&name)).filter(|_| !done.contains(&name))
            else {
                continue;
            };
            if let Some(pool) = &object.spec.default_node_pool {
                let (crds, wanted) = (provider.node_classes(), &pool.template.spec.node_class_ref);
                let crd = crds.iter().find(|crd| crd.spec.names.kind == wanted.kind).unwrap_or(&crds[0]);
                let class = object.spec.default_node_class.clone().unwrap_or(json!({}));
                tokio::try_join!(
                    self.give(class_kind(crd), &wanted.name, class),
                    self.give(ApiResource::erase::<NodePool>(&()), "default", json!(pool)),
                )?;
            }
            self.scope.seeded.lock().insert(name);
            self.scope.refresh();
        }
        Ok(())
    }

    /// The kinds that an attached cluster has are its owner's, even those that Slipway once made. It gets no older ones.
    async fn add_missing_kinds(&self) -> Result<()> {
        let api = Api::<CustomResourceDefinition>::all(self.scope.tenant.client.clone());
        let classes = self.scope.management.providers.iter().filter_map(|provider| provider.node_classes().first());
        for crd in slipway_api::tenant_crds().iter().filter(|crd| crd.spec.names.kind != "Provisioner").chain(classes) {
            let (name, needed) = (crd.name_any(), class_kind(crd).version);
            match api.get_opt(&name).await? {
                None if self.scope.may_scale().is_ok() => drop(api.create(&PostParams::default(), crd).await?),
                None => {}
                Some(own) => ensure!(
                    own.spec.versions.iter().any(|version| version.served && version.name == needed),
                    "the cluster's CRD {name} does not serve {needed}; upgrade it to that of Karpenter 1.0 or later"
                ),
            }
        }
        Ok(())
    }

    /// Creates an object unless there is one. By apply, because a plain create of a new kind is held up for 2 s.
    async fn give(&self, kind: ApiResource, name: &str, spec: Value) -> Result<()> {
        let api = Api::<DynamicObject>::all_with(self.scope.tenant.client.clone(), &kind);
        if api.get_opt(name).await?.is_none() {
            let mut object = DynamicObject::new(name, &kind).data(json!({"spec": spec}));
            // So that `kubectl apply` of the tenant's own manifest of this name keeps none of our fields.
            let as_applied = serde_json::to_string(&object)?;
            object.annotations_mut().insert(LAST_APPLIED.to_owned(), as_applied);
            let created = api.patch(name, &PatchParams::apply(MANAGER), &Patch::Apply(object)).await?;
            // The tenant's own `kubectl apply --server-side` must not conflict with us.
            let disown = Patch::Merge(json!({"metadata": {"managedFields": [{}], "uid": created.metadata.uid}}));
            api.patch(name, &PatchParams::default(), &disown).await?;
        }
        Ok(())
    }
}
