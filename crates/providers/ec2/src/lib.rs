//! Provider `ec2`: machines from one account and region, for every generation of Karpenter's node classes.
//!
//! Nothing that a Machine's controller calls waits for AWS. Launches and terminations are gathered into batches, and
//! questions are answered from one inventory. Whatever is about to be made is first written to the `records`.

mod account;
mod adoption;
mod balancers;
mod class;
mod gather;
mod interruptions;
mod inventory;
mod launch;
mod listings;
mod records;
mod routes;
mod sweep;
mod tags;
mod terminate;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_api::names::{SYSTEM_NAMESPACE, annotation};
use slipway_api::provider::{Images, ProviderSpec};
use slipway_api::quantity::Resources;
use slipway_operator::{Key, Queue};
use slipway_provider::{
    Balancers, CatalogSource, ClassSource, Instance, Join, Management, Offering, Provider, ReadClass, Routes, Scope,
    Underway,
};

pub use crate::account::connect_once;
use crate::account::{Account, Link};
use crate::class::{Blueprint, Classes};
use crate::inventory::{Inventory, Sighting};
use crate::launch::Launches;
use crate::listings::Listings;
use crate::records::{Records, Tenancy};
use crate::routes::PodRoutes;
use crate::terminate::Terminations;

pub const NAME: &str = "ec2";

pub struct Ec2 {
    node_classes: [CustomResourceDefinition; 2],
    account: Account,
    /// Set once the management API is known.
    records: OnceLock<Records>,
    classes: Classes,
    listings: Listings,
    inventory: Arc<Inventory>,
    launches: Launches,
    terminations: Terminations,
    routes: PodRoutes,
}

impl Default for Ec2 {
    fn default() -> Self {
        Self {
            node_classes: [slipway_api::ec2::node_class_crd(), slipway_api::ec2::node_template_crd()],
            account: Account::default(),
            records: OnceLock::new(),
            classes: Classes::default(),
            listings: Listings::default(),
            inventory: Arc::default(),
            launches: Launches::default(),
            terminations: Terminations::default(),
            routes: PodRoutes::default(),
        }
    }
}

impl Ec2 {
    async fn records(&self) -> Result<&Records> {
        let records = self.records.get().context("Provider ec2 is starting")?;
        records.fresh().await.map(|()| records)
    }

    /// The connection, unless the cluster's things are in another account or region, where they would all seem gone.
    async fn link_for(&self, cluster_id: &str) -> Result<Arc<Link>> {
        let link = self.account.link()?;
        if let Some(tenancy) = self.records().await?.tenancy(cluster_id)? {
            let (account, region) = (&tenancy.account, &tenancy.region);
            ensure!(
                (account, region) == (&link.account, &link.settings.region),
                "the cluster has used account {account} in {region}; point Provider ec2 there again"
            );
        }
        Ok(link)
    }

    /// The same, for a caller that is about to launch or take over this machine.
    async fn begin_work_for(&self, machine: &Machine) -> Result<Arc<Link>> {
        let link = self.link_for(&machine.spec.cluster_id).await?;
        let note = |tenancy: &mut Tenancy, _: &Records| {
            tenancy.is_attached = attached_to(machine).is_some();
            Ok(())
        };
        self.records().await?.change_tenancy(&machine.spec.cluster_id, &link, note).await.map(|()| link)
    }

    fn describe_instance(&self, machine: &Machine, id: &str) -> Instance {
        let (known, status) = (self.inventory.get(id), machine.status.as_ref());
        let address = known.as_ref().and_then(|known| known.private_address).map(IpAddr::V4);
        let of_spec = || format!("aws:///{}/{id}", machine.spec.zone);
        Instance {
            provider_id: machine.spec.adopts.clone().unwrap_or_else(of_spec),
            // An EKS node's name is its image's choice, and is learnt from its provider ID.
            node_name: attached_to(machine).is_none().then(|| id.to_owned()),
            is_shut_down: known.as_deref().map_or(machine.is_shut_down(), inventory::is_stopped),
            image_id: known.map(|known| known.image_id.clone()).or_else(|| status?.image_id.clone()),
            addresses: address.map_or_else(|| machine.addresses().to_vec(), |address| vec![address]),
            fault: None,
        }
    }
}

#[async_trait]
impl Provider for Ec2 {
    fn name(&self) -> &str {
        NAME
    }

    fn node_classes(&self) -> &[CustomResourceDefinition] {
        &self.node_classes
    }

    fn has_routes(&self, spec: &ProviderSpec) -> bool {
        spec.ec2.as_ref().is_none_or(|settings| !settings.route_tables.is_empty())
    }

    fn pod_ranges(&self, spec: &ProviderSpec) -> Vec<Ipv4Net> {
        let routed = spec.ec2.as_ref().filter(|settings| !settings.route_tables.is_empty());
        routed.map(|settings| settings.allow.pod_ranges.clone()).unwrap_or_default()
    }

    fn serves_attached(&self) -> bool {
        true
    }

    fn adopts(&self) -> bool {
        true
    }

    fn default_spec(&self) -> ProviderSpec {
        ProviderSpec::default()
    }

