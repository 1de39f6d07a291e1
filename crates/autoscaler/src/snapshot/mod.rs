//! The cluster at one moment, as a problem for the planner, with what its indices stand for. No I/O and no clock.

mod daemons;
pub mod drift;
mod groups;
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
use slipway_planner::{self as planner, Labels, NodeState, Problem, Role};

use self::groups::Groups;
pub use self::member::Member;
pub use self::wording::limit_message;
use crate::catalog::Catalog;
use crate::inventory::Inventory;
use crate::inventory::pod::{Place, PodRecord};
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
    /// For each of the problem's groups, the pods that have no node, or one that is leaving.
    pub waiting: Vec<Vec<Arc<PodRecord>>>,
    /// Pods that no node would help, and why.
    pub hindered: Vec<(Arc<PodRecord>, String)>,
    /// A sentence for each DaemonSet that no shape could hold.
    pub oversized_daemons: Vec<String>,
    /// By the Machine's name, the members whose Node has another.
    renamed: HashMap<String, usize>,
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
        let (daemons, oversized_daemons) = daemons::all(&inventory, &catalog);
        let groups = Groups::new(&inventory, daemons.iter().map(|daemon| &*daemon.demand));
        let mut sorter = Sorter { problem, members, groups, waiting: Vec::new(), hindered: Vec::new(), storage };
        inventory.pods.iter().for_each(|pod| sorter.add(pod, &inventory, moment));
        daemons.iter().for_each(|daemon| sorter.add_daemon(daemon));
        sorter.find_volumes();

        let Sorter { mut problem, members, groups, mut waiting, hindered, .. } = sorter;
        problem.groups = groups.all;
        waiting.resize(problem.groups.len(), Vec::new());
        problem.namespaces = namespaces(&inventory, &problem);
        problem.limits = limits(&inventory, &problem);
        let renamed = members.iter().zip(0..).filter(|(member, _)| ![&member.name[..], ""].contains(&&*member.machine));
        let renamed = renamed.map(|(member, index)| (member.machine.clone(), index)).collect();
        Self { inventory, catalog, now: moment.now, problem, members, waiting, hindered, oversized_daemons, renamed }
    }

    /// By the name of its Node or of its Machine.
    pub fn member(&self, name: &str) -> Option<usize> {
        find(&self.members, name).or_else(|| self.renamed.get(name).copied())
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
    groups: Groups<'a>,
    waiting: Vec<Vec<Arc<PodRecord>>>,
    hindered: Vec<(Arc<PodRecord>, String)>,
    storage: Storage<'a>,
}

impl<'a> Sorter<'a> {
    fn add(&mut self, pod: &'a Arc<PodRecord>, inventory: &Inventory, moment: &Moment) {
        let (role, is_live) = (pod.family.role, inventory.cluster_id.is_some());
        // Its room is counted as that of a missing daemon.
        if pod.family.is_daemon && !pod.is_bound() {
            let own = daemons::node_of(pod).and_then(|node| find(&self.members, node)).filter(|_| pod.ends.is_none());
            return own.into_iter().for_each(|node| self.members[node].queued_daemons.push(pod.clone()));
        }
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
            if role != Role::Fixture
                && pod.ends.is_none()
                && (member.is_chosen || (pod.family.owner.is_some() && !stays))
            {
                self.add_waiting(pod, pod.clone());
            }
        } else if pod.ends.is_none_or(|ends| ends.duration_since(moment.now).abs() > NEARLY_GONE) {
            let role = if pod.ends.is_some() { Role::Fixture } else { role };
            let group = self.group(pod, role).unwrap_or_else(|cause| {
                self.hindered.push((pod.clone(), cause));
                self.groups.of(pod, role)
            });
            self.members[home].movable.extend((role != Role::Fixture).then(|| (group, pod.clone())));
            match self.problem.nodes[home].pods.last_mut().filter(|(last, _)| *last == group) {
                Some((_, count)) => *count += pod.count,
                None => self.problem.nodes[home].pods.push((group, pod.count)),
            }
        }
    }

    /// Of a template's replicas, there may be volumes for only some.
    fn add_pending(&mut self, pod: &'a Arc<PodRecord>) {
        let Some((served, cause)) = self.storage.shortage(pod) else { return self.add_waiting(pod, pod.clone()) };
        let part = |count: usize| Arc::new(PodRecord { count, ..PodRecord::clone(pod) });
        self.hindered.push((part(pod.count - served), cause));
        if served > 0 {
            self.add_waiting(pod, part(served));
        }
    }

    /// `part` is the pod's own record, or one for some of its replicas.
    fn add_waiting(&mut self, pod: &'a PodRecord, part: Arc<PodRecord>) {
        match self.group(pod, pod.family.role) {
            Ok(group) => {
                self.groups.all[group].pending += part.count;
                self.waiting.resize(self.groups.all.len(), Vec::new());
                self.waiting[group].push(part);
            }
            Err(cause) => self.hindered.push((part, cause)),
        }
    }

    fn group(&mut self, pod: &'a PodRecord, role: Role) -> Result<usize, String> {
        Ok(match pod.volumes.is_empty() {
            true => self.groups.of(pod, role),
            false => self.groups.with_volumes(pod, self.storage.demand_of(pod)?, role),
        })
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
    all.extend(inventory.counted().map(|one| [(quantity::NODES.to_owned(), one.left as i64)].into()));
    all
}
