//! The management API, whole and as the controllers of one cluster see it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::cluster::Mode;
use slipway_api::condition::Finding;
use slipway_api::karpenter::NodeClassRef;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::quantity::Resources;
use slipway_api::{Cluster, Machine};
use slipway_operator::{Cache, Key, Queue, Selection, Tenant, Wake};

use crate::sold_out::Shortages;
use crate::{Offering, OfferingKey, Pooled, Provider, SoldOut, rival};

pub struct Management {
    pub client: Client,
    /// Grouped by id.
    pub clusters: Cache<Cluster>,
    /// Only those in Slipway's own namespace: a Machine anywhere else means nothing.
    pub machines: Cache<Machine>,
    pub provider_objects: Cache<slipway_api::Provider>,
    pub providers: Vec<Arc<dyn Provider>>,
    pub pooled: Pooled,
    shortages: Shortages,
}

impl Management {
    pub fn new(client: &Client, clusters: Cache<Cluster>, providers: Vec<Arc<dyn Provider>>, pooled: Pooled) -> Self {
        let by_cluster =
            Selection { group: |machine: &Machine| Some(&machine.spec.cluster_id), ..Selection::default() };
        Self {
            client: client.clone(),
            clusters,
            machines: Cache::within(client, SYSTEM_NAMESPACE, by_cluster),
            provider_objects: Cache::all(client),
            providers,
            pooled,
            shortages: Shortages::default(),
        }
    }

    pub async fn fresh(&self) -> Result<()> {
        self.clusters.fresh().await?;
        self.machines.fresh().await?;
        self.pooled.objects.fresh().await?;
        self.provider_objects.fresh().await
    }

    pub fn provider(&self, name: &str) -> Result<&dyn Provider> {
        let found = self.providers.iter().find(|provider| provider.name() == name);
        found.map(Arc::as_ref).with_context(|| format!("there is no provider {name:?}"))
    }

    /// The provider that has this kind of node class.
    pub fn provider_of(&self, class: &NodeClassRef) -> Option<&dyn Provider> {
        self.providers.iter().map(Arc::as_ref).find(|provider| {
            provider.node_classes().iter().any(|crd| crd.spec.group == class.group && crd.spec.names.kind == class.kind)
        })
    }

    pub fn machines_of(&self, cluster_id: &str) -> Vec<Arc<Machine>> {
        self.machines.group(cluster_id)
    }

    pub fn is_simulated(&self, machine: &Machine) -> bool {
        self.provider(&machine.spec.provider).is_ok_and(Provider::is_simulated)
    }

    /// The ranges from which providers hand out pod ranges: to this cluster, or to any.
    pub fn pod_ranges(&self, cluster: Option<&Cluster>) -> Vec<Ipv4Net> {
        let usable = self.providers.iter().filter(|one| cluster.is_none_or(|cluster| cluster.may_use(one.name())));
        let ranges =
            usable.filter_map(|one| Some(one.pod_ranges(&self.provider_objects.get(&Key::global(one.name()))?.spec)));
        ranges.flatten().collect()
    }

    /// The offering that a Machine asks for, if its provider has it.
    pub fn offering_of(&self, machine: &Machine) -> Result<Offering> {
        let found = self.provider(&machine.spec.provider)?.offering(machine)?;
        found.with_context(|| {
            format!("Provider {} does not offer {}", machine.spec.provider, machine.spec.instance_type)
        })
    }

    /// What any cluster has lately found sold out. It is the same `Arc` until that changes.
    /// A cluster plans with [`Scope::sold_out`], which leaves out what other tenants have only simulated.
    pub fn sold_out(&self, provider: &str) -> Arc<BTreeSet<OfferingKey>> {
        self.shortages.of(provider, None)
    }

    pub fn record_sold_out(&self, machine: &Machine, extent: SoldOut) {
        self.shortages.record(&machine.spec, extent);
    }

    /// The limits on all of a provider's machines, or why this cluster can have none of them.
    pub fn grant(&self, cluster: &Cluster, provider: &dyn Provider) -> Result<Resources, Finding> {
        let name = provider.name();
        if let Some(refusal) = cluster.refusal_of(name) {
            return Err(Finding::no("ProviderNotAllowed", refusal));
        }
        if cluster.spec.is_attached() && !provider.serves_attached() {
            let message = format!("Provider {name} cannot serve an attached cluster; its nodes join only hosted ones");
            return Err(Finding::no("NotHosted", message));
        }
        let Some(object) = self.provider_objects.get(&Key::global(name)) else {
            return Err(Finding::no("ProviderNotFound", format!("Provider {name} has been deleted")));
        };
        let availability = provider.availability();
        if availability.holds { Ok(object.limits_over(provider.limits())) } else { Err(availability) }
    }
}

/// One running cluster.
pub struct Scope {
    pub id: String,
    pub key: Key,
    pub tenant: Arc<Tenant>,
    pub management: Arc<Management>,
    /// The providers whose default NodePool this process has given the cluster.
    pub seeded: Mutex<BTreeSet<String>>,
    findings: Mutex<BTreeMap<&'static str, Finding>>,
    cluster_queue: Queue,
    /// Why Karpenter may be at work here. Only attached clusters look.
    rival: Mutex<Option<Finding>>,
    /// The controllers to wake for a change that no cache announces.
    sleepers: Mutex<Vec<Box<dyn Fn() + Send + Sync>>>,
}

