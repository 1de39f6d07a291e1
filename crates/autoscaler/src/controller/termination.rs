//! The end of a NodeClaim: drain its node, delete its Machine, and only then let the Node and the claim go.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::NodeClaim;
use slipway_api::condition::{self, Finding};
use slipway_api::karpenter::{DRAINED, FINALIZER, INSTANCE_TERMINATING, TERMINATION_TIMESTAMP, VOLUMES_DETACHED};
use slipway_api::names::label;
use slipway_operator::{Key, Next, awake};

use super::drain::Drain;
use super::provision::Outlook;
use super::{World, nodes};
use crate::snapshot::{Member, Snapshot};

const RETRY: Duration = Duration::from_secs(1);
/// Volumes that are still attached this long after the drain belong to pods that stay, or to a driver that is stuck.
const PATIENCE_FOR_VOLUMES: Duration = Duration::from_secs(120);

pub async fn terminate(
    world: &World,
    snapshot: &Snapshot,
    outlook: &Outlook,
    member: &Member,
    claim: &NodeClaim,
) -> Result<Next> {
    if let Some(machine) = world.scope.machine(&member.machine) {
        if let Some(node) = member.node.as_deref().filter(|_| machine.metadata.deletion_timestamp.is_none()) {
            let drain = Drain { world, snapshot, outlook, member, deadline: member.deadline() };
            if !vacate(&drain, claim, node).await? {
                return Ok(Next::After(RETRY));
            }
        }
        return world.scope.management.machines.delete(&machine).await.map(|()| Next::OnChange);
    }
    if let Some(node) = &member.node {
        match node.metadata.deletion_timestamp {
            Some(_) => world.nodes.remove_finalizer(node, FINALIZER).await?,
            None => world.nodes.delete(node).await?,
        }
        return Ok(Next::OnChange);
    }
    // No kubelet is left to confirm their end, and the pod collector would take most of a minute.
    // That includes pods that have finished, which the cache leaves out.
    // A cloud may have given the name to another machine already.
    if world.nodes.fetch(&Key::global(member.last_name())).await?.is_none() {
        let left = ListParams::default().fields(&format!("spec.nodeName={}", member.last_name()));
        for pod in &Api::<Pod>::all(world.scope.tenant.client.clone()).list(&left).await? {
            world.pods.delete_at_once(pod).await?;
        }
    }
    world.claims.remove_finalizer(claim, FINALIZER).await?;
    world.metrics.terminated(claim);
    Ok(Next::OnChange)
}

/// Takes one step in emptying a node, and says whether its machine can go.
async fn vacate(drain: &Drain<'_>, claim: &NodeClaim, node: &Node) -> Result<bool> {
    let (world, now) = (drain.world, drain.snapshot.now);
    let node = &match nodes::closing(node) {
        Some(patch) => world.nodes.patch(node, patch).await?,
        None => node.clone(),
    };
    let claim = &match drain.deadline.filter(|_| !claim.annotations().contains_key(TERMINATION_TIMESTAMP)) {
        Some(end) => {
            world.claims.patch(claim, json!({"metadata": {"annotations": {TERMINATION_TIMESTAMP: end}}})).await?
        }
        None => claim.clone(),
    };

    let is_overdue = drain.deadline.is_some_and(|end| end < now);
    let drained = if is_overdue { Finding::yes("GracePeriodOver") } else { drain.step().await? };
    // Not before its pods have gone: until then it may be the only node that can reach them.
    if drained.holds && !node.labels().contains_key(label::EXCLUDE_FROM_BALANCERS) {
        world.nodes.patch(node, json!({"metadata": {"labels": {label::EXCLUDE_FROM_BALANCERS: "karpenter"}}})).await?;
    }
    let mut status = claim.status.clone().unwrap_or_default();
    let drained_since = condition::find(&status.conditions, DRAINED).filter(|drained| drained.status == "True");
    let has_waited =
        drained_since.is_some_and(|drained| awake::since(drained.last_transition_time.0) > PATIENCE_FOR_VOLUMES);
    let detached = match node.status.iter().flat_map(|status| status.volumes_attached.iter().flatten()).next() {
        Some(volume) => Finding::no("AwaitingVolumeDetachment", format!("waiting for {} to be detached", volume.name)),
        None => Finding::yes(VOLUMES_DETACHED),
    };
    let is_vacant = drained.holds && (detached.holds || has_waited || is_overdue);
    let stages = [
        (VOLUMES_DETACHED, drained.holds.then_some(detached)),
        (INSTANCE_TERMINATING, is_vacant.then(|| Finding::yes(INSTANCE_TERMINATING))),
    ];
    for (kind, finding) in [(DRAINED, Some(drained))].into_iter().chain(stages) {
        finding
            .into_iter()
            .for_each(|finding| condition::set(&mut status.conditions, kind, finding, claim.metadata.generation, now));
    }
    world.claims.set_status(claim, status).await.map(|_| is_vacant)
}
