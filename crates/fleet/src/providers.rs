//! Provider objects: made once with their defaults, and then passed to their providers and reported on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use slipway_api::Provider;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::provider::{CONFIGURED, ProviderSpec};
use slipway_operator::{Cache, Key, Next, Pass, Selection, Subscription, Wake, describe, run_passes};
use slipway_provider::{CatalogSource, Management};

/// How soon a program that has been installed meanwhile, or a changed Secret, is noticed.
const RECHECK: Duration = Duration::from_secs(5);

pub async fn create_missing(management: &Management) -> Result<()> {
    for provider in &management.providers {
        if management.provider_objects.get(&Key::global(provider.name())).is_none() {
            management.provider_objects.apply(&Provider::new(provider.name(), provider.default_spec())).await?;
        }
    }
    management.provider_objects.fresh().await
}

/// Returns once every provider has its catalogues. The loop that it returns runs until it is dropped.
pub async fn start(management: Arc<Management>) -> Result<impl Future<Output = ()>> {
    let wake = Wake::default().on(&management.provider_objects);
    let mut reporter = Reporter { management, config_maps: None, disturbed: Arc::new(wake.trigger()) };
    for object in reporter.management.provider_objects.list() {
        let sources = reporter.catalogs(&object.spec).await?;
        // The first pass reports any fault.
        let _ = reporter.management.provider(&object.name_any()).and_then(|known| known.load_catalogs(&sources));
    }
    Ok(run_passes("Providers".to_owned(), wake, reporter))
}

struct Reporter {
    management: Arc<Management>,
    /// Watched from when the first catalogue is named.
    config_maps: Option<(Cache<ConfigMap>, Subscription)>,
    disturbed: Arc<dyn Fn() + Send + Sync>,
}

impl Reporter {
    async fn catalogs(&mut self, spec: &ProviderSpec) -> Result<Vec<CatalogSource>> {
        if spec.catalogs.is_empty() {
            return Ok(Vec::new());
        }
        let (maps, _) = self.config_maps.get_or_insert_with(|| {
            let maps = Cache::within(&self.management.client, SYSTEM_NAMESPACE, Selection::default());
            let disturbed = self.disturbed.clone();
            let subscription = maps.observe(move |_| disturbed());
            (maps, subscription)
        });
        maps.fresh().await?;
        let source =
            |name: &String| CatalogSource { name: name.clone(), map: maps.get(&Key::new(SYSTEM_NAMESPACE, name)) };
        Ok(spec.catalogs.iter().map(source).collect())
    }

    async fn docker_config(&self, spec: &ProviderSpec) -> Result<Option<Vec<u8>>> {
        let Some(name) = &spec.images.credentials_secret else { return Ok(None) };
        let secret = Api::<Secret>::namespaced(self.management.client.clone(), SYSTEM_NAMESPACE).get_opt(name).await?;
        let content = secret.and_then(|secret| secret.data?.remove(".dockerconfigjson")).with_context(|| {
            format!(
                "credentialsSecret: namespace {SYSTEM_NAMESPACE} has no Secret {name} with the key .dockerconfigjson"
            )
        })?;
        Ok(Some(content.0))
    }
}

fn unsupported(provider: &dyn slipway_provider::Provider) -> Vec<String> {
    let parts = [
        ("LoadBalancers", provider.balancers().is_some()),
        ("Routes", provider.routes().is_some()),
        ("Volumes", provider.volumes().is_some()),
    ];
    parts.into_iter().filter(|(_, is_there)| !is_there).map(|(part, _)| part.to_owned()).collect()
}

#[async_trait]
impl Pass for Reporter {
    async fn pass(&mut self) -> Result<Next> {
        let management = self.management.clone();
        let objects = &management.provider_objects;
        objects.fresh().await?;
        for object in objects.list() {
            let mut status = object.status.clone().unwrap_or_default();
            let finding = match management.provider(&object.name_any()) {
                Ok(provider) => {
                    status.limits = object.limits_over(provider.limits());
                    let taken = provider.configure(&object.spec, self.docker_config(&object.spec).await);
                    let sources = self.catalogs(&object.spec).await?;
                    // A new version changes the status, and that wakes every autoscaler.
                    let versions = sources.iter().filter_map(|one| Some((one.name.clone(), one.version()?.to_owned())));
                    status.catalogs = versions.collect();
                    status.unsupported = unsupported(provider);
                    let foreign = object.spec.foreign_field(provider.name());
                    let configured = taken
                        .and(foreign.map_or(Ok(()), |field| {
                            bail!("spec.{field} has no effect on Provider {}", provider.name())
                        }))
                        .and(provider.load_catalogs(&sources))
                        .map_or_else(|error| Finding::no("Invalid", describe(&error)), |()| Finding::yes(CONFIGURED));
                    condition::set(
                        &mut status.conditions,
                        CONFIGURED,
                        configured,
                        object.metadata.generation,
                        Timestamp::now(),
                    );
                    provider.availability()
                }
                Err(error) => Finding::no("UnknownProvider", error.to_string()),
            };
            condition::set(&mut status.conditions, READY, finding, object.metadata.generation, Timestamp::now());
            objects.set_status(&object, status).await?;
        }
        Ok(Next::After(RECHECK))
    }
}
