//! The cluster at one moment, as a problem for the planner, with what its indices stand for. No I/O and no clock.

pub mod drift;
pub mod leeway;
pub mod member;
mod replicas;
mod wording;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::names::label;
use slipway_api::quantity;
use slipway_planner::{self as planner, Demand, Group, Labels, NodeState, Problem, Role};

pub use self::member::Member;
pub use self::wording::limit_message;
use crate::catalog::Catalog;
use crate::inventory::pod::{Family, Place, PodRecord};
use crate::inventory::volumes::{self, Storage};
use crate::inventory::{Inventory, demand};

/// A deleted pod that will be gone within this time is not worth buying a node to get round.
const NEARLY_GONE: Duration = Duration::from_secs(60);

/// What the controller knows beyond the objects.
#[derive(Default)]
pub struct Moment {
    pub now: Timestamp,
    /// Nodes have had no time to report since Slipway started, or since the machine woke.
    pub has_just_woken: bool,
    /// The nodes that have been chosen for removal.
    pub chosen: BTreeSet<String>,
    /// By UID, the pods for which a node has been planned, and its name.
    pub promises: Arc<HashMap<String, String>>,
}

pub struct Snapshot {
    pub inventory: Inventory,
    pub catalog: Arc<Catalog>,
    pub now: Timestamp,
    pub problem: Problem,
    /// One for each of the problem's nodes.
    pub members: Vec<Member>,
    /// One for each of the problem's groups.
    pub cohorts: Vec<Cohort>,
    /// Pods that no node would help, and why.
    pub hindered: Vec<(Arc<PodRecord>, String)>,
}

pub struct Cohort {
    /// As `namespace/name`.
    pub workload: String,
    /// Those that have no node, or one that is leaving.
    pub waiting: Vec<Arc<PodRecord>>,
}

impl Snapshot {
    pub fn take(inventory: Inventory, catalog: Arc<Catalog>, moment: &Moment) -> Self {
        let mut members = member::all(&inventory, &catalog, moment);
        let attachable = volumes::attach_limits(&inventory);
        let node = |member: &mut Member| {
            let (shape, state) = member.describe(&inventory, &catalog, attachable.get(&member.name), moment);
            planner::Node { shape, state, pods: Vec::new() }
        };
        let problem = Problem {
            nodes: members.iter_mut().map(node).collect(),
            shapes: catalog.shapes.clone(),
            ..Problem::default()
        };
        let storage = Storage::new(&inventory, &catalog.attach_limits);
        let (cohorts, hindered, by_family, by_demand) = Default::default();
        let mut sorter = Sorter { problem, members, cohorts, hindered, by_family, by_demand, storage };
        inventory.pods.iter().for_each(|pod| sorter.add(pod, &inventory, moment));
        sorter.add_daemons(&inventory);
        sorter.find_volumes();

        let Sorter { mut problem, members, cohorts, hindered, .. } = sorter;
        problem.namespaces = namespaces(&inventory, &problem);
        problem.limits = limits(&inventory, &problem);
        Self { inventory, catalog, now: moment.now, problem, members, cohorts, hindered }
    }

    pub fn member(&self, name: &str) -> Option<usize> {
        find(&self.members, name)
    }

    /// Whether the pod is on a node that stays.
    pub fn runs(&self, pod: &PodRecord) -> bool {
        matches!(&pod.place, Place::Bound(node) if self.member(node).is_some_and(|node| !self.members[node].is_leaving()))
    }
}

fn find(members: &[Member], name: &str) -> Option<usize> {
    members.binary_search_by(|member| member.name.as_str().cmp(name)).ok()
}

/// Sorts pods into groups, and onto nodes.
struct Sorter<'a> {
    problem: Problem,
    members: Vec<Member>,
    cohorts: Vec<Cohort>,
    hindered: Vec<(Arc<PodRecord>, String)>,
    /// A family is kept only once, so its address stands for it.
    by_family: HashMap<(*const Family, Role), usize>,
    /// For pods with volumes, which their family leaves out.
    by_demand: HashMap<(*const Family, Role, Demand), usize>,
    storage: Storage<'a>,
}

