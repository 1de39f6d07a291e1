//! Reads a pool as v1 or v1beta1 spells it, or both at once: an API server that has no webhook stores what it is given.

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::node_pool::default_expiry;
use super::{
    Budget, ConsolidationPolicy, Disruption, NodeClassRef, NodePool, NodePoolSpec, NodeSettings, Requirement, Template,
    TemplateMetadata,
};
use crate::duration::Span;
use crate::ec2::{self, ClassKind};
use crate::quantity::Resources;

/// Where Karpenter's own webhook leaves a v1beta1 pool's kubelet settings, as JSON.
pub const KUBELET_ANNOTATION: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";

/// What an older generation said that a v1 pool cannot. It is never stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub is_provisioner: bool,
    pub kubelet: Option<Value>,
    /// The spec of an AWSNodeTemplate that a Provisioner has inline.
    pub provider: Option<Value>,
}

impl NodePool {
    /// Kubelet settings that take the place of its class's. An annotation that is not JSON comes back as a string.
    pub fn own_kubelet(&self) -> Option<Value> {
        let annotated = || {
            let text = self.annotations().get(KUBELET_ANNOTATION).filter(|text| !text.is_empty())?;
            Some(serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()))
        };
        let says_something = |value: &Value| value.as_object().map_or(!value.is_null(), |fields| !fields.is_empty());
        self.spec.origin.kubelet.clone().or_else(annotated).filter(says_something)
    }
}

#[derive(Deserialize)]
struct AnySpec {
    template: AnyTemplate,
    #[serde(default)]
    disruption: AnyDisruption,
    #[serde(default)]
    limits: Resources,
    weight: Option<i32>,
    replicas: Option<i64>,
}

#[derive(Deserialize)]
struct AnyTemplate {
    #[serde(default)]
    metadata: TemplateMetadata,
    spec: AnySettings,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnySettings {
    node_class_ref: AnyClassRef,
    requirements: Vec<Requirement>,
    #[serde(default)]
    taints: Vec<Taint>,
    #[serde(default)]
    startup_taints: Vec<Taint>,
    expire_after: Option<Span>,
    termination_grace_period: Option<Span>,
    kubelet: Option<Value>,
    /// Always empty, but v1beta1 clients write it.
    #[serde(rename = "resources")]
    _resources: Option<std::collections::BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyClassRef {
    group: Option<String>,
    api_version: Option<String>,
    kind: Option<String>,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyDisruption {
    consolidation_policy: Option<ConsolidationPolicy>,
    consolidate_after: Option<Span>,
    budgets: Option<Vec<Budget>>,
    expire_after: Option<Span>,
}

impl<'de> Deserialize<'de> for NodePoolSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let AnySpec { template, disruption, limits, weight, replicas } = AnySpec::deserialize(deserializer)?;
        let (AnyTemplate { metadata, spec }, usual) = (template, Disruption::default());
        // An API server adds v1's default beside what was written as v1beta1.
        let chosen_expiry = spec.expire_after.filter(|expiry| *expiry != default_expiry());
        let settings = NodeSettings {
            node_class_ref: spec.node_class_ref.into(),
            requirements: spec.requirements,
            taints: spec.taints,
            startup_taints: spec.startup_taints,
            expire_after: chosen_expiry.or(disruption.expire_after).unwrap_or_else(default_expiry),
            termination_grace_period: spec.termination_grace_period,
        };
        Ok(Self {
            template: Template { metadata, spec: settings },
            disruption: Disruption {
                consolidation_policy: disruption.consolidation_policy.unwrap_or(usual.consolidation_policy),
                consolidate_after: disruption.consolidate_after.unwrap_or(usual.consolidate_after),
                budgets: disruption.budgets.unwrap_or(usual.budgets),
            },
            limits,
            weight,
            replicas,
            origin: Origin { kubelet: spec.kubelet, ..Origin::default() },
        })
    }
}

impl From<AnyClassRef> for NodeClassRef {
    fn from(AnyClassRef { group, api_version, kind, name }: AnyClassRef) -> Self {
        let group = group.or(api_version.filter(|version| !version.is_empty()));
        let group =
            group.as_deref().map_or(ec2::GROUP, |group| group.split_once('/').map_or(group, |(group, _)| group));
        Self::new(group, kind.as_deref().unwrap_or(ClassKind::Ec2NodeClass.name()), &name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pool(settings: Value, disruption: Value) -> NodePool {
        let mut spec = json!({"template": {"spec": settings}, "disruption": disruption});
        spec["template"]["spec"]["requirements"] = json!([]);
        NodePool::new("pool", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_v1beta1_pool_has_its_v1_meaning_with_or_without_v1_s_defaults() {
        let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "a"});
        let v1 = pool(json!({"nodeClassRef": class, "expireAfter": "Never"}), json!({}));
        for settings in [
            json!({"nodeClassRef": {"name": "a"}}),
            json!({"nodeClassRef": {"name": "a", "apiVersion": "karpenter.k8s.aws/v1beta1"}, "expireAfter": "720h"}),
        ] {
            let beta = pool(settings, json!({"consolidationPolicy": "WhenUnderutilized", "expireAfter": "Never"}));
            assert_eq!(beta.spec, v1.spec);
        }
    }

    #[test]
    fn a_pool_s_own_kubelet_is_in_its_template_or_its_annotation() {
        let mut beta = pool(json!({"nodeClassRef": {"name": "a"}, "kubelet": {"maxPods": 1}}), json!({}));
        beta.annotations_mut().insert(KUBELET_ANNOTATION.into(), r#"{"maxPods": 2}"#.into());
        assert_eq!(beta.own_kubelet(), Some(json!({"maxPods": 1})));
        beta.spec.origin = Origin::default();
        assert_eq!(beta.own_kubelet(), Some(json!({"maxPods": 2})));
        beta.annotations_mut().insert(KUBELET_ANNOTATION.into(), "{}".into());
        assert_eq!(beta.own_kubelet(), None);
    }
}
