//! The region's instance types, where they are sold and for how much.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use serde_json::json;
use slipway_catalog::{Catalog, InstanceType};

use crate::error::Cause;
use crate::prices::Prices;
use crate::protocol::Listing;
use crate::xml::Element;
use crate::{Aws, Filter, Result};

/// A type without its zones and prices.
struct Facts {
    of: InstanceType,
    is_sold_as_spot: bool,
}

impl Aws {
    /// Where the Pricing API fails or lacks a type, the prices of `fallback` count. A type with no price is left out.
    /// An error that EC2 gave can be had by downcasting to [`Error`](crate::Error).
    pub async fn catalog(&self, fallback: Option<&Catalog>) -> anyhow::Result<Catalog> {
        let (facts, zones, on_demand, spot) =
            futures::join!(self.type_facts(), self.type_zones(), self.on_demand_prices(), self.spot_prices());
        let (facts, mut zones) = (facts?, zones?);
        for error in on_demand.as_ref().err().into_iter().chain(spot.as_ref().err()) {
            tracing::warn!(%error, region = self.region(), "cannot read prices");
        }
        let fallback = fallback.into_iter().flat_map(Catalog::types).map(|one| (&one.name, one));
        let (fallback, mut spot) = (BTreeMap::from_iter(fallback), spot.unwrap_or_default());

        let complete = |mut facts: Facts| {
            let name = &facts.of.name;
            facts.of.zones = zones.remove(name)?.into_iter().collect();
            let listed = on_demand.as_ref().ok().and_then(|prices| prices.get(name)).copied();
            let (spot, fallback) = (spot.remove(name).unwrap_or_default(), fallback.get(name).copied());
            facts.priced(listed, spot, fallback)
        };
        let mut types: Vec<_> = facts.into_iter().filter_map(complete).collect();
        if types.is_empty() {
            let why = on_demand.err().map_or_else(|| anyhow!("the Pricing API lists none of them"), Into::into);
            return Err(
                why.context(format!("no instance type of {} has a price, nor one in a catalogue", self.region()))
            );
        }
        types.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Catalog::new(types))
    }

    async fn type_facts(&self) -> Result<Vec<Facts>> {
        let filters = [
            Filter::new("supported-virtualization-type", ["hvm"]),
            Filter::new("processor-info.supported-architecture", ["x86_64", "arm64"]),
        ];
        let listing = Listing::ec2("DescribeInstanceTypes", "instanceTypeSet");
        self.describe(listing, json!({"MaxResults": 100}), &filters, Facts::read).await
    }

    async fn type_zones(&self) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let listing = Listing::ec2("DescribeInstanceTypeOfferings", "instanceTypeOfferingSet");
        let input = json!({"LocationType": "availability-zone", "MaxResults": 1000});
        let read = |item: &Element| Ok((item.required("instanceType")?, item.required("location")?));
        let mut zones = BTreeMap::<String, BTreeSet<_>>::new();
        for (name, zone) in self.list(listing, input, read).await? {
            zones.entry(name).or_default().insert(zone);
        }
        Ok(zones)
    }
}

impl Facts {
    fn read(item: &Element) -> Result<Self, Cause> {
        let count = |path| item.optional::<u32>(path).unwrap_or(0);
        let has = |path, value: &str| item.texts(path).iter().any(|text| text == value);
        let label = |path| item.text(path).trim().to_lowercase().replace(' ', "-");
        let thousands = |giga: f64| (giga * 1000.0).round() as u32;

        let cards = item.items("networkInfo/networkCards");
        let is_default =
            |card: &&Element| card.text("networkCardIndex") == item.text("networkInfo/defaultNetworkCardIndex");
        let interfaces = cards.iter().find(is_default).and_then(|card| card.optional("maximumNetworkInterfaces"));
        // "25 Gigabit" is of all cards together. Where it is "Up to 25 Gigabit", the baseline is what lasts.
        let performance = item.text("networkInfo/networkPerformance");
        let steady = performance.strip_suffix(" Gigabit").and_then(|number| number.parse().ok());
        let baseline = cards.iter().filter_map(|card| card.optional::<f64>("baselineBandwidthInGbps")).sum();
        let has_nvme = item.text("instanceStorageInfo/nvmeSupport") != "unsupported";
        let is_ebs_optimized = item.text("ebsInfo/ebsOptimizedSupport") == "default";
        let of = InstanceType {
            name: item.required("instanceType")?,
            cpus: item.required("vCpuInfo/defaultVCpus")?,
            memory_mib: item.required("memoryInfo/sizeInMiB")?,
            arch: if has("processorInfo/supportedArchitectures", "arm64") { "arm64" } else { "amd64" }.to_owned(),
            cpu_manufacturer: label("processorInfo/manufacturer"),
            clock_mhz: item.optional("processorInfo/sustainedClockSpeedInGhz").map_or(0, thousands),
            hypervisor: label("hypervisor"),
            gpus: count("gpuInfo/gpus/item/count"),
            gpu_manufacturer: label("gpuInfo/gpus/item/manufacturer"),
            gpu_name: label("gpuInfo/gpus/item/name"),
            gpu_memory_mib: count("gpuInfo/gpus/item/memoryInfo/sizeInMiB"),
            neuron_devices: count("neuronInfo/neuronDevices/item/count"),
            local_nvme_gb: if has_nvme { count("instanceStorageInfo/totalSizeInGB") } else { 0 },
            ebs_mbps: if is_ebs_optimized { count("ebsInfo/ebsOptimizedInfo/maximumBandwidthInMbps") } else { 0 },
            interfaces: interfaces.unwrap_or(count("networkInfo/maximumNetworkInterfaces")),
            addresses_per_interface: count("networkInfo/ipv4AddressesPerInterface"),
            network_mbps: thousands(steady.unwrap_or(baseline)),
            encrypts_in_transit: item.optional("networkInfo/encryptionInTransitSupported"),
            ..InstanceType::default()
        };
        Ok(Self { of, is_sold_as_spot: has("supportedUsageClasses", "spot") })
    }

    fn priced(self, listed: Option<f64>, mut spot: Prices, fallback: Option<&InstanceType>) -> Option<InstanceType> {
        let mut one = self.of;
        one.on_demand_price = listed.or(fallback.map(|known| known.on_demand_price))?;
        // No call gives this.
        one.pod_interfaces = fallback.map_or(0, |known| known.pod_interfaces);
        if self.is_sold_as_spot {
            // A catalogue that has no spot price repeats the on-demand one, and then EC2's are better.
            let known = fallback.filter(|known| known.spot_price.is_some_and(|price| price < known.on_demand_price));
            let known = known.filter(|_| listed.is_none() || spot.is_empty());
            if let Some(known) = known {
                spot.clone_from(&known.zone_spot_prices);
            }
            spot.retain(|zone, _| one.zones.contains(zone));
            // Where no price is known, no saving is invented.
            one.spot_price = known.map_or(Some(one.on_demand_price), |known| known.spot_price);
            one.zone_spot_prices = spot;
        }
        Some(one)
    }
}
