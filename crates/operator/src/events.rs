//! Kubernetes Events, sent in the background so that no controller waits for one.
//!
//! They go to the core API, the only one that a cloud controller's usual role may write.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use slipway_api::names::MANAGER;
use tokio::sync::mpsc;

/// Events beyond this many waiting are dropped.
const BACKLOG: usize = 256;
const MOST_REMEMBERED: usize = 20_000;
const LONGEST_NOTE: usize = 1024;

pub struct Events {
    outbox: mpsc::Sender<Box<Event>>,
    /// The hashes of the object, and of what was said of it.
    said: Mutex<BTreeSet<(u64, u64)>>,
    hasher: RandomState,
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
        self.said.lock().extract_if((about, 0)..=(about, u64::MAX), |_| true).for_each(drop);
        self.normal(object, reason, note);
    }

    fn send_once(&self, about: ObjectReference, type_: &str, reason: &str, note: &str) {
        let (mut said, digest) =
            (self.said.lock(), (self.hasher.hash_one(&about.uid), self.hasher.hash_one((reason, note))));
        if said.len() >= MOST_REMEMBERED {
            said.clear();
        }
        if !said.contains(&digest) && self.send(about, type_, reason, note) {
            said.insert(digest);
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
}
