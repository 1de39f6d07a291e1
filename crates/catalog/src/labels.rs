//! The well-known labels of an EC2 node.

use slipway_api::names::label;
use slipway_provider::Labels;

use crate::{ClassSettings, InstanceType};

pub const INSTANCE_PREFIX: &str = "karpenter.k8s.aws/instance-";
const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
/// Set by the EBS driver, whose volumes name their zone by it.
const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";

pub fn of_type(one: &InstanceType) -> Labels {
    let (family, size) = one.name.split_once('.').unwrap_or((&one.name, ""));
    let (category, generation) = category_and_generation(family);
    let count = |number: u32| if number == 0 { String::new() } else { number.to_string() };
    let accelerator = neuron_chip(one).map(|chip| chip.name);
    let mut facts = vec![
        ("category", category.to_owned()),
        ("family", family.to_owned()),
        ("generation", generation.to_owned()),
        ("size", size.to_owned()),
        ("cpu", count(one.cpus)),
        ("cpu-manufacturer", one.cpu_manufacturer.clone()),
        ("cpu-sustained-clock-speed-mhz", count(one.clock_mhz)),
        ("memory", count(one.memory_mib)),
        ("hypervisor", one.hypervisor.clone()),
        ("local-nvme", count(one.local_nvme_gb)),
        ("network-bandwidth", count(one.network_mbps)),
        ("ebs-bandwidth", count(one.ebs_mbps)),
        ("encryption-in-transit-supported", one.encrypts_in_transit.map(|flag| flag.to_string()).unwrap_or_default()),
        ("capability-flex", family.ends_with("-flex").to_string()),
        ("tenancy", "default".to_owned()),
        ("gpu-name", one.gpu_name.clone()),
        ("gpu-manufacturer", one.gpu_manufacturer.clone()),
        ("gpu-count", count(one.gpus)),
        ("gpu-memory", count(one.gpu_memory_mib)),
    ];
    if one.neuron_devices > 0 {
        facts.extend([
            ("accelerator-name", accelerator.unwrap_or_default().to_owned()),
            ("accelerator-manufacturer", "aws".to_owned()),
            ("accelerator-count", count(one.neuron_devices)),
        ]);
    }
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    let standard = [(label::INSTANCE_TYPE, &one.name), (label::ARCH, &one.arch)];
    known
        .map(|(key, value)| ([INSTANCE_PREFIX, key].concat(), value))
        .chain(standard.map(|(key, value)| (key.to_owned(), value.clone())))
        .collect()
}

/// What all types share that are bought in one zone, in one way, under one class.
pub fn of_place(region: &str, zone: &str, capacity_type: &str, class: &ClassSettings) -> Labels {
    let zone = if zone.len() == 1 { format!("{region}{zone}") } else { zone.to_owned() };
    let build = class.family.windows_build();
    let labels = [
        (label::REGION, region),
        (label::ZONE, &zone),
        (EBS_ZONE, &zone),
        (label::CAPACITY_TYPE, capacity_type),
        (label::OS, if build.is_some() { "windows" } else { "linux" }),
    ];
    let labels = labels.into_iter().chain(build.map(|build| (WINDOWS_BUILD, build)));
    labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// `c` and `7` of `c7i-flex`. In `u-6tb1` the first number is the memory, and the generation follows it.
fn category_and_generation(family: &str) -> (&str, &str) {
    let (category, rest) = family.split_at(family.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(family.len()));
    let rest = rest.strip_prefix('-').and_then(|rest| rest.split_once("tb")).map_or(rest, |(_, after)| after);
    (category, &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())])
}

pub struct NeuronChip {
    name: &'static str,
    pub cores: u32,
}

/// A catalogue counts Neuron devices, and the family says which they are.
pub fn neuron_chip(one: &InstanceType) -> Option<NeuronChip> {
    let (name, cores) = match category_and_generation(&one.name) {
        ("inf", "1") => ("inferentia", 4),
        ("inf", "2") => ("inferentia2", 2),
        ("trn", "1") => ("trainium", 2),
        ("trn", "2") => ("trainium2", 8),
        _ => return None,
    };
    Some(NeuronChip { name, cores })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_gives_its_category_and_generation() {
        for (family, expected) in [
            ("m5", ("m", "5")),
            ("c7i-flex", ("c", "7")),
            ("is4gen", ("is", "4")),
            ("u-6tb1", ("u", "1")),
            ("u7in-16tb", ("u", "7")),
            ("p6-b200", ("p", "6")),
            ("small", ("small", "")),
        ] {
            assert_eq!(category_and_generation(family), expected);
        }
    }
}
