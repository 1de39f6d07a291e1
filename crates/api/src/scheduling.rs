//! kcp's Location and Placement. Here they are namespaced, and live in a workspace's home.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::core::{Expression, Selector};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::check;

/// The name of the Location and the Placement that an installation starts with.
pub const DEFAULT: &str = "default";
/// On a Location: its labels as one line, for `kubectl get`.
pub const LABELS_ANNOTATION: &str = "scheduling.kcp.io/labels";
/// False while the Placement's Location has no Site that takes clusters.
pub const SCHEDULED: &str = "Scheduled";
const MOST_REQUIREMENTS: usize = 64;

/// kcp's synctargets, which here means Sites.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Instances {
    /// Only kcp's own group is accepted. It can be left out.
    #[schemars(extend("enum" = ["workload.kcp.io"]))]
    pub group: Option<String>,
    /// Required as in kcp, and has only one value.
    #[schemars(extend("enum" = ["v1alpha1"]))]
    pub version: String,
    /// Required as in kcp. Its one value stands for Sites.
    #[schemars(extend("enum" = ["synctargets"]))]
    pub resource: String,
}

impl Default for Instances {
    fn default() -> Self {
        Self { group: Some("workload.kcp.io".into()), version: "v1alpha1".into(), resource: "synctargets".into() }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "scheduling.kcp.io", version = "v1alpha1", kind = "Location", namespaced, status = "LocationStatus")]
#[kube(category = "kcp", category = "slipway", doc = "A set of Sites, which Placements select by its labels.")]
#[kube(printcolumn = r#"{"name": "Available", "type": "integer", "jsonPath": ".status.availableInstances"}"#)]
#[kube(printcolumn = r#"{"name": "Instances", "type": "integer", "jsonPath": ".status.instances"}"#)]
#[kube(
    printcolumn = r#"{"name": "Labels", "type": "string", "jsonPath": ".metadata.annotations.scheduling\\.kcp\\.io/labels"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct LocationSpec {
    pub resource: Instances,
    /// For people to read. Nothing acts on it.
    pub description: Option<String>,
    /// For people to read. Nothing acts on it.
    #[schemars(length(max = 256))]
    pub available_selector_labels: Option<Vec<SelectorLabel>>,
    /// Its Sites. Absent: all.
    #[serde(default)]
    pub instance_selector: LabelSelector,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SelectorLabel {
    /// A label by which Placements are meant to select this Location.
    #[schemars(length(max = 255))]
    pub key: String,
    /// The values to choose from. They are not checked against the Location's labels.
    #[schemars(length(min = 1))]
    pub values: Vec<String>,
    /// What the label means, for those who write Placements.
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocationStatus {
    /// How many Sites it selects.
    pub instances: u32,
    /// How many of those take new clusters.
    pub available_instances: u32,
    /// Ready is there, and false, only while something is wrong with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<crate::condition::Condition>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "scheduling.kcp.io", version = "v1alpha1", kind = "Placement", namespaced, status = "PlacementStatus")]
#[kube(category = "kcp", category = "slipway", doc = "Where the new Clusters of some namespaces go.")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Location", "type": "string", "jsonPath": ".status.selectedLocation.locationName"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct PlacementSpec {
    /// A Location must match one of them. With none, no Location does.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub location_selectors: Vec<LabelSelector>,
    pub location_resource: Instances,
    /// Among the namespaces of its workspace and of those below. Absent: all.
    pub namespace_selector: Option<LabelSelector>,
    /// The path, or the home, of the workspace that has the Locations. Absent: its own.
    #[schemars(length(max = 520), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"))]
    pub location_workspace: Option<String>,
    /// A label of Sites. A new Cluster goes where its workspace has the fewest for that label's value.
    #[schemars(length(min = 1, max = 317))]
    pub spread_over: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementStatus {
    pub phase: Phase,
    /// The one that new Clusters prefer. It is kept for as long as it matches and has an available Site.
    pub selected_location: Option<SelectedLocation>,
    /// Ready says that it has a Location, and Scheduled that one of its Locations has a Site that takes new clusters.
    pub conditions: Vec<Condition>,
}

/// Pending: it has no Location. Unbound: it selects no namespace. Bound: it has both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Unbound,
    Bound,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectedLocation {
    /// Of the Location's workspace.
    #[schemars(with = "String")]
    pub path: crate::workspace::Path,
    /// The Location's name in that workspace's home.
    pub location_name: String,
}

/// In kcp's form.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready or Scheduled.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// Only while it is false: Error for Ready, and Warning for Scheduled.
    pub severity: Option<String>,
    /// When its status last changed.
    pub last_transition_time: Time,
    /// Only while it is false: the cause in one word, such as `LocationNoMatch`.
    pub reason: Option<String>,
    /// Only while it is false: the cause, for people to read.
    pub message: Option<String>,
}

impl Location {
    pub fn is_available(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.available_instances > 0)
    }

    pub fn sites(&self) -> Result<Selector, String> {
        selector("spec.instanceSelector", &self.spec.instance_selector)
    }
}

