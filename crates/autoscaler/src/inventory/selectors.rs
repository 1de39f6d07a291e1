//! Kubernetes' selectors and taints in the planner's terms.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorTerm, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use slipway_api::names::label;
use slipway_planner::{self as planner, Requirement, Terms, Test};

/// A node's name goes among its labels under this key, for selectors on fields.
pub const NODE_NAME: &str = "metadata.name";
/// Storage drivers give a node these once they run on it, which is too late for planning.
const ZONES_OF_DRIVERS: [&str; 3] =
    ["topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.disk.csi.azure.com/zone"];

pub fn current_label(key: &str) -> &str {
    let replaced = label::DEPRECATED.iter().find(|(deprecated, _)| *deprecated == key).map(|(_, current)| *current);
    replaced.or(ZONES_OF_DRIVERS.contains(&key).then_some(label::ZONE)).unwrap_or(key)
}

pub fn is_in(key: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Requirement {
    Requirement { key: key.to_owned(), test: Test::In(values.into_iter().map(Into::into).collect()) }
}

pub fn never() -> Requirement {
    Requirement { key: label::HOSTNAME.to_owned(), test: Test::In(Vec::new()) }
}

pub fn node_terms(selector: &NodeSelector) -> Terms {
    let terms: Terms = selector.node_selector_terms.iter().map(node_term).collect();
    if terms.is_empty() { vec![vec![never()]] } else { terms }
}

/// An empty term matches no node.
pub fn node_term(term: &NodeSelectorTerm) -> Vec<Requirement> {
    let expressions = term.match_expressions.iter().chain(&term.match_fields).flatten();
    let all: Vec<Requirement> =
        expressions.map(|one| requirement(current_label(&one.key), &one.operator, one.values.as_deref())).collect();
    if all.is_empty() { vec![never()] } else { all }
}

/// An absent selector matches nothing, and an empty one everything.
pub fn label_requirements(selector: Option<&LabelSelector>) -> Vec<Requirement> {
    let Some(selector) = selector else { return vec![never()] };
    let expressions = selector.match_expressions.iter().flatten();
    let expressions = expressions.map(|one| requirement(&one.key, &one.operator, one.values.as_deref()));
    selector.match_labels.iter().flatten().map(|(key, value)| is_in(key, [value])).chain(expressions).collect()
}

/// One that makes no sense is met by nothing.
fn requirement(key: &str, operator: &str, values: Option<&[String]>) -> Requirement {
    let values = values.unwrap_or_default();
    let test = match (operator, values.first().and_then(|bound| bound.parse().ok())) {
        ("In", _) => Test::In(values.to_vec()),
        ("NotIn", _) => Test::NotIn(values.to_vec()),
        ("Exists", _) => Test::Exists,
        ("DoesNotExist", _) => Test::DoesNotExist,
        ("Gt", Some(bound)) => Test::GreaterThan(bound),
        ("Lt", Some(bound)) => Test::LessThan(bound),
        _ => Test::In(Vec::new()),
    };
    Requirement { key: key.to_owned(), test }
}

pub fn taint(taint: &Taint) -> planner::Taint {
    let Taint { key, value, effect, .. } = taint.clone();
    planner::Taint { key, value: value.unwrap_or_default(), effect }
}
