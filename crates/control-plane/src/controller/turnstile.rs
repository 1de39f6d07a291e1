//! Lets only a few control planes wake at one time, in the order in which they have asked.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use slipway_operator::{Key, Queue};
use tokio::time::Instant;

/// One that takes longer is not starting but broken, and holds nobody up.
const LONGEST_TURN: Duration = Duration::from_secs(30);

pub struct Turnstile {
    at_once: usize,
    /// In which the next in line is poked.
    queue: Queue,
    /// Each with when its turn began.
    line: Mutex<VecDeque<(Key, Option<Instant>)>>,
}

impl Turnstile {
    pub fn new(at_once: usize, queue: Queue) -> Self {
        Self { at_once, queue, line: Mutex::default() }
    }

    /// Otherwise it keeps its place in line.
    pub fn admits(&self, key: &Key) -> bool {
        let line = &mut *self.line.lock();
        if line.iter().all(|(own, _)| own != key) {
            line.push_back((key.clone(), None));
        }
        self.advance(line);
        line.iter().any(|(own, began)| own == key && began.is_some())
    }

    pub fn leave(&self, key: &Key) {
        let line = &mut *self.line.lock();
        line.retain(|(own, _)| own != key);
        self.advance(line);
    }

    fn advance(&self, line: &mut VecDeque<(Key, Option<Instant>)>) {
        let in_time = line.iter_mut().filter(|(_, began)| began.is_none_or(|began| began.elapsed() < LONGEST_TURN));
        for (key, began) in in_time.take(self.at_once).filter(|(_, began)| began.is_none()) {
            *began = Some(Instant::now());
            self.queue.poke(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_come_in_order_and_a_broken_control_plane_holds_nobody_up() {
        let turnstile = Turnstile::new(2, Queue::default());
        let admitted =
            |names: &str| String::from_iter(names.split(' ').filter(|name| turnstile.admits(&Key::global(name))));
        assert_eq!(admitted("a b c d e"), "ab");
        turnstile.leave(&Key::global("b"));
        assert_eq!(admitted("e d c a"), "ca");
        tokio::time::advance(LONGEST_TURN).await;
        assert_eq!(admitted("f e d c a"), "edca");
    }
}
