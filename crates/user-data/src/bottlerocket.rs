//! Bottlerocket: the user's TOML, with our settings written over theirs.

use serde_json::json;
use toml::{Table, Value};

use crate::kubelet::{self, CLUSTER_DNS, MAX_PODS, PODS_PER_CORE};
use crate::{BadUserData, Eks, Node, Result, Taint};

const FORMAT: &str = "Bottlerocket";

pub fn render(cluster: &Eks, node: &Node, own: &str) -> Result<String> {
    let mut all: Table = own.parse().map_err(|error| unreadable(own, &error))?;

    let kubernetes = table(&mut all, "settings.kubernetes")?;
    kubernetes.insert("cluster-name".into(), cluster.name.as_str().into());
    kubernetes.insert("api-server".into(), cluster.endpoint.as_str().into());
    kubernetes.insert("cluster-certificate".into(), cluster.authority_base64.as_str().into());
    // It has no `podsPerCore`, and a machine's capacity is worked out without it.
    for (field, value) in node.kubelet.iter().filter(|(field, _)| *field != PODS_PER_CORE) {
        let (name, value) = setting(field, value).ok_or_else(|| kubelet::cannot_carry(FORMAT, field))?;
        kubernetes.insert(name.into(), value);
    }
    let taints = node.taints.chunk_by(|one, other| one.key == other.key).map(|of_key| {
        let spelled = of_key.iter().map(|Taint { value, effect, .. }| format!("{value}:{effect}"));
        (of_key[0].key.clone(), Vec::from_iter(spelled).into())
    });
    kubernetes.insert("node-taints".into(), Value::Table(taints.collect()));

    let labels = node.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
    table(&mut all, "settings.kubernetes.node-labels")?.extend(labels);
    if node.raid0 {
        let command = toml::toml! {
            commands = [
                ["apiclient", "ephemeral-storage", "init"],
                [
                    "apiclient", "ephemeral-storage", "bind",
                    "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"
                ]
            ]
            essential = true
            mode = "always"
        };
        table(&mut all, "settings.bootstrap-commands")?.insert("000-mount-instance-storage".into(), command.into());
    }
    Ok(all.to_string())
}

fn setting(field: &str, value: &serde_json::Value) -> Option<(&'static str, Value)> {
    let (name, value) = match field {
        CLUSTER_DNS => ("cluster-dns-ip", &value[0]),
        "cpuCFSQuota" => ("cpu-cfs-quota-enforced", value),
        "evictionHard" => ("eviction-hard", value),
        "evictionMaxPodGracePeriod" => ("eviction-max-pod-grace-period", value),
        "evictionSoft" => ("eviction-soft", value),
        "evictionSoftGracePeriod" => ("eviction-soft-grace-period", value),
        // Older releases take these two only as strings.
        "imageGCHighThresholdPercent" => ("image-gc-high-threshold-percent", &json!(value.to_string())),
        "imageGCLowThresholdPercent" => ("image-gc-low-threshold-percent", &json!(value.to_string())),
        "kubeReserved" => ("kube-reserved", value),
        MAX_PODS => ("max-pods", value),
        "systemReserved" => ("system-reserved", value),
        _ => return None,
    };
    Some((name, Value::try_from(value).ok()?))
}

/// Makes it if it is not there.
fn table<'a>(top: &'a mut Table, path: &str) -> Result<&'a mut Table> {
    path.split('.').try_fold(top, |parent, name| {
        let found = parent.entry(name).or_insert_with(|| Table::new().into()).as_table_mut();
        found.ok_or_else(|| BadUserData::unreadable("Bottlerocket TOML", format!("{name} must be a table")))
    })
}

fn unreadable(own: &str, error: &toml::de::Error) -> BadUserData {
    let before = error.span().and_then(|span| own.get(..span.start));
    let place = before.map(|before| format!("line {}: ", before.matches('\n').count() + 1)).unwrap_or_default();
    BadUserData::unreadable("TOML", place + error.message())
}
