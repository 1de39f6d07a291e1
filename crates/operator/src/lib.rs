//! Controller plumbing: clients, caches that can read their own writes, loops and events.
//!
//! Controllers are level-triggered. A change only wakes one; it then looks at the caches and repairs what it sees.

pub mod awake;
mod cache;
mod client;
mod election;
mod events;
mod heavy;
mod index;
mod keeper;
mod key;
pub mod metrics;
mod passes;
mod queue;
mod repeating;
mod tenant;
mod writes;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::{Duration, Instant};

pub use cache::{Cache, Kind, Selection, Subscription};
pub use client::{Credentials, Dial, client};
pub use election::Election;
pub use events::Events;
pub use keeper::Keeper;
pub use key::Key;
pub use passes::{Pass, Wake, run_passes};
pub use queue::{Queue, Reconcile};
pub use repeating::{OUTDATED_CALL, repeating};
pub use tenant::Tenant;
pub use writes::difference;

/// When a controller wants to run again, if nothing changes before then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    After(Duration),
    OnChange,
}

/// The time that one pass or reconcile may take.
const DEADLINE: Duration = Duration::from_secs(120);

/// Runs one step of a controller within the deadline, so that neither a hang nor a panic ends the controller.
async fn guarded(name: &str, step: impl Future<Output = anyhow::Result<Next>>) -> anyhow::Result<Next> {
    let (began, step) = (Instant::now(), futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(step)));
    let outcome = match tokio::time::timeout(DEADLINE, step).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(anyhow::anyhow!("the controller panicked")),
        Err(_) => Err(anyhow::anyhow!("no result after {DEADLINE:?}")),
    };
    metrics::count_step(name, began.elapsed(), outcome.as_ref().is_err_and(|error| !is_lost_race(error)));
    outcome
}

/// For noticing a change. It differs between builds.
pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The wait after the `failures`th failure in a row.
fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(20) * (1 << failures.min(10))).min(Duration::from_secs(15))
}

/// That is routine, and the retry sees the winner's write.
fn is_lost_race(error: &anyhow::Error) -> bool {
    matches!(status_code(error), Some(404 | 409))
}

fn report(name: &str, error: &anyhow::Error) {
    if is_lost_race(error) {
        tracing::debug!("{name}: {}", describe(error));
    } else {
        tracing::warn!("{name}: {}", describe(error));
    }
}

/// The HTTP status with which an API server refused, if that is what happened.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    })
}

/// An error and its causes on one line, with an API server's refusal as just its message.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(status.message.clone());
            break;
        }
        let text = cause.to_string();
        if parts.last().is_none_or(|last| !last.contains(&text)) {
            parts.push(text);
        }
    }
    parts.join(": ")
}
