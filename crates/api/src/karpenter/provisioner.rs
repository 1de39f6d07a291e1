//! Provisioner v1alpha5, and the pool that it means.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rules::{self, MOST_LABELS, MOST_REQUIREMENTS, MOST_WEIGHT};
use super::{
    Budget, ConsolidationPolicy, Disruption, NodeClassRef, NodePool, NodePoolSpec, NodePoolStatus, NodeSettings,
    Operator, Origin, Requirement, Template, TemplateMetadata,
};
use crate::condition::Condition;
use crate::duration::Span;
use crate::ec2::{self, ClassKind, Kubelet};
use crate::names::label;
use crate::quantity::Resources;

const CATEGORY: &str = "karpenter.k8s.aws/instance-category";
const FAMILY: &str = "karpenter.k8s.aws/instance-family";
const GENERATION: &str = "karpenter.k8s.aws/instance-generation";

/// The EC2 nodes that may be bought for pending pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1alpha5", kind = "Provisioner", status = "ProvisionerStatus")]
#[kube(category = "karpenter", doc = "The EC2 nodes that may be bought for pending pods. NodePool is its successor.")]
#[kube(printcolumn = r#"{"name": "Template", "type": "string", "jsonPath": ".spec.providerRef.name"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Weight", "type": "integer", "jsonPath": ".spec.weight", "priority": 1}"#)]
#[schemars(extend("x-kubernetes-validations" = rules::for_provisioner()))]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisionerSpec {
    /// For its nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MOST_LABELS, "additionalProperties" = rules::label_value()))]
    pub labels: BTreeMap<String, String>,
    /// For its nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Only pods that tolerate these run on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something on the node removes once it has started. Pods need not tolerate them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::taints")]
    pub startup_taints: Vec<Taint>,
    /// A node must meet all of these. Unless they say otherwise, it is an on-demand amd64 Linux node of category c, m
    /// or r, from generation 3 on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_REQUIREMENTS))]
    pub requirements: Vec<Requirement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Kubelet>")]
    pub kubelet_configuration: Option<Value>,
    /// The spec of an AWSNodeTemplate, in place of providerRef.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::open_object")]
    pub provider: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_ref: Option<ProviderRef>,
    /// How long a node may stay empty. Absent: for ever, unless consolidation is enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_empty: Option<i64>,
    /// The age at which a node is drained and removed. Absent: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_until_expired: Option<i64>,
    /// Enabled, it is a NodePool's WhenEmptyOrUnderutilized after 0s. It then excludes ttlSecondsAfterEmpty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consolidation: Option<Consolidation>,
    /// No node is bought that would take it past these. Absent: none of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<ProvisionerLimits>,
    /// Provisioners and pools of higher weight are tried first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_WEIGHT))]
    pub weight: Option<i32>,
}

/// An AWSNodeTemplate. Only the name counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderRef {
    /// The name of the AWSNodeTemplate, in the same cluster.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Consolidation {
    /// Whether nodes are removed or replaced when that costs less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisionerLimits {
    /// The most that its nodes may have together.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisionerStatus {
    /// What its nodes have together.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    /// Only Karpenter sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    /// Slipway sets only Ready, as for a NodePool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Provisioner {
    /// The pool that behaves as it does, with the same metadata and status. Errors are `spec.path: cause`.
    pub fn as_pool(&self) -> Result<NodePool, String> {
        let spec = self.spec.clone();
        let template = match (&spec.provider_ref, &spec.provider) {
            (Some(reference), None) => reference.name.clone(),
            (None, Some(_)) => self.name_any(),
            _ => return Err(format!("spec.providerRef: {}", rules::ONE_PROVIDER)),
        };
        let disruption = spec.disruption()?;
        let settings = NodeSettings {
            node_class_ref: NodeClassRef::new(ec2::GROUP, ClassKind::AwsNodeTemplate.name(), &template),
            requirements: [spec.requirements.clone(), spec.default_requirements()].concat(),
            taints: spec.taints,
            startup_taints: spec.startup_taints,
            expire_after: span("ttlSecondsUntilExpired", spec.ttl_seconds_until_expired)?,
            termination_grace_period: None,
        };
        let metadata = TemplateMetadata { labels: spec.labels, annotations: spec.annotations };
        let spec = NodePoolSpec {
            template: Template { metadata, spec: settings },
            disruption,
            limits: spec.limits.unwrap_or_default().resources,
            weight: spec.weight,
            replicas: None,
            origin: Origin { is_provisioner: true, kubelet: spec.kubelet_configuration, provider: spec.provider },
        };
        let status = self.status.clone().map(|ProvisionerStatus { resources, conditions, .. }| NodePoolStatus {
            resources,
            conditions,
            ..NodePoolStatus::default()
        });
        Ok(NodePool { metadata: self.metadata.clone(), spec, status })
    }
}

