//! What the cluster can buy: the offerings of each node class, narrowed by each pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::condition::Finding;
use slipway_api::karpenter::{NodeClassRef, Operator, Requirement, check_node};
use slipway_api::names::label;
use slipway_api::quantity::Resources;
use slipway_api::{NodeClaim, NodePool};
use slipway_operator::describe;
use slipway_planner::{self as planner, Labels, Room, Test};
use slipway_provider::Offering;

use crate::World;
use crate::demand::{current_label, hard_taints};

/// A class is copied into each Machine, in the management API, so its size is limited.
const LARGEST_CLASS_BYTES: usize = 64 << 10;
/// How many combinations of a pool's own label values are considered.
const MOST_VARIANTS: usize = 16;
const MOST_POOLS: usize = 100;

pub struct Class {
    pub provider: String,
    /// The limits on all of that provider's machines.
    pub provider_limits: Resources,
    pub spec: Option<Value>,
    pub offerings: Arc<[Offering]>,
}

pub struct Catalog {
    classes: BTreeMap<NodeClassRef, Result<Class, Finding>>,
    /// The group and kind of each provider's node class.
    kinds: Vec<(String, String)>,
    pub cluster_limits: Resources,
    pub pools: Vec<Arc<NodePool>>,
}

/// An offering, with the labels that its Node would have.
pub struct Choice<'a> {
    pub class: &'a Class,
    pub offering: &'a Offering,
    pub labels: Labels,
}

impl Choice<'_> {
    /// Its node once that is in service, and before any pod is on it.
    pub fn room(&self, name: &str, taints: &[Taint]) -> Room {
        let mut labels = self.labels.clone();
        labels.insert(label::HOSTNAME.to_owned(), name.to_owned());
        labels.extend([label::REGISTERED, label::INITIALIZED].map(|key| (key.to_owned(), "true".to_owned())));
        Room::new(labels, hard_taints(taints), self.offering.allocatable.0.clone())
    }
}

impl Catalog {
    pub fn of(world: &World) -> Result<Self> {
        let (cluster, management) = (world.scope.cluster()?, &world.scope.management);
        let (mut classes, mut kinds) = (BTreeMap::new(), Vec::new());
        for (provider, objects) in management.providers.iter().zip(&world.classes) {
            let (crd, grant) = (&provider.node_class().spec, management.grant(&cluster, provider.as_ref()));
            for object in objects.list() {
                let spec = object.data.get("spec").cloned();
                let class = grant.clone().and_then(|provider_limits| {
                    if object.data.to_string().len() > LARGEST_CLASS_BYTES {
                        return Err(Finding::no("NodeClassInvalid", "a node class may have 64 KiB"));
                    }
                    let offerings = provider.offerings(spec.as_ref());
                    let offerings = offerings.map_err(|error| Finding::no("NodeClassInvalid", describe(&error)))?;
                    Ok(Class { provider: provider.name().to_owned(), provider_limits, spec, offerings })
                });
                classes.insert(
                    NodeClassRef { group: crd.group.clone(), kind: crd.names.kind.clone(), name: object.name_any() },
                    class,
                );
            }
            kinds.push((crd.group.clone(), crd.names.kind.clone()));
        }
        let pools = world.pools.select(|pool| pool.metadata.deletion_timestamp.is_none());
        Ok(Self { classes, kinds, cluster_limits: cluster.spec.limits.clone(), pools })
    }

    pub fn class(&self, reference: &NodeClassRef) -> Result<&Class, Finding> {
        let NodeClassRef { group, kind, name } = reference;
        match self.classes.get(reference) {
            Some(class) => class.as_ref().map_err(Finding::clone),
            None if self.kinds.contains(&(group.clone(), kind.clone())) => {
                Err(Finding::no("NodeClassNotFound", format!("there is no {kind} named {name}")))
            }
            None => {
                let known: Vec<String> = self.kinds.iter().map(|(group, kind)| format!("{kind}.{group}")).collect();
                Err(Finding::no(
                    "NodeClassNotFound",
                    format!("no Provider has the node class {kind}.{group}; use {}", known.join(" or ")),
                ))
            }
        }
    }

    /// Everything that a pool may buy. Never empty.
    pub fn choices_for_pool(&self, pool: &NodePool) -> Result<Vec<Choice<'_>>, Finding> {
        let template = &pool.spec.template;
        let mut labels = template.metadata.labels.clone();
        labels.insert(label::NODE_POOL.to_owned(), pool.name_any());
        if self.pools.iter().skip(MOST_POOLS).any(|surplus| surplus.metadata.name == pool.metadata.name) {
            return Err(Finding::no(
                "TooManyNodePools",
                format!("only a cluster's first {MOST_POOLS} NodePools are used"),
            ));
        }
        check_node(&labels, &template.metadata.annotations, &template.spec).map_err(invalid)?;
        let choices = narrow(self.class(&template.spec.node_class_ref)?, &labels, &template.spec.requirements)?;
        let label_bytes =
            |choice: &&Choice| choice.labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        let Some(largest) = choices.iter().max_by_key(label_bytes) else {
            return Err(Finding::no(
                "NoMatchingShape",
                "no shape of its node class meets all of its labels and requirements",
            ));
        };
        // Its claims get the shape's labels too, and must pass the same check.
        check_node(&largest.labels, &BTreeMap::new(), &template.spec).map_err(invalid)?;
        Ok(choices)
    }

    /// The cheapest offering that meets a claim, whoever wrote it.
    pub fn choice_for_claim(&self, claim: &NodeClaim) -> Result<Choice<'_>, Finding> {
        let spec = &claim.spec;
        check_node(claim.labels(), &BTreeMap::new(), &spec.node).map_err(invalid)?;
        let choices = narrow(self.class(&spec.node.node_class_ref)?, claim.labels(), &spec.node.requirements)?;
        let has_room = |choice: &Choice| {
            spec.resources.requests.0.iter().all(|(name, wanted)| choice.offering.allocatable.get(name) >= *wanted)
        };
        let cheapest = choices
            .into_iter()
            .filter(has_room)
            .min_by(|a, b| a.offering.price_per_hour.total_cmp(&b.offering.price_per_hour));
        cheapest.ok_or_else(|| {
            Finding::no("NoMatchingShape", "no shape of its node class meets its requirements and requests")
        })
    }
}

