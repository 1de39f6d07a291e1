//! What an API server would refuse in the fields that decide where a pod goes. A file has met no API server.
//!
//! Every error starts with its field, below the one that is being checked.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{
    Affinity, Container, Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume,
    PersistentVolumeClaim, PodAffinityTerm, PodSpec, PodTemplateSpec, ResourceRequirements, Taint, Toleration,
    TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use slipway_api::check::{at, require};
use slipway_api::karpenter::check_pair;
use slipway_api::quantity::{self, CPU, EPHEMERAL_STORAGE, MEMORY};

pub type Checked = Result<(), String>;
type Quantities = BTreeMap<String, Quantity>;

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn pod(metadata: Option<&ObjectMeta>, spec: Option<&PodSpec>) -> Checked {
    labels("metadata.labels", metadata.and_then(|metadata| metadata.labels.as_ref()))?;
    require(spec.is_some(), "spec", "is missing")?;
    within("spec", spec, pod_spec)
}

pub fn template(template: &PodTemplateSpec) -> Checked {
    within("spec.template", Some(template), |template| pod(template.metadata.as_ref(), template.spec.as_ref()))
}

pub fn selector(selector: Option<&LabelSelector>) -> Checked {
    within("spec.selector", selector, label_selector)
}

pub fn daemon_set(set: &DaemonSet) -> Checked {
    let spec = set.spec.as_ref().ok_or("spec: is missing")?;
    selector(Some(&spec.selector))?;
    template(&spec.template)
}

pub fn volume_claim(claim: &PersistentVolumeClaim) -> Checked {
    within("spec", claim.spec.as_ref(), |spec| {
        quantities("resources.requests", spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()))?;
        within("selector", spec.selector.as_ref(), label_selector)
    })
}

pub fn node(node: &Node) -> Checked {
    labels("metadata.labels", node.metadata.labels.as_ref())?;
    each("spec.taints", node.spec.as_ref().and_then(|spec| spec.taints.as_ref()), taint)?;
    within("status", node.status.as_ref(), |status| {
        quantities("capacity", status.capacity.as_ref())?;
        quantities("allocatable", status.allocatable.as_ref())
    })
}

pub fn budget(budget: &PodDisruptionBudget) -> Checked {
    within("spec", budget.spec.as_ref(), |spec| {
        let (least, most) = (spec.min_available.as_ref(), spec.max_unavailable.as_ref());
        require(least.is_none() || most.is_none(), "maxUnavailable", "cannot be set together with minAvailable")?;
        for (field, amount) in [("minAvailable", least), ("maxUnavailable", most)] {
            let is_valid = amount.is_none_or(|amount| match amount {
                IntOrString::Int(count) => *count >= 0,
                IntOrString::String(text) => {
                    text.strip_suffix('%').and_then(|n| n.parse::<u8>().ok()).is_some_and(|n| n <= 100)
                }
            });
            require(is_valid, field, "must be a whole number, or a percentage from 0% to 100%")?;
        }
        within("selector", spec.selector.as_ref(), label_selector)
    })
}

pub fn volume(volume: &PersistentVolume) -> Checked {
    within("spec", volume.spec.as_ref(), |spec| {
        quantities("capacity", spec.capacity.as_ref())?;
        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        within("nodeAffinity.required", required, node_selector)
    })
}

pub fn runtime_class(class: &RuntimeClass) -> Checked {
    quantities("overhead.podFixed", class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.as_ref()))?;
    within("scheduling", class.scheduling.as_ref(), |scheduling| {
        labels("nodeSelector", scheduling.node_selector.as_ref())?;
        each("tolerations", scheduling.tolerations.as_ref(), toleration)
    })
}

pub fn count(field: &str, count: Option<i32>) -> Checked {
    require(count.is_none_or(|count| count >= 0), field, "must not be negative")
}

fn quantities(field: &str, amounts: Option<&Quantities>) -> Checked {
    let mut amounts = amounts.into_iter().flatten();
    amounts
        .try_for_each(|(name, amount)| quantity::parse(name, &amount.0).map(drop))
        .map_err(|bad| format!("{field}.{bad}"))
}

