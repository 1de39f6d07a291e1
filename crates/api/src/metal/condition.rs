//! kube-baremetal's conditions, which unlike the standard ones can be in error and need no reason.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Finding;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What it is about. Each type is in the list once.
    #[serde(rename = "type")]
    pub kind: String,
    /// Error means that it has failed, and that nothing more will be tried.
    pub status: Verdict,
    /// When its status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    /// The cause in one word, for programs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people to read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    True,
    False,
    Error,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is(&self, kind: &str, status: Verdict) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == status)
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.is(kind, Verdict::True)
    }

    pub fn set(&mut self, kind: &str, finding: Finding, now: Timestamp) {
        self.put(kind, if finding.holds { Verdict::True } else { Verdict::False }, finding, now);
    }

    /// Nothing more will be tried.
    pub fn fail(&mut self, kind: &str, finding: Finding, now: Timestamp) {
        self.put(kind, Verdict::Error, finding, now);
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }

    fn put(&mut self, kind: &str, status: Verdict, Finding { reason, message, .. }: Finding, now: Timestamp) {
        let since = self.get(kind).filter(|old| old.status == status).and_then(|old| old.last_transition_time.clone());
        let last_transition_time = since.or(Some(Time(now)));
        let condition = Condition { kind: kind.to_owned(), status, last_transition_time, reason, message };
        match self.0.iter_mut().find(|old| old.kind == kind) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }
}
