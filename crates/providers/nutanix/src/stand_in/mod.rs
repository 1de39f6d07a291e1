//! What Nutanix's own cloud controller would tell a cluster's Nodes, from its configuration and its Secret.

mod config;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::names::{annotation, label};
use slipway_nutanix::{DEFAULT_PORT, Inventory, Layout, Prism, Sighting, Trust, Vm};
use slipway_operator::{Cache, Key, Kind, Selection};
use slipway_provider::{Instances, NodeFacts, Presence};

pub use self::config::Config;
use self::config::{Bundle, Reference};
use crate::connection::credentials_in;

const INSTANCE_TYPE: &str = "ahv-vm";
const BUNDLE_KEY: &str = "ca.crt";

pub struct StandIn {
    config: Config,
    secret: Watched<Secret>,
    bundle: Option<Watched<ConfigMap>>,
    prism: Mutex<Option<(Trust, Arc<Prism>)>>,
    inventory: Inventory,
    is_layout_stale: AtomicBool,
    view: Mutex<View>,
}

/// The layout is never older than the VMs, or one might have a category that it lacks, and get no zone.
#[derive(Default)]
struct View {
    vms: HashMap<String, Sighting>,
    layout: Layout,
}

struct Watched<K: Kind>(Key, Cache<K>);

impl<K: Kind<DynamicType = ()>> Watched<K> {
    fn start(client: &Client, reference: &Reference, own_namespace: &str) -> Self {
        let namespace = if reference.namespace.is_empty() { own_namespace } else { &reference.namespace };
        let fields = format!("metadata.namespace={namespace},metadata.name={}", reference.name);
        let cache = Cache::start(client, (), Selection { fields, ..Selection::default() });
        Self(Key::new(namespace, &reference.name), cache)
    }

    async fn get(&self) -> Result<Option<Arc<K>>> {
        self.1.fresh().await.with_context(|| format!("cannot list and watch {} {}", K::kind(&()), self.0))?;
        Ok(self.1.get(&self.0))
    }
}

impl StandIn {
    /// `namespace` has what the configuration names without one.
    pub fn new(config: Config, client: &Client, namespace: &str) -> Self {
        let central = &config.prism_central;
        Self {
            secret: Watched::start(client, &central.credential_ref, namespace),
            bundle: match &central.additional_trust_bundle {
                Some(Bundle::In(reference)) => Some(Watched::start(client, reference, namespace)),
                _ => None,
            },
            prism: Mutex::default(),
            inventory: Inventory::default(),
            is_layout_stale: AtomicBool::new(true),
            view: Mutex::default(),
            config,
        }
    }

    /// With the credentials and the bundle as they are now.
    async fn prism(&self) -> Result<Arc<Prism>> {
        let (Key { namespace, name }, central) = (&self.secret.0, &self.config.prism_central);
        let credentials = credentials_in(self.secret.get().await?.as_deref(), namespace, name)?;
        let (trust, mut own) = (self.trust().await?, self.prism.lock());
        if let Some((_, prism)) = own.as_ref().filter(|(same, _)| *same == trust) {
            prism.set_credentials(credentials);
            return Ok(prism.clone());
        }
        let prism = Prism::new(&central.address, central.port.map_or(DEFAULT_PORT, Into::into), &trust, credentials)?;
        Ok(own.insert((trust, prism.into())).1.clone())
    }

    async fn trust(&self) -> Result<Trust> {
        let central = &self.config.prism_central;
        match (&central.additional_trust_bundle, &self.bundle) {
            _ if central.insecure => Ok(Trust::Anyone),
            (Some(Bundle::Given(trust)), _) => Ok(trust.clone()),
            (_, Some(watched)) => {
                let map = watched.get().await?.with_context(|| format!("there is no ConfigMap {}", watched.0))?;
                let text = map.data.as_ref().and_then(|data| Some(data.get(BUNDLE_KEY)?.as_bytes()));
                let pem = text.or(map.binary_data.as_ref().and_then(|data| Some(&data.get(BUNDLE_KEY)?.0[..])));
                let trust = pem.filter(|pem| !pem.trim_ascii().is_empty()).map_or(Ok(Trust::host()), Trust::bundle);
                trust.with_context(|| format!("ConfigMap {}, key {BUNDLE_KEY}", watched.0))
            }
            _ => Ok(Trust::host()),
        }
    }

