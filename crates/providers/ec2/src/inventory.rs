//! What EC2 last said about this installation's instances, and about those that it has taken over.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::ResourceExt;
use parking_lot::Mutex;
use slipway_api::Machine;
use slipway_aws::{Filter, Instance, InstanceState};
use slipway_operator::describe;
use slipway_provider::{Management, Underway};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::account::{Link, Place};
use crate::{Ec2, NAME, Poke, instance_id, interruptions, is_instance_id, machines_by_instance, tags};

const USUAL_PERIOD: Duration = Duration::from_secs(30);
const SHORTEST_PERIOD: Duration = Duration::from_secs(2);
/// How long an instance that is not listed keeps the period short.
const EAGERNESS: Duration = Duration::from_secs(60);
/// Describe may leave a new instance out for minutes, and an old one for a moment.
const PATIENCE_FOR_NEW: Duration = Duration::from_secs(10 * 60);
const PATIENCE_FOR_KNOWN: Duration = Duration::from_secs(60);
const IDS_IN_A_FILTER: usize = 200;

#[derive(Default)]
pub struct Inventory {
    entries: Mutex<HashMap<String, Entry>>,
    wanted: Notify,
    /// The account and region that the entries are of, once it has been listed, or why it has not.
    listed: Mutex<Option<Result<Place, String>>>,
}

#[derive(Clone)]
struct Entry {
    instance: Option<Arc<Instance>>,
    /// Describe can lag behind a termination.
    has_ended: bool,
    noticed: Instant,
    /// The first and the latest of the answers in a row that have left it out.
    missed: Option<(Instant, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// Nobody has asked yet.
    Unknown,
    Unlisted,
    Listed,
    Gone,
}

impl Entry {
    fn new(now: Instant) -> Self {
        Self { instance: None, has_ended: false, noticed: now, missed: None }
    }

    fn sighting(&self, was_listed: bool) -> Sighting {
        let patience = if was_listed || self.instance.is_some() { PATIENCE_FOR_KNOWN } else { PATIENCE_FOR_NEW };
        match self.missed {
            _ if self.has_ended => Sighting::Gone,
            Some((first, latest)) if latest - first >= patience => Sighting::Gone,
            _ if self.instance.is_some() => Sighting::Listed,
            Some(_) => Sighting::Unlisted,
            None => Sighting::Unknown,
        }
    }

    /// Says whether there is news.
    fn update(&mut self, listed: Option<Instance>, now: Instant) -> bool {
        let before = (self.instance.clone(), self.sighting(false));
        self.missed = listed.is_none().then(|| (self.missed.map_or(now, |(first, _)| first), now));
        if let Some(instance) = listed {
            self.has_ended |= matches!(instance.state, InstanceState::ShuttingDown | InstanceState::Terminated);
            self.instance = Some(instance.into());
        }
        before != (self.instance.clone(), self.sighting(false))
    }
}

impl Inventory {
    pub fn get(&self, id: &str) -> Option<Arc<Instance>> {
        self.entries.lock().get(id)?.instance.clone()
    }

    /// One that is not known is asked about soon.
    pub fn sighting(&self, id: &str, was_listed: bool) -> Sighting {
        let mut entries = self.entries.lock();
        let entry = entries.entry(id.to_owned()).or_insert_with(|| {
            self.wanted.notify_one();
            Entry::new(Instant::now())
        });
        entry.sighting(was_listed)
    }

    /// Until then, an instance's absence says nothing.
    pub fn ensure_listed(&self, link: &Link) -> Result<()> {
        match &*self.listed.lock() {
            Some(Ok(place)) if *place == link.place() => Ok(()),
            Some(Err(cause)) => bail!("{cause}"),
            _ => Err(Underway.into()),
        }
    }

    pub fn note_end(&self, id: &str) {
        self.entries.lock().entry(id.to_owned()).or_insert_with(|| Entry::new(Instant::now())).has_ended = true;
    }

    /// Those that have not ended, and for how long each has been known.
    pub fn living(&self) -> Vec<(Arc<Instance>, Duration)> {
        let entries = self.entries.lock();
        let living = entries.values().filter(|entry| entry.sighting(true) == Sighting::Listed);
        living.filter_map(|entry| Some((entry.instance.clone()?, entry.noticed.elapsed()))).collect()
    }

