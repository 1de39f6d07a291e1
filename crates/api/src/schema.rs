//! Pieces of OpenAPI schema that the derive macros cannot express.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, ValidationRule,
};
use schemars::{Schema, SchemaGenerator, json_schema};

/// A CEL rule that the API server enforces.
pub(crate) fn rule(expression: &str, message: &str) -> Vec<ValidationRule> {
    vec![ValidationRule { rule: expression.to_owned(), message: Some(message.to_owned()), ..Default::default() }]
}

/// Holds names to a DNS label whose first character is in the class `first`.
pub(crate) fn restrict_names(crd: &mut CustomResourceDefinition, first: &str, message: &str) {
    let expression = format!("self.metadata.name.matches('^[{first}]([-a-z0-9]{{0,61}}[a-z0-9])?$')");
    roots(crd).for_each(|root| root.x_kubernetes_validations = Some(rule(&expression, message)));
}

/// Lets an object omit `spec`, and has the API server write in the defaults below it.
pub(crate) fn default_spec(crd: &mut CustomResourceDefinition) {
    roots(crd).for_each(|root| root.required = None);
    set_default(crd, &["spec"], serde_json::json!({}));
}

pub(crate) fn set_default(crd: &mut CustomResourceDefinition, path: &[&str], value: serde_json::Value) {
    fields(crd, path).for_each(|field| field.default = Some(JSON(value.clone())));
}

/// Adds a rule to a field in this kind alone, where other kinds share the field's type.
pub(crate) fn add_rule(crd: &mut CustomResourceDefinition, path: &[&str], expression: &str, message: &str) {
    for field in fields(crd, path) {
        field.x_kubernetes_validations.get_or_insert_default().extend(rule(expression, message));
    }
}

fn fields<'a>(crd: &'a mut CustomResourceDefinition, path: &[&str]) -> impl Iterator<Item = &'a mut JSONSchemaProps> {
    roots(crd).filter_map(|root| path.iter().try_fold(root, |field, name| field.properties.as_mut()?.get_mut(*name)))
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
