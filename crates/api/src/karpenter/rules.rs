//! What the API server enforces on pools and claims. `validation` applies the same rules, in the same words.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::labels::{self, KEY_PATTERN, LONGEST_KEY, LONGEST_VALUE, RESERVED_DOMAINS, VALUE_PATTERN};
use super::{NodePool, Provisioner};
use crate::ec2::EC2NodeClass;
use crate::names::label::{HOSTNAME, NODE_POOL};
use crate::schema::{self, add_rule, rule};

pub const MOST_LABELS: usize = 100;
pub const MOST_REQUIREMENTS: usize = 100;
pub const MOST_BUDGETS: usize = 50;
pub const MOST_MIN_VALUES: i32 = 50;
pub const MOST_WEIGHT: i32 = 100;
pub const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub const RESERVED_DOMAIN: &str = "only the well-known labels of karpenter.sh and karpenter.k8s.aws may be used";
pub const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool is restricted; it is always the pool's name";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname is restricted; each node has its own";
pub const IN_NEEDS_VALUE: &str = "operator In needs at least one value";
pub const COMPARISON_NEEDS_NUMBER: &str = "operators Gt, Lt, Gte and Lte need one whole number that is not negative";
pub const TOO_FEW_VALUES: &str = "minValues asks for more values than are listed";
pub const SCHEDULE_WITH_DURATION: &str = "schedule and duration must be set together";
pub const STATIC_WEIGHT: &str = "a pool with replicas cannot have a weight";
pub const STATIC_LIMITS: &str = "a pool with replicas can limit only its nodes";
pub const ONE_PROVIDER: &str = "set exactly one of providerRef and provider";
pub const TTL_OR_CONSOLIDATION: &str = "ttlSecondsAfterEmpty cannot be set while consolidation is enabled";

const SETTINGS: [&str; 3] = ["spec", "template", "spec"];
const CLASS_REF: [&str; 4] = ["spec", "template", "spec", "nodeClassRef"];
const DISRUPTION: [&str; 2] = ["spec", "disruption"];

/// Serves v1, in which pools are stored, and v1beta1. Nothing converts between them, so both have every field.
///
/// The rules added here are those that a Provider's default pool and a NodeClaim, which share the types, must not get.
pub fn node_pool_crd() -> CustomResourceDefinition {
    let mut crd = NodePool::crd();
    let same_mode = "has(self.replicas) == has(oldSelf.replicas)";
    add_rule(&mut crd, &["spec"], same_mode, "replicas cannot be added or removed; create another pool instead");
    // Karpenter's manifests often name their pool `default`, and must apply over the one that a new cluster is given.
    let was_given = "has(oldSelf.kind) && oldSelf.kind == 'LocalNodeClass' && oldSelf.name == 'default'";
    let same_group = "!has(self.group) || !has(oldSelf.group) || self.group == oldSelf.group";
    let same_kind =
        "(has(self.kind) ? self.kind : 'EC2NodeClass') == (has(oldSelf.kind) ? oldSelf.kind : 'EC2NodeClass')";
    for (field, same) in [("group", same_group), ("kind", same_kind)] {
        let message = format!("{field} cannot be changed; create another pool instead");
        add_rule(&mut crd, &CLASS_REF, &format!("{was_given} || {same}"), &message);
    }
    let leaves_pool_label = format!("self.all(requirement, requirement.key != '{NODE_POOL}')");
    add_rule(&mut crd, &["spec", "template", "spec", "requirements"], &leaves_pool_label, NODE_POOL_LABEL);
    add_beta_fields(&mut crd);

    let beta = with_beta_rules(crd.clone());
    for field in ["group", "kind"] {
        schema::require_of_new(&mut crd, &CLASS_REF, field);
    }
    schema::serve_also(&mut crd, "v1beta1", beta);
    crd
}

fn add_beta_fields(crd: &mut CustomResourceDefinition) {
    let kubelet = schema::field(&mut EC2NodeClass::crd(), &["spec", "kubelet"]);
    let expiry = schema::field(crd, &[&SETTINGS[..], &["expireAfter"]].concat());
    let empty = JSONSchemaProps { max_properties: Some(0), ..schema::of_type("object") };
    for (parent, name, shape, successor) in [
        (&SETTINGS[..], "kubelet", kubelet, "v1 has it in the node class"),
        (&SETTINGS, "resources", empty, "it is always empty"),
        (&CLASS_REF, "apiVersion", schema::of_type("string"), "v1 has group"),
        (&DISRUPTION, "expireAfter", JSONSchemaProps { default: None, ..expiry }, "v1 has it in template.spec"),
    ] {
        let description = Some(format!("From v1beta1; {successor}."));
        schema::add_field(crd, parent, name, JSONSchemaProps { description, ..shape });
    }
    schema::require(crd, &CLASS_REF, &["name"]);
    let one_expiry = "!has(self.disruption.expireAfter) \
                      || self.template.spec.expireAfter in ['720h', self.disruption.expireAfter]";
    add_rule(crd, &["spec"], one_expiry, "disruption.expireAfter and template.spec.expireAfter differ; remove one");
}

