//! Gathers requests that are alike, so that one call serves many.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// A group is closed once nothing has joined it for this long, times its size. So a lone request hardly waits, and a
/// flood is not cut up by its own hiccups.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(150);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LARGEST_GROUP: usize = 500;

pub struct Gatherer<K, T> {
    groups: Mutex<BTreeMap<K, Group<T>>>,
    joined: Notify,
}

struct Group<T> {
    members: Vec<T>,
    first: Instant,
    last: Instant,
}

impl<T> Group<T> {
    fn due(&self) -> Instant {
        match self.members.len() {
            LARGEST_GROUP.. => self.first,
            size => (self.last + LONGEST_PAUSE.min(PAUSE_FOR_EACH * size as u32)).min(self.first + LONGEST_WAIT),
        }
    }
}

impl<K, T> Default for Gatherer<K, T> {
    fn default() -> Self {
        Self { groups: Mutex::default(), joined: Notify::new() }
    }
}

impl<K: Ord + Clone, T> Gatherer<K, T> {
    pub fn add(&self, key: K, member: T) {
        let (mut groups, now) = (self.groups.lock(), Instant::now());
        let group = groups.entry(key).or_insert(Group { members: Vec::new(), first: now, last: now });
        group.members.push(member);
        group.last = now;
        self.joined.notify_one();
    }

    /// Waits for a group to close. Nothing is lost if this is dropped.
    pub async fn next(&self) -> Vec<T> {
        loop {
            match self.take_due() {
                Ok(members) => return members,
                Err(Some(due)) => drop(timeout_at(due, self.joined.notified()).await),
                Err(None) => self.joined.notified().await,
            }
        }
    }

    /// Or says when one will be.
    fn take_due(&self) -> Result<Vec<T>, Option<Instant>> {
        let mut groups = self.groups.lock();
        let (key, group) = groups.iter_mut().min_by_key(|(_, group)| group.due()).ok_or(None)?;
        if group.due() > Instant::now() {
            return Err(Some(group.due()));
        }
        let taken = group.members.drain(..group.members.len().min(LARGEST_GROUP)).collect();
        if let Some(emptied) = group.members.is_empty().then(|| key.clone()) {
            groups.remove(&emptied);
        }
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_waits_little_and_a_flood_is_cut_by_kind_size_and_age() {
        let (gatherer, start) = (Gatherer::default(), Instant::now());
        gatherer.add("lone", 0);
        (0..600).for_each(|member| gatherer.add("flood", member));
        let trickle = async {
            for member in 0..150 {
                gatherer.add("trickle", member);
                sleep(Duration::from_millis(101)).await;
            }
        };
        let mut seen = Vec::new();
        let take = async {
            for _ in 0..5 {
                seen.push((gatherer.next().await.len(), start.elapsed().as_millis() / 50 * 50));
            }
        };
        tokio::join!(trickle, take);
        assert_eq!(seen, [(500, 0), (1, 150), (100, 2000), (100, 10_000), (50, 17_000)]);
    }
}
