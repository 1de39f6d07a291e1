//! A node or a claim for one, and the machine that it is to the planner.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use slipway_api::karpenter::{INITIALIZED, NodeClassRef};
use slipway_api::names::{label, taint};
use slipway_api::{NodeClaim, condition};
use slipway_planner::{Labels, NodeLabels, NodeState, Resources, Shape};

use super::Moment;
use crate::catalog::{self, Catalog};
use crate::inventory::Inventory;
use crate::inventory::older::{pool_label, pool_named_by};
use crate::inventory::pod::PodRecord;
use crate::inventory::requests::amounts;
use crate::inventory::selectors::{self, NODE_NAME};

pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const PATIENCE_FOR_DAEMONS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Member {
    /// Its Node's. Until a cloud's machine has registered, that is not known, and its Machine's stands in.
    pub name: String,
    /// Its Machine's name, if Slipway runs it.
    pub machine: String,
    pub claim: Option<Arc<NodeClaim>>,
    pub node: Option<Arc<Node>>,
    pub pool: Option<usize>,
    /// Those that are bound to it.
    pub pods: Vec<Arc<PodRecord>>,
    /// Those of them that would need another node, each with its group.
    pub movable: Vec<(usize, Arc<PodRecord>)>,
    /// It has been chosen for removal, which may still be called off.
    pub is_chosen: bool,
    pub is_priced: bool,
    /// The groups and names of the DaemonSets whose pod it should have, and has not.
    pub missing_daemons: Vec<(usize, String)>,
    /// The daemons' pods that are made for it, and that the scheduler has not bound yet.
    pub queued_daemons: Vec<Arc<PodRecord>>,
    /// A bound volume whose data would be lost with it.
    pub volume: Option<String>,
}

/// In order of name.
pub fn all(inventory: &Inventory, catalog: &Catalog, moment: &Moment) -> Vec<Member> {
    let mut by_name: BTreeMap<String, Member> = BTreeMap::new();
    for node in &inventory.nodes {
        by_name.entry(node.name_any()).or_default().node = Some(node.clone());
    }
    let provider_ids =
        inventory.nodes.iter().filter_map(|node| Some((node.spec.as_ref()?.provider_id.as_ref()?, node)));
    let by_provider_id: HashMap<&String, &Arc<Node>> = provider_ids.collect();
    for claim in &inventory.claims {
        let (status, machine) = (claim.status.as_ref(), inventory.machine_name(claim));
        let registered =
            status.and_then(|status| by_provider_id.get(status.provider_id.as_ref()?)).map(|node| node.name_any());
        let name = match &machine {
            Some(machine) if by_name.contains_key(machine) => machine.clone(),
            Some(machine) => registered.filter(|name| by_name[name].claim.is_none()).unwrap_or(machine.clone()),
            None => {
                status.and_then(|status| status.node_name.clone()).or(registered).unwrap_or_else(|| claim.name_any())
            }
        };
        let member = by_name.entry(name).or_default();
        (member.claim, member.machine) = (Some(claim.clone()), machine.unwrap_or_default());
    }
    let named =
        inventory.pools.iter().zip(&catalog.pools).map(|(object, pool)| (pool_label(object), pool.name.as_str()));
    let pools: HashMap<(&str, &str), usize> = named.zip(0..).collect();
    let member = |(name, member): (String, Member)| {
        // Where Slipway acts, a Node without a claim is someone else's, whatever its labels say.
        let node = member.node.as_ref().filter(|_| inventory.cluster_id.is_none());
        let labels = member.claim.as_ref().map(|claim| claim.labels()).or(node.map(|node| node.labels()));
        let pool = labels.and_then(|labels| pools.get(&pool_named_by(labels)?).copied());
        Member { pool, is_chosen: moment.chosen.contains(&name), name, ..member }
    };
    by_name.into_iter().map(member).collect()
}

impl Member {
    /// The name that its Node has, or had.
    pub fn last_name(&self) -> &str {
        let recorded = self.claim.as_ref().and_then(|claim| claim.status.as_ref()?.node_name.as_deref());
        recorded.filter(|_| self.node.is_none()).unwrap_or(&self.name)
    }

    pub fn deleted_at(&self) -> Option<Timestamp> {
        let metadata =
            self.claim.iter().map(|claim| &claim.metadata).chain(self.node.iter().map(|node| &node.metadata));
        metadata.filter_map(|meta| Some(meta.deletion_timestamp.as_ref()?.0)).min()
    }

    /// When a node whose claim has been deleted goes, whatever its pods.
    pub fn deadline(&self) -> Option<Timestamp> {
        let claim = self.claim.as_ref()?;
        let grace = claim.spec.node.termination_grace_period.as_ref()?.length()?;
        claim.metadata.deletion_timestamp.as_ref()?.0.checked_add(grace).ok()
    }

    /// As its claim has it, which is a moment behind its Node.
    pub fn started_at(&self) -> Option<Timestamp> {
        let started = condition::find(self.claim.as_ref()?.conditions(), INITIALIZED)?;
        (started.status == "True").then_some(started.last_transition_time.0)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_chosen || self.deleted_at().is_some()
    }

    pub fn is_booting(&self) -> bool {
        let is_marked = self.node.as_ref().is_some_and(|node| node.labels().contains_key(label::INITIALIZED));
        // A claim from a file may have no conditions at all.
        let has_started = |claim: &NodeClaim| {
            condition::holds(claim.conditions(), INITIALIZED)
                || (claim.conditions().is_empty() && claim.metadata.uid.is_none() && self.node.is_some())
        };
        !is_marked && self.claim.as_ref().is_some_and(|claim| !has_started(claim))
    }

