//! A cluster's nodes, each drawn with what its workloads request of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use maud::{Markup, html};
use slipway_api::names::{label, taint};
use slipway_api::node::{is_ready, taints};
use slipway_api::quantity::{CPU, MEMORY, PODS, Resources};
use slipway_autoscaler::{Advice, Machine, amounts, requests_of};

use super::parts::{self, Tone, amount, badge, bar, counted, dollars, share};
use super::pending::workload_of;

const MOST_DRAWN: usize = 96;
const COLOURS: [&str; 7] = ["c1", "c2", "c3", "c4", "c5", "c6", "c7"];
const OTHERS: &str = "c0";

/// By workload.
type Load = BTreeMap<String, Resources>;

pub fn section(nodes: &[Arc<Node>], pods: &[Arc<Pod>], advice: Option<&Advice>) -> Markup {
    let (mut loads, mut totals) = (HashMap::<&str, Load>::new(), Load::new());
    for (pod, spec) in pods.iter().filter_map(|pod| Some((pod, pod.spec.as_ref()?))) {
        let Some(node) = &spec.node_name else { continue };
        let (workload, requests) = (workload_of(pod), Resources(requests_of(spec)));
        totals.entry(workload.clone()).or_default().add(&requests);
        loads.entry(node).or_default().entry(workload).or_default().add(&requests);
    }
    let mut largest = Vec::from_iter(totals.keys().map(String::as_str));
    largest.sort_by_key(|workload| std::cmp::Reverse(totals[*workload].get(CPU)));
    let (coloured, no_load) = (&largest[..largest.len().min(COLOURS.len())], Load::new());

    let kept = advice.iter().flat_map(|advice| &advice.keep).map(|one| (&one.node, (&one.machine, false)));
    let removed = advice.iter().flat_map(|advice| &advice.remove).map(|one| (&one.node, (&one.machine, true)));
    let fates: HashMap<&String, (&Machine, bool)> = kept.chain(removed).collect();
    let mut by_size = Vec::from_iter(nodes);
    by_size.sort_by_cached_key(|node| std::cmp::Reverse(room_of(node).get(CPU)));
    html! {
        section.card #nodes {
            h2 { "Nodes" small.muted { "and what pods request of them" } }
            @if nodes.is_empty() {
                (parts::empty("No nodes", "They appear when pods need them."))
            } @else {
                ul.legend {
                    @for (workload, colour) in coloured.iter().zip(COLOURS) { li.(colour) { (workload) } }
                    @if largest.len() > coloured.len() { li.(OTHERS) { (counted(largest.len() - coloured.len(), "other")) } }
                }
                ul.grid {
                    @for node in by_size.iter().take(MOST_DRAWN) {
                        @let name = node.name_any();
                        (card(node, loads.get(&*name).unwrap_or(&no_load), coloured, fates.get(&name).copied()))
                    }
                }
                @if nodes.len() > MOST_DRAWN { p.muted { "And " (counted(nodes.len() - MOST_DRAWN, "more node")) "." } }
            }
        }
    }
}

fn room_of(node: &Node) -> Resources {
    Resources(amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref())))
}

/// `fate` is the node in the plan, and whether that removes it.
fn card(node: &Node, load: &Load, coloured: &[&str], fate: Option<(&Machine, bool)>) -> Markup {
    let (room, mut used) = (room_of(node), Resources::default());
    load.values().for_each(|requests| used.add(requests));
    let drawn = |name: &str, resource: &str| {
        let part = |requests: &Resources| share(requests.get(resource), room.get(resource));
        let named =
            coloured.iter().zip(COLOURS).filter_map(|(name, colour)| Some((colour, *name, part(load.get(*name)?))));
        let others =
            load.iter().filter(|(name, _)| !coloured.contains(&name.as_str())).map(|(_, requests)| part(requests));
        bar(name, &format!("{:.0}%", part(&used) * 100.0), named.chain([(OTHERS, "others", others.sum())]))
    };
    let labels = [label::ZONE, label::CAPACITY_TYPE].into_iter().filter_map(|key| node.labels().get(key).cloned());
    let size = format!("{} CPU, {}", amount(CPU, room.get(CPU)), amount(MEMORY, room.get(MEMORY)));
    html! {
        li.box.node id=[node.uid()] {
            div.top {
                strong { (node.labels().get(label::INSTANCE_TYPE).map_or("node", String::as_str)) }
                (state(node, fate.is_some_and(|(_, is_removed)| is_removed)))
            }
            p.muted.clip title=(node.name_any()) { (node.name_any()) }
            (drawn("CPU", CPU))
            (drawn("Memory", MEMORY))
            p.top.muted {
                span { (counted(used.get(PODS) as usize, "pod")) " on " (size) }
                @if let Some((machine, _)) = fate { span { (dollars(machine.price_per_hour)) } }
            }
            p.muted { (Vec::from_iter(labels).join(", ")) }
        }
    }
}

fn state(node: &Node, would_go: bool) -> Markup {
    let has_taint = |key: &str| taints(node).iter().any(|one| one.key == key);
    let is_starting = node.labels().contains_key(label::HELD)
        || has_taint(taint::UNREGISTERED)
        || (node.labels().contains_key(label::NODE_POOL) && !node.labels().contains_key(label::INITIALIZED));
    match () {
        () if node.metadata.deletion_timestamp.is_some() || has_taint(taint::DISRUPTED) => badge(Tone::Busy, "Leaving"),
        () if is_starting => badge(Tone::Busy, "Starting"),
        () if !is_ready(node) => badge(Tone::Bad, "Not ready"),
        () if node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) => badge(Tone::Quiet, "Cordoned"),
        () if would_go => badge(Tone::Quiet, "Could go"),
        () => badge(Tone::Good, "Ready"),
    }
}
