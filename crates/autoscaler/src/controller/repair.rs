//! Removes nodes that have stopped being Ready, unless so many have that the cause is probably not in them.

use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use slipway_api::NodePool;
use slipway_api::duration::Span;
use slipway_api::names::annotation::DO_NOT_DISRUPT;
use slipway_operator::{Key, Next, awake};

use super::World;
use crate::snapshot::member::is_ready;
use crate::snapshot::{Member, Snapshot};

/// On a NodePool: how long its nodes may be unready, or `Never`.
const REPAIR_AFTER: &str = "slipway.dev/repair-after";
const USUAL_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// One in so many of a pool's nodes, rounded up.
const MOST_UNREADY: usize = 5;

/// `grace` is what is left of the nodes' time to report after a start or a suspend.
pub async fn replace_dead(world: &World, snapshot: &Snapshot, grace: Option<Duration>) -> Result<Next> {
    let (events, mut next) = (&world.scope.tenant.events, Next::OnChange);
    for member in snapshot.members.iter().filter(|_| grace.is_none()) {
        let (Some(since), Some(pool), Some(claim)) = (member.unready_since(), member.pool, &member.claim) else {
            continue;
        };
        let Some(patience) = patience(world, &snapshot.inventory.pools[pool]).filter(|_| !member.is_leaving()) else {
            continue;
        };
        if let Some(wait) = patience.checked_sub(awake::since(since)) {
            next = next.min(Next::After(wait));
        } else if let Some(cause) = obstacle(snapshot, member) {
            events.warning(&**claim, "NodeRepairBlocked", &cause);
        } else if let Some(machine) = world.scope.machine(&member.machine)
            && world.nodes.fetch(&Key::global(&member.name)).await?.is_some_and(|node| !is_ready(&node))
        {
            tracing::info!(cluster = %world.scope.key, node = member.name, "removing a dead node");
            events.warning(
                &**claim,
                "NodeRepair",
                &format!("its Node has not been Ready for {} s", patience.as_secs()),
            );
            // Not the claim, whose drain would wait for a kubelet that is not there.
            world.scope.management.machines.delete(&machine).await?;
        }
    }
    Ok(next)
}

fn patience(world: &World, pool: &NodePool) -> Option<Duration> {
    match pool.annotations().get(REPAIR_AFTER).cloned().map(Span::try_from) {
        Some(Ok(span)) => span.length(),
        Some(Err(error)) => {
            world.scope.tenant.events.warning(
                pool,
                "InvalidAnnotation",
                &format!("{REPAIR_AFTER}: {error}; no node is repaired"),
            );
            None
        }
        None => Some(USUAL_PATIENCE),
    }
}

fn obstacle(snapshot: &Snapshot, member: &Member) -> Option<String> {
    let siblings = || snapshot.members.iter().filter(|other| other.pool == member.pool);
    let (all, unready) = (siblings().count(), siblings().filter(|other| other.unready_since().is_some()).count());
    if let Some(volume) = &member.volume {
        Some(format!("the volume {volume} would go with it; delete the NodeClaim to remove it anyway"))
    } else if member.node.as_ref()?.annotations().get(DO_NOT_DISRUPT).is_some_and(|value| value == "true") {
        Some(format!("it has the annotation {DO_NOT_DISRUPT}"))
    } else {
        (unready > all.div_ceil(MOST_UNREADY))
            .then(|| "more than a fifth of its NodePool's nodes are not Ready".to_owned())
    }
}
