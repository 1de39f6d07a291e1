//! BareMetalHardware: a machine that an administrator has accepted.

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::network::{BondMode, NetworkRef};
use super::work::Work;
use super::{Condition, Conditions, Disk, Inventory, Verdict};
use crate::quantity::{self, MEMORY};
use crate::schema::{fixed, rule};

pub const FINALIZER: &str = "bmh.finalizer.baremetal.com.rmb938";
pub const UNSCHEDULABLE_TAINT: &str = "hardware.baremetal.com.rmb938/unschedulable";
pub const NOT_READY_TAINT: &str = "hardware.baremetal.com.rmb938/not-ready";

pub const HARDWARE_SET: &str = "HardwareSet";
pub const NICS_VALID: &str = "NicsValid";
pub const IMAGE_DRIVE_VALID: &str = "ImageDriveValid";
/// False while its UUID or its BMC may be another machine's.
pub const UNIQUE: &str = "Unique";
/// Only where it has a BMC.
pub const BMC_REACHABLE: &str = "BMCReachable";

/// An annotation, which is removed again: work that has failed is begun anew.
pub const RETRY: &str = "slipway.dev/retry";
/// Likewise: it takes the inventory that its BareMetalDiscovery has now.
pub const ACCEPT_INVENTORY: &str = "slipway.dev/accept-inventory";
/// An annotation: what it counts as costing, in US dollars.
pub const PRICE_PER_HOUR: &str = "slipway.dev/price-per-hour";

/// A machine that may be installed and wiped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "baremetal.com.rmb938", version = "v1alpha1", kind = "BareMetalHardware", shortname = "bmh")]
#[kube(plural = "baremetalhardwares", namespaced, status = "HardwareStatus")]
#[kube(doc = "A machine that may be installed and wiped.")]
#[kube(printcolumn = r#"{"name": "CPU Model", "type": "string", "jsonPath": ".status.hardware.cpu.modelName"}"#)]
#[kube(printcolumn = r#"{"name": "CPU Count", "type": "string", "jsonPath": ".status.hardware.cpu.cpus"}"#)]
#[kube(printcolumn = r#"{"name": "Ram", "type": "string", "jsonPath": ".status.hardware.ram"}"#)]
#[kube(printcolumn = r#"{"name": "On", "type": "boolean", "jsonPath": ".status.poweredOn"}"#)]
#[kube(printcolumn = r#"{"name": "Action", "type": "string", "jsonPath": ".status.work.action"}"#)]
#[kube(printcolumn = r#"{"name": "Step", "type": "string", "jsonPath": ".status.work.step"}"#)]
#[kube(printcolumn = r#"{"name": "Instance", "type": "string", "jsonPath": ".status.instanceRef.name"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct HardwareSpec {
    /// The UUID in its firmware.
    #[serde(rename = "systemUUID")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = fixed()))]
    pub system_uuid: String,
    /// Lets Slipway switch it on and off, install it and wipe all its disks.
    #[serde(default)]
    pub can_provision: bool,
    /// The disk for the image, by its name in the inventory.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image_drive: String,
    /// Chooses that disk by what it is like. Of those that fit, the smallest is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_disk: Option<DiskHints>,
    /// The NICs and bonds that an instance gets addresses on. One of them is the primary.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = NicSpec::rules()))]
    pub nics: Vec<NicSpec>,
    /// An instance must tolerate them to get the machine. PreferNoSchedule has no effect, and NoExecute evicts nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Absent: someone must restart it by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bmc: Option<Bmc>,
    /// What its BMC is asked for.
    #[serde(default)]
    pub boot_mode: BootMode,
    /// How its disks are wiped after each instance.
    #[serde(default)]
    pub wipe: Wipe,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskHints {
    /// The whole serial number, exactly as in the inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The whole WWN as in the inventory, in upper or lower case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwn: Option<String>,
    /// A part of the model's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Such as 200Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9]{1,6}([KMGT]i|[kMGT])?$"))]
    pub min_size: Option<String>,
    /// True takes only a spinning disk, and false only another. Absent: either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotational: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NicSpec {
    /// As in the inventory. A bond's is free.
    #[schemars(length(max = 63), pattern("^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub name: String,
    /// It has the default routes and the name servers.
    pub primary: bool,
    pub network_ref: NetworkRef,
    /// Makes it a bond of several NICs of the inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    /// The tag of that network. Absent: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    /// In bytes, for the link, a bond's members and its VLANs. Absent: left to the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 576, max = 16000))]
    pub mtu: Option<u16>,
    /// Further networks that it has an address in, such as one for IPv6.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub extra_networks: Vec<Attachment>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub network_ref: NetworkRef,
    /// The tag of that network. Absent: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bond {
    /// Names in the inventory.
    #[schemars(length(min = 1, max = 16))]
    pub interfaces: Vec<String>,
    #[serde(default)]
    pub mode: BondMode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule(
    "[has(self.certificateSHA256), has(self.certificateAuthorities), self.insecure].filter(given, given).size() <= 1",
    "give only one of certificateSHA256, certificateAuthorities and insecure",
)))]
#[serde(rename_all = "camelCase")]
pub struct Bmc {
    /// `ipmi://HOST[:PORT]`, or `redfish://HOST[:PORT]` and perhaps a system's path; `redfish+http://` has no TLS.
    #[schemars(length(max = 512), pattern(r"^(ipmi|redfish|redfish\+http)://[^@ ]+$"))]
    pub address: String,
    /// A Secret beside it, with `username` and `password`.
    pub credentials_secret: String,
    /// The fingerprint of the only certificate to accept.
    #[serde(rename = "certificateSHA256", skip_serializing_if = "Option::is_none")]
    pub certificate_sha256: Option<String>,
    /// Certificates to trust, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authorities: Option<String>,
    /// Accepts any certificate.
    #[serde(default)]
    pub insecure: bool,
    /// For a BMC that reports another UUID than its machine has.
    #[serde(default, rename = "ignoreUUID")]
    pub ignores_uuid: bool,
}

