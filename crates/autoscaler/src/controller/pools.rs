//! NodePools: the nodes of those that have replicas, and the status of all.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::karpenter::{
    NODE_CLASS_READY, NODE_POOL_HASH, NODE_POOL_HASH_VERSION, NODE_REGISTRATION_HEALTHY, NodePoolStatus, REGISTERED,
    VALIDATION_SUCCEEDED,
};
use slipway_api::quantity::{NODES, Resources};
use slipway_api::{NodeClaim, NodePool};
use slipway_operator::{Key, Next};

use super::{World, launch, soonest, together};
use crate::catalog::stamps;
use crate::snapshot::Snapshot;
use crate::snapshot::leeway::Leeway;

/// The rest follow in the next passes.
const MOST_REPLICAS_AT_ONCE: usize = 200;

pub async fn keep(world: &World, snapshot: &Snapshot) -> Result<Next> {
    let (mut outcomes, failed) = (Vec::new(), std::mem::take(&mut *world.failed_to_register.lock()));
    for (index, pool) in snapshot.inventory.pools.iter().enumerate() {
        if pool.spec.replicas.is_some() {
            outcomes.push(keep_replicas(world, snapshot, index).await);
        }
        let report = async {
            if pool.spec.origin.is_provisioner {
                return report_on_provisioner(world, pool, status(snapshot, index, failed.contains(&index))).await;
            }
            let pool = world.pools.set_status(pool, status(snapshot, index, failed.contains(&index))).await?;
            let stamps = stamps(&snapshot.catalog.pools[index], None);
            if [NODE_POOL_HASH, NODE_POOL_HASH_VERSION]
                .iter()
                .any(|key| pool.annotations().get(*key) != stamps.get(*key))
            {
                world.pools.patch(&pool, json!({"metadata": {"annotations": stamps}})).await?;
            }
            Ok(Next::OnChange)
        };
        outcomes.push(report.await);
    }
    soonest(outcomes)
}

/// Karpenter's own CRD prunes some fields of a condition, so only those that it keeps are compared.
async fn report_on_provisioner(world: &World, pool: &NodePool, status: NodePoolStatus) -> Result<Next> {
    let Some(provisioner) = world.provisioners.get(&Key::of(pool)) else { return Ok(Next::OnChange) };
    let mut own = provisioner.status.clone().unwrap_or_default();
    let [before, now] = [&own.conditions, &status.conditions].map(|all| condition::find(all, READY).map(Finding::from));
    if let Some(ready) = now.filter(|now| before.as_ref() != Some(now) || own.resources != status.resources) {
        own.resources = status.resources;
        condition::set(&mut own.conditions, READY, ready, None, jiff::Timestamp::now());
        world.provisioners.set_status(&provisioner, own).await?;
    }
    Ok(Next::OnChange)
}

async fn keep_replicas(world: &World, snapshot: &Snapshot, pool: usize) -> Result<Next> {
    let (short, surplus) = snapshot.static_change(pool, &Leeway::new(snapshot));
    for claim in surplus.into_iter().filter_map(|node| snapshot.members[node].claim.as_deref()) {
        world.scope.tenant.events.normal(
            claim,
            "DisruptionTerminating",
            "its NodePool has more nodes than its replicas",
        );
        world.claims.delete(claim).await?;
    }
    let Some(shape) = snapshot.catalog.pools[pool].standard.as_ref().filter(|_| short > 0) else {
        return Ok(Next::OnChange);
    };
    if let Some(wait) = world.pause_left() {
        return Ok(Next::After(wait));
    }
    let launches =
        (0..short.min(MOST_REPLICAS_AT_ONCE)).map(|_| launch::one(world, snapshot, pool, shape, Resources::default()));
    soonest(together(launches.collect()).await.into_iter().map(|outcome| outcome.map(|_| Next::OnChange)))
}

fn status(snapshot: &Snapshot, index: usize, has_failed_to_register: bool) -> NodePoolStatus {
    let (pool, fault) = (&snapshot.inventory.pools[index], &snapshot.catalog.pools[index].fault);
    let mut status = NodePoolStatus { resources: Resources::default(), ..pool.status.clone().unwrap_or_default() };
    let own = || snapshot.members.iter().zip(&snapshot.problem.nodes).filter(|(member, _)| member.pool == Some(index));
    for (name, amount) in own().flat_map(|(_, node)| node.shape.charge.iter()) {
        status.resources.0.insert(name.clone(), status.resources.get(name).saturating_add(*amount));
    }
    status.nodes = status.resources.get(NODES);

    let class = snapshot.inventory.class(&pool.spec.template.spec.node_class_ref);
    let generation = class.as_ref().ok().and_then(|class| class.generation);
    let is_about_the_past = |health: &condition::Condition| {
        status.node_class_observed_generation != generation || health.observed_generation != pool.metadata.generation
    };
    let earlier =
        condition::find(&status.conditions, NODE_REGISTRATION_HEALTHY).filter(|health| !is_about_the_past(health));
    let has_registered = |claim: &NodeClaim| {
        let registered =
            condition::find(claim.conditions(), REGISTERED).filter(|registered| registered.status == "True");
        registered.is_some_and(|registered| {
            earlier.is_none_or(|health| registered.last_transition_time > health.last_transition_time)
        })
    };
    let health = if has_failed_to_register {
        Some(Finding::no("RegistrationFailed", "one of its machines did not register within 15 minutes"))
    } else if own().any(|(member, _)| member.claim.as_deref().is_some_and(has_registered)) {
        Some(Finding::yes(NODE_REGISTRATION_HEALTHY))
    } else {
        earlier.map(Finding::from)
    };
    status.node_class_observed_generation = generation;

    let class_fault = class.err();
    let unless = |kind: &'static str, fault: Option<Finding>| (kind, Some(fault.unwrap_or_else(|| Finding::yes(kind))));
    for (kind, finding) in [
        unless(VALIDATION_SUCCEEDED, fault.clone().filter(|fault| Some(fault) != class_fault.as_ref())),
        unless(NODE_CLASS_READY, class_fault),
        unless(READY, fault.clone()),
        (NODE_REGISTRATION_HEALTHY, health),
    ] {
        match finding {
            Some(finding) => {
                condition::set(&mut status.conditions, kind, finding, pool.metadata.generation, snapshot.now)
            }
            None => status.conditions.retain(|condition| condition.type_ != kind),
        }
    }
    status
}
