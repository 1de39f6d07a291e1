//! One pass looks at the whole cluster once, and takes everything in it one step further.

mod activity;
mod adoption;
mod batch;
mod burst;
mod choice;
mod claim_status;
mod claims;
mod classes;
mod disruption;
mod doors;
mod drain;
mod launch;
mod metrics;
mod misses;
mod nodes;
mod observer;
mod pools;
mod provision;
mod repair;
mod termination;
mod world;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use slipway_api::cluster::{Mode, NODES_READY, PODS_PLACEABLE};
use slipway_api::condition::Finding;
use slipway_api::names::label;
use slipway_operator::{Next, Pass, awake, run_passes, status_code};
use slipway_provider::Scope;

use self::activity::Activity;
use self::disruption::Disruption;
use self::doors::Doors;
pub use self::nodes::closing;
use self::observer::Observer;
use self::provision::Provisioner;
use self::world::World;
use crate::snapshot::{Moment, Snapshot};

/// After a start or a suspend, a node that is not Ready is not written off for this long.
/// Kubernetes itself takes 50 s to miss a node, so a minute would leave the node only ten seconds.
const TIME_TO_REPORT: Duration = Duration::from_secs(120);
/// How often a cluster that is only observed gets new advice, at most.
const ADVICE_PERIOD: Duration = Duration::from_secs(10);
/// How many requests one step has under way at once.
const AT_ONCE: usize = 24;

pub async fn run(scope: Arc<Scope>) {
    let world = World::new(scope.clone());
    let (wake, (observer, provisioner, doors, activity, disruption)) = (world.wake(), Default::default());
    let autoscaler =
        Autoscaler { world, observer, provisioner, doors, activity, disruption, next_advice: Instant::now() };
    run_passes(format!("autoscaler of {}", scope.key), wake, autoscaler).await;
}

struct Autoscaler {
    world: World,
    observer: Observer,
    provisioner: Provisioner,
    doors: Doors,
    activity: Activity,
    disruption: Disruption,
    next_advice: Instant,
}

#[async_trait]
impl Pass for Autoscaler {
    async fn pass(&mut self) -> Result<Next> {
        match self.world.scope.may_scale() {
            Ok(()) => self.act().await,
            Err(hindrance) => self.observe(hindrance).await,
        }
    }
}

impl Autoscaler {
    /// One step's failure does not keep the others from their turn.
    async fn act(&mut self) -> Result<Next> {
        let world = &self.world;
        world.fresh(true).await?;
        if !adoption::advance(world).await? {
            world
                .scope
                .report(NODES_READY, Finding::no("Adopting", "the cluster's running machines are being taken over"));
            return Ok(Next::After(Duration::from_secs(1)));
        }
        let grace = TIME_TO_REPORT.checked_sub(awake::time());
        let moment = Moment {
            now: Timestamp::now(),
            has_just_woken: grace.is_some(),
            chosen: self.disruption.chosen(),
            promises: self.provisioner.promises.clone(),
            resting: self.provisioner.misses.resting(Instant::now()),
        };
        let inventory = self.observer.inventory(world, true)?;
        inventory.pools.iter().for_each(|pool| world.metrics.expect(pool));
        let catalog = self.observer.catalog(&inventory);
        let snapshot = &Snapshot::take(inventory, catalog, &moment);

        let provisioned = self.provisioner.provision(world, snapshot).await;
        let outlook = self.provisioner.outlook(snapshot);
        self.activity.follow(snapshot, &outlook);
        world.metrics.set_waiting(outlook.waiting);
        if provisioned.is_ok() {
            world.scope.report(NODES_READY, claims::readiness(snapshot));
        }
        let steps = claims::Steps {
            world,
            snapshot,
            outlook: &outlook,
            activity: &self.activity,
            disruption: &self.disruption,
        };
        let mut outcomes = vec![provisioned, steps.advance_all().await];
        outcomes.push(self.doors.open(world, snapshot, &outlook).await);
        outcomes.push(repair::replace_dead(world, snapshot, grace).await);
        outcomes.push(self.disruption.advance(world, snapshot, &outlook, &self.activity, &mut self.provisioner).await);
        outcomes.push(pools::keep(world, snapshot).await);
        outcomes.push(Ok(grace.map_or(Next::OnChange, Next::After)));
        soonest(outcomes)
    }

    /// Says in the Cluster's conditions what it would do.
    async fn observe(&mut self, hindrance: Finding) -> Result<Next> {
        (self.provisioner, self.disruption) = Default::default();
        let scope = &self.world.scope;
        if scope.cluster()?.spec.autoscaler_mode() == Mode::Off {
            [NODES_READY, PODS_PLACEABLE]
                .into_iter()
                .for_each(|kind| scope.report(kind, Finding::yes(&hindrance.reason)));
            return Ok(Next::OnChange);
        }
        if let Some(wait) = self.next_advice.checked_duration_since(Instant::now()) {
            return Ok(Next::After(wait));
        }
        self.world.fresh(false).await?;
        let inventory = self.observer.inventory(&self.world, false)?;
        let advice = tokio::task::spawn_blocking(|| crate::advise(inventory, Timestamp::now())).await?;
        self.next_advice = Instant::now() + ADVICE_PERIOD.max(Duration::from_secs_f64(advice.solve_seconds * 20.0));
        let mut message = format!(
            "it would launch {} node(s) and remove {}, and the cost would go from ${:.2} to ${:.2} an hour; see `slipway plan`",
            advice.launch.len(),
            advice.remove.len(),
            advice.current_cost_per_hour,
            advice.cost_per_hour,
        );
        let is_left_closed = |node: &Node| {
            (node.name_any().starts_with(&scope.id) || node.labels().contains_key(label::HELD))
                && nodes::is_closed(node)
        };
        if let Some(node) = self.world.nodes.select(is_left_closed).first() {
            message += &format!(". Node {} is still cordoned or tainted from when it was Active", node.name_any());
        }
        scope.report(NODES_READY, Finding { message, ..Finding::yes(&hindrance.reason) });
        let causes = advice.unschedulable.iter().map(|one| format!("{}: {}", one.workload, one.reason));
        scope.report(PODS_PLACEABLE, provision::placeability(causes, advice.unschedulable.len()));
        Ok(Next::OnChange)
    }
}

/// The earliest of the times, or the first failure. Losing a race for an object is none: the winner's write brings
/// another pass.
fn soonest(outcomes: impl IntoIterator<Item = Result<Next>>) -> Result<Next> {
    outcomes.into_iter().try_fold(Next::OnChange, |next, outcome| match outcome {
        Err(error) if status_code(&error) == Some(409) => Ok(next.min(Next::After(Duration::from_millis(250)))),
        other => Ok(next.min(other?)),
    })
}

/// Runs all the steps, a few at a time, and gives their results in order.
fn together<F: Future>(steps: Vec<F>) -> impl Future<Output = Vec<F::Output>> {
    stream::iter(steps).buffered(AT_ONCE).collect()
}

fn until(time: Timestamp, now: Timestamp) -> Next {
    Duration::try_from(time.duration_since(now)).map_or(Next::OnChange, Next::After)
}
