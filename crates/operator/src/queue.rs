//! The loop of a controller that looks at one object at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::{Cache, Key, Kind, Next, Subscription};

#[async_trait]
pub trait Reconcile: Send + Sync + 'static {
    /// Never runs twice at once for one key. The object may be gone.
    async fn reconcile(&self, key: &Key) -> Result<Next>;
}

/// Keys that need looking at. Different keys run side by side, so that a slow one delays no other.
#[derive(Clone, Default)]
pub struct Queue(Arc<Inner>);

#[derive(Default)]
struct Inner {
    due: Mutex<BTreeSet<Key>>,
    signal: Notify,
    first_round_done: watch::Sender<bool>,
}

impl Queue {
    pub fn poke(&self, key: Key) {
        self.0.due.lock().insert(key);
        self.0.signal.notify_one();
    }

    /// Pokes the keys that `affected` gives for each object of a cache, now and whenever it changes.
    pub fn follow<K: Kind, Keys: IntoIterator<Item = Key>>(
        &self,
        cache: &Cache<K>,
        affected: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) -> Subscription {
        let queue = self.clone();
        let poke = Arc::new(move |object: &K| affected(object).into_iter().for_each(|key| queue.poke(key)));
        let on_change = poke.clone();
        let subscription = cache.observe(move |object| on_change(object));
        cache.list().iter().for_each(|object| poke(object));
        subscription
    }

    /// Waits until every key that was due when [`Self::run`] began has been looked at once.
    pub async fn first_round(&self) {
        let _ = self.0.first_round_done.subscribe().wait_for(|done| *done).await;
    }

    /// Runs until it is dropped.
    pub async fn run(&self, name: &str, controller: Arc<dyn Reconcile>) {
        self.run_at_most(usize::MAX, name, controller).await;
    }

    /// The same, with only so many keys at a time. For a controller that waits for nothing but the management API.
    pub async fn run_at_most(&self, most: usize, name: &str, controller: Arc<dyn Reconcile>) {
        let mut first_round = self.0.due.lock().clone();
        let (mut tasks, mut running) = (JoinSet::new(), BTreeSet::new());
        let mut timers = Timers::default();
        let (mut failures, mut pace) = (HashMap::<Key, u32>::new(), Pace::default());
        loop {
            if first_round.is_empty() {
                self.0.first_round_done.send_replace(true);
            }
            let now = Instant::now();
            while running.len() < most {
                let poked = || self.0.due.lock().extract_if(.., |key| !running.contains(key)).next();
                let Some(key) = timers.due(now).next().cloned().or_else(poked) else { break };
                timers.remove(&key);
                self.0.due.lock().remove(&key);
                if let Some(later) = pace.delay(&key, now) {
                    timers.insert(key, later);
                    continue;
                }
                running.insert(key.clone());
                let (controller, name) = (controller.clone(), name.to_owned());
                tasks.spawn(async move { (crate::guarded(&name, controller.reconcile(&key)).await, key) });
            }

            let next_timer = timers.next().filter(|_| running.len() < most);
            tokio::select! {
                () = self.0.signal.notified() => {}
                () = sleep_until(next_timer.unwrap_or(now)), if next_timer.is_some() => {}
                Some(Ok((outcome, key))) = tasks.join_next() => {
                    running.remove(&key);
                    first_round.remove(&key);
                    let earlier_failures = failures.remove(&key).unwrap_or(0);
                    let next = outcome.unwrap_or_else(|error| {
                        crate::report(&format!("{name} {key}"), &error);
                        failures.insert(key.clone(), earlier_failures + 1);
                        Next::After(crate::backoff(earlier_failures))
                    });
                    if let Next::After(wait) = next {
                        timers.insert(key, Instant::now() + wait);
                    }
                }
            }
        }
    }
}

/// At most one for each key, in order of time.
#[derive(Default)]
struct Timers {
    by_key: HashMap<Key, Instant>,
    by_time: BTreeSet<(Instant, Key)>,
}

impl Timers {
    fn insert(&mut self, key: Key, at: Instant) {
        self.remove(&key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key));
    }

    fn remove(&mut self, key: &Key) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    fn due(&self, now: Instant) -> impl Iterator<Item = &Key> {
        self.by_time.iter().take_while(move |(at, _)| *at <= now).map(|(_, key)| key)
    }

    fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }
}

/// Lets each key run in a burst, and then only a few times a second, so that no fault or tenant can make it spin.
#[derive(Default)]
struct Pace {
    /// When each key would have paid off its past runs.
    paid_off: HashMap<Key, Instant>,
}

impl Pace {
    const COST: Duration = Duration::from_millis(200);
    const CREDIT: Duration = Duration::from_secs(20);

    /// Counts a run, or says when the key may run instead.
    fn delay(&mut self, key: &Key, now: Instant) -> Option<Instant> {
        if self.paid_off.len() == self.paid_off.capacity() {
            self.paid_off.retain(|_, at| *at > now);
        }
        let paid_off = self.paid_off.entry(key.clone()).or_insert(now);
        if *paid_off > now + Self::CREDIT {
            return Some(*paid_off - Self::CREDIT);
        }
        *paid_off = now.max(*paid_off) + Self::COST;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Logs each start in milliseconds. `slow` takes 1 s, and `flaky` panics, then fails, then succeeds.
    struct Recorder(Instant, Mutex<Vec<String>>);

    #[async_trait]
    impl Reconcile for Recorder {
        async fn reconcile(&self, key: &Key) -> Result<Next> {
            let earlier = self.1.lock().iter().filter(|line| line.starts_with(&key.name)).count();
            self.1.lock().push(format!("{key}@{}", self.0.elapsed().as_millis()));
            match (key.name.as_str(), earlier) {
                ("slow", _) => tokio::time::sleep(Duration::from_secs(1)).await,
                ("flaky", 0) => panic!("on purpose"),
                ("flaky", 1) => anyhow::bail!("on purpose"),
                _ => {}
            }
            Ok(Next::OnChange)
        }
    }

    #[test]
    fn a_busy_key_is_slowed_after_a_burst_and_others_are_not() {
        let (mut pace, now, busy) = (Pace::default(), Instant::now(), Key::global("busy"));
        assert_eq!((0..200).filter(|_| pace.delay(&busy, now).is_none()).count(), 101);
        assert_eq!((pace.delay(&busy, now), pace.delay(&Key::global("quiet"), now)), (Some(now + Pace::COST), None));
        assert_eq!(pace.delay(&busy, now + Pace::COST), None);
    }

    #[tokio::test(start_paused = true)]
    async fn keys_run_side_by_side_but_each_only_once_at_a_time() {
        let (queue, recorder) = (Queue::default(), Arc::new(Recorder(Instant::now(), Mutex::default())));
        queue.poke(Key::global("slow"));
        let script = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            ["slow", "slow", "flaky"].into_iter().for_each(|name| queue.poke(Key::global(name)));
            queue.first_round().await;
            assert_eq!(recorder.0.elapsed(), Duration::from_secs(1));
            tokio::time::sleep(Duration::from_secs(60)).await;
        };
        tokio::select! {
            () = queue.run("test", recorder.clone()) => {}
            () = script => {}
        }
        assert_eq!(*recorder.1.lock(), ["slow@0", "flaky@100", "flaky@120", "flaky@160", "slow@1000"]);
    }
}
