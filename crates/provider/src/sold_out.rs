//! Offerings that a launch has found sold out. They are avoided for a while, and then tried again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slipway_api::machine::MachineSpec;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

const MEMORY: Duration = Duration::from_secs(3 * 60);

/// Instance type, zone and capacity type.
pub type OfferingKey = (String, String, String);

/// The error of a launch for which the provider has no capacity at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the offering is sold out")]
pub enum SoldOut {
    ForAll,
    /// The cause may lie in what that cluster has chosen, such as a subnet that is full.
    ForOneCluster,
}

#[derive(Default)]
pub(crate) struct Shortages {
    /// By provider, and by the cluster that found them or `None` for all clusters.
    lists: Mutex<BTreeMap<(String, Option<String>), List>>,
    empty: Arc<BTreeSet<OfferingKey>>,
    recorded: watch::Sender<()>,
}

#[derive(Default)]
struct List {
    until: BTreeMap<OfferingKey, Instant>,
    shared: Arc<BTreeSet<OfferingKey>>,
}

impl List {
    /// Follows an addition or an expiry.
    fn share(&mut self) {
        if self.until.len() != self.shared.len() {
            self.shared = Arc::new(self.until.keys().cloned().collect());
        }
    }
}

impl Shortages {
    pub fn record(&self, machine: &MachineSpec, extent: SoldOut) {
        let offering = (machine.instance_type.clone(), machine.zone.clone(), machine.capacity_type.clone());
        let mut lists = self.lists.lock();
        for finder in [Some(machine.cluster_id.clone())].into_iter().chain((extent == SoldOut::ForAll).then_some(None))
        {
            let list = lists.entry((machine.provider.clone(), finder)).or_default();
            list.until.insert(offering.clone(), Instant::now() + MEMORY);
            list.share();
        }
        self.recorded.send_replace(());
    }

    pub fn of(&self, provider: &str, finder: Option<&str>) -> Arc<BTreeSet<OfferingKey>> {
        self.expire();
        let key = (provider.to_owned(), finder.map(str::to_owned));
        self.lists.lock().get(&key).map_or(&self.empty, |list| &list.shared).clone()
    }

    /// Calls `changed` after each addition and expiry. Runs until it is dropped.
    pub async fn on_change(&self, changed: impl Fn()) {
        let mut recorded = self.recorded.subscribe();
        loop {
            match self.expire() {
                Some(next) => drop(timeout_at(next, recorded.changed()).await),
                None => drop(recorded.changed().await),
            }
            changed();
        }
    }

    /// Forgets what is due, and says when the next one is.
    fn expire(&self) -> Option<Instant> {
        let (mut lists, now) = (self.lists.lock(), Instant::now());
        lists.retain(|_, list| {
            list.until.retain(|_, until| *until > now);
            list.share();
            !list.until.is_empty()
        });
        lists.values().flat_map(|list| list.until.values()).min().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_shortage_is_announced_shared_and_forgotten() {
        let (shortages, start, announced) = (Shortages::default(), Instant::now(), Mutex::new(Vec::new()));
        let machine = MachineSpec { provider: "cloud".into(), cluster_id: "a".into(), ..MachineSpec::default() };
        let script = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            shortages.record(&machine, SoldOut::ForAll);
            let first = shortages.of("cloud", None);
            let sizes = [("cloud", Some("a")), ("cloud", Some("b")), ("other", None)]
                .map(|(provider, finder)| shortages.of(provider, finder).len());
            assert_eq!((first.len(), sizes), (1, [1, 0, 0]));
            tokio::time::sleep(MEMORY / 2).await;
            assert!(Arc::ptr_eq(&first, &shortages.of("cloud", None)));
            tokio::time::sleep(MEMORY).await;
            assert!(shortages.of("cloud", None).is_empty());
            shortages.record(&machine, SoldOut::ForOneCluster);
            assert_eq!([None, Some("a")].map(|finder| shortages.of("cloud", finder).len()), [0, 1]);
        };
        tokio::select! {
            () = shortages.on_change(|| announced.lock().push(start.elapsed().as_secs())) => {}
            () = script => {}
        }
        assert_eq!(*announced.lock(), [1, 181]);
    }
}
