//! What a pod counts for against a node's resources.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use slipway_api::quantity::{self, PODS};
use slipway_planner::Resources;

/// Sidecars run beside everything that starts after them; other init containers run one at a time.
pub fn of_pod(spec: &PodSpec) -> Resources {
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for container in spec.init_containers.iter().flatten() {
        let with_it = sum(running.clone(), own_requests(container.resources.as_ref()));
        peak = combine(peak, with_it.clone(), i64::max);
        if is_sidecar(container) {
            running = with_it;
        }
    }
    let running = spec.containers.iter().map(|container| own_requests(container.resources.as_ref())).fold(running, sum);
    let mut total = combine(running, peak, i64::max);
    if let Some(whole_pod) = &spec.resources {
        // The pod's own limit stands in only where no container asks for the resource.
        total = combine(total, amounts(whole_pod.limits.as_ref()), |of_containers, _| of_containers);
        total.extend(amounts(whole_pod.requests.as_ref()));
    }
    total.insert(PODS.to_owned(), 1);
    sum(total, amounts(spec.overhead.as_ref()))
}

/// In a template, a limit still stands in for a missing request.
fn own_requests(resources: Option<&ResourceRequirements>) -> Resources {
    let Some(resources) = resources else { return Resources::new() };
    amounts(resources.limits.as_ref()).into_iter().chain(amounts(resources.requests.as_ref())).collect()
}

/// These have been checked. One that we still cannot read counts as too big for anything.
pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    let read = |(name, text): (&String, &Quantity)| (name.clone(), quantity::parse(name, &text.0).unwrap_or(i64::MAX));
    quantities.into_iter().flatten().map(read).collect()
}

fn sum(a: Resources, b: Resources) -> Resources {
    combine(a, b, i64::saturating_add)
}

fn combine(mut into: Resources, other: Resources, merge: fn(i64, i64) -> i64) -> Resources {
    for (name, amount) in other {
        into.entry(name).and_modify(|own| *own = merge(*own, amount)).or_insert(amount);
    }
    into
}

/// Makes each amount at least the other's.
pub fn raise(amounts: &mut Resources, other: &Resources) {
    for (name, amount) in other {
        if amounts.get(name).copied().unwrap_or(0) < *amount {
            amounts.insert(name.clone(), *amount);
        }
    }
}

pub fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Millicores and KiB.
    fn requests(spec: Value) -> (i64, i64) {
        let requests = of_pod(&serde_json::from_value(spec).unwrap());
        assert_eq!(requests[PODS], 1);
        (requests["cpu"], requests["memory"] >> 10)
    }

    #[test]
    fn requests_count_sidecars_init_containers_limits_and_overhead() {
        let asks = |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu, "memory": memory}});
        let spec = json!({
            "initContainers": [
                {"name": "sidecar", "restartPolicy": "Always", "resources": asks("100m", "1Ki")},
                {"name": "init", "resources": asks("2", "1Ki")},
            ],
            "containers": [{"name": "a", "resources": asks("1", "2Ki")}, {"name": "b", "resources": {"limits": {"memory": "4Ki"}}}],
            "overhead": {"cpu": "10m"},
        });
        assert_eq!(requests(spec), (2110, 7));
    }

    #[test]
    fn the_pod_s_own_requests_win_and_its_limits_fill_gaps() {
        let with = |own: Value| json!({"containers": [{"name": "a", "resources": {"requests": {"cpu": "1"}}}], "resources": own});
        assert_eq!(requests(with(json!({"limits": {"cpu": "4", "memory": "8Ki"}}))), (1000, 8));
        assert_eq!(
            requests(with(json!({"requests": {"cpu": "3", "memory": "2Ki"}, "limits": {"memory": "8Ki"}}))),
            (3000, 2)
        );
    }
}
