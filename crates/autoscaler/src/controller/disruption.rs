//! Carries a removal out: close the nodes, start their replacements, check everything again, and only then delete.
//!
//! Until the claims are deleted, nothing of it is stored. After a restart the nodes are opened again, and the
//! replacements go as any empty node does.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use slipway_api::karpenter::DisruptionReason::{self, Drifted, Empty, Underutilized};
use slipway_api::quantity::Resources;
use slipway_operator::{Key, Next};
use slipway_planner::{Plan, Role};

use super::choice::{Choice, Chooser, Situation};
use super::provision::{Outlook, Provisioner, Seating};
use super::{Activity, World, launch, nodes, soonest, together};
use crate::inventory::pod;
use crate::snapshot::leeway::Leeway;
use crate::snapshot::{Member, Snapshot};

/// Pods that the scheduler had already sent to a node have arrived this long after it was closed.
const SHORTEST_TRIAL: Duration = Duration::from_secs(1);
const LONGEST_TRIAL: Duration = Duration::from_secs(20 * 60);
/// The pause after a removal that was called off. It doubles each time in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MOST_DOUBLINGS: u32 = 9;

#[derive(Default)]
pub struct Disruption {
    chooser: Chooser,
    trial: Option<Trial>,
    called_off: u32,
    paused_until: Option<Instant>,
}

/// A removal that moves pods, and may still be called off.
struct Trial {
    reason: DisruptionReason,
    nodes: BTreeSet<String>,
    replacements: Vec<String>,
    began: Instant,
    cost_before: f64,
}

enum Verdict {
    Wait,
    Go,
    CallOff(String),
}

impl Disruption {
    pub fn chosen(&self) -> BTreeSet<String> {
        self.trial.as_ref().map(|trial| trial.nodes.clone()).unwrap_or_default()
    }

    pub fn reason(&self) -> Option<DisruptionReason> {
        self.trial.as_ref().map(|trial| trial.reason)
    }

    pub async fn advance(
        &mut self,
        world: &World,
        snapshot: &Snapshot,
        outlook: &Outlook,
        activity: &Activity,
        provisioner: &mut Provisioner,
    ) -> Result<Next> {
        let (at, pause) = (
            Situation { world, snapshot, outlook, activity },
            self.paused_until.and_then(|end| end.checked_duration_since(Instant::now())),
        );
        let (may_move, mut next) = (self.trial.is_none() && pause.is_none(), pause.map_or(Next::OnChange, Next::After));
        if let Some(trial) = &self.trial {
            match trial.verdict(snapshot, outlook) {
                Verdict::Wait => next = close(world, snapshot, &trial.nodes).await?.min(Next::After(SHORTEST_TRIAL)),
                Verdict::Go => return self.conclude(&at).await,
                Verdict::CallOff(cause) => return self.call_off(&at, &cause).await,
            }
        }
        let Some(placed) = &outlook.settled else { return Ok(next) };
        let (choice, later) = self.chooser.choose(&at, placed, may_move).await?;
        match choice {
            None => Ok(next.min(later)),
            Some(Choice::Plan(Empty, plan)) => remove_empty(world, snapshot, &plan).await,
            Some(Choice::Plan(reason, plan)) => {
                let launched = launch::all(world, snapshot, &plan.launches).await;
                promise(snapshot, &plan, &launched, provisioner);
                self.begin(&at, reason, &plan.removed, launched).await
            }
            Some(Choice::Static(node)) => {
                let standard = snapshot.members[node]
                    .pool
                    .and_then(|pool| Some((pool, snapshot.catalog.pools[pool].standard.as_ref()?)));
                let launched = together(
                    standard
                        .map(|(pool, shape)| launch::one(world, snapshot, pool, shape, Resources::default()))
                        .into_iter()
                        .collect(),
                )
                .await;
                self.begin(&at, Drifted, &[node], launched).await
            }
        }
    }

