//! The cluster at one moment, as a problem for the planner, with what its indices stand for. No I/O and no clock.

mod daemons;
pub mod drift;
mod guards;
pub mod leeway;
pub mod member;
mod replicas;
mod wording;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use slipway_api::names::label;
use slipway_api::quantity;
use slipway_planner::{self as planner, Demand, Group, Labels, NodeState, Problem, Role};

pub use self::member::Member;
pub use self::wording::limit_message;
use crate::catalog::Catalog;
use crate::inventory::Inventory;
use crate::inventory::pod::{Family, Place, PodRecord};
use crate::inventory::volumes::{self, Storage};

/// A deleted pod that is due to be gone within this time is not worth buying a node to get round. One that is overdue
/// by more is stuck.
const NEARLY_GONE: SignedDuration = SignedDuration::from_secs(60);
/// A pod that must not be disrupted gets its next node only this long before its own goes regardless.
const TIME_TO_BOOT: SignedDuration = SignedDuration::from_mins(10);
const TURNED_AWAY: &str = "the nodes that were bought for it did not take it, so more are bought only slowly; \
                           compare them with their NodePool, for a taint or a label that something else sets";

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
    /// The UIDs of the pods for which too many nodes have been bought in vain.
    pub resting: HashSet<String>,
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
    /// A sentence for each DaemonSet that no shape could hold.
    pub oversized_daemons: Vec<String>,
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
        let oversized_daemons = sorter.add_daemons(&inventory, &catalog);
        sorter.find_volumes();

        let Sorter { mut problem, members, cohorts, hindered, .. } = sorter;
        problem.namespaces = namespaces(&inventory, &problem);
        problem.limits = limits(&inventory, &problem);
        Self { inventory, catalog, now: moment.now, problem, members, cohorts, hindered, oversized_daemons }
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
            if moment.resting.contains(&pod.uid) {
                self.hindered.push((pod.clone(), TURNED_AWAY.to_owned()));
            } else if is_due && role != Role::Fixture && pod.ends.is_none() {
                self.add_pending(pod);
            }
            return;
        };
        self.members[home].pods.extend(pod.is_bound().then(|| pod.clone()));
        let member = &self.members[home];
        if member.is_leaving() {
            let stays = pod.is_protected(moment.now)
                && member.deadline().is_none_or(|end| end.duration_since(moment.now) > TIME_TO_BOOT);
            if role != Role::Fixture && pod.ends.is_none() && (member.is_chosen || (pod.family.comes_back && !stays)) {
                self.add_waiting(pod);
            }
        } else if pod.ends.is_none_or(|ends| ends.duration_since(moment.now).abs() > NEARLY_GONE) {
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

    /// Of a template's replicas, there may be volumes for only some.
    fn add_pending(&mut self, pod: &Arc<PodRecord>) {
        let Some((served, cause)) = self.storage.shortage(pod) else { return self.add_waiting(pod) };
        let part = |count: usize| Arc::new(PodRecord { count, ..PodRecord::clone(pod) });
        self.hindered.push((part(pod.count - served), cause));
        if served > 0 {
            self.add_waiting(&part(served));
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
