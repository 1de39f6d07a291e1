use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{self, MOST_LABELS, MOST_REQUIREMENTS, MOST_WEIGHT};
use super::{Disruption, NodeClassRef, Origin, Requirement};
use crate::condition::Condition;
use crate::duration::Span;
use crate::quantity::Resources;

pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
pub const NODE_CLASS_READY: &str = "NodeClassReady";
/// Whether the pool's latest machines have joined the cluster. It has no bearing on `Ready`.
pub const NODE_REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";

/// The nodes that may be bought for pending pods, and when they may be removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, CustomResource, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodePool", status = "NodePoolStatus", category = "karpenter")]
#[kube(doc = "The nodes that may be bought for pending pods, and when they may be removed.")]
#[kube(printcolumn = r#"{"name": "NodeClass", "type": "string", "jsonPath": ".spec.template.spec.nodeClassRef.name"}"#)]
#[kube(printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Weight", "type": "integer", "jsonPath": ".spec.weight", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "CPU", "type": "string", "jsonPath": ".status.resources.cpu", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "Memory", "type": "string", "jsonPath": ".status.resources.memory", "priority": 1}"#)]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"))]
#[schemars(extend("x-kubernetes-validations" = rules::for_pool()))]
pub struct NodePoolSpec {
    pub template: Template,
    #[serde(default)]
    pub disruption: Disruption,
    /// The most that the pool's nodes may have together: cpu, memory, nodes or any other resource.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub limits: Resources,
    /// Pools of higher weight are tried first. Among equal weights, the cheapest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_WEIGHT))]
    pub weight: Option<i32>,
    /// A fixed number of nodes, whatever the pods need. It cannot be added to a pool or removed from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
    #[serde(skip)]
    pub origin: Origin,
}

/// What each of the pool's NodeClaims starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    #[serde(default)]
    pub metadata: TemplateMetadata,
    /// The class, requirements, taints and lifetime of the pool's nodes.
    pub spec: NodeSettings,
}

/// Labels and annotations for the pool's nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TemplateMetadata {
    /// Up to 100, with no restricted key. Changing them makes the pool's nodes drift.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MOST_LABELS, "additionalProperties" = rules::label_value()))]
    #[schemars(extend("x-kubernetes-validations" = rules::for_labels()))]
    pub labels: BTreeMap<String, String>,
    /// Up to 64 KiB in all. Changing them makes the pool's nodes drift.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSettings {
    pub node_class_ref: NodeClassRef,
    /// A node must meet all of these.
    #[schemars(length(max = MOST_REQUIREMENTS))]
    pub requirements: Vec<Requirement>,
    /// Only pods that tolerate these run on the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something on the node removes once it has started. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::taints")]
    pub startup_taints: Vec<Taint>,
    /// The age at which a node is drained and removed.
    #[serde(default = "default_expiry")]
    pub expire_after: Span,
    /// How long a drain may take before the node is removed regardless.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^([0-9]+(s|m|h))+$"))]
    pub termination_grace_period: Option<Span>,
}

pub(super) fn default_expiry() -> Span {
    Span::hours(720)
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            node_class_ref: NodeClassRef::default(),
            requirements: Vec::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            expire_after: default_expiry(),
            termination_grace_period: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// How many nodes count against its limits, including those that are still starting.
    pub nodes: i64,
    /// What the pool's nodes have together.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    /// The generation of the node class that NodeRegistrationHealthy speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    /// Ready, ValidationSucceeded and NodeClassReady; NodeRegistrationHealthy once a node has registered or failed to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
