//! A pool's disruption settings, and what its budgets allow at a given time.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{self, MOST_BUDGETS};
use super::window::Window;
use crate::duration::Span;

/// When nodes are removed by choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disruption {
    pub consolidation_policy: ConsolidationPolicy,
    /// How long after a pod last joined or left it a node may be consolidated.
    pub consolidate_after: Span,
    /// How many nodes may be leaving at once. The strictest budget counts.
    #[schemars(length(max = MOST_BUDGETS))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidation_policy: ConsolidationPolicy::WhenEmptyOrUnderutilized,
            consolidate_after: Span::seconds(0),
            budgets: vec![Budget::default()],
        }
    }
}

impl Disruption {
    /// How many of a pool's `nodes` may be leaving at once for `reason`: all of them, unless a budget is in force.
    pub fn allowance(&self, reason: DisruptionReason, nodes: usize, now: Timestamp) -> usize {
        let covering =
            self.budgets.iter().filter(|budget| budget.reasons.is_empty() || budget.reasons.contains(&reason));
        let allowances = covering.filter_map(|budget| match budget.window() {
            Ok(window) => {
                window.is_none_or(|window| window.closes_after(now).is_some()).then(|| budget.allowance(nodes))
            }
            Err(_) => Some(0),
        });
        allowances.min().unwrap_or(nodes)
    }

    /// The first time after `now` at which a budget may come into force or lapse.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let windows = self.budgets.iter().filter_map(|budget| budget.window().ok()?);
        windows.filter_map(|window| window.closes_after(now).or_else(|| window.opens_after(now))).min()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[serde(alias = "WhenUnderutilized")]
    WhenEmptyOrUnderutilized,
    Balanced,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::for_budget()))]
#[serde(default)]
pub struct Budget {
    /// A number of nodes, or a percentage of the pool, rounded up.
    #[schemars(regex(pattern = r"^((100|[0-9]{1,2})%|[0-9]+)$"))]
    pub nodes: String,
    /// The reasons that it applies to. Absent: all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    pub reasons: Vec<DisruptionReason>,
    /// When it comes into force, as a cron schedule in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\s*(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4})\s*$"))]
    pub schedule: Option<String>,
    /// How long it then stays in force, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^([0-9]+h|[0-9]+m|[0-9]+h[0-9]+m)(0s)?$"))]
    pub duration: Option<String>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: "10%".to_owned(), reasons: Vec::new(), schedule: None, duration: None }
    }
}

impl Budget {
    /// How many of a pool's `nodes` it lets leave at once while it is in force. An unreadable budget lets none.
    pub fn allowance(&self, nodes: usize) -> usize {
        self.share_of(nodes).unwrap_or(0)
    }

    pub(super) fn share_of(&self, nodes: usize) -> Option<usize> {
        match self.nodes.strip_suffix('%') {
            Some(percent) => count(percent)
                .filter(|percent| *percent <= 100)
                .map(|percent| nodes.saturating_mul(percent).div_ceil(100)),
            None => count(&self.nodes),
        }
    }

    /// `None` for a budget that is always in force. A fault starts with the name of its field.
    pub(super) fn window(&self) -> Result<Option<Window>, String> {
        match (&self.schedule, &self.duration) {
            (None, None) => Ok(None),
            (Some(schedule), Some(duration)) => Window::new(schedule, duration).map(Some),
            (None, Some(_)) => Err(format!("schedule: {}", rules::SCHEDULE_WITH_DURATION)),
            (Some(_), None) => Err(format!("duration: {}", rules::SCHEDULE_WITH_DURATION)),
        }
    }
}

fn count(digits: &str) -> Option<usize> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(usize::MAX))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DisruptionReason {
    Underutilized,
    Empty,
    Drifted,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::DisruptionReason::{Drifted, Empty};
    use super::*;

    fn with(budgets: Value) -> Disruption {
        serde_json::from_value(json!({"budgets": budgets})).unwrap()
    }

    /// In the week whose Monday is the 5th.
    fn on(day_and_time: &str) -> Timestamp {
        format!("2026-01-{day_and_time}Z").parse().unwrap()
    }

    #[test]
    fn the_strictest_budget_for_the_reason_counts() {
        let now = on("05T12:00");
        let disruption = with(json!([{"nodes": "20%"}, {"nodes": "5"}, {"nodes": "1", "reasons": ["Drifted"]}]));
        assert_eq!([0, 1, 11, 100].map(|nodes| disruption.allowance(Empty, nodes, now)), [0, 1, 3, 5]);
        assert_eq!(disruption.allowance(Drifted, 100, now), 1);
        assert_eq!(disruption.next_change(now), None);
        assert_eq!(with(json!([])).allowance(Empty, 7, now), 7);
    }

    #[test]
    fn a_scheduled_budget_holds_from_each_hit_until_its_duration_is_over() {
        let office_hours = with(json!([{"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}]));
        for (now, allowed, change) in [
            ("05T08:59:59.9", 10, "05T09:00"),
            ("05T09:00", 0, "05T17:00"),
            ("05T16:59:59.9", 0, "05T17:00"),
            ("05T17:00", 10, "06T09:00"),
            ("10T12:00", 10, "12T09:00"),
        ] {
            let seen = (office_hours.allowance(Empty, 10, on(now)), office_hours.next_change(on(now)));
            assert_eq!(seen, (allowed, Some(on(change))), "{now}");
        }
    }

    #[test]
    fn an_unreadable_budget_allows_none() {
        for budget in [
            json!({"nodes": "many"}),
            json!({"nodes": "101%"}),
            json!({"nodes": "5", "schedule": "@daily"}),
            json!({"nodes": "5", "schedule": "0 25 * * *", "duration": "1h"}),
            json!({"nodes": "5", "schedule": "@daily", "duration": "1d"}),
        ] {
            assert_eq!(with(json!([budget])).allowance(Empty, 10, on("05T12:00")), 0, "{budget}");
        }
    }
}
