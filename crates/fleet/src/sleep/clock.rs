//! How long a cluster has had no client.

use std::time::Duration;

use jiff::Timestamp;
use slipway_api::sleep::Idle;
use slipway_control_plane::Requests;

#[derive(Clone, Copy, Default)]
pub struct IdleClock {
    /// What its API servers last counted, and when.
    counted: Option<(Requests, Timestamp)>,
    last_request: Timestamp,
    /// The `after` that was last seen.
    patience: Option<Duration>,
}

impl IdleClock {
    /// Starts anew when `after` changes, since no gateway has had a reason to vouch for the cluster by it yet.
    pub fn follow(&mut self, patience: Option<Duration>, now: Timestamp) {
        if std::mem::replace(&mut self.patience, patience) != patience {
            self.last_request = now;
        }
    }

    /// Takes any change in the API servers' counts, or an open stream, for a use.
    pub fn count(&mut self, mut requests: Requests, when: Idle, now: Timestamp) {
        // Where there may be workloads, those of service accounts are mostly theirs.
        if when == Idle::Unused {
            requests.of_service_accounts = 0.0;
        }
        if requests.streams > 0.0 || self.counted.is_none_or(|(before, _)| before != requests) {
            self.last_request = now;
        }
        self.counted = Some((requests, now));
    }

    pub fn counted_at(&self) -> Option<Timestamp> {
        self.counted.map(|(_, then)| then)
    }

    /// Until it is idle. `vouched` is the latest use that others know of, and may lie ahead. `since` tells how much of
    /// the time since a moment counts.
    pub fn left(&self, vouched: Timestamp, now: Timestamp, since: impl Fn(Timestamp) -> Duration) -> Duration {
        let last_use = vouched.max(self.last_request);
        let ahead = Duration::try_from(last_use.duration_since(now)).unwrap_or_default();
        self.patience.map_or(Duration::MAX, |patience| (patience + ahead).saturating_sub(since(last_use)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn left(clock: &IdleClock, vouched: i64, now: i64) -> u64 {
        let since = |then| Duration::try_from(at(now).duration_since(then)).unwrap_or_default();
        clock.left(at(vouched), at(now), since).as_secs()
    }

    #[test]
    fn the_time_runs_from_the_last_use_or_change_of_patience() {
        let mut clock = IdleClock::default();
        [100, 130].into_iter().for_each(|now| clock.follow(Some(Duration::from_secs(60)), at(now)));
        assert_eq!([left(&clock, 0, 130), left(&clock, 0, 200), left(&clock, 215, 200)], [30, 0, 75]);
        clock.follow(Some(Duration::from_secs(10)), at(200));
        assert_eq!(left(&clock, 0, 204), 6);
    }

    #[test]
    fn new_requests_and_open_streams_are_uses_but_not_those_of_workloads() {
        let quiet = Requests::default();
        let (of_pods, streaming) = (Requests { of_service_accounts: 5.0, ..quiet }, Requests { streams: 1.0, ..quiet });
        for (first, second, when, expected) in [
            (quiet, quiet, Idle::Empty, 10),
            (quiet, of_pods, Idle::Empty, 60),
            (quiet, of_pods, Idle::Unused, 10),
            (streaming, streaming, Idle::Unused, 60),
        ] {
            let mut clock = IdleClock::default();
            clock.follow(Some(Duration::from_secs(60)), at(0));
            clock.count(first, when, at(100));
            clock.count(second, when, at(150));
            assert_eq!(left(&clock, 0, 150), expected);
        }
    }
}
