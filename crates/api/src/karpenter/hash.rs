//! The fingerprint of a pool's template, by which a node that was made from an older one is known.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Taint;
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::{NodeClassRef, NodePool, NodeSettings, Template};
use crate::duration::Span;

/// Unlike any of Karpenter's, so that neither takes the other's hashes for drift. Change it whenever an unchanged
/// template would get another hash.
pub const HASH_VERSION: &str = "slipway-1";

impl NodePool {
    /// Changes when the template does, except for its requirements: a node's labels are tested against those instead.
    pub fn template_hash(&self) -> String {
        let Template { metadata, spec } = &self.spec.template;
        // Taken apart in full, so that a new field cannot be forgotten here.
        let NodeSettings {
            node_class_ref: NodeClassRef { group, kind, name, for_pool: _ },
            requirements: _,
            taints,
            startup_taints,
            expire_after,
            termination_grace_period,
        } = spec;
        let seconds = |span: &Span| span.length().map(|length| length.as_secs());
        // Lists only, whose order no serialiser is free to choose.
        let counted = json!([
            Vec::from_iter(&metadata.labels),
            Vec::from_iter(&metadata.annotations),
            [group, kind, name],
            as_set(taints),
            as_set(startup_taints),
            seconds(expire_after),
            termination_grace_period.as_ref().and_then(seconds),
        ]);
        hex::encode(&digest(&SHA256, counted.to_string().as_bytes()).as_ref()[..8])
    }
}

fn as_set(taints: &[Taint]) -> BTreeSet<[&str; 3]> {
    taints.iter().map(|taint| [&taint.key, taint.value.as_deref().unwrap_or_default(), &taint.effect]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const PINNED: &str = "1b468bad03327cd9";

    fn taint(key: &str) -> Value {
        json!({"key": key, "effect": "NoSchedule"})
    }

    fn hash_with(path: &str, value: Value) -> String {
        let mut spec = json!({
            "template": {
                "metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
                "spec": {
                    "nodeClassRef": {"group": "example.com", "kind": "Class", "name": "default"},
                    "requirements": [],
                    "taints": [taint("x"), taint("y")],
                    "startupTaints": [taint("z")],
                    "expireAfter": "720h",
                    "terminationGracePeriod": "90m",
                },
            },
            "weight": 1,
        });
        *spec.pointer_mut(path).unwrap() = value;
        NodePool::new("pool", serde_json::from_value(spec).unwrap()).template_hash()
    }

    #[test]
    fn the_hash_is_pinned_to_its_version() {
        assert_eq!((HASH_VERSION, hash_with("/weight", json!(1)).as_str()), ("slipway-1", PINNED));
    }

    #[test]
    fn order_spelling_and_other_fields_do_not_count() {
        for (path, value) in [
            ("/weight", json!(50)),
            ("/template/spec/requirements", json!([{"key": "a", "operator": "Exists"}])),
            ("/template/spec/taints", json!([taint("y"), taint("x")])),
            ("/template/spec/taints/0", json!({"key": "x", "value": "", "effect": "NoSchedule"})),
            ("/template/spec/nodeClassRef/group", json!("example.com/v1")),
            ("/template/spec/expireAfter", json!("720h0m0s")),
            ("/template/spec/terminationGracePeriod", json!("1h30m")),
        ] {
            assert_eq!(hash_with(path, value), PINNED, "{path}");
        }
    }

    #[test]
    fn every_other_field_of_the_template_counts() {
        for (path, value) in [
            ("/metadata/labels/team", json!("c")),
            ("/metadata/annotations/note", json!("c")),
            ("/spec/nodeClassRef/group", json!("c")),
            ("/spec/nodeClassRef/kind", json!("c")),
            ("/spec/nodeClassRef/name", json!("c")),
            ("/spec/taints/0/effect", json!("NoExecute")),
            ("/spec/startupTaints", json!([])),
            ("/spec/expireAfter", json!("Never")),
            ("/spec/terminationGracePeriod", Value::Null),
        ] {
            assert_ne!(hash_with(&format!("/template{path}"), value), PINNED, "{path}");
        }
    }
}
