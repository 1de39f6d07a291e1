//! Measures what each running control plane stores.
//!
//! That means reading all its objects. But none can have grown by more than the whole etcd has, which is cheap to ask,
//! so one that is far from its quota is seldom read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::Driver;
use slipway_api::quantity::Size;
use slipway_operator::{Key, Next, Reconcile, describe};

use super::etcd::Member;
use super::{Account, DataStores, Settings};
use crate::quota::Standing;

const PERIOD: Duration = Duration::from_secs(1);
/// A compaction may have hidden some growth.
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// Deletions do not show in an etcd's size.
const WHILE_OVER: Duration = Duration::from_secs(5);
const WITHOUT_GAUGE: Duration = Duration::from_secs(15);
/// Reading by the clock takes at most this share of the time.
const SHARE: u32 = 20;

/// Where control planes stood when they were last read, by id.
pub type Standings = Mutex<HashMap<String, Standing>>;

pub struct Meters {
    stores: Arc<DataStores>,
    all: Mutex<HashMap<Key, Meter>>,
}

struct Meter {
    settings: Arc<Settings>,
    gauge: Option<Member>,
    in_use: u64,
    /// The sum of all rises of `in_use`.
    growth: u64,
    readings: HashMap<String, Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    /// Within `quota`, it may be only an upper bound.
    bytes: u64,
    quota: Size,
    /// The meter's, when the reading began.
    growth: u64,
    ended: Instant,
    took: Duration,
}

impl Reading {
    /// `growth` is the meter's now, if it has a gauge.
    fn is_outdated(&self, standing: Standing, quota: Size, growth: Option<u64>, now: Instant) -> bool {
        let grown = growth.map_or(0, |growth| growth - self.growth);
        let may_be_further = standing.after(self.bytes + grown, quota) > standing;
        let pause = match growth {
            _ if standing != Standing::Within => WHILE_OVER,
            Some(_) => LONGEST_PAUSE,
            None => WITHOUT_GAUGE,
        };
        quota != self.quota
            || (may_be_further && grown > quota.0 / 16)
            || now > self.ended + pause.max(self.took * SHARE)
    }
}

impl Meter {
    async fn growth(&mut self) -> Result<Option<u64>> {
        if self.settings.driver != Driver::Etcd {
            return Ok(None);
        }
        let gauge = match self.gauge.take() {
            Some(open) => open,
            None => Member::any_of(&self.settings.endpoints, &self.settings).await?,
        };
        let in_use = gauge.status().await?.in_use;
        self.growth += in_use.saturating_sub(self.in_use);
        (self.gauge, self.in_use) = (Some(gauge), in_use);
        Ok(Some(self.growth))
    }

    async fn read(&self, plane: &TenantControlPlane, quota: Size) -> Result<Reading> {
        let began = Instant::now();
        let bytes = match self.gauge {
            // All tenants together have less.
            Some(_) if self.in_use <= quota.0 => self.in_use,
            _ => self.settings.connect(&Account::of(plane)?).await?.usage().await?,
        };
        Ok(Reading { bytes, quota, growth: self.growth, ended: Instant::now(), took: began.elapsed() })
    }
}

impl Meters {
    pub fn of(stores: Arc<DataStores>) -> Self {
        Self { stores, all: Mutex::default() }
    }

    async fn survey(&self, meter: &mut Meter) -> Result<()> {
        let (stores, name) = (&self.stores, meter.settings.name.clone());
        let is_here = |plane: &TenantControlPlane| {
            plane.status.as_ref().is_some_and(|status| status.storage.data_store_name.as_ref() == Some(&name))
        };
        let running = stores.planes.select(|plane| is_here(plane) && !plane.is_dormant() && !plane.is_retained());
        let limited =
            Vec::from_iter(running.iter().filter_map(|plane| Some((plane.id()?, &**plane, stores.quota_of(plane)?))));
        for (id, _) in meter.readings.extract_if(|id, _| limited.iter().all(|(own, ..)| own != id)) {
            stores.standings.lock().remove(&id);
        }
        if limited.is_empty() {
            return Ok(());
        }
        let (growth, mut outcome) = (meter.growth().await?, Ok(()));
        for (id, plane, quota) in limited {
            let (standing, last) = (stores.standing_of(plane), meter.readings.get(id));
            if last.is_some_and(|last| !last.is_outdated(standing, quota, growth, Instant::now())) {
                continue;
            }
            match meter.read(plane, quota).await {
                Ok(reading) => {
                    meter.readings.insert(id.to_owned(), reading);
                    stores.standings.lock().insert(id.to_owned(), standing.after(reading.bytes, quota));
                    if stores.standing_of(plane) != standing {
                        stores.plane_queue.poke(Key::of(plane));
                    }
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

#[async_trait]
impl Reconcile for Meters {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let Some(settings) = self.stores.ready(key) else {
            let is_gone = self.stores.objects.get(key).is_none();
            self.all.lock().retain(|own, _| own != key || !is_gone);
            return Ok(if is_gone { Next::OnChange } else { Next::After(PERIOD) });
        };
        let earlier = self.all.lock().remove(key).filter(|earlier| earlier.settings == settings);
        let mut meter =
            earlier.unwrap_or_else(|| Meter { settings, gauge: None, in_use: 0, growth: 0, readings: HashMap::new() });
        // The DataStore's own status says when it cannot be reached.
        let outcome = self.survey(&mut meter).await.inspect_err(|error| tracing::debug!("{key}: {}", describe(error)));
        self.all.lock().insert(key.clone(), meter);
        Ok(Next::After(if outcome.is_ok() { PERIOD } else { WHILE_OVER }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_is_read_again_when_it_may_have_passed_a_limit_or_may_have_deleted() {
        let ended = Instant::now();
        let is_outdated = |bytes, standing, grown: Option<u64>, seconds| {
            let reading = Reading { bytes, quota: Size(1600), growth: 50, ended, took: Duration::from_secs(1) };
            let now = ended + Duration::from_secs(seconds);
            reading.is_outdated(standing, Size(1600), grown.map(|grown| grown + 50), now)
        };
        assert!(!is_outdated(10, Standing::Within, Some(1500), 60));
        assert!(is_outdated(10, Standing::Within, Some(1600), 0));
        assert!(!is_outdated(1590, Standing::Within, Some(90), 60));
        assert!(is_outdated(1590, Standing::Within, Some(110), 0));
        assert!(is_outdated(10, Standing::Within, Some(0), 601));
        assert!(is_outdated(1700, Standing::Exceeded, Some(400), 0));
        assert!(!is_outdated(2100, Standing::Locked, Some(9000), 19));
        assert!(is_outdated(2100, Standing::Locked, Some(0), 21));
        assert_eq!([19, 21].map(|seconds| is_outdated(10, Standing::Within, None, seconds)), [false, true]);
    }
}