fn pod_spec(spec: &PodSpec) -> Checked {
    require(!spec.containers.is_empty(), "containers", "must have at least one container")?;
    each("containers", Some(&spec.containers), container)?;
    each("initContainers", spec.init_containers.as_ref(), container)?;
    within("resources", spec.resources.as_ref(), resources)?;
    quantities("overhead", spec.overhead.as_ref())?;
    labels("nodeSelector", spec.node_selector.as_ref())?;
    within("affinity", spec.affinity.as_ref(), affinity)?;
    each("tolerations", spec.tolerations.as_ref(), toleration)?;
    each("topologySpreadConstraints", spec.topology_spread_constraints.as_ref(), spread)
}

fn container(container: &Container) -> Checked {
    within("resources", container.resources.as_ref(), resources)?;
    each("ports", container.ports.as_ref(), |port| {
        require(port.host_port.is_none_or(|port| u16::try_from(port).is_ok()), "hostPort", "must be from 0 to 65535")?;
        one_of("protocol", port.protocol.as_deref(), &["TCP", "UDP", "SCTP"])
    })
}

fn resources(ResourceRequirements { requests, limits, .. }: &ResourceRequirements) -> Checked {
    for (field, amounts) in [("requests", requests), ("limits", limits)] {
        quantities(field, amounts.as_ref())?;
        let is_known = |name: &str| {
            [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&name) || name.starts_with("hugepages-") || name.contains('/')
        };
        if let Some(name) = amounts.iter().flat_map(BTreeMap::keys).find(|name| !is_known(name)) {
            let known =
                "cpu, memory, ephemeral-storage, hugepages-SIZE, or a name with a domain such as nvidia.com/gpu";
            return Err(format!("{field}.{name}: there is no such resource; use {known}"));
        }
    }
    Ok(())
}

fn affinity(affinity: &Affinity) -> Checked {
    within("nodeAffinity", affinity.node_affinity.as_ref(), |node| {
        within(REQUIRED, node.required_during_scheduling_ignored_during_execution.as_ref(), node_selector)?;
        each(PREFERRED, node.preferred_during_scheduling_ignored_during_execution.as_ref(), |term| {
            weight(term.weight)?;
            within("preference", Some(&term.preference), node_term)
        })
    })?;
    within("podAffinity", affinity.pod_affinity.as_ref(), |pods| {
        each(REQUIRED, pods.required_during_scheduling_ignored_during_execution.as_ref(), pod_term)?;
        each(PREFERRED, pods.preferred_during_scheduling_ignored_during_execution.as_ref(), weighted_pod_term)
    })?;
    within("podAntiAffinity", affinity.pod_anti_affinity.as_ref(), |pods| {
        each(REQUIRED, pods.required_during_scheduling_ignored_during_execution.as_ref(), pod_term)?;
        each(PREFERRED, pods.preferred_during_scheduling_ignored_during_execution.as_ref(), weighted_pod_term)
    })
}

fn node_selector(selector: &NodeSelector) -> Checked {
    require(!selector.node_selector_terms.is_empty(), "nodeSelectorTerms", "must have at least one term")?;
    each("nodeSelectorTerms", Some(&selector.node_selector_terms), node_term)
}

fn node_term(term: &NodeSelectorTerm) -> Checked {
    each("matchExpressions", term.match_expressions.as_ref(), |NodeSelectorRequirement { key, operator, values }| {
        one_of("operator", Some(operator), &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])?;
        expression(key, operator, values.as_deref().unwrap_or_default())
    })?;
    each("matchFields", term.match_fields.as_ref(), |field| {
        one_of("key", Some(&field.key), &["metadata.name"])?;
        one_of("operator", Some(&field.operator), &["In", "NotIn"])?;
        require(field.values.as_ref().is_some_and(|values| values.len() == 1), "values", "must be one name")
    })
}

fn weighted_pod_term(term: &WeightedPodAffinityTerm) -> Checked {
    weight(term.weight)?;
    within("podAffinityTerm", Some(&term.pod_affinity_term), pod_term)
}

fn pod_term(term: &PodAffinityTerm) -> Checked {
    key("topologyKey", &term.topology_key)?;
    within("labelSelector", term.label_selector.as_ref(), label_selector)?;
    within("namespaceSelector", term.namespace_selector.as_ref(), label_selector)
}