impl Sorter<'_> {
    fn add(&mut self, pod: &Arc<PodRecord>, inventory: &Inventory, moment: &Moment) {
        let (role, is_live) = (pod.family.role, inventory.cluster_id.is_some());
        let home = match &pod.place {
            Place::Bound(node) => find(&self.members, node),
            // The scheduler is making room for it there.
            Place::Nominated(node) if !moment.promises.contains_key(&pod.uid) => {
                find(&self.members, node).filter(|node| self.problem.nodes[*node].state == NodeState::Open)
            }
            _ => None,
        };
        let Some(home) = home else {
            let is_due = match pod.place {
                Place::Unschedulable | Place::Nominated(_) => true,
                // With no Node at all, the scheduler's verdict is certain and need not be awaited.
                Place::Queued => {
                    !is_live
                        || pod.uid.is_empty()
                        || inventory.nodes.is_empty()
                        || moment.promises.contains_key(&pod.uid)
                }
                // Among files, its Node may just not have been given.
                Place::Bound(_) => !is_live,
                Place::Gated => false,
            };
            if is_due && role != Role::Fixture && pod.ends.is_none() {
                self.add_waiting(pod);
            }
            return;
        };
        self.members[home].pods.extend(pod.is_bound().then(|| pod.clone()));
        let member = &self.members[home];
        if member.is_leaving() {
            if role != Role::Fixture && pod.ends.is_none() && (member.is_chosen || pod.family.comes_back) {
                self.add_waiting(pod);
            }
        } else if pod.ends.is_none_or(|ends| ends > moment.now + NEARLY_GONE) {
            let role = if pod.ends.is_some() { Role::Fixture } else { role };
            let group = self.group(pod, role).unwrap_or_else(|cause| {
                self.hindered.push((pod.clone(), cause));
                self.plain_group(pod, role)
            });
            self.members[home].movable.extend((role != Role::Fixture).then(|| (group, pod.clone())));
            match self.problem.nodes[home].pods.last_mut().filter(|(last, _)| *last == group) {
                Some((_, count)) => *count += pod.count,
                None => self.problem.nodes[home].pods.push((group, pod.count)),
            }
        }
    }

    fn add_waiting(&mut self, pod: &Arc<PodRecord>) {
        match self.group(pod, pod.family.role) {
            Ok(group) => {
                self.problem.groups[group].pending += pod.count;
                self.cohorts[group].waiting.push(pod.clone());
            }
            Err(cause) => self.hindered.push((pod.clone(), cause)),
        }
    }

    fn group(&mut self, pod: &PodRecord, role: Role) -> Result<usize, String> {
        if pod.volumes.is_empty() {
            return Ok(self.plain_group(pod, role));
        }
        let key = (Arc::as_ptr(&pod.family), role, self.storage.demand_of(pod)?);
        Ok(self.by_demand.get(&key).copied().unwrap_or_else(|| {
            let group = self.new_group(pod.family.workload.clone(), Arc::new(key.2.clone()), role);
            *self.by_demand.entry(key).or_insert(group)
        }))
    }

    fn plain_group(&mut self, pod: &PodRecord, role: Role) -> usize {
        let key = (Arc::as_ptr(&pod.family), role);
        self.by_family.get(&key).copied().unwrap_or_else(|| {
            let group = self.new_group(pod.family.workload.clone(), pod.family.demand.clone(), role);
            *self.by_family.entry(key).or_insert(group)
        })
    }

    fn new_group(&mut self, workload: String, demand: Arc<Demand>, role: Role) -> usize {
        self.problem.groups.push(Group { demand, role, pending: 0 });
        self.cohorts.push(Cohort { workload, waiting: Vec::new() });
        self.cohorts.len() - 1
    }

    /// Room is kept for the daemons that a node does not have yet.
    fn add_daemons(&mut self, inventory: &Inventory) {
        for set in inventory.daemon_sets.iter().filter(|set| set.metadata.deletion_timestamp.is_none()) {
            let Some(template) = set.spec.as_ref().map(|spec| &spec.template) else { continue };
            let labels = template.metadata.as_ref().and_then(|meta| meta.labels.clone()).unwrap_or_default();
            let (namespace, name) = (set.metadata.namespace.as_deref().unwrap_or("default"), set.name_any());
            let demand = Arc::new(demand::of(&template.spec.clone().unwrap_or_default(), namespace, &labels));
            let group = self.new_group(format!("{namespace}/{name}"), demand.clone(), Role::Fixture);
            self.problem.daemons.push(group);
            let is_own = |pod: &Arc<PodRecord>| {
                pod.family.daemon_set.as_ref() == Some(&name)
                    && pod.family.demand.namespace == namespace
                    && pod.ends.is_none()
            };
            for (member, node) in self.members.iter_mut().zip(&mut self.problem.nodes) {
                if node.state != NodeState::Gone
                    && demand.is_allowed_on(&node.shape.labels, &node.shape.taints)
                    && !member.pods.iter().any(is_own)
                {
                    node.pods.push((group, 1));
                    member.missing_daemons.push(self.cohorts[group].workload.clone());
                }
            }
        }
    }

    fn find_volumes(&mut self) {
        let tied = self.storage.tied_down();
        for (member, node) in self.members.iter_mut().zip(&self.problem.nodes) {
            let names = [Some(member.name.as_str()), node.shape.labels.get(label::HOSTNAME)];
            let by_affinity = names.into_iter().flatten().find_map(|name| tied.get(name).copied());
            member.volume = by_affinity
                .or_else(|| member.pods.iter().find_map(|pod| self.storage.directory_of(pod)))
                .map(str::to_owned);
        }
    }
}

/// Every namespace has its name as a label, also one that is not among the inputs.
fn namespaces(inventory: &Inventory, problem: &Problem) -> BTreeMap<String, Labels> {
    let used: HashSet<&String> = problem.groups.iter().map(|group| &group.demand.namespace).collect();
    let mut all: BTreeMap<String, Labels> = used
        .into_iter()
        .map(|name| (name.clone(), [("kubernetes.io/metadata.name".to_owned(), name.clone())].into()))
        .collect();
    for namespace in &inventory.namespaces {
        all.entry(namespace.name_any()).and_modify(|labels| labels.extend(namespace.labels().clone()));
    }
    all
}

/// A node that is leaving no longer counts against its pool, so that a full pool can still replace it.
fn limits(inventory: &Inventory, problem: &Problem) -> Vec<planner::Resources> {
    let left = |most: &quantity::Resources, used: &quantity::Resources| most.left_after(used).0;
    let mut all: Vec<_> = inventory.pools.iter().map(|pool| pool.spec.limits.0.clone()).collect();
    for shape in problem.nodes.iter().filter(|node| node.state != NodeState::Gone).map(|node| &node.shape) {
        for pool in shape.limits.iter() {
            all[*pool]
                .iter_mut()
                .for_each(|(name, left)| *left = left.saturating_sub(*shape.charge.get(name).unwrap_or(&0)));
        }
    }
    all.extend(inventory.limits.iter().map(|limit| left(&limit.most, &limit.used)));
    all
}
