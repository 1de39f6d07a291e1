//! Takes over the NodeClaims that an attached cluster already has, with their running machines.
//!
//! A claim is left wholly alone until its provider has confirmed that the machine is this cluster's.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::NodeClaim;
use slipway_api::condition::{self, READY};
use slipway_api::machine::{ClaimRef, MachineSpec};
use slipway_api::names::label;
use slipway_operator::Next;
use slipway_provider::Provider;

use super::{World, launch, soonest, together};
use crate::inventory::machine_name;

/// The provider from which a claim's machine is yet to be taken over.
pub fn awaited<'a>(world: &'a World, claim: &NodeClaim) -> Option<&'a dyn Provider> {
    let is_ours = claim.annotations().get(label::CLUSTER_ID) == Some(&world.scope.id);
    claim.status.as_ref()?.provider_id.as_ref().filter(|_| world.is_attached && !is_ours)?;
    world.scope.management.provider_of(&claim.spec.node.node_class_ref).filter(|provider| provider.adopts())
}

/// Says whether the autoscaler knows all the nodes that it is going to get. Until then it would miscount its pools.
pub async fn advance(world: &World) -> Result<bool> {
    let claims = world.claims.select(|claim| awaited(world, claim).is_some());
    let steps = together(claims.iter().map(|claim| step(world, claim)).collect()).await;
    let is_settled = steps.iter().all(|step| matches!(step, Ok(Step::Refused)));
    soonest(steps.into_iter().map(|step| step.map(|_| Next::OnChange))).map(|_| is_settled)
}

enum Step {
    Underway,
    Refused,
}

async fn step(world: &World, claim: &Arc<NodeClaim>) -> Result<Step> {
    let (scope, name) = (&world.scope, machine_name(&world.scope.id, claim));
    let refuse = |cause: &str| {
        scope.tenant.events.warning(&**claim, "AdoptionRefused", &format!("it is left as it is: {cause}"));
        Ok(Step::Refused)
    };
    let Some(provider) = awaited(world, claim) else { return Ok(Step::Underway) };
    if let Err(refusal) = scope.management.grant(&*scope.cluster()?, provider) {
        return refuse(&refusal.message);
    }
    match scope.machine(&name) {
        None => drop(scope.management.machines.apply(&launch::machine(&name, spec_for(world, claim, provider))).await?),
        Some(machine) if machine.provider_id().is_some() => {
            world.claims.patch(claim, json!({"metadata": {"annotations": {label::CLUSTER_ID: scope.id}}})).await?;
            scope.tenant.events.normal(&**claim, "Adopted", &format!("its machine is now Machine {name}"));
        }
        Some(machine) => {
            let ready = condition::find(machine.conditions(), READY);
            if let Some(fault) = ready.filter(|ready| ready.reason != slipway_api::machine::LAUNCHING) {
                return refuse(&fault.message);
            }
        }
    }
    Ok(Step::Underway)
}

fn spec_for(world: &World, claim: &NodeClaim, provider: &dyn Provider) -> MachineSpec {
    let [instance_type, zone, capacity_type] = [label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE]
        .map(|key| claim.labels().get(key).cloned().unwrap_or_default());
    MachineSpec {
        cluster_id: world.scope.id.clone(),
        provider: provider.name().to_owned(),
        instance_type,
        zone,
        capacity_type,
        claim: ClaimRef { name: claim.name_any(), uid: claim.uid().unwrap_or_default() },
        adopts: claim.status.as_ref().and_then(|status| status.provider_id.clone()),
        ..MachineSpec::default()
    }
}
