use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use slipway_api::names::label;
use slipway_api::quantity::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use slipway_catalog::{Catalog, ClassSettings, DEFAULT_REGION, InstanceType, MAX_BYTES, MAX_TYPES};
use slipway_provider::Offering;

const HEADER: &str = "instance_type,on_demand_usd_per_hour,vcpu,memory_mib";
const GIB: i64 = 1 << 30;

fn offering(name: &str, spec: Value) -> Option<Offering> {
    let class: ClassSettings = serde_json::from_value(spec).expect("a valid class");
    let offerings = Catalog::example().offerings("moon-1", &class);
    offerings.iter().find(|one| one.label(label::INSTANCE_TYPE) == name).cloned()
}

/// Pods, millicores and MiB.
fn room(offering: &Offering) -> [i64; 3] {
    [offering.allocatable.get(PODS), offering.allocatable.get(CPU), offering.allocatable.get(MEMORY) >> 20]
}

#[test]
fn sizes_match_karpenters_published_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/catalog/ec2-us-east-1.csv");
    let Ok(bytes) = std::fs::read(path) else { return eprintln!("skipped: there is no {path}") };
    let catalog = Catalog::parse(&bytes).unwrap();
    let offerings = catalog.offerings(DEFAULT_REGION, &ClassSettings::default());
    let ours: BTreeMap<_, _> = offerings.iter().map(|one| (one.label(label::INSTANCE_TYPE), room(one))).collect();
    let mut differing = Vec::new();
    for row in csv::Reader::from_reader(&bytes[..]).deserialize::<BTreeMap<String, String>>() {
        let row = row.unwrap();
        let columns = ["ref_pods", "ref_allocatable_cpu_milli", "ref_allocatable_memory_mib"];
        if ours[row["instance_type"].as_str()] != columns.map(|column| row[column].parse::<i64>().unwrap()) {
            differing.push(row["instance_type"].clone());
        }
    }
    assert_eq!(ours.len(), 1334);
    // The table was made from other interface limits for these.
    assert_eq!(differing, ["i7ie.48xlarge", "i7ie.metal-48xl", "i8ge.48xlarge", "i8ge.metal-48xl"]);
}

#[test]
fn the_class_decides_what_pods_may_have() {
    let bottlerocket = json!([{"alias": "bottlerocket@latest"}]);
    for (spec, expected) in [
        (json!(null), [29, 1930, 6903]),
        (json!({"role": "other", "kubelet": {"maxPods": 110}}), [110, 1930, 6903]),
        (json!({"kubelet": {"podsPerCore": 4}}), [8, 1930, 6903]),
        (json!({"amiSelectorTerms": bottlerocket, "kubelet": {"maxPods": 10, "podsPerCore": 1}}), [10, 1930, 7112]),
        (json!({"amiFamily": "Windows2022"}), [110, 1930, 6012]),
        (json!({"kubelet": {"kubeReserved": {"memory": "1Gi"}, "systemReserved": {"cpu": 1}}}), [29, 930, 6453]),
        (json!({"kubelet": {"evictionHard": {"memory.available": "10%"}}}), [29, 1930, 6245]),
        (json!({"kubelet": {"evictionHard": {"memory.available": "100%"}}}), [29, 1930, 7003]),
        (json!({"kubelet": {"systemReserved": {"memory": "1Ti"}}}), [29, 1930, 0]),
    ] {
        assert_eq!(room(&offering("m5x.large", spec.clone()).unwrap()), expected, "{spec}");
    }
}

#[test]
fn storage_is_that_of_the_disk_that_holds_pods() {
    let disk = |device: &str, size: &str| json!({"deviceName": device, "ebs": {"volumeSize": size}});
    let disks = json!([disk("/dev/xvda", "30Gi"), disk("/dev/xvdb", "40Gi"), disk("/dev/xvdc", "60Gi")]);
    let root = json!([disk("/dev/xvda", "30Gi"), {"rootVolume": true, "ebs": {"volumeSize": "70Gi"}}]);
    for (name, spec, bytes) in [
        ("m5x.large", json!({"instanceStorePolicy": "RAID0"}), 20 * GIB),
        ("i4x.2xlarge", json!({"instanceStorePolicy": "RAID0"}), 1_800_000_000_000),
        ("i4x.2xlarge", json!({"blockDeviceMappings": disks}), 30 * GIB),
        ("m5x.large", json!({"amiFamily": "Bottlerocket", "blockDeviceMappings": disks}), 40 * GIB),
        ("m5x.large", json!({"amiFamily": "Windows2019", "blockDeviceMappings": disks}), 50 * GIB),
        ("m5x.large", json!({"amiFamily": "Custom", "blockDeviceMappings": disks}), 60 * GIB),
        ("m5x.large", json!({"blockDeviceMappings": root}), 70 * GIB),
    ] {
        let found = offering(name, spec.clone()).unwrap();
        assert_eq!(found.capacity.get(EPHEMERAL_STORAGE), bytes, "{spec}");
        assert_eq!(found.allocatable.get(EPHEMERAL_STORAGE), bytes / 10 * 9 - GIB, "{spec}");
    }
}

