//! What Slipway needs from an infrastructure, and what a cluster's controllers may use of it.
//!
//! Every operation can be repeated. Providers act on Machines, which live in the management API, and never on what a
//! tenant says about itself.

mod balancer;
mod catalogs;
mod class;
mod instances;
mod join;
mod rival;
mod scope;
mod sold_out;
mod volumes;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_api::names::label;
use slipway_api::provider::ProviderSpec;
use slipway_api::quantity::Resources;
use slipway_operator::{Queue, describe};

pub use balancer::{
    AddressRequest, Backend, Balancer, BalancerPort, Balancers, Ingress, KUBE_PROXY_HEALTH_PORT, Pooled, Protocol,
    ProxyProtocol,
};
pub use catalogs::CatalogSource;
pub use class::{ClassSource, Drift, ReadClass, fingerprint};
pub use instances::{Instances, NodeFacts, Presence};
pub use join::Join;
pub use scope::{Management, Scope};
pub use slipway_planner::{Labels, NodeLabels};
pub use sold_out::{OfferingKey, SoldOut};
pub use volumes::Volumes;

pub const USUAL_TIME_TO_REGISTER: Duration = Duration::from_mins(15);

#[async_trait]
pub trait Provider: Send + Sync {
    /// The name of its Provider object.
    fn name(&self) -> &str;

    /// The kinds by which a pool selects this provider: today's, and then any older ones.
    fn node_classes(&self) -> &[CustomResourceDefinition];

    /// Whether its nodes only pretend. They need no kubelet, no credentials and no network.
    fn is_simulated(&self) -> bool {
        false
    }

    /// Whether its machines are in their control plane's own network. All others need a site address.
    fn is_on_host(&self) -> bool {
        false
    }

    /// Whether the pods of its machines reach each other with no overlay. Unlike [`Self::routes`], the answer does not
    /// change during an outage.
    fn has_routes(&self, _spec: &ProviderSpec) -> bool {
        self.routes().is_some()
    }

    /// Where all clusters share its routes: the ranges of which each gets a part for its pods.
    fn pod_ranges(&self, _spec: &ProviderSpec) -> Vec<Ipv4Net> {
        Vec::new()
    }

    /// Whether its machines can become nodes of a cluster that Slipway does not host.
    fn serves_attached(&self) -> bool {
        false
    }

    /// Whether it takes over machines that another autoscaler has launched, and leaves its own to one on detaching.
    fn adopts(&self) -> bool {
        false
    }

    /// Whether machines that Slipway has not launched have provider IDs that start with its name too.
    fn shares_its_scheme(&self) -> bool {
        false
    }

    /// How long one of its machines may take from its claim to its Node.
    fn time_to_register(&self) -> Duration {
        USUAL_TIME_TO_REGISTER
    }

    /// What its Provider object starts with.
    fn default_spec(&self) -> ProviderSpec;

    /// Takes on its Provider object's spec. `docker_config` is from the Secret that the spec names.
    fn configure(&self, spec: &ProviderSpec, docker_config: Result<Option<Vec<u8>>>) -> Result<()>;

    /// Takes on the catalogues that the spec names. It is first called before anything asks for offerings.
    fn load_catalogs(&self, sources: &[CatalogSource]) -> Result<()> {
        ensure!(sources.is_empty(), "spec.catalogs has no effect on Provider {}", self.name());
        Ok(())
    }

    /// Whether it can launch machines at all, and if not, the remedy.
    fn availability(&self) -> Finding;

    /// The most that it gives to all clusters together, unless its Provider object says otherwise.
    fn limits(&self) -> Resources;

    /// What can be bought with the spec of one of its node classes. A provider with a long list returns the same `Arc`
    /// until the list changes, and callers keep what they derive from it for as long.
    fn offerings(&self, node_class: Option<&serde_json::Value>) -> Result<Arc<[Offering]>>;

    /// What of a node class's spec goes into its machines. When that changes, they have drifted.
    fn drift_basis(&self, node_class: serde_json::Value) -> serde_json::Value {
        node_class
    }

