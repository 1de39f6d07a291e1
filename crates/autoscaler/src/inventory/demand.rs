//! Translates a pod into the planner's terms, as kube-scheduler would read it.

use k8s_openapi::api::core::v1::{
    ContainerPort, PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use slipway_api::names::label;
use slipway_planner::{
    Demand, HostPort, Labels, PodSelector, PodTerm, Preference, Requirement, Spread, Terms, Test, Toleration, Topology,
};

use super::requests::{self, is_sidecar};
use super::selectors::{self, current_label, is_in, label_requirements, never};

/// Each preference that is given up costs a round of planning. The lightest beyond these are left out.
const MOST_PREFERENCES: usize = 16;

/// Its volumes are left out, since they depend on other objects. So are its labels, since few of them matter.
pub fn of(spec: &PodSpec, namespace: &str, labels: &Labels) -> Demand {
    let pod = Reader { namespace, labels };
    let affinity = spec.affinity.clone().unwrap_or_default();
    let (near, apart) = (affinity.pod_affinity.unwrap_or_default(), affinity.pod_anti_affinity.unwrap_or_default());
    let (hard, soft): (Vec<_>, Vec<_>) = spec
        .topology_spread_constraints
        .iter()
        .flatten()
        .partition(|spread| spread.when_unsatisfiable != "ScheduleAnyway");

    let mut nodes = affinity
        .node_affinity
        .and_then(|rules| rules.preferred_during_scheduling_ignored_during_execution)
        .unwrap_or_default();
    nodes.sort_by_key(|term| term.weight);
    let mut preferences: Vec<Preference> = pod
        .lightest_first(near.preferred_during_scheduling_ignored_during_execution)
        .map(Preference::Affinity)
        .chain(
            pod.lightest_first(apart.preferred_during_scheduling_ignored_during_execution)
                .map(Preference::AntiAffinity),
        )
        .chain(nodes.iter().map(|term| Preference::Node(selectors::node_term(&term.preference))))
        .chain(soft.into_iter().map(|spread| Preference::Spread(pod.spread(spread))))
        .collect();
    preferences.drain(..preferences.len().saturating_sub(MOST_PREFERENCES));

    let required = |terms: Option<Vec<PodAffinityTerm>>| terms.iter().flatten().map(|term| pod.term(term)).collect();
    Demand {
        namespace: namespace.to_owned(),
        labels: Labels::new(),
        requests: requests::of_pod(spec),
        node_terms: node_terms(spec),
        volume_terms: Vec::new(),
        tolerations: tolerations(spec),
        host_ports: host_ports(spec),
        affinity: required(near.required_during_scheduling_ignored_during_execution),
        anti_affinity: required(apart.required_during_scheduling_ignored_during_execution),
        spread: hard.into_iter().map(|spread| pod.spread(spread)).collect(),
        preferences,
    }
}

struct Reader<'a> {
    namespace: &'a str,
    labels: &'a Labels,
}

impl Reader<'_> {
    fn lightest_first(&self, terms: Option<Vec<WeightedPodAffinityTerm>>) -> impl Iterator<Item = PodTerm> {
        let mut terms = terms.unwrap_or_default();
        terms.sort_by_key(|term| term.weight);
        terms.into_iter().map(|term| self.term(&term.pod_affinity_term))
    }

    fn term(&self, term: &PodAffinityTerm) -> PodTerm {
        let mut labels = label_requirements(term.label_selector.as_ref());
        self.add_own(&mut labels, term.match_label_keys.as_deref(), Test::In);
        self.add_own(&mut labels, term.mismatch_label_keys.as_deref(), Test::NotIn);
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(self.namespace.to_owned());
        }
        let namespace_labels = term.namespace_selector.as_ref().map(|selector| label_requirements(Some(selector)));
        PodTerm { topology: topology(&term.topology_key), pods: PodSelector { namespaces, namespace_labels, labels } }
    }

    fn spread(&self, spread: &TopologySpreadConstraint) -> Spread {
        let mut labels = label_requirements(spread.label_selector.as_ref());
        self.add_own(&mut labels, spread.match_label_keys.as_deref(), Test::In);
        // Here the scheduler counts no pod for an empty selector.
        if labels.is_empty() {
            labels.push(never());
        }
        let pods = PodSelector { namespaces: vec![self.namespace.to_owned()], namespace_labels: None, labels };
        Spread {
            term: PodTerm { topology: topology(&spread.topology_key), pods },
            max_skew: spread.max_skew.max(1).unsigned_abs(),
            min_domains: spread.min_domains.map_or(0, i32::unsigned_abs),
            honours_node_terms: spread.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: spread.node_taints_policy.as_deref() == Some("Honor"),
        }
    }

    /// In a pod, though not in a template, the API server has done so already.
    fn add_own(&self, selector: &mut Vec<Requirement>, keys: Option<&[String]>, test: fn(Vec<String>) -> Test) {
        for (key, value) in keys.into_iter().flatten().filter_map(|key| self.labels.get_key_value(key)) {
            let own = Requirement { key: key.clone(), test: test(vec![value.clone()]) };
            if !selector.contains(&own) {
                selector.push(own);
            }
        }
    }
}

