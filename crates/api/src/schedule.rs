//! Cron schedules, as Kubernetes and Karpenter read them.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// In UTC.
    pub fn new(text: &str) -> Result<Self, String> {
        // Their parser also knows `@midnight`, `?` in any field, and `5/15` for `5-59/15`.
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let cron = (parser.build().parse(&text.replace("@midnight", "@daily").replace('?', "*")))
            .map_err(|error| format!("{text:?} is not five cron fields or a macro such as @daily: {error}"))?;
        let schedule = Self { cron, zone: TimeZone::UTC };
        schedule.after(Timestamp::UNIX_EPOCH).ok_or_else(|| format!("{text:?} never comes"))?;
        Ok(schedule)
    }

    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// A time that the clock shows twice is a hit both times.
    pub fn after(&self, now: Timestamp) -> Option<Timestamp> {
        let hit = self.cron.find_next_occurrence(&self.whole_second(now)?, false).ok()?;
        let both = self.zone.to_ambiguous_timestamp(hit);
        [both.earlier(), both.later()].into_iter().flatten().find(|time| *time > now)
    }

    pub fn at_or_before(&self, now: Timestamp) -> Option<Timestamp> {
        self.zone.to_timestamp(self.cron.find_previous_occurrence(&self.whole_second(now)?, true).ok()?).ok()
    }

    fn whole_second(&self, time: Timestamp) -> Option<DateTime> {
        Timestamp::from_second(time.as_second()).ok().map(|second| self.zone.to_datetime(second))
    }
}
