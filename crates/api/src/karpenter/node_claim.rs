use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NodeSettings;
use crate::condition::Condition;
use crate::quantity::Resources;
use crate::schema::rule;

pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
/// The node has about the resources that its claim expected.
pub const CONSISTENT_STATE_FOUND: &str = "ConsistentStateFound";
/// No pod has joined or left the node for the pool's `consolidateAfter`.
pub const CONSOLIDATABLE: &str = "Consolidatable";
/// The node is no longer what its pool and class describe.
pub const DRIFTED: &str = "Drifted";
/// The node has been chosen for removal. The condition's reason says why.
pub const DISRUPTION_REASON: &str = "DisruptionReason";
pub const DRAINED: &str = "Drained";
pub const VOLUMES_DETACHED: &str = "VolumesDetached";
pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";

/// A request for one node. Deleting it drains the node and terminates the machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodeClaim", status = "NodeClaimStatus", category = "karpenter")]
#[kube(doc = "A request for one node. Deleting it drains the node and terminates the machine.")]
#[kube(
    printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".metadata.labels.node\\.kubernetes\\.io/instance-type"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Capacity", "type": "string", "jsonPath": ".metadata.labels.karpenter\\.sh/capacity-type"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Zone", "type": "string", "jsonPath": ".metadata.labels.topology\\.kubernetes\\.io/zone"}"#
)]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.nodeName"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "ImageID", "type": "string", "jsonPath": ".status.imageID", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "ID", "type": "string", "jsonPath": ".status.providerID", "priority": 1}"#)]
#[kube(
    printcolumn = r#"{"name": "NodePool", "type": "string", "jsonPath": ".metadata.labels.karpenter\\.sh/nodepool", "priority": 1}"#
)]
#[kube(
    printcolumn = r#"{"name": "NodeClass", "type": "string", "jsonPath": ".spec.nodeClassRef.name", "priority": 1}"#
)]
#[kube(
    printcolumn = r#"{"name": "Drifted", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Drifted\")].status", "priority": 1}"#
)]
#[schemars(extend("x-kubernetes-validations" = rule("self == oldSelf", "cannot be changed; delete the NodeClaim instead")))]
pub struct NodeClaimSpec {
    #[serde(flatten)]
    pub node: NodeSettings,
    /// What the claim was made for. The autoscaler fills it in.
    #[serde(default)]
    pub resources: ClaimResources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClaimResources {
    /// What the node must have room for.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub requests: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClaimStatus {
    /// Its provider's id for the machine, which its Node has too.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The image that the machine started from.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The name that its Node has, or will have once it registers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// What its instance type is expected to have, which is known before the Node registers.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub capacity: Resources,
    /// What is expected to be left for pods. ConsistentStateFound compares it with the Node's.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub allocatable: Resources,
    /// When a pod last joined or left the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_pod_event_time: Option<Time>,
    /// Launched, Registered, Initialized and Ready; later ConsistentStateFound, Consolidatable and Drifted; and as it
    /// goes, DisruptionReason, Drained, VolumesDetached and InstanceTerminating.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl NodeClaim {
    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
