//! The parts of an EC2NodeClass that change a node's size or labels.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
pub(crate) use slipway_api::ec2::AmiFamily as Family;
use slipway_api::quantity::{self, EPHEMERAL_STORAGE, MEMORY, Resources};

use crate::InstanceType;

const GIB: i64 = 1 << 30;

/// Read from an EC2NodeClass's spec. The default is Amazon Linux 2023 with nothing set.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct ClassSettings {
    pub(crate) family: Family,
    pub(crate) max_pods: Option<u32>,
    pub(crate) pods_per_core: Option<u32>,
    pub(crate) kube_reserved: Resources,
    pub(crate) system_reserved: Resources,
    pub(crate) memory_eviction: Threshold,
    pub(crate) storage_eviction: Threshold,
    pub(crate) disk_bytes: i64,
    pub(crate) uses_instance_store: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("spec.{field}: {cause}")]
pub struct BadClass {
    field: String,
    cause: String,
}

/// How much must stay free before the kubelet evicts pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Threshold {
    Bytes(i64),
    Percent(f64),
}

impl Default for ClassSettings {
    fn default() -> Self {
        Self {
            family: Family::default(),
            max_pods: None,
            pods_per_core: None,
            kube_reserved: Resources::default(),
            system_reserved: Resources::default(),
            memory_eviction: Threshold::Bytes(100 << 20),
            storage_eviction: Threshold::Percent(10.0),
            disk_bytes: data_disk(Family::default()).1,
            uses_instance_store: false,
        }
    }
}

impl TryFrom<Value> for ClassSettings {
    type Error = BadClass;

    fn try_from(spec: Value) -> Result<Self, BadClass> {
        Self::from_spec(&spec)
    }
}

impl ClassSettings {
    /// Fields that change neither a node's size nor its labels are not looked at.
    pub fn from_spec(spec: &Value) -> Result<Self, BadClass> {
        let spec: Option<Spec> =
            serde_path_to_error::deserialize(spec).map_err(|error| bad(error.path(), error.inner()))?;
        let mut spec = spec.unwrap_or_default();
        let (kubelet, defaults) = (spec.kubelet.take().unwrap_or_default(), Self::default());
        let family = spec.family()?;
        Ok(Self {
            family,
            max_pods: kubelet.max_pods,
            pods_per_core: kubelet.pods_per_core,
            memory_eviction: kubelet.threshold("memory.available")?.unwrap_or(defaults.memory_eviction),
            storage_eviction: kubelet.threshold("nodefs.available")?.unwrap_or(defaults.storage_eviction),
            kube_reserved: kubelet.kube_reserved.unwrap_or_default(),
            system_reserved: kubelet.system_reserved.unwrap_or_default(),
            disk_bytes: spec.disk_bytes(family)?,
            uses_instance_store: spec.instance_store_policy.is_some(),
        })
    }

    pub(crate) fn boots(&self, one: &InstanceType) -> bool {
        self.family.windows_build().is_none() || one.arch == "amd64"
    }
}

/// The device that holds pods' files, where that is known, and its default size.
fn data_disk(family: Family) -> (Option<&'static str>, i64) {
    match family {
        Family::Al2 | Family::Al2023 => (Some("/dev/xvda"), 20 * GIB),
        Family::Bottlerocket => (Some("/dev/xvdb"), 20 * GIB),
        Family::Custom => (None, 20 * GIB),
        Family::Ubuntu => (Some("/dev/sda1"), 20 * GIB),
        Family::Windows2019 | Family::Windows2022 | Family::Windows2025 => (Some("/dev/sda1"), 50 * GIB),
    }
}

impl Threshold {
    pub(crate) fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Bytes(bytes) => bytes,
            // The kubelet's way to turn a signal off.
            Self::Percent(100.0) => 0,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0).ceil() as i64,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    ami_family: Option<Family>,
    ami_selector_terms: Option<Vec<AmiTerm>>,
    kubelet: Option<Kubelet>,
    block_device_mappings: Option<Vec<Mapping>>,
    instance_store_policy: Option<StorePolicy>,
}

#[derive(Deserialize)]
struct AmiTerm {
    alias: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Kubelet {
    max_pods: Option<u32>,
    pods_per_core: Option<u32>,
    kube_reserved: Option<Resources>,
    system_reserved: Option<Resources>,
    eviction_hard: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    device_name: Option<String>,
    root_volume: Option<bool>,
    ebs: Option<Ebs>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ebs {
    volume_size: Option<Value>,
}

#[derive(Deserialize)]
enum StorePolicy {
    #[serde(rename = "RAID0")]
    Raid0,
}

impl Spec {
    fn family(&self) -> Result<Family, BadClass> {
        let mut terms = self.ami_selector_terms.iter().flatten().enumerate();
        let Some((index, alias)) = terms.find_map(|(index, term)| Some((index, term.alias.as_ref()?))) else {
            return Ok(self.ami_family.unwrap_or_default());
        };
        let Some((named, _)) = Family::of_alias(alias) else {
            let families = "al2, al2023, bottlerocket, or (only @latest) windows2019, windows2022 or windows2025";
            let cause = format!("{alias:?} is not FAMILY@VERSION with a family of {families}");
            return Err(bad(format!("amiSelectorTerms[{index}].alias"), cause));
        };
        match self.ami_family {
            Some(Family::Custom) => Ok(Family::Custom),
            Some(family) if family != named => Err(bad("amiFamily", format!("must be Custom or match {alias:?}"))),
            _ => Ok(named),
        }
    }

    fn disk_bytes(&self, family: Family) -> Result<i64, BadClass> {
        let mut disks = Vec::new();
        for (index, mapping) in self.block_device_mappings.iter().flatten().enumerate() {
            let size = mapping.ebs.as_ref().and_then(|ebs| ebs.volume_size.as_ref());
            let size = size.map(|size| quantity::parse(EPHEMERAL_STORAGE, &text_of(size))).transpose();
            let field = format!("blockDeviceMappings[{index}].ebs.volumeSize");
            disks.push((mapping, size.map_err(|error| bad(field, error))?));
        }
        let size_where = |wanted: &dyn Fn(&Mapping) -> bool| disks.iter().rfind(|(mapping, _)| wanted(mapping))?.1;
        let (device, default) = data_disk(family);
        let root = size_where(&|mapping| mapping.root_volume == Some(true));
        let data = size_where(&|mapping| device.is_none() || mapping.device_name.as_deref() == device);
        Ok(root.or(data).unwrap_or(default))
    }
}

impl Kubelet {
    fn threshold(&self, signal: &str) -> Result<Option<Threshold>, BadClass> {
        let Some(text) = self.eviction_hard.as_ref().and_then(|signals| signals.get(signal)).map(text_of) else {
            return Ok(None);
        };
        let threshold = match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Threshold::Percent),
            None => quantity::parse(MEMORY, &text).ok().map(Threshold::Bytes),
        };
        let cause = || format!("{text:?} is neither a quantity such as 500Mi nor a share such as 5%");
        threshold.map(Some).ok_or_else(|| bad(format!("kubelet.evictionHard.{signal}"), cause()))
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn bad(field: impl ToString, cause: impl ToString) -> BadClass {
    BadClass { field: field.to_string(), cause: cause.to_string() }
}
