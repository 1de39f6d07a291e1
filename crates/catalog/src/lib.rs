//! Instance types with their prices, and the offerings that they make under a node class. Does no I/O.

mod class;
mod export;
mod labels;
mod size;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use slipway_provider::{Labels, NodeLabels, Offering};

pub use class::{BadClass, ClassSettings};
pub use labels::INSTANCE_PREFIX;
pub use table::{BadCatalog, MAX_BYTES, MAX_TYPES};

pub const DEFAULT_REGION: &str = "us-east-1";

const ON_DEMAND: &str = "on-demand";
const SPOT: &str = "spot";

#[derive(Clone, Debug, PartialEq)]
pub struct Catalog {
    types: Vec<InstanceType>,
    /// For each type, the labels that no node class changes.
    labels: Vec<NodeLabels>,
}

/// One row of a catalogue. Zero and the empty string stand for "none" or "not known".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstanceType {
    pub name: String,
    pub on_demand_price: f64,
    /// `None`: not sold as spot.
    pub spot_price: Option<f64>,
    /// In place of `spot_price`, for some of `zones`.
    pub zone_spot_prices: BTreeMap<String, f64>,
    pub cpus: u32,
    pub memory_mib: u32,
    pub arch: String,
    pub cpu_manufacturer: String,
    pub clock_mhz: u32,
    pub hypervisor: String,
    pub gpus: u32,
    pub gpu_manufacturer: String,
    pub gpu_name: String,
    /// Of one GPU.
    pub gpu_memory_mib: u32,
    pub neuron_devices: u32,
    pub local_nvme_gb: u32,
    /// On the default network card.
    pub interfaces: u32,
    pub addresses_per_interface: u32,
    /// How many pods can have a network interface of their own.
    pub pod_interfaces: u32,
    pub network_mbps: u32,
    pub ebs_mbps: u32,
    pub encrypts_in_transit: Option<bool>,
    /// Each is a zone's whole name, or one letter that follows the region's.
    pub zones: Vec<String>,
}

impl Catalog {
    pub fn new(types: Vec<InstanceType>) -> Self {
        Self { labels: types.iter().map(|one| labels::of_type(one).into()).collect(), types }
    }

    /// Reads a CSV file.
    pub fn parse(bytes: &[u8]) -> Result<Self, BadCatalog> {
        table::read(bytes).map(Self::new)
    }

    /// The file that [`parse`](Self::parse) reads.
    pub fn to_csv(&self) -> String {
        export::write(&self.types)
    }

    /// A few invented types, for trying things out.
    pub fn example() -> Self {
        Self::parse(include_bytes!("../../../examples/catalog.csv")).expect("a test reads the example catalogue")
    }

    pub fn types(&self) -> &[InstanceType] {
        &self.types
    }

    /// Every way to buy every type that the class can boot. A type's on-demand offerings come before its spot ones, so
    /// that spot is chosen only where it is cheaper.
    pub fn offerings(&self, region: &str, class: &ClassSettings) -> Arc<[Offering]> {
        let mut places: BTreeMap<(&str, &str), Arc<Labels>> = BTreeMap::new();
        let mut offerings = Vec::new();
        for (one, type_labels) in self.types.iter().zip(&self.labels).filter(|(one, _)| class.boots(one)) {
            let capacity = Arc::new(size::capacity(one, class));
            let allocatable = Arc::new(size::allocatable(one, class, &capacity));
            let prices = [(ON_DEMAND, one.on_demand_price)].into_iter().chain(one.spot_price.map(|spot| (SPOT, spot)));
            for (capacity_type, price) in prices {
                for zone in &one.zones {
                    let own_price = one.zone_spot_prices.get(zone).filter(|_| capacity_type == SPOT);
                    let place = places
                        .entry((zone, capacity_type))
                        .or_insert_with(|| labels::of_place(region, zone, capacity_type, class).into());
                    offerings.push(Offering {
                        labels: type_labels.with(place.clone()),
                        capacity: capacity.clone(),
                        allocatable: allocatable.clone(),
                        price_per_hour: own_price.copied().unwrap_or(price),
                    });
                }
            }
        }
        offerings.into()
    }
}
