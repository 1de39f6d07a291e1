//! What a pod asks of a node.

use std::collections::BTreeSet;
use std::fmt;

use crate::{Labels, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub requests: Resources,
    /// A node must meet every requirement of at least one term. With no terms, any node will do.
    pub terms: Vec<Vec<Requirement>>,
    pub tolerations: Vec<Toleration>,
    /// Two pods cannot share a node when one avoids a mark of the other. Host ports and anti-affinity are marks.
    pub marks: BTreeSet<String>,
    pub avoids: BTreeSet<String>,
}

impl Demand {
    pub fn accepts(&self, labels: &Labels) -> bool {
        self.terms.is_empty()
            || self.terms.iter().any(|term| term.iter().all(|requirement| requirement.is_met_by(labels)))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
                && toleration.effect.as_ref().is_none_or(|effect| *effect == taint.effect)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Requirement {
    pub fn is_met_by(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match &self.test {
            Test::In(values) => value.is_some_and(|value| values.contains(value)),
            Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Test::Exists => value.is_some(),
            Test::DoesNotExist => value.is_none(),
            Test::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Test::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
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

/// A taint that keeps pods away: `NoSchedule` or `NoExecute`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl fmt::Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(out, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}