impl Scope {
    /// The Cluster is poked in `cluster_queue` when a finding changes.
    pub fn new(id: String, key: Key, tenant: Arc<Tenant>, management: Arc<Management>, cluster_queue: Queue) -> Self {
        Self {
            id,
            key,
            tenant,
            management,
            seeded: Mutex::default(),
            findings: Mutex::default(),
            cluster_queue,
            rival: Mutex::new(Some(rival::not_yet_read())),
            sleepers: Mutex::default(),
        }
    }

    /// Follows what changes with time alone: Karpenter's lease, and sold-out offerings. Runs until it is dropped.
    pub async fn keep_watch(self: Arc<Self>) {
        let lease = async {
            match self.cluster() {
                Ok(cluster) if !cluster.spec.is_attached() => {}
                _ => rival::watch(self.clone()).await,
            }
        };
        tokio::join!(lease, self.management.shortages.on_change(|| self.rouse()));
    }

    /// Whether the autoscaler may write to the cluster now, and if not, why. [`Self::wake`] covers every change of it.
    pub fn may_scale(&self) -> Result<(), Finding> {
        let cluster = self.cluster().map_err(|gone| Finding::no("Gone", gone.to_string()))?;
        match cluster.spec.autoscaler_mode() {
            _ if cluster.metadata.deletion_timestamp.is_some() => {
                Err(Finding::no("Gone", "the Cluster is being deleted"))
            }
            Mode::Off => Err(Finding::no("Off", "spec.controllers.autoscaler is Off")),
            Mode::Observe => Err(Finding::no(
                "Observing",
                "the autoscaler changes nothing until spec.controllers.autoscaler is Active",
            )),
            Mode::Active if cluster.spec.is_attached() => self.rival().map_or(Ok(()), Err),
            Mode::Active => Ok(()),
        }
    }

    /// Why Karpenter may be at work in this attached cluster.
    pub fn rival(&self) -> Option<Finding> {
        self.rival.lock().clone()
    }

    pub(crate) fn set_rival(&self, rival: Option<Finding>) {
        if std::mem::replace(&mut *self.rival.lock(), rival.clone()) != rival {
            self.rouse();
        }
    }

    /// What this cluster should not ask a provider for at present.
    pub fn sold_out(&self, provider: &str) -> Arc<BTreeSet<OfferingKey>> {
        let (own, shared) =
            (self.management.shortages.of(provider, Some(&self.id)), self.management.sold_out(provider));
        match self.management.provider(provider) {
            Ok(known) if known.is_simulated() => own,
            _ if own.is_subset(&shared) => shared,
            _ => Arc::new(&*own | &*shared),
        }
    }

    pub fn cluster(&self) -> Result<Arc<Cluster>> {
        let cluster = self.management.clusters.get(&self.key).filter(|cluster| cluster.id() == Some(&self.id));
        cluster.with_context(|| format!("Cluster {} is gone", self.key))
    }

    pub fn machines(&self) -> Vec<Arc<Machine>> {
        self.management.machines_of(&self.id)
    }

    /// The Machine of this name, if it is this cluster's.
    pub fn machine(&self, name: &str) -> Option<Arc<Machine>> {
        let machine = self.management.machines.get(&Key::new(SYSTEM_NAMESPACE, name));
        machine.filter(|machine| machine.spec.cluster_id == self.id)
    }

    /// Finds the Machine behind a Node by the Node's name, among this cluster's. Its other claims count for nothing.
    pub fn machine_finder(&self) -> impl Fn(&Node) -> Option<Arc<Machine>> + Send + use<> {
        let named = self.machines().into_iter().map(|machine| (machine.node_name().to_owned(), machine));
        let by_node: HashMap<String, Arc<Machine>> = named.collect();
        move |node| by_node.get(&node.name_any()).cloned()
    }

    /// Wakes a controller when the Cluster, one of its Machines, [`Self::may_scale`] or what is sold out changes.
    pub fn wake(&self) -> Wake {
        let id = self.id.clone();
        self.wake_on_cluster().on_some(&self.management.machines, move |machine| machine.spec.cluster_id == id)
    }

    /// The same, without the Machines.
    pub fn wake_on_cluster(&self) -> Wake {
        let key = self.key.clone();
        let wake = Wake::default().on_some(&self.management.clusters, move |cluster| Key::of(cluster) == key);
        self.sleepers.lock().push(Box::new(wake.trigger()));
        wake
    }

    /// Wakes its controllers for a change that no cache announces.
    pub fn rouse(&self) {
        self.sleepers.lock().iter().for_each(|wake| wake());
    }

    /// Sets a condition of the Cluster.
    pub fn report(&self, condition: &'static str, finding: Finding) {
        if self.findings.lock().insert(condition, finding.clone()) != Some(finding) {
            self.refresh();
        }
    }

    /// Has the Cluster's status written anew.
    pub fn refresh(&self) {
        self.cluster_queue.poke(self.key.clone());
    }

    pub fn finding(&self, condition: &str) -> Option<Finding> {
        self.findings.lock().get(condition).cloned()
    }
}