    /// A replacement that could not be claimed leaves pods without a place, which calls the trial off.
    async fn begin(
        &mut self,
        at: &Situation<'_>,
        reason: DisruptionReason,
        removed: &[usize],
        launched: Vec<Result<String>>,
    ) -> Result<Next> {
        let Situation { world, snapshot, .. } = at;
        let nodes: BTreeSet<String> = removed.iter().map(|node| snapshot.members[*node].name.clone()).collect();
        let replacements: Vec<String> = launched.iter().flatten().cloned().collect();
        tracing::info!(cluster = %world.scope.key, ?reason, nodes = nodes.len(), replacements = replacements.len(), "replacing nodes");
        world.metrics.decided(reason, !replacements.is_empty());
        let note =
            format!("{reason:?}: {} node(s) are to be replaced by {} new one(s)", nodes.len(), replacements.len());
        let claims = removed.iter().filter_map(|node| snapshot.members[*node].claim.as_deref());
        claims.for_each(|claim| world.scope.tenant.events.normal(claim, "DisruptionLaunching", &note));
        let trial = self.trial.insert(Trial {
            reason,
            nodes,
            replacements,
            began: Instant::now(),
            cost_before: snapshot.problem.cost(),
        });
        let closed = close(world, snapshot, &trial.nodes).await;
        soonest(launched.into_iter().map(|outcome| outcome.map(|_| Next::After(SHORTEST_TRIAL))).chain([closed]))
    }

    async fn conclude(&mut self, at: &Situation<'_>) -> Result<Next> {
        let Some(trial) = &self.trial else { return Ok(Next::OnChange) };
        let members: Vec<&Member> = at.snapshot.members.iter().filter(|member| member.is_chosen).collect();
        let known = together(members.iter().map(|member| has_only_known_pods(at.world, member)).collect()).await;
        if !known.into_iter().collect::<Result<Vec<bool>>>()?.into_iter().all(|is_known| is_known) {
            return Ok(Next::After(SHORTEST_TRIAL));
        }
        let deleted =
            soonest(together(members.iter().map(|member| delete(at.world, member, trial.reason)).collect()).await);
        if trial.reason == Underutilized {
            self.chooser.expect_less_than(trial.cost_before);
        }
        (self.trial, self.called_off) = (None, 0);
        deleted
    }

    async fn call_off(&mut self, at: &Situation<'_>, cause: &str) -> Result<Next> {
        let Situation { world, snapshot, outlook, .. } = at;
        let Some(trial) = self.trial.take() else { return Ok(Next::OnChange) };
        self.paused_until = Some(Instant::now() + FIRST_PAUSE * (1 << self.called_off.min(MOST_DOUBLINGS)));
        self.called_off += 1;
        tracing::info!(cluster = %world.scope.key, cause, "calling a replacement off");
        for claim in
            snapshot.members.iter().filter(|member| member.is_chosen).filter_map(|member| member.claim.as_deref())
        {
            world.scope.tenant.events.normal(claim, "DisruptionCancelled", cause);
        }
        for node in trial.replacements.iter().filter_map(|name| snapshot.member(name)) {
            let is_needed =
                snapshot.problem.has_workloads_on(node) || outlook.expected[node].iter().any(|pod| !pod.is_bound());
            if let Some(claim) = snapshot.members[node].claim.as_deref().filter(|_| !is_needed) {
                world.claims.delete(claim).await?;
            }
        }
        Ok(Next::After(Duration::ZERO))
    }
}

impl Trial {
    fn verdict(&self, snapshot: &Snapshot, outlook: &Outlook) -> Verdict {
        let member = |name: &String| {
            snapshot.member(name).map(|node| &snapshot.members[node]).filter(|member| !member.is_leaving())
        };
        if outlook.is_trial_broken || self.replacements.iter().any(|name| member(name).is_none()) {
            return Verdict::CallOff("its pods no longer have a place to go".to_owned());
        }
        if self.began.elapsed() > LONGEST_TRIAL {
            return Verdict::CallOff("its replacements are not ready after 20 minutes".to_owned());
        }
        let chosen: Vec<usize> = self
            .nodes
            .iter()
            .filter_map(|name| snapshot.member(name))
            .filter(|node| snapshot.members[*node].deleted_at().is_none())
            .collect();
        let workloads = chosen
            .iter()
            .flat_map(|node| &snapshot.members[*node].pods)
            .filter(|pod| pod.family.role == Role::Workload && pod.ends.is_none());
        let mut destinations =
            workloads.map(|pod| outlook.promises.get(&pod.uid)).chain(self.replacements.iter().map(Some));
        let is_closed = |node: &usize| snapshot.members[*node].node.as_deref().and_then(nodes::closing).is_none();
        let is_ready = self.began.elapsed() >= SHORTEST_TRIAL && chosen.iter().all(is_closed);
        let are_ready =
            destinations.all(|name| name.and_then(member).is_some_and(|one| one.is_in_service(snapshot.now)));

        let (leeway, is_due) = (Leeway::new(snapshot), is_ready && are_ready && outlook.settled.is_some());
        let balances = leeway.balances(self.reason);
        let obstacle = |node: &usize| {
            let is_overdrawn = snapshot.members[*node].pool.is_some_and(|pool| balances[pool] < 0);
            let cause = if is_overdrawn {
                Some("its NodePool's disruption budgets no longer allow it".to_owned())
            } else {
                leeway.obstacle(*node, self.reason)
            };
            cause.or_else(|| {
                (self.reason == Drifted && !snapshot.may_have_drifted(*node))
                    .then(|| "it is up to date again".to_owned())
            })
        };
        // A passing obstacle, such as a pod that is starting under a budget, should not waste replacements that boot.
        match chosen.iter().filter(|_| is_due || self.replacements.is_empty()).find_map(obstacle) {
            Some(cause) => Verdict::CallOff(cause),
            None if is_due => Verdict::Go,
            None => Verdict::Wait,
        }
    }
}

