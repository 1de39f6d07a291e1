//! JSON merge patches that write back to a class or template as it is stored. A settled object gets none.

use serde_json::{Map, Value, json};

use super::{ClassKind, EC2NodeClassStatus, GROUP};
use crate::karpenter::HASH_VERSION;

const STATUS_FIELDS: [&str; 6] =
    ["subnets", "securityGroups", "amis", "capacityReservations", "instanceProfile", "conditions"];

/// For the `status` subresource. `is_upstream` says that the kind is defined by Karpenter's own CRD, whose older
/// generations prune part of the status.
pub fn status_patch(
    kind: ClassKind,
    stored_object: &Value,
    status: &EC2NodeClassStatus,
    is_upstream: bool,
) -> Option<Value> {
    let is_template = kind == ClassKind::AwsNodeTemplate;
    let is_pruned = is_upstream && (is_template || stored_object["apiVersion"] == format!("{GROUP}/v1beta1"));
    let mut status = status.clone();
    if is_pruned {
        status.subnets.iter_mut().for_each(|subnet| subnet.zone_id = None);
        status.amis.iter_mut().for_each(|image| image.deprecated = false);
    }
    let is_kept = |field: &&str| match *field {
        "capacityReservations" | "conditions" => !is_pruned,
        "instanceProfile" => !(is_pruned && is_template),
        _ => true,
    };
    let wanted = json!(status);
    let fields = STATUS_FIELDS.into_iter().filter(is_kept).map(|field| (field, wanted[field].clone()));
    Some(json!({"status": changes(&stored_object["status"], fields)?}))
}

/// For the object itself.
pub fn hash_patch(kind: ClassKind, stored_object: &Value, hash: &str) -> Option<Value> {
    let wanted = [(kind.hash_annotation(), json!(hash)), (kind.hash_version_annotation(), json!(HASH_VERSION))];
    Some(json!({"metadata": {"annotations": changes(&stored_object["metadata"]["annotations"], wanted)?}}))
}

/// Null removes a field.
fn changes(stored: &Value, wanted: impl IntoIterator<Item = (&'static str, Value)>) -> Option<Map<String, Value>> {
    let differing = wanted.into_iter().filter(|(field, value)| stored[field] != *value);
    Some(Map::from_iter(differing.map(|(field, value)| (field.to_owned(), value)))).filter(|fields| !fields.is_empty())
}