fn spread(spread: &TopologySpreadConstraint) -> Checked {
    require(spread.max_skew >= 1, "maxSkew", "must be at least 1")?;
    key("topologyKey", &spread.topology_key)?;
    one_of("whenUnsatisfiable", Some(&spread.when_unsatisfiable), &["DoNotSchedule", "ScheduleAnyway"])?;
    if let Some(domains) = spread.min_domains {
        require(domains >= 1, "minDomains", "must be at least 1")?;
        require(spread.when_unsatisfiable == "DoNotSchedule", "minDomains", "needs whenUnsatisfiable DoNotSchedule")?;
    }
    one_of("nodeAffinityPolicy", spread.node_affinity_policy.as_deref(), &["Honor", "Ignore"])?;
    one_of("nodeTaintsPolicy", spread.node_taints_policy.as_deref(), &["Honor", "Ignore"])?;
    within("labelSelector", spread.label_selector.as_ref(), label_selector)
}

fn toleration(toleration: &Toleration) -> Checked {
    let [name, operator, value, effect] =
        [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
            .map(|field| field.as_deref().filter(|text| !text.is_empty()));
    one_of("operator", operator, &["Equal", "Exists"])?;
    one_of("effect", effect, &EFFECTS)?;
    let is_exists = operator == Some("Exists");
    require(!is_exists || value.is_none(), "value", "must be empty with operator Exists")?;
    match name {
        Some(name) => {
            key("key", name).and_then(|()| at("value", check_pair("toleration", name, value.unwrap_or_default())))
        }
        None => require(is_exists, "operator", "must be Exists when there is no key"),
    }
}

fn taint(taint: &Taint) -> Checked {
    key("key", &taint.key)?;
    one_of("effect", Some(&taint.effect), &EFFECTS)
}

fn label_selector(selector: &LabelSelector) -> Checked {
    labels("matchLabels", selector.match_labels.as_ref())?;
    each("matchExpressions", selector.match_expressions.as_ref(), |one| {
        one_of("operator", Some(&one.operator), &["In", "NotIn", "Exists", "DoesNotExist"])?;
        expression(&one.key, &one.operator, one.values.as_deref().unwrap_or_default())
    })
}

fn expression(name: &str, operator: &str, values: &[String]) -> Checked {
    key("key", name)?;
    match operator {
        "In" | "NotIn" => {
            require(!values.is_empty(), "values", "must have at least one value with operator In or NotIn")?;
            at("values", values.iter().try_for_each(|value| check_pair("label", name, value)))
        }
        "Gt" | "Lt" => {
            let is_number = matches!(values, [only] if only.parse::<i64>().is_ok());
            require(is_number, "values", "must be one whole number with operator Gt or Lt")
        }
        _ => require(values.is_empty(), "values", "must be empty with operator Exists or DoesNotExist"),
    }
}

fn weight(weight: i32) -> Checked {
    require((1..=100).contains(&weight), "weight", "must be from 1 to 100")
}

fn labels(field: &str, labels: Option<&BTreeMap<String, String>>) -> Checked {
    at(field, labels.into_iter().flatten().try_for_each(|(key, value)| check_pair("label", key, value)))
}

fn key(field: &str, key: &str) -> Checked {
    require(!key.is_empty(), field, "is missing")?;
    at(field, check_pair("label", key, ""))
}

fn one_of(field: &str, value: Option<&str>, allowed: &[&str]) -> Checked {
    match value {
        Some(value) if !allowed.contains(&value) => {
            Err(format!("{field}: is {value:?}; use one of {}", allowed.join(", ")))
        }
        _ => Ok(()),
    }
}

fn within<T>(field: &str, part: Option<&T>, check: impl FnOnce(&T) -> Checked) -> Checked {
    part.map_or(Ok(()), check).map_err(|fault| format!("{field}.{fault}"))
}

fn each<T>(field: &str, items: Option<&Vec<T>>, check: impl Fn(&T) -> Checked) -> Checked {
    let mut items = items.into_iter().flatten().enumerate();
    items.try_for_each(|(index, item)| check(item).map_err(|fault| format!("{field}[{index}].{fault}")))
}
