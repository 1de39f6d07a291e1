//! Random problems. Names come from short lists, so that rules often meet.

use std::sync::Arc;

use fastrand::Rng;
use slipway_planner::{
    Group, HostPort, Node, NodeState, Placement, PodTerm, Preference, Problem, Requirement, Resources, Role, Shape,
    Spread, Test, Toleration,
};

use crate::build::*;
use crate::checker::Cluster;

const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 4] = ["web", "db", "cache", "job"];
const AGENT: &str = "agent";
const POOL: &str = "pool";
const CORES: &str = "cores";
const RACK: &str = "rack";
const GPU: &str = "gpu";
const SLOTS: &str = "pods";
const DISKS: &str = "attachments";
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

/// Every constraint, with running nodes, and pools that have weights and limits.
pub fn mixed(seed: u64) -> Problem {
    let mut dice = Dice::new(seed);
    let pools = dice.rng.usize(1..=3);
    let shapes: Vec<Shape> = (0..pools).flat_map(|pool| dice.pool(pool, pools)).collect();
    let mut groups: Vec<Group> = (0..dice.rng.usize(1..=7)).map(|_| dice.group()).collect();
    groups.extend((0..dice.rng.usize(..=2)).map(|_| dice.daemon()));
    let mut problem = problem(shapes, groups);
    problem.namespaces.insert("other".to_owned(), labels([("team", "blue")]));
    problem.limits = (0..=pools).map(|_| dice.limit()).collect();
    for _ in 0..dice.pick([0, 0, 1, 2, 4, 6]) {
        problem.nodes.push(dice.node(&problem));
    }
    problem.promised = dice.some(0.3, |dice| dice.promise(&problem)).into_iter().flatten().collect();
    problem
}

/// Many replicas, so that machines are filled alike and limits are reached.
pub fn crowded(seed: u64) -> Problem {
    let mut problem = mixed(seed);
    problem.groups.iter_mut().for_each(|group| group.pending *= 12);
    problem.limits.iter_mut().flat_map(Resources::values_mut).for_each(|left| *left *= 6);
    problem
}

/// Few enough pods to try every packing, and only rules that hold within a node.
pub fn tiny(seed: u64) -> Problem {
    let mut dice = Dice::new(seed);
    let shapes: Vec<Shape> = (0..dice.rng.usize(2..=5)).map(|index| dice.machine(index)).collect();
    let shapes: Vec<Shape> = shapes.into_iter().map(|shape| shape.in_zone(dice.pick(ZONES))).collect();
    let mut groups = dice.some(0.3, Dice::daemon);
    for app in &APPS[..dice.rng.usize(1..=APPS.len())] {
        let group = dice.sized(app);
        let mut group = Group { pending: dice.rng.usize(1..=2), ..group };
        if dice.rarely() {
            group = group.only_on(ZONE, &[dice.pick(ZONES), dice.pick(ZONES)]);
        }
        groups.push(if dice.rarely() { group.apart(NODE, dice.pick(APPS)) } else { group });
    }
    problem(shapes, groups)
}

/// Pods that no node could hold, but that have rules about others, and that others have rules about.
pub fn hopeless(seed: u64) -> Group {
    let mut dice = Dice::new(!seed);
    let group = Group { role: Role::Workload, pending: 3, ..dice.group() };
    match dice.rng.usize(..3) {
        0 => group.requesting(dice.pick([CPU, MEMORY, GPU]), 1_000_000),
        1 => group.requesting("unheard-of", 1),
        _ => group.only_on(ZONE, &["nowhere"]),
    }
}

struct Dice {
    rng: Rng,
    /// How likely each rule is. It differs between problems, so that some are plain and some a thicket.
    density: f64,
}

