//! The sizes of local nodes. Their prices are notional: they make the autoscaler prefer few nodes that fit closely.

use slipway_api::names::{HOST_ZONE, label};
use slipway_api::provider::LocalNodeClassSpec;
use slipway_api::quantity::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};
use slipway_host::Capacity;
use slipway_provider::{Labels, Offering};

const GIB: i64 = 1 << 30;
/// Pods ask for far more CPU than they use, so more may be promised than there is. Memory may not.
const CPU_OVERCOMMIT: i64 = 4;
/// In tenths of a cent an hour.
const PRICE_OF_NODE: i64 = 5;
const PRICE_OF_CPU: i64 = 20;
const PRICE_OF_GIB: i64 = 5;

/// Kept from pods, for the kubelet and containerd.
pub const RESERVED_MILLICORES: i64 = 50;
pub const RESERVED_BYTES: i64 = 150 << 20;
pub const EVICTION_BYTES: i64 = 50 << 20;

/// A quarter of the memory is left for control planes and for the host's other work.
pub fn limits(host: Capacity) -> Resources {
    let gibibytes = (host.memory_bytes.cast_signed() / 4 * 3 / GIB).max(1);
    [(CPU, host.cpus.cast_signed() * CPU_OVERCOMMIT * 1000), (MEMORY, gibibytes * GIB)].into()
}

/// 1, 2, 4 and more CPUs, each with 1, 2, 4 or 8 GiB for each CPU, as far as the host's limits go.
pub fn offerings(host: Capacity, class: &LocalNodeClassSpec) -> Vec<Offering> {
    let sizes = (0..7).flat_map(|power| [1, 2, 4, 8].map(|ratio| (1 << power, ratio << power)));
    let all = sizes.map(|(cpus, gibibytes)| offering(cpus, gibibytes, host, class));
    all.filter(|offering| limits(host).exceeded_by(&offering.capacity).is_none()).collect()
}

fn offering(cpus: i64, gibibytes: i64, host: Capacity, class: &LocalNodeClassSpec) -> Offering {
    let labels = [
        (label::INSTANCE_TYPE, format!("c{cpus}-m{gibibytes}")),
        (label::REGION, HOST_ZONE.to_owned()),
        (label::ZONE, HOST_ZONE.to_owned()),
        (label::CAPACITY_TYPE, "on-demand".to_owned()),
        (label::OS, "linux".to_owned()),
        (label::ARCH, if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }.to_owned()),
        ("slipway.dev/instance-cpu", cpus.to_string()),
        ("slipway.dev/instance-memory", (gibibytes << 10).to_string()),
    ];
    let size = |millicores: i64, bytes: i64| {
        let disk = host.disk_bytes.cast_signed();
        Resources::from([(CPU, millicores), (MEMORY, bytes), (PODS, class.max_pods.into()), (EPHEMERAL_STORAGE, disk)])
    };
    Offering {
        labels: Labels::from(labels.map(|(key, value)| (key.to_owned(), value))).into(),
        capacity: size(cpus * 1000, gibibytes * GIB).into(),
        allocatable: size(cpus * 1000 - RESERVED_MILLICORES, gibibytes * GIB - RESERVED_BYTES - EVICTION_BYTES).into(),
        price_per_hour: (PRICE_OF_NODE + cpus * PRICE_OF_CPU + gibibytes * PRICE_OF_GIB) as f64 / 1000.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_stay_within_what_the_host_has() {
        let host = Capacity { cpus: 1, memory_bytes: 6 << 30, disk_bytes: 1 << 40 };
        assert_eq!(limits(host), [(CPU, 4000), (MEMORY, 4 * GIB)].into());
        let offerings = offerings(host, &LocalNodeClassSpec::default());
        let listed: Vec<_> =
            offerings.iter().map(|one| (one.label(label::INSTANCE_TYPE), one.price_per_hour)).collect();
        let expected =
            [("c1-m1", 0.03), ("c1-m2", 0.035), ("c1-m4", 0.045), ("c2-m2", 0.055), ("c2-m4", 0.065), ("c4-m4", 0.105)];
        assert_eq!(listed, expected);
    }
}
