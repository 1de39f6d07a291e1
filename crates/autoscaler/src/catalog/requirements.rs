//! Which offerings a pool's or a claim's requirements admit, and with which labels of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slipway_api::condition::Finding;
use slipway_api::karpenter::{Operator, Requirement};
use slipway_planner::{self as planner, Labels, NodeLabels, Test};
use slipway_provider::Offering;

use crate::inventory::selectors::current_label;

/// How many combinations of a pool's own label values are considered.
const MOST_VARIANTS: usize = 64;

/// For each label that a pool leaves open, the values that pods ask for.
pub type Asked = BTreeMap<String, BTreeSet<String>>;

/// The index of each offering that will do, with the labels that its Node would have.
pub fn narrow(
    offerings: &[Offering],
    labels: &Labels,
    requirements: &[Requirement],
    asked: &Asked,
) -> Result<Vec<(usize, NodeLabels)>, Finding> {
    let tests: Vec<planner::Requirement> = requirements.iter().map(test_of).collect();
    // A requirement on a label that is not the provider's gives the node that label.
    let mut variants = vec![labels.clone()];
    let keys: BTreeSet<&str> = tests.iter().map(|test| test.key.as_str()).collect();
    let is_own = |key: &&str| !is_well_known(key) && offerings.iter().all(|one| one.labels.get(key).is_none());
    for key in keys.into_iter().filter(|key| !labels.contains_key(*key)).filter(is_own) {
        let values = values_for(key, &tests, asked);
        if variants.len() * values.len() > MOST_VARIANTS {
            let cause =
                format!("its own labels may have {MOST_VARIANTS} combinations of values, and {key} breaks that");
            return Err(Finding::no("Invalid", cause));
        }
        let with = |base: &Labels, value: &Option<String>| {
            base.clone().into_iter().chain(value.clone().map(|value| (key.to_owned(), value))).collect()
        };
        variants = variants.iter().flat_map(|base| values.iter().map(|value| with(base, value))).collect();
    }

    let (variants, mut choices): (Vec<Arc<Labels>>, _) = (variants.into_iter().map(Arc::new).collect(), Vec::new());
    for (index, offering) in offerings.iter().enumerate() {
        for own in &variants {
            let value = |key: &str| offering.labels.get(key).or_else(|| own.get(key).map(String::as_str));
            if tests.iter().all(|one| one.test.accepts(value(&one.key)))
                && own.iter().all(|(key, own)| value(key) == Some(own))
            {
                choices.push((index, offering.labels.with(own.clone())));
            }
        }
    }
    Ok(choices)
}

/// The listed values. With no list: one for the pods that do not care, and then those that pods ask for.
fn values_for(key: &str, tests: &[planner::Requirement], asked: &Asked) -> Vec<Option<String>> {
    let tests: Vec<&Test> = tests.iter().filter(|one| one.key == key).map(|one| &one.test).collect();
    let passes = |value: &Option<String>| tests.iter().all(|test| test.accepts(value.as_deref()));
    if let Some(Test::In(listed)) = tests.iter().find(|test| matches!(test, Test::In(_))) {
        return listed.iter().cloned().map(Some).filter(passes).collect();
    }
    let near_bounds = tests.iter().filter_map(|test| match test {
        Test::GreaterThan(bound) => Some(bound + 1),
        Test::LessThan(bound) => Some(bound - 1).filter(|value| *value >= 0),
        _ => None,
    });
    let usual =
        [None, Some("any".to_owned())].into_iter().chain(near_bounds.map(|value| Some(value.to_string()))).find(passes);
    let asked = asked.get(key).into_iter().flatten().cloned().map(Some).filter(passes);
    usual.into_iter().chain(asked).take(MOST_VARIANTS).collect()
}

/// Whether a pod may choose the label's value.
pub fn is_open(requirement: &Requirement) -> bool {
    !is_well_known(current_label(&requirement.key))
        && ![Operator::In, Operator::DoesNotExist].contains(&requirement.operator)
}

/// Labels that only a provider or the kubelet can give.
fn is_well_known(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "node.kubernetes.io", "topology.kubernetes.io", "karpenter.sh", "karpenter.k8s.aws"]
        .contains(&domain)
}

/// A comparison with no number, which validation refuses, is met by nothing.
pub fn test_of(Requirement { key, operator, values, .. }: &Requirement) -> planner::Requirement {
    let test = match (
        operator,
        values.first().and_then(|bound| bound.parse::<i64>().ok()).map(|bound| bound.clamp(0, 1 << 62)),
    ) {
        (Operator::In, _) => Test::In(values.clone()),
        (Operator::NotIn, _) => Test::NotIn(values.clone()),
        (Operator::Exists, _) => Test::Exists,
        (Operator::DoesNotExist, _) => Test::DoesNotExist,
        (Operator::Gt, Some(bound)) => Test::GreaterThan(bound),
        (Operator::Gte, Some(bound)) => Test::GreaterThan(bound - 1),
        (Operator::Lt, Some(bound)) => Test::LessThan(bound),
        (Operator::Lte, Some(bound)) => Test::LessThan(bound + 1),
        (_, None) => Test::In(Vec::new()),
    };
    planner::Requirement { key: current_label(key).to_owned(), test }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slipway_api::names::label;

    use super::*;

    #[test]
    fn requirements_narrow_the_offerings_and_give_labels() {
        let offerings = ["1", "2", "4"].map(|cpus| Offering {
            labels: Labels::from([("cpus".into(), cpus.into()), (label::ARCH.into(), "amd64".into())]).into(),
            capacity: Arc::default(),
            allocatable: Arc::default(),
            price_per_hour: 1.0,
        });
        let asked = Asked::from([("team".to_owned(), ["x".to_owned()].into())]);
        for (key, operator, values, expected) in [
            ("cpus", "Gt", vec!["2"], "4"),
            ("cpus", "Gte", vec!["2"], "24"),
            ("cpus", "Lt", vec!["2"], "1"),
            ("cpus", "Lte", vec!["2"], "12"),
            ("cpus", "NotIn", vec!["2"], "14"),
            ("cpus", "DoesNotExist", vec![], ""),
            ("beta.kubernetes.io/arch", "In", vec!["amd64"], "124"),
            ("karpenter.k8s.aws/instance-category", "In", vec!["c"], ""),
            ("team", "In", vec!["a", "b"], "1a1b2a2b4a4b"),
            ("team", "Exists", vec![], "1any1x2any2x4any4x"),
            ("team", "NotIn", vec!["x"], "124"),
            ("team", "Gt", vec!["6"], "172747"),
        ] {
            let requirement =
                serde_json::from_value(json!({"key": key, "operator": operator, "values": values})).unwrap();
            let choices = narrow(&offerings, &Labels::new(), &[requirement], &asked).unwrap();
            let seen: String =
                choices.iter().flat_map(|(_, labels)| [labels.get("cpus"), labels.get("team")]).flatten().collect();
            assert_eq!(seen, expected, "{key} {operator}");
        }
    }
}
