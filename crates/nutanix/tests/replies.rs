//! Real replies, and what is left of them when fields are missing.
#![cfg(test)]

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use slipway_nutanix::{Cluster, Host, Layout, Topology, Vm, label_value};

fn recorded(name: &str) -> Option<Vec<Value>> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/nutanix/recorded").join(name);
    let content = std::fs::read(&file).inspect_err(|_| println!("skipped: there is no {}", file.display())).ok()?;
    serde_json::from_slice::<Value>(&content).unwrap()["body"]["data"].as_array().cloned()
}

#[test]
fn every_recorded_vm_has_a_place() {
    let (Some(hosts), Some(clusters), Some(vms)) = (
        recorded("refresher-01-clustermgmt-v4.0-config-hosts.json"),
        recorded("refresher-02-clustermgmt-v4.0-config-clusters.json"),
        recorded("refresher-03-vmm-v4.0-ahv-config-vms.json"),
    ) else {
        return;
    };
    let layout = Layout {
        clusters: clusters.iter().filter_map(Cluster::read).collect(),
        hosts: hosts.iter().filter_map(Host::read).collect(),
        categories: Vec::new(),
    };
    let vms = Vec::from_iter(vms.iter().filter_map(Vm::read));
    assert_eq!(vms.len(), 26);
    for vm in &vms {
        assert_eq!(layout.place(vm, &Topology::Prism).unwrap(), ["Unnamed", "Acme"]);
        assert_eq!(layout.moving_labels(vm, true).len(), if vm.is_off() { 2 } else { 4 }, "{}", vm.name);
    }
    assert_eq!(vms[0].provider_id(), "nutanix://69a6d1c5-79b6-4178-a529-46238569eeb2");
    assert_eq!(format!("{:?}", vms[0].addresses), "[192.168.1.150]");
}

fn whole_vm() -> Value {
    let info = json!({"ipv4Config": {"ipAddress": {"value": "10.0.0.1"}}, "ipv4Info": {"learnedIpAddresses": [{"value": "10.0.0.2"}]}});
    json!({
        "extId": "AB", "name": "n", "biosUuid": "cd", "powerState": "ON", "cluster": {"extId": "pe"}, "host": {"extId": "h"},
        "categories": [{"extId": "c"}], "customAttributes": [" ProviderID : Ef "],
        "nics": [{"nicNetworkInfo": info, "networkInfo": info}],
    })
}

/// Takes fields out, or puts something else in their place.
fn damage(value: &mut Value, dice: &mut impl Iterator<Item = u8>) {
    match (dice.next(), &mut *value) {
        (Some(0), _) => *value = Value::Null,
        (Some(1), _) => *value = json!("$REDACTED"),
        (Some(2), _) => *value = json!(7),
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| damage(item, dice)),
        (_, Value::Object(fields)) => {
            fields.retain(|_, _| dice.next() != Some(3));
            fields.values_mut().for_each(|field| damage(field, dice));
        }
        _ => {}
    }
}

#[test]
fn an_attribute_replaces_the_id() {
    assert_eq!(Vm::read(&whole_vm()).unwrap().provider_id(), "nutanix://Ef");
    assert_eq!(Vm::read(&json!({"extId": "AB"})).unwrap().provider_id(), "nutanix://ab");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_vm_invents_nothing(dice in prop::collection::vec(0..20_u8, 100)) {
        let mut damaged = whole_vm();
        damage(&mut damaged, &mut dice.into_iter());
        damaged = if damaged.is_object() { damaged } else { json!({}) };
        damaged["extId"] = json!("ab");
        let (vm, whole) = (Vm::read(&damaged).unwrap(), Vm::read(&whole_vm()).unwrap());
        prop_assert!(!vm.is_off() && vm.addresses.iter().all(|address| whole.addresses.contains(address)));
    }

    #[test]
    fn any_name_yields_a_valid_label(name in prop::collection::vec(prop_oneof![any::<char>(), prop::sample::select(&['a', '7', '-', '_', '.', ' '][..])], 0..150)) {
        let label = label_value(&String::from_iter(&name));
        let is_edge = |byte: Option<u8>| byte.is_none_or(|byte| byte.is_ascii_alphanumeric());
        prop_assert!(label.len() <= 63 && is_edge(label.bytes().next()) && is_edge(label.bytes().last()));
        prop_assert!(label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)));
        prop_assert_eq!(label.is_empty(), !name.iter().any(char::is_ascii_alphanumeric));
        prop_assert_eq!(&label_value(&label), &label);
    }
}
