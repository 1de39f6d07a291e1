//! What the management API refuses, beyond what a kind's schema can.

use serde_json::{Value, json};
use slipway_api::names::{FINALIZER, annotation};

/// Each lets a Cluster do what its workspace may not allow.
const OF_ADMINISTRATORS: [&str; 9] = [
    annotation::ABANDON_SITE,
    annotation::GATEWAY_PORT,
    annotation::HELD,
    annotation::HUB,
    annotation::HUB_CLUSTER,
    annotation::HUB_CLUSTER_UID,
    annotation::HUB_PROVIDERS,
    annotation::HUB_RESTORE,
    annotation::RESTORE,
];

/// The name and the spec of each ValidatingAdmissionPolicy.
pub fn all() -> [(&'static str, Value); 2] {
    [("deletion-policy.slipway.dev", deletions()), ("members.slipway.dev", members())]
}

fn deletions() -> Value {
    let of = |kind: &str, allowed: &str| format!("request.kind.kind != '{kind}' || {allowed}");
    let order = annotation::DELETE_CLUSTERS;
    let is_told = format!("oldObject.metadata.?annotations[?'{order}'].orValue('') == 'true'");
    let checks = [
        (
            of("Cluster", "oldObject.spec.deletionPolicy != 'Refuse'"),
            "its spec.deletionPolicy is Refuse; set that to Delete or Retain first".to_owned(),
        ),
        (
            of("Workspace", &format!("!oldObject.?status.used.clusters.hasValue() || {is_told}")),
            format!("it has clusters; delete them first, or give it the annotation {order}=true"),
        ),
        (of("Site", "oldObject.metadata.name != 'local'"), "Site local is this Slipway; cordon it instead".to_owned()),
        (of("Site", "!oldObject.?status.reserved.clusters.hasValue()"), "it has clusters; drain it first".to_owned()),
    ];
    policy(&["clusters", "sites", "workspaces"], &["DELETE"], &checks)
}

fn members() -> Value {
    let unless_administrator = |allowed: String| {
        format!("{allowed} || authorizer.group('slipway.dev').resource('sites').check('patch').allowed()")
    };
    let value = |object: &str| format!("{object}.metadata.?annotations[?key].orValue('')");
    let (new, old, keys) = (value("object"), value("oldObject"), json!(OF_ADMINISTRATORS));
    let is_held = |object: &str| format!("'{FINALIZER}' in {object}.metadata.?finalizers.orValue([])");
    let checks = [
        (
            unless_administrator(format!("{keys}.all(key, {new} == (oldObject == null ? '' : {old}))")),
            format!("only an administrator may set the annotations {}", OF_ADMINISTRATORS.join(", ")),
        ),
        (
            unless_administrator(format!("oldObject == null || {} || !({})", is_held("object"), is_held("oldObject"))),
            format!("only an administrator may remove the finalizer {FINALIZER}"),
        ),
    ];
    policy(&["clusters"], &["CREATE", "UPDATE"], &checks)
}

fn policy(resources: &[&str], operations: &[&str], checks: &[(String, String)]) -> Value {
    let rule =
        json!({"apiGroups": ["slipway.dev"], "apiVersions": ["*"], "resources": resources, "operations": operations});
    let validation =
        |(expression, message): &_| json!({"expression": expression, "message": message, "reason": "Forbidden"});
    json!({"matchConstraints": {"resourceRules": [rule]}, "validations": Vec::from_iter(checks.iter().map(validation))})
}
