//! What a machine has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::{self, CPU, MEMORY};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub cpu: Cpu,
    /// The memory that Linux can use, as a quantity.
    pub ram: String,
    /// The built-in disks that can be written.
    pub storage: Vec<Disk>,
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
    pub model_name: String,
    pub architecture: String,
    /// Logical ones, as a quantity.
    pub cpus: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// The kernel's, when the inventory was taken.
    pub name: String,
    pub size: String,
    pub rotational: bool,
    pub trim: bool,
    pub serial: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub wwn: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nic {
    pub name: String,
    pub mac: String,
    /// In bits a second, as a quantity. Zero where the link does not say.
    pub speed: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedDisk {
    pub name: String,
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
