//! The status of NodePools.

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::karpenter::{
    ConsolidationPolicy, FULLY_SUPPORTED, NODE_CLASS_READY, NodePoolSpec, VALIDATION_SUCCEEDED,
};
use slipway_api::names::label;
use slipway_api::quantity::{NODES, Resources};
use slipway_api::{NodeClaim, NodePool};

use crate::World;
use crate::catalog::Catalog;
use crate::snapshot::Snapshot;

pub async fn report(world: &World, catalog: &Catalog, snapshot: &Snapshot) -> Result<()> {
    for pool in &catalog.pools {
        let mut status = pool.status.clone().unwrap_or_default();
        status.resources = usage(pool, catalog, snapshot);
        status.nodes = status.resources.get(NODES);
        let class_fault = catalog.class(&pool.spec.template.spec.node_class_ref).err();
        let fault = catalog.choices_for_pool(pool).err();
        for (kind, fault) in [
            (VALIDATION_SUCCEEDED, fault.clone().filter(|_| class_fault.is_none())),
            (NODE_CLASS_READY, class_fault),
            (FULLY_SUPPORTED, unsupported(&pool.spec)),
            (READY, fault),
        ] {
            let finding = fault.unwrap_or_else(|| Finding::yes(kind));
            condition::set(&mut status.conditions, kind, finding, pool.metadata.generation, Timestamp::now());
        }
        world.pools.set_status(pool, status).await?;
    }
    Ok(())
}

pub fn is_from(claim: &NodeClaim, pool: &NodePool) -> bool {
    claim.labels().get(label::NODE_POOL) == pool.metadata.name.as_ref()
}

pub fn usage(pool: &NodePool, catalog: &Catalog, snapshot: &Snapshot) -> Resources {
    let mut used = Resources::default();
    for claim in snapshot.claims.iter().filter(|claim| is_from(claim, pool)) {
        let launched =
            claim.status.as_ref().map(|status| status.capacity.clone()).filter(|capacity| !capacity.is_empty());
        let capacity =
            launched.or_else(|| Some(catalog.choice_for_claim(claim).ok()?.offering.capacity.as_ref().clone()));
        used.add_machine(&capacity.unwrap_or_default());
    }
    used
}

fn unsupported(spec: &NodePoolSpec) -> Option<Finding> {
    let (disruption, requirements) = (&spec.disruption, &spec.template.spec.requirements);
    let fields = [
        (
            disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty,
            "disruption.consolidationPolicy acts as WhenEmpty",
        ),
        (
            disruption.budgets.iter().any(|budget| budget.schedule.is_some()),
            "a budget with a schedule is always in force",
        ),
        (requirements.iter().any(|requirement| requirement.min_values.is_some()), "minValues is ignored"),
        (spec.replicas.is_some(), "replicas is ignored"),
    ];
    let notes: Vec<&str> = fields.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
    (!notes.is_empty()).then(|| Finding::no("FieldsNotHonoured", notes.join("; ")))
}
