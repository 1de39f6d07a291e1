//! From a wish to sleep to a stopped control plane. A wake may come between any two steps.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::annotation;
use slipway_api::sleep::{self, ASLEEP, FALLING_ASLEEP, NO_ANSWER};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_operator::{Key, Tenant, awake, describe};
use slipway_provider::Scope;

use super::Clusters;
use crate::sleep::{cron_jobs, nodes, webhooks};
use crate::status::Seen;

/// After this, what is still running is switched off, and what cannot be cleared away is left for the next wake.
const GRACE: Duration = Duration::from_mins(1);
pub(super) const POLL: Duration = Duration::from_millis(250);
pub(super) const RETRY: Duration = Duration::from_secs(5);

impl Clusters {
    /// Records that the cluster is falling asleep, unless something speaks against that. `scope` is absent while its
    /// control plane does not answer.
    pub(super) async fn begin_to_sleep(
        &self,
        cluster: &mut Cluster,
        scope: Option<&Scope>,
        seen: &mut Seen,
    ) -> Result<()> {
        let is_forced = cluster.annotations().contains_key(annotation::FORCE_SLEEP);
        let alarm = match scope {
            Some(scope) => may_sleep(scope, is_forced).await,
            None => Err(Finding::no(NO_ANSWER, "waiting for the control plane, to see what a sleep would lose")),
        };
        let wakes_at = match alarm {
            Ok(alarm) => alarm,
            Err(_) if is_forced => None,
            Err(obstacle) => {
                (seen.may_sleep, seen.next) = (Some(obstacle), Some(RETRY));
                return Ok(());
            }
        };
        *cluster = self.begin_to_stop(cluster, FALLING_ASLEEP, wakes_at).await?;
        Ok(())
    }

    pub(super) async fn begin_to_stop(
        &self,
        cluster: &Cluster,
        reason: &str,
        wakes_at: Option<Timestamp>,
    ) -> Result<Cluster> {
        let mut status = cluster.status.clone().unwrap_or_default();
        (status.wakes_at, status.exempts_webhooks) = (wakes_at.map(Time), true);
        let finding = Finding::no(reason, "stopping its controllers");
        // The grace period counts from now, also if it was not Ready before.
        status.conditions.retain(|condition| condition.type_ != READY);
        condition::set(&mut status.conditions, READY, finding, cluster.metadata.generation, Timestamp::now());
        self.management.clusters.set_status(cluster, status).await
    }

    /// Takes it as far as it goes, and wakes it if its time has come.
    pub(super) async fn rest(&self, cluster: &mut Cluster, plane: &TenantControlPlane, seen: &mut Seen) -> Result<()> {
        self.stop_controllers(&Key::of(&*cluster)).await;
        let outcome = self.stop(cluster, plane).await;
        let waiting_for = outcome.as_ref().map_or_else(|error| Some(describe(error)), Clone::clone);
        seen.next = waiting_for.is_some().then_some(if plane.is_asleep() { RETRY } else { POLL });
        seen.rest = Some(match &waiting_for {
            Some(cause) => Finding::no(FALLING_ASLEEP, cause),
            None => Finding::no(ASLEEP, "it is asleep, and a request wakes it"),
        });
        if waiting_for.is_none() && cluster.spec.is_asleep() && is_time_to_wake(cluster) {
            tracing::info!(cluster = %Key::of(&*cluster), "waking it for a CronJob");
            *cluster = self.management.clusters.patch(cluster, sleep::waking()).await?;
        }
        outcome.map(drop)
    }

    /// Takes one step in stopping all that the cluster runs, and says what it then waits for, if anything.
    pub(super) async fn stop(&self, cluster: &Cluster, plane: &TenantControlPlane) -> Result<Option<String>> {
        let (management, id) = (&self.management, cluster.id().unwrap_or_default());
        let began = condition::find(cluster.conditions(), READY).map(|ready| ready.last_transition_time.0);
        let is_patient = began.is_some_and(|began| awake::since(began) < GRACE);
        let tenant = self.planes.session(&Key::of(plane)).map(|session| session.tenant.clone());
        if !plane.is_asleep() {
            management.pooled.balancers.rest(id).await?;
        }
        management.machines.fresh().await?;
        let machines = management.machines_of(id);
        if let Some(tenant) = tenant.as_deref().filter(|_| is_patient && !plane.is_asleep()) {
            // Nothing would end the pods of simulated nodes.
            let running = machines.iter().filter(|one| one.metadata.deletion_timestamp.is_none());
            let real = running.filter(|one| !management.is_simulated(one)).map(|one| one.node_name().to_owned());
            if let Some(count) = clear(tenant, &real.collect(), machines.is_empty()).await? {
                return Ok(Some(format!("waiting for {count} pod(s) to end")));
            }
        }
        if let Some(waiting_for) = self.terminate_machines(id).await? {
            return Ok(Some(waiting_for));
        }
        if !plane.is_asleep() {
            for provider in &management.providers {
                provider.disconnect(id).await?;
            }
            self.planes
                .objects
                .patch(plane, json!({"metadata": {"annotations": {annotation::ASLEEP: "true"}}}))
                .await?;
        }
        Ok(match condition::find(plane.conditions(), READY).filter(|_| plane.is_asleep()) {
            Some(ready) if ready.reason == ASLEEP => None,
            Some(ready) if ready.status != "True" => Some(ready.message.clone()),
            _ => Some("waiting for the control plane to stop".to_owned()),
        })
    }

    /// Looks at sleeping clusters when their time has come, so that none needs a timer. Runs until it is dropped.
    pub async fn keep_time(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let has_expired = |cluster: &Cluster| cluster.expires_at().is_some_and(|end| end <= Timestamp::now());
            let is_due = |cluster: &Cluster| {
                cluster.spec.is_asleep()
                    && (has_expired(cluster) || is_time_to_wake(cluster) && cluster.remote_site().is_none())
            };
            self.management.clusters.select(is_due).iter().for_each(|cluster| self.queue.poke(Key::of(&**cluster)));
        }
    }
}

/// When the cluster would have to wake, or why it must stay awake.
pub(super) async fn may_sleep(scope: &Scope, is_forced: bool) -> Result<Option<Timestamp>, Finding> {
    let (now, failed) = (Timestamp::now(), |error: anyhow::Error| Finding::no(NO_ANSWER, describe(&error)));
    if !is_forced && let Some(loss) = slipway_autoscaler::residents(scope).await.map_err(failed)?.tied_volume {
        return Err(Finding::no("VolumeOnMachine", loss));
    }
    match cron_jobs::next_wake(&scope.tenant.client, now, is_forced).await.map_err(failed)? {
        Some((time, job)) if time <= now => Err(Finding::no("CronJobDue", format!("CronJob {job} is about to run"))),
        alarm => Ok(alarm.map(|(time, _)| time)),
    }
}

/// Says how many pods it waits for, if any.
async fn clear(tenant: &Tenant, running: &BTreeSet<String>, are_all_gone: bool) -> Result<Option<usize>> {
    if let Err(error) = webhooks::exempt(&tenant.client, true).await {
        tracing::debug!("cannot exempt from webhooks: {}", describe(&error));
    }
    match are_all_gone {
        true => nodes::sweep(tenant).await.map(|()| None),
        false => nodes::vacate(tenant, running).await.map(|count| (count > 0).then_some(count)),
    }
}

fn is_time_to_wake(cluster: &Cluster) -> bool {
    cluster.status.as_ref().and_then(|status| status.wakes_at.as_ref()).is_some_and(|time| time.0 <= Timestamp::now())
}
