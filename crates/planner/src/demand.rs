//! What a pod asks of a node, and of the pods around it.

use std::fmt;

use crate::{Labels, NodeLabels, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub namespace: String,
    pub labels: Labels,
    pub requests: Resources,
    /// Its node selector and required node affinity.
    pub node_terms: Terms,
    /// For each volume, the nodes that can mount it.
    pub volume_terms: Vec<Terms>,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    /// One pod must match all of these terms to satisfy any.
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    /// In the order in which they are given up.
    pub preferences: Vec<Preference>,
}

impl Demand {
    /// Whether labels and taints allow the pod, however full the node is.
    pub fn is_allowed_on(&self, labels: &NodeLabels, taints: &[Taint]) -> bool {
        let meets = |term: &Vec<Requirement>| term.iter().all(|one| one.test.accepts(labels.get(&one.key)));
        (self.node_terms.is_empty() || self.node_terms.iter().any(meets))
            && taints.iter().all(|taint| taint.is_preference() || taint.is_tolerated_by(&self.tolerations))
    }
}

/// A node must meet every requirement of at least one term. With no terms, any node will do.
pub type Terms = Vec<Vec<Requirement>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Test {
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        let is_in = |values: &[String]| value.is_some_and(|value| values.iter().any(|listed| listed == value));
        match self {
            Self::In(values) => is_in(values),
            Self::NotIn(values) => !is_in(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Requirement {
    pub fn is_met_by(&self, labels: &Labels) -> bool {
        self.test.accepts(labels.get(&self.key).map(String::as_str))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.test {
            Test::In(values) => write!(out, "{key} in ({})", values.join(", ")),
            Test::NotIn(values) => write!(out, "{key} notin ({})", values.join(", ")),
            Test::Exists => write!(out, "{key}"),
            Test::DoesNotExist => write!(out, "!{key}"),
            Test::GreaterThan(bound) => write!(out, "{key} > {bound}"),
            Test::LessThan(bound) => write!(out, "{key} < {bound}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Taint {
    pub fn is_preference(&self) -> bool {
        self.effect == "PreferNoSchedule"
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            toleration.key.as_ref().is_none_or(|key| *key == self.key)
                && toleration.value.as_ref().is_none_or(|value| *value == self.value)
                && toleration.effect.as_ref().is_none_or(|effect| *effect == self.effect)
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(out, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub protocol: String,
    pub number: i32,
    /// `None`: every address.
    pub address: Option<String>,
}

/// What counts as one place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topology {
    Node,
    /// The nodes that have the same value of this label, which are called a domain.
    Label(String),
}

impl fmt::Display for Topology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Node => "node",
            Self::Label(key) => key,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSelector {
    pub namespaces: Vec<String>,
    /// Further namespaces, by their labels.
    pub namespace_labels: Option<Vec<Requirement>>,
    pub labels: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub topology: Topology,
    pub pods: PodSelector,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: PodTerm,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Whether only the nodes that meet the pod's `node_terms` count.
    pub honours_node_terms: bool,
    /// Whether only the nodes whose taints the pod tolerates count.
    pub honours_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Preference {
    Affinity(PodTerm),
    AntiAffinity(PodTerm),
    Node(Vec<Requirement>),
    Spread(Spread),
}
