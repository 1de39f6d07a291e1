//! Turns the watched objects into an inventory, translating only what has changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use slipway_api::NodePool;
use slipway_api::karpenter::{Budget, DisruptionReason, NodeClassRef, Provisioner};
use slipway_api::names::annotation::DO_NOT_DISRUPT;
use slipway_api::names::label;
use slipway_api::quantity::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};
use slipway_operator::Key;
use slipway_planner::Role;

use super::world::ClassKind;
use super::{World, adoption, classes};
use crate::catalog::{CLASS_HASH, Catalog};
use crate::inventory::pod::{PodRecord, Recorder};
use crate::inventory::requests::amounts;
use crate::inventory::{Inventory, Limit};

/// A tenant can write any number there.
const MOST_ADDON_REPLICAS: i32 = 16;

#[derive(Default)]
pub struct Observer {
    recorder: Recorder,
    /// By the address of the cached pod, which is held so that no other can have it.
    records: HashMap<usize, (Arc<Pod>, Arc<PodRecord>)>,
    /// By class and its hash, and then by instance type.
    learnt: BTreeMap<(NodeClassRef, String), BTreeMap<String, slipway_planner::Resources>>,
    catalog: Option<Arc<Catalog>>,
}

impl Observer {
    /// Where it `acts` in an attached cluster, pools and claims of kinds that no Provider has are someone else's.
    pub fn inventory(&mut self, world: &World, acts: bool) -> Result<Inventory> {
        let (cluster, management) = (world.scope.cluster()?, &world.scope.management);
        let mut inventory = Inventory {
            nodes: world.nodes.list(),
            daemon_sets: world.daemon_sets.list(),
            budgets: world.budgets.list(),
            volume_claims: world.volume_claims.list(),
            volumes: world.volumes.list(),
            storage_classes: world.storage_classes.list(),
            csi_nodes: world.csi_nodes.list(),
            namespaces: world.namespaces.list(),
            pods: self.pods(world, acts),
            cluster_id: acts.then(|| world.scope.id.clone()),
            ..Inventory::default()
        };
        inventory.limits.push(limit(world, "the Cluster".to_owned(), None, cluster.limits()));
        for provider in world.classes.chunk_by(|a, b| a.provider == b.provider).map(|kinds| kinds[0].provider) {
            let provider = management.providers[provider].as_ref();
            let (name, most) = (provider.name(), management.grant(&cluster, provider).unwrap_or_default());
            inventory.limits.push(limit(world, format!("Provider {name}"), Some(name), most));
        }
        // The pools of a provider that an attached cluster has never had are still someone else's.
        let is_served = |kind: &&ClassKind| {
            let provider = management.providers[kind.provider].as_ref();
            !world.is_attached
                || management.grant(&cluster, provider).is_ok()
                || world.scope.machines().iter().any(|machine| machine.spec.provider == provider.name())
        };
        inventory.class_kinds =
            world.classes.iter().filter(is_served).map(|kind| (kind.group.clone(), kind.name.clone())).collect();
        let is_ours = |class: &NodeClassRef| !acts || !world.is_attached || inventory.serves(class);
        let mut pools = [world.pools.list(), provisioners(world, acts)].concat();
        pools.retain(|pool| {
            pool.metadata.deletion_timestamp.is_none() && is_ours(&pool.spec.template.spec.node_class_ref)
        });
        let claims = world.claims.select(|claim| {
            is_ours(&claim.spec.node.node_class_ref) && (!acts || adoption::awaited(world, claim).is_none())
        });
        (inventory.pools, inventory.claims) = (pools, claims);
        inventory.set_own_classes_apart();
        classes::stock(world, &cluster, &mut inventory);
        add_unmade_addons(world, &mut inventory);
        self.learn(world, &mut inventory);
        Ok(inventory)
    }

    pub fn catalog(&mut self, inventory: &Inventory) -> Arc<Catalog> {
        self.catalog.take_if(|catalog| !catalog.is_current(inventory));
        self.catalog.get_or_insert_with(|| Arc::new(Catalog::of(inventory))).clone()
    }

