//! Plans for the pods that have no node, or one that is leaving, and remembers where each is to go.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use slipway_api::cluster::PODS_PLACEABLE;
use slipway_api::condition::Finding;
use slipway_operator::Next;
use slipway_planner::{Placement, Plan, Planner, Role};

use super::batch::Batch;
use super::burst::more_are_coming;
use super::misses::Misses;
use super::{World, launch, soonest};
use crate::inventory::pod::{Place, PodRecord};
use crate::snapshot::Snapshot;

/// How soon what no watch reports is noticed: room that another cluster has given up, or a pod that is stuck.
const RECHECK: Duration = Duration::from_secs(5);
/// How many unplaceable pods the Cluster's condition names.
const MOST_NAMED: usize = 3;
/// How many pods of one workload, or of one plan, get an event.
const MOST_EVENTS: usize = 50;
/// And how many of all that fit nowhere, since each pod without an owner is a workload.
const MOST_WARNED: usize = 1000;

#[derive(Default)]
pub struct Provisioner {
    /// By pod UID, the name of the node that it is expected on. After a restart the pods are planned anew.
    pub promises: Arc<HashMap<String, String>>,
    /// The UIDs of the pods for which no node was found.
    homeless: HashSet<String>,
    /// And of those whose node is planned, but has not been claimed.
    unclaimed: HashSet<String>,
    pub misses: Misses,
    batch: Batch,
    /// What the latest pass put on nodes that are there, unless it is waiting for more pods or has bought some.
    settled: Option<Vec<Placement>>,
    is_trial_broken: bool,
}

/// Where the waiting pods stand, for the rest of a pass.
pub struct Outlook {
    /// For each member, the pods that are to go there.
    pub expected: Vec<Vec<Arc<PodRecord>>>,
    pub promises: Arc<HashMap<String, String>>,
    /// The UIDs of the waiting pods that may yet get a node, and have none so far.
    pub undecided: HashSet<String>,
    pub waiting: usize,
    pub settled: Option<Vec<Placement>>,
    /// Some pod on a node that was chosen for removal has lost its place.
    pub is_trial_broken: bool,
}

/// Which pod goes where.
#[derive(Default)]
pub struct Seating {
    pub on_nodes: Vec<(Arc<PodRecord>, usize)>,
    pub on_launches: Vec<Vec<Arc<PodRecord>>>,
    /// By group.
    pub left_over: Vec<Vec<Arc<PodRecord>>>,
}

impl Provisioner {
    pub async fn provision(&mut self, world: &World, snapshot: &Snapshot) -> Result<Next> {
        (self.settled, self.is_trial_broken) = (None, false);
        let unplanned =
            waiting(snapshot).filter(|pod| pod.family.role == Role::Workload && !self.has_planned(pod)).count();
        if let Some(wait) = self.batch.wait(unplanned, Instant::now(), more_are_coming(world, snapshot)).await {
            return Ok(Next::After(wait));
        }
        let plan = self.plan(world, snapshot).await?;
        let seating = Seating::of(snapshot, &plan, snapshot.waiting.clone(), &self.promises);
        let unseated = || seating.on_launches.iter().chain(&seating.left_over).flatten();
        self.is_trial_broken =
            unseated().any(|pod| pod.family.role == Role::Workload && is_on_chosen_node(snapshot, pod));
        if self.is_trial_broken {
            return Ok(Next::After(Duration::ZERO));
        }
        self.note_misses(snapshot, &seating);
        let displaced = seating.on_launches.iter().flatten().filter(|pod| self.promises.contains_key(&pod.uid)).count();
        self.promises = Arc::default();
        self.promise(seating.on_nodes.iter().map(|(pod, node)| (&**pod, snapshot.members[*node].name.as_str())));
        let uids = |pods: &[Vec<Arc<PodRecord>>]| pods.iter().flatten().map(|pod| pod.uid.clone()).collect();
        (self.homeless, self.unclaimed) = (uids(&seating.left_over), uids(&seating.on_launches));
        report(world, snapshot, &plan, &seating);

        let mut pending = waiting(snapshot).chain(snapshot.hindered.iter().map(|(pod, _)| pod));
        let is_waited_for = pending.any(|pod| pod.family.role == Role::Workload && !snapshot.runs(pod));
        let next = if is_waited_for || !plan.unplaced.is_empty() { Next::After(RECHECK) } else { Next::OnChange };
        if plan.launches.is_empty() {
            self.settled = Some(plan.placed);
            return Ok(next);
        }
        if let Some(wait) = world.pause_left() {
            return Ok(Next::After(wait));
        }
        let (pods, cost_per_hour) = (seating.on_launches.iter().flatten().count(), snapshot.problem.cost_of(&plan));
        tracing::info!(cluster = %world.scope.key, pods, displaced, nodes = plan.launches.len(), cost_per_hour, "buying nodes");
        let launched = launch::all(world, snapshot, &plan.launches).await;
        let named = seating
            .on_launches
            .iter()
            .zip(&launched)
            .filter_map(|(pods, name)| Some((pods, name.as_ref().ok()?.as_str())));
        let seated = named.flat_map(|(pods, name)| pods.iter().map(move |pod| (&**pod, name)));
        for (pod, node) in
            seated.clone().take(MOST_EVENTS).filter_map(|(pod, node)| Some((world.pods.get(&pod.key())?, node)))
        {
            world.scope.tenant.events.turn(&*pod, "Nominated", &format!("node {node} is being started for it"));
        }
        self.promise(seated);
        soonest(launched.into_iter().map(|outcome| outcome.map(|_| next)))
    }

