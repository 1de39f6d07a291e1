//! The kubelet's settings, as a configuration file and as flags.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use crate::text::{is_made_of, is_name};
use crate::{BadUserData, Node, Result};

pub const CLUSTER_DNS: &str = "clusterDNS";
pub const MAX_PODS: &str = "maxPods";
pub const PODS_PER_CORE: &str = "podsPerCore";

#[derive(Clone, Copy)]
enum Shape {
    Count,
    Switch,
    Addresses,
    /// With what stands between a key and its value in a flag.
    Pairs(char),
}

/// The fields that every format can carry, with their flags.
const COMMON: [(&str, &str, Shape); 12] = [
    (CLUSTER_DNS, "cluster-dns", Shape::Addresses),
    ("cpuCFSQuota", "cpu-cfs-quota", Shape::Switch),
    ("evictionHard", "eviction-hard", Shape::Pairs('<')),
    ("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period", Shape::Count),
    ("evictionSoft", "eviction-soft", Shape::Pairs('<')),
    ("evictionSoftGracePeriod", "eviction-soft-grace-period", Shape::Pairs('=')),
    ("imageGCHighThresholdPercent", "image-gc-high-threshold", Shape::Count),
    ("imageGCLowThresholdPercent", "image-gc-low-threshold", Shape::Count),
    ("kubeReserved", "kube-reserved", Shape::Pairs('=')),
    (MAX_PODS, "max-pods", Shape::Count),
    (PODS_PER_CORE, "pods-per-core", Shape::Count),
    ("systemReserved", "system-reserved", Shape::Pairs('=')),
];

fn common(field: &str) -> Option<(&'static str, Shape)> {
    COMMON.into_iter().find(|(name, ..)| *name == field).map(|(_, flag, shape)| (flag, shape))
}

pub fn cannot_carry(format: &str, field: &str) -> BadUserData {
    BadUserData::setting(format!("kubelet.{field}"), format!("{format} user data cannot carry it"))
}

/// Without what is unset or empty, and with every quantity as a string.
pub fn checked(settings: &Map<String, Value>) -> Result<Map<String, Value>> {
    let mut checked = Map::new();
    for (field, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
        let Some((_, shape)) = common(field) else {
            checked.insert(field.clone(), value.clone());
            continue;
        };
        let value = shape.read(value).ok_or_else(|| {
            BadUserData::setting(format!("kubelet.{field}"), format!("must be {}, not {value}", shape.description()))
        })?;
        if value != json!({}) && value != json!([]) {
            checked.insert(field.clone(), value);
        }
    }
    checked.sort_keys();
    Ok(checked)
}

impl Shape {
    fn read(self, value: &Value) -> Option<Value> {
        let is_address = |one: &Value| one.as_str().is_some_and(|text| text.parse::<IpAddr>().is_ok());
        let fits = match self {
            Self::Count => value.as_i64().is_some_and(|count| i32::try_from(count).is_ok()),
            Self::Switch => value.is_boolean(),
            Self::Addresses => value.as_array()?.iter().all(is_address),
            Self::Pairs(_) => {
                let pair =
                    |(key, value): (&String, _)| Some((is_name(key, "-.").then(|| key.clone())?, amount(value)?));
                let mut pairs: Map<_, _> = value.as_object()?.iter().map(pair).collect::<Option<_>>()?;
                pairs.sort_keys();
                return Some(pairs.into());
            }
        };
        fits.then(|| value.clone())
    }

    fn description(self) -> &'static str {
        match self {
            Self::Count => "a whole number",
            Self::Switch => "true or false",
            Self::Addresses => "a list of IP addresses",
            Self::Pairs(_) => "a map of quantities, percentages or durations",
        }
    }
}

fn amount(value: &Value) -> Option<Value> {
    let text = value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))?;
    let number = text.strip_suffix('%').unwrap_or(&text);
    (number.contains(|one: char| one.is_ascii_digit()) && is_made_of(number, ".+-")).then(|| text.into())
}

/// The node's settings, with its taints and the format's `fixed` settings, which it may not change.
pub fn configuration(format: &str, node: &Node, fixed: Map<String, Value>) -> Result<Map<String, Value>> {
    let mut all = node.kubelet.clone();
    for (field, value) in fixed.into_iter().chain([("registerWithTaints".to_owned(), json!(node.taints))]) {
        if all.get(&field).is_some_and(|own| *own != value) {
            return Err(BadUserData::setting(format!("kubelet.{field}"), format!("{format} user data sets it itself")));
        }
        all.insert(field, value);
    }
    Ok(all)
}

/// All but the DNS address, for which the bootstrap scripts have an argument of their own.
pub fn flags(format: &str, node: &Node) -> Result<String> {
    // The double quotes keep an old systemd from dropping a final `%`.
    let lists = [("node-labels", node.label_list()), ("register-with-taints", node.taint_list())];
    let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
    let mut flags = Vec::from_iter(lists.map(|(flag, list)| format!("--{flag}=\"{list}\"")));
    for (field, value) in &node.kubelet {
        match common(field).ok_or_else(|| cannot_carry(format, field))? {
            (_, Shape::Addresses) => {}
            (flag, Shape::Count | Shape::Switch) => flags.push(format!("--{flag}={value}")),
            (flag, Shape::Pairs(sign)) => {
                let spell = |(key, amount): (&String, &Value)| Some(format!("{key}{sign}{}", amount.as_str()?));
                let pairs = Vec::from_iter(value.as_object().into_iter().flatten().filter_map(spell));
                flags.push(format!("--{flag}=\"{}\"", pairs.join(",")));
            }
        }
    }
    Ok(flags.join(" "))
}

pub fn first_dns_address(node: &Node) -> Option<IpAddr> {
    node.kubelet.get(CLUSTER_DNS)?.get(0)?.as_str()?.parse().ok()
}