impl Dice {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { density: [0.05, 0.12, 0.2, 0.3][rng.usize(..4)], rng }
    }

    fn pick<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        options[self.rng.usize(..N)]
    }

    fn chance(&mut self, odds: f64) -> bool {
        self.rng.f64() < odds
    }

    fn rarely(&mut self) -> bool {
        self.chance(self.density)
    }

    /// Up to two.
    fn some<T>(&mut self, odds: f64, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = (0..2).take_while(|_| self.chance(odds)).count();
        (0..count).map(|_| make(self)).collect()
    }

    fn machine(&mut self, index: usize) -> Shape {
        let cores = self.pick([2, 4, 4, 8, 16]);
        let (memory, gpus) = (cores * self.pick([10, 20, 40]), self.pick([0, 0, 0, 2]));
        let price = (cores * 30 + memory + gpus * 100) as f64 * (0.8 + 0.4 * self.rng.f64()) / 1000.0;
        let sized = shape(cores * 10, price).having(MEMORY, memory).having(GPU, gpus);
        let sized = sized.having(SLOTS, self.pick([4, 8, 30])).having(DISKS, self.pick([1, 3, 8]));
        sized.labelled(TYPE, &format!("type-{index}")).labelled(CORES, &cores.to_string())
    }

    /// The limit after those of the pools is one that they share.
    fn pool(&mut self, pool: usize, pools: usize) -> Vec<Shape> {
        let taints: Arc<[_]> = self.some(0.2, |dice| taint(dice.pick(["special", GPU]), dice.pick(EFFECTS))).into();
        let limits: Arc<[usize]> = if self.rng.bool() { [pool].into() } else { [pools, pool].into() };
        let min_values: Arc<[_]> = self.some(self.density, |dice| (dice.pick([TYPE, TYPE, ZONE]).to_owned(), 2)).into();
        let (weight, has_zones, is_free) = (self.pick([0, 0, 0, 10]), !self.chance(0.1), self.chance(0.03));
        let mut shapes = Vec::new();
        for index in 0..self.rng.usize(1..=4) {
            let mut machine = self.machine(index).labelled(POOL, &pool.to_string());
            if self.chance(0.7) {
                machine = machine.labelled(RACK, self.pick(["left", "right"]));
            }
            for zone in ZONES {
                let price = if is_free { 0.0 } else { machine.price * self.pick([1.0, 1.0, 0.7]) };
                let (taints, limits, min_values) = (taints.clone(), limits.clone(), min_values.clone());
                let offering = Shape { price, weight, taints, limits, min_values, ..machine.clone() };
                if self.chance(0.8) {
                    shapes.push(if has_zones { offering.in_zone(zone) } else { offering });
                }
            }
        }
        shapes
    }

    fn limit(&mut self) -> Resources {
        if self.chance(0.25) { resources([(CPU, self.rng.i64(-2..30) * 10)]) } else { Resources::new() }
    }

    fn sized(&mut self, app: &str) -> Group {
        let group = pods(self.pick([0, 1, 1, 2, 3, 4, 6]), app, self.pick([0, 1, 5, 10, 10, 15, 30, 70]));
        group.requesting(MEMORY, self.pick([2, 10, 20, 50])).requesting(SLOTS, 1)
    }

    fn group(&mut self) -> Group {
        let (app, density) = (self.pick(APPS), self.density);
        let mut group = self.sized(app);
        group.role = if self.chance(0.1) { Role::Addon } else { Role::Workload };
        if self.chance(density / 2.0) {
            group = group.with_volume_in(self.pick(ZONES));
        }
        group.with(|pod| {
            if self.chance(0.1) {
                pod.namespace = "other".to_owned();
            }
            let namespace = pod.namespace.clone();
            pod.requests.extend(self.some(density, |dice| (dice.pick([DISKS, DISKS, GPU]).to_owned(), 1)));
            pod.node_terms = self.some(density, Self::node_term);
            pod.tolerations = self.some(0.4, Self::toleration);
            pod.host_ports = self.some(density, Self::port);
            pod.affinity = self.some(density, |dice| dice.pod_term(app));
            pod.anti_affinity = self.some(density, |dice| dice.pod_term(app));
            pod.spread = self.some(density * 1.5, |dice| dice.spread(app, &namespace));
            // The API server refuses two over the same key.
            pod.spread.dedup_by(|a, b| a.term.topology == b.term.topology);
            pod.preferences = self.some(density, |dice| match dice.rng.usize(..4) {
                0 => Preference::Node(dice.node_term()),
                1 => Preference::Affinity(dice.pod_term(app)),
                2 => Preference::AntiAffinity(dice.pod_term(app)),
                _ => Preference::Spread(dice.spread(app, &namespace)),
            });
        })
    }

    fn daemon(&mut self) -> Group {
        daemon(AGENT, self.pick([1, 2, 5, 25])).requesting(SLOTS, 1).with(|pod| {
            pod.namespace = "system".to_owned();
            pod.node_terms = self.some(0.3, Self::node_term);
            pod.tolerations = self.some(0.6, Self::toleration);
            pod.host_ports = self.some(self.density, Self::port);
        })
    }

    fn node_term(&mut self) -> Vec<Requirement> {
        let requirement = |dice: &mut Self| {
            let (key, test) = match dice.rng.usize(..8) {
                0 | 1 => return is_in(ZONE, &[dice.pick(ZONES), dice.pick(ZONES)]),
                2 => return is_in(POOL, &[dice.pick(["0", "1"])]),
                3 => (ZONE, Test::NotIn(vec![dice.pick(ZONES).to_owned()])),
                4 => (TYPE, Test::NotIn(vec![dice.pick(["type-0", "type-1"]).to_owned()])),
                5 => (RACK, if dice.rng.bool() { Test::Exists } else { Test::DoesNotExist }),
                6 => (CORES, Test::GreaterThan(dice.pick([2, 4]))),
                _ => (CORES, Test::LessThan(dice.pick([8, 16]))),
            };
            Requirement { key: key.to_owned(), test }
        };
        (0..self.pick([1, 1, 2])).map(|_| requirement(self)).collect()
    }

    fn toleration(&mut self) -> Toleration {
        Toleration {
            key: self.pick([None, Some("special"), Some(GPU)]).map(str::to_owned),
            value: self.pick([None, None, Some("yes"), Some("no")]).map(str::to_owned),
            effect: self.pick([None, None, Some(EFFECTS[0])]).map(str::to_owned),
        }
    }

    fn port(&mut self) -> HostPort {
        let port = port(self.pick([80, 443]), self.pick([None, None, Some("10.0.0.1"), Some("10.0.0.2")]));
        HostPort { protocol: self.pick(["TCP", "TCP", "UDP"]).to_owned(), ..port }
    }

    fn pod_term(&mut self, own: &str) -> PodTerm {
        let app = if self.rng.bool() { own } else { self.pick(APPS) };
        let mut term = term(self.pick([NODE, NODE, ZONE, ZONE, RACK]), app);
        match self.rng.usize(..16) {
            0 => term.pods.labels[0].test = Test::NotIn(vec![app.to_owned()]),
            1 => term.pods.labels[0] = is_in(APP, &[app, self.pick(APPS)]),
            2 => term.pods.namespace_labels = Some(vec![is_in("team", &["blue"])]),
            3 => (term.pods.namespace_labels, term.pods.labels[0]) = (Some(Vec::new()), is_in(APP, &[AGENT])),
            _ => {}
        }
        term
    }

    fn spread(&mut self, own: &str, namespace: &str) -> Spread {
        let mut term = self.pod_term(own);
        (term.pods.namespaces, term.pods.namespace_labels) = (vec![namespace.to_owned()], None);
        let (max_skew, min_domains) = (self.pick([1, 1, 2]), self.pick([0, 0, 0, 2, 3, 4]));
        Spread { term, max_skew, min_domains, honours_node_terms: self.chance(0.8), honours_taints: self.chance(0.3) }
    }

    /// Its pods may break rules, as they do once labels have changed.
    fn node(&mut self, problem: &Problem) -> Node {
        let listed = self.rng.choice(problem.shapes.iter()).filter(|_| self.chance(0.9)).cloned();
        let shape = listed.unwrap_or_else(|| self.machine(9).in_zone(self.pick(["a", "retired"])));
        let mut cluster = Cluster { problem, hosts: Vec::new() };
        let node = cluster.launch(&shape);
        for _ in 0..self.rng.usize(..5) {
            let group = self.rng.usize(..problem.groups.len());
            if cluster.filter_in_any_order(group, node).is_ok() || self.chance(0.1) {
                cluster.hosts[node].pods.push(group);
            }
        }
        let pods = cluster.hosts[node].pods.iter().map(|group| (*group, 1)).collect();
        match self.rng.usize(..12) {
            0 => Node { shape, pods: Vec::new(), state: NodeState::Gone },
            1 => Node { shape, pods, state: NodeState::Closed },
            _ => Node { shape, pods, state: NodeState::Open },
        }
    }

    /// It may well be one that cannot be kept.
    fn promise(&mut self, problem: &Problem) -> Option<Placement> {
        let node = self.rng.choice(0..problem.nodes.len())?;
        Some(Placement { group: self.rng.usize(..problem.groups.len()), node, count: self.rng.usize(1..=3) })
    }
}
