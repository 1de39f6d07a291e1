//! Kubernetes Events, sent in the background so that no controller waits for one.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Client, Resource};
use parking_lot::Mutex;
use slipway_api::names::MANAGER;
use tokio::sync::mpsc;

/// Events beyond this many waiting are dropped.
const BACKLOG: usize = 256;
const MOST_REMEMBERED: usize = 20_000;
const LONGEST_NOTE: usize = 1024;

pub struct Events {
    outbox: mpsc::Sender<Box<(Event, ObjectReference)>>,
    said: Mutex<HashSet<u64>>,
    hasher: RandomState,
}

impl Events {
    pub fn new(client: &Client) -> Self {
        let (outbox, mut waiting) = mpsc::channel::<Box<(Event, ObjectReference)>>(BACKLOG);
        let client = client.clone();
        tokio::spawn(async move {
            while let Some(item) = waiting.recv().await {
                // A recorder that is kept would fold a new note into an earlier event of the same reason, and lose it.
                let recorder = Recorder::new(client.clone(), MANAGER.into());
                if let Err(error) = recorder.publish(&item.0, &item.1).await {
                    tracing::debug!("cannot record an event: {error}");
                }
            }
        });
        Self { outbox, said: Mutex::default(), hasher: RandomState::new() }
    }

    pub fn normal(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send(object.object_ref(&()), EventType::Normal, reason, note);
    }

    /// Says it once, however many passes find the same fault.
    pub fn warning(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send_once(object.object_ref(&()), EventType::Warning, reason, note);
    }

    /// The same, for what is no fault.
    pub fn notice(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: &str) {
        self.send_once(object.object_ref(&()), EventType::Normal, reason, note);
    }

    fn send_once(&self, about: ObjectReference, type_: EventType, reason: &str, note: &str) {
        let (mut said, digest) = (self.said.lock(), self.hasher.hash_one((&about.uid, reason, note)));
        if said.len() >= MOST_REMEMBERED {
            said.clear();
        }
        if !said.contains(&digest) && self.send(about, type_, reason, note) {
            said.insert(digest);
        }
    }

    fn send(&self, about: ObjectReference, type_: EventType, reason: &str, note: &str) -> bool {
        let note = Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned());
        let event = Event { type_, reason: reason.to_owned(), note, action: reason.to_owned(), secondary: None };
        self.outbox.try_send(Box::new((event, about))).is_ok()
    }
}
