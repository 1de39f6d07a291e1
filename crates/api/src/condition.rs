//! Standard conditions, kept so that an unchanged state causes no write.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::backup::RESTORING;
use crate::cluster::STARTING;
use crate::machine::LAUNCHING;
use crate::placing::{MOVING, QUEUED};
use crate::sleep::{ASLEEP, FALLING_ASLEEP, MAY_SLEEP};

pub const READY: &str = "Ready";
const LONGEST_MESSAGE: usize = 2048;
/// Reasons for which a condition is false in the usual course of things.
const ROUTINE: [&str; 17] = [
    ASLEEP,
    FALLING_ASLEEP,
    LAUNCHING,
    MOVING,
    QUEUED,
    RESTORING,
    STARTING,
    "Deleting",
    "Downloading",
    "Draining",
    "NodeNotInService",
    "ReplacingNodes",
    "Restarting",
    "RollingOut",
    "Sleeping",
    "Upgrading",
    "WaitingForNodes",
];

/// What a controller has found out, without the time at which it became so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Finding {
    pub fn yes(reason: &str) -> Self {
        Self { holds: true, reason: reason.to_owned(), message: String::new() }
    }

    pub fn no(reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { holds: false, reason: reason.to_owned(), message }
    }
}

impl From<&Condition> for Finding {
    fn from(condition: &Condition) -> Self {
        Self { holds: condition.status == "True", reason: condition.reason.clone(), message: condition.message.clone() }
    }
}

/// Records a finding. The transition time moves only when the status does.
pub fn set(conditions: &mut Vec<Condition>, kind: &str, finding: Finding, generation: Option<i64>, now: Timestamp) {
    let status = if finding.holds { "True" } else { "False" };
    let unchanged_since =
        find(conditions, kind).filter(|old| old.status == status).map(|old| old.last_transition_time.0);
    let condition = Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: finding.reason,
        message: finding.message,
        observed_generation: generation,
        last_transition_time: Time(unchanged_since.unwrap_or(now)),
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == "True")
}

/// Whether someone should look at it.
pub fn is_fault(condition: &Condition) -> bool {
    condition.status == "False" && condition.type_ != MAY_SLEEP && !ROUTINE.contains(&condition.reason.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Vec::new();
        set(&mut conditions, READY, Finding::no("Starting", "one"), None, at(1));
        set(&mut conditions, READY, Finding::no("Waiting", "two"), None, at(2));
        assert_eq!((conditions[0].last_transition_time.0, conditions[0].message.as_str()), (at(1), "two"));
        set(&mut conditions, READY, Finding::yes("Ready"), None, at(3));
        assert_eq!((conditions.len(), conditions[0].last_transition_time.0), (1, at(3)));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(Finding::no("Long", "€".repeat(1000)).message, "€".repeat(682));
    }
}
