//! From a shape to a NodeClaim, and from a NodeClaim to an offering.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use slipway_api::NodeClaim;
use slipway_api::condition::Finding;
use slipway_api::karpenter::{
    self, ClaimResources, HASH_VERSION, NODE_POOL_HASH, NODE_POOL_HASH_VERSION, NodeClaimSpec, Provisioner,
    Requirement, check_node,
};
use slipway_api::machine::SOLD_OUT;
use slipway_api::names::label;
use slipway_api::quantity::Resources;
use slipway_planner::{Labels, Shape};
use slipway_provider::Offering;

use super::requirements::{Asked, narrow};
use super::{Catalog, Pool, in_service};
use crate::inventory::{Class, Inventory};

/// The annotation on a claim that says what its node class was like. It shares the version of the pool's hash.
pub const CLASS_HASH: &str = "slipway.dev/node-class-hash";
const PINNED: [&str; 3] = [label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE];

impl Catalog {
    /// The claim names one offering. If that is sold out, its pods are planned anew, which beats any list of others.
    pub fn claim_for(&self, inventory: &Inventory, pool: usize, shape: &Shape, requests: Resources) -> NodeClaim {
        let (object, mut labels) = (&inventory.pools[pool], shape.labels.to_map());
        in_service("").keys().for_each(|key| drop(labels.remove(key)));
        let mut node = object.spec.template.spec.clone();
        node.requirements = PINNED.iter().filter_map(|key| Some(Requirement::is(key, labels.get(*key)?))).collect();
        let mut annotations = object.spec.template.metadata.annotations.clone();
        annotations.extend(stamps(&self.pools[pool], inventory.class(&node.node_class_ref).ok()));

        let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(7).collect();
        let spec = NodeClaimSpec { node, resources: ClaimResources { requests } };
        let mut claim = NodeClaim::new(&format!("{}-{suffix}", object.name_any()), spec);
        (claim.metadata.labels, claim.metadata.annotations) = (Some(labels), Some(annotations));
        claim.metadata.owner_references = object.owner_ref(&()).map(|owner| match object.spec.origin.is_provisioner {
            true => vec![OwnerReference {
                api_version: Provisioner::api_version(&()).into(),
                kind: Provisioner::kind(&()).into(),
                ..owner
            }],
            false => vec![owner],
        });
        claim.metadata.finalizers = Some(vec![karpenter::FINALIZER.to_owned()]);
        claim
    }
}

/// The annotations by which a claim is known to have drifted.
pub fn stamps(pool: &Pool, class: Option<&Class>) -> Labels {
    let class_hash = class.and_then(|class| class.hash.as_deref());
    let all = [
        (NODE_POOL_HASH, Some(pool.hash.as_str())),
        (NODE_POOL_HASH_VERSION, Some(HASH_VERSION)),
        (CLASS_HASH, class_hash),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect()
}

/// The cheapest offering that meets a claim, whoever wrote it, with the labels for its Node.
pub fn offering_for_claim<'a>(
    inventory: &'a Inventory,
    claim: &NodeClaim,
) -> Result<(&'a Class, Offering, Labels), Finding> {
    let (spec, class) = (&claim.spec, inventory.class(&claim.spec.node.node_class_ref)?);
    check_node(claim.labels(), &BTreeMap::new(), &spec.node).map_err(|cause| Finding::no("Invalid", cause))?;
    let wanted_type = claim.labels().get(label::INSTANCE_TYPE);
    let is_fit = |offering: &&Offering| {
        wanted_type.is_none_or(|wanted| wanted == offering.label(label::INSTANCE_TYPE))
            && spec.resources.requests.0.iter().all(|(name, wanted)| offering.allocatable.get(name) >= *wanted)
    };
    let fit: Vec<Offering> = class.offerings.iter().filter(is_fit).cloned().collect();
    let choices = narrow(&fit, claim.labels(), &spec.node.requirements, &Asked::new())?;
    if choices.is_empty() {
        return Err(Finding::no("NoMatchingShape", "no shape of its node class meets its requirements and requests"));
    }
    let is_there =
        |offering: &Offering| !class.sold_out.contains(&PINNED.map(|key| offering.label(key).to_owned()).into());
    let on_sale =
        choices.into_iter().map(|(index, labels)| (&fit[index], labels)).filter(|(offering, _)| is_there(offering));
    let cheapest = on_sale.min_by(|a, b| a.0.price_per_hour.total_cmp(&b.0.price_per_hour));
    let (offering, labels) = cheapest.ok_or_else(|| Finding::no(SOLD_OUT, "every shape that meets it is sold out"))?;
    Ok((class, offering.clone(), labels.to_map()))
}