fn topology(key: &str) -> Topology {
    if key == label::HOSTNAME { Topology::Node } else { Topology::Label(current_label(key).to_owned()) }
}

fn host_ports(spec: &PodSpec) -> Vec<HostPort> {
    let lasting = spec.containers.iter().chain(spec.init_containers.iter().flatten().filter(|one| is_sidecar(one)));
    let taken = |port: &ContainerPort| {
        let shared = (spec.host_network == Some(true)).then_some(port.container_port);
        Some(HostPort {
            number: port.host_port.filter(|number| *number > 0).or(shared)?,
            protocol: port.protocol.clone().unwrap_or_else(|| "TCP".to_owned()),
            address: port.host_ip.clone().filter(|address| !["", "0.0.0.0"].contains(&address.as_str())),
        })
    };
    lasting.flat_map(|container| container.ports.iter().flatten()).filter_map(taken).collect()
}

fn node_terms(spec: &PodSpec) -> Terms {
    let selector: Vec<Requirement> =
        spec.node_selector.iter().flatten().map(|(key, value)| is_in(current_label(key), [value])).collect();
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    match affinity.and_then(|rules| rules.required_during_scheduling_ignored_during_execution.as_ref()) {
        Some(required) => {
            selectors::node_terms(required).into_iter().map(|term| [selector.clone(), term].concat()).collect()
        }
        None if selector.is_empty() => Terms::new(),
        None => vec![selector],
    }
}

fn tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let all = spec.tolerations.iter().flatten().map(|toleration| Toleration {
        key: given(&toleration.key),
        value: (toleration.operator.as_deref() != Some("Exists")).then(|| toleration.value.clone().unwrap_or_default()),
        effect: given(&toleration.effect),
    });
    all.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn demand(spec: Value) -> Demand {
        of(&serde_json::from_value(spec).unwrap(), "own", &[("version".to_owned(), "2".to_owned())].into())
    }

    #[test]
    fn a_node_must_meet_the_selector_and_one_affinity_term() {
        let zone = |name: &str| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("a"), zone("b"), {}]}});
        let demand =
            demand(json!({"nodeSelector": {"beta.kubernetes.io/os": "linux"}, "affinity": {"nodeAffinity": required}}));
        for (os, zone, accepted) in [("linux", "b", true), ("linux", "c", false), ("windows", "a", false)] {
            let labels = Labels::from([(label::OS.to_owned(), os.to_owned()), ("zone".to_owned(), zone.to_owned())]);
            assert_eq!(demand.is_allowed_on(&labels.into(), &[]), accepted, "{os} {zone}");
        }
    }

    #[test]
    fn label_keys_take_the_pod_s_own_values_and_a_namespace_selector_replaces_its_namespace() {
        let term = json!({"topologyKey": "rack", "labelSelector": {}, "mismatchLabelKeys": ["version", "absent"], "namespaceSelector": {}});
        let spread = |keys: Value| json!({"topologyKey": label::HOSTNAME, "maxSkew": 1, "labelSelector": {}, "matchLabelKeys": keys});
        let demand = demand(json!({
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
            "topologySpreadConstraints": [spread(json!(["version"])), spread(json!([]))],
        }));
        let other_version = Requirement { key: "version".to_owned(), test: Test::NotIn(vec!["2".to_owned()]) };
        let expected = PodSelector { namespaces: vec![], namespace_labels: Some(vec![]), labels: vec![other_version] };
        assert_eq!(demand.anti_affinity[0].pods, expected);
        let selected: Vec<_> = demand.spread.into_iter().map(|spread| spread.term.pods.labels).collect();
        assert_eq!(selected, [[is_in("version", ["2"])], [never()]]);
    }
}