/// Auto is the one in its inventory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BootMode {
    #[default]
    Auto,
    #[serde(rename = "BIOS")]
    Bios,
    #[serde(rename = "UEFI")]
    Uefi,
}

/// Full zeroes every byte. Quick zeroes the ends of each disk and partition, and discards what it can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Wipe {
    #[default]
    Full,
    Quick,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HardwareStatus {
    /// HardwareSet, NicsValid, ImageDriveValid, Unique and, with a BMC, BMCReachable. All must be true for an instance.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// What was accepted. No other disk is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Inventory>,
    /// The BareMetalInstance that has the machine. Absent: none has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_ref: Option<InstanceRef>,
    /// An instance may have left data on it. It gets no other until it has been wiped.
    #[serde(rename = "dirty", skip_serializing_if = "std::ops::Not::not")]
    pub is_dirty: bool,
    /// As its BMC last said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub powered_on: Option<bool>,
    /// The latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceRef {
    /// The name of the BareMetalInstance.
    pub name: String,
    /// The same as the BareMetalHardware's.
    pub namespace: String,
    /// Tells the instance from a later one of the same name.
    pub uid: String,
}

impl NicSpec {
    fn rules() -> Vec<ValidationRule> {
        let primary = rule("self.size() == 0 || self.exists_one(nic, nic.primary)", "exactly one must be primary");
        let names = rule("self.all(a, self.exists_one(b, a.name == b.name))", "their names must differ");
        [primary, names].concat()
    }

    /// Its own name, or those of its bond's members.
    pub fn ports(&self) -> &[String] {
        self.bond.as_ref().map_or(std::slice::from_ref(&self.name), |bond| &bond.interfaces)
    }

    pub fn attachments(&self) -> Vec<Attachment> {
        let own = Attachment { network_ref: self.network_ref.clone(), vlan: self.vlan };
        [&[own], &self.extra_networks[..]].concat()
    }
}

impl DiskHints {
    fn fit(&self, disk: &Disk) -> bool {
        let least = self.min_size.as_ref().and_then(|size| quantity::parse(MEMORY, size).ok());
        self.serial.as_ref().is_none_or(|serial| *serial == disk.serial)
            && self.wwn.as_ref().is_none_or(|wwn| wwn.eq_ignore_ascii_case(&disk.wwn))
            && self.model.as_ref().is_none_or(|model| disk.model.contains(model))
            && self.rotational.is_none_or(|rotational| rotational == disk.rotational)
            && disk.bytes() >= least.unwrap_or(0)
    }
}

impl HardwareSpec {
    pub fn image_disk<'a>(&self, inventory: &'a Inventory) -> Option<&'a Disk> {
        let is_chosen = !self.image_drive.is_empty() || self.root_disk.is_some();
        let fits = |disk: &&Disk| {
            (self.image_drive.is_empty() || self.image_drive == disk.name)
                && self.root_disk.as_ref().is_none_or(|hints| hints.fit(disk))
        };
        inventory.storage.iter().filter(|_| is_chosen).filter(fits).min_by_key(|disk| disk.bytes())
    }
}

impl HardwareStatus {
    /// What keeps it from being ready.
    pub fn fault(&self) -> Option<&Condition> {
        self.conditions.0.iter().find(|condition| condition.status != Verdict::True)
    }

    pub fn is_ready(&self) -> bool {
        [HARDWARE_SET, NICS_VALID, IMAGE_DRIVE_VALID, UNIQUE].iter().all(|kind| self.conditions.holds(kind))
            && !self.conditions.is(BMC_REACHABLE, Verdict::False)
    }
}

impl BareMetalHardware {
    pub fn has_uuid(&self, uuid: &str) -> bool {
        self.spec.system_uuid.eq_ignore_ascii_case(uuid)
    }

    pub fn inventory(&self) -> Option<&Inventory> {
        self.status.as_ref()?.hardware.as_ref()
    }

    pub fn instance_ref(&self) -> Option<&InstanceRef> {
        self.status.as_ref()?.instance_ref.as_ref()
    }

    pub fn work(&self) -> Option<&Work> {
        self.status.as_ref()?.work.as_ref()
    }

    pub fn is_dirty(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_dirty)
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(HardwareStatus::is_ready)
    }

    pub fn is_unique(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.conditions.holds(UNIQUE))
    }

    pub fn is_schedulable(&self) -> bool {
        self.spec.can_provision && self.metadata.deletion_timestamp.is_none()
    }

    /// Whether an instance could have it now, taints aside.
    pub fn is_free(&self) -> bool {
        self.is_schedulable() && self.is_ready() && self.instance_ref().is_none() && !self.is_dirty()
    }

    /// Those that an instance must tolerate. Slipway's own two only show what [`Self::is_free`] knows sooner.
    pub fn barring_taints(&self) -> impl Iterator<Item = &Taint> {
        let is_own = |taint: &Taint| [UNSCHEDULABLE_TAINT, NOT_READY_TAINT].contains(&taint.key.as_str());
        self.spec.taints.iter().filter(move |taint| taint.effect != "PreferNoSchedule" && !is_own(taint))
    }
}
