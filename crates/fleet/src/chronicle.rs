//! Events that tell what has become of the management API's objects. They are derived from the changes of each status,
//! so no controller can forget one, and a hub has those of the clusters at its Sites.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use slipway_api::cluster::Phase;
use slipway_api::condition::{self, Condition, is_fault};
use slipway_api::sleep::ASLEEP;
use slipway_api::usage::Rate;
use slipway_api::{Cluster, DataStore, Machine, Provider, Site};
use slipway_operator::{Cache, Events, Key, Kind, Subscription};

pub struct News {
    is_warning: bool,
    reason: String,
    note: String,
}

impl News {
    fn normal(reason: &str, note: impl Into<String>) -> Self {
        Self { is_warning: false, reason: reason.to_owned(), note: note.into() }
    }
}

pub trait Subject: Kind<DynamicType = ()> {
    fn conditions(&self) -> &[Condition];

    /// Besides the changes of its conditions.
    fn news_since(&self, _before: &Self) -> Vec<News> {
        Vec::new()
    }
}

pub fn keep<K: Subject>(cache: &Cache<K>, events: &Arc<Events>) -> Subscription {
    let known: HashMap<Key, Arc<K>> = cache.list().into_iter().map(|object| (Key::of(&*object), object)).collect();
    let (known, latest, events) = (Mutex::new(known), cache.clone(), events.clone());
    cache.observe(move |changed| {
        let key = Key::of(changed);
        let Some(now) = latest.get(&key) else { return drop(known.lock().remove(&key)) };
        let before = known.lock().insert(key, now.clone()).filter(|before| before.meta().uid == now.meta().uid);
        for News { is_warning, reason, note } in before.iter().flat_map(|before| news(&**before, &now)) {
            if is_warning { events.fault(&*now, &reason, &note) } else { events.normal(&*now, &reason, &note) }
        }
    })
}

fn news<K: Subject>(before: &K, now: &K) -> Vec<News> {
    let mut all = now.news_since(before);
    for condition in now.conditions() {
        let earlier = condition::find(before.conditions(), &condition.type_).filter(|earlier| is_fault(earlier));
        let is_told = all.iter().any(|told| told.reason == condition.reason);
        if is_fault(condition) && !is_told && earlier.is_none_or(|earlier| earlier.reason != condition.reason) {
            all.push(News { is_warning: true, reason: condition.reason.clone(), note: condition.message.clone() });
        } else if earlier.is_some() && condition.status == "True" {
            all.push(News::normal("Recovered", format!("{} holds again", condition.type_)));
        }
    }
    all
}

impl Subject for Cluster {
    fn conditions(&self) -> &[Condition] {
        self.conditions()
    }

    fn news_since(&self, before: &Self) -> Vec<News> {
        let phase = match (before.phase(), self.phase()) {
            (had, has) if had == has => None,
            (Phase::Asleep, Phase::Starting | Phase::Pending) => Some(News::normal("Waking", "it is waking")),
            (_, Phase::Ready) => Some(News::normal("Ready", format!("it accepts pods, at {}", self.version()))),
            (Phase::Ready | Phase::Upgrading, Phase::Asleep) => Some(News::normal(ASLEEP, "it has fallen asleep")),
            (Phase::Ready, Phase::Starting) => Some(News::normal("Restarting", "its control plane is starting again")),
            (_, Phase::Upgrading) => Some(News::normal("Upgrading", format!("to {}", self.spec.version))),
            (_, Phase::Deleting) => Some(News::normal("Deleting", "it is being deleted")),
            _ => None,
        };
        let Rate { machines, cost_per_hour } = self.rate();
        let scaled = (before.rate().machines != machines).then(|| match machines {
            0 => News::normal("Scaled", "to no machines"),
            1 => News::normal("Scaled", format!("to 1 machine, ${cost_per_hour:.3} an hour")),
            _ => News::normal("Scaled", format!("to {machines} machines, ${cost_per_hour:.3} an hour")),
        });
        let moved = (before.site().zip(self.site()).filter(|(from, to)| from != to))
            .map(|(from, to)| News::normal("Moved", format!("from Site {from} to Site {to}")));
        let [earlier, latest] = [before, self].map(|one| one.status.as_ref().and_then(|own| own.last_backup.as_ref()));
        let saved =
            latest.filter(|_| earlier != latest).map(|one| News::normal("BackedUp", format!("to {}", one.location)));
        [phase, scaled, moved, saved].into_iter().flatten().collect()
    }
}

impl Subject for Machine {
    fn conditions(&self) -> &[Condition] {
        self.conditions()
    }
}

impl Subject for Site {
    fn conditions(&self) -> &[Condition] {
        self.conditions()
    }
}

impl Subject for Provider {
    fn conditions(&self) -> &[Condition] {
        if self.is_set_up() { self.conditions() } else { &[] }
    }
}

impl Subject for DataStore {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn told(before: Value, now: Value) -> Vec<String> {
        let [before, now]: [Cluster; 2] =
            [before, now].map(|status| from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap());
        news(&before, &now)
            .iter()
            .map(|one| format!("{}{}", one.reason, if one.is_warning { "!" } else { "" }))
            .collect()
    }

    fn conditions(status: &str, reason: &str, message: &str) -> Value {
        let time = "2027-01-01T00:00:00Z";
        let one = |kind| json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": time});
        json!({"conditions": [one("Ready"), one("ControlPlaneReady")]})
    }

    #[test]
    fn a_fault_is_told_once_and_each_condition_s_recovery_too() {
        let (starting, failed) = (conditions("False", "Starting", ""), conditions("False", "Failed", "one"));
        assert_eq!(told(json!({}), starting.clone()), [""; 0]);
        assert_eq!(told(starting, failed.clone()), ["Failed!"]);
        assert_eq!(told(failed.clone(), conditions("False", "Failed", "two")), [""; 0]);
        assert_eq!(told(failed, conditions("True", "Ready", "")), ["Recovered"; 2]);
    }

    #[test]
    fn a_cluster_that_is_created_asleep_causes_no_write() {
        assert_eq!(told(json!({}), json!({"phase": "Asleep", "site": "eu"})), [""; 0]);
        let awake = json!({"phase": "Ready", "site": "us", "machines": 2, "costPerHour": 0.1});
        assert_eq!(told(awake, json!({"phase": "Asleep", "site": "eu"})), ["Asleep", "Scaled", "Moved"]);
    }
}
