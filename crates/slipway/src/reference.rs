//! Makes docs/kinds.md from the CRDs. `SLIPWAY_UPDATE_DOCS=1 cargo test -p slipway reference` writes it anew.

use std::fmt::Write;
use std::path::Path;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use schemars::JsonSchema;
use serde_json::{Value, json};
use slipway_api::cluster::Network;
use slipway_api::kamaji::Hosted;
use slipway_provider::Provider;

const INTRODUCTION: &str = "\
# Kinds

This page is generated from the types, and has each kind's stored version. `kubectl explain` has the others too. A field
in bold is required. Kubernetes' own types are only named.
";

/// Kubernetes' own types, by their descriptions.
fn borrowed() -> Vec<(String, Value)> {
    fn of<T: JsonSchema>() -> (String, Value) {
        (T::schema_name().rsplit('.').next().unwrap().to_owned(), json!(schemars::schema_for!(T)))
    }
    vec![
        of::<core::Affinity>(),
        of::<core::Container>(),
        of::<core::LoadBalancerStatus>(),
        of::<core::LocalObjectReference>(),
        of::<core::Probe>(),
        of::<core::ResourceRequirements>(),
        of::<core::SecurityContext>(),
        of::<core::PodSecurityContext>(),
        of::<core::Taint>(),
        of::<core::Toleration>(),
        of::<core::TopologySpreadConstraint>(),
        of::<core::Volume>(),
        of::<core::VolumeMount>(),
        of::<k8s_openapi::api::apps::v1::DeploymentStrategy>(),
        of::<meta::Condition>(),
        of::<meta::LabelSelector>(),
        of::<meta::MicroTime>(),
        of::<meta::Time>(),
    ]
}

struct Page {
    text: String,
    borrowed: Vec<(String, Value)>,
}

impl Page {
    fn section(&mut self, title: &str, mut crds: Vec<CustomResourceDefinition>) {
        crds.sort_by(|a, b| a.spec.names.kind.cmp(&b.spec.names.kind));
        let links =
            crds.iter().map(|crd| format!("[{}](#{})", crd.spec.names.kind, crd.spec.names.kind.to_lowercase()));
        write!(self.text, "\n## {title}\n\n{}\n", Vec::from_iter(links).join(", ")).unwrap();
        for CustomResourceDefinition { spec, .. } in crds {
            let version = spec.versions.iter().find(|version| version.storage).unwrap();
            let (schema, scope) = (
                &json!(version.schema)["openAPIV3Schema"],
                spec.scope.to_lowercase().replace("cluster", "not namespaced"),
            );
            let about = format!("`{}/{}`, {scope}. {}", spec.group, version.name, self.description(schema));
            write!(
                self.text,
                "\n### {}\n\n{}\n\n| Field | Type | Meaning |\n|---|---|---|\n",
                spec.names.kind,
                about.trim_end()
            )
            .unwrap();
            ["spec", "status"].into_iter().for_each(|part| self.fields(part, &schema["properties"][part]));
        }
    }

    fn fields(&mut self, path: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            let (path, mark) = (format!("{path}.{name}"), if is_required { "**" } else { "" });
            let default = Some(&field["default"])
                .filter(|value| ![json!(null), json!(""), json!(false), json!(0), json!([])].contains(value));
            let default = default
                .filter(|value| !value.is_object())
                .map(|value| format!(" Default: `{value}`."))
                .unwrap_or_default();
            let meaning = self.description(field) + &default;
            writeln!(self.text, "| {mark}`{path}`{mark} | {} | {} |", self.type_of(field), meaning.trim()).unwrap();
            let inner = [("[]", &field["items"]), (".*", &field["additionalProperties"])]
                .into_iter()
                .find(|(_, inner)| inner.is_object());
            let (suffix, inner) = inner.unwrap_or(("", field));
            if self.borrowed_name(inner).is_none() {
                self.fields(&format!("{path}{suffix}"), inner);
            }
        }
    }

    fn borrowed_name(&self, schema: &Value) -> Option<&str> {
        let names = |schema: &Value| {
            schema["properties"]
                .as_object()
                .map(|all| Vec::from_iter(all.iter().map(|(name, one)| (name.clone(), one["description"].clone()))))
        };
        let found = self.borrowed.iter().find(|(_, known)| names(known).is_some() && names(known) == names(schema));
        found.map(|(name, _)| name.as_str())
    }

    fn type_of(&self, schema: &Value) -> String {
        match (self.borrowed_name(schema), schema["enum"].as_array(), schema["type"].as_str()) {
            (Some(name), ..) => name.to_owned(),
            (_, Some(values), _) => {
                Vec::from_iter(values.iter().filter_map(Value::as_str).map(|value| format!("`{value}`"))).join(", ")
            }
            (.., Some("array")) => format!("list of {}", self.type_of(&schema["items"])),
            _ if schema["additionalProperties"].is_object() => {
                format!("map of {}", self.type_of(&schema["additionalProperties"]))
            }
            _ if schema["format"] == "date-time" => "time".to_owned(),
            _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
            (.., kind) => kind.unwrap_or("any").to_owned(),
        }
    }

    fn description(&self, schema: &Value) -> String {
        let is_own = |text: &&str| self.borrowed.iter().all(|(_, known)| known["description"] != *text);
        let words = schema["description"].as_str().filter(is_own).unwrap_or_default().split_whitespace();
        Vec::from_iter(words).join(" ").replace('|', "\\|")
    }
}

#[tokio::test]
async fn the_reference_of_the_kinds_is_up_to_date() {
    let providers: [Box<dyn Provider>; 3] =
        [Box::new(crate::Ec2::default()), Box::new(crate::Nutanix::default()), Box::new(crate::Simulated::default())];
    let mut in_clusters =
        [slipway_api::tenant_crds(), vec![slipway_api::local_node_class_crd(), slipway_api::metal::node_class_crd()]]
            .concat();
    in_clusters.extend(providers.iter().flat_map(|provider| provider.node_classes()).cloned());
    let mut page = Page { text: INTRODUCTION.to_owned(), borrowed: borrowed() };
    page.section("In the management API", slipway_api::management_crds(&Network::default(), Hosted::AsPods));
    page.section("In each cluster", in_clusters);

    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/kinds.md");
    if std::env::var_os("SLIPWAY_UPDATE_DOCS").is_some() {
        std::fs::write(&file, &page.text).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == page.text,
        "run `SLIPWAY_UPDATE_DOCS=1 cargo test -p slipway reference`"
    );
}