fn promise(snapshot: &Snapshot, plan: &Plan, launched: &[Result<String>], provisioner: &mut Provisioner) {
    let mut pods = vec![Vec::new(); snapshot.waiting.len()];
    for (group, pod) in plan.removed.iter().flat_map(|node| &snapshot.members[*node].movable) {
        pods[*group].push(pod.clone());
    }
    let seating = Seating::of(snapshot, plan, pods, &HashMap::new());
    provisioner.promise(seating.on_nodes.iter().map(|(pod, node)| (&**pod, snapshot.members[*node].name.as_str())));
    for (pods, name) in seating.on_launches.iter().zip(launched) {
        provisioner.promise(pods.iter().filter_map(|pod| Some((&**pod, name.as_deref().ok()?))));
    }
}

/// If a node turns out not to be empty, the next pass opens it again.
async fn remove_empty(world: &World, snapshot: &Snapshot, plan: &Plan) -> Result<Next> {
    world.metrics.decided(Empty, false);
    let members = plan.removed.iter().map(|node| &snapshot.members[*node]);
    let steps = members.map(async |member| {
        close_one(world, member).await?;
        if has_only_known_pods(world, member).await? { delete(world, member, Empty).await } else { Ok(Next::OnChange) }
    });
    soonest(together(steps.collect()).await)
}

async fn close(world: &World, snapshot: &Snapshot, names: &BTreeSet<String>) -> Result<Next> {
    let members = names.iter().filter_map(|name| snapshot.member(name)).map(|node| &snapshot.members[node]);
    soonest(together(members.map(|member| close_one(world, member)).collect()).await)
}

async fn close_one(world: &World, member: &Member) -> Result<Next> {
    if let Some((node, patch)) =
        world.nodes.get(&Key::global(&member.name)).and_then(|node| Some((node.clone(), nodes::closing(&node)?)))
    {
        world.nodes.patch(&node, patch).await?;
    }
    Ok(Next::OnChange)
}

/// Asks the server, since a cache can be behind.
async fn has_only_known_pods(world: &World, member: &Member) -> Result<bool> {
    let running_there = format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", member.name);
    let pods =
        Api::<Pod>::all(world.scope.tenant.client.clone()).list(&ListParams::default().fields(&running_there)).await?;
    let is_known = |pod: &Pod| member.pods.iter().any(|known| pod.metadata.uid.as_ref() == Some(&known.uid));
    Ok(pods.iter().all(|pod| pod::role(pod) != Role::Workload || is_known(pod)))
}

async fn delete(world: &World, member: &Member, reason: DisruptionReason) -> Result<Next> {
    let (Some(claim), Some(node)) = (&member.claim, &member.node) else { return Ok(Next::OnChange) };
    tracing::info!(cluster = %world.scope.key, node = node.name_any(), ?reason, "removing a node");
    let note = format!("it is {}", format!("{reason:?}").to_lowercase());
    world.scope.tenant.events.normal(&**node, "DisruptionTerminating", &note);
    world.scope.tenant.events.normal(&**claim, "DisruptionTerminating", &note);
    world.claims.delete(claim).await?;
    world.metrics.disrupted(claim, &format!("{reason:?}"));
    Ok(Next::OnChange)
}
