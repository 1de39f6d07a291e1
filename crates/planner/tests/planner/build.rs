//! Short ways to write a problem down.

use std::sync::Arc;

use slipway_planner::{
    Demand, Group, HostPort, Labels, Node, NodeState, PodSelector, PodTerm, Preference, Problem, Requirement,
    Resources, Role, Shape, Spread, Taint, Test, Toleration, Topology,
};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const ZONE: &str = "zone";
pub const TYPE: &str = "type";
pub const APP: &str = "app";
/// As a topology key.
pub const NODE: &str = "node";
pub const NAMESPACE: &str = "default";

pub fn problem(shapes: impl IntoIterator<Item = Shape>, groups: impl IntoIterator<Item = Group>) -> Problem {
    let groups = Vec::from_iter(groups);
    let daemons = (0..groups.len()).filter(|group| groups[*group].role == Role::Fixture).collect();
    Problem { shapes: shapes.into_iter().collect(), groups, daemons, ..Problem::default() }
}

pub fn shape(cpu: i64, price: f64) -> Shape {
    let size = Arc::new(resources([(CPU, cpu)]));
    Shape { allocatable: size.clone(), charge: size, price, ..Shape::default() }
}

/// Each shape is a type of its own, and `minValues` asks for two.
pub fn pool_of_two_types<const N: usize>(shapes: [Shape; N]) -> Vec<Shape> {
    let min_values: Arc<[_]> = [(TYPE.to_owned(), 2)].into();
    let typed = shapes.into_iter().enumerate().map(|(index, shape)| shape.labelled(TYPE, &index.to_string()));
    typed.map(|shape| Shape { min_values: min_values.clone(), ..shape }).collect()
}

pub fn pods(pending: usize, app: &str, cpu: i64) -> Group {
    let (labels, requests) = (labels([(APP, app)]), resources([(CPU, cpu)]));
    let demand = Demand { namespace: NAMESPACE.to_owned(), labels, requests, ..Demand::default() };
    Group { demand: Arc::new(demand), role: Role::Workload, pending }
}

pub fn daemon(app: &str, cpu: i64) -> Group {
    Group { role: Role::Fixture, ..pods(0, app, cpu) }
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn resources<const N: usize>(amounts: [(&str, i64); N]) -> Resources {
    amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect()
}

pub fn is_in(key: &str, values: &[&str]) -> Requirement {
    Requirement { key: key.to_owned(), test: Test::In(values.iter().map(|value| (*value).to_owned()).collect()) }
}

pub fn topology(key: &str) -> Topology {
    if key == NODE { Topology::Node } else { Topology::Label(key.to_owned()) }
}

pub fn term(key: &str, app: &str) -> PodTerm {
    let (namespaces, labels) = (vec![NAMESPACE.to_owned()], vec![is_in(APP, &[app])]);
    PodTerm { topology: topology(key), pods: PodSelector { namespaces, namespace_labels: None, labels } }
}

pub fn spread(key: &str, app: &str) -> Spread {
    Spread { term: term(key, app), max_skew: 1, min_domains: 0, honours_node_terms: true, honours_taints: false }
}

pub fn taint(key: &str, effect: &str) -> Taint {
    Taint { key: key.to_owned(), value: "yes".to_owned(), effect: effect.to_owned() }
}

pub fn port(number: i32, address: Option<&str>) -> HostPort {
    HostPort { protocol: "TCP".to_owned(), number, address: address.map(str::to_owned) }
}

pub trait BuildShape: Sized {
    fn with(self, change: impl FnOnce(&mut Shape)) -> Shape;

    fn labelled(self, key: &str, value: &str) -> Shape {
        self.with(|shape| shape.labels = shape.labels.with(labels([(key, value)]).into()))
    }

    fn in_zone(self, zone: &str) -> Shape {
        self.labelled(ZONE, zone)
    }

    fn having(self, resource: &str, amount: i64) -> Shape {
        self.with(|shape| Arc::make_mut(&mut shape.allocatable).extend(resources([(resource, amount)])))
    }

    fn tainted(self, key: &str, effect: &str) -> Shape {
        self.with(|shape| shape.taints = [taint(key, effect)].into())
    }

    fn under_limit(self, limit: usize) -> Shape {
        self.with(|shape| shape.limits = [limit].into())
    }

    fn running(self, pods: &[(usize, usize)]) -> Node {
        Node { shape: self.with(|_| ()), pods: pods.to_vec(), state: NodeState::Open }
    }
}

impl BuildShape for Shape {
    fn with(mut self, change: impl FnOnce(&mut Shape)) -> Shape {
        change(&mut self);
        self
    }
}

pub trait BuildGroup: Sized {
    fn with(self, change: impl FnOnce(&mut Demand)) -> Group;

    fn requesting(self, resource: &str, amount: i64) -> Group {
        self.with(|pod| pod.requests.extend(resources([(resource, amount)])))
    }

    fn only_on(self, key: &str, values: &[&str]) -> Group {
        self.with(|pod| pod.node_terms = vec![vec![is_in(key, values)]])
    }

    fn with_volume_in(self, zone: &str) -> Group {
        self.with(|pod| pod.volume_terms.push(vec![vec![is_in(ZONE, &[zone])]]))
    }

    fn tolerating(self, key: &str) -> Group {
        self.with(|pod| pod.tolerations.push(Toleration { key: Some(key.to_owned()), ..Toleration::default() }))
    }

    fn listening(self, number: i32, address: Option<&str>) -> Group {
        self.with(|pod| pod.host_ports.push(port(number, address)))
    }

    fn near(self, key: &str, app: &str) -> Group {
        self.with(|pod| pod.affinity.push(term(key, app)))
    }

    fn apart(self, key: &str, app: &str) -> Group {
        self.with(|pod| pod.anti_affinity.push(term(key, app)))
    }

    fn spreading(self, spread: Spread) -> Group {
        self.with(|pod| pod.spread.push(spread))
    }

    fn preferring(self, preference: Preference) -> Group {
        self.with(|pod| pod.preferences.push(preference))
    }
}

impl BuildGroup for Group {
    fn with(mut self, change: impl FnOnce(&mut Demand)) -> Group {
        change(Arc::make_mut(&mut self.demand));
        self
    }
}
