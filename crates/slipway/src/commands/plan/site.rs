//! What the management API knows about one of Slipway's clusters: its providers, and their limits and its own.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use slipway_api::karpenter::NodeClassRef;
use slipway_api::machine::usage;
use slipway_api::metal::{self, MetalNodeClass};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::nutanix::NutanixNodeClass;
use slipway_api::simulated::SimulatedNodeClass;
use slipway_api::{Cluster, LocalNodeClass, Machine, Provider};
use slipway_autoscaler::{Class, Inventory, Limit};
use slipway_host::Capacity;
use slipway_operator::{Key, describe};
use slipway_provider::{CatalogSource, Provider as _};
use slipway_provider_local as local;
use slipway_provider_metal::Rack;
use slipway_provider_nutanix::{self as nutanix, Survey};
use slipway_provider_simulated::{self as simulated, Simulated};

use super::remarks::Remarks;
use crate::connection::Connection;
use crate::places::Places;
use crate::prices::{self, Prices};

pub struct Site {
    management: Client,
    cluster: Cluster,
    providers: Vec<Provider>,
    machines: Vec<Machine>,
    /// Local nodes are shares of the machine that this runs on.
    host: Capacity,
    simulated: Simulated,
    /// Or why there is none.
    prism: Result<Survey, String>,
    rack: Option<Rack>,
}

