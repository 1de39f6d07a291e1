//! What the planner is asked, and what it answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Demand, Labels, NodeLabels, Reason, Taint};

/// Amounts by resource name, in any unit that is the same throughout a problem.
pub type Resources = BTreeMap<String, i64>;

/// How many pods of each group.
pub type Pods = Vec<(usize, usize)>;

#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub groups: Vec<Group>,
    /// The groups that have a pod on every new node that allows them.
    pub daemons: Vec<usize>,
    /// Running and booting nodes. They are used before anything is bought.
    pub nodes: Vec<Node>,
    /// What can be bought. Of two that are equally good, the earlier is.
    pub shapes: Arc<[Shape]>,
    /// What is left of each limit. A resource that is not listed is unlimited.
    pub limits: Vec<Resources>,
    pub namespaces: BTreeMap<String, Labels>,
    /// Where an earlier plan put pods that are still pending. A tight packing might not be found twice.
    pub promised: Vec<Placement>,
}

/// Pods that are alike.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub demand: Arc<Demand>,
    pub role: Role,
    /// How many of them have no node.
    pub pending: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Workload,
    /// It gets room beside workloads, but nothing is bought or kept for a cluster that has only add-ons.
    Addon,
    /// It comes and goes with its node.
    Fixture,
}

/// A machine, without its pods.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub labels: NodeLabels,
    pub taints: Arc<[Taint]>,
    pub allocatable: Arc<Resources>,
    pub price: f64,
    /// A shape of higher weight is used first, whatever it costs.
    pub weight: i32,
    /// What it takes from each of `limits`.
    pub charge: Arc<Resources>,
    /// For a node, only those limits that its replacement may exceed while both exist.
    pub limits: Arc<[usize]>,
    /// It is bought only where the shapes that could stand in for it have so many values of each label.
    pub min_values: Arc<[(String, usize)]>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub shape: Shape,
    /// Its daemons are among them.
    pub pods: Pods,
    pub state: NodeState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeState {
    #[default]
    Open,
    /// It takes no pods, but those that it has still count.
    Closed,
    /// It only keeps its index.
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Nodes that go. Their pods, fixtures aside, are among those below.
    pub removed: Vec<usize>,
    pub placed: Vec<Placement>,
    pub launches: Vec<Launch>,
    /// Add-ons that get no node are listed only where there are workloads to serve.
    pub unplaced: Vec<Unplaced>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    pub group: usize,
    pub node: usize,
    pub count: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub shape: usize,
    pub pods: Pods,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    pub group: usize,
    pub count: usize,
    pub reason: Reason,
}

impl Plan {
    pub fn changes_nothing(&self) -> bool {
        self.removed.is_empty() && self.placed.is_empty() && self.launches.is_empty()
    }
}

impl Problem {
    /// The problem once a plan has been carried out. The launched nodes come last, in their order.
    pub fn apply(&mut self, plan: &Plan) {
        self.promised.clear();
        for index in &plan.removed {
            let node = &mut self.nodes[*index];
            node.state = NodeState::Gone;
            charge(&mut self.limits, &node.shape, -1);
            for (group, count) in std::mem::take(&mut node.pods) {
                if self.groups[group].role != Role::Fixture {
                    self.groups[group].pending += count;
                }
            }
        }
        for Placement { group, node, count } in &plan.placed {
            self.groups[*group].pending -= count;
            self.nodes[*node].pods.push((*group, *count));
        }
        for launch in &plan.launches {
            let shape = self.shapes[launch.shape].clone();
            charge(&mut self.limits, &shape, 1);
            launch.pods.iter().for_each(|(group, count)| self.groups[*group].pending -= count);
            let runs_there = |daemon: &&usize| self.groups[**daemon].demand.is_allowed_on(&shape.labels, &shape.taints);
            let pods = self.daemons.iter().filter(runs_there).map(|daemon| (*daemon, 1)).chain(launch.pods.clone());
            self.nodes.push(Node { pods: pods.collect(), shape, state: NodeState::Open });
        }
    }

    /// What the nodes cost together.
    pub fn cost(&self) -> f64 {
        self.nodes.iter().filter(|node| node.state != NodeState::Gone).fold(0.0, |sum, node| sum + node.shape.price)
    }

    /// What a plan adds to the cost. Negative for a saving.
    pub fn cost_of(&self, plan: &Plan) -> f64 {
        plan.launches.iter().map(|launch| self.shapes[launch.shape].price).sum::<f64>()
            - plan.removed.iter().map(|node| self.nodes[*node].shape.price).sum::<f64>()
    }

    /// The pods of a node that would need another if it went.
    pub fn movable_on(&self, node: usize) -> impl Iterator<Item = (usize, usize)> {
        self.nodes[node].pods.iter().copied().filter(|(group, _)| self.groups[*group].role != Role::Fixture)
    }

    pub fn has_workloads_on(&self, node: usize) -> bool {
        self.nodes[node].pods.iter().any(|(group, count)| *count > 0 && self.groups[*group].role == Role::Workload)
    }
}

fn charge(limits: &mut [Resources], shape: &Shape, machines: i64) {
    for limit in shape.limits.iter() {
        for (resource, left) in &mut limits[*limit] {
            *left = left.saturating_sub(shape.charge.get(resource).unwrap_or(&0) * machines);
        }
    }
}
