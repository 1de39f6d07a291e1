//! Provider `metal`: each Machine is a BareMetalInstance of its name. The bare-metal controllers do the rest.

mod launch;
mod rack;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::{self, Finding};
use slipway_api::metal::work::{Action, Step};
use slipway_api::metal::{BareMetalHardware, BareMetalInstance, NETWORK_BOOT, PROVIDER, node_class_crd};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::provider::{Images, ProviderSpec};
use slipway_api::quantity::Resources;
use slipway_operator::{Cache, Key, Queue, describe};
use slipway_provider::{ClassSource, Instance, Join, Management, Offering, Provider, ReadClass, Scope, Underway};

use crate::rack::Class;
pub use crate::rack::Rack;

/// On an instance that is a Machine's.
const MACHINE_LABEL: &str = "slipway.dev/machine";
/// Otherwise a bad image would have a server written and wiped without pause.
const REST_AFTER_FAILURE: Duration = Duration::from_hours(1);

pub struct Metal {
    node_class: CustomResourceDefinition,
    client: Client,
    hardware: Cache<BareMetalHardware>,
    instances: Cache<BareMetalInstance>,
    /// Set once every cache has filled.
    management: OnceLock<(Cache<slipway_api::Provider>, Cache<Machine>)>,
    /// When each server last failed to become a node.
    failures: Mutex<HashMap<Key, Instant>>,
    /// Held while a server is chosen and named in an instance.
    choosing: tokio::sync::Mutex<()>,
}

impl Metal {
    pub fn new(client: &Client) -> Self {
        Self {
            node_class: node_class_crd(),
            client: client.clone(),
            hardware: Cache::all(client),
            instances: Cache::all(client),
            management: OnceLock::new(),
            failures: Mutex::default(),
            choosing: Default::default(),
        }
    }

    async fn fresh(&self) -> Result<()> {
        self.hardware.fresh().await?;
        self.instances.fresh().await
    }

    fn object(&self) -> Option<Arc<slipway_api::Provider>> {
        self.management.get()?.0.get(&Key::global(PROVIDER))
    }

    fn rack(&self) -> Result<Rack> {
        let settings = self.object().and_then(|object| object.spec.metal.clone());
        let mut failures = self.failures.lock();
        failures.retain(|_, at| at.elapsed() < REST_AFTER_FAILURE);
        Ok(Rack {
            resting: failures.keys().cloned().collect(),
            settings: settings.context("Provider metal has no spec.metal")?,
            hardware: self.hardware.list(),
            instances: self.instances.list(),
            machines: self.management.get().map(|(_, machines)| machines.list()).unwrap_or_default(),
        })
    }

    fn instance_of(&self, machine: &str) -> Option<Arc<BareMetalInstance>> {
        self.instances.select(|one| machine_of(one) == Some(machine)).pop()
    }

    fn server_of(&self, instance: &BareMetalInstance) -> Option<Arc<BareMetalHardware>> {
        self.hardware
            .get(&Key::new(&instance.namespace()?, instance.hardware_name()?))
            .filter(|one| instance.holds(one))
    }

    fn describe(&self, instance: &BareMetalInstance) -> Instance {
        let (status, server) = (instance.status.clone().unwrap_or_default(), self.server_of(instance));
        let namespace = instance.namespace().unwrap_or_default();
        Instance {
            provider_id: format!("{PROVIDER}://{namespace}/{}/{}", status.hardware_name, instance.name_any()),
            image_id: status.image.and_then(|image| image.checksum),
            // Pods and Services are IPv4.
            addresses: status.addresses.iter().filter_map(|text| text.parse().ok().map(std::net::IpAddr::V4)).collect(),
            is_shut_down: server
                .is_some_and(|one| one.status.as_ref().is_some_and(|own| own.powered_on == Some(false))),
            ..Instance::default()
        }
    }
}

fn machine_of(instance: &BareMetalInstance) -> Option<&str> {
    instance.metadata.name.as_deref().filter(|_| instance.labels().contains_key(MACHINE_LABEL))
}

#[async_trait]
impl Provider for Metal {
    fn name(&self) -> &str {
        PROVIDER
    }

    fn node_classes(&self) -> &[CustomResourceDefinition] {
        std::slice::from_ref(&self.node_class)
    }

    /// Two passes through a server's firmware can take a quarter of an hour, and there may be three attempts.
    fn time_to_register(&self) -> Duration {
        Duration::from_mins(90)
    }

