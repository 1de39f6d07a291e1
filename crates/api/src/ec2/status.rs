//! What a class's selectors were found to match.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
pub use crate::condition::READY;
use crate::karpenter::Requirement;
pub use crate::karpenter::VALIDATION_SUCCEEDED;

pub const SUBNETS_READY: &str = "SubnetsReady";
pub const SECURITY_GROUPS_READY: &str = "SecurityGroupsReady";
pub const AMIS_READY: &str = "AMIsReady";
pub const INSTANCE_PROFILE_READY: &str = "InstanceProfileReady";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EC2NodeClassStatus {
    /// Those that the class selects and the Provider allows. A launch takes its zone's with most free addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<SubnetStatus>,
    /// Those that the class selects. A node gets them all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<SecurityGroupStatus>,
    /// The images that new nodes start from. A node whose image is no longer selected drifts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub amis: Vec<AmiStatus>,
    /// Slipway lists none, since it does not support capacity reservations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capacity_reservations: Vec<CapacityReservationStatus>,
    /// The one that new nodes get: the one that is named, or the one that Slipway made for the role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    /// Ready, ValidationSucceeded, SubnetsReady, SecurityGroupsReady, AMIsReady and InstanceProfileReady.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubnetStatus {
    /// EC2's id for it, which starts with subnet-.
    pub id: String,
    /// The name of its availability zone, such as us-east-1a.
    pub zone: String,
    /// That zone's id, such as use1-az1, which is the same in every account.
    #[serde(rename = "zoneID", skip_serializing_if = "Option::is_none")]
    pub zone_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecurityGroupStatus {
    /// EC2's id for it, which starts with sg-.
    pub id: String,
    /// The group's own name, rather than its Name tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AmiStatus {
    /// EC2's id for it, which starts with ami-.
    pub id: String,
    /// The image's own name, rather than its Name tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its time of deprecation has passed. It is taken only if no other image is for the same types.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    /// The instance types that it is for.
    #[schemars(schema_with = "plain_requirements")]
    pub requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityReservationStatus {
    /// Only Karpenter sets it.
    pub id: String,
    /// Only Karpenter sets it.
    pub availability_zone: String,
    /// Only Karpenter sets it.
    pub instance_match_criteria: String,
    /// Only Karpenter sets it.
    pub instance_type: String,
    /// Only Karpenter sets it.
    #[serde(rename = "ownerID")]
    pub owner_id: String,
    /// Only Karpenter sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    /// Only Karpenter sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruptible: Option<bool>,
    /// Only Karpenter sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_type: Option<String>,
    /// Only Karpenter sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

/// Without the rules for what a user may require.
fn plain_requirements(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": {"type": "string", "description": "A label of instance types."},
                "operator": {"type": "string", "description": "As in a node selector."},
                "values": {"type": "array", "items": {"type": "string"}, "description": "What the operator compares with."},
            },
        },
    })
}
