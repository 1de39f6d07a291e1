//! The cluster's node classes, as their providers read them.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::Value;
use slipway_api::condition::Finding;
use slipway_api::karpenter::NodeClassRef;
use slipway_api::machine::Joined;
use slipway_api::{Cluster, NodeClaim};
use slipway_operator::Key;
use slipway_provider::{ClassSource, Provider};

use super::World;
use crate::inventory::{Class, Inventory, machine_name};

/// A class is copied into each Machine, in the management API, so its size is limited.
const LARGEST_CLASS_BYTES: usize = 64 << 10;

/// The inventory must have its pools and claims.
pub fn stock(world: &World, cluster: &Cluster, inventory: &mut Inventory) {
    let (management, id) = (&world.scope.management, &world.scope.id);
    for kind in &world.classes {
        let provider = management.providers[kind.provider].as_ref();
        let grant = management.grant(cluster, provider);
        let read = |source: ClassSource, generation: Option<i64>| {
            grant.clone().and_then(|_| read(world, provider, &source)).map(|class| Class { generation, ..class })
        };
        for object in kind.objects.list() {
            let class = read(ClassSource::of(id, &kind.name, &object), object.metadata.generation);
            inventory.classes.insert(kind.reference(&object.name_any()), class);
        }
        for pool in &inventory.pools {
            let reference = &pool.spec.template.spec.node_class_ref;
            if reference.for_pool.is_none() || !kind.is_of(reference) {
                continue;
            }
            let (inline, kubelet) = (pool.spec.origin.provider.as_ref(), pool.own_kubelet());
            let object = kind.objects.get(&Key::global(&reference.name)).filter(|_| inline.is_none());
            let source = ClassSource {
                cluster_id: id,
                kind: &kind.name,
                name: &reference.name,
                spec: inline.or(object.as_ref().and_then(|object| object.data.get("spec"))),
                is_inline: inline.is_some(),
                kubelet: kubelet.as_ref(),
            };
            if source.spec.is_some() {
                let generation = object.as_ref().and_then(|object| object.metadata.generation);
                inventory.classes.insert(reference.clone(), read(source, generation));
            }
        }
    }
    let is_unlaunched = |claim: &&Arc<NodeClaim>| {
        claim.metadata.deletion_timestamp.is_none()
            && inventory.class(&claim.spec.node.node_class_ref).is_ok_and(|class| !class.counts.is_empty())
            && world.scope.machine(&machine_name(id, claim)).is_none()
    };
    for claim in Vec::from_iter(inventory.claims.iter().filter(is_unlaunched).cloned()) {
        inventory.count_off(&claim);
    }
    note_drift(world, cluster, inventory);
}

fn read(world: &World, provider: &dyn Provider, source: &ClassSource) -> Result<Class, Finding> {
    let size = |part: Option<&Value>| part.map_or(0, |part| part.to_string().len());
    if size(source.spec) + size(source.kubelet) > LARGEST_CLASS_BYTES {
        return Err(Finding::no("NodeClassInvalid", "a node class may have 64 KiB"));
    }
    let read = provider.read_class(source)?;
    Ok(Class {
        spec: read.spec,
        hash: Some(read.hash),
        counts: read.counts,
        drift: read.drift,
        sold_out: world.scope.sold_out(provider.name()),
        ..Class::new(provider.name(), read.offerings)
    })
}

fn note_drift(world: &World, cluster: &Cluster, inventory: &mut Inventory) {
    let now = cluster.joined();
    let drift_of = |claim: &Arc<NodeClaim>| {
        let reference: &NodeClassRef = &claim.spec.node.node_class_ref;
        let machine = world.scope.machine(&machine_name(&world.scope.id, claim))?;
        let by_class = || inventory.class(reference).ok()?.drift.as_ref()?.of(&machine);
        let by_cluster = machine.joined().zip(now.as_ref()).and_then(|(then, now)| change(then, now));
        Some((claim.name_any(), by_cluster.or_else(by_class)?))
    };
    inventory.outdated = inventory.claims.iter().filter_map(drift_of).collect();
}

fn change(then: &Joined, now: &Joined) -> Option<Finding> {
    let (reason, message) = match () {
        () if then.version != now.version => {
            ("VersionDrifted", format!("it joined {}, and the cluster runs {}", then.version, now.version))
        }
        () if then.authority != now.authority => {
            ("AuthorityDrifted", "the cluster has a new certificate authority".to_owned())
        }
        () => return None,
    };
    Some(Finding { holds: true, ..Finding::no(reason, message) })
}
