//! From a plan to NodeClaims, and from a NodeClaim to a Machine.

use anyhow::Result;
use kube::ResourceExt;
use slipway_api::cluster::NODES_READY;
use slipway_api::condition::Finding;
use slipway_api::machine::{ClaimRef, MachineSpec};
use slipway_api::names::{self, SYSTEM_NAMESPACE, label};
use slipway_api::quantity::Resources;
use slipway_api::{Machine, NodeClaim};
use slipway_operator::describe;
use slipway_planner::{Labels, Launch, Shape};

use super::{World, together};
use crate::catalog::offering_for_claim;
use crate::inventory::Limit;
use crate::snapshot::{Snapshot, limit_message};

/// Returns the name that each Machine will have.
pub async fn all(world: &World, snapshot: &Snapshot, launches: &[Launch]) -> Vec<Result<String>> {
    let (problem, catalog) = (&snapshot.problem, &snapshot.catalog);
    together(
        launches
            .iter()
            .map(|launch| {
                let mut requests = Resources::default();
                for (group, count) in &launch.pods {
                    let own = problem.groups[*group].demand.requests.iter();
                    for (name, wanted) in own.filter(|(name, _)| !catalog.attach_limits.contains_key(*name)) {
                        *requests.0.entry(name.clone()).or_default() += wanted * *count as i64;
                    }
                }
                one(world, snapshot, catalog.pool_of[launch.shape], &problem.shapes[launch.shape], requests)
            })
            .collect(),
    )
    .await
}

pub async fn one(
    world: &World,
    snapshot: &Snapshot,
    pool: usize,
    shape: &Shape,
    requests: Resources,
) -> Result<String> {
    let claim = snapshot.catalog.claim_for(&snapshot.inventory, pool, shape, requests);
    // By apply, because a plain create of a new kind is held up for 2 s.
    let claim = world.claims.apply(&claim).await.inspect_err(|error| {
        let cause = format!(
            "a NodeClaim of NodePool {} cannot be written: {}",
            snapshot.catalog.pools[pool].name,
            describe(error)
        );
        world.scope.report(NODES_READY, Finding::no("ClaimRefused", cause));
    })?;
    world.metrics.created(&claim);
    let node = snapshot.inventory.machine_name(&claim).unwrap_or_default();
    tracing::info!(cluster = %world.scope.key, node, shape = shape.labels.get(label::INSTANCE_TYPE), "adding a node");
    Ok(node)
}

/// The Machine for a claim and the labels of its Node, if `limits` have room for it. It is then counted against them.
pub fn admit(
    snapshot: &Snapshot,
    claim: &NodeClaim,
    name: &str,
    limits: &mut [Limit],
) -> Result<(Machine, Labels), Finding> {
    let (class, offering, labels) = offering_for_claim(&snapshot.inventory, claim)?;
    for limit in limits.iter().filter(|limit| limit.covers(&class.provider)) {
        let mut used = limit.used.clone();
        used.add_machine(&offering.capacity);
        if let Some(resource) = limit.most.exceeded_by(&used) {
            return Err(Finding::no("LimitExceeded", limit_message(&limit.owner, &limit.most, resource)));
        }
    }
    limits
        .iter_mut()
        .filter(|limit| limit.covers(&class.provider))
        .for_each(|limit| limit.used.add_machine(&offering.capacity));

    let of_pool = labels.iter().filter(|(key, _)| offering.labels.get(key).is_none());
    let spec = MachineSpec {
        cluster_id: snapshot.inventory.cluster_id.clone().unwrap_or_default(),
        provider: class.provider.clone(),
        instance_type: offering.label(label::INSTANCE_TYPE).to_owned(),
        zone: offering.label(label::ZONE).to_owned(),
        capacity_type: offering.label(label::CAPACITY_TYPE).to_owned(),
        claim: ClaimRef { name: claim.name_any(), uid: claim.uid().unwrap_or_default() },
        node_class: class.spec.as_deref().cloned(),
        taints: [&claim.spec.node.taints[..], &claim.spec.node.startup_taints].concat(),
        labels: of_pool.map(|(key, value)| (key.clone(), value.clone())).collect(),
        adopts: None,
    };
    Ok((machine(name, spec), labels))
}

pub fn machine(name: &str, spec: MachineSpec) -> Machine {
    let cluster_id = spec.cluster_id.clone();
    let mut machine = Machine::new(name, spec);
    machine.metadata.namespace = Some(SYSTEM_NAMESPACE.to_owned());
    machine.metadata.labels = Some([(label::CLUSTER_ID.to_owned(), cluster_id)].into());
    machine.metadata.finalizers = Some(vec![names::FINALIZER.to_owned()]);
    machine
}
