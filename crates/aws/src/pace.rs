//! Token buckets like those that AWS keeps for each action, so that calls wait here instead of being throttled there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::service::Service;

#[derive(Default)]
pub struct Pace(parking_lot::Mutex<HashMap<&'static str, Arc<Bucket>>>);

impl Pace {
    pub fn bucket(&self, service: Service, action: &'static str) -> Arc<Bucket> {
        self.0.lock().entry(action).or_insert_with(|| Bucket::new(limits(service, action)).into()).clone()
    }
}

/// The burst, and the refill per second. EC2's are its published defaults.
fn limits(service: Service, action: &str) -> (u32, u32) {
    match (service, action) {
        (Service::Ec2, "TerminateInstances") => (100, 5),
        (Service::Ec2, _) if action.starts_with("Describe") => (100, 20),
        (Service::Ec2, _) => (50, 5),
        (Service::Sqs, _) => (300, 100),
        (Service::Pricing, _) => (10, 5),
        _ => (40, 10),
    }
}

pub struct Bucket {
    /// Held by the call whose turn it is. Turns go in order, and a call that is dropped uses no token.
    turn: tokio::sync::Mutex<()>,
    /// When the bucket will be full again, which says how many tokens it lacks.
    full_at: parking_lot::Mutex<Instant>,
    per_token: Duration,
    per_burst: Duration,
}

impl Bucket {
    fn new((burst, refill): (u32, u32)) -> Self {
        let per_token = Duration::from_secs(1) / refill;
        Self { turn: Default::default(), full_at: Instant::now().into(), per_token, per_burst: per_token * burst }
    }

    pub async fn take(&self) {
        let _turn = self.turn.lock().await;
        let lacking = self.full_at.lock().saturating_duration_since(Instant::now());
        if let Some(wait) = (lacking + self.per_token).checked_sub(self.per_burst) {
            tokio::time::sleep(wait).await;
        }
        let mut full_at = self.full_at.lock();
        *full_at = Instant::now().max(*full_at) + self.per_token;
    }

    /// AWS's bucket is empty, since others use the account too.
    pub fn drain(&self) {
        *self.full_at.lock() = Instant::now() + self.per_burst;
    }
}

/// How long to wait after so many failures in a row.
pub fn back_off(failures: u32) -> Duration {
    let longest = Duration::from_millis(100 << failures.min(8)).min(Duration::from_secs(20));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_refill_rate() {
        let bucket = Pace::default().bucket(Service::Ec2, "CreateFleet");
        let seconds_for = async |calls| {
            let began = Instant::now();
            futures::future::join_all((0..calls).map(|_| bucket.take())).await;
            began.elapsed().as_secs()
        };
        assert_eq!([seconds_for(50).await, seconds_for(450).await], [0, 90]);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(seconds_for(55).await, 1);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        bucket.drain();
        assert_eq!(seconds_for(10).await, 2);
    }
}
