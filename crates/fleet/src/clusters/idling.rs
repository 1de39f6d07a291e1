//! An awake cluster's part in sleep: the end of its last wake, and the wait for its next sleep.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::Cluster;
use slipway_api::cluster::Phase;
use slipway_api::condition::Finding;
use slipway_api::names::annotation::FORCE_SLEEP;
use slipway_api::sleep::{self, Idle};
use slipway_control_plane::Session;
use slipway_operator::{Key, awake, describe};
use slipway_provider::Scope;

use super::Clusters;
use super::resting::{RETRY, may_sleep};
use crate::sleep::clock::IdleClock;
use crate::sleep::webhooks;
use crate::status::Seen;

/// Time for machines to start, and the servers of webhooks on them.
const TIME_FOR_WEBHOOKS: Duration = Duration::from_mins(10);
/// How soon it is noticed that nothing keeps an idle cluster awake any more.
const RECHECK: Duration = Duration::from_secs(30);

/// What is remembered of a cluster for as long as its controllers run.
#[derive(Clone, Copy, Default)]
pub(super) struct Vigil {
    has_exempted: bool,
    clock: IdleClock,
}

impl Clusters {
    /// Nothing that goes wrong inside the cluster makes it less Ready.
    pub(super) async fn idle(
        &self,
        cluster: &mut Cluster,
        scope: &Scope,
        session: &Session,
        seen: &mut Seen,
    ) -> Result<()> {
        if cluster.annotations().contains_key(FORCE_SLEEP) {
            *cluster = self.management.clusters.patch(cluster, sleep::waking()).await?;
        }
        let key = Key::of(&*cluster);
        let mut vigil = self.running.lock().get(&key).map(|running| running.vigil).unwrap_or_default();
        let exempted = tend_webhooks(cluster, scope, &mut vigil, seen).await;
        let is_idle = is_idle(cluster, scope, session, &mut vigil.clock, seen).await;
        self.running.lock().get_mut(&key).into_iter().for_each(|running| running.vigil = vigil);
        match exempted.and(is_idle) {
            Ok(false) => {}
            Ok(true) => {
                tracing::info!(cluster = %key, "it is idle, and falls asleep");
                // Not if a gateway has just vouched for it.
                *cluster = self.management.clusters.patch(cluster, sleep::sleeping(false)).await?;
            }
            Err(error) => {
                tracing::debug!(cluster = %key, "{}", describe(&error));
                seen.look_again(RETRY);
            }
        }
        Ok(())
    }
}

async fn tend_webhooks(cluster: &Cluster, scope: &Scope, vigil: &mut Vigil, seen: &mut Seen) -> Result<()> {
    if cluster.status.as_ref().is_none_or(|status| !status.exempts_webhooks) {
        return Ok(());
    }
    let left = TIME_FOR_WEBHOOKS.checked_sub(cluster.ready_since().map(awake::since).unwrap_or_default());
    if !vigil.has_exempted || left.is_none() {
        vigil.has_exempted = webhooks::exempt(&scope.tenant.client, left.is_some()).await?;
        seen.has_no_exemptions = !vigil.has_exempted;
    }
    left.filter(|_| vigil.has_exempted).into_iter().for_each(|left| seen.look_again(left));
    Ok(())
}

async fn is_idle(
    cluster: &Cluster,
    scope: &Scope,
    session: &Session,
    clock: &mut IdleClock,
    seen: &mut Seen,
) -> Result<bool> {
    let (wish, now) = (&cluster.spec.sleep, Timestamp::now());
    clock.follow(wish.patience(), now);
    let ready_since = cluster.ready_since().filter(|_| cluster.phase() == Phase::Ready);
    let (Some(period), Some(ready_since)) = (wish.period(), ready_since) else { return Ok(false) };
    let vouched = ready_since.max(cluster.in_use_until().unwrap_or_default());
    let is_to_count = clock.counted_at().is_none_or(|then| now >= then + period);
    if (is_to_count || clock.left(vouched, now, awake::since).is_zero())
        && let Some(requests) = session.unwatched_requests().await?
    {
        clock.count(requests, wish.when, Timestamp::now());
    }
    let left = clock.left(vouched, now, awake::since);
    if !left.is_zero() {
        seen.look_again(if clock.counted_at().is_some() { left.min(period) } else { left });
        return Ok(false);
    }
    seen.look_again(period.min(RECHECK));
    let residents = slipway_autoscaler::residents(scope).await?;
    if wish.when == Idle::Empty && residents.has_workloads {
        return Ok(false);
    }
    seen.may_sleep = match (residents.irreplaceable, unwatched_balancers(cluster, scope).await?) {
        (Some(pod), _) => Some(Finding::no("PodInTheWay", pod)),
        (_, Some(provider)) => Some(Finding::no(
            "TrafficUnknown",
            format!("Slipway cannot see the traffic to balancers of Provider {provider}"),
        )),
        _ => may_sleep(scope, false).await.err(),
    };
    Ok(seen.may_sleep.is_none())
}

/// A provider whose balancers matter to the cluster's sleep, and do not go through the gateway.
async fn unwatched_balancers(cluster: &Cluster, scope: &Scope) -> Result<Option<String>> {
    for provider in scope.management.providers.iter().filter(|_| cluster.spec.sleep.when == Idle::Unused) {
        if let Some(balancers) = provider.balancers()
            && !balancers.names(&scope.id).await?.is_empty()
        {
            return Ok(Some(provider.name().to_owned()));
        }
    }
    Ok(None)
}