    pub fn promise<'a>(&mut self, seats: impl Iterator<Item = (&'a PodRecord, &'a str)>) {
        let real = seats.filter(|(pod, _)| !pod.uid.is_empty());
        Arc::make_mut(&mut self.promises).extend(real.map(|(pod, node)| (pod.uid.clone(), node.to_owned())));
    }

    pub fn outlook(&self, snapshot: &Snapshot) -> Outlook {
        let mut expected = vec![Vec::new(); snapshot.members.len()];
        for pod in waiting(snapshot) {
            if let Some(node) = self.promises.get(&pod.uid).and_then(|name| snapshot.member(name)) {
                expected[node].push(pod.clone());
            }
        }
        let is_undecided = |pod: &&String| !self.promises.contains_key(*pod) && !self.homeless.contains(*pod);
        Outlook {
            expected,
            promises: self.promises.clone(),
            undecided: waiting(snapshot).map(|pod| &pod.uid).filter(is_undecided).cloned().collect(),
            waiting: waiting(snapshot).filter(|pod| !pod.uid.is_empty()).count(),
            settled: self.settled.clone(),
            is_trial_broken: self.is_trial_broken,
        }
    }

    fn has_planned(&self, pod: &PodRecord) -> bool {
        self.promises.contains_key(&pod.uid) || self.homeless.contains(&pod.uid) || self.unclaimed.contains(&pod.uid)
    }

    /// Notes each pod that needs a new node although the one that it was promised has come.
    fn note_misses(&mut self, snapshot: &Snapshot, seating: &Seating) {
        self.misses.keep_only(snapshot.inventory.pods.iter().filter(|pod| !pod.is_bound()).map(|pod| &pod.uid));
        for pod in seating.on_launches.iter().flatten().filter(|pod| !pod.is_bound()) {
            let promised = self.promises.get(&pod.uid).and_then(|name| snapshot.member(name));
            if promised.is_some_and(|node| snapshot.members[node].node.is_some()) {
                self.misses.note(&pod.uid, Instant::now());
            }
        }
    }

    async fn plan(&self, world: &World, snapshot: &Snapshot) -> Result<Plan> {
        if waiting(snapshot).next().is_none() {
            return Ok(Plan::default());
        }
        let (mut problem, mut counts) = (snapshot.problem.clone(), BTreeMap::<(usize, usize), usize>::new());
        for (group, pods) in snapshot.waiting.iter().enumerate() {
            for node in pods.iter().filter_map(|pod| snapshot.member(self.promises.get(&pod.uid)?)) {
                *counts.entry((group, node)).or_default() += 1;
            }
        }
        problem.promised = counts.into_iter().map(|((group, node), count)| Placement { group, node, count }).collect();
        let began = Instant::now();
        let plan = tokio::task::spawn_blocking(move || Planner::new(&problem).provision()).await?;
        world.metrics.planned(began.elapsed());
        Ok(plan)
    }
}