    /// What a tenant's class comes to at present, or why it cannot be used. It does not wait.
    fn read_class(&self, source: &ClassSource) -> Result<ReadClass, Finding> {
        let invalid = |error: anyhow::Error| Finding::no("NodeClassInvalid", describe(&error));
        Ok(ReadClass {
            offerings: self.offerings(source.spec).map_err(invalid)?,
            hash: fingerprint(self.drift_basis(source.spec.cloned().unwrap_or_default())),
            spec: source.spec.cloned().map(Arc::new),
            counts: Vec::new(),
            drift: None,
        })
    }

    /// The offering that a Machine asks for.
    fn offering(&self, machine: &Machine) -> Result<Option<Offering>> {
        Ok(self.offerings(machine.spec.node_class.as_ref())?.iter().find(|one| one.is_for(machine)).cloned())
    }

    /// Makes the machine exist and run. One that already exists keeps the identity that it joined with.
    /// The error is a [`SoldOut`] when another offering might do better, and may be [`Underway`]. Simulated machines,
    /// and those of attached clusters, get no `join`.
    async fn launch(&self, machine: &Machine, join: Option<&Join>) -> Result<Instance>;

    /// `None` only when the machine is certainly gone; any doubt is an error.
    async fn instance(&self, machine: &Machine) -> Result<Option<Instance>>;

    /// What it does inside each running cluster, if anything. Runs until it is dropped.
    async fn accompany(&self, _scope: Arc<Scope>) {}

    /// What it does for all clusters together, if anything. It pokes a Machine in `machines` when it has news of it.
    /// Runs until it is dropped.
    async fn tend(&self, _management: &Management, _machines: &Queue) {}

    /// Succeeds once the machine is gone. The error may be [`Underway`].
    async fn terminate(&self, machine: &Machine) -> Result<()>;

    /// The names of the machines that it holds, unless it finds those without a Machine by itself.
    async fn machines(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Terminates one of those whose Machine is gone.
    async fn terminate_stray(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Gives a cluster's nodes what they need from around them, or repairs it. `ranges` are those of its pods and
    /// Services.
    async fn connect(&self, _cluster_id: &str, _ranges: &[Ipv4Net]) -> Result<Finding> {
        Ok(Finding::yes("Connected"))
    }

    /// Undoes [`Self::connect`], for a cluster that falls asleep.
    async fn disconnect(&self, _cluster_id: &str) -> Result<()> {
        Ok(())
    }

    /// Removes what is left of a cluster that has no machines any more, apart from its data.
    async fn release(&self, _cluster_id: &str) -> Result<()> {
        Ok(())
    }

    /// Deletes a released cluster's data.
    async fn erase(&self, _cluster_id: &str) -> Result<()> {
        Ok(())
    }

    fn routes(&self) -> Option<&dyn Routes> {
        None
    }

    /// `None`: its clusters get theirs from the AddressPools.
    fn balancers(&self) -> Option<&dyn Balancers> {
        None
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
        None
    }
}

/// Not a failure: the provider has taken the request, and will poke the Machine.
#[derive(Debug, thiserror::Error)]
#[error("waiting for the provider")]
pub struct Underway;

/// One way to buy a machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Offering {
    /// What its Node would be labelled with: at least type, zone, capacity type, architecture and system.
    pub labels: NodeLabels,
    /// Shared by the offerings of one type.
    pub capacity: Arc<Resources>,
    pub allocatable: Arc<Resources>,
    pub price_per_hour: f64,
}

impl Offering {
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).unwrap_or_default()
    }

    pub fn is_for(&self, machine: &Machine) -> bool {
        let spec = &machine.spec;
        [label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE].map(|key| self.label(key))
            == [&spec.instance_type, &spec.zone, &spec.capacity_type]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub provider_id: String,
    /// Where that is not the Machine's name.
    pub node_name: Option<String>,
    pub image_id: Option<String>,
    pub addresses: Vec<IpAddr>,
    /// It exists, and is switched off.
    pub is_shut_down: bool,
    /// What is wrong with it, as far as the provider can tell.
    pub fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub range: Ipv4Net,
    pub via: Ipv4Addr,
}

/// The routes from one cluster's pod ranges to its nodes.
#[async_trait]
pub trait Routes: Send + Sync {
    async fn list(&self, cluster_id: &str) -> Result<Vec<Route>>;
    async fn create(&self, cluster_id: &str, route: Route) -> Result<()>;
    async fn delete(&self, cluster_id: &str, route: Route) -> Result<()>;
}
