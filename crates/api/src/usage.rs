//! The Usage kind: what one Cluster's machines have come to, day by day. It outlasts them and the Cluster.

use std::collections::BTreeMap;
use std::ops::{AddAssign, RangeInclusive};

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On one that has no machines: the month since when, such as 202701.
pub const IDLE_SINCE: &str = "slipway.dev/idle-since";
/// So that a month can be compared with that of the year before.
pub const KEPT: SignedDuration = SignedDuration::from_hours(400 * 24);
const DAY_SECONDS: i64 = 86_400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "Usage", namespaced)]
#[kube(
    doc = "The machine-hours and cost of one Cluster in one workspace. Its name begins with the Cluster's UID. Slipway writes it."
)]
#[kube(printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.cluster"}"#)]
#[kube(printcolumn = r#"{"name": "Machines", "type": "integer", "jsonPath": ".spec.rate.machines"}"#)]
pub struct UsageSpec {
    /// As namespace/name.
    pub cluster: String,
    /// The path of its workspace.
    pub workspace: String,
    /// What it has had since `since`, which is not yet in `days`.
    pub rate: Rate,
    /// The time up to which `days` has been counted.
    pub since: MicroTime,
    /// By the date in UTC.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Amount>")]
    pub days: BTreeMap<Date, Amount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rate {
    /// How many machines it has.
    pub machines: u32,
    /// In US dollars.
    pub cost_per_hour: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Amount {
    /// The hours of all its machines on that day, added up.
    pub machine_hours: f64,
    /// In US dollars.
    pub cost: f64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.machine_hours += more.machine_hours;
        self.cost += more.cost;
    }
}

impl UsageSpec {
    /// Adds what has accrued to `days`. A clock that has been set back counts no hour twice.
    pub fn advance(&mut self, now: Timestamp) {
        let oldest = now.checked_sub(KEPT).unwrap_or(now);
        let mut from = self.since.0.max(oldest);
        while from < now && self.rate.machines > 0 {
            let midnight = Timestamp::from_second((from.as_second().div_euclid(DAY_SECONDS) + 1) * DAY_SECONDS);
            let to = midnight.map_or(now, |midnight| midnight.min(now));
            let hours = to.duration_since(from).as_secs_f64() / 3600.0;
            *self.days.entry(date_of(from)).or_default() +=
                Amount { machine_hours: hours * f64::from(self.rate.machines), cost: hours * self.rate.cost_per_hour };
            from = to;
        }
        self.since.0 = self.since.0.max(now);
        self.days.retain(|day, _| *day >= date_of(oldest));
    }

    pub fn total(&self, days: &RangeInclusive<Date>) -> Amount {
        let mut total = Amount::default();
        self.days.iter().filter(|(day, _)| days.contains(day)).for_each(|(_, amount)| total += *amount);
        total
    }
}

pub fn date_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// As in [`IDLE_SINCE`].
pub fn month_of(time: Timestamp) -> String {
    time.strftime("%Y%m").to_string()
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn two_machines_since(since: Timestamp) -> UsageSpec {
        let (rate, since) = (Rate { machines: 2, cost_per_hour: 0.5 }, MicroTime(since));
        UsageSpec { cluster: String::new(), workspace: String::new(), rate, since, days: BTreeMap::new() }
    }

    #[test]
    fn hours_fall_to_their_days_and_old_days_go() {
        let mut usage = two_machines_since("2026-12-31T22:30:00Z".parse().unwrap());
        usage.advance("2027-01-01T03:00:00Z".parse().unwrap());
        let (eve, new_year) = (date(2026, 12, 31), date(2027, 1, 1));
        assert_eq!(usage.total(&(eve..=eve)), Amount { machine_hours: 3.0, cost: 0.75 });
        assert_eq!(usage.total(&(new_year..=Date::MAX)), Amount { machine_hours: 6.0, cost: 1.5 });
        usage.advance("2031-01-01T12:00:00Z".parse().unwrap());
        assert_eq!((usage.days.len(), usage.days.contains_key(&new_year)), (401, false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_total_does_not_depend_on_when_it_was_added_up(minutes in prop::collection::vec(0..10_000i64, 1..20)) {
            let mut usage = two_machines_since(Timestamp::UNIX_EPOCH);
            minutes.iter().for_each(|minute| usage.advance(Timestamp::from_second(minute * 60).unwrap()));
            let hours = *minutes.iter().max().unwrap() as f64 / 60.0;
            prop_assert!((usage.total(&(Date::MIN..=Date::MAX)).machine_hours - 2.0 * hours).abs() < 1e-6);
        }
    }
}