impl ProvisionerSpec {
    fn disruption(&self) -> Result<Disruption, String> {
        let consolidates = self.consolidation.as_ref().is_some_and(|wish| wish.enabled == Some(true));
        let (consolidation_policy, consolidate_after) = match (consolidates, self.ttl_seconds_after_empty) {
            (true, Some(_)) => return Err(format!("spec.ttlSecondsAfterEmpty: {}", rules::TTL_OR_CONSOLIDATION)),
            (true, None) => (ConsolidationPolicy::WhenEmptyOrUnderutilized, Span::seconds(0)),
            (false, seconds) => (ConsolidationPolicy::WhenEmpty, span("ttlSecondsAfterEmpty", seconds)?),
        };
        // Budgets came later, and a pool that names none gets one of 10%.
        let unlimited = Budget { nodes: "100%".to_owned(), ..Budget::default() };
        Ok(Disruption { consolidation_policy, consolidate_after, budgets: vec![unlimited] })
    }

    /// What Karpenter's webhook added on AWS.
    fn default_requirements(&self) -> Vec<Requirement> {
        let keys = || self.requirements.iter().map(|requirement| &requirement.key).chain(self.labels.keys());
        let is_open = |key: &str| !keys().any(|given| given == key || label::DEPRECATED.contains(&(given, key)));
        let usual = [(label::OS, "linux"), (label::ARCH, "amd64"), (label::CAPACITY_TYPE, "on-demand")];
        let open = usual.into_iter().filter(|(key, _)| is_open(key));
        let mut defaults: Vec<_> = open.map(|(key, value)| Requirement::is(key, value)).collect();
        if [label::INSTANCE_TYPE, FAMILY, CATEGORY, GENERATION].into_iter().all(is_open) {
            defaults.push(Requirement {
                values: ["c", "m", "r"].map(str::to_owned).into(),
                ..Requirement::is(CATEGORY, "")
            });
            defaults.push(Requirement { operator: Operator::Gt, ..Requirement::is(GENERATION, "2") });
        }
        defaults
    }
}

/// In the largest unit that is exact.
fn span(field: &str, seconds: Option<i64>) -> Result<Span, String> {
    let Some(seconds) = seconds else { return Ok(Span::never()) };
    let is_whole_hours = seconds != 0 && seconds % 3600 == 0;
    let text = if is_whole_hours { format!("{}h", seconds / 3600) } else { format!("{seconds}s") };
    Span::try_from(text).map_err(|_| format!("spec.{field}: must not be negative"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pool(mut spec: Value) -> Result<NodePool, String> {
        if spec.get("provider").is_none() {
            spec["providerRef"] = json!({"name": "shared"});
        }
        let provisioner = Provisioner::new("old", serde_json::from_value(spec).unwrap());
        provisioner.check().and_then(|()| provisioner.as_pool())
    }

    #[test]
    fn nodes_go_only_when_they_did_before() {
        for (spec, policy, after, expiry) in [
            (json!({}), "WhenEmpty", "Never", "Never"),
            (json!({"ttlSecondsAfterEmpty": 30, "ttlSecondsUntilExpired": 7200}), "WhenEmpty", "30s", "2h"),
            (json!({"consolidation": {"enabled": true}}), "WhenEmptyOrUnderutilized", "0s", "Never"),
        ] {
            let spec = json!(pool(spec).unwrap().spec);
            let wanted =
                json!({"consolidationPolicy": policy, "consolidateAfter": after, "budgets": [{"nodes": "100%"}]});
            assert_eq!((&spec["disruption"], &spec["template"]["spec"]["expireAfter"]), (&wanted, &json!(expiry)));
        }
    }

    #[test]
    fn defaults_constrain_only_what_is_open() {
        let keys =
            |spec| Vec::from_iter(pool(spec).unwrap().spec.template.spec.requirements.into_iter().map(|r| r.key));
        assert_eq!(keys(json!({})), [label::OS, label::ARCH, label::CAPACITY_TYPE, CATEGORY, GENERATION]);
        let given = ["beta.kubernetes.io/arch", FAMILY].map(|key| json!({"key": key, "operator": "Exists"}));
        let spec = json!({"requirements": given, "labels": {label::CAPACITY_TYPE: "spot"}});
        assert_eq!(keys(spec), ["beta.kubernetes.io/arch", FAMILY, label::OS]);
    }

    #[test]
    fn an_inline_provider_is_a_template_of_the_provisioner_s_name() {
        let inline = pool(json!({"provider": {"amiFamily": "AL2"}, "kubeletConfiguration": {"maxPods": 3}})).unwrap();
        assert_eq!(inline.spec.template.spec.node_class_ref, NodeClassRef::new(ec2::GROUP, "AWSNodeTemplate", "old"));
        assert_eq!(inline.own_kubelet(), Some(json!({"maxPods": 3})));
        assert_eq!(inline.spec.origin.provider, Some(json!({"amiFamily": "AL2"})));
    }

    #[test]
    fn faults_name_the_provisioner_s_own_field() {
        for (spec, start) in [
            (json!({"provider": null}), "spec.providerRef: "),
            (json!({"ttlSecondsUntilExpired": -1}), "spec.ttlSecondsUntilExpired: "),
            (json!({"ttlSecondsAfterEmpty": 1, "consolidation": {"enabled": true}}), "spec.ttlSecondsAfterEmpty: "),
            (json!({"labels": {"a": "b c"}}), "spec.labels: "),
            (json!({"requirements": [{"key": "a", "operator": "In"}]}), "spec.requirements[0].values: "),
        ] {
            let fault = pool(spec).unwrap_err();
            assert!(fault.starts_with(start), "{fault}");
        }
    }
}
