//! The life of a NodeClaim until its deletion: launch, registration, initialisation and expiry.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::karpenter::{DRAINED, FINALIZER, HASH_VERSION, NODE_POOL_HASH_VERSION, REGISTERED};
use slipway_api::machine::{self, SOLD_OUT};
use slipway_api::names::{SYSTEM_NAMESPACE, annotation, label};
use slipway_api::{Machine, NodeClaim};
use slipway_operator::{Key, Next, awake};
use slipway_planner::Labels;
use slipway_provider::{Provider, USUAL_TIME_TO_REGISTER};

use super::provision::Outlook;
use super::{Activity, Disruption, World, doors, launch, nodes, soonest, termination, together, until};
use crate::catalog::stamps;
use crate::snapshot::Snapshot;

const INTERRUPTED: &str = "Interrupted";
/// Beyond the time to register.
const TIME_TO_START: Duration = Duration::from_mins(15);
/// However short `expireAfter` is, a node serves this long, or its pods would never run.
const SHORTEST_SERVICE: Duration = Duration::from_secs(10);

pub struct Steps<'a> {
    pub world: &'a World,
    pub snapshot: &'a Snapshot,
    pub outlook: &'a Outlook,
    pub activity: &'a Activity,
    pub disruption: &'a Disruption,
}

type Admission = Result<(Machine, Labels), Finding>;

