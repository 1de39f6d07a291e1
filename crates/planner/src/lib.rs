//! Decides which machines to buy for pending pods.
//!
//! [`plan`] is a function of its [`Problem`] alone: no Kubernetes types, no `async`, no clock. Pods, nodes, shapes
//! and limits are named by their index in the problem.

mod constraint;
mod explain;
mod labels;
mod pack;
mod room;

use std::collections::BTreeMap;

pub use constraint::{Demand, Requirement, Taint, Test, Toleration};
pub use explain::Reason;
pub use labels::{Labels, NodeLabels};
pub use room::Room;

/// Amounts by resource name, in any unit that is the same throughout a problem.
pub type Resources = BTreeMap<String, i64>;

#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub pods: Vec<Pod>,
    /// What each DaemonSet takes on every new node that admits it.
    pub daemons: Vec<Demand>,
    /// Running and booting nodes. They are used before anything is bought.
    pub nodes: Vec<Room>,
    pub shapes: Vec<Shape>,
    /// What is left of each limit. A resource that is not listed is unlimited.
    pub limits: Vec<Resources>,
    /// Whether the nodes already run anything besides add-ons and daemons.
    pub has_workloads: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub demand: Demand,
    /// An add-on gets room beside workloads, but nothing is bought for a cluster that has only add-ons.
    pub is_addon: bool,
    /// The node that an earlier plan chose. Without it, a tight packing might not be found again.
    pub planned_for: Option<usize>,
}

/// Something that can be bought.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The node as it would be when empty.
    pub room: Room,
    pub price: f64,
    /// A shape of higher weight is used first, whatever it costs.
    pub weight: i32,
    /// What one such machine takes from each of `limits`.
    pub charge: Resources,
    pub limits: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Pods that fit a node that is already there, each with that node.
    pub nominated: Vec<(usize, usize)>,
    pub launches: Vec<Launch>,
    /// Workload pods that fit nowhere.
    pub unplaced: Vec<(usize, Reason)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub shape: usize,
    pub pods: Vec<usize>,
}

pub fn plan(problem: &Problem) -> Plan {
    let (nominated, homeless) = use_existing_nodes(problem);
    let has_workloads = problem.has_workloads || nominated.iter().any(|(pod, _)| !problem.pods[*pod].is_addon);
    let (launches, unplaced) = pack::buy(problem, &homeless, has_workloads);
    Plan { nominated, launches, unplaced }
}

/// First fit: pods with an earlier choice, then add-ons (which the scheduler also takes first), then the largest.
fn use_existing_nodes(problem: &Problem) -> (Vec<(usize, usize)>, Vec<usize>) {
    let mut rooms = problem.nodes.clone();
    let mut nominated = Vec::new();
    let mut waiting: Vec<usize> = (0..problem.pods.len()).collect();
    waiting.sort_by_key(|pod| std::cmp::Reverse((problem.pods[*pod].is_addon, &problem.pods[*pod].demand.requests)));

    for earlier_choice_only in [true, false] {
        waiting.retain(|index| {
            let pod = &problem.pods[*index];
            let fits = |node: &usize| rooms.get(*node).is_some_and(|room| room.fits(&pod.demand));
            let found = if earlier_choice_only { pod.planned_for.filter(fits) } else { (0..rooms.len()).find(fits) };
            if let Some(node) = found {
                rooms[node].take(&pod.demand, 1);
                nominated.push((*index, node));
            }
            found.is_none()
        });
    }
    (nominated, waiting)
}
