//! Kubernetes Events, sent in the background so that no controller waits for one.
//!
//! They go to the core API, the only one that a cloud controller's usual role may write.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use slipway_api::names::MANAGER;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// Events beyond this many waiting are dropped.
const BACKLOG: usize = 256;
const MOST_REMEMBERED: usize = 20_000;
/// As long as Kubernetes keeps an Event. If a full memory were cleared at once, so many faults would be told without end.
const SHORTEST_MEMORY: Duration = Duration::from_hours(1);
const LONGEST_NOTE: usize = 1024;

pub struct Events {
    outbox: mpsc::Sender<Box<Event>>,
    said: Mutex<Said>,
    hasher: RandomState,
}

struct Said {
    /// The hashes of the object, and of what was said of it.
    digests: BTreeSet<(u64, u64)>,
    since: Instant,
}

impl Default for Said {
    fn default() -> Self {
        Self { digests: BTreeSet::new(), since: Instant::now() }
    }
}

impl Events {
    pub fn new(client: &Client) -> Self {
        let (outbox, mut waiting) = mpsc::channel::<Box<Event>>(BACKLOG);
        let client = client.clone();
        tokio::spawn(async move {
            while let Some(event) = waiting.recv().await {
                let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
                if let Err(error) =
                    Api::namespaced(client.clone(), namespace).create(&PostParams::default(), &*event).await
                {
                    tracing::debug!("cannot record an event: {error}");
                }
            }
        });
        Self { outbox, said: Mutex::default(), hasher: RandomState::new() }
    }

    pub fn normal(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send(object.object_ref(&()), "Normal", reason, note);
    }

    /// For a caller that knows that the fault is new.
    pub fn fault(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send(object.object_ref(&()), "Warning", reason, note);
    }

    /// Says it once, however many passes find the same fault.
    pub fn warning(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send_once(object.object_ref(&()), "Warning", reason, note);
    }

    /// The same, for what is no fault.
    pub fn notice(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send_once(object.object_ref(&()), "Normal", reason, note);
    }

    /// Says what outdates the object's warnings, so that a fault that comes back is told again.
    pub fn turn(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        let about = self.hasher.hash_one(&object.meta().uid);
        self.said.lock().digests.extract_if((about, 0)..=(about, u64::MAX), |_| true).for_each(drop);
        self.normal(object, reason, note);
    }

    fn send_once(&self, about: ObjectReference, type_: &str, reason: &str, note: &str) {
        let (mut said, digest) =
            (self.said.lock(), (self.hasher.hash_one(&about.uid), self.hasher.hash_one((reason, note))));
        if said.digests.len() >= MOST_REMEMBERED {
            if said.since.elapsed() < SHORTEST_MEMORY {
                return;
            }
            *said = Said::default();
        }
        if !said.digests.contains(&digest) && self.send(about, type_, reason, note) {
            said.digests.insert(digest);
        }
    }

    fn send(&self, about: ObjectReference, type_: &str, reason: &str, note: &str) -> bool {
        let (now, kind) = (Timestamp::now(), about.kind.as_deref().unwrap_or_default().to_lowercase());
        let event = Event {
            metadata: ObjectMeta { name: Some(format!("{kind}.{:x}", now.as_nanosecond())), ..ObjectMeta::default() },
            involved_object: about,
            type_: Some(type_.to_owned()),
            reason: Some(reason.to_owned()),
            action: Some(reason.to_owned()),
            message: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
            source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
            reporting_component: Some(MANAGER.to_owned()),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Event::default()
        };
        self.outbox.try_send(Box::new(event)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn a_warning_is_repeated_only_after_a_turn_of_its_own_object() {
        let (outbox, mut sent) = mpsc::channel(BACKLOG);
        let events = Events { outbox, said: Mutex::default(), hasher: RandomState::new() };
        let pods = ["a", "b"].map(|uid| Pod {
            metadata: ObjectMeta { uid: Some(uid.into()), ..ObjectMeta::default() },
            ..Pod::default()
        });
        let warn = || pods.iter().for_each(|pod| events.warning(pod, "Stuck", ""));
        warn();
        warn();
        events.turn(&pods[0], "Helped", "");
        warn();
        let told = std::iter::from_fn(|| sent.try_recv().ok());
        let told = Vec::from_iter(told.map(|event| event.involved_object.uid.unwrap() + &event.reason.unwrap()));
        assert_eq!(told, ["aStuck", "bStuck", "aHelped", "aStuck"]);
    }

    #[tokio::test(start_paused = true)]
    async fn more_faults_than_are_remembered_are_not_told_again_within_the_hour() {
        let (outbox, mut sent) = mpsc::channel(BACKLOG);
        let events = Events { outbox, said: Mutex::default(), hasher: RandomState::new() };
        let mut is_told = |fault: &usize| {
            events.warning(&Pod::default(), "Stuck", &fault.to_string());
            sent.try_recv().is_ok()
        };
        assert_eq!((0..=MOST_REMEMBERED).filter(&mut is_told).count(), MOST_REMEMBERED);
        assert_eq!((0..=MOST_REMEMBERED).filter(&mut is_told).count(), 0);
        tokio::time::advance(SHORTEST_MEMORY).await;
        assert!(is_told(&MOST_REMEMBERED));
    }
}
