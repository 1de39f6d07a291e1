//! The schema's rules as plain functions, for objects that no API server of ours has seen, and what a schema cannot
//! check.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::labels::{self, check_pair};
use super::rules::{self, EFFECTS, MOST_BUDGETS, MOST_LABELS, MOST_MIN_VALUES, MOST_REQUIREMENTS, MOST_WEIGHT};
use super::{Budget, NodeClassRef, NodePool, NodePoolSpec, NodeSettings, Operator, Provisioner, Requirement, Template};
use crate::check::{at, at_most, require, under};
use crate::names::label;
use crate::quantity::NODES;

/// They are copied for each shape, into each claim, and in part into the management API.
const LARGEST_LABELS: usize = 8 << 10;
const LARGEST_TAINTS: usize = 16 << 10;
const LARGEST_REST: usize = 64 << 10;

impl NodePool {
    /// Names the first field that breaks a rule, as `path: cause`. What may not change in an update is not checked.
    pub fn check(&self) -> Result<(), String> {
        at("metadata.name", check_pair("label", label::NODE_POOL, &self.name_any()))?;
        under("spec", check_spec(&self.spec))
    }
}

impl Provisioner {
    /// As [`NodePool::check`], with the paths of a Provisioner.
    pub fn check(&self) -> Result<(), String> {
        self.as_pool()?.check().map_err(|fault| {
            let moved = ["spec.template.spec", "spec.template.metadata", "spec.template"];
            moved.iter().find_map(|path| Some(format!("spec{}", fault.strip_prefix(path)?))).unwrap_or(fault)
        })
    }
}

/// Names the first thing that a Node or its kubelet would refuse.
pub fn check_node(
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
    settings: &NodeSettings,
) -> Result<(), String> {
    check_sizes(labels, annotations, settings)?;
    labels.iter().try_for_each(|(key, value)| check_pair("label", key, value))?;
    annotations.keys().try_for_each(|key| check_pair("annotation", key, ""))?;
    for requirement in &settings.requirements {
        requirement.values.iter().try_for_each(|value| check_pair("requirement", &requirement.key, value))?;
    }
    settings.taints.iter().chain(&settings.startup_taints).try_for_each(check_taint)
}

fn check_spec(spec: &NodePoolSpec) -> Result<(), String> {
    let Template { metadata, spec: settings } = &spec.template;
    at("template", check_sizes(&metadata.labels, &metadata.annotations, settings))?;
    at("template.metadata.labels", check_labels(&metadata.labels))?;
    let mut annotations = metadata.annotations.keys();
    at("template.metadata.annotations", annotations.try_for_each(|key| check_pair("annotation", key, "")))?;
    under("template.spec", check_settings(settings))?;

    at("disruption.budgets", at_most(MOST_BUDGETS, spec.disruption.budgets.len()))?;
    for (index, budget) in spec.disruption.budgets.iter().enumerate() {
        under(&format!("disruption.budgets[{index}]"), check_budget(budget))?;
    }
    at("weight", from_one_to(MOST_WEIGHT, spec.weight))?;
    if let Some(replicas) = spec.replicas {
        require(replicas >= 0, "replicas", "must not be negative")?;
        require(spec.weight.is_none(), "weight", rules::STATIC_WEIGHT)?;
        require(spec.limits.0.keys().all(|resource| resource == NODES), "limits", rules::STATIC_LIMITS)?;
    }
    Ok(())
}

fn check_sizes(
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
    settings: &NodeSettings,
) -> Result<(), String> {
    let size = |value: Value| value.to_string().len();
    for (part, bytes, most) in [
        ("labels", size(json!(labels)), LARGEST_LABELS),
        ("taints", size(json!([&settings.taints, &settings.startup_taints])), LARGEST_TAINTS),
        ("annotations", size(json!(annotations)), LARGEST_REST),
        ("requirements", size(json!(settings.requirements)), LARGEST_REST),
    ] {
        if bytes > most {
            return Err(format!("its {part} have {bytes} bytes, and may have {} KiB", most >> 10));
        }
    }
    Ok(())
}

fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), String> {
    at_most(MOST_LABELS, labels.len())?;
    labels.iter().try_for_each(|(key, value)| check_pair("label", key, value).and_then(|()| check_free(key)))
}

fn check_free(key: &str) -> Result<(), String> {
    match key {
        label::NODE_POOL => Err(rules::NODE_POOL_LABEL.to_owned()),
        label::HOSTNAME => Err(rules::HOSTNAME_LABEL.to_owned()),
        _ if labels::is_in_reserved_domain(key) => Err(format!("{key}: {}", rules::RESERVED_DOMAIN)),
        _ => Ok(()),
    }
}

fn check_settings(settings: &NodeSettings) -> Result<(), String> {
    let NodeClassRef { group, kind, name, .. } = &settings.node_class_ref;
    for (field, value) in [("group", group), ("kind", kind), ("name", name)] {
        require(!value.is_empty(), &format!("nodeClassRef.{field}"), "must not be empty")?;
    }

    at("requirements", at_most(MOST_REQUIREMENTS, settings.requirements.len()))?;
    for (index, requirement) in settings.requirements.iter().enumerate() {
        under(&format!("requirements[{index}]"), check_requirement(requirement))?;
    }
    for (field, taints) in [("taints", &settings.taints), ("startupTaints", &settings.startup_taints)] {
        taints
            .iter()
            .enumerate()
            .try_for_each(|(index, taint)| at(&format!("{field}[{index}]"), check_taint(taint)))?;
    }
    let ends = settings.termination_grace_period.as_ref().is_none_or(|grace| grace.length().is_some());
    require(ends, "terminationGracePeriod", "cannot be Never; leave it out for a drain that may take any time")
}

