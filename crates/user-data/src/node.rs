use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::text::{is_name, require};
use crate::{Result, kubelet};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
/// A kubelet refuses to start with a label under `kubernetes.io` or `k8s.io`, but for these domains and labels.
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Those that a kubelet may not set itself are left out.
    pub labels: BTreeMap<String, String>,
    /// All that it registers with: none is added.
    pub taints: Vec<Taint>,
    /// Fields of a KubeletConfiguration, as in an EC2NodeClass's `spec.kubelet`.
    pub kubelet: Map<String, Value>,
    /// Whether the instance store is made into one array for the kubelet and containerd.
    pub raid0: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Node {
    /// One that keeps so much from its pods, for the kubelet and containerd.
    pub fn reserving(max_pods: i64, millicores: i64, bytes: i64) -> Self {
        let reserved = serde_json::json!({"cpu": format!("{millicores}m"), "memory": bytes.to_string()});
        let kubelet = [("maxPods".to_owned(), max_pods.into()), ("kubeReserved".to_owned(), reserved)];
        Self { kubelet: kubelet.into_iter().collect(), ..Self::default() }
    }

    /// Checked, in a fixed order, and with only what a kubelet takes.
    pub(crate) fn for_kubelet(&self) -> Result<Self> {
        let mut labels = self.labels.clone();
        labels.retain(|key, _| kubelet_may_set(key));
        for (key, value) in &labels {
            check_pair(&format!("label {key:?}"), key, value)?;
        }
        let mut taints = self.taints.clone();
        taints.sort();
        taints.dedup_by(|one, other| (&one.key, &one.effect) == (&other.key, &other.effect));
        for Taint { key, value, effect } in &taints {
            let field = format!("taint {key:?}");
            check_pair(&field, key, value)?;
            require(EFFECTS.contains(&effect.as_str()), &field, &format!("{effect:?} is not an effect"))?;
        }
        Ok(Self { labels, taints, kubelet: kubelet::checked(&self.kubelet)?, raid0: self.raid0 })
    }

    pub(crate) fn label_list(&self) -> String {
        Vec::from_iter(self.labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
    }

    pub(crate) fn taint_list(&self) -> String {
        let spell = |Taint { key, value, effect }: &Taint| match value.as_str() {
            "" => format!("{key}:{effect}"),
            value => format!("{key}={value}:{effect}"),
        };
        Vec::from_iter(self.taints.iter().map(spell)).join(",")
    }

    pub(crate) fn refuse_raid0(&self, format: &str) -> Result<()> {
        require(!self.raid0, "instanceStorePolicy", &format!("{format} user data cannot set up RAID0"))
    }
}

fn kubelet_may_set(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else { return true };
    let is_under =
        |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !["kubernetes.io", "k8s.io"].into_iter().any(is_under)
        || KUBELET_DOMAINS.into_iter().any(is_under)
        || KUBELET_LABELS.contains(&key)
}

fn check_pair(field: &str, key: &str, value: &str) -> Result<()> {
    let is_word = |text: &str| text.len() <= 63 && is_name(text, "-_.");
    let is_key = match key.split_once('/') {
        Some((domain, name)) => domain.len() <= 253 && is_name(domain, "-.") && is_word(name),
        None => is_word(key),
    };
    require(is_key, field, "its key is not one that Kubernetes accepts")?;
    require(value.is_empty() || is_word(value), field, "its value is not one that Kubernetes accepts")
}