fn with_beta_rules(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let policy = [&DISRUPTION[..], &["consolidationPolicy"]].concat();
    schema::set_choices(&mut crd, &policy, vec![json!("WhenEmpty"), json!("WhenUnderutilized")]);
    schema::set_default(&mut crd, &policy, json!("WhenUnderutilized"));
    schema::set_default(&mut crd, &DISRUPTION, json!({"consolidationPolicy": "WhenUnderutilized"}));
    schema::edit(&mut crd, &[&DISRUPTION[..], &["consolidateAfter"]].concat(), |field| field.default = None);
    let empty_waits = "self.consolidationPolicy != 'WhenEmpty' || has(self.consolidateAfter)";
    add_rule(&mut crd, &DISRUPTION, empty_waits, "WhenEmpty needs consolidateAfter");
    let no_wait = "self.consolidationPolicy != 'WhenUnderutilized' \
                   || self.?consolidateAfter.orValue('0s') in ['0s', 'Never']";
    add_rule(&mut crd, &DISRUPTION, no_wait, "in v1beta1, WhenUnderutilized takes no consolidateAfter but Never");
    crd
}

pub fn provisioner_crd() -> CustomResourceDefinition {
    let mut crd = Provisioner::crd();
    let description = Some("Only containerd can be launched.".to_owned());
    let runtime = JSONSchemaProps { description, ..schema::of_type("string") };
    schema::add_field(&mut crd, &["spec", "kubeletConfiguration"], "containerRuntime", runtime);
    schema::edit(&mut crd, &["spec", "labels"], |field| field.x_kubernetes_validations = Some(for_labels()));
    crd
}

pub fn for_provisioner() -> Vec<ValidationRule> {
    let not_both = "!has(self.ttlSecondsAfterEmpty) || !self.?consolidation.?enabled.orValue(false)";
    vec![
        on(".providerRef", "has(self.providerRef) != has(self.provider)", ONE_PROVIDER),
        on(".ttlSecondsAfterEmpty", not_both, TTL_OR_CONSOLIDATION),
    ]
}

pub fn for_pool() -> Vec<ValidationRule> {
    let limits_only_nodes = "!has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)";
    vec![
        on(".weight", "!has(self.replicas) || !has(self.weight)", STATIC_WEIGHT),
        on(".limits", &format!("!has(self.replicas) || {limits_only_nodes}"), STATIC_LIMITS),
    ]
}

pub fn for_labels() -> Vec<ValidationRule> {
    [
        rule(&format!("self.all(key, key.matches('{KEY_PATTERN}'))"), "every key must be a valid label key"),
        rule(&format!("self.all(key, {})", is_outside_reserved_domains("key")), RESERVED_DOMAIN),
        rule(&format!("!('{NODE_POOL}' in self)"), NODE_POOL_LABEL),
        rule(&format!("!('{HOSTNAME}' in self)"), HOSTNAME_LABEL),
    ]
    .concat()
}

pub fn for_requirement() -> Vec<ValidationRule> {
    let one_number = "has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]{1,18}$')";
    let enough_values = "!has(self.minValues) || !has(self.values) || size(self.values) >= self.minValues";
    vec![
        on(".key", &is_outside_reserved_domains("self.key"), RESERVED_DOMAIN),
        on(".key", &format!("self.key != '{HOSTNAME}'"), HOSTNAME_LABEL),
        on(".values", "self.operator != 'In' || (has(self.values) && size(self.values) > 0)", IN_NEEDS_VALUE),
        on(
            ".values",
            &format!("!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || ({one_number})"),
            COMPARISON_NEEDS_NUMBER,
        ),
        on(".minValues", &format!("self.operator != 'In' || {enough_values}"), TOO_FEW_VALUES),
    ]
}

pub fn for_budget() -> Vec<ValidationRule> {
    vec![
        on(".duration", "!has(self.schedule) || has(self.duration)", SCHEDULE_WITH_DURATION),
        on(".schedule", "!has(self.duration) || has(self.schedule)", SCHEDULE_WITH_DURATION),
    ]
}

pub fn label_value() -> Schema {
    json_schema!({"type": "string", "maxLength": LONGEST_VALUE, "pattern": VALUE_PATTERN})
}

pub fn taints(_: &mut SchemaGenerator) -> Schema {
    let mut value = label_value();
    value.insert("description".to_owned(), "As a label's value.".into());
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["key", "effect"],
            "properties": {
                "key": {"type": "string", "maxLength": LONGEST_KEY, "pattern": KEY_PATTERN, "description": "As a label's key."},
                "value": value,
                "effect": {"type": "string", "enum": EFFECTS, "description": "On pods that do not tolerate it."},
                "timeAdded": {"type": "string", "format": "date-time", "description": "As in a Node's taint."},
            },
        },
    })
}

fn is_outside_reserved_domains(key: &str) -> String {
    let domains = RESERVED_DOMAINS.join("|").replace('.', "[.]");
    format!("!{key}.matches('^([^/]*[.])?({domains})/') || {key} in {}", json!(Vec::from_iter(labels::well_known())))
}

/// A rule on an object, whose breach is reported at one of its fields.
fn on(field: &str, expression: &str, message: &str) -> ValidationRule {
    ValidationRule {
        rule: expression.to_owned(),
        message: Some(message.to_owned()),
        field_path: Some(field.to_owned()),
        ..Default::default()
    }
}
