//! Moves a Cluster off a Site that is drained.
//!
//! It is held asleep, backed up, and restored at the other Site, where it is held too. One write to its status then
//! makes that its Site. Until then, giving up is one write as well. So it never runs in two places.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::Cluster;
use slipway_api::cluster::{ClusterStatus, Phase};
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::annotation::RESTORE;
use slipway_api::placing::{MOVED, MOVING, Move, QUEUED};
use slipway_api::site::LOCAL;
use slipway_api::sleep::{self, ASLEEP, MAY_SLEEP, NO_ANSWER};
use slipway_operator::{Key, Next, awake, describe, status_code};
use tokio::runtime::Handle;

use super::Clusters;
use super::resting::POLL;
use crate::backups::source::Source;
use crate::backups::staging::Staging;
use crate::sites::{copy, door_to};
use crate::{plane_key, transfer};

const FAILED: &str = "MoveFailed";
const RECHECK: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_mins(1);
const LONGEST_MOVE: Duration = Duration::from_mins(30);

impl Clusters {
    pub(super) async fn relocate(&self, cluster: &mut Cluster) -> Result<Next> {
        let site = cluster.site().filter(|_| !cluster.spec.is_attached()).map(Key::global);
        let is_drained = site.and_then(|site| self.sites.objects().get(&site)).is_some_and(|site| site.spec.drain);
        let mut status = cluster.status.clone().unwrap_or_default();
        let (finding, next) = match status.moving.clone() {
            Some(moving) if moving.to == LOCAL && cluster.annotation(RESTORE).is_some() => {
                return self.arrive(cluster, LOCAL).await;
            }
            _ if !is_drained => (None, Next::OnChange),
            None => (Some(self.begin_move(cluster, &mut status)), Next::After(RECHECK)),
            Some(moving) => match self.advance_move(cluster, &moving).await {
                Ok(None) => return self.arrive(cluster, &moving.to).await,
                Ok(Some(step)) => {
                    (Some(Finding::no(MOVING, format!("moving to {}: {step}", moving.to))), Next::After(POLL))
                }
                Err(error) if status_code(&error) == Some(409) => return Err(error),
                Err(error) => {
                    // The pause before the next attempt counts from now.
                    status.conditions.retain(|condition| condition.type_ != MOVED);
                    let message = format!("the move to {} has been given up: {}", moving.to, describe(&error));
                    (Some(Finding::no(FAILED, message)), Next::After(RECHECK))
                }
            },
        };
        status.moving.take_if(|_| finding.as_ref().is_none_or(|finding| finding.reason != MOVING));
        match finding {
            Some(finding) => {
                condition::set(&mut status.conditions, MOVED, finding, cluster.metadata.generation, Timestamp::now())
            }
            None => status.conditions.retain(|condition| condition.type_ != MOVED),
        }
        *cluster = self.management.clusters.set_status(cluster, status).await?;
        Ok(next)
    }

    /// Records the move in `status`, unless something is in the way.
    fn begin_move(&self, cluster: &Cluster, status: &mut ClusterStatus) -> Finding {
        let (key, failed) = (Key::of(cluster), condition::find(cluster.conditions(), MOVED));
        if let Some(failed) =
            failed.filter(|it| it.reason == FAILED && awake::since(it.last_transition_time.0) < AFTER_FAILURE)
        {
            return failed.into();
        }
        let waiting = |cause: &str| Finding::no(QUEUED, format!("waiting for {cause}"));
        if let Err(error) = may_leave(cluster) {
            return Finding::no("Immovable", error.to_string());
        }
        if cluster.id().is_none()
            || cluster.remote_site().is_some_and(|site| !matches!(self.sites.contact(site), Some(Ok(_))))
        {
            return waiting("its Site to answer");
        }
        let (to, decision) = match self.placer.choose_target(cluster) {
            Ok(chosen) => chosen,
            Err(obstacle) => return obstacle,
        };
        let is_clear = match self.sites.contact(&to) {
            _ if to == LOCAL => self.planes.objects.get(&plane_key(cluster.id().unwrap_or_default())).is_none(),
            contact => contact.and_then(Result::ok).is_some_and(|contact| contact.copy_of(&key).is_none()),
        };
        if !is_clear {
            self.placer.count(&key, Some(cluster));
            return waiting(&format!("its former copy at Site {to} to go"));
        }
        let finding = Finding::no(MOVING, format!("moving to {to}: putting it to sleep"));
        (status.moving, status.decision) = (Some(Move { to, since: Time(Timestamp::now()) }), Some(decision));
        finding
    }

