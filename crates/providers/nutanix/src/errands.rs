//! Slow work for Machines, done in the background, and repeated after a pause if it fails.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::ResourceExt;
use parking_lot::Mutex;
use slipway_api::Machine;
use slipway_operator::{Key, Queue};
use slipway_provider::Underway;
use tokio_util::task::AbortOnDropHandle;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// By the Machine's name.
pub struct Errands<T>(Mutex<HashMap<String, Errand<T>>>);

struct Errand<T> {
    failures: u32,
    stage: Stage<T>,
}

enum Stage<T> {
    Started { task: AbortOnDropHandle<()>, outcome: Arc<Mutex<Option<Result<T>>>> },
    PausedUntil(Instant),
}

impl<T> Default for Errands<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + 'static> Errands<T> {
    /// `work` is told how often it has failed before. The Machine is poked when it ends.
    pub fn start<F>(&self, machine: &Machine, queue: Option<&Queue>, work: impl FnOnce(u32) -> F)
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (mut all, name) = (self.0.lock(), machine.name_any());
        let (failures, outcome) = (all.get(&name).map_or(0, |earlier| earlier.failures), Arc::new(Mutex::new(None)));
        let (work, slot, key, queue) = (work(failures), outcome.clone(), Key::of(machine), queue.cloned());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let result = work.await;
            *slot.lock() = Some(result);
            queue.inspect(|queue| queue.poke(key));
        }));
        all.insert(name, Errand { failures, stage: Stage::Started { task, outcome } });
    }

    /// Gives an outcome once, and otherwise [`Underway`]. `None` when it is time to start.
    pub fn outcome(&self, name: &str) -> Option<Result<T>> {
        let mut all = self.0.lock();
        let errand = all.get_mut(name)?;
        let (is_over, outcome) = match &errand.stage {
            Stage::PausedUntil(end) => (*end <= Instant::now(), None),
            Stage::Started { task, outcome } => (task.is_finished(), outcome.lock().take()),
        };
        match &outcome {
            None => return (!is_over).then(|| Err(Underway.into())),
            Some(Ok(_)) => drop(all.remove(name)),
            Some(Err(_)) => {
                let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << errand.failures.min(8)));
                *errand = Errand { failures: errand.failures + 1, stage: Stage::PausedUntil(Instant::now() + pause) };
            }
        }
        outcome
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.0.lock().get(name).is_some_and(|errand| match &errand.stage {
            Stage::Started { task, outcome } => !task.is_finished() && outcome.lock().is_none(),
            Stage::PausedUntil(_) => false,
        })
    }

    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.0.lock().retain(|name, _| is_wanted(name));
    }
}