    fn facts(&self, node: &Node, vm: &Vm, layout: &Layout) -> Result<NodeFacts> {
        let config = &self.config;
        let [region, zone] = layout.place(vm, &config.topology_discovery)?;
        let labels = [(label::INSTANCE_TYPE, INSTANCE_TYPE.to_owned()), (label::REGION, region), (label::ZONE, zone)];
        let given = labels.into_iter().filter(|(_, value)| !value.is_empty());
        // Upstream gives none, so an IPv6 address is published only where the kubelet asks for one.
        let wants_ipv6 = node.annotations().get(annotation::PROVIDED_NODE_IP).is_some_and(|list| list.contains(':'));
        let is_ignored = |address| config.ignored_node_ips.iter().any(|range| range.0.contains(address));
        let addresses = vm.addresses.iter().copied().filter(|one| (one.is_ipv4() || wants_ipv6) && !is_ignored(*one));
        Ok(NodeFacts {
            provider_id: vm.provider_id(),
            labels: given.map(|(key, value)| (key.to_owned(), value)).collect(),
            moving_labels: layout.moving_labels(vm, config.enable_custom_labeling),
            addresses: addresses.collect(),
            hostname: Some(vm.name.clone()).filter(|name| !name.is_empty()),
        })
    }
}

#[async_trait]
impl Instances for StandIn {
    fn scheme(&self) -> &str {
        crate::NAME
    }

    async fn refresh(&self, nodes: &[Arc<Node>], age: Duration) -> Result<()> {
        let (prism, config) = (self.prism().await?, &self.config);
        let is_known = |id: &String| matches!(self.inventory.find(id), Sighting::Found(_));
        let wanted = Vec::from_iter(nodes.iter().flat_map(|node| {
            let ids = ids_of(node);
            ids.iter().find(|id| is_known(id)).cloned().map_or(ids, |known| vec![known])
        }));
        let updated = self.inventory.update(&prism, &wanted, age).await;
        if !matches!(updated, Ok(false)) {
            self.is_layout_stale.store(true, Ordering::Relaxed);
        }
        let mut layout = self.view.lock().layout.clone();
        if self.is_layout_stale.load(Ordering::Relaxed) {
            layout = Layout::read(&prism, &config.topology_discovery, config.enable_custom_labeling).await?;
            self.is_layout_stale.store(false, Ordering::Relaxed);
        }
        let vms = wanted.into_iter().map(|id| (id.clone(), self.inventory.find(&id))).collect();
        *self.view.lock() = View { vms, layout };
        Ok(updated.map(drop)?)
    }

    fn find(&self, node: &Node) -> Presence {
        let (ids, view) = (ids_of(node), self.view.lock());
        let sightings = Vec::from_iter(ids.iter().map(|id| view.vms.get(id).cloned().unwrap_or(Sighting::Unknown)));
        let found = sightings.iter().find_map(|one| if let Sighting::Found(vm) = one { Some(vm) } else { None });
        match (found, ids.first()) {
            (Some(vm), _) => Presence::Found { is_shut_down: vm.is_off(), facts: self.facts(node, vm, &view.layout) },
            (_, None) => Presence::Unknown("the Node has no status.nodeInfo.systemUUID".to_owned()),
            _ if sightings.iter().all(|one| *one == Sighting::Gone) => Presence::Gone,
            (_, Some(id)) => Presence::Unknown(format!(
                "VM {id} has not been seen in Prism Central; the controller's log has any fault"
            )),
        }
    }
}

/// The guest's UUID, and that in the provider ID if it is another.
fn ids_of(node: &Node) -> Vec<String> {
    let of_guest = node.status.as_ref().and_then(|status| Some(status.node_info.as_ref()?.system_uuid.as_str()));
    let given = node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref()?.strip_prefix("nutanix://"));
    let is_uuid = |id: &&str| id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let mut ids = Vec::from_iter(of_guest.into_iter().chain(given).filter(is_uuid).map(str::to_lowercase));
    ids.dedup();
    ids
}