    /// Takes one step, and says what it then waits for. `None` once the other Site has all of it.
    async fn advance_move(&self, cluster: &mut Cluster, Move { to, since }: &Move) -> Result<Option<&'static str>> {
        may_leave(cluster)?;
        ensure!(awake::since(since.0) < LONGEST_MOVE, "it has taken more than {} minutes", LONGEST_MOVE.as_secs() / 60);
        if let Some(obstacle) = condition::find(cluster.conditions(), MAY_SLEEP).filter(|it| it.reason != NO_ANSWER) {
            let is_asked =
                obstacle.observed_generation == cluster.metadata.generation && !is_only_idle(&obstacle.reason);
            ensure!(!is_asked, "{}; `slipway sleep --force` lets it go", obstacle.message);
        }
        for site in [cluster.site().unwrap_or_default(), to].into_iter().filter(|site| *site != LOCAL) {
            match self.sites.contact(site) {
                Some(Err(fault)) => bail!("Site {site} is out of reach: {}", fault.message),
                Some(Ok(contact)) => contact.fresh().await?,
                None => return Ok(Some("waiting for the Sites to answer")),
            }
        }
        if !self.is_stopped(cluster) {
            return Ok(Some("putting it to sleep"));
        }

        let (key, name, copying) = (Key::of(&*cluster), format!("{to} {}", since.0), Some("copying its objects"));
        let Some(Ok(contact)) = self.sites.contact(to).filter(|_| to != LOCAL) else {
            ensure!(to == LOCAL, "Site {to} is out of reach");
            self.planes.resolve(cluster.version())?;
            let Some(staged) = self.ship(cluster, &name, None, to)? else { return Ok(copying) };
            *cluster = self
                .management
                .clusters
                .patch(cluster, json!({"metadata": {"annotations": {RESTORE: staged}}}))
                .await?;
            return Ok(None);
        };
        let Some(copy) = contact.copy_of(&key) else {
            if let Some(staged) = self.ship(cluster, &name, None, to)? {
                let mut copy = copy::new(&contact.hub, cluster);
                copy.annotations_mut().insert(RESTORE.to_owned(), staged);
                contact.create(&copy).await?;
            }
            return Ok(copying);
        };
        ensure!(copy::is_of_this_move(&copy, cluster), "Site {to} has a former copy of it");
        if let Some(failure) =
            condition::find(copy.conditions(), READY).filter(|ready| ready.reason == "Failed" || copy.site().is_none())
        {
            bail!("{}", failure.message);
        }
        let is_whole = copy.annotation(RESTORE).is_none() && copy.phase() == Phase::Asleep && copy.id() == cluster.id();
        Ok((!is_whole).then_some("restoring it there"))
    }

    /// Whether whoever hosts it has it asleep, knows that it is held, and has no earlier wish to wake it.
    fn is_stopped(&self, cluster: &Cluster) -> bool {
        let is_asleep = |hosted: &Cluster| {
            let ready = condition::find(hosted.conditions(), READY);
            ready.is_some_and(|ready| ready.reason == ASLEEP && ready.observed_generation == hosted.metadata.generation)
        };
        let Some(site) = cluster.remote_site() else { return is_asleep(cluster) };
        let copy = self.sites.contact(site).and_then(|contact| contact.ok()?.copy_of(&Key::of(cluster)));
        copy.is_some_and(|copy| copy::is_of_this_move(&copy, cluster) && is_asleep(&copy))
    }

    async fn arrive(&self, cluster: &mut Cluster, site: &str) -> Result<Next> {
        let clusters = &self.management.clusters;
        // Only a control plane that runs can tell the new Site when its next CronJob is due.
        if cluster.spec.is_asleep() && cluster.status.as_ref().is_some_and(|status| status.wakes_at.is_some()) {
            *cluster = clusters.patch(cluster, sleep::waking()).await?;
        }
        let mut status = cluster.status.clone().unwrap_or_default();
        tracing::info!(cluster = %Key::of(&*cluster), "it has moved to Site {site}");
        (status.site, status.moving) = (Some(site.to_owned()), None);
        status.version.take_if(|_| site == LOCAL);
        status.conditions.retain(|condition| condition.type_ != MOVED);
        *cluster = clusters.set_status(cluster, status).await?;
        Ok(Next::OnChange)
    }

    /// Stages at a Site what is staged here, or else the cluster as it is. Gives the name of that, once it is done.
    pub(super) fn ship(
        &self,
        cluster: &Cluster,
        name: &str,
        staging: Option<Staging>,
        to: &str,
    ) -> Result<Option<String>> {
        let (access, key, to) = (self.planes.direct.clone(), Key::of(cluster), to.to_owned());
        let work = async move || {
            let source = match staging {
                Some(staging) => Source::of_store(staging.objects(&access).await?, staging.manifest),
                None => transfer::open(&access, &key).await?,
            };
            if to == LOCAL {
                return transfer::stage(&access, &key, source).await;
            }
            let (door, target) = door_to(&access.client, &to, &key).await?;
            door.stage(target, source).await.with_context(|| format!("Site {to}"))
        };
        self.shipping
            .poll(&Key::of(cluster), name, || tokio::task::spawn_blocking(|| Handle::current().block_on(work())))
    }
}

fn may_leave(cluster: &Cluster) -> Result<()> {
    let volumes = cluster.status.as_ref().map_or(0, |status| status.volumes);
    ensure!(volumes == 0, "the contents of its {volumes} volume(s) would stay behind");
    ensure!(cluster.annotation(RESTORE).is_none(), "it is being restored");
    Ok(())
}

/// These keep a cluster from falling asleep by itself, and not from being put to sleep.
fn is_only_idle(reason: &str) -> bool {
    ["PodInTheWay", "TrafficUnknown"].contains(&reason)
}
