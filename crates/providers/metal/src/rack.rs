//! Servers as offerings: those of one type and zone are one offering, of which so many are free.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::Machine;
use slipway_api::metal::hardware::PRICE_PER_HOUR;
use slipway_api::metal::instance::InstanceSpec;
use slipway_api::metal::work::Step;
use slipway_api::metal::{BareMetalHardware, BareMetalInstance, MetalNodeClassSpec, MetalSettings, PROVIDER};
use slipway_api::names::label;
use slipway_api::quantity::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};
use slipway_operator::Key;
use slipway_provider::{Labels, Offering, ReadClass, fingerprint};
use slipway_user_data::{Hosted, Node, for_hosted_machine};

const MIB: i64 = 1 << 20;
/// So low that the largest server costs less than the smallest machine of any cloud.
const USUAL_PRICE_PER_CPU: f64 = 0.000_005;
/// Kept from pods, for the kubelet and containerd.
const RESERVED_MILLICORES: i64 = 100;
const RESERVED_BYTES: i64 = 256 * MIB;
/// The kubelet's default threshold, and what two kernels may differ by.
const MARGIN_BYTES: i64 = 132 * MIB;

/// What the management API had at one time.
pub struct Rack {
    pub settings: MetalSettings,
    pub hardware: Vec<Arc<BareMetalHardware>>,
    pub instances: Vec<Arc<BareMetalInstance>>,
    pub machines: Vec<Arc<Machine>>,
    /// Servers that are not offered for now.
    pub resting: Vec<Key>,
}

pub struct Class(pub MetalNodeClassSpec);

impl Class {
    pub fn read(spec: Option<&Value>) -> Result<Self> {
        let given = spec.filter(|spec| !spec.is_null()).map(serde_path_to_error::deserialize).transpose();
        Ok(Self(given.context("spec")?.unwrap_or_default()))
    }

    /// Its part of what a kubelet is told.
    pub fn node(&self) -> Node {
        Node::reserving(self.max_pods(), RESERVED_MILLICORES, RESERVED_BYTES)
    }

    fn max_pods(&self) -> i64 {
        self.0.max_pods.unwrap_or(110).into()
    }

    fn offering(&self, server: &BareMetalHardware) -> Option<Offering> {
        let inventory = server.inventory()?;
        let (millicores, memory) = (inventory.millicores(), inventory.memory_bytes());
        let disk = server.spec.image_disk(inventory)?.bytes();
        let given = |key: &str| server.labels().get(key).cloned();
        let by_size = || format!("{}cpu-{}gi", millicores / 1000, memory.cast_unsigned().div_ceil(1 << 30));
        let labels = [
            (label::INSTANCE_TYPE, given(label::INSTANCE_TYPE).unwrap_or_else(by_size)),
            (label::ZONE, given(label::ZONE).or(server.namespace())?),
            (label::REGION, given(label::REGION).unwrap_or(PROVIDER.to_owned())),
            (label::CAPACITY_TYPE, "on-demand".to_owned()),
            (label::OS, "linux".to_owned()),
            (label::ARCH, inventory.cpu.architecture.clone()),
        ];
        let own_price = server.annotations().get(PRICE_PER_HOUR).and_then(|text| text.parse::<f64>().ok());
        let by_cpus = self.0.price_per_cpu_hour.unwrap_or(USUAL_PRICE_PER_CPU) * millicores as f64 / 1000.0;
        let size = |millicores: i64, memory: i64, disk: i64| {
            Resources::from([(CPU, millicores), (MEMORY, memory), (PODS, self.max_pods()), (EPHEMERAL_STORAGE, disk)])
        };
        let for_pods = size(millicores - RESERVED_MILLICORES, memory - RESERVED_BYTES - MARGIN_BYTES, disk / 5 * 4);
        for_pods.0.values().all(|amount| *amount > 0).then(|| Offering {
            labels: Labels::from(labels.map(|(key, value)| (key.to_owned(), value))).into(),
            capacity: size(millicores, memory, disk).into(),
            allocatable: for_pods.into(),
            price_per_hour: own_price.filter(|price| price.is_finite() && *price >= 0.0).unwrap_or(by_cpus),
        })
    }
}

