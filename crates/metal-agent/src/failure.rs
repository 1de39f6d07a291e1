//! Why a job ends early, and how it is told to.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use slipway_metal_protocol::Fault;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

/// A [`Failure`] with that [`Fault`] and a formatted message.
macro_rules! failure {
    ($fault:ident, $($message:tt)+) => {
        $crate::Failure { fault: slipway_metal_protocol::Fault::$fault, message: format!($($message)+) }
    };
}

/// Returns such a failure unless the condition holds.
macro_rules! require {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err(failure!($($failure)+).into());
        }
    };
}

impl Failure {
    /// A failure keeps its fault on its way through a decoder. Any other error is the decoder's, about the image.
    pub(crate) fn of_reading(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| failure!(BadImage, "the image cannot be unpacked: {error}"))
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}

/// What a job shares with whoever started it.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    is_stopped: AtomicBool,
}

impl Progress {
    pub fn done_bytes(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub(crate) fn expect(&self, more_bytes: Option<u64>) {
        self.total.store(more_bytes.map_or(0, |more| self.done_bytes().saturating_add(more)), Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    /// Fails once the job is stopped. A stopped job is forgotten, so its fault is never reported.
    pub(crate) fn check(&self) -> Result<()> {
        require!(!self.is_stopped.load(Relaxed), DiskFailed, "the job was stopped");
        Ok(())
    }
}