    fn pods(&mut self, world: &World, acts: bool) -> Vec<Arc<PodRecord>> {
        let mut earlier = std::mem::take(&mut self.records);
        self.records.reserve(earlier.len());
        let record = |pod: Arc<Pod>| {
            let address = Arc::as_ptr(&pod).addr();
            let known = earlier.remove(&address).map(|(_, record)| record);
            let record = known.unwrap_or_else(|| Arc::new(self.recorder.record(&pod, 1)));
            let is_meant = || pod.annotations().get(DO_NOT_DISRUPT).is_some_and(|value| value != "false");
            if acts && record.protected_until.is_none() && is_meant() {
                let note = format!("{DO_NOT_DISRUPT} is neither \"true\" nor a duration such as 1h30m, and is ignored");
                world.scope.tenant.events.warning(&*pod, "InvalidAnnotation", &note);
            }
            self.records.insert(address, (pod, record.clone()));
            record
        };
        let records = world.pods.list().into_iter().map(record).collect();
        drop(earlier);
        self.recorder.forget_unused();
        records
    }

    /// A node that has less than was predicted corrects its type, for as long as its class stays the same.
    fn learn(&mut self, world: &World, inventory: &mut Inventory) {
        for claim in &inventory.claims {
            let name = claim.status.as_ref().and_then(|status| status.node_name.as_ref());
            let node =
                name.filter(|_| inventory.cluster_id.is_some()).and_then(|name| world.nodes.get(&Key::global(name)));
            let (Some(node), Some(status)) = (node, &claim.status) else { continue };
            let (Some(hash), Some(kind)) =
                (claim.annotations().get(CLASS_HASH), claim.labels().get(label::INSTANCE_TYPE))
            else {
                continue;
            };
            for (name, real) in amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref())) {
                if [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].contains(&name.as_str())
                    && (1..status.allocatable.get(&name)).contains(&real)
                {
                    let of_class =
                        self.learnt.entry((claim.spec.node.node_class_ref.clone(), hash.clone())).or_default();
                    let least = of_class.entry(kind.clone()).or_default().entry(name).or_insert(real);
                    *least = real.min(*least);
                }
            }
        }
        self.learnt.retain(|(reference, hash), learnt| {
            let class = inventory.classes.get_mut(reference).and_then(|class| class.as_mut().ok());
            class
                .filter(|class| class.hash.as_ref() == Some(hash))
                .map(|class| class.learnt.clone_from(learnt))
                .is_some()
        });
    }
}

fn provisioners(world: &World, acts: bool) -> Vec<Arc<NodePool>> {
    let as_pool = |provisioner: Arc<Provisioner>| {
        let pool = provisioner.as_pool();
        if let Some(cause) = pool.as_ref().err().filter(|_| acts) {
            world.scope.tenant.events.warning(&*provisioner, "Invalid", cause);
        }
        // It has no budgets, and a new image must not replace all of its nodes at once.
        let mut pool = pool.ok()?;
        pool.spec.disruption.budgets.push(Budget { reasons: vec![DisruptionReason::Drifted], ..Budget::default() });
        Some(Arc::new(pool))
    };
    world.provisioners.list().into_iter().filter_map(as_pool).collect()
}

/// Counted from Machines, which the tenant cannot change. Those that still await admission count too.
fn limit(world: &World, owner: String, provider: Option<&str>, most: Resources) -> Limit {
    let (management, mut used) = (&world.scope.management, Resources::default());
    let counted = management.machines.select(|machine| match provider {
        _ if most.is_empty() || !machine.counts_against_limits() => false,
        Some(provider) => machine.spec.provider == provider,
        None => machine.spec.cluster_id == world.scope.id,
    });
    for machine in counted {
        match machine.capacity() {
            Some(capacity) => used.add_machine(capacity),
            None => used
                .add_machine(&management.offering_of(&machine).map(|offering| offering.capacity).unwrap_or_default()),
        }
    }
    Limit { owner, provider: provider.map(str::to_owned), most, used }
}

/// A cluster's first pod can come before the controller manager has made those of the add-ons.
fn add_unmade_addons(world: &World, inventory: &mut Inventory) {
    for addon in world.addons.list() {
        let (Some(spec), name) = (&addon.spec, addon.labels().get(label::PART_OF)) else { continue };
        let is_own = |pod: &&Arc<PodRecord>| {
            pod.family.role == Role::Addon && pod.family.labels.get(label::ADDON) == name.map(String::as_str)
        };
        let (made, wanted) = (
            inventory.pods.iter().filter(is_own).count(),
            spec.replicas.unwrap_or(1).clamp(0, MOST_ADDON_REPLICAS) as usize,
        );
        if made < wanted {
            let mut metadata = spec.template.metadata.clone().unwrap_or_default();
            (metadata.namespace, metadata.name, metadata.uid) = (addon.namespace(), Some(addon.name_any()), None);
            inventory.add_replicas(&Pod { metadata, spec: spec.template.spec.clone(), status: None }, wanted - made);
        }
    }
}
