//! Whether a machine is fit for use: its conditions, and the taints that follow from them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slipway_api::condition::Finding;
use slipway_api::metal::hardware::{HardwareSpec, NOT_READY_TAINT, UNSCHEDULABLE_TAINT};
use slipway_api::metal::{BareMetalDiscovery, BareMetalHardware, Inventory, is_placeholder};
use slipway_operator::Key;

use crate::inventory::for_agent;

pub fn nics(spec: &HardwareSpec, inventory: &Inventory) -> Finding {
    if spec.nics.is_empty() {
        return Finding::no("NicsAreNotSet", "spec.nics is empty");
    }
    let ports = Vec::from_iter(spec.nics.iter().flat_map(|nic| nic.ports()));
    for (place, port) in ports.iter().enumerate() {
        if inventory.nic(port).is_none() {
            let known = Vec::from_iter(inventory.nics.iter().map(|nic| nic.name.as_str()));
            return Finding::no("InvalidNics", format!("spec.nics: it has no {port}, only {}", known.join(", ")));
        } else if ports[..place].contains(port) {
            return Finding::no("InvalidNics", format!("spec.nics: {port} is used twice"));
        }
    }
    Finding::yes("ValidNics")
}

pub fn image_drive(spec: &HardwareSpec, inventory: &Inventory) -> Finding {
    if spec.image_drive.is_empty() && spec.root_disk.is_none() {
        return Finding::no("ImageDriveIsNotSet", "give spec.imageDrive or spec.rootDisk");
    }
    let invalid = |cause: String| Finding::no("InvalidImageDrive", cause);
    let Some(chosen) = spec.image_disk(inventory) else {
        return match inventory.skipped_storage.iter().find(|disk| disk.name == spec.image_drive) {
            Some(skipped) => invalid(format!("spec.imageDrive: {} cannot be used: {}", skipped.name, skipped.reason)),
            None => invalid("no disk in status.hardware.storage fits spec.imageDrive and spec.rootDisk".to_owned()),
        };
    };
    // Each must be found again to be wiped, not only the one that is written.
    let disks = Vec::from_iter(inventory.storage.iter().map(for_agent));
    match disks.iter().find(|disk| disks.iter().filter(|other| disk.matches(other)).count() > 1) {
        Some(disk) => invalid(format!("no serial or WWN tells {} from another disk", disk.name)),
        None => Finding { message: format!("{} ({})", chosen.name, chosen.size), ..Finding::yes("ValidImageDrive") },
    }
}

/// Says what another machine's record shares with this one's, that no two may.
pub fn rivalry_with(own: &BareMetalHardware) -> impl Fn(&BareMetalHardware) -> Option<&'static str> + '_ {
    let place = |one: &BareMetalHardware| slipway_bmc::place(&one.spec.bmc.as_ref()?.address).ok();
    let own_place = place(own);
    move |other| match () {
        () if other.metadata.uid == own.metadata.uid => None,
        () if other.has_uuid(&own.spec.system_uuid) => Some("systemUUID"),
        () => (own_place.is_some() && own_place == place(other)).then_some("BMC"),
    }
}

pub fn uniqueness<'a>(
    own: &BareMetalHardware,
    discovery: Option<&BareMetalDiscovery>,
    mut all: impl Iterator<Item = &'a BareMetalHardware>,
) -> Finding {
    let (conflict, shares) = (|cause: String| Finding::no("Conflict", cause), rivalry_with(own));
    if is_placeholder(&own.spec.system_uuid) {
        conflict("many machines have this UUID; set one of its own in its firmware".to_owned())
    } else if let Some((other, what)) = all.find_map(|other| Some((other, shares(other)?))) {
        conflict(format!("BareMetalHardware {} has the same {what}", Key::of(other)))
    } else if let Some(other) = discovery.and_then(|found| found.status.as_ref()?.conflicts.first()) {
        conflict(format!("{}: {}", other.mac, other.message))
    } else {
        Finding::yes("Unique")
    }
}

/// The taints that it should have. Those that stay keep their time.
pub fn taints(hardware: &BareMetalHardware, now: Timestamp) -> Vec<Taint> {
    let mut all = hardware.spec.taints.clone();
    let is_not_ready = !hardware.is_ready() || (hardware.is_dirty() && hardware.instance_ref().is_none());
    for (key, applies) in [(UNSCHEDULABLE_TAINT, !hardware.is_schedulable()), (NOT_READY_TAINT, is_not_ready)] {
        if !applies {
            all.retain(|taint| taint.key != key);
        } else if all.iter().all(|taint| taint.key != key) {
            all.push(Taint { key: key.into(), effect: "NoSchedule".into(), time_added: Some(Time(now)), value: None });
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdicts(fields: Value, serials: [&str; 2]) -> [String; 2] {
        let disk = |name: &str, size: &str, serial: &str| json!({"name": name, "size": size, "rotational": false, "trim": true, "serial": serial});
        let inventory = json!({
            "cpu": {"modelName": "", "architecture": "amd64", "cpus": "2"}, "ram": "1Gi",
            "storage": [disk("sda", "2Ti", serials[0]), disk("sdb", "200Gi", serials[1])],
            "skippedStorage": [{"name": "sdc", "reason": "it is read-only"}],
            "nics": [{"name": "eth0", "mac": "02:00:00:00:00:01", "speed": "1G"}],
        });
        let mut spec = json!({"systemUUID": "u"});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let (spec, inventory) = (serde_json::from_value(spec).unwrap(), serde_json::from_value(inventory).unwrap());
        [image_drive(&spec, &inventory), nics(&spec, &inventory)].map(|one| format!("{}: {}", one.reason, one.message))
    }

    #[test]
    fn the_image_disk_is_chosen_by_name_and_hints_together() {
        for (fields, verdict) in [
            (json!({}), "ImageDriveIsNotSet"),
            (json!({"imageDrive": "sda"}), "ValidImageDrive: sda"),
            (json!({"rootDisk": {}}), "ValidImageDrive: sdb"),
            (json!({"rootDisk": {"minSize": "1T"}}), "ValidImageDrive: sda"),
            (json!({"imageDrive": "sda", "rootDisk": {"serial": "B"}}), "InvalidImageDrive: no disk"),
            (json!({"imageDrive": "sdc"}), "InvalidImageDrive: spec.imageDrive: sdc cannot be used: it is read-only"),
        ] {
            let [said, _] = verdicts(fields, ["A", "B"]);
            assert!(said.starts_with(verdict), "{said}");
        }
        assert!(verdicts(json!({"imageDrive": "sda"}), ["A", "A"])[0].contains("no serial or WWN tells sda"));
        assert!(verdicts(json!({"imageDrive": "sda"}), ["", ""])[0].starts_with("ValidImageDrive"));
    }

    #[test]
    fn each_port_exists_and_is_used_once() {
        let network = json!({"name": "n", "kind": "k", "group": "g"});
        let bond = |ports: Value| json!({"nics": [{"name": "b", "primary": true, "networkRef": network, "bond": {"interfaces": ports}}]});
        let said = |ports| verdicts(bond(ports), ["A", "B"])[1].clone();
        assert_eq!(said(json!(["eth0"])), "ValidNics: ");
        assert_eq!(said(json!(["eth0", "eth1"])), "InvalidNics: spec.nics: it has no eth1, only eth0");
        assert_eq!(said(json!(["eth0", "eth0"])), "InvalidNics: spec.nics: eth0 is used twice");
    }
}
