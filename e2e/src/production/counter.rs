//! A client that counts up in a ConfigMap without pause, and notices when a write that was acknowledged is gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::api_of;
use crate::api::Api;
use crate::{Kubectl, until};

const PATH: &str = "/api/v1/namespaces/default/configmaps/counter";

#[derive(Default)]
struct Shared {
    acknowledged: AtomicU64,
    longest_gap_ms: AtomicU64,
    is_over: AtomicBool,
}

pub struct Counter {
    shared: Arc<Shared>,
    writer: JoinHandle<()>,
}

impl Counter {
    pub fn start(cluster: &Kubectl) -> Self {
        cluster.run("create configmap counter --from-literal=count=0");
        let (api, shared) = (api_of(cluster), Arc::<Shared>::default());
        let own = shared.clone();
        Self { shared, writer: std::thread::spawn(move || count(&api, &own)) }
    }

    /// The longest time without an acknowledged write, from before `fault` until writes go on after it.
    #[track_caller]
    pub fn through(&self, fault: impl FnOnce()) -> Duration {
        self.goes_on();
        self.shared.longest_gap_ms.store(0, SeqCst);
        fault();
        self.goes_on();
        Duration::from_millis(self.shared.longest_gap_ms.load(SeqCst))
    }

    #[track_caller]
    fn goes_on(&self) {
        let look = || {
            assert!(!self.writer.is_finished(), "an acknowledged write has been lost");
            self.shared.acknowledged.load(SeqCst)
        };
        let before = look();
        until("the counter goes on", look, |now| *now > before + 100);
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
    }
}

/// Each write succeeds only on top of the one before.
fn count(api: &Api, shared: &Shared) {
    let (mut count, mut last) = (0, Instant::now());
    while !shared.is_over.load(SeqCst) {
        let step = |op: &str, value: u64| json!({"op": op, "path": "/data/count", "value": value.to_string()});
        if api.patch(PATH, &json!([step("test", count), step("replace", count + 1)])) {
            count += 1;
            shared
                .longest_gap_ms
                .fetch_max(std::mem::replace(&mut last, Instant::now()).elapsed().as_millis() as u64, SeqCst);
            shared.acknowledged.store(count, SeqCst);
        } else if let Some(stored) = api.get(PATH) {
            // A write whose answer was lost may have been made.
            let stored: u64 =
                serde_json::from_str::<Value>(&stored).unwrap()["data"]["count"].as_str().unwrap().parse().unwrap();
            assert!(stored >= count, "{count} was acknowledged, and {stored} is stored");
            count = stored;
        } else {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
