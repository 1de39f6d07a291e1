//! The times at which a scheduled budget is in force.

use std::time::Duration;

use jiff::Timestamp;

use crate::duration::Span;
use crate::schedule::Schedule;

/// Open from each hit of a schedule, in UTC, until just before its length is over.
pub struct Window {
    schedule: Schedule,
    length: Duration,
}

impl Window {
    /// A fault starts with the name of its field.
    pub fn new(schedule: &str, duration: &str) -> Result<Self, String> {
        let length = hours_and_minutes(duration)
            .ok_or_else(|| format!("duration: {duration:?} is not a number of hours and minutes, such as 1h30m"))?;
        Ok(Self { schedule: Schedule::new(schedule).map_err(|fault| format!("schedule: {fault}"))?, length })
    }

    pub fn opens_after(&self, now: Timestamp) -> Option<Timestamp> {
        self.schedule.after(now)
    }

    /// When the latest hit runs out, or `None` if the window is closed at `now`.
    pub fn closes_after(&self, now: Timestamp) -> Option<Timestamp> {
        self.schedule.at_or_before(now)?.checked_add(self.length).ok().filter(|closes| *closes > now)
    }
}

/// Go writes `0s` after the minutes, so that is allowed.
fn hours_and_minutes(text: &str) -> Option<Duration> {
    let text = text.strip_suffix("0s").unwrap_or(text);
    let units: String = text.chars().filter(|c| !c.is_ascii_digit()).collect();
    Span::try_from(text.to_owned()).ok().filter(|_| matches!(units.as_str(), "h" | "m" | "hm"))?.length()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn schedules_are_read_as_karpenter_reads_them() {
        let wednesday: Timestamp = "2026-01-07T10:30Z".parse().unwrap();
        for (schedule, next) in [
            ("@hourly", "2026-01-07T11:00Z"),
            ("@daily", "2026-01-08T00:00Z"),
            ("@midnight", "2026-01-08T00:00Z"),
            ("@weekly", "2026-01-11T00:00Z"),
            ("@monthly", "2026-02-01T00:00Z"),
            ("@yearly", "2027-01-01T00:00Z"),
            ("@annually", "2027-01-01T00:00Z"),
            ("5/20 ? * * *", "2026-01-07T10:45Z"),
            ("0 0 * * 0", "2026-01-11T00:00Z"),
            ("0 0 20 * fri", "2026-01-09T00:00Z"),
            ("0 0 29 feb *", "2028-02-29T00:00Z"),
        ] {
            let window = Window::new(schedule, "1h0m0s").unwrap();
            assert_eq!(window.opens_after(wednesday), next.parse().ok(), "{schedule}");
        }
    }

    #[test]
    fn durations_have_no_seconds() {
        for text in ["", "0s", "30s", "1h10s", "5m1h", "1h1h", "Never", "1.5h"] {
            assert_eq!(hours_and_minutes(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_daily_window_agrees_with_arithmetic(start in 0..1440i64, minutes in 0..2000i64, now in 86_400..4_000_000_000i64) {
            let window = Window::new(&format!("{} {} * * *", start % 60, start / 60), &format!("{minutes}m")).unwrap();
            let opened = now - (now - start * 60).rem_euclid(86_400);
            let at = |second| Timestamp::from_second(second).unwrap();
            prop_assert_eq!(window.opens_after(at(now)), Some(at(opened + 86_400)));
            prop_assert_eq!(window.closes_after(at(now)), Some(at(opened + minutes * 60)).filter(|end| *end > at(now)));
        }

        #[test]
        fn any_text_is_read_or_refused_by_name(schedule in "([*0-9]{1,2}[-,/#LW?é]?[0-9]{0,6} ){4,6}") {
            match Window::new(&schedule, "1h") {
                Ok(window) => prop_assert!(window.opens_after(Timestamp::UNIX_EPOCH) > Some(Timestamp::UNIX_EPOCH)),
                Err(fault) => prop_assert!(fault.starts_with("schedule: ")),
            }
        }
    }
}
