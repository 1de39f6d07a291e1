//! What a listener tells of its clients.

use std::sync::Arc;
use std::time::Duration;

/// A client that waits rings again and again, since its cluster may be put back to sleep meanwhile.
pub(crate) const RING_PERIOD: Duration = Duration::from_millis(250);

/// Every method must be quick.
pub trait Doorbell: Send + Sync {
    fn arrive(&self);

    fn leave(&self);

    /// Asks for a wake, if one is needed.
    fn ring(&self);

    /// Whether a client that finds nobody should ring and wait.
    fn is_worth_waiting(&self) -> bool;
}

/// A client, from its arrival until this is dropped.
pub struct Visit(Arc<dyn Doorbell>);

impl Visit {
    pub fn begin(doorbell: Arc<dyn Doorbell>) -> Self {
        doorbell.arrive();
        Self(doorbell)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.leave();
    }
}
