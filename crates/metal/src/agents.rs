//! What agents have lately said. They repeat it until they are answered, so none of it needs to outlive Slipway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slipway_metal_protocol::{JobReport, LONGEST_HOLD};
use tokio::sync::watch;

/// An idle agent that has been silent for longer is taken to be gone.
const PRESENCE: Duration = LONGEST_HOLD.saturating_add(Duration::from_secs(10));
const MEMORY: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Agents {
    /// By the digest of their keys.
    all: Mutex<HashMap<String, Agent>>,
    listening_since: Mutex<Option<Instant>>,
}

struct Agent {
    uuid: String,
    heard: Heard,
    nudge: Arc<watch::Sender<()>>,
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub at: Instant,
    pub job: Option<JobReport>,
    /// When that last changed.
    pub moved_at: Instant,
    /// Why its job could not be made.
    pub hindrance: Option<String>,
    /// The job that it was last sent, and how often.
    pub sent: (String, u32),
}

impl Agents {
    /// The receiver changes when there may be news for it.
    pub fn hear(&self, digest: &str, uuid: &str, job: Option<JobReport>) -> watch::Receiver<()> {
        let (mut all, at) = (self.all.lock(), Instant::now());
        if !all.contains_key(digest) {
            all.retain(|_, agent| agent.heard.at.elapsed() < MEMORY);
        }
        let heard = Heard { at, job: None, moved_at: at, hindrance: None, sent: Default::default() };
        let new = Agent { uuid: uuid.to_owned(), heard, nudge: Arc::default() };
        let agent = all.entry(digest.to_owned()).or_insert(new);
        if agent.heard.job != job {
            agent.heard.moved_at = at;
        }
        (agent.heard.at, agent.heard.job) = (at, job);
        agent.nudge.subscribe()
    }

    pub fn count_sending(&self, digest: &str, job: &str) {
        if let Some(Agent { heard: Heard { sent, .. }, .. }) = self.all.lock().get_mut(digest) {
            *sent = (job.to_owned(), if sent.0 == job { sent.1 + 1 } else { 1 });
        }
    }

    pub fn set_hindrance(&self, digest: &str, cause: Option<String>) {
        if let Some(agent) = self.all.lock().get_mut(digest) {
            agent.heard.hindrance = cause;
        }
    }

    pub fn forget(&self, digest: &str) {
        self.all.lock().remove(digest);
    }

    pub fn heard(&self, digest: &str) -> Option<Heard> {
        self.all.lock().get(digest).map(|agent| agent.heard.clone())
    }

    pub fn is_present(&self, digest: &str) -> bool {
        self.heard(digest).is_some_and(|heard| heard.at.elapsed() < PRESENCE)
    }

    pub fn nudge(&self, uuid: &str) {
        let all = self.all.lock();
        all.values().filter(|agent| agent.uuid.eq_ignore_ascii_case(uuid)).for_each(|one| one.nudge.send_replace(()));
    }

    pub fn set_listening(&self, is_listening: bool) {
        *self.listening_since.lock() = is_listening.then(Instant::now);
    }

    /// For how long agents have had a server to call. No longer silence is their fault.
    pub fn listening_for(&self) -> Option<Duration> {
        self.listening_since.lock().map(|since| since.elapsed())
    }
}
