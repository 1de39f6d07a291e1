//! The pods that do not run yet, by workload and reason.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use maud::{Markup, html};

use super::parts::{counted, grouped};
use super::timeline::order_of;

const MOST_ROWS: usize = 20;

pub fn is_pending(pod: &Pod) -> bool {
    pod.status.is_some() && pod.metadata.deletion_timestamp.is_none()
}

/// As namespace/name. The ReplicaSets of one Deployment count as one.
pub fn workload_of(pod: &Pod) -> String {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let name = owner.map_or_else(|| pod.name_any(), |owner| owner.name.clone());
    let revision = pod.labels().get("pod-template-hash").map(|hash| format!("-{hash}")).unwrap_or_default();
    format!("{}/{}", pod.namespace().unwrap_or_default(), name.strip_suffix(&revision).unwrap_or(&name))
}

pub fn section(pods: &[Arc<Pod>], events: &[Arc<Event>]) -> Markup {
    let rows = reasons(pods, events);
    html! {
        @if !rows.is_empty() {
            section.card #pending {
                h2 { "Pending pods" }
                table {
                    thead { tr { th { "Workload" } th.number { "Pods" } th { "Why" } } }
                    tbody {
                        @for ((workload, reason), count) in rows.iter().take(MOST_ROWS) {
                            tr {
                                th scope="row" { @for part in workload.split_inclusive('/') { (part) wbr; } }
                                td.number { (grouped(*count)) }
                                td.prose { (reason) }
                            }
                        }
                    }
                }
                @if rows.len() > MOST_ROWS { p.muted { "And " (counted(rows.len() - MOST_ROWS, "more row")) "." } }
            }
        }
    }
}

fn reasons(pods: &[Arc<Pod>], events: &[Arc<Event>]) -> BTreeMap<(String, String), usize> {
    let mut in_order = Vec::from_iter(events.iter().map(Arc::as_ref));
    in_order.sort_by_key(|event| order_of(event));
    let latest: HashMap<_, _> = in_order.into_iter().map(|event| (&event.involved_object.uid, event)).collect();
    let pending = Vec::from_iter(pods.iter().filter(|pod| is_pending(pod)).map(|pod| (pod, workload_of(pod))));
    // The autoscaler tells only some of a workload's pods.
    let told = |pod: &Pod| latest.get(&pod.metadata.uid).copied();
    let of_workload: HashMap<_, _> = (pending.iter().filter(|(pod, _)| node_of(pod).is_none()))
        .filter_map(|(pod, workload)| Some((workload, told(pod)?)))
        .collect();
    let mut rows = BTreeMap::new();
    for (pod, workload) in &pending {
        *rows.entry((workload.clone(), reason(pod, told(pod).or(of_workload.get(workload).copied())))).or_default() +=
            1;
    }
    rows
}

fn node_of(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

fn reason(pod: &Pod, told: Option<&Event>) -> String {
    let status = pod.status.as_ref();
    let containers = status.iter().flat_map(|own| own.init_container_statuses.iter().chain(&own.container_statuses));
    let stuck = containers.flatten().find_map(|container| container.state.as_ref()?.waiting.as_ref()?.message.clone());
    let mut conditions = status.iter().flat_map(|own| own.conditions.iter().flatten());
    let of_scheduler = conditions.find(|one| one.type_ == "PodScheduled").and_then(|one| one.message.clone());
    let said = match told {
        _ if node_of(pod).is_some() => stuck.or(Some("it is starting on its node".to_owned())),
        Some(event) if event.reason.as_deref() == Some("Nominated") => {
            Some("a node is being started for it".to_owned())
        }
        Some(event) => event.message.clone(),
        None => of_scheduler,
    };
    said.unwrap_or_else(|| "the scheduler has not looked at it yet".to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_workload_s_pods_share_the_latest_reason_and_a_bound_one_has_its_own() {
        let pod = |uid: &str, spec: Value, status: Value| {
            let owner =
                json!({"apiVersion": "v1", "kind": "ReplicaSet", "name": "web-7d", "uid": "", "controller": true});
            let metadata = json!({"namespace": "a", "uid": uid, "labels": {"pod-template-hash": "7d"}, "ownerReferences": [owner]});
            Arc::new(from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap())
        };
        let event = |name: &str, message: &str| {
            Arc::new(
                from_value(json!({"metadata": {"name": name}, "involvedObject": {"uid": "1"}, "message": message}))
                    .unwrap(),
            )
        };
        let pulling = json!({"containerStatuses": [{"state": {"waiting": {"message": "no such image"}}}]});
        let pods = [
            pod("1", json!({}), json!({})),
            pod("2", json!({}), json!({})),
            pod("3", json!({"nodeName": "n"}), pulling),
            pod("4", json!({"nodeName": "n"}), Value::Null),
        ];
        let row = |reason: &str, count| (("a/web".to_owned(), reason.to_owned()), count);
        let found = reasons(&pods, &[event("pod.2", "too large"), event("pod.1", "no pool")]);
        assert_eq!(found, [row("no such image", 1), row("too large", 2)].into());
    }
}
