//! The few pipes through which all bulk transfers are spliced. A connection has one only while bytes are in it.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

pub(crate) const CAPACITY: usize = 256 << 10;
/// Slow readers can hold no more descriptors than these take. Further connections copy.
const MOST: usize = 64;
const MOST_SPARE: usize = 8;

static SPARE: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());
static OPEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Pipe {
    pub exit: OwnedFd,
    pub entry: OwnedFd,
}

impl Pipe {
    pub fn take() -> Option<Self> {
        let spare = SPARE.lock().pop();
        if spare.is_some() || OPEN.load(Ordering::Relaxed) >= MOST {
            return spare;
        }
        let (exit, entry) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // One of the usual size works too.
        let _ = fcntl_setpipe_size(&entry, CAPACITY);
        OPEN.fetch_add(1, Ordering::Relaxed);
        Some(Self { exit, entry })
    }

    /// It must be empty, or its bytes would reach another connection. Any other is just dropped.
    pub fn give_back(self) {
        let mut spare = SPARE.lock();
        if spare.len() < MOST_SPARE {
            spare.push(self);
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}
