//! Pieces of OpenAPI schema that the derive macros cannot express.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::Value;

/// In a path, the step from a list to its items.
pub(crate) const ITEMS: &str = "[]";
pub(crate) const LABEL_ADVICE: &str = "metadata.name must have up to 63 lower-case letters, digits and inner dashes";

/// A CEL rule that the API server enforces.
pub(crate) fn rule(expression: &str, message: &str) -> Vec<ValidationRule> {
    vec![ValidationRule { rule: expression.to_owned(), message: Some(message.to_owned()), ..Default::default() }]
}

pub(crate) fn fixed() -> Vec<ValidationRule> {
    rule("self == oldSelf", "cannot be changed")
}

/// Holds names to a DNS label whose first character is in the class `first`.
pub(crate) fn restrict_names(crd: &mut CustomResourceDefinition, first: &str, message: &str) {
    let expression = format!("self.metadata.name.matches('^[{first}]([-a-z0-9]{{0,61}}[a-z0-9])?$')");
    roots(crd).for_each(|root| root.x_kubernetes_validations = Some(rule(&expression, message)));
}

/// Holds a map of amounts to what a Cluster counts for.
pub(crate) fn restrict_to_load(crd: &mut CustomResourceDefinition, path: &[&str]) {
    edit(crd, path, |amounts| amounts.max_properties = Some(3));
    add_rule(crd, path, "self.all(name, name in ['clusters', 'cpu', 'memory'])", "may have clusters, cpu and memory");
}

/// Lets an object omit `spec`, and has the API server write in the defaults below it.
pub(crate) fn default_spec(crd: &mut CustomResourceDefinition) {
    roots(crd).for_each(|root| root.required = None);
    set_default(crd, &["spec"], serde_json::json!({}));
}

/// A null then gets the default too.
pub(crate) fn set_default(crd: &mut CustomResourceDefinition, path: &[&str], value: Value) {
    edit(crd, path, |field| (field.default, field.nullable) = (Some(JSON(value.clone())), None));
}

pub(crate) fn set_choices(crd: &mut CustomResourceDefinition, path: &[&str], choices: Vec<Value>) {
    edit(crd, path, |field| field.enum_ = Some(choices.iter().cloned().map(JSON).collect()));
}

/// An optional enum is derived with null among its choices, which kubectl's own validation of a CRD refuses.
pub(crate) fn drop_null_choice(crd: &mut CustomResourceDefinition, path: &[&str]) {
    edit(crd, path, |field| {
        field.enum_.iter_mut().for_each(|choices| choices.retain(|choice| !choice.0.is_null()));
        field.nullable = None;
    });
}

/// Adds a rule to a field in this kind alone, where other kinds share the field's type.
pub(crate) fn add_rule(crd: &mut CustomResourceDefinition, path: &[&str], expression: &str, message: &str) {
    edit(crd, path, |field| field.x_kubernetes_validations.get_or_insert_default().extend(rule(expression, message)));
}

/// Makes `names` the only required fields of an object.
pub(crate) fn require(crd: &mut CustomResourceDefinition, path: &[&str], names: &[&str]) {
    edit(crd, path, |object| object.required = Some(names.iter().map(|name| (*name).to_owned()).collect()));
}

/// Requires a field, except of an object that was stored without it through another version, and must stay writable.
pub(crate) fn require_of_new(crd: &mut CustomResourceDefinition, path: &[&str], name: &str) {
    let required = ValidationRule {
        rule: format!("has(self.{name}) || (oldSelf.hasValue() && !has(oldSelf.value().{name}))"),
        message: Some("is required in v1".to_owned()),
        field_path: Some(format!(".{name}")),
        reason: Some("FieldValueRequired".to_owned()),
        optional_old_self: Some(true),
        ..Default::default()
    };
    edit(crd, path, |object| object.x_kubernetes_validations.get_or_insert_default().push(required.clone()));
}

/// Serves the schema of `other` as a second version, which is not stored.
pub(crate) fn serve_also(crd: &mut CustomResourceDefinition, name: &str, other: CustomResourceDefinition) {
    for mut version in other.spec.versions {
        (version.name, version.storage) = (name.to_owned(), false);
        crd.spec.versions.push(version);
    }
}

pub(crate) fn add_field(crd: &mut CustomResourceDefinition, parent: &[&str], name: &str, shape: JSONSchemaProps) {
    edit(crd, parent, |object| drop(object.properties.get_or_insert_default().insert(name.to_owned(), shape.clone())));
}

pub(crate) fn of_type(name: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(name.to_owned()), ..Default::default() }
}

pub(crate) fn field(crd: &mut CustomResourceDefinition, path: &[&str]) -> JSONSchemaProps {
    let mut copy = JSONSchemaProps::default();
    edit(crd, path, |field| copy = field.clone());
    copy
}

/// Changes a field in every version.
pub(crate) fn edit(crd: &mut CustomResourceDefinition, path: &[&str], mut change: impl FnMut(&mut JSONSchemaProps)) {
    for root in roots(crd) {
        let field = path.iter().try_fold(root, |field, name| match &mut field.items {
            Some(JSONSchemaPropsOrArray::Schema(items)) if *name == ITEMS => Some(&mut **items),
            _ => field.properties.as_mut()?.get_mut(*name),
        });
        debug_assert!(field.is_some(), "the schema has no {path:?}");
        field.map(&mut change);
    }
}

fn roots(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// An object whose fields belong to another kind.
pub(crate) fn open_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn open_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": open_object(generator)})
}

/// Exactly one IPv4 range, with room for several nodes or a few hundred Services.
pub(crate) fn ipv4_ranges(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 1,
        "items": {
            "type": "string",
            "maxLength": 18,
            "x-kubernetes-validations": [{
                "rule": "isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self) == cidr(self).masked() \
                         && cidr(self).prefixLength() >= 8 && cidr(self).prefixLength() <= 24",
                "message": "must be an IPv4 range from /8 to /24 with no host bits, such as 10.244.0.0/16",
            }],
        },
    })
}
