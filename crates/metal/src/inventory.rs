//! Inventories, between the agent's terms and the API's.

use slipway_api::metal::{Cpu, Disk, Inventory, Nic, SkippedDisk};
use slipway_api::quantity::{self, MEMORY};
use slipway_metal_protocol as wire;

/// Of disks, and of NICs.
pub const MOST_PARTS: usize = 256;
const LONGEST_TEXT: usize = 256;

pub fn from_agent(found: &wire::Inventory) -> Inventory {
    let text = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT)].replace(char::is_control, " ");
    let size = |bytes: u64| quantity::format(MEMORY, i64::try_from(bytes).unwrap_or(i64::MAX));
    let disk = |disk: &wire::Disk| Disk {
        name: text(&disk.name),
        size: size(disk.bytes),
        rotational: disk.is_rotational,
        trim: disk.can_discard,
        serial: text(&disk.serial),
        wwn: text(&disk.wwn),
        model: text(&disk.model),
    };
    let speed = |megabits: u32| match megabits {
        0 => "0".to_owned(),
        _ if megabits.is_multiple_of(1000) => format!("{}G", megabits / 1000),
        _ => format!("{megabits}M"),
    };
    let nic = |nic: &wire::Nic| Nic { name: text(&nic.name), mac: text(&nic.mac), speed: speed(nic.megabits) };
    let skipped = |disk: &wire::Skipped| SkippedDisk { name: text(&disk.name), reason: text(&disk.reason) };
    let (model_name, architecture) = (text(&found.cpu_model), text(&found.architecture));
    Inventory {
        cpu: Cpu { model_name, architecture, cpus: found.cpus.to_string() },
        ram: size(found.memory_bytes),
        storage: found.disks.iter().map(disk).collect(),
        nics: found.nics.iter().map(nic).collect(),
        uefi: found.is_uefi,
        skipped_storage: found.skipped_disks.iter().map(skipped).collect(),
    }
}

pub fn for_agent(disk: &Disk) -> wire::Disk {
    wire::Disk {
        name: disk.name.clone(),
        bytes: disk.bytes().cast_unsigned(),
        is_rotational: disk.rotational,
        can_discard: disk.trim,
        serial: disk.serial.clone(),
        wwn: disk.wwn.clone(),
        model: disk.model.clone(),
    }
}

/// Whether they differ only as two boots of one machine do: in names, link speeds and a little memory.
///
/// A name that an administrator has read in an inventory must go on meaning the same disk.
pub fn is_same_machine(old: &Inventory, new: &Inventory) -> bool {
    let parts = |inventory: &Inventory| {
        let disks = inventory.storage.iter().map(|disk| [&disk.serial, &disk.wwn, &disk.size].map(String::clone));
        let nics = inventory.nics.iter().map(|nic| [nic.mac.to_lowercase(), String::new(), String::new()]);
        let mut all = Vec::from_iter(disks.chain(nics));
        all.sort();
        (all, inventory.cpu.clone(), inventory.uefi, inventory.skipped_storage.len())
    };
    parts(old) == parts(new) && (old.memory_bytes() - new.memory_bytes()).abs() <= old.memory_bytes() / 50
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_that_swap_names_are_no_change_and_a_new_disk_is() {
        let machine = |disks: &[(&str, &str)], memory_bytes| {
            let disk = |(name, serial): &(&str, &str)| wire::Disk {
                name: (*name).into(),
                serial: (*serial).into(),
                bytes: 1_000_204_886_016,
                ..Default::default()
            };
            from_agent(&wire::Inventory { disks: disks.iter().map(disk).collect(), memory_bytes, ..Default::default() })
        };
        let first = machine(&[("sda", "A"), ("sdb", "B")], 8 << 30);
        assert_eq!(for_agent(&first.storage[0]).bytes, 1_000_204_886_016);
        assert!(is_same_machine(&first, &machine(&[("sda", "B"), ("sdb", "A")], (8 << 30) - 4096)));
        assert!(!is_same_machine(&first, &machine(&[("sda", "A"), ("sdb", "C")], 8 << 30)));
        assert!(!is_same_machine(&first, &machine(&[("sda", "A"), ("sdb", "B")], 4 << 30)));
    }
}