    fn default_spec(&self) -> ProviderSpec {
        ProviderSpec::default()
    }

    fn configure(&self, spec: &ProviderSpec, _: Result<Option<Vec<u8>>>) -> Result<()> {
        ensure!(spec.images == Images::default(), "spec.images has no effect, because servers pull by themselves");
        Ok(())
    }

    fn availability(&self) -> Finding {
        let Some(object) = self.object().filter(|object| object.spec.metal.is_some()) else {
            return Finding::no("NotConfigured", "Provider metal has no spec.metal");
        };
        let conditions = object.status.as_ref().map_or(&[][..], |status| &status.conditions);
        match condition::find(conditions, NETWORK_BOOT).map(Finding::from) {
            Some(boot) if boot.holds => Finding::yes("Available"),
            other => other.unwrap_or_else(|| Finding::no("NotServing", "network boot has not started yet")),
        }
    }

    fn limits(&self) -> Resources {
        Resources::default()
    }

    fn offerings(&self, node_class: Option<&Value>) -> Result<Arc<[Offering]>> {
        Ok(self.rack()?.offerings(&Class::read(node_class)?).0)
    }

    fn read_class(&self, source: &ClassSource) -> Result<ReadClass, Finding> {
        let read = self.rack().and_then(|rack| rack.read_class(source.spec));
        read.map_err(|error| Finding::no("NodeClassInvalid", describe(&error)))
    }

    async fn launch(&self, machine: &Machine, join: Option<&Join>) -> Result<Instance> {
        self.fresh().await?;
        self.advance(machine, join.context("its cluster is not hosted")?).await
    }

    async fn instance(&self, machine: &Machine) -> Result<Option<Instance>> {
        self.fresh().await?;
        if let Some(instance) = self.instance_of(&machine.name_any()) {
            return Ok((!instance.is_deleted()).then(|| self.describe(&instance)));
        }
        let path = machine.provider_id().and_then(|id| id.split_once("://")?.1.split_once('/'));
        let key = Key::new(path.context("it has not been launched")?.0, &machine.name_any());
        Ok(self.instances.fetch(&key).await?.map(|instance| self.describe(&instance)))
    }

    async fn accompany(&self, scope: Arc<Scope>) {
        let rouse_if = move |matters: bool| {
            if matters {
                scope.rouse();
            }
        };
        let likewise = rouse_if.clone();
        let _subscriptions = [
            // Progress changes nothing that can be bought.
            self.hardware.observe(move |server| rouse_if(server.work().is_none_or(|work| work.step != Step::Working))),
            self.instances.observe(move |instance| likewise(instance.is_deleted())),
        ];
        std::future::pending().await
    }

    async fn tend(&self, management: &Management, machines: &Queue) {
        while self.fresh().await.is_err() {}
        self.management.get_or_init(|| (management.provider_objects.clone(), management.machines.clone()));
        let key = |name: &str| Key::new(SYSTEM_NAMESPACE, name);
        let _subscriptions = [
            machines.follow(&self.instances, move |instance| machine_of(instance).map(key)),
            machines.follow(&self.hardware, move |server| server.instance_ref().map(|holder| key(&holder.name))),
        ];
        std::future::pending().await
    }

    /// It is gone once its system has been switched off. The wipe goes on without it.
    async fn terminate(&self, machine: &Machine) -> Result<()> {
        self.fresh().await?;
        let Some(instance) = self.instance_of(&machine.name_any()) else { return Ok(()) };
        self.instances.delete(&instance).await?;
        let is_stopped = |server: Arc<BareMetalHardware>| {
            let is_past_it = |step| step == Step::Working || (step == Step::Booting && server.spec.bmc.is_some());
            server.work().is_some_and(|work| work.action == Action::Clean && is_past_it(work.step))
        };
        ensure!(self.server_of(&instance).is_some_and(is_stopped), Underway);
        Ok(())
    }

    async fn machines(&self) -> Result<Vec<String>> {
        self.fresh().await?;
        let own = self.instances.select(|one| machine_of(one).is_some() && !one.is_deleted());
        Ok(own.iter().map(|instance| instance.name_any()).collect())
    }

    async fn terminate_stray(&self, name: &str) -> Result<()> {
        match self.instance_of(name) {
            Some(instance) => self.instances.delete(&instance).await,
            None => Ok(()),
        }
    }
}
