//! The kubelet's settings, which were a pool's before v1 and are a class's since.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{Amount, parse};
use crate::schema::rule;

pub(super) const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
pub(super) const SIGNALS: [&str; 6] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
];
pub(super) const GC_ORDER: &str = "imageGCHighThresholdPercent must be above imageGCLowThresholdPercent";
pub(super) const SOFT_PAIRS: &str = "evictionSoft and evictionSoftGracePeriod must name the same signals";
const QUANTITY: &str = r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?";

/// Settings for the nodes' kubelets, under the names that a KubeletConfiguration gives them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules()))]
pub struct Kubelet {
    /// The name servers that pods get. AL2, Bottlerocket and Windows take only the first.
    #[serde(rename = "clusterDNS", skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// The most pods on a node, which the autoscaler plans with. Absent: 110 in a hosted cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_pods: Option<i32>,
    /// Lowers the most pods to this many for each vCPU, unless it is 0. Bottlerocket ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    /// The cpu, memory, ephemeral-storage and pid kept for the system. The autoscaler plans with what is left.
    #[serde(deserialize_with = "amounts", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "reserved")]
    pub system_reserved: BTreeMap<String, String>,
    /// What is kept for the kubelet and the runtime. An amount replaces Slipway's own for that resource.
    #[serde(deserialize_with = "amounts", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "reserved")]
    pub kube_reserved: BTreeMap<String, String>,
    /// By signal, such as memory.available, the quantity or percentage below which pods are evicted at once.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "thresholds")]
    pub eviction_hard: BTreeMap<String, String>,
    /// By signal, the level below which pods are evicted after a grace period. The autoscaler does not count it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "thresholds")]
    pub eviction_soft: BTreeMap<String, String>,
    /// By signal, how long its soft level may be crossed, such as 1m. It must name the signals of evictionSoft.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = SIGNALS.len()))]
    pub eviction_soft_grace_period: BTreeMap<String, String>,
    /// The most seconds that a pod gets to stop in a soft eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    /// How full the disk may be before unused images are deleted. It must be above the low threshold.
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// How full the disk may still be when the deleting of images stops.
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether the kubelet throttles containers at their CPU limits.
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
}

impl Kubelet {
    /// Reads a pool's or a Provisioner's own settings. Errors are `kubelet.path: cause`.
    pub fn read(settings: &Value) -> Result<Self, String> {
        let mut settings = settings.clone();
        let runtime = settings.as_object_mut().and_then(|fields| fields.remove("containerRuntime"));
        if runtime.is_some_and(|runtime| !runtime.is_null() && runtime != "containerd") {
            return Err("kubelet.containerRuntime: Kubernetes has only containerd since 1.24; remove it".to_owned());
        }
        parse("kubelet", &settings)
    }
}

fn amounts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let amounts = BTreeMap::<String, Amount>::deserialize(deserializer)?;
    Ok(amounts.into_iter().map(|(name, amount)| (name, amount.0)).collect())
}

fn rules() -> Value {
    let (high, low) = ("self.imageGCHighThresholdPercent", "self.imageGCLowThresholdPercent");
    let (soft, grace) = ("self.evictionSoft", "self.evictionSoftGracePeriod");
    let covers = |one, other| format!("(!has({one}) || {one}.all(signal, has({other}) && signal in {other}))");
    let rules = [
        rule(&format!("!has({high}) || !has({low}) || {high} > {low}"), GC_ORDER),
        rule(&format!("{} && {}", covers(soft, grace), covers(grace, soft)), SOFT_PAIRS),
    ];
    json!(rules.concat())
}

fn reserved(_: &mut SchemaGenerator) -> Schema {
    map_of(&RESERVABLE, json!({"x-kubernetes-int-or-string": true, "pattern": format!("^{QUANTITY}$"), "minimum": 0}))
}

fn thresholds(_: &mut SchemaGenerator) -> Schema {
    let share = r"([0-9]{1,2}(\.[0-9]{1,2})?|100(\.0{1,2})?)%";
    map_of(&SIGNALS, json!({"type": "string", "pattern": format!("^({share}|{QUANTITY})$")}))
}

fn map_of(keys: &[&str], value: Value) -> Schema {
    let known = rule(&format!("self.all(key, key in {})", json!(keys)), &format!("may have only {}", keys.join(", ")));
    json_schema!({
        "type": "object",
        "maxProperties": keys.len(),
        "additionalProperties": value,
        "x-kubernetes-validations": known,
    })
}