#[test]
fn offerings_carry_the_well_known_labels_and_resources() {
    let gpu = offering("g5x.2xlarge", json!({})).unwrap();
    let facts = ["category", "generation", "family", "size", "cpu", "memory", "gpu-name", "gpu-count", "local-nvme"];
    let values = facts.map(|fact| gpu.label(&format!("karpenter.k8s.aws/instance-{fact}")));
    assert_eq!(values, ["g", "5", "g5x", "2xlarge", "8", "32768", "a10g", "1", "450"]);
    assert_eq!([gpu.label(label::ZONE), gpu.label(label::OS)], ["moon-1a", "linux"]);
    assert_eq!(gpu.allocatable.get("nvidia.com/gpu"), 1);

    let neuron = offering("inf2x.xlarge", json!({})).unwrap();
    assert_eq!(neuron.label("karpenter.k8s.aws/instance-accelerator-name"), "inferentia2");
    assert_eq!(neuron.labels.get("karpenter.k8s.aws/instance-gpu-count"), None);
    assert_eq!(["neuron", "neuroncore"].map(|name| neuron.capacity.get(&format!("aws.amazon.com/{name}"))), [1, 2]);

    let class = json!({"amiSelectorTerms": [{"alias": "windows2022@latest"}]});
    let windows = offering("m5x.large", class.clone()).unwrap();
    assert_eq!(
        [label::OS, "node.kubernetes.io/windows-build"].map(|key| windows.label(key)),
        ["windows", "10.0.20348"]
    );
    assert_eq!(windows.capacity.get("vpc.amazonaws.com/PrivateIPv4Address"), 9);
    assert_eq!(offering("m6y.large", class), None);
}

#[test]
fn spot_without_a_price_saves_nothing_and_comes_last() {
    let text = format!(
        "{HEADER},spot_supported,spot_usd_per_hour,zones\na,1,1,999,true,,b\nb,2,1,999,,0.5,x-1\nc,3,1,999,,,b"
    );
    let offerings = Catalog::parse(text.as_bytes()).unwrap().offerings("r", &ClassSettings::default());
    let listed: Vec<_> = offerings
        .iter()
        .map(|one| (one.label(label::ZONE), one.label(label::CAPACITY_TYPE), one.price_per_hour))
        .collect();
    let expected = [
        ("rb", "on-demand", 1.0),
        ("rb", "spot", 1.0),
        ("x-1", "on-demand", 2.0),
        ("x-1", "spot", 0.5),
        ("rb", "on-demand", 3.0),
    ];
    assert_eq!(listed, expected);
    assert!(Arc::ptr_eq(&offerings[0].allocatable, &offerings[1].allocatable));
    assert_eq!(offerings[0].capacity.get(PODS), 110);
}

#[test]
fn optional_columns_give_spot_prices_by_zone_and_more_labels() {
    let header = format!("{HEADER},spot_usd_per_hour_by_zone,cpu_clock_mhz,ebs_mbps,encryption_in_transit");
    let catalog = Catalog::parse(format!("{header}\nm,1,1,999,a=0.2 c=0.3,3100,4750,false").as_bytes()).unwrap();
    let offerings = catalog.offerings("r", &ClassSettings::default());
    assert_eq!(Vec::from_iter(offerings.iter().map(|one| one.price_per_hour)), [1.0, 1.0, 1.0, 0.2, 1.0, 0.3]);
    let facts = ["cpu-sustained-clock-speed-mhz", "ebs-bandwidth", "encryption-in-transit-supported"];
    let values = facts.map(|fact| offerings[0].label(&format!("karpenter.k8s.aws/instance-{fact}")));
    assert_eq!(values, ["3100", "4750", "false"]);
    for cell in ["d=0.2", "a=cheap", "0.2"] {
        let error = Catalog::parse(format!("{header}\nm,1,1,999,{cell},,,").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("line 2, column spot_usd_per_hour_by_zone"), "{error}");
    }
}

#[test]
fn files_are_read_as_spreadsheets_save_them() {
    let plain = format!("{HEADER}\nm1.small,0.5,2,4096\n");
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        format!("\u{feff}{HEADER}\r\n\r\n,,,\r\n\"m1.small\", 0.5 ,2.0,4096\r\n").as_bytes(),
        b"sep=;\nPrices, of today\n# instance_type, and more\nMemory MiB;vCPU;note;instance_type;on_demand_usd_per_hour\n4096;2;a, b;m1.small;$0.50",
        &utf16,
    ] {
        assert_eq!(Catalog::parse(bytes), Catalog::parse(plain.as_bytes()));
    }
}