    fn configure(&self, spec: &ProviderSpec, _: Result<Option<Vec<u8>>>) -> Result<()> {
        self.account.configure(spec.ec2.clone());
        ensure!(spec.images == Images::default(), "spec.images has no effect, because EC2's nodes pull by themselves");
        Ok(())
    }

    fn load_catalogs(&self, sources: &[CatalogSource]) -> Result<()> {
        self.account.load_prices(sources)
    }

    fn availability(&self) -> Finding {
        self.account.catalog().map_or_else(|fault| fault, |_| Finding::yes("Available"))
    }

    fn limits(&self) -> Resources {
        Resources::default()
    }

    fn offerings(&self, node_class: Option<&Value>) -> Result<Arc<[Offering]>> {
        let (catalog, link) = (self.account.catalog().map_err(account::failure)?, self.account.link()?);
        self.listings.of(&catalog, &link.settings.region, node_class.map(Blueprint::read).transpose()?.as_ref())
    }

    fn read_class(&self, source: &ClassSource) -> Result<ReadClass, Finding> {
        class::read(self, source)
    }

    fn offering(&self, machine: &Machine) -> Result<Option<Offering>> {
        let offerings = self.offerings(machine.spec.node_class.as_ref())?;
        Ok(listings::find(&offerings, machine).cloned())
    }

    async fn launch(&self, machine: &Machine, join: Option<&Join>) -> Result<Instance> {
        let id = match (machine.provider_id(), &machine.spec.adopts) {
            (Some(provider_id), _) => instance_id(provider_id).to_owned(),
            (None, Some(provider_id)) => adoption::confirm(self, machine, instance_id(provider_id)).await?,
            (None, None) => launch::request(self, machine, join).await?,
        };
        let fault = self.link_for(&machine.spec.cluster_id).await.err().filter(|_| self.account.link().is_ok());
        Ok(Instance { fault: fault.map(|error| error.to_string()), ..self.describe_instance(machine, &id) })
    }

    async fn instance(&self, machine: &Machine) -> Result<Option<Instance>> {
        let id = instance_id(machine.provider_id().context("it has not been launched")?);
        let is_gone = self.link_for(&machine.spec.cluster_id).await.is_ok()
            && self.inventory.sighting(id, !machine.addresses().is_empty()) == Sighting::Gone;
        Ok((!is_gone).then(|| self.describe_instance(machine, id)))
    }

    async fn accompany(&self, scope: Arc<Scope>) {
        tokio::join!(class::keep(self, scope.clone()), interruptions::of_attached(self, scope));
    }

    async fn tend(&self, management: &Management, machines: &Queue) {
        self.records.get_or_init(|| Records::watch(&management.client));
        let poke = &|name: &str| machines.poke(Key::new(SYSTEM_NAMESPACE, name));
        tokio::join!(
            self.account.keep_connected(management),
            self.account.keep_catalog(),
            inventory::keep(self, management, poke),
            launch::run(self, poke),
            terminate::run(self, poke),
            sweep::run(self, management),
            interruptions::of_hosted(self, management),
        );
    }

    async fn terminate(&self, machine: &Machine) -> Result<()> {
        let launched = match machine.provider_id() {
            Some(provider_id) => Some(instance_id(provider_id).to_owned()),
            None => self.launches.withdraw(&machine.name_any())?,
        };
        let Some(id) = launched else { return Ok(()) };
        self.link_for(&machine.spec.cluster_id).await?;
        match self.inventory.sighting(&id, !machine.addresses().is_empty()) {
            Sighting::Gone => Ok(()),
            _ => self.terminations.request(&id, Some(machine.name_any())).and(Err(Underway.into())),
        }
    }

    async fn connect(&self, cluster_id: &str, ranges: &[Ipv4Net]) -> Result<Finding> {
        routes::connect(self, cluster_id, *ranges.first().context("the cluster has no pod range")?).await
    }

    async fn release(&self, cluster_id: &str) -> Result<()> {
        sweep::release(self, cluster_id).await
    }

    fn routes(&self) -> Option<&dyn Routes> {
        self.account.link().is_ok_and(|link| !link.settings.route_tables.is_empty()).then_some(self)
    }

    fn balancers(&self) -> Option<&dyn Balancers> {
        self.account.may_have_balancers().then_some(self)
    }
}

/// Asks for a Machine to be looked at, by its name.
type Poke<'a> = &'a (dyn Fn(&str) + Sync);

fn instance_id(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

/// The attached Cluster that it belongs to, as `namespace/name`.
fn attached_to(machine: &Machine) -> Option<&str> {
    machine.annotations().get(annotation::ATTACHED_TO).map(String::as_str)
}

fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(|digits| digits.len() <= 32 && digits.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// This provider's Machines that have an instance, by its id. What a tenant only claims is not among them.
fn machines_by_instance(management: &Management) -> HashMap<String, Arc<Machine>> {
    let own = management.machines.select(|machine| machine.spec.provider == NAME).into_iter();
    own.filter_map(|one| Some((instance_id(one.provider_id()?).to_owned(), one))).collect()
}