    pub fn is_held(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.labels().contains_key(label::HELD))
    }

    /// Whether the scheduler can put pods on it now.
    pub fn is_open(&self) -> bool {
        !self.is_booting() && !self.is_held() && self.node.as_deref().is_some_and(is_ready)
    }

    /// Whether it can stand in for another: it has started, and its daemons are Ready or have had their time.
    pub fn is_in_service(&self, now: Timestamp) -> bool {
        let is_young =
            self.claim.is_some() && self.started_at().is_none_or(|started| started > now - PATIENCE_FOR_DAEMONS);
        let has_daemons =
            self.missing_daemons.is_empty() && self.pods.iter().all(|pod| pod.is_ready || !pod.family.is_daemon);
        !self.is_booting() && self.unready_since().is_none() && (has_daemons || !is_young)
    }

    /// Since when a node that had started has not been Ready.
    pub fn unready_since(&self) -> Option<Timestamp> {
        let conditions = self.node.as_ref().filter(|_| !self.is_booting())?.status.as_ref()?.conditions.as_ref()?;
        let unready = conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status != "True")?;
        Some(unready.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
    }

    pub fn class<'a>(&'a self, inventory: &'a Inventory) -> Option<&'a NodeClassRef> {
        let of_pool = || Some(&inventory.pools[self.pool?].spec.template.spec);
        self.claim.as_ref().map(|claim| &claim.spec.node).or_else(of_pool).map(|settings| &settings.node_class_ref)
    }

    /// A node that is starting, or that has had no time to report, is taken as it will be.
    pub fn describe(
        &mut self,
        inventory: &Inventory,
        catalog: &Catalog,
        attachable: Option<&Resources>,
        moment: &Moment,
    ) -> (Shape, NodeState) {
        let (claim, node) = (self.claim.as_deref(), self.node.as_deref());
        let (spec, status) = (node.and_then(|node| node.spec.as_ref()), node.and_then(|node| node.status.as_ref()));
        let is_starting = self.is_booting() || (moment.has_just_woken && claim.is_some());

        let mut labels = if self.is_booting() { catalog::in_service(&self.name) } else { Labels::new() };
        labels.insert(label::HOSTNAME.to_owned(), self.name.clone());
        let own = claim.filter(|_| self.is_booting() || node.is_none()).map(ResourceExt::labels);
        labels.extend(own.into_iter().chain(node.map(ResourceExt::labels)).flat_map(Labels::clone));
        labels.insert(NODE_NAME.to_owned(), self.name.clone());
        let labels = NodeLabels::from(labels);
        let offered = catalog.offering_like(&labels, self.class(inventory));

        let real = amounts(status.and_then(|status| status.allocatable.as_ref().or(status.capacity.as_ref())));
        let mut allocatable = catalog.attach_limits.clone();
        if self.is_booting() || real.is_empty() {
            allocatable.extend(
                claim
                    .and_then(|claim| claim.status.as_ref())
                    .into_iter()
                    .flat_map(|status| status.allocatable.0.clone()),
            );
            allocatable.extend(offered.into_iter().flat_map(|(class, offering)| catalog.allocatable(class, offering)));
        }
        // A device plugin reports none of its resource until it has started.
        allocatable.extend(
            real.into_iter().filter(|(_, amount)| *amount > 0).chain(attachable.cloned().into_iter().flatten()),
        );
        let capacity = match offered {
            Some((_, offering)) => offering.capacity.0.clone(),
            None => claim
                .and_then(|claim| Some(claim.status.as_ref()?.capacity.0.clone()))
                .unwrap_or_else(|| amounts(status.and_then(|status| status.capacity.as_ref()))),
        };

        let is_passing = |one: &&Taint| {
            [taint::UNREGISTERED, taint::DISRUPTED].contains(&one.key.as_str())
                || (self.is_held() && one.key == CORDON_TAINT)
                || (is_starting && is_start_up_taint(one, claim.filter(|_| self.is_booting())))
        };
        let taints = spec.map_or_else(|| claim.map(|claim| &claim.spec.node.taints), |spec| spec.taints.as_ref());
        let is_cordoned = spec.is_some_and(|spec| spec.unschedulable == Some(true)) && !self.is_held();
        let state = match node.is_some_and(is_ready) || is_starting {
            _ if self.is_leaving() => NodeState::Gone,
            true if !is_cordoned => NodeState::Open,
            _ => NodeState::Closed,
        };
        let shape = Shape {
            taints: taints.into_iter().flatten().filter(|one| !is_passing(one)).map(selectors::taint).collect(),
            allocatable: Arc::new(allocatable),
            price: offered.map_or(0.0, |(_, offering)| offering.price_per_hour),
            charge: Arc::new(catalog::charge(&capacity)),
            limits: self.pool.into_iter().collect(),
            labels,
            ..Shape::default()
        };
        self.is_priced = offered.is_some();
        (shape, state)
    }
}

pub fn is_start_up_taint(one: &Taint, claim: Option<&NodeClaim>) -> bool {
    taint::STARTING.contains(&one.key.as_str())
        || one.key.starts_with("readiness.k8s.io/")
        || claim.is_some_and(|claim| claim.spec.node.startup_taints.iter().any(|own| own.key == one.key))
}

/// A Node from a file may have no conditions, and then counts as Ready. One that a server holds always has a UID.
pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions
        .find(|condition| condition.type_ == "Ready")
        .map_or(node.metadata.uid.is_none(), |ready| ready.status == "True")
}
