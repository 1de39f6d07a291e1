//! The loop of a controller that looks at a whole cluster at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::heavy::Weight;
use crate::{Cache, Kind, Next, Subscription};

/// Changes that come closer together than this are seen by one pass.
const SHORTEST_REST: Duration = Duration::from_millis(10);
/// After a failure or a heavy pass, not even a change brings the next one sooner than is due, up to this long.
const LONGEST_FORCED_REST: Duration = Duration::from_secs(1);

#[async_trait]
pub trait Pass: Send {
    async fn pass(&mut self) -> Result<Next>;
}

/// The changes that cause a pass.
#[derive(Default)]
pub struct Wake {
    signal: Arc<Notify>,
    subscriptions: Vec<Subscription>,
}

impl Wake {
    pub fn on<K: Kind>(self, cache: &Cache<K>) -> Self {
        self.on_some(cache, |_| true)
    }

    pub fn on_some<K: Kind>(mut self, cache: &Cache<K>, matters: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        let signal = self.signal.clone();
        self.subscriptions.push(cache.observe(move |object| {
            if matters(object) {
                signal.notify_one();
            }
        }));
        self
    }

    /// Causes a pass when called.
    pub fn trigger(&self) -> impl Fn() + Send + Sync + use<> {
        let signal = self.signal.clone();
        move || signal.notify_one()
    }
}

/// Runs until it is dropped.
pub async fn run_passes(name: String, wake: Wake, mut controller: impl Pass) {
    let (mut failures, mut weight) = (0, Weight::default());
    loop {
        let (rest, next) = match weight.carry(crate::guarded(&name, controller.pass())).await {
            Ok(next) => {
                failures = 0;
                (weight.owed.clamp(SHORTEST_REST, LONGEST_FORCED_REST), next)
            }
            Err(error) => {
                crate::report(&name, &error);
                failures += 1;
                let wait = crate::backoff(failures);
                (wait.min(LONGEST_FORCED_REST), Next::After(wait))
            }
        };
        sleep(rest).await;
        match next {
            Next::After(wait) => drop(timeout(wait.saturating_sub(rest), wake.signal.notified()).await),
            Next::OnChange => wake.signal.notified().await,
        }
    }
}