impl Rack {
    /// What of an instance's spec says where it may go.
    pub fn placement(&self, class: &Class) -> InstanceSpec {
        let (hardware_selector, tolerations) = (class.0.hardware_selector.clone(), self.settings.tolerations.clone());
        InstanceSpec { hardware_selector, tolerations, ..InstanceSpec::default() }
    }

    /// The class's servers, each with its offering and whether it is free.
    pub fn servers(&self, class: &Class) -> Vec<(&Arc<BareMetalHardware>, Offering, bool)> {
        let named = |one: &BareMetalInstance| Some(Key::new(&one.namespace()?, one.spec.hardware_name.as_ref()?));
        let promised = HashSet::<Key>::from_iter(self.instances.iter().filter_map(|one| named(one)));
        let (placement, is_set_aside) =
            (self.placement(class), |key: Key| promised.contains(&key) || self.resting.contains(&key));
        let is_lent =
            |server: &BareMetalHardware| server.namespace().is_some_and(|own| self.settings.namespaces.contains(&own));
        let selected = self.hardware.iter().filter(|server| is_lent(server) && placement.selects(server));
        let described = selected.filter_map(|server| {
            let is_sound = server.work().is_none_or(|work| work.step != Step::Failed);
            let is_free =
                is_sound && server.is_free() && placement.tolerates(server) && !is_set_aside(Key::of(&**server));
            Some((server, class.offering(server)?, is_free))
        });
        described.collect()
    }

    /// Those in use are listed too, so that their nodes keep their prices.
    pub fn offerings(&self, class: &Class) -> (Arc<[Offering]>, Vec<usize>) {
        let mut groups = BTreeMap::<[String; 2], (Offering, usize)>::new();
        for (_, offering, is_free) in self.servers(class) {
            let key = [label::INSTANCE_TYPE, label::ZONE].map(|key| offering.label(key).to_owned());
            let (shared, count) = groups.entry(key).or_insert((offering.clone(), 0));
            // Any of them may be the one that is taken.
            (shared.capacity, shared.allocatable) =
                (least(&shared.capacity, &offering.capacity), least(&shared.allocatable, &offering.allocatable));
            shared.price_per_hour = shared.price_per_hour.max(offering.price_per_hour);
            *count += usize::from(is_free);
        }
        let placed = HashSet::<String>::from_iter(self.instances.iter().map(|instance| instance.name_any()));
        let is_waiting = |machine: &&Arc<Machine>| {
            machine.spec.provider == PROVIDER
                && machine.metadata.deletion_timestamp.is_none()
                && !machine.is_sold_out()
                && !placed.contains(&machine.name_any())
        };
        for machine in self.machines.iter().filter(is_waiting) {
            if let Some((_, count)) = groups.get_mut(&[machine.spec.instance_type.clone(), machine.spec.zone.clone()]) {
                *count = count.saturating_sub(1);
            }
        }
        let (offerings, counts): (Vec<_>, _) = groups.into_values().unzip();
        (offerings.into(), counts)
    }

    pub fn read_class(&self, spec: Option<&Value>) -> Result<ReadClass> {
        let class = Class::read(spec)?;
        let MetalNodeClassSpec { hardware_selector, image, max_pods, user_data, ssh_keys, .. } = &class.0;
        self.allow_image(&class)?;
        for_hosted_machine(&Hosted::sample(), "sample", &class.node(), user_data.as_deref())?;
        let (offerings, counts) = self.offerings(&class);
        ensure!(
            !offerings.is_empty(),
            "spec.hardwareSelector: no BareMetalHardware that may become a node has these labels"
        );
        let hash = fingerprint(json!([hardware_selector, image, max_pods, user_data, ssh_keys]));
        Ok(ReadClass { spec: Some(json!(class.0).into()), hash, offerings, counts, drift: None })
    }

    pub fn allow_image(&self, class: &Class) -> Result<()> {
        match class.0.image.as_ref().filter(|name| !self.settings.images.cover(name)) {
            Some(name) => anyhow::bail!("spec.image: {name:?} is not allowed by spec.metal.images of Provider metal"),
            None => Ok(()),
        }
    }
}

fn least(one: &Resources, other: &Resources) -> Arc<Resources> {
    Resources(one.0.iter().map(|(name, amount)| (name.clone(), other.get(name).min(*amount))).collect()).into()
}
