//! The workload of Karpenter's own scheduling benchmark: 400 types of one shape, and pods that mostly mind each other.

use std::sync::Arc;

use fastrand::Rng;
use k8s_openapi::api::core::v1::{
    Affinity, Pod, PodAffinity, PodAffinityTerm, PodAntiAffinity, TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::json;
use slipway_api::NodePool;
use slipway_api::names::label::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, OS, ZONE};
use slipway_api::quantity::{CPU, MEMORY, PODS, Resources};
use slipway_provider::{Labels, NodeLabels, Offering};

use super::scenario::{Scenario, Size, labels, pod};

const SEED: u64 = 1;
const TYPES: i64 = 400;
const PLACES: [(&str, &str); 5] =
    [("spot", "zone-1"), ("spot", "zone-2"), ("on-demand", "zone-1"), ("on-demand", "zone-2"), ("on-demand", "zone-3")];
const CPU_MILLI: [i64; 5] = [100, 250, 500, 1000, 1500];
const MEMORY_MIB: [i64; 6] = [100, 256, 512, 1024, 2048, 4096];
const LABEL_VALUES: usize = 7;

#[derive(Clone, Copy)]
enum Rule {
    None,
    /// Its selector is drawn apart from its label, so it mostly counts other pods than its own kind.
    SpreadOver(&'static str),
    SameZoneAsItsKind,
    AloneOnItsNode,
}

const RULES: [Rule; 5] =
    [Rule::None, Rule::SpreadOver(ZONE), Rule::SpreadOver(HOSTNAME), Rule::SameZoneAsItsKind, Rule::AloneOnItsNode];

pub fn scenario() -> Scenario {
    let class = json!({"group": "example.com", "kind": "NodeClass", "name": "default"});
    // They are never reached, but must be kept track of.
    let limits = json!({"cpu": "10000000", "memory": "10000000Gi"});
    let spec = json!({"template": {"spec": {"nodeClassRef": class, "requirements": []}}, "limits": limits});
    Scenario {
        offerings: (1..=TYPES).flat_map(offerings_with).collect(),
        pool: NodePool::new("default", serde_json::from_value(spec).unwrap()),
        daemon: None,
    }
}

/// A fifth of them follow each rule.
pub fn pods(count: usize) -> impl Iterator<Item = Pod> {
    let mut rng = Rng::with_seed(SEED);
    (0..count).map(move |index| drawn_pod(format!("pod-{index}"), RULES[index * RULES.len() / count], &mut rng))
}

fn offerings_with(cpus: i64) -> [Offering; PLACES.len()] {
    let (memory, pods) = ((2 * cpus) << 30, 10 * cpus);
    let capacity = Arc::new(Resources::from([(CPU, cpus * 1000), (MEMORY, memory), (PODS, pods)]));
    let allocatable =
        Arc::new(Resources::from([(CPU, cpus * 1000 - 100), (MEMORY, memory - (10 << 20)), (PODS, pods)]));
    let of_type = NodeLabels::from(labels([(INSTANCE_TYPE, &format!("type-{cpus}")), (ARCH, "amd64"), (OS, "linux")]));
    PLACES.map(|(capacity_type, zone)| Offering {
        labels: of_type.with(labels([(CAPACITY_TYPE, capacity_type), (ZONE, zone)]).into()),
        capacity: capacity.clone(),
        allocatable: allocatable.clone(),
        price_per_hour: 0.1 * (cpus as f64 + memory as f64 / 1e9),
    })
}

fn drawn_pod(name: String, rule: Rule, rng: &mut Rng) -> Pod {
    let size = Size { cpu_milli: rng.choice(CPU_MILLI).unwrap(), memory_mib: rng.choice(MEMORY_MIB).unwrap() };
    let mut draw = |key| labels([(key, &format!("value-{}", rng.usize(..LABEL_VALUES)))]);
    let own = match rule {
        Rule::None | Rule::SpreadOver(_) => draw("kind"),
        Rule::SameZoneAsItsKind => draw("together"),
        Rule::AloneOnItsNode => labels([("app", "alone")]),
    };
    let mut pod = pod(name, own.clone(), size);
    let spec = pod.spec.as_mut().unwrap();
    let about_own_kind = |key: &str| {
        Some(vec![PodAffinityTerm {
            topology_key: key.to_owned(),
            label_selector: matching(own),
            ..Default::default()
        }])
    };
    match rule {
        Rule::None => {}
        Rule::SpreadOver(key) => {
            spec.topology_spread_constraints = Some(vec![TopologySpreadConstraint {
                topology_key: key.to_owned(),
                max_skew: 1,
                when_unsatisfiable: "DoNotSchedule".to_owned(),
                label_selector: matching(draw("kind")),
                ..Default::default()
            }]);
        }
        Rule::SameZoneAsItsKind => {
            let terms = about_own_kind(ZONE);
            let rule = PodAffinity { required_during_scheduling_ignored_during_execution: terms, ..Default::default() };
            spec.affinity = Some(Affinity { pod_affinity: Some(rule), ..Default::default() });
        }
        Rule::AloneOnItsNode => {
            let terms = about_own_kind(HOSTNAME);
            let rule =
                PodAntiAffinity { required_during_scheduling_ignored_during_execution: terms, ..Default::default() };
            spec.affinity = Some(Affinity { pod_anti_affinity: Some(rule), ..Default::default() });
        }
    }
    pod
}

fn matching(labels: Labels) -> Option<LabelSelector> {
    Some(LabelSelector { match_labels: Some(labels), ..Default::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_pods_come_each_time_in_five_equal_groups() {
        assert!(pods(500).eq(pods(500)));
        let texts = Vec::from_iter(pods(500).map(|pod| json!(pod).to_string()));
        let having =
            |words: [&str; 2]| texts.iter().filter(|text| words.iter().all(|word| text.contains(word))).count();
        let rules = [["maxSkew", ZONE], ["maxSkew", HOSTNAME], ["podAffinity", ZONE], ["podAntiAffinity", HOSTNAME]];
        assert_eq!(rules.map(having), [100; 4]);
        assert_eq!(having(["topologyKey"; 2]), 400);
    }
}
