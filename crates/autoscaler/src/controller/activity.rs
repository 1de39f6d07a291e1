//! When a workload last joined or left each node. After a restart the wait starts again.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use slipway_planner::Role;

use super::provision::Outlook;
use crate::snapshot::Snapshot;

#[derive(Default)]
pub struct Activity {
    by_node: HashMap<String, Sighting>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Sighting {
    /// Of its workloads, in any order.
    digest: u64,
    since: Timestamp,
    last_event: Option<Timestamp>,
}

impl Activity {
    pub fn follow(&mut self, snapshot: &Snapshot, outlook: &Outlook) {
        let (earlier, now) = (std::mem::take(&mut self.by_node), snapshot.now);
        for (member, expected) in
            snapshot.members.iter().zip(&outlook.expected).filter(|(member, _)| member.node.is_some())
        {
            let workloads = member.pods.iter().filter(|pod| pod.family.role == Role::Workload);
            let digest = workloads.fold(0, |digest, pod| digest ^ self.hasher.hash_one(&pod.uid));
            let mut sighting =
                earlier.get(&member.name).copied().unwrap_or(Sighting { digest, since: now, last_event: None });
            if sighting.digest != digest {
                sighting = Sighting { digest, since: now, last_event: Some(now) };
            } else if member.is_held() && !member.is_booting()
                || expected.iter().any(|pod| pod.family.role == Role::Workload)
            {
                sighting.since = now;
            }
            self.by_node.insert(member.name.clone(), sighting);
        }
    }

    /// In whole seconds, as a status has it.
    pub fn last_event(&self, node: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.by_node.get(node)?.last_event?.as_second()).ok()
    }

    /// When the node has been quiet for its pool's `consolidateAfter`, and for `at_least`.
    pub fn quiet_from(&self, snapshot: &Snapshot, node: usize, at_least: Duration) -> Option<Timestamp> {
        let member = &snapshot.members[node];
        let pool = &snapshot.inventory.pools[member.pool?].spec;
        let patience = pool.disruption.consolidate_after.length().filter(|_| pool.replicas.is_none())?;
        self.by_node.get(&member.name)?.since.checked_add(patience.max(at_least)).ok()
    }
}
