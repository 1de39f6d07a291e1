//! When a Cluster sleeps.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::duration::Span;
use crate::names::annotation::FORCE_SLEEP;

/// False while a cluster that should sleep is kept awake. The message says by what.
pub const MAY_SLEEP: &str = "MaySleep";
/// A reason of that condition, while the cluster cannot be looked into.
pub const NO_ANSWER: &str = "NoAnswer";
/// Reasons of the condition Ready.
pub const FALLING_ASLEEP: &str = "FallingAsleep";
pub const ASLEEP: &str = "Asleep";

/// A sleeping cluster has no machines and no control plane. Its data, volumes and addresses stay, and a request wakes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sleep {
    /// Slipway sets this too, so leave it out of a manifest that is applied again and again.
    pub state: SleepState,
    /// It falls asleep by itself once it has been idle for this long, such as 15m. Absent: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Span>,
    pub when: Idle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SleepState {
    #[default]
    Awake,
    Asleep,
}

/// What it must lack besides outside clients. Empty: workload pods. Unused: traffic to its balancers, which then wakes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Idle {
    #[default]
    Empty,
    Unused,
}

/// The merge patch that wakes a Cluster.
pub fn waking() -> Value {
    json!({"metadata": {"annotations": {FORCE_SLEEP: null}}, "spec": {"sleep": {"state": SleepState::Awake}}})
}

/// The merge patch that puts a Cluster to sleep.
pub fn sleeping(is_forced: bool) -> Value {
    let force = is_forced.then_some("true");
    json!({"metadata": {"annotations": {FORCE_SLEEP: force}}, "spec": {"sleep": {"state": SleepState::Asleep}}})
}

impl Sleep {
    pub fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    /// How long it must have been idle, if it sleeps by itself.
    pub fn patience(&self) -> Option<Duration> {
        self.after.as_ref()?.length()
    }

    /// How often its use is looked at, and by how much it may therefore sleep late.
    pub fn period(&self) -> Option<Duration> {
        self.patience().map(|patience| (patience / 4).max(Duration::from_secs(2)))
    }
}