impl Placement {
    pub fn locations(&self) -> Result<Vec<Selector>, String> {
        let all = self.spec.location_selectors.iter().enumerate();
        all.map(|(index, one)| selector(&format!("spec.locationSelectors[{index}]"), one)).collect()
    }

    pub fn namespaces(&self) -> Result<Selector, String> {
        selector("spec.namespaceSelector", self.spec.namespace_selector.as_ref().unwrap_or(&LabelSelector::default()))
    }

    pub fn selected(&self) -> Option<&SelectedLocation> {
        self.status.as_ref()?.selected_location.as_ref()
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.status.iter().flat_map(|status| &status.conditions).any(|own| own.kind == kind && own.status == "True")
    }
}

fn selector(field: &str, given: &LabelSelector) -> Result<Selector, String> {
    let expressions = given.match_expressions.as_deref().unwrap_or_default();
    let count = expressions.len() + given.match_labels.as_ref().map_or(0, BTreeMap::len);
    check::at(field, check::at_most(MOST_REQUIREMENTS, count))?;
    let mut all = Selector::from_iter(given.match_labels.clone().unwrap_or_default());
    for (index, one) in expressions.iter().enumerate() {
        let (key, values) = (one.key.clone(), one.values.clone().unwrap_or_default());
        let expression = match (one.operator.as_str(), values.is_empty()) {
            ("In", false) => Ok(Expression::In(key, values.into_iter().collect())),
            ("NotIn", false) => Ok(Expression::NotIn(key, values.into_iter().collect())),
            ("Exists", true) => Ok(Expression::Exists(key)),
            ("DoesNotExist", true) => Ok(Expression::DoesNotExist(key)),
            (operator @ ("In" | "NotIn"), _) => Err(format!("{operator} needs values")),
            (operator @ ("Exists" | "DoesNotExist"), _) => Err(format!("{operator} takes no values")),
            (operator, _) => Err(format!("{operator:.64?} is not In, NotIn, Exists or DoesNotExist")),
        };
        all.extend([expression.map_err(|cause| format!("{field}.matchExpressions[{index}]: {cause}"))?]);
    }
    Ok(all)
}

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    let mut location = Location::crd();
    crate::schema::drop_null_choice(&mut location, &["spec", "resource", "group"]);
    let mut placement = Placement::crd();
    crate::schema::drop_null_choice(&mut placement, &["spec", "locationResource", "group"]);
    vec![location, placement]
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_matches_as_in_kubernetes_or_names_its_fault() {
        let labels = BTreeMap::from([("region".to_owned(), "eu".to_owned())]);
        let outcome = |operator: &str, values: &[&str]| {
            let given = json!({"matchExpressions": [{"key": "region", "operator": operator, "values": values}]});
            selector("it", &serde_json::from_value(given).unwrap()).map(|selector| selector.matches(&labels))
        };
        assert_eq!([outcome("In", &["us", "eu"]), outcome("Exists", &[])], [Ok(true), Ok(true)]);
        assert_eq!([outcome("NotIn", &["eu"]), outcome("DoesNotExist", &[])], [Ok(false), Ok(false)]);
        assert_eq!(outcome("In", &[]).unwrap_err(), "it.matchExpressions[0]: In needs values");
        assert!(outcome("Exists", &["eu"]).unwrap_err().ends_with("takes no values"));
        assert!(outcome("Is", &["eu"]).unwrap_err().contains("\"Is\" is not In"));
    }
}
