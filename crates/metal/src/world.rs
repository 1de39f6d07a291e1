//! What the controllers and the server share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, Resource, ResourceExt};
use slipway_api::Provider;
use slipway_api::metal::{
    BareMetalDiscovery, BareMetalEndpoint, BareMetalHardware, BareMetalInstance, BareMetalNetwork, MetalSettings,
    PROVIDER,
};
use slipway_operator::{Cache, Events, Key, Queue};

use crate::agents::Agents;

pub struct World {
    pub client: Client,
    pub providers: Cache<Provider>,
    pub discoveries: Cache<BareMetalDiscovery>,
    pub hardware: Cache<BareMetalHardware>,
    pub instances: Cache<BareMetalInstance>,
    pub endpoints: Cache<BareMetalEndpoint>,
    pub networks: Cache<BareMetalNetwork>,
    pub events: Events,
    pub agents: Arc<Agents>,
    pub hardware_queue: Queue,
    pub instance_queue: Queue,
    pub dir: PathBuf,
}

impl World {
    pub fn new(client: &Client, providers: Cache<Provider>, dir: PathBuf) -> Self {
        Self {
            client: client.clone(),
            providers,
            discoveries: Cache::all(client),
            hardware: Cache::all(client),
            instances: Cache::all(client),
            endpoints: Cache::all(client),
            networks: Cache::all(client),
            events: Events::new(client),
            agents: Arc::default(),
            hardware_queue: Queue::default(),
            instance_queue: Queue::default(),
            dir,
        }
    }

    pub async fn fresh(&self) -> Result<()> {
        self.providers.fresh().await?;
        self.discoveries.fresh().await?;
        self.networks.fresh().await?;
        self.endpoints.fresh().await?;
        self.instances.fresh().await?;
        self.hardware.fresh().await
    }

    /// Whether machines can boot and call. Work waits for that.
    pub fn set_listening(&self, is_listening: bool) {
        if self.agents.listening_for().is_some() != is_listening {
            self.agents.set_listening(is_listening);
            self.hardware.list().iter().for_each(|one| self.hardware_queue.poke(Key::of(&**one)));
            self.instances.list().iter().for_each(|one| self.instance_queue.poke(Key::of(&**one)));
        }
    }

    pub fn settings(&self) -> Option<MetalSettings> {
        self.providers.get(&Key::global(PROVIDER))?.spec.metal.clone()
    }

    /// The oldest, should someone have made a second.
    pub fn discovery(&self, uuid: &str) -> Option<Arc<BareMetalDiscovery>> {
        let all = self.discoveries.select(|one| one.spec.system_uuid.eq_ignore_ascii_case(uuid));
        all.into_iter().min_by_key(|one| one.creation_timestamp())
    }

    /// More than one is a conflict, which their conditions report.
    pub fn hardware_with(&self, uuid: &str) -> Vec<Arc<BareMetalHardware>> {
        self.hardware.select(|one| one.has_uuid(uuid))
    }

    pub fn instance_on(&self, hardware: &BareMetalHardware) -> Option<Arc<BareMetalInstance>> {
        let instance = self.instances.get(&Key::new(&hardware.namespace()?, &hardware.instance_ref()?.name))?;
        instance.holds(hardware).then_some(instance)
    }

    pub fn endpoints_of(&self, owner: &impl Resource) -> Vec<Arc<BareMetalEndpoint>> {
        let owner = owner.meta();
        self.endpoints.select(|endpoint| {
            endpoint.metadata.namespace == owner.namespace
                && endpoint.owner_references().iter().any(|one| Some(&one.uid) == owner.uid.as_ref())
        })
    }

    /// Texts from a Secret in the namespace of `beside`.
    pub async fn secret<const N: usize>(&self, beside: &Key, name: &str, keys: [&str; N]) -> Result<[String; N]> {
        let secret = Api::<Secret>::namespaced(self.client.clone(), &beside.namespace).get_opt(name).await?;
        let mut data = secret.with_context(|| format!("there is no Secret {name}"))?.data.unwrap_or_default();
        let mut texts = std::array::from_fn(|_| String::new());
        for (key, text) in keys.into_iter().zip(&mut texts) {
            let bytes = data.remove(key).with_context(|| format!("Secret {name} has no key {key}"))?;
            *text = String::from_utf8(bytes.0).ok().with_context(|| format!("{key} in Secret {name} is not text"))?;
        }
        Ok(texts)
    }
}
