//! The room that DaemonSets need, on new nodes and on those that do not have their pod yet.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::quantity;
use slipway_planner::{Demand, NodeState, Resources, Test};

use super::Sorter;
use crate::catalog::Catalog;
use crate::inventory::pod::PodRecord;
use crate::inventory::requests::raise;
use crate::inventory::selectors::NODE_NAME;
use crate::inventory::{Inventory, demand};

pub struct Daemon {
    name: String,
    pub demand: Arc<Demand>,
}

/// Also returns a sentence for each DaemonSet that is left out, since it would make every shape useless.
pub fn all(inventory: &Inventory, catalog: &Catalog) -> (Vec<Daemon>, Vec<String>) {
    let (admitted, mut daemons, mut oversized) = (admitted_requests(inventory), Vec::new(), Vec::new());
    for set in inventory.daemon_sets.iter().filter(|set| set.metadata.deletion_timestamp.is_none()) {
        let Some(template) = set.spec.as_ref().map(|spec| &spec.template) else { continue };
        let labels = template.metadata.as_ref().and_then(|meta| meta.labels.clone()).unwrap_or_default();
        let (namespace, name) = (set.metadata.namespace.as_deref().unwrap_or("default"), set.name_any());
        let mut demand = demand::of(&template.spec.clone().unwrap_or_default(), namespace, &labels);
        admitted.get(&(namespace, name.as_str())).inspect(|real| raise(&mut demand.requests, real));
        let is_too_much =
            |(resource, wanted): &(&String, &i64)| catalog.largest.get(*resource).is_some_and(|most| most < wanted);
        if let Some((resource, wanted)) = demand.requests.iter().find(is_too_much) {
            let wanted = quantity::format(resource, *wanted);
            oversized.push(format!(
                "DaemonSet {namespace}/{name} gets no room: it requests {wanted} of {resource}, which no shape has"
            ));
        } else {
            daemons.push(Daemon { name, demand: Arc::new(Demand { labels, ..demand }) });
        }
    }
    (daemons, oversized)
}

/// The one node that a daemon's pod is made for.
pub fn node_of(pod: &PodRecord) -> Option<&str> {
    pod.family.demand.node_terms.iter().flatten().find_map(|one| match &one.test {
        Test::In(names) if one.key == NODE_NAME => names.first().map(String::as_str),
        _ => None,
    })
}

impl Sorter<'_> {
    pub(super) fn add_daemon(&mut self, Daemon { name, demand }: &Daemon) {
        let group = self.groups.add_daemon(demand.clone());
        self.problem.daemons.push(group);
        let is_own = |pod: &Arc<PodRecord>| {
            pod.family.daemon_set() == Some(name)
                && pod.family.demand.namespace == demand.namespace
                && pod.ends.is_none()
        };
        for (member, node) in self.members.iter_mut().zip(&mut self.problem.nodes) {
            if node.state != NodeState::Gone
                && demand.is_allowed_on(&node.shape.labels, &node.shape.taints)
                && !member.pods.iter().any(is_own)
            {
                node.pods.push((group, 1));
                member.missing_daemons.push((group, name.clone()));
            }
        }
    }
}

/// By namespace and DaemonSet, the most that its pods request. A LimitRange or a webhook may add to the template's.
fn admitted_requests(inventory: &Inventory) -> HashMap<(&str, &str), Resources> {
    let mut most = HashMap::<_, Resources>::new();
    for family in inventory.pods.iter().filter(|pod| pod.ends.is_none()).map(|pod| &pod.family) {
        if let Some(set) = family.daemon_set() {
            raise(most.entry((family.demand.namespace.as_str(), set)).or_default(), &family.demand.requests);
        }
    }
    most
}
