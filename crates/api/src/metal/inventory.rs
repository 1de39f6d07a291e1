//! What a machine has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::{self, CPU, MEMORY};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// Its processors, as Linux reports them.
    pub cpu: Cpu,
    /// The memory that Linux can use, as a quantity.
    pub ram: String,
    /// The built-in disks that can be written.
    pub storage: Vec<Disk>,
    /// Its network ports, by whose names a BareMetalHardware's spec.nics refers to them.
    pub nics: Vec<Nic>,
    /// It booted by UEFI.
    #[serde(default)]
    pub uefi: bool,
    /// Disks that are never written or wiped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_storage: Vec<SkippedDisk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cpu {
    /// That of the first processor in /proc/cpuinfo. Empty where that names none.
    pub model_name: String,
    /// In Kubernetes' words, such as amd64 or arm64.
    pub architecture: String,
    /// Logical ones, as a quantity.
    pub cpus: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// The kernel's, when the inventory was taken.
    pub name: String,
    /// In bytes, as a quantity.
    pub size: String,
    /// The kernel takes it for a spinning disk.
    pub rotational: bool,
    /// It can discard blocks, which a Quick wipe makes use of.
    pub trim: bool,
    /// Empty if it reports none. The agent finds a disk by this and its WWN, and never by its name.
    pub serial: String,
    /// Its worldwide name, as the kernel writes it, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub wwn: String,
    /// As the disk reports it. A BareMetalHardware's rootDisk.model matches any part of it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nic {
    /// The kernel's, when the inventory was taken. The installed system finds it by its MAC address instead.
    pub name: String,
    /// Its MAC address, which its endpoints get.
    pub mac: String,
    /// In bits a second, as a quantity. Zero where the link does not say.
    pub speed: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedDisk {
    /// The kernel's, when the inventory was taken.
    pub name: String,
    /// Why it is left alone, such as that it is read-only, removable, or attached by USB or over a network.
    pub reason: String,
}

impl Inventory {
    pub fn millicores(&self) -> i64 {
        quantity::parse(CPU, &self.cpu.cpus).unwrap_or(0)
    }

    pub fn memory_bytes(&self) -> i64 {
        quantity::parse(MEMORY, &self.ram).unwrap_or(0)
    }

    pub fn nic(&self, name: &str) -> Option<&Nic> {
        self.nics.iter().find(|nic| nic.name == name)
    }

    pub fn has_mac(&self, mac: &str) -> bool {
        self.nics.iter().any(|nic| nic.mac.eq_ignore_ascii_case(mac))
    }
}

impl Disk {
    pub fn bytes(&self) -> i64 {
        quantity::parse(MEMORY, &self.size).unwrap_or(0)
    }
}
