//! Provider `simulated`: Nodes without kubelets, from any catalogue.
//!
//! It keeps no state of its own. A simulated machine is its Machine, so a restart can neither lose nor double one.

mod class;
mod kubelets;
mod node;
mod pods;
mod shelf;

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_api::provider::{Images, ProviderSpec};
use slipway_api::quantity::{NODES, Resources};
use slipway_provider::{CatalogSource, Instance, Join, Offering, Provider, Scope, SoldOut};

use crate::class::Class;
use crate::shelf::Shelf;

pub const NAME: &str = "simulated";
/// A simulated node costs the host its objects and its heartbeat, whatever its size.
const MOST_NODES: i64 = 2000;

pub struct Simulated {
    node_class: CustomResourceDefinition,
    shelf: Mutex<Shelf>,
}

impl Default for Simulated {
    fn default() -> Self {
        Self { node_class: slipway_api::simulated::node_class_crd(), shelf: Mutex::default() }
    }
}

#[async_trait]
impl Provider for Simulated {
    fn name(&self) -> &str {
        NAME
    }

    fn node_classes(&self) -> &[CustomResourceDefinition] {
        std::slice::from_ref(&self.node_class)
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn serves_attached(&self) -> bool {
        true
    }

    /// No default NodePool: its nodes would swallow pods that were meant to run.
    fn default_spec(&self) -> ProviderSpec {
        ProviderSpec::default()
    }

    fn configure(&self, spec: &ProviderSpec, _: Result<Option<Vec<u8>>>) -> Result<()> {
        ensure!(spec.images == Images::default(), "spec.images has no effect, because simulated nodes pull nothing");
        Ok(())
    }

    fn load_catalogs(&self, sources: &[CatalogSource]) -> Result<()> {
        self.shelf.lock().load(sources)
    }

    fn availability(&self) -> Finding {
        Finding::yes("Available")
    }

    fn limits(&self) -> Resources {
        [(NODES, MOST_NODES)].into()
    }

    fn offerings(&self, node_class: Option<&Value>) -> Result<Arc<[Offering]>> {
        let class = Class::read(node_class)?;
        Ok(self.shelf.lock().listing(&class)?.offerings.clone())
    }

    fn drift_basis(&self, mut node_class: Value) -> Value {
        if let Some(fields) = node_class.as_object_mut() {
            fields.retain(|field, _| !["bootDelay", "soldOut", "keepStartupTaints"].contains(&field.as_str()));
        }
        node_class
    }

    fn offering(&self, machine: &Machine) -> Result<Option<Offering>> {
        let class = Class::of(machine)?;
        Ok(self.shelf.lock().listing(&class)?.find(machine).cloned())
    }

    async fn launch(&self, machine: &Machine, _: Option<&Join>) -> Result<Instance> {
        ensure!(!Class::of(machine)?.spec.sold_out.iter().any(|filter| filter.matches(&machine.spec)), SoldOut::ForAll);
        Ok(instance_of(machine))
    }

    async fn instance(&self, machine: &Machine) -> Result<Option<Instance>> {
        Ok(Some(instance_of(machine)))
    }

    async fn accompany(&self, scope: Arc<Scope>) {
        kubelets::run(scope).await;
    }

    async fn terminate(&self, _: &Machine) -> Result<()> {
        Ok(())
    }

    async fn connect(&self, _: &str, _: &[Ipv4Net]) -> Result<Finding> {
        Ok(Finding::yes("Simulated"))
    }
}

/// It has no address, so that no traffic is ever sent to it.
fn instance_of(machine: &Machine) -> Instance {
    Instance { provider_id: provider_id(&machine.spec.cluster_id, &machine.name_any()), ..Instance::default() }
}

fn provider_id(cluster_id: &str, machine: &str) -> String {
    format!("{NAME}://{cluster_id}/{machine}")
}
