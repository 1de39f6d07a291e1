//! Whether Karpenter is at work in an attached cluster, as told by its leader lease. Any doubt means that it is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use kube::api::ListParams;
use slipway_api::cluster::{KARPENTER_RUNNING, LEASE_UNKNOWN, STARTING};
use slipway_api::condition::Finding;
use slipway_operator::{Cache, Key, Next, Pass, Selection, Wake, describe, run_passes};

use crate::Scope;

const SELECTOR: &str = "metadata.name=karpenter-leader-election";
/// Karpenter's own lease duration, within which it renews several times.
const USUAL_DURATION: Duration = Duration::from_secs(15);
/// How soon a lease is noticed when its watch has stalled.
const RECHECK: Duration = Duration::from_secs(10);

pub fn not_yet_read() -> Finding {
    Finding::no(STARTING, "looking for Karpenter's lease")
}

/// Runs until it is dropped.
pub async fn watch(scope: Arc<Scope>) {
    let selection = Selection { fields: SELECTOR.to_owned(), ..Selection::default() };
    let leases = Cache::<Lease>::start(&scope.tenant.client, (), selection);
    let name = format!("autoscaler of {} (Karpenter's lease)", scope.key);
    run_passes(name, Wake::default().on(&leases), Lookout { scope, sightings: HashMap::new() }).await;
}

struct Lookout {
    scope: Arc<Scope>,
    sightings: HashMap<Key, Sighting>,
}

#[async_trait]
impl Pass for Lookout {
    /// Asks the server each time, because in a cache a stalled watch looks just like a lease that nobody renews.
    async fn pass(&mut self) -> Result<Next> {
        let (api, asked) = (Api::<Lease>::all(self.scope.tenant.client.clone()), Instant::now());
        let listed = api.list(&ListParams::default().fields(SELECTOR)).await.map_err(anyhow::Error::from);
        let leases = listed.inspect_err(|error| {
            let message =
                format!("Slipway changes nothing while it cannot look for Karpenter's lease: {}", describe(error));
            self.scope.set_rival(Some(Finding::no(LEASE_UNKNOWN, message)));
        })?;
        let held = leases.iter().filter_map(|lease| {
            let spec =
                lease.spec.as_ref().filter(|spec| spec.holder_identity.as_ref().is_some_and(|by| !by.is_empty()))?;
            let key = Key::of(lease);
            let sighting = Sighting::of(spec, self.sightings.get(&key), Instant::now(), Timestamp::now());
            Some((key, sighting))
        });
        self.sightings = held.collect();

        let live = self.sightings.iter().filter(|(_, sighting)| sighting.expires > asked).min_by_key(|(key, _)| *key);
        self.scope.set_rival(live.map(|(key, _)| {
            Finding::no(KARPENTER_RUNNING, format!("Slipway changes nothing while Karpenter holds the Lease {key}"))
        }));
        let left = live.map(|(_, sighting)| sighting.expires.saturating_duration_since(Instant::now()));
        Ok(Next::After(left.unwrap_or(RECHECK).min(RECHECK)))
    }
}

#[derive(Clone, Copy)]
struct Sighting {
    /// By the holder's clock.
    renewed: Option<Timestamp>,
    /// By ours.
    expires: Instant,
}

impl Sighting {
    /// The holder's clock may be far from ours. So a renewal that we have seen happen counts from that moment, and a
    /// lease that only looks old is first given the time to be renewed.
    fn of(lease: &LeaseSpec, earlier: Option<&Self>, now: Instant, wall: Timestamp) -> Self {
        let renewed = lease.renew_time.as_ref().map(|time| time.0);
        let seconds = lease.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let duration = seconds.map_or(USUAL_DURATION, Duration::from_secs);
        let left = match earlier {
            Some(earlier) if earlier.renewed == renewed => return *earlier,
            Some(earlier) if earlier.renewed < renewed => duration,
            _ => {
                let age = renewed.map_or(SignedDuration::ZERO, |renewed| wall.duration_since(renewed));
                duration.saturating_sub(age.try_into().unwrap_or_default()).max(duration.min(USUAL_DURATION))
            }
        };
        Self { renewed, expires: now + left }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    /// The second at which a lease expires, after sightings given as our second and the holder's stamp.
    fn expiry(duration: i32, sightings: &[(u64, i64)]) -> u64 {
        let (start, mut last) = (Instant::now(), None);
        for (second, stamp) in sightings {
            let renew_time = Some(MicroTime(Timestamp::from_second(*stamp).unwrap()));
            let lease = LeaseSpec { renew_time, lease_duration_seconds: Some(duration), ..LeaseSpec::default() };
            let wall = Timestamp::from_second(second.cast_signed()).unwrap();
            last = Some(Sighting::of(&lease, last.as_ref(), start + Duration::from_secs(*second), wall));
        }
        (last.unwrap().expires - start).as_secs()
    }

    #[test]
    fn a_lease_expires_by_our_own_clock() {
        assert_eq!(expiry(60, &[(0, -10), (30, -10)]), 50, "not renewed");
        assert_eq!(expiry(60, &[(0, -3600)]), 15, "abandoned, or its holder's clock is behind");
        assert_eq!(expiry(60, &[(0, -3600), (2, -3598)]), 62, "its holder's clock is behind");
        assert_eq!(expiry(60, &[(0, 3600), (30, 3600)]), 60, "its holder's clock is ahead");
        assert_eq!(expiry(3600, &[(0, 0), (5, -7200)]), 20, "set back by hand");
    }
}