impl Seating {
    /// A plan counts pods by group. Each pod keeps the node that it was promised, if the plan still has a place there.
    pub fn of(
        snapshot: &Snapshot,
        plan: &Plan,
        mut pods: Vec<Vec<Arc<PodRecord>>>,
        promises: &HashMap<String, String>,
    ) -> Self {
        let mut free: BTreeMap<(usize, usize), usize> =
            plan.placed.iter().map(|one| ((one.group, one.node), one.count)).collect();
        let mut seating = Self::default();
        for (group, pods) in pods.iter_mut().enumerate() {
            pods.retain(|pod| {
                let node = promises.get(&pod.uid).and_then(|name| snapshot.member(name));
                let seat = node.and_then(|node| free.get_mut(&(group, node))).filter(|free| **free > 0);
                seat.zip(node).map(|(free, node)| (*free -= 1, seating.on_nodes.push((pod.clone(), node)))).is_none()
            });
            // They are drawn from the end, and the nodes that are there are drawn for first.
            pods.sort_by_key(|pod| is_on_chosen_node(snapshot, pod));
        }
        let mut draw = |group: usize, count: usize| {
            let rest = pods[group].len().saturating_sub(count);
            pods[group].split_off(rest)
        };
        for ((group, node), count) in free {
            seating.on_nodes.extend(draw(group, count).into_iter().map(|pod| (pod, node)));
        }
        for launch in &plan.launches {
            seating.on_launches.push(launch.pods.iter().flat_map(|(group, count)| draw(*group, *count)).collect());
        }
        Self { left_over: pods, ..seating }
    }
}

fn waiting(snapshot: &Snapshot) -> impl Iterator<Item = &Arc<PodRecord>> {
    snapshot.waiting.iter().flatten()
}

fn is_on_chosen_node(snapshot: &Snapshot, pod: &PodRecord) -> bool {
    matches!(&pod.place, Place::Bound(node) if snapshot.member(node).is_some_and(|node| snapshot.members[node].is_chosen))
}

/// Tells each pod, and the Cluster, what keeps pods from a node.
fn report(world: &World, snapshot: &Snapshot, plan: &Plan, seating: &Seating) {
    let warn = |pod: &PodRecord, reason: &str, note: &str| {
        world.pods.get(&pod.key()).inspect(|pod| world.scope.tenant.events.warning(&**pod, reason, note));
    };
    let workloads = plan.unplaced.iter().filter(|one| snapshot.problem.groups[one.group].role == Role::Workload);
    let unplaced = workloads.map(|one| (&seating.left_over[one.group][..], snapshot.explain(&one.reason)));
    let hindered = snapshot.hindered.iter().filter(|(pod, _)| !pod.is_bound());
    let all: Vec<_> = unplaced.chain(hindered.map(|(pod, cause)| (std::slice::from_ref(pod), cause.clone()))).collect();
    let mut told = HashMap::<String, usize>::new();
    all.iter()
        .flat_map(|(pods, cause)| pods.iter().map(move |pod| (pod, cause)))
        .filter(|(pod, _)| *told.entry(pod.workload()).and_modify(|count| *count += 1).or_insert(1) <= MOST_EVENTS)
        .take(MOST_WARNED)
        .for_each(|(pod, cause)| warn(pod, "FailedScheduling", cause));
    for pod in waiting(snapshot).filter(|pod| pod.family.claims_devices).take(MOST_EVENTS) {
        warn(pod, "NotFullyPlanned", "the autoscaler does not plan for resource claims, so the pod may stay pending");
    }
    let causes = all.iter().flat_map(|(pods, cause)| pods.iter().map(move |pod| format!("pod {}: {cause}", pod.key())));
    let count = all.iter().map(|(pods, _)| pods.len()).sum();
    world.metrics.set_unschedulable(count);
    world.scope.report(PODS_PLACEABLE, placeability(causes, count));
}

pub fn placeability(causes: impl Iterator<Item = String>, count: usize) -> Finding {
    let more = (count > MOST_NAMED).then(|| format!("And {} more", count - MOST_NAMED));
    let named: Vec<String> = causes.take(MOST_NAMED).chain(more).collect();
    if named.is_empty() { Finding::yes("Placeable") } else { Finding::no("PodsFitNowhere", named.join(". ")) }
}
