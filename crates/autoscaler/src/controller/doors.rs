//! Makes the scheduler follow the plan. Left alone, it would give a new node to whichever pods came first.
//!
//! A new node is cordoned until its daemons and its pending pods are on it, or nominated to it. Pods that are being
//! moved cannot be nominated, since their successors are scheduled as soon as they exist. So their nodes are opened one
//! at a time, and a pod is evicted only once its own is open: the only room that its successor finds is its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use slipway_operator::{Key, Next};

use super::provision::Outlook;
use super::{World, nodes, soonest, together};
use crate::inventory::pod::{Place, PodRecord};
use crate::snapshot::{Member, Snapshot};

/// How long a node that has started waits for its daemons to be bound. A nomination keeps only their equals in priority
/// from their room.
const PATIENCE_FOR_DAEMONS: Duration = Duration::from_secs(5);
/// And for their pods to exist. Until then nothing can keep their room, and a node that fills up has to be replaced.
const PATIENCE_FOR_DAEMON_SETS: Duration = Duration::from_secs(30);
/// How long the successors of evicted pods get to appear, before another node is opened.
const SHORTEST_TURN: Duration = Duration::from_millis(500);
/// How long a pod that is slow to go can keep the next node shut.
const LONGEST_TURN: Duration = Duration::from_secs(60);
/// The scheduler takes a nomination back whenever it tries the pod and fails, which it may do at any moment.
const NOMINATION_ROUNDS: usize = 3;
const RENOMINATION_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Doors {
    /// When each node that is held was first seen started.
    started: HashMap<String, Instant>,
    /// By UID, since when each pod that is being drained has had its next node open.
    moving: HashMap<String, Instant>,
    last_busy: Option<Instant>,
    renominated: Option<Instant>,
}

/// Whether any pod could take this node's room that should not, or not yet.
pub fn should_hold(outlook: &Outlook, node: usize) -> bool {
    let own = &outlook.expected[node];
    own.len() < outlook.waiting || own.iter().any(|pod| pod.is_bound())
}

impl Doors {
    pub async fn open(&mut self, world: &World, snapshot: &Snapshot, outlook: &Outlook) -> Result<Next> {
        let (due, next) = self.due(snapshot, outlook, Instant::now());
        let mut outcomes = vec![Ok(next)];
        // Daemons queue behind all other pending pods, which may take the scheduler minutes.
        for member in snapshot.members.iter().filter(|member| self.started.contains_key(&member.name)) {
            nominate(world, &member.name, &member.queued_daemons).await?;
        }
        for node in due {
            let name = &snapshot.members[node].name;
            for _ in 0..NOMINATION_ROUNDS {
                if nominate(world, name, &outlook.expected[node]).await? == 0 {
                    break;
                }
            }
            if let Some(node) = world.nodes.get(&Key::global(name)) {
                outcomes.push(world.nodes.patch(&node, nodes::opening(&node)).await.map(|_| Next::OnChange));
            }
        }
        // A pod that had to wait for others, as in a spread, has lost its nomination, and its room would be taken.
        if self.renominated.is_none_or(|last| last.elapsed() > RENOMINATION_PERIOD) {
            self.renominated = Some(Instant::now());
            for (member, expected) in snapshot.members.iter().zip(&outlook.expected) {
                if member.claim.is_some() && member.is_open() && (1..outlook.waiting).contains(&expected.len()) {
                    nominate(world, &member.name, expected).await?;
                }
            }
        }
        soonest(outcomes)
    }

    /// The held nodes to open now, and when to look again.
    fn due(&mut self, snapshot: &Snapshot, outlook: &Outlook, now: Instant) -> (Vec<usize>, Next) {
        let (members, earlier) = (&snapshot.members, std::mem::take(&mut self.started));
        let is_being_drained = |pod: &Arc<PodRecord>| match &pod.place {
            Place::Bound(node) => snapshot.member(node).is_some_and(|node| members[node].deleted_at().is_some()),
            _ => false,
        };
        let opened = members.iter().zip(&outlook.expected).filter(|(member, _)| member.is_open());
        let moving = opened.flat_map(|(_, expected)| expected).filter(|pod| is_being_drained(pod));
        self.moving = moving.map(|pod| (pod.uid.clone(), self.moving.get(&pod.uid).copied().unwrap_or(now))).collect();
        if self.moving.values().any(|since| now < *since + LONGEST_TURN) {
            self.last_busy = Some(now);
        }

        let (mut due, mut next) = (Vec::new(), Next::OnChange);
        for (node, member) in members.iter().enumerate() {
            if !member.is_held() || member.is_booting() || member.is_leaving() {
                continue;
            }
            let (started, expected) = (earlier.get(&member.name).copied().unwrap_or(now), &outlook.expected[node]);
            self.started.insert(member.name.clone(), started);
            next = Next::After(SHORTEST_TURN);
            if now < started + patience_for_daemons(member) {
                continue;
            }
            let is_its_turn = self.last_busy.is_none_or(|busy| now >= busy + SHORTEST_TURN);
            if expected.is_empty() || expected.iter().any(|pod| !pod.is_bound()) {
                due.push(node);
            } else if is_its_turn && expected.iter().any(is_being_drained) {
                due.push(node);
                self.last_busy = Some(now);
            }
        }
        (due, next)
    }
}

fn patience_for_daemons(member: &Member) -> Duration {
    match member.missing_daemons.len() {
        0 => Duration::ZERO,
        missing if missing <= member.queued_daemons.len() => PATIENCE_FOR_DAEMONS,
        _ => PATIENCE_FOR_DAEMON_SETS,
    }
}

/// Returns how many were not nominated yet. A pod that has been bound or deleted meanwhile refuses, and needs none.
async fn nominate(world: &World, node: &str, pods: &[Arc<PodRecord>]) -> Result<usize> {
    world.pods.fresh().await?;
    let pending = pods.iter().filter(|pod| !pod.is_bound()).filter_map(|pod| world.pods.get(&pod.key()));
    let unnominated: Vec<_> = pending
        .filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()))
        .filter(|pod| pod.status.as_ref().and_then(|status| status.nominated_node_name.as_deref()) != Some(node))
        .collect();
    Ok(together(
        unnominated.iter().map(|pod| world.pods.patch_status(pod, json!({"nominatedNodeName": node}))).collect(),
    )
    .await
    .len())
}