fn check_requirement(Requirement { key, operator, values, min_values }: &Requirement) -> Result<(), String> {
    at("key", check_pair("requirement", key, "").and_then(|()| check_free(key)))?;
    at("minValues", from_one_to(MOST_MIN_VALUES, *min_values))?;
    match operator {
        Operator::In => {
            require(!values.is_empty(), "values", rules::IN_NEEDS_VALUE)?;
            let wanted = min_values.map_or(0, |wanted| wanted.unsigned_abs() as usize);
            require(values.len() >= wanted, "minValues", rules::TOO_FEW_VALUES)?;
        }
        Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte => {
            let is_number = |text: &str| (1..=18).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_digit());
            require(matches!(&values[..], [only] if is_number(only)), "values", rules::COMPARISON_NEEDS_NUMBER)?;
        }
        Operator::NotIn | Operator::Exists | Operator::DoesNotExist => {}
    }
    at("values", values.iter().try_for_each(|value| check_pair("requirement", key, value)))
}

fn check_taint(Taint { key, value, effect, .. }: &Taint) -> Result<(), String> {
    check_pair("taint", key, value.as_deref().unwrap_or_default())?;
    if !EFFECTS.contains(&effect.as_str()) {
        return Err(format!("taint {key}: the effect is {effect:?}; use one of {}", EFFECTS.join(", ")));
    }
    Ok(())
}

fn check_budget(budget: &Budget) -> Result<(), String> {
    require(budget.share_of(0).is_some(), "nodes", "must be a whole number, or a percentage from 0% to 100%")?;
    let repeats = budget.reasons.iter().enumerate().any(|(index, reason)| budget.reasons[..index].contains(reason));
    require(!repeats, "reasons", "must name each reason once")?;
    budget.window().map(drop)
}

fn from_one_to(most: i32, number: Option<i32>) -> Result<(), String> {
    match number {
        Some(number) if !(1..=most).contains(&number) => Err(format!("is {number}, and must be from 1 to {most}")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(labels: Value, taints: Value) -> Option<String> {
        let settings = NodeSettings { taints: serde_json::from_value(taints).unwrap(), ..NodeSettings::default() };
        check_node(&serde_json::from_value(labels).unwrap(), &BTreeMap::new(), &settings).err()
    }

    #[test]
    fn what_a_node_would_refuse_is_named() {
        let taint = |effect: &str| json!({"key": "example.com/gpu", "effect": effect});
        assert_eq!(fault(json!({"example.com/Team_a": "", "b": "v1.2"}), json!([taint("NoExecute")])), None);
        for (labels, taints, cause) in [
            (json!({"team": "a b"}), json!([]), "label team: the value \"a b\""),
            (json!({"a/b/c": "d"}), json!([]), "label key \"a/b/c\""),
            (json!({"Example.com/a": "d"}), json!([]), "label key \"Example.com/a\""),
            (json!({"team": "a".repeat(9000)}), json!([]), "its labels have 9011 bytes, and may have 8 KiB"),
            (json!({}), json!([taint("NoSchedul")]), "the effect is \"NoSchedul\""),
            (json!({}), json!(vec![taint("NoSchedule"); 400]), "may have 16 KiB"),
        ] {
            assert!(fault(labels, taints).unwrap().contains(cause), "{cause}");
        }
    }

    #[test]
    fn faults_that_a_schema_cannot_see_are_named_with_their_path() {
        let class = json!({"group": "example.com", "kind": "Class", "name": "default"});
        let fault = |name: &str, annotations: Value, schedule: &str| {
            let spec = json!({
                "template": {"metadata": {"annotations": annotations}, "spec": {"nodeClassRef": class, "requirements": []}},
                "disruption": {"budgets": [{}, {"schedule": schedule, "duration": "1h"}]},
            });
            NodePool::new(name, serde_json::from_value(spec).unwrap()).check().err()
        };
        assert_eq!(fault("pool", json!({"note": "any text"}), "@daily"), None);
        for (fault, start) in [
            (fault(&"a".repeat(64), json!({}), "@daily"), "metadata.name: label karpenter.sh/nodepool"),
            (fault("pool", json!({"a b": ""}), "@daily"), "spec.template.metadata.annotations: annotation key"),
            (fault("pool", json!({"a": "b".repeat(70_000)}), "@daily"), "spec.template: its annotations have"),
            (fault("pool", json!({}), "0 24 * * *"), "spec.disruption.budgets[1].schedule: \"0 24 * * *\" is not"),
            (fault("pool", json!({}), "0 0 30 2 *"), "spec.disruption.budgets[1].schedule: \"0 0 30 2 *\" never"),
        ] {
            assert!(fault.as_ref().is_some_and(|fault| fault.starts_with(start)), "{fault:?}");
        }
    }
}
