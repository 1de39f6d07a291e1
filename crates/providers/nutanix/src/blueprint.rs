//! A NutanixNodeClass with its names resolved, as each Machine holds it, and what can be bought with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_api::names::label;
use slipway_api::nutanix::{NutanixNodeClassSpec, Shape};
use slipway_api::quantity::{self, CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};
use slipway_provider::{Drift, Labels, Offering};
use slipway_user_data::Node;

pub const VERSION: u32 = 1;

const MIB: i64 = 1 << 20;
const SMALLEST_MEMORY: i64 = 1024 * MIB;
/// Kept from pods, for the kubelet and containerd.
const RESERVED_MILLICORES: i64 = 100;
const RESERVED_BYTES: i64 = 256 * MIB;
/// The kubelet's default threshold.
const EVICTION_BYTES: i64 = 100 * MIB;

/// Entities are named by their ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    pub version: u32,
    pub class: NutanixNodeClassSpec,
    pub region: String,
    /// By label.
    pub zones: BTreeMap<String, Zone>,
    pub image: String,
    pub categories: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Zone {
    pub cluster: String,
    pub subnets: Vec<String>,
}

impl Blueprint {
    pub fn of(machine: &Machine) -> Result<Self> {
        Self::read(machine.spec.node_class.as_ref())
    }

    pub fn read(stored: Option<&Value>) -> Result<Self> {
        let stored = stored.context("the Machine has no node class")?;
        ensure!(
            stored["version"] == VERSION,
            "the Machine's node class is of version {}, not {VERSION}",
            stored["version"]
        );
        Self::deserialize(stored).context("the Machine's node class cannot be read")
    }

    pub fn zone_of(&self, machine: &Machine) -> Result<&Zone> {
        self.zones.get(&machine.spec.zone).context("the Machine's zone is not among those of its node class")
    }

    pub fn disk_bytes(&self) -> Result<i64> {
        quantity::parse(MEMORY, self.class.disk_size.as_deref().unwrap_or("40Gi")).context("spec.diskSize")
    }

    /// The class's part of what a kubelet is told.
    pub fn node(&self) -> Node {
        Node::reserving(self.max_pods(), RESERVED_MILLICORES, RESERVED_BYTES)
    }

    pub fn offerings(&self) -> Result<Arc<[Offering]>> {
        let mut all = Vec::new();
        for (place, shape) in self.class.shapes.iter().enumerate() {
            let is_repeated = self.class.shapes[..place].iter().any(|other| other.name == shape.name);
            ensure!(!is_repeated, "spec.shapes[{place}].name: there are two called {}", shape.name);
            let everywhere = self.offering(shape).with_context(|| format!("spec.shapes[{place}].memory"))?;
            all.extend(self.zones.keys().map(|zone| Offering {
                labels: everywhere.labels.with(Labels::from([(label::ZONE.to_owned(), zone.clone())]).into()),
                ..everywhere.clone()
            }));
        }
        Ok(all.into())
    }

    fn offering(&self, shape: &Shape) -> Result<Offering> {
        let (memory, disk) = (quantity::parse(MEMORY, &shape.memory)?, self.disk_bytes()?);
        ensure!(memory >= SMALLEST_MEMORY, "a node needs at least 1Gi");
        let labels = [
            (label::INSTANCE_TYPE, shape.name.clone()),
            (label::REGION, self.region.clone()),
            (label::CAPACITY_TYPE, "on-demand".to_owned()),
            (label::OS, "linux".to_owned()),
            (label::ARCH, "amd64".to_owned()),
            ("slipway.dev/instance-cpu", shape.cpu.to_string()),
            ("slipway.dev/instance-memory", (memory / MIB).to_string()),
        ];
        let size = |millicores: i64, memory: i64, disk: i64| {
            Resources::from([(CPU, millicores), (MEMORY, memory), (PODS, self.max_pods()), (EPHEMERAL_STORAGE, disk)])
        };
        // Linux reports less than the VM has. Of the disk, the file system and the kubelet's threshold take their share.
        let (millicores, seen) = (i64::from(shape.cpu) * 1000, (memory / MIB * 97 / 100 - 128) * MIB);
        let for_pods = size(millicores - RESERVED_MILLICORES, seen - RESERVED_BYTES - EVICTION_BYTES, disk / 5 * 4);
        Ok(Offering {
            labels: Labels::from(labels.map(|(key, value)| (key.to_owned(), value))).into(),
            capacity: size(millicores, memory, disk).into(),
            allocatable: for_pods.into(),
            price_per_hour: shape.price_per_hour,
        })
    }

    fn max_pods(&self) -> i64 {
        self.class.max_pods.unwrap_or(110).into()
    }

    fn size_of(&self, machine: &Machine) -> Option<(u16, i64)> {
        let shape = self.class.shapes.iter().find(|shape| shape.name == machine.spec.instance_type)?;
        Some((shape.cpu, quantity::parse(MEMORY, &shape.memory).ok()?))
    }
}

/// A new price, or another shape or zone beside a machine's own, is no drift.
impl Drift for Blueprint {
    fn of(&self, machine: &Machine) -> Option<Finding> {
        let (own, zone) = (Self::of(machine).ok()?, &machine.spec.zone);
        let (reason, what) = if own.image != self.image {
            ("ImageDrift", "image")
        } else if own.zones.get(zone) != self.zones.get(zone) {
            ("SubnetDrift", "cluster and subnets")
        } else if own.size_of(machine) != self.size_of(machine) {
            ("ShapeDrift", "shape")
        } else {
            return None;
        };
        Some(Finding { holds: true, ..Finding::no(reason, format!("its node class no longer has its {what}")) })
    }
}
