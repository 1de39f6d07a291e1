//! Spaces calls out, since Prism Central answers excess not only with 429, but reportedly with lock-outs.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use tokio::time::{Instant, sleep_until};

const ALL: &str = "all operations";
/// Calls a second until Prism says otherwise: the lowest that any operation, and the smallest Prism, is known to have.
const OF_OPERATION: u32 = 2;
const OF_ALL: u32 = 30;
/// Calls arrive less evenly than they leave, and others use Prism too.
const MARGIN: f64 = 1.1;

#[derive(Default)]
pub struct Pace(Mutex<HashMap<&'static str, Lane>>);

struct Lane {
    gap: Duration,
    free_at: Instant,
}

impl Pace {
    pub async fn wait(&self, operation: &'static str) {
        for name in [operation, ALL] {
            let turn = self.with_lane(name, |lane| {
                let turn = lane.free_at.max(Instant::now());
                lane.free_at = turn + lane.gap;
                turn
            });
            sleep_until(turn).await;
        }
    }

    pub fn learn(&self, operation: &'static str, headers: &HeaderMap) {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u32>().ok().filter(|number| *number > 0);
        let period = number("x-api-ratelimit-refresh-period-seconds").unwrap_or(1).min(60);
        for (name, header, period) in [(operation, "x-api-ratelimit-limit", period), (ALL, "x-ratelimit-limit", 1)] {
            number(header).inspect(|calls| self.with_lane(name, |lane| lane.gap = gap(*calls, period)));
        }
    }

    fn with_lane<T>(&self, name: &'static str, change: impl FnOnce(&mut Lane) -> T) -> T {
        let usual = || Lane { gap: gap(if name == ALL { OF_ALL } else { OF_OPERATION }, 1), free_at: Instant::now() };
        change(self.0.lock().entry(name).or_insert_with(usual))
    }
}

fn gap(calls: u32, seconds: u32) -> Duration {
    Duration::from_secs(seconds.into()).mul_f64(MARGIN) / calls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_operation_keeps_to_the_rate_that_prism_states() {
        let pace = Pace::default();
        let seconds_for = async |operation, calls| {
            let began = Instant::now();
            for _ in 0..calls {
                pace.wait(operation).await;
            }
            began.elapsed().as_secs()
        };
        assert_eq!(seconds_for("list", 21).await, 11);
        pace.learn("get", &HeaderMap::from_iter([("x-api-ratelimit-limit".parse().unwrap(), 10.into())]));
        assert_eq!(seconds_for("get", 101).await, 11);
        pace.learn("get", &HeaderMap::from_iter([("x-api-ratelimit-limit".parse().unwrap(), 1000.into())]));
        assert_eq!(seconds_for("get", 301).await, 11);
    }
}
