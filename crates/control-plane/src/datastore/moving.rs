//! Moves a control plane to another DataStore. Each step is recorded before it is taken, and can be begun anew.
//!
//! Until the last step the source is the one that counts, so giving up is only a matter of starting there again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use slipway_api::TenantControlPlane;
use slipway_api::condition::{self, Finding};
use slipway_api::duration::Span;
use slipway_api::kamaji::{Move, MoveStep, STORED, StorageStatus};
use slipway_operator::describe;
use tokio_util::task::AbortOnDropHandle;

use super::copy::Copy;
use super::{Account, DataStores, Settings};

const OVERWRITE: &str = "kamaji.clastix.io/cleanup-prior-migration";
const TIMEOUT: &str = "kamaji.clastix.io/migration-timeout";
const USUAL_TIMEOUT: Duration = Duration::from_secs(300);
const GIVEN_UP: &str = "MoveFailed";
const RETRY: &str = "to try again, set spec.dataStore back, and forward once this condition holds";
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Mover {
    task: Option<AbortOnDropHandle<Result<()>>>,
    last_failure: Option<String>,
}

pub struct Situation<'a> {
    pub plane: &'a TenantControlPlane,
    pub stores: &'a DataStores,
    pub current: &'a Arc<Settings>,
    pub account: &'a Account,
}

/// What the control plane is to do meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Run,
    Stop,
    /// Nothing, until the status has been written.
    Record,
}

impl Mover {
    /// The finding is for the condition [`STORED`].
    pub async fn advance(&mut self, now: &Situation<'_>, status: &mut StorageStatus) -> (Verdict, Finding) {
        let wanted = now.plane.spec.data_store.as_ref().filter(|name| **name != now.current.name);
        let Some(moving) = status.moving.clone() else {
            *self = Self::default();
            status.failed_move.take_if(|failed| Some(&*failed) != wanted);
            let Some(wanted) = wanted else { return (Verdict::Run, Finding::yes(STORED)) };
            return begin(now, wanted, status).await;
        };
        if wanted != Some(&moving.to) {
            return self.give_up(status, Finding::no("MoveCancelled", "spec.dataStore has changed"));
        }
        match self.work(now, &moving) {
            Some(Ok(())) if moving.step == MoveStep::Preparing => {
                status.moving = Some(at(MoveStep::Copying, &moving.to))
            }
            Some(Ok(())) => {
                status.leftovers.extend(status.data_store_name.replace(moving.to.clone()));
                status.moving = None;
            }
            Some(Err(error)) => {
                self.last_failure = Some(describe(&error));
                if moving.step == MoveStep::Preparing {
                    return self.fail(status, &moving);
                }
            }
            None => {}
        }
        let trouble = self.last_failure.as_ref().map(|cause| format!(", after a failure: {cause}")).unwrap_or_default();
        let finding = Finding::no("Moving", format!("moving to DataStore {}{trouble}", moving.to));
        match moving.step {
            _ if status.moving.as_ref() != Some(&moving) => (Verdict::Record, finding),
            MoveStep::Preparing => (Verdict::Run, finding),
            MoveStep::Copying if Timestamp::now() > moving.since.0 + timeout(now.plane) => self.fail(status, &moving),
            MoveStep::Copying => (Verdict::Stop, finding),
        }
    }

    /// The next [`Self::advance`] of a move then starts a task, which empties the target.
    pub fn is_idle(&self) -> bool {
        self.task.is_none()
    }

    /// Starts the step's task, or gives its outcome once.
    fn work(&mut self, now: &Situation, moving: &Move) -> Option<Result<()>> {
        if let Some(ended) = self.task.take_if(|task| task.is_finished()) {
            return Some(ended.now_or_never()?.map_err(|_| anyhow!("the copy has panicked")).flatten());
        }
        if self.task.is_none() {
            let (copy, step) = (copy_to(now, &moving.to), moving.step);
            let pause = if self.last_failure.is_some() { FAILURE_PAUSE } else { Duration::ZERO };
            self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(pause).await;
                if step == MoveStep::Preparing { copy?.prepare().await } else { copy?.run().await }
            })));
        }
        None
    }

    fn fail(&mut self, status: &mut StorageStatus, moving: &Move) -> (Verdict, Finding) {
        let cause =
            self.last_failure.clone().unwrap_or_else(|| format!("it took longer than the annotation {TIMEOUT} allows"));
        status.failed_move = Some(moving.to.clone());
        let message = format!("the move to DataStore {} was given up: {cause}; {RETRY}", moving.to);
        self.give_up(status, Finding::no(GIVEN_UP, message))
    }

    fn give_up(&mut self, status: &mut StorageStatus, finding: Finding) -> (Verdict, Finding) {
        *self = Self::default();
        status.leftovers.extend(status.moving.take().map(|moving| moving.to));
        (Verdict::Record, finding)
    }
}

async fn begin(now: &Situation<'_>, wanted: &str, status: &mut StorageStatus) -> (Verdict, Finding) {
    // Each attempt stops the control plane, so none is made unasked.
    if status.failed_move.is_some() {
        let earlier = condition::find(now.plane.conditions(), STORED).filter(|earlier| earlier.reason == GIVEN_UP);
        return (Verdict::Run, earlier.map_or_else(|| Finding::no(GIVEN_UP, RETRY), Into::into));
    }
    if let Err(error) = check(now, wanted, status).await {
        return (Verdict::Run, Finding::no("CannotMove", describe(&error)));
    }
    status.leftovers.retain(|name| name != wanted);
    status.moving = Some(at(MoveStep::Preparing, wanted));
    (Verdict::Record, Finding::no("Moving", format!("moving to DataStore {wanted}")))
}

async fn check(now: &Situation<'_>, wanted: &str, status: &StorageStatus) -> Result<()> {
    let copy = copy_to(now, wanted)?;
    now.stores.check_fit(&now.plane.spec, &copy.to)?;
    for name in [&now.current.name, wanted] {
        ensure!(!status.overrides.iter().any(|one| one == name), "DataStore {name} has held an override");
        ensure!(!now.stores.is_shared(now.plane, name), "another control plane has the same names in DataStore {name}");
    }
    let arguments = now.plane.spec.control_plane.deployment.extra_args.iter().flat_map(|all| &all.api_server);
    let is_encrypted = arguments.flatten().any(|argument| argument.starts_with("--encryption-provider-config"));
    ensure!(
        !is_encrypted || copy.from.prefix(now.account) == copy.to.prefix(now.account),
        "encrypted objects are bound to their keys, which a move between etcd and SQL changes; decrypt them first"
    );
    let may_overwrite = status.leftovers.iter().any(|name| name == wanted)
        || now.plane.annotations().get(OVERWRITE).is_some_and(|value| value == "true");
    ensure!(
        !copy.is_target_taken().await? || may_overwrite,
        "DataStore {wanted} has data under {}; to overwrite it, set the annotation {OVERWRITE} to true",
        now.account.schema
    );
    Ok(())
}

fn copy_to(now: &Situation, target: &str) -> Result<Copy> {
    let to = now.stores.settings(target).context("spec.dataStore")?;
    Ok(Copy { from: now.current.clone(), to, account: now.account.clone() })
}

fn at(step: MoveStep, target: &str) -> Move {
    Move { to: target.to_owned(), step, since: Time(Timestamp::now()) }
}

fn timeout(plane: &TenantControlPlane) -> Duration {
    let given = plane.annotations().get(TIMEOUT).and_then(|text| Span::try_from(text.clone()).ok()?.length());
    given.unwrap_or(USUAL_TIMEOUT).min(Duration::from_hours(24 * 365))
}