fn narrow<'a>(class: &'a Class, labels: &Labels, requirements: &[Requirement]) -> Result<Vec<Choice<'a>>, Finding> {
    let tests = requirements.iter().map(test_of).collect::<Result<Vec<_>, _>>()?;
    // A requirement on a label that is not the provider's gives the node that label, with one of the listed values.
    let mut variants = vec![labels.clone()];
    for requirement in requirements.iter().filter(|requirement| requirement.operator == Operator::In) {
        let key = current_label(&requirement.key);
        if !is_well_known(key)
            && !variants[0].contains_key(key)
            && class.offerings.iter().all(|one| one.labels.get(key).is_none())
        {
            let with = |base: &Labels, value: &String| {
                base.clone().into_iter().chain([(key.to_owned(), value.clone())]).collect()
            };
            let product = variants.iter().flat_map(|base| requirement.values.iter().map(|value| with(base, value)));
            variants = product.take(MOST_VARIANTS + 1).collect();
            if !(1..=MOST_VARIANTS).contains(&variants.len()) {
                return Err(invalid(format!(
                    "its own labels must have 1 to {MOST_VARIANTS} combinations of values, and {key} breaks that"
                )));
            }
        }
    }
    let mut choices = Vec::new();
    for offering in class.offerings.iter() {
        let agrees = |own: &&Labels| {
            own.iter().all(|(key, value)| offering.labels.get(key).is_none_or(|theirs| theirs == value))
        };
        for own in variants.iter().filter(agrees) {
            let labels: Labels = own.clone().into_iter().chain(offering.labels.to_map()).collect();
            if tests.iter().all(|test| test.is_met_by(&labels)) {
                choices.push(Choice { class, offering, labels });
            }
        }
    }
    Ok(choices)
}

/// Labels that only a provider or the kubelet can give.
fn is_well_known(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "node.kubernetes.io", "topology.kubernetes.io", "karpenter.sh", "karpenter.k8s.aws"]
        .contains(&domain)
}

fn test_of(requirement: &Requirement) -> Result<planner::Requirement, Finding> {
    let Requirement { key, operator, values, .. } = requirement;
    let bound = || match &values[..] {
        [only] if let Ok(bound) = only.parse::<u32>() => Ok(i64::from(bound)),
        _ => Err(invalid(format!("requirement {key}: operator {operator:?} needs one whole number, not {values:?}"))),
    };
    let test = match operator {
        Operator::In => Test::In(values.clone()),
        Operator::NotIn => Test::NotIn(values.clone()),
        Operator::Exists => Test::Exists,
        Operator::DoesNotExist => Test::DoesNotExist,
        Operator::Gt => Test::GreaterThan(bound()?),
        Operator::Gte => Test::GreaterThan(bound()? - 1),
        Operator::Lt => Test::LessThan(bound()?),
        Operator::Lte => Test::LessThan(bound()? + 1),
    };
    Ok(planner::Requirement { key: current_label(key).to_owned(), test })
}

fn invalid(message: String) -> Finding {
    Finding::no("Invalid", message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The `cpus` and `team` labels of each choice, or the fault.
    fn narrowed(requirements: Value) -> String {
        let offering = |cpus: &str| Offering {
            labels: Labels::from([("cpus".to_owned(), cpus.to_owned()), (label::ARCH.to_owned(), "amd64".to_owned())])
                .into(),
            capacity: Arc::default(),
            allocatable: Arc::default(),
            price_per_hour: 1.0,
        };
        let offerings = ["1", "2", "4"].map(offering).into();
        let class = Class { provider: String::new(), provider_limits: Resources::default(), spec: None, offerings };
        match narrow(&class, &Labels::new(), &serde_json::from_value::<Vec<_>>(requirements).unwrap()) {
            Ok(choices) => choices
                .iter()
                .flat_map(|one| [one.labels.get("cpus"), one.labels.get("team")])
                .flatten()
                .cloned()
                .collect(),
            Err(fault) => fault.message,
        }
    }

    #[test]
    fn requirements_narrow_the_offerings() {
        for (key, operator, values, expected) in [
            ("cpus", "Gt", vec!["2"], "4"),
            ("cpus", "Gte", vec!["2"], "24"),
            ("cpus", "Lte", vec!["2"], "12"),
            ("cpus", "NotIn", vec!["2"], "14"),
            ("beta.kubernetes.io/arch", "In", vec!["amd64"], "124"),
            ("team", "In", vec!["a", "b"], "1a1b2a2b4a4b"),
            ("karpenter.k8s.aws/instance-category", "In", vec!["c"], ""),
            ("cpus", "Lt", vec!["x"], "requirement cpus: operator Lt needs one whole number, not [\"x\"]"),
        ] {
            assert_eq!(
                narrowed(json!([{"key": key, "operator": operator, "values": values}])),
                expected,
                "{key} {operator}"
            );
        }
    }
}