impl Site {
    pub async fn open(places: &Places, management: &Connection, key: &Key, remarks: &mut Remarks) -> Result<Self> {
        let (client, all) = (&management.client, ListParams::default());
        let cluster = management.cluster(key).await?;
        let providers = unless_forbidden(Api::<Provider>::all(client.clone()).list(&all).await, "Provider", remarks)?;
        let providers = providers.map(|list| list.items).unwrap_or_default();
        let machines = Api::<Machine>::namespaced(client.clone(), SYSTEM_NAMESPACE).list(&all).await;
        let machines = unless_forbidden(machines, "Machine", remarks)?.map(|list| list.items).unwrap_or_default();

        let (maps, mut sources) = (Api::<ConfigMap>::namespaced(client.clone(), SYSTEM_NAMESPACE), Vec::new());
        let spec =
            providers.iter().find(|provider| provider.name_any() == simulated::NAME).map(|provider| &provider.spec);
        for name in spec.iter().flat_map(|spec| &spec.catalogs) {
            let map = unless_forbidden(maps.get_opt(name).await, "ConfigMap", remarks)?.flatten();
            sources.push(CatalogSource { name: name.clone(), map: map.map(Arc::new) });
        }
        let simulated = Simulated::default();
        // A catalogue's fault comes up again for each class that uses it.
        let _ = simulated.load_catalogs(&sources);

        let rack = rack(client, &providers, &machines, remarks).await?;
        let disk = places.state_dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("/"));
        Ok(Self {
            management: client.clone(),
            cluster,
            providers,
            machines,
            host: Capacity::measure(disk)?,
            simulated,
            rack,
            prism: Err("Provider nutanix has no spec.nutanix".to_owned()),
        })
    }

    /// Provider ec2's, if some pool needs them.
    pub async fn ec2_prices(&self, inventory: &Inventory, remarks: &mut Remarks) -> Option<Prices> {
        inventory.pools.iter().find(|pool| pool.spec.template.spec.node_class_ref.group == slipway_api::ec2::GROUP)?;
        let provider =
            self.providers.iter().find(|one| one.name_any() == slipway_provider_ec2::NAME && one.spec.ec2.is_some())?;
        let prices = prices::of_provider(&self.management, &provider.spec).await;
        prices
            .inspect_err(|error| remarks.note(format!("Provider ec2's prices are not known: {}", describe(error))))
            .ok()
    }

    /// Reads Provider nutanix's Prism Central, if some pool needs it.
    pub async fn survey_prism(&mut self, inventory: &Inventory) {
        let mut classes = inventory.pools.iter().map(|pool| &pool.spec.template.spec.node_class_ref);
        let provider = self.providers.iter().find(|one| one.name_any() == nutanix::NAME);
        if let Some(settings) = provider.and_then(|provider| provider.spec.nutanix.as_ref())
            && classes.any(|class| self.provider_of(class) == Some(nutanix::NAME))
        {
            self.prism = nutanix::survey_once(&self.management, settings).await.map_err(|error| describe(&error));
        }
    }

    pub fn provider_of(&self, class: &NodeClassRef) -> Option<&'static str> {
        let kinds = [
            (LocalNodeClass::group(&()), LocalNodeClass::kind(&()), local::NAME),
            (MetalNodeClass::group(&()), MetalNodeClass::kind(&()), metal::PROVIDER),
            (NutanixNodeClass::group(&()), NutanixNodeClass::kind(&()), nutanix::NAME),
            (SimulatedNodeClass::group(&()), SimulatedNodeClass::kind(&()), simulated::NAME),
        ];
        kinds.into_iter().find(|(group, kind, _)| *group == class.group && *kind == class.kind).map(|(.., name)| name)
    }

    pub fn class(&self, provider: &str, class: &Value) -> Result<Class> {
        self.cluster.refusal_of(provider).map_or(Ok(()), |refusal| Err(anyhow::Error::msg(refusal)))?;
        if provider == simulated::NAME {
            return Ok(Class::new(provider, self.simulated.offerings(Some(class))?));
        }
        ensure!(!self.cluster.spec.is_attached(), "Provider {provider} cannot serve an attached cluster");
        if provider == nutanix::NAME {
            let survey = self.prism.as_ref().map_err(|cause| anyhow!("{cause}"))?;
            return Ok(Class::new(
                provider,
                survey.read_class(class).map_err(|fault| anyhow!(fault.message))?.offerings,
            ));
        }
        if provider == metal::PROVIDER {
            let read = self.rack.as_ref().context("Provider metal has no spec.metal")?.read_class(Some(class))?;
            let mut counted = Class::new(provider, read.offerings);
            counted.counts = read.counts;
            return Ok(counted);
        }
        let spec = Option::deserialize(class).context("it cannot be read")?;
        Ok(Class::new(provider, local::offerings(self.host, &spec.unwrap_or_default()).into()))
    }

    pub fn limits(&self) -> Vec<Limit> {
        let own = self.machines.iter().filter(|machine| Some(machine.spec.cluster_id.as_str()) == self.cluster.id());
        let most = self.cluster.limits();
        let of_cluster = Limit { owner: "the Cluster".to_owned(), provider: None, most, used: usage(own) };
        let of_provider = |provider: &Provider| {
            let name = provider.name_any();
            let used = usage(self.machines.iter().filter(|machine| machine.spec.provider == name));
            let most = provider.limits_over(provider.status.clone().unwrap_or_default().limits);
            Limit { owner: format!("Provider {name}"), provider: Some(name), most, used }
        };
        [of_cluster].into_iter().chain(self.providers.iter().map(of_provider)).collect()
    }
}

async fn rack(
    client: &Client,
    providers: &[Provider],
    machines: &[Machine],
    remarks: &mut Remarks,
) -> Result<Option<Rack>> {
    let provider = providers.iter().find(|one| one.name_any() == metal::PROVIDER);
    let Some(settings) = provider.and_then(|provider| provider.spec.metal.clone()) else { return Ok(None) };
    let all = ListParams::default();
    let hardware = unless_forbidden(Api::all(client.clone()).list(&all).await, "BareMetalHardware", remarks)?;
    let instances = unless_forbidden(Api::all(client.clone()).list(&all).await, "BareMetalInstance", remarks)?;
    Ok(Some(Rack {
        settings,
        resting: Vec::new(),
        hardware: hardware.into_iter().flatten().map(Arc::new).collect(),
        instances: instances.into_iter().flatten().map(Arc::new).collect(),
        machines: machines.iter().cloned().map(Arc::new).collect(),
    }))
}

/// A cluster's user need not be able to read all of the management API.
fn unless_forbidden<T>(answer: kube::Result<T>, kind: &str, remarks: &mut Remarks) -> Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.is_forbidden() => {
            remarks.unread(kind, "reading it in the management API is forbidden, so limits and prices may differ");
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}