impl Steps<'_> {
    /// One claim's failure does not keep the others from their turn.
    pub async fn advance_all(&self) -> Result<Next> {
        let (members, mut limits) = (&self.snapshot.members, self.snapshot.inventory.limits.clone());
        let mut claimed: Vec<(usize, &NodeClaim)> =
            (0..members.len()).filter_map(|node| Some((node, members[node].claim.as_deref()?))).collect();
        // Limits go to the oldest.
        claimed.sort_by_key(|(_, claim)| (&claim.metadata.creation_timestamp, &claim.metadata.name));
        let mut steps = Vec::new();
        for (node, claim) in claimed {
            let is_new = claim.metadata.deletion_timestamp.is_none()
                && claim.status.as_ref().is_none_or(|status| status.node_name.is_none())
                && self.world.scope.machine(&members[node].machine).is_none();
            steps.push(self.advance(
                node,
                claim,
                is_new.then(|| launch::admit(self.snapshot, claim, &members[node].machine, &mut limits)),
            ));
        }
        let mut outcomes = together(steps).await;
        outcomes.push(self.remove_unclaimed().await);
        soonest(outcomes)
    }

    async fn advance(&self, node: usize, claim: &NodeClaim, admission: Option<Admission>) -> Result<Next> {
        let (world, member) = (self.world, &self.snapshot.members[node]);
        if claim.metadata.deletion_timestamp.is_some() {
            return termination::terminate(world, self.snapshot, self.outlook, member, claim).await;
        }
        if !claim.finalizers().iter().any(|held| held == FINALIZER) {
            return world.claims.add_finalizer(claim, FINALIZER).await.map(|_| Next::OnChange);
        }
        let machine = match (admission, world.scope.machine(&member.machine)) {
            (Some(Ok((machine, labels))), _) => return self.launch(claim, &machine, labels).await,
            (Some(Err(fault)), _) => return self.give_up(claim, fault).await,
            (None, Some(machine)) => machine,
            (None, None) => {
                return match world.scope.management.machines.fetch(&Key::new(SYSTEM_NAMESPACE, &member.machine)).await?
                {
                    None => self.give_up(claim, Finding::no("MachineGone", "its machine is gone")).await,
                    Some(_) => Ok(Next::OnChange),
                };
            }
        };
        if let Some(refusal) = refusal(&machine) {
            return self.give_up(claim, refusal).await;
        }
        if machine.metadata.deletion_timestamp.is_some() || member.deleted_at().is_some() {
            return world.claims.delete(claim).await.map(|()| Next::OnChange);
        }
        if let Some(cause) = machine.annotations().get(annotation::INTERRUPTED) {
            return self.give_up(claim, Finding::no(INTERRUPTED, cause)).await;
        }
        let has_registered = condition::holds(claim.conditions(), REGISTERED);
        if member.node.is_none()
            && has_registered
            && world.nodes.fetch(&Key::global(member.last_name())).await?.is_none()
        {
            return self.give_up(claim, Finding::no("NodeGone", "its Node is gone")).await;
        }
        let next = match self.deadline(node, claim) {
            Ok(next) => next,
            Err(missed) => return self.give_up(claim, missed).await,
        };
        if let Some(stamps) = self.restamping(node, claim) {
            return world.claims.patch(claim, json!({"metadata": {"annotations": stamps}})).await.map(|_| next);
        }
        let changed =
            match member.node.as_deref().zip(nodes::change(member, claim, || doors::should_hold(self.outlook, node))) {
                Some((object, patch)) => Some(world.nodes.patch(object, patch).await?),
                None => None,
            };
        let status = self.status(node, claim, &machine, changed.as_ref().or(member.node.as_deref()));
        if claim.status.as_ref() != Some(&status) {
            world.claims.set_status(claim, status).await?;
        }
        // It becomes Consolidatable by the clock alone.
        let quiet_from = self.activity.quiet_from(self.snapshot, node, Duration::ZERO);
        Ok(quiet_from.map_or(next, |time| next.min(until(time, self.snapshot.now))))
    }

    async fn launch(&self, claim: &NodeClaim, machine: &Machine, labels: Labels) -> Result<Next> {
        // So that the Node and the pool's status can be read from the claim, whoever wrote it.
        let mut patch = json!({"metadata": {"labels": labels}});
        if self.world.is_attached {
            patch["metadata"]["annotations"] = json!({label::CLUSTER_ID: self.world.scope.id});
        }
        if self.world.is_attached || labels != *claim.labels() {
            self.world.claims.patch(claim, patch).await?;
        }
        self.world.scope.management.machines.apply(machine).await.map(|_| Next::OnChange)
    }

    /// When its time is up, or why it is.
    fn deadline(&self, node: usize, claim: &NodeClaim) -> Result<Next, Finding> {
        let (member, now) = (&self.snapshot.members[node], self.snapshot.now);
        let (created, mut next) = (claim.creation_timestamp().map_or(now, |created| created.0), Next::OnChange);
        let provider = self.world.scope.management.provider_of(&claim.spec.node.node_class_ref);
        let to_register = provider.map_or(USUAL_TIME_TO_REGISTER, Provider::time_to_register);
        let to_start = to_register + TIME_TO_START;
        let late =
            |verb: &str, limit: Duration| format!("its node did not {verb} within {} minutes", limit.as_secs() / 60);
        if member.node.is_none() {
            next = Next::After(to_register.checked_sub(awake::since(created)).ok_or_else(|| {
                self.world.failed_to_register.lock().extend(member.pool);
                Finding::no("FailedRegistration", late("register", to_register))
            })?);
        } else if member.is_booting() && member.movable.is_empty() && member.volume.is_none() {
            let missed = || Finding::no("FailedInitialization", late("start", to_start));
            next = Next::After(to_start.checked_sub(awake::since(created)).ok_or_else(missed)?);
        }
        let expiry = claim.spec.node.expire_after.length().and_then(|life| created.checked_add(life).ok());
        let earliest = member.started_at().unwrap_or(created + to_start).checked_add(SHORTEST_SERVICE).ok();
        match (expiry.zip(earliest).map(|(expiry, earliest)| expiry.max(earliest)), &member.volume) {
            (Some(end), _) if end > now => next = next.min(until(end, now)),
            (Some(_), Some(volume)) => {
                let note = format!(
                    "it has expired, but the volume {volume} would go with it; delete the NodeClaim to remove it anyway"
                );
                self.world.scope.tenant.events.warning(claim, "DisruptionBlocked", &note);
            }
            (Some(_), None) => return Err(Finding::no("Expired", "it has reached its expireAfter")),
            (None, _) => {}
        }
        Ok(next)
    }

    /// Hashes of another version are replaced by today's, so that a new way of hashing replaces no node.
    fn restamping(&self, node: usize, claim: &NodeClaim) -> Option<Labels> {
        let pool = self.snapshot.members[node].pool?;
        let is_current = claim.annotations().get(NODE_POOL_HASH_VERSION).is_some_and(|version| version == HASH_VERSION);
        let class = self.snapshot.inventory.class(&claim.spec.node.node_class_ref).ok().filter(|_| !is_current)?;
        self.snapshot.by_hashes(node, pool).is_none().then(|| stamps(&self.snapshot.catalog.pools[pool], Some(class)))
    }

    /// Deletes the claim, so that its pods are planned again.
    async fn give_up(&self, claim: &NodeClaim, Finding { reason, message, .. }: Finding) -> Result<Next> {
        let world = self.world;
        tracing::info!(cluster = %world.scope.key, claim = claim.name_any(), reason, "giving up a NodeClaim");
        world.scope.tenant.events.warning(claim, &reason, &message);
        // None of these can happen again at once.
        if ![SOLD_OUT, INTERRUPTED, "Expired"].contains(&reason.as_str()) {
            *world.last_given_up.lock() = Some(Instant::now());
        }
        world.claims.delete(claim).await?;
        world.metrics.disrupted(claim, &reason);
        Ok(Next::OnChange)
    }

    /// For a tenant that has taken a claim's finalizer away.
    async fn remove_unclaimed(&self) -> Result<Next> {
        let Self { world, snapshot, .. } = self;
        let is_claimed = |name: &str| snapshot.member(name).is_some_and(|node| snapshot.members[node].claim.is_some());
        for machine in world.scope.machines() {
            if machine.metadata.deletion_timestamp.is_none() && !is_claimed(&machine.name_any()) {
                let claim = world.claims.fetch(&Key::global(&machine.spec.claim.name)).await?;
                if claim.is_none_or(|claim| claim.uid().as_ref() != Some(&machine.spec.claim.uid)) {
                    // The cloud controller knows a Node for a Machine's only by its name.
                    let is_renamed = machine.node_name() != machine.name_any();
                    if let Some(node) = world.nodes.get(&Key::global(machine.node_name())).filter(|_| is_renamed) {
                        world.nodes.delete(&node).await?;
                    }
                    world.scope.management.machines.delete(&machine).await?;
                }
            }
        }
        // In an attached cluster the same finalizer may be Karpenter's.
        for member in snapshot.members.iter().filter(|member| member.claim.is_none() && member.deleted_at().is_some()) {
            if let Some(node) =
                member.node.as_ref().filter(|_| !world.is_attached || member.name.starts_with(&world.scope.id))
            {
                world.nodes.remove_finalizer(node, FINALIZER).await?;
            }
        }
        Ok(Next::OnChange)
    }
}

/// Why a Machine will never run.
fn refusal(machine: &Machine) -> Option<Finding> {
    let ready = Finding::from(condition::find(machine.conditions(), READY)?);
    let is_pending = machine.status.as_ref().is_some_and(|status| status.phase == machine::Phase::Pending);
    (!ready.holds && (is_pending || machine.is_sold_out())).then_some(ready)
}

/// What the oldest claim that is not in service waits for.
pub fn readiness(snapshot: &Snapshot) -> Finding {
    let unmet = snapshot.members.iter().filter_map(|member| {
        let claim = member.claim.as_ref()?;
        let kind = if claim.metadata.deletion_timestamp.is_some() { DRAINED } else { READY };
        Some((
            claim.creation_timestamp(),
            member,
            condition::find(claim.conditions(), kind).filter(|condition| condition.status != "True")?,
        ))
    });
    match unmet.min_by_key(|(created, ..)| created.clone()) {
        Some((_, member, unmet)) => Finding::no("NodeNotInService", format!("node {}: {}", member.name, unmet.message)),
        None => Finding::yes("InService"),
    }
}
