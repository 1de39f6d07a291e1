//! What an administrator tells Provider `ec2`: where its machines come from, and what tenants may use there.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::rule;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = Self::rules()))]
#[serde(rename_all = "camelCase")]
pub struct Ec2Settings {
    /// The one region in which it buys machines, such as eu-west-1. A cluster stays with the one that it first used.
    #[schemars(pattern("^[a-z][-a-z0-9]{2,30}$"))]
    pub region: String,
    /// URLs to use instead of AWS's own, by service: default, ec2, eks, elasticloadbalancing, iam, pricing, sqs, ssm, sts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, String>,
    /// A Secret in namespace slipway-system with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,
    /// Use the credentials of Slipway's own environment, profile, web identity or instance instead.
    #[serde(default)]
    pub ambient_credentials: bool,
    /// What node classes may select. Nothing is allowed until it is listed, except Amazon's images.
    #[serde(default)]
    pub allow: Allowed,
    /// For an AWSNodeTemplate that names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_instance_profile: Option<String>,
    /// The SQS queue with spot warnings and health events for hosted clusters. Slipway must be its only reader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruption_queue: Option<String>,
    /// The ids of the route tables that get routes to the pods of hosted clusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub route_tables: Vec<String>,
    /// Absent: hosted clusters get no load balancers from EC2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancers: Option<LoadBalancers>,
    /// The attached Clusters that may have machines, and the EKS cluster that each stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub attached: Vec<AttachedEks>,
}

impl Ec2Settings {
    fn rules() -> Vec<ValidationRule> {
        rule(
            "has(self.credentialsSecret) != self.ambientCredentials",
            "give either credentialsSecret or ambientCredentials: true",
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Allowed {
    /// Subnet ids.
    pub subnets: Patterns,
    /// Security group ids or names.
    pub security_groups: Patterns,
    /// Names of IAM roles.
    pub roles: Patterns,
    /// Names of instance profiles.
    pub instance_profiles: Patterns,
    /// Names of launch templates, which can give a machine anything that Slipway's own credentials can.
    pub launch_templates: Patterns,
    /// Account ids, amazon or self.
    pub image_owners: Patterns,
    /// Snapshot ids.
    pub snapshots: Patterns,
    /// KMS keys, as node classes write them.
    pub keys: Patterns,
    /// Ranges within which hosted clusters may have routes to their pods.
    #[schemars(with = "Vec<String>", length(max = 16), inner(pattern(r"^[0-9]{1,3}(\.[0-9]{1,3}){3}/[0-9]{1,2}$")))]
    pub pod_ranges: Vec<Ipv4Net>,
}

impl Default for Allowed {
    fn default() -> Self {
        Self {
            subnets: Patterns::default(),
            security_groups: Patterns::default(),
            roles: Patterns::default(),
            instance_profiles: Patterns::default(),
            launch_templates: Patterns::default(),
            image_owners: Patterns(vec!["amazon".to_owned()]),
            snapshots: Patterns::default(),
            keys: Patterns::default(),
            pod_ranges: Vec::new(),
        }
    }
}

/// Each is a whole name, or its start followed by `*`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patterns(#[schemars(length(max = 256), inner(pattern(r"^[^*]*\*?$")))] pub Vec<String>);

impl Patterns {
    pub fn cover(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancers {
    /// Their subnets' ids, one for each zone that has nodes.
    #[schemars(length(min = 1, max = 16))]
    pub subnets: Vec<String>,
    /// Makes new balancers public. Otherwise they are internal to the VPC.
    #[serde(default)]
    pub internet_facing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachedEks {
    /// The Cluster, as namespace/name.
    #[schemars(pattern("^[^/]+/[^/]+$"))]
    pub cluster: String,
    /// The EKS cluster's name.
    pub eks_cluster: String,
    /// Its Karpenter's queue, which is read only while Slipway is the cluster's autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruption_queue: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_whole_name_or_a_start() {
        let patterns = Patterns(vec!["nodes".to_owned(), "team-a-*".to_owned()]);
        let covered = ["nodes", "nodes-admin", "team-a-", "team-a-web", "team-b", ""].map(|name| patterns.cover(name));
        assert_eq!(covered, [true, false, true, true, false, false]);
        assert!(!Allowed::default().roles.cover("nodes") && Allowed::default().image_owners.cover("amazon"));
    }
}
