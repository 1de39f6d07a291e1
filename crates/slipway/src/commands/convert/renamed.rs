//! Finds labels, annotations, taints and tags that v1 knows by other names. They are a workload's own, so they stay.

use serde_json::Value;
use slipway_api::names::annotation::{DO_NOT_CONSOLIDATE, DO_NOT_DISRUPT, DO_NOT_EVICT, LAST_APPLIED};
use slipway_api::names::label::NODE_POOL;
use slipway_api::names::taint::DISRUPTED;
use slipway_manifests::Manifest;

use super::source;

const RENAMED: [(&str, &str); 5] = [
    ("karpenter.sh/provisioner-name", NODE_POOL),
    (DO_NOT_EVICT, DO_NOT_DISRUPT),
    (DO_NOT_CONSOLIDATE, DO_NOT_DISRUPT),
    ("karpenter.sh/disruption", DISRUPTED),
    ("karpenter.sh/managed-by", "eks:eks-cluster-name"),
];

pub fn warn(file: &str, object: &Value) {
    for (old, new) in RENAMED {
        if let Some(path) = find(old, object) {
            let path = path.trim_start_matches('.');
            let manifest = Manifest { source: file.into(), object: object.clone() };
            source::warn(&manifest, format_args!("{path} has {old}, which is {new} in v1; change it"));
        }
    }
}

/// The path of the first map that has `name` as a key, or text that mentions it.
fn find(name: &str, value: &Value) -> Option<String> {
    match value {
        Value::String(text) => text.contains(name).then(String::new),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| Some(format!("[{index}]{}", find(name, item)?)))
        }
        Value::Object(fields) if fields.contains_key(name) => Some(String::new()),
        Value::Object(fields) => {
            let mut own = fields.iter().filter(|(key, _)| *key != LAST_APPLIED);
            own.find_map(|(key, field)| Some(format!(".{key}{}", find(name, field)?)))
        }
        _ => None,
    }
}
