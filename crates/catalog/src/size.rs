//! What a type's Node would report as its capacity, and how much of that pods may have.

use slipway_api::quantity::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};

use crate::class::Family;
use crate::labels::neuron_chip;
use crate::{ClassSettings, InstanceType};

const MIB: i64 = 1 << 20;
/// The kubelet's own default.
const DEFAULT_PODS: i64 = 110;

pub fn capacity(one: &InstanceType, class: &ClassSettings) -> Resources {
    // Graviton keeps 64 MiB for itself, and the hypervisor and kernel take about 7.5% of the rest.
    let mebibytes = u64::from(one.memory_mib.saturating_sub(if one.arch == "arm64" { 64 } else { 0 }));
    let mebibytes = (mebibytes - (mebibytes * 75).div_ceil(1000)).cast_signed();
    let local = i64::from(one.local_nvme_gb) * 1_000_000_000;
    let mut capacity = Resources::from([
        (CPU, i64::from(one.cpus) * 1000),
        (MEMORY, mebibytes * MIB),
        (PODS, pods(one, class)),
        (EPHEMERAL_STORAGE, if class.uses_instance_store && local > 0 { local } else { class.disk_bytes }),
    ]);

    let gpu = match one.gpu_manufacturer.as_str() {
        "amd" => "amd.com/gpu",
        "habana" => "habana.ai/gaudi",
        _ => "nvidia.com/gpu",
    };
    let neuron_cores = neuron_chip(one).map_or(0, |chip| chip.cores.saturating_mul(one.neuron_devices));
    let windows_addresses = class.family.windows_build().map_or(0, |_| one.addresses_per_interface.saturating_sub(1));
    let extended = [
        (gpu, one.gpus),
        ("aws.amazon.com/neuron", one.neuron_devices),
        ("aws.amazon.com/neuroncore", neuron_cores),
        ("vpc.amazonaws.com/pod-eni", one.pod_interfaces),
        ("vpc.amazonaws.com/PrivateIPv4Address", windows_addresses),
    ];
    let present = extended.into_iter().filter(|(_, count)| *count > 0);
    capacity.0.extend(present.map(|(name, count)| (name.to_owned(), count.into())));
    capacity
}

pub fn allocatable(one: &InstanceType, class: &ClassSettings, capacity: &Resources) -> Resources {
    // Amazon Linux reserves by what the interfaces allow, whatever maxPods says.
    let follows_max_pods = class.family == Family::Bottlerocket || class.family.windows_build().is_some();
    let pods = interface_pods(one).filter(|_| !follows_max_pods).unwrap_or(capacity.get(PODS));
    let (memory, storage) = (capacity.get(MEMORY), capacity.get(EPHEMERAL_STORAGE));
    let mut allocatable = capacity.clone();
    for (resource, default, eviction) in [
        (CPU, reserved_millicores(capacity.get(CPU)), 0),
        (MEMORY, pods.saturating_mul(11).saturating_add(255).saturating_mul(MIB), class.memory_eviction.of(memory)),
        (EPHEMERAL_STORAGE, 1024 * MIB, class.storage_eviction.of(storage)),
    ] {
        let for_kubelet = class.kube_reserved.0.get(resource).copied().unwrap_or(default);
        let kept = for_kubelet.saturating_add(class.system_reserved.get(resource)).saturating_add(eviction);
        allocatable.0.insert(resource.to_owned(), (capacity.get(resource) - kept).max(0));
    }
    allocatable
}

impl ClassSettings {
    /// What a kubelet must reserve for itself for an offering of this class to come out as predicted.
    pub fn kube_reserved_of(&self, capacity: &Resources, allocatable: &Resources) -> Resources {
        let evictions =
            [(CPU, None), (MEMORY, Some(self.memory_eviction)), (EPHEMERAL_STORAGE, Some(self.storage_eviction))];
        let reserved = evictions.map(|(resource, eviction)| {
            let (all, for_pods) = (capacity.get(resource), allocatable.get(resource));
            let for_others = self.system_reserved.get(resource).saturating_add(eviction.map_or(0, |one| one.of(all)));
            (resource, (all - for_pods).saturating_sub(for_others).max(0))
        });
        reserved.into()
    }
}

fn pods(one: &InstanceType, class: &ClassSettings) -> i64 {
    let by_network = interface_pods(one).filter(|_| class.family.windows_build().is_none());
    let pods = class.max_pods.map(i64::from).or(by_network).unwrap_or(DEFAULT_PODS);
    match class.pods_per_core.filter(|per_core| *per_core > 0 && class.family != Family::Bottlerocket) {
        Some(per_core) => pods.min(i64::from(per_core).saturating_mul(one.cpus.into())),
        None => pods,
    }
}

/// Each interface keeps one address for itself, and two pods are expected on the host's network.
fn interface_pods(one: &InstanceType) -> Option<i64> {
    let for_pods = i64::from(one.addresses_per_interface.checked_sub(1)?);
    (one.interfaces > 0).then(|| i64::from(one.interfaces).saturating_mul(for_pods).saturating_add(2))
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(millicores: i64) -> i64 {
    let steps = [(0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, i64::MAX, 25)];
    steps.iter().map(|&(from, to, basis_points)| (millicores.clamp(from, to) - from) * basis_points / 10_000).sum()
}
