//! When to stop waiting for more pods. A lone pod waits briefly, and the more have come, the longer a lull may be.

use std::time::{Duration, Instant};

const SHORTEST_LULL: Duration = Duration::from_millis(100);
const LULL_FOR_EACH_POD: Duration = Duration::from_millis(25);
const LONGEST_LULL: Duration = Duration::from_secs(1);
const LONGEST_BATCH: Duration = Duration::from_secs(10);

/// A burst's workloads come one after another, and each part alone packs worse than the whole. So from this size, a
/// batch is given longer while the cluster is known to have more pods to come.
const SMALLEST_BURST: usize = 50;
const LONGEST_LULL_IN_BURST: Duration = Duration::from_secs(5);
const LONGEST_BURST: Duration = Duration::from_secs(90);
const EXTENSION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Batch(Option<Open>);

struct Open {
    pods: usize,
    opened: Instant,
    grew: Instant,
    extended_to: Instant,
}

impl Batch {
    /// How much longer to wait, given how many pods have not been planned for yet.
    /// `more_are_coming` is awaited only when a burst would otherwise be cut.
    pub async fn wait(
        &mut self,
        pods: usize,
        now: Instant,
        more_are_coming: impl Future<Output = bool>,
    ) -> Option<Duration> {
        let mut open = self.0.take().unwrap_or(Open { pods, opened: now, grew: now, extended_to: now });
        if pods > open.pods {
            open.grew = now;
        }
        open.pods = pods;
        let lull = (SHORTEST_LULL + LULL_FOR_EACH_POD * pods.checked_sub(1)?.min(1000) as u32).min(LONGEST_LULL);
        let mut end = (open.grew + lull).min(open.opened + LONGEST_BATCH).max(open.extended_to);
        if end <= now {
            let latest = (open.grew + LONGEST_LULL_IN_BURST).min(open.opened + LONGEST_BURST);
            if pods < SMALLEST_BURST || latest <= now || !more_are_coming.await {
                return None;
            }
            end = latest.min(now + EXTENSION);
            open.extended_to = end;
        }
        self.0 = Some(open);
        Some(end - now)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// The millisecond at which the first batch closes, when pods come at these milliseconds, and more are
    /// announced until `announced_until`.
    fn closes_with(announced_until: u64, arrivals: impl Iterator<Item = u64> + Clone) -> u64 {
        let (mut batch, start) = (Batch::default(), Instant::now());
        let is_closed = |now: &u64| {
            let pods = arrivals.clone().take_while(|arrival| arrival <= now).count();
            let more_are_coming = async { *now < announced_until };
            batch.wait(pods, start + Duration::from_millis(*now), more_are_coming).now_or_never().unwrap().is_none()
        };
        (0..).step_by(5).find(is_closed).unwrap()
    }

    fn closes(arrivals: impl Iterator<Item = u64> + Clone) -> u64 {
        closes_with(0, arrivals)
    }

    #[test]
    fn an_announced_burst_is_waited_for_unless_it_stalls_or_never_ends() {
        assert_eq!(closes_with(25_000, (0..25_000).step_by(50)), 25_000);
        assert_eq!(closes_with(u64::MAX, (0..=1000).step_by(10)), 6000);
        assert_eq!(closes_with(u64::MAX, (0..).step_by(100)), 90_000);
        assert_eq!(closes_with(u64::MAX, [0].into_iter()), 100);
    }

    #[test]
    fn a_lone_pod_goes_soon_a_burst_stays_together_and_a_stream_is_cut() {
        assert_eq!(closes([0].into_iter()), 100);
        assert_eq!(closes([0, 500].into_iter()), 100);
        assert_eq!(closes((0..100).map(|pod| pod * 5).chain([1200])), 2200);
        assert_eq!(closes((0..).step_by(50)), 10_000);
    }
}
