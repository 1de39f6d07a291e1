//! Keeps an etcd below its capacity, whatever one tenant writes and rewrites.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use slipway_operator::{Key, Next, Reconcile};

use super::etcd::{Member, Status};
use super::{DataStores, Settings};

const PERIOD: Duration = Duration::from_secs(2);
/// As long as an API server would keep it.
const HISTORY: Duration = Duration::from_mins(5);
/// Between defragmentations that nothing presses for.
const REST: Duration = Duration::from_hours(1);

pub struct Upkeep {
    stores: Arc<DataStores>,
    tended: Mutex<HashMap<Key, Tended>>,
}

struct Tended {
    settings: Arc<Settings>,
    /// In the order of the endpoints.
    members: Vec<Option<Member>>,
    past: Past,
}

#[derive(Clone, Copy, Default)]
struct Past {
    /// The revision up to which the next routine compaction goes, and when it was the latest.
    mark: Option<(i64, Instant)>,
    /// The least that has been in use since the last compaction.
    least_in_use: u64,
    defragmented: Option<Instant>,
}

#[derive(Debug, PartialEq)]
enum Chore {
    Compact(i64),
    /// The member at this place.
    Defragment(usize),
    Disarm,
}

/// `members` has `None` for one that does not answer.
fn next_chore(members: &[Option<Status>], capacity: u64, past: &Past, now: Instant) -> Option<Chore> {
    let answering = || members.iter().flatten();
    let (fullest, step) = (answering().max_by_key(|member| member.in_use)?, capacity / 16);
    if fullest.in_use > capacity / 2 && fullest.in_use > past.least_in_use + step {
        return Some(Chore::Compact(fullest.revision));
    }
    let is_cramped = |member: &Status| member.size > capacity - 2 * step;
    let is_worth_it = |member: &Status| match member.size.saturating_sub(member.in_use) {
        free if is_cramped(member) => free > step,
        free => free > member.in_use.max(step / 2) && past.defragmented.is_none_or(|then| now > then + REST),
    };
    let candidates =
        members.iter().enumerate().filter_map(|(place, member)| Some((place, member.filter(is_worth_it)?)));
    // With one member away, holding up another would cost the quorum.
    if let Some((place, _)) = candidates.min_by_key(|(_, member)| member.is_leader)
        && (fullest.is_full || answering().count() == members.len())
    {
        return Some(Chore::Defragment(place));
    }
    if fullest.is_full && answering().all(|member| member.size < capacity - step) {
        return Some(Chore::Disarm);
    }
    past.mark.filter(|(_, then)| now > *then + HISTORY).map(|(revision, _)| Chore::Compact(revision))
}

impl Upkeep {
    pub fn of(stores: Arc<DataStores>) -> Self {
        Self { stores, tended: Mutex::default() }
    }
}

impl Tended {
    async fn look(&mut self) -> Vec<Option<Status>> {
        let settings = &self.settings;
        let looks = self.members.iter_mut().zip(settings.endpoints.chunks(1)).map(async |(member, endpoint)| {
            if member.is_none() {
                *member = Member::any_of(endpoint, settings).await.ok();
            }
            let status = member.as_ref()?.status().await.ok();
            member.take_if(|_| status.is_none());
            status
        });
        join_all(Vec::from_iter(looks)).await
    }

