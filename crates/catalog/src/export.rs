//! Writes a catalogue as CSV.

use crate::InstanceType;

pub fn write(types: &[InstanceType]) -> String {
    let header = cells(&InstanceType::default()).map(|(column, _)| column.to_owned());
    let rows = types.iter().map(|one| cells(one).map(|(_, cell)| cell));
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in [header].into_iter().chain(rows) {
        writer.write_record(row).expect("the rows are equally long, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

fn cells(one: &InstanceType) -> [(&'static str, String); 24] {
    let count = |number: u32| if number == 0 { String::new() } else { number.to_string() };
    let zone_prices = Vec::from_iter(one.zone_spot_prices.iter().map(|(zone, price)| format!("{zone}={price}")));
    [
        ("instance_type", one.name.clone()),
        ("on_demand_usd_per_hour", one.on_demand_price.to_string()),
        ("vcpu", count(one.cpus)),
        ("memory_mib", count(one.memory_mib)),
        ("arch", one.arch.clone()),
        ("cpu_manufacturer", one.cpu_manufacturer.clone()),
        ("cpu_clock_mhz", count(one.clock_mhz)),
        ("hypervisor", one.hypervisor.clone()),
        ("gpu_count", count(one.gpus)),
        ("gpu_manufacturer", one.gpu_manufacturer.clone()),
        ("gpu_name", one.gpu_name.clone()),
        ("gpu_memory_mib", count(one.gpu_memory_mib)),
        ("neuron_count", count(one.neuron_devices)),
        ("local_nvme_gb", count(one.local_nvme_gb)),
        ("max_enis", count(one.interfaces)),
        ("ipv4_per_eni", count(one.addresses_per_interface)),
        ("ref_pod_eni", count(one.pod_interfaces)),
        ("network_mbps", count(one.network_mbps)),
        ("ebs_mbps", count(one.ebs_mbps)),
        ("encryption_in_transit", one.encrypts_in_transit.map(|flag| flag.to_string()).unwrap_or_default()),
        ("zones", one.zones.join(" ")),
        ("spot_supported", one.spot_price.is_some().to_string()),
        ("spot_usd_per_hour", one.spot_price.map(|price| price.to_string()).unwrap_or_default()),
        ("spot_usd_per_hour_by_zone", zone_prices.join(" ")),
    ]
}