    fn is_eager(&self) -> bool {
        let lacks_address = |entry: &Entry| entry.instance.as_ref().is_none_or(|one| one.private_address.is_none());
        self.entries
            .lock()
            .values()
            .any(|one| !one.has_ended && lacks_address(one) && one.noticed.elapsed() < EAGERNESS)
    }
}

pub fn is_stopped(instance: &Instance) -> bool {
    matches!(instance.state, InstanceState::Stopping | InstanceState::Stopped)
}

/// Runs until it is dropped.
pub async fn keep(ec2: &Ec2, management: &Management, poke: Poke<'_>) {
    let mut place = None;
    loop {
        let link = ec2.account.connected().await;
        if place.replace(link.place()) != Some(link.place()) {
            ec2.inventory.listed.lock().take();
            ec2.inventory.entries.lock().clear();
        }
        let outcome = refresh(ec2, &link, management, poke).await.map(|()| link.place());
        let outcome = outcome.map_err(|error| format!("cannot list EC2's instances: {}", describe(&error)));
        outcome.as_ref().inspect_err(|fault| tracing::warn!("{fault}")).ok();
        // A failure leaves an earlier listing standing.
        if ec2.inventory.ensure_listed(&link).is_err() {
            *ec2.inventory.listed.lock() = Some(outcome);
        }
        sleep(SHORTEST_PERIOD).await;
        if !ec2.inventory.is_eager() {
            let _ = timeout(USUAL_PERIOD - SHORTEST_PERIOD, ec2.inventory.wanted.notified()).await;
        }
    }
}

/// By instance id, with those that wait to take one over. A cluster that is in another account or region would seem to
/// have lost all of its own.
async fn machines_here(ec2: &Ec2, link: &Link, management: &Management) -> Result<HashMap<String, Arc<Machine>>> {
    let tenancies = ec2.records().await?.tenancies()?.into_iter();
    let elsewhere = tenancies.filter(|(_, one)| [&one.account, &one.region] != link.place().each_ref());
    let elsewhere: HashSet<String> = elsewhere.map(|(cluster_id, _)| cluster_id).collect();
    let adopting = management.machines.select(|one| one.spec.provider == NAME && one.provider_id().is_none());
    let claimed = adopting.into_iter().filter_map(|one| Some((instance_id(one.spec.adopts.as_ref()?).to_owned(), one)));
    let all = claimed.filter(|(id, _)| is_instance_id(id)).chain(machines_by_instance(management));
    Ok(all.filter(|(_, machine)| !elsewhere.contains(&machine.spec.cluster_id)).collect())
}

async fn refresh(ec2: &Ec2, link: &Link, management: &Management, poke: Poke<'_>) -> Result<()> {
    management.machines.fresh().await?;
    let (inventory, machines) = (&ec2.inventory, machines_here(ec2, link, management).await?);
    let own = link.aws.instances(&[tags::having(tags::INSTALLATION, &link.installation)]).await?;
    let mut listed: HashMap<String, Instance> = own.into_iter().map(|one| (one.id.clone(), one)).collect();
    // Those that were taken over lack the tag, and any other may have lost it.
    let is_new = |id: &str| {
        inventory
            .entries
            .lock()
            .get(id)
            .is_none_or(|one| one.instance.is_none() && one.noticed.elapsed() < EAGERNESS / 2)
    };
    let others =
        machines.iter().filter(|(id, one)| !listed.contains_key(*id) && (one.spec.adopts.is_some() || !is_new(id)));
    for ids in Vec::from_iter(others.map(|(id, _)| id)).chunks(IDS_IN_A_FILTER) {
        let found = link.aws.instances(&[Filter::new("instance-id", ids.iter().copied())]).await?;
        listed.extend(found.into_iter().map(|one| (one.id.clone(), one)));
    }

    let (mut stopped, now) = (Vec::new(), Instant::now());
    {
        let mut entries = inventory.entries.lock();
        entries.retain(|id, one| listed.contains_key(id) || machines.contains_key(id) || now - one.noticed < EAGERNESS);
        for (id, machine) in &machines {
            let instance = listed.remove(id);
            if instance.as_ref().is_some_and(is_stopped) {
                stopped.extend(machine.provider_id().map(|_| machine));
            }
            if entries.entry(id.clone()).or_insert(Entry::new(now)).update(instance, now) {
                poke(&machine.name_any());
            }
        }
        for (id, instance) in listed {
            entries.entry(id).or_insert(Entry::new(now)).update(Some(instance), now);
        }
    }
    for machine in stopped {
        interruptions::mark(management, machine, "its instance has been stopped").await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_is_not_listed_is_gone_only_after_answers_that_lie_far_apart() {
        let (start, minutes) = (Instant::now(), |count: u64| Duration::from_secs(60 * count));
        let mut entry = Entry::new(start);
        assert_eq!(entry.sighting(true), Sighting::Unknown);
        let mut missed_at = |minute: u64| {
            entry.update(None, start + minutes(minute));
            [false, true].map(|was_listed| entry.sighting(was_listed))
        };
        assert_eq!(missed_at(60), [Sighting::Unlisted; 2], "time without an answer counts for nothing");
        assert_eq!(missed_at(69), [Sighting::Unlisted, Sighting::Gone]);
        assert_eq!(missed_at(70), [Sighting::Gone; 2]);
    }
}
