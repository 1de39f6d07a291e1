//! Provider `nutanix`: VMs from one Prism Central. Beside it, what stands in for Nutanix's own cloud controller.
//!
//! Nothing that a Machine's controller calls waits for Prism. Changes are errands, and questions are answered from one
//! inventory. It keeps no records: a VM's name, description and request id all follow from its Machine.

mod blueprint;
mod class;
mod connection;
mod errands;
mod lifecycle;
mod mark;
pub mod stand_in;
mod upkeep;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_api::nutanix::NutanixNodeClass;
use slipway_api::provider::{Images, ProviderSpec};
use slipway_api::quantity::Resources;
use slipway_nutanix::Sighting;
use slipway_operator::Queue;
use slipway_provider::{ClassSource, Instance, Join, Management, Offering, Provider, ReadClass, Scope, Underway};

use crate::blueprint::Blueprint;
pub use crate::class::Survey;
use crate::connection::Connection;
pub use crate::connection::survey_once;
use crate::errands::Errands;

pub const NAME: &str = "nutanix";

pub struct Nutanix {
    node_class: CustomResourceDefinition,
    connection: Connection,
    /// Set once the Machine controller runs.
    machines: OnceLock<Queue>,
    /// Each ends with its VM's id.
    launches: Errands<String>,
    terminations: Errands<()>,
}

impl Default for Nutanix {
    fn default() -> Self {
        Self {
            node_class: NutanixNodeClass::crd(),
            connection: Connection::default(),
            machines: OnceLock::new(),
            launches: Errands::default(),
            terminations: Errands::default(),
        }
    }
}

impl Nutanix {
    /// What is not known at present stays as the Machine has it. `None` if the VM is gone.
    fn describe(&self, machine: &Machine, id: &str) -> Result<Option<Instance>> {
        let blueprint = Blueprint::of(machine)?;
        let mut instance = Instance {
            provider_id: format!("{NAME}://{id}"),
            image_id: Some(blueprint.image.clone()),
            addresses: machine.addresses().to_vec(),
            is_shut_down: machine.is_shut_down(),
            ..Instance::default()
        };
        let Ok(link) = self.connection.link() else { return Ok(Some(instance)) };
        match link.inventory.find(id) {
            Sighting::Found(vm) => {
                instance.is_shut_down = vm.is_off();
                // Pods and Services are IPv4, and the first address is the one that they use.
                let mut own = vm.addresses.clone();
                own.retain(|address| address.is_ipv4() && !link.ignored.iter().any(|range| range.contains(*address)));
                own.sort_by_key(|address| {
                    instance.addresses.iter().position(|known| known == address).unwrap_or(usize::MAX)
                });
                if !own.is_empty() {
                    instance.addresses = own;
                }
            }
            Sighting::Gone => match link.check_home(blueprint.zone_of(machine)?) {
                Ok(()) => return Ok(None),
                Err(fault) => instance.fault = Some(fault.to_string()),
            },
            Sighting::Unknown => {}
        }
        Ok(Some(instance))
    }
}

#[async_trait]
impl Provider for Nutanix {
    fn name(&self) -> &str {
        NAME
    }

    fn node_classes(&self) -> &[CustomResourceDefinition] {
        std::slice::from_ref(&self.node_class)
    }

    fn shares_its_scheme(&self) -> bool {
        true
    }

    fn default_spec(&self) -> ProviderSpec {
        ProviderSpec::default()
    }

    fn configure(&self, spec: &ProviderSpec, _: Result<Option<Vec<u8>>>) -> Result<()> {
        self.connection.configure(spec.nutanix.clone())?;
        ensure!(spec.images == Images::default(), "spec.images has no effect, because VMs pull by themselves");
        Ok(())
    }

    fn availability(&self) -> Finding {
        self.connection.survey().map_or_else(|fault| fault, |_| Finding::yes("Available"))
    }

    fn limits(&self) -> Resources {
        Resources::default()
    }

    fn offerings(&self, node_class: Option<&Value>) -> Result<Arc<[Offering]>> {
        Blueprint::read(node_class)?.offerings()
    }

    fn read_class(&self, source: &ClassSource) -> Result<ReadClass, Finding> {
        let read = self.connection.survey()?.read_class(source.spec.unwrap_or(&Value::Null));
        // What it names may have been made since the survey.
        read.inspect_err(|_| self.connection.hasten_survey())
    }

    async fn launch(&self, machine: &Machine, join: Option<&Join>) -> Result<Instance> {
        let id = match vm_id(machine) {
            Some(id) => id.to_owned(),
            None => match self.launches.outcome(&machine.name_any()) {
                Some(outcome) => outcome?,
                None => {
                    let link = self.connection.link()?;
                    let order =
                        lifecycle::Order::of(&link, machine, join.context("its cluster is not hosted")?).await?;
                    self.launches.start(machine, self.machines.get(), |failures| order.fill(link, failures));
                    return Err(Underway.into());
                }
            },
        };
        self.describe(machine, &id)?.context("its VM is gone")
    }

    async fn instance(&self, machine: &Machine) -> Result<Option<Instance>> {
        self.describe(machine, vm_id(machine).context("it has not been launched")?)
    }

    async fn accompany(&self, scope: Arc<Scope>) {
        self.connection.on_new_survey(|| scope.rouse()).await;
    }

    async fn tend(&self, management: &Management, machines: &Queue) {
        self.machines.get_or_init(|| machines.clone());
        tokio::join!(
            self.connection.keep(&management.client),
            self.connection.keep_surveyed(),
            upkeep::run(self, management, machines)
        );
    }

    async fn terminate(&self, machine: &Machine) -> Result<()> {
        let name = machine.name_any();
        ensure!(!self.launches.is_running(&name), Underway);
        if machine.capacity().is_none() && !machine.is_sold_out() {
            // It was never admitted, so nothing was asked of Prism.
            return Ok(());
        }
        if let Some(outcome) = self.terminations.outcome(&name) {
            return outcome;
        }
        let link = self.connection.link()?;
        link.check_home(Blueprint::of(machine)?.zone_of(machine)?)?;
        self.terminations.start(machine, self.machines.get(), |_| lifecycle::remove(link, machine.clone()));
        Err(Underway.into())
    }

    /// A Prism that is down holds up only the clusters that have used it. What is missed here, upkeep removes.
    async fn release(&self, cluster_id: &str) -> Result<()> {
        match self.connection.link() {
            Ok(link) => lifecycle::remove_category(&link, cluster_id).await,
            Err(_) => Ok(()),
        }
    }
}

fn vm_id(machine: &Machine) -> Option<&str> {
    machine.provider_id()?.strip_prefix("nutanix://")
}
