//! Work for a Cluster that may take longer than a reconcile.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use futures::FutureExt;
use parking_lot::Mutex;
use slipway_operator::Key;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

/// At most one for each Cluster.
pub struct Chores<T>(Mutex<HashMap<Key, Chore<T>>>);

struct Chore<T> {
    name: String,
    task: AbortOnDropHandle<Result<T>>,
}

impl<T> Default for Chores<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Chores<T> {
    /// Starts the chore of this name, or gives its outcome once.
    pub fn poll(&self, cluster: &Key, name: &str, start: impl FnOnce() -> JoinHandle<Result<T>>) -> Result<Option<T>> {
        let mut all = self.0.lock();
        let chore = match all.remove(cluster) {
            Some(own) if own.name == name && own.task.is_finished() => {
                let outcome = own.task.now_or_never().and_then(Result::ok);
                return outcome.unwrap_or_else(|| Err(anyhow!("the copy has panicked"))).map(Some);
            }
            // An earlier one ends first, so that two never write at once.
            Some(running) if !running.task.is_finished() => running,
            _ => Chore { name: name.to_owned(), task: AbortOnDropHandle::new(start()) },
        };
        all.insert(cluster.clone(), chore);
        Ok(None)
    }

    pub fn forget(&self, cluster: &Key) {
        self.0.lock().remove(cluster);
    }
}
