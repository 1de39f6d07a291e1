//! Selectors and tolerations, as the Kubernetes API defines them.

use slipway_planner::{
    Demand, HostPort, Labels, PodSelector, PodTerm, Problem, Requirement, Taint, Terms, Test, Topology,
};

pub fn meets_all(labels: &Labels, requirements: &[Requirement]) -> bool {
    requirements.iter().all(|requirement| match (&requirement.test, labels.get(&requirement.key)) {
        (Test::NotIn(_) | Test::DoesNotExist, None) | (Test::Exists, Some(_)) => true,
        (_, None) | (Test::DoesNotExist, Some(_)) => false,
        (Test::In(values), Some(value)) => values.contains(value),
        (Test::NotIn(values), Some(value)) => !values.contains(value),
        (Test::GreaterThan(bound), Some(value)) => value.parse().is_ok_and(|number: i64| number > *bound),
        (Test::LessThan(bound), Some(value)) => value.parse().is_ok_and(|number: i64| number < *bound),
    })
}

pub fn meets_a_term(labels: &Labels, terms: &Terms) -> bool {
    terms.is_empty() || terms.iter().any(|term| meets_all(labels, term))
}

pub fn repels(taint: &Taint, pod: &Demand) -> bool {
    let differs = |wanted: &Option<String>, actual: &String| matches!(wanted, Some(wanted) if wanted != actual);
    ["NoSchedule", "NoExecute"].contains(&taint.effect.as_str())
        && pod.tolerations.iter().all(|one| {
            differs(&one.key, &taint.key) || differs(&one.value, &taint.value) || differs(&one.effect, &taint.effect)
        })
}

pub fn clash(a: &HostPort, b: &HostPort) -> bool {
    (&a.protocol, a.number) == (&b.protocol, b.number)
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}

/// The topologies that its node must be part of.
pub fn needed(pod: &Demand) -> impl Iterator<Item = &Topology> {
    needed_terms(pod).map(|term| &term.topology)
}

pub fn needed_terms(pod: &Demand) -> impl Iterator<Item = &PodTerm> {
    pod.affinity.iter().chain(pod.spread.iter().map(|spread| &spread.term))
}

pub fn picks(problem: &Problem, selector: &PodSelector, pod: &Demand) -> bool {
    let is_in_scope = selector.namespaces.contains(&pod.namespace)
        || selector
            .namespace_labels
            .as_ref()
            .is_some_and(|wanted| meets_all(problem.namespaces.get(&pod.namespace).unwrap_or(&Labels::new()), wanted));
    is_in_scope && meets_all(&pod.labels, &selector.labels)
}