    /// Does chores until there are none. Each member is defragmented once at most.
    async fn tend(&mut self, capacity: u64) -> Result<()> {
        let mut defragmented = Vec::new();
        for _ in 0..self.members.len() + 3 {
            let (seen, now) = (self.look().await, Instant::now());
            let Some(fullest) = seen.iter().flatten().max_by_key(|member| member.in_use) else { break };
            self.past.least_in_use = self.past.least_in_use.min(fullest.in_use);
            self.past.mark.get_or_insert((fullest.revision, now));
            let Some(chore) = next_chore(&seen, capacity, &self.past, now) else { break };
            let place = if let Chore::Defragment(place) = chore { place } else { 0 };
            let Some(member) = self.members[place..].iter().flatten().next() else { break };
            match chore {
                Chore::Compact(revision) => {
                    member.compact(revision).await?;
                    (self.past.mark, self.past.least_in_use) = (None, fullest.in_use);
                }
                Chore::Defragment(place) if defragmented.contains(&place) => break,
                Chore::Defragment(place) => {
                    tracing::info!(
                        "defragmenting {} of DataStore {}",
                        self.settings.endpoints[place],
                        self.settings.name
                    );
                    member.defragment().await?;
                    defragmented.push(place);
                }
                Chore::Disarm => {
                    tracing::warn!("DataStore {} was full, and has room again", self.settings.name);
                    member.disarm().await?;
                }
            }
        }
        if !defragmented.is_empty() {
            self.past.defragmented = Some(Instant::now());
        }
        Ok(())
    }
}

#[async_trait]
impl Reconcile for Upkeep {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let earlier = self.tended.lock().remove(key);
        let Some(capacity) = self.stores.objects.get(key).and_then(|store| store.spec.capacity) else {
            return Ok(Next::OnChange);
        };
        let Some(settings) = self.stores.ready(key) else { return Ok(Next::After(PERIOD)) };
        let mut tended = earlier.filter(|earlier| earlier.settings == settings).unwrap_or_else(|| Tended {
            members: vec![None; settings.endpoints.len()],
            settings,
            past: Past::default(),
        });
        let outcome = tended.tend(capacity.0).await;
        self.tended.lock().insert(key.clone(), tended);
        outcome.map(|()| Next::After(PERIOD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: u64 = 1600;

    fn member(size: u64, in_use: u64) -> Option<Status> {
        Some(Status { revision: 7, size, in_use, ..Status::default() })
    }

    #[test]
    fn history_goes_after_five_minutes_or_when_it_fills_half_of_the_space() {
        let now = Instant::now();
        let past = Past { mark: Some((3, now)), least_in_use: 800, ..Past::default() };
        let chore = |in_use, later| next_chore(&[member(in_use, in_use)], CAPACITY, &past, now + later);
        assert_eq!(chore(100, HISTORY / 2), None);
        assert_eq!(chore(100, HISTORY * 2), Some(Chore::Compact(3)));
        assert_eq!(chore(850, Duration::ZERO), None, "the last compaction has left about as much");
        assert_eq!(chore(950, Duration::ZERO), Some(Chore::Compact(7)));
    }

    #[test]
    fn followers_are_defragmented_first_seldom_and_only_while_all_answer() {
        let (now, loose) = (Instant::now(), member(500, 100));
        let leader = loose.map(|status| Status { is_leader: true, ..status });
        let chore =
            |members: &[_], defragmented| next_chore(members, CAPACITY, &Past { defragmented, ..Past::default() }, now);
        assert_eq!(chore(&[leader, member(100, 100), loose], None), Some(Chore::Defragment(2)));
        assert_eq!(chore(&[leader, member(100, 100)], None), Some(Chore::Defragment(0)));
        assert_eq!(chore(&[leader, None, loose], None), None);
        assert_eq!(chore(&[member(500, 300), member(40, 1)], None), None);
        assert_eq!(chore(&[loose], Some(now)), None);
        assert_eq!(chore(&[member(1500, 100)], Some(now)), Some(Chore::Defragment(0)));
    }

    #[test]
    fn a_full_etcd_takes_writes_again_only_once_it_has_room() {
        let chore = |size, in_use, least_in_use| {
            let full = member(size, in_use).map(|status| Status { is_full: true, ..status });
            next_chore(&[full, None], CAPACITY, &Past { least_in_use, ..Past::default() }, Instant::now())
        };
        assert_eq!(chore(1600, 1600, 0), Some(Chore::Compact(7)));
        assert_eq!(chore(1600, 1590, 1590), None);
        assert_eq!(chore(1600, 900, 900), Some(Chore::Defragment(0)));
        assert_eq!(chore(900, 900, 900), Some(Chore::Disarm));
    }
}