#[test]
fn a_bad_catalogue_is_refused_with_line_column_and_cause() {
    let many: String = (0..=MAX_TYPES).map(|index| format!("t{index},1,1,1\n")).collect();
    for (rows, message) in [
        ("", "no instance type"),
        ("a,NaN,1,1", "line 2, column on_demand_usd_per_hour: \"NaN\" is not a price"),
        ("\r\n\r\na,-1,1,1", "line 4, column on_demand_usd_per_hour"),
        ("a,1,0,1", "column vcpu: \"0\" must be at least 1"),
        ("a,1,1,4.096", "column memory_mib: \"4.096\" is not a count"),
        ("a,1,,1", "column vcpu: \"\" is empty"),
        ("a,0,5,1,1", "line 2: it has 5 cells, and the header has 4"),
        ("Total,1,1,1", "a sum of the other rows"),
        ("a b,1,1,1", "cannot be a label's value"),
        ("a,1,1,1\r\na,2,2,2", "line 3, column instance_type: \"a\" is already on line 2"),
        (&many, "more than 10000"),
        (&" ".repeat(MAX_BYTES), "larger than 8 MiB"),
    ] {
        let error = Catalog::parse(format!("{HEADER}\n{rows}").as_bytes()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(Catalog::parse(b"instance_type,vcpu").unwrap_err().to_string().contains("no column on_demand_usd"));
}

#[test]
fn a_bad_class_is_refused_with_its_field() {
    for (spec, field) in [
        (json!({"kubelet": {"maxPods": -1}}), "spec.kubelet.maxPods: "),
        (json!({"kubelet": {"kubeReserved": {"memory": "1GB"}}}), "spec.kubelet.kubeReserved: memory"),
        (json!({"kubelet": {"evictionHard": {"nodefs.available": "120%"}}}), "evictionHard.nodefs.available: "),
        (json!({"blockDeviceMappings": [{"ebs": {"volumeSize": "big"}}]}), "blockDeviceMappings[0].ebs.volumeSize: "),
        (json!({"amiSelectorTerms": [{"alias": "ubuntu@latest"}]}), "spec.amiSelectorTerms[0].alias: "),
        (json!({"amiFamily": "AL2", "amiSelectorTerms": [{"alias": "al2023@latest"}]}), "spec.amiFamily: "),
    ] {
        let error = ClassSettings::from_spec(&spec).unwrap_err().to_string();
        assert!(error.contains(field), "{error}");
    }
}

prop_compose! {
    fn instance_type()(
        name in "[a-z][0-9]\\.[a-z0-9]{1,8}",
        (on_demand_price, spot_price) in (0.0..1e6, prop::option::of(0.0..1.0)),
        zones in prop::collection::btree_map("[a-f]|[a-z]{2}-[1-3][a-c]", prop::option::of(0.0..9.0), 1..5),
        (cpus, memory_mib, arch) in (1..u32::MAX, 1..u32::MAX, "amd64|arm64"),
        [cpu_manufacturer, hypervisor, gpu_manufacturer, gpu_name] in prop::array::uniform("([a-z](-[a-z0-9])?)?"),
        [gpus, gpu_memory_mib, neuron_devices, local_nvme_gb, clock_mhz] in prop::array::uniform(0..9u32),
        [interfaces, addresses_per_interface, pod_interfaces, network_mbps, ebs_mbps] in any::<[u32; 5]>(),
        encrypts_in_transit in any::<Option<bool>>(),
    ) -> InstanceType {
        InstanceType {
            zone_spot_prices: zones.iter().filter_map(|(zone, price)| Some((zone.clone(), (*price)?))).collect(),
            zones: zones.into_keys().collect(),
            name, on_demand_price, spot_price, cpus, memory_mib, arch, cpu_manufacturer, clock_mhz, hypervisor, gpus,
            gpu_manufacturer, gpu_name, gpu_memory_mib, neuron_devices, local_nvme_gb, interfaces,
            addresses_per_interface, pod_interfaces, network_mbps, ebs_mbps, encrypts_in_transit,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_exported_is_read_back(mut types in prop::collection::vec(instance_type(), 1..4)) {
        types.iter_mut().enumerate().for_each(|(index, one)| one.name += &index.to_string());
        let catalog = Catalog::new(types);
        prop_assert_eq!(Catalog::parse(catalog.to_csv().as_bytes()), Ok(catalog));
    }

    #[test]
    fn whatever_is_accepted_gives_sound_offerings(
        cells in prop::collection::vec("[1-9]|[1-9][0-9]{0,8}|[1-9][0-9]{0,4}|4294967295|[-.e\"é0-9]{0,3}", 6)
    ) {
        let text = format!("{HEADER},max_enis,ipv4_per_eni,local_nvme_gb\ninf1.a,{}", cells.join(","));
        if let Ok(catalog) = Catalog::parse(text.as_bytes()) {
            for offering in catalog.offerings("r", &ClassSettings::default()).iter() {
                prop_assert!(offering.price_per_hour >= 0.0);
                prop_assert_eq!(offering.capacity.exceeded_by(&offering.allocatable), None);
                prop_assert!(offering.allocatable.0.values().all(|amount| *amount >= 0));
            }
        }
    }
}
