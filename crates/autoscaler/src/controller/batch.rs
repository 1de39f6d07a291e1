//! When to stop waiting for more pods. A lone pod waits briefly, and the more have come, the longer a lull may be.

use std::time::{Duration, Instant};

const SHORTEST_LULL: Duration = Duration::from_millis(100);
const LULL_FOR_EACH_POD: Duration = Duration::from_millis(25);
const LONGEST_LULL: Duration = Duration::from_secs(1);
const LONGEST_BATCH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Batch(Option<Open>);

struct Open {
    pods: usize,
    opened: Instant,
    grew: Instant,
}

impl Batch {
    /// How much longer to wait, given how many pods have not been planned for yet.
    pub fn wait(&mut self, pods: usize, now: Instant) -> Option<Duration> {
        let mut open = self.0.take().unwrap_or(Open { pods, opened: now, grew: now });
        if pods > open.pods {
            open.grew = now;
        }
        open.pods = pods;
        let lull = (SHORTEST_LULL + LULL_FOR_EACH_POD * pods.checked_sub(1)?.min(1000) as u32).min(LONGEST_LULL);
        let wait = (open.grew + lull)
            .min(open.opened + LONGEST_BATCH)
            .checked_duration_since(now)
            .filter(|wait| !wait.is_zero())?;
        self.0 = Some(open);
        Some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond at which the first batch closes, when pods come at these milliseconds.
    fn closes(arrivals: impl Iterator<Item = u64> + Clone) -> u64 {
        let (mut batch, start) = (Batch::default(), Instant::now());
        let is_closed = |now: &u64| {
            let pods = arrivals.clone().take_while(|arrival| arrival <= now).count();
            batch.wait(pods, start + Duration::from_millis(*now)).is_none()
        };
        (0..).step_by(5).find(is_closed).unwrap()
    }

    #[test]
    fn a_lone_pod_goes_soon_a_burst_stays_together_and_a_stream_is_cut() {
        assert_eq!(closes([0].into_iter()), 100);
        assert_eq!(closes([0, 500].into_iter()), 100);
        assert_eq!(closes((0..100).map(|pod| pod * 5).chain([1200])), 2200);
        assert_eq!(closes((0..).step_by(50)), 10_000);
    }
}
