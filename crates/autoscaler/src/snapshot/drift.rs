//! Whether a node is still what its pool, its class and the DaemonSets call for.

use kube::ResourceExt;
use slipway_api::condition::{self, Finding};
use slipway_api::karpenter::{DRIFTED, HASH_VERSION, NODE_POOL_HASH, NODE_POOL_HASH_VERSION};
use slipway_planner::HostPort;

use super::Snapshot;
use crate::catalog::CLASS_HASH;
use crate::catalog::requirements::test_of;

const POOL_DRIFTED: &str = "NodePoolDrifted";
const CLASS_DRIFTED: &str = "NodeClassDrift";
const NO_ROOM_FOR_DAEMON: &str = "DaemonSetDoesNotFit";

impl Snapshot {
    /// The finding holds, and says what has changed.
    pub fn drift_of(&self, node: usize) -> Option<Finding> {
        let member = &self.members[node];
        let pool = member.pool.filter(|pool| self.catalog.pools[*pool].fault.is_none() && !member.is_booting())?;
        let by_provider = || self.inventory.outdated.get(member.claim.as_ref()?.metadata.name.as_ref()?).cloned();
        let by_pool = self.by_hashes(node, pool).or_else(|| self.by_requirements(node, pool));
        by_pool.or_else(by_provider).or_else(|| self.by_daemons(node))
    }

    /// For a node that has been chosen, whose pods are no longer counted on it.
    pub fn may_have_drifted(&self, node: usize) -> bool {
        let found = self.members[node].claim.as_ref().and_then(|claim| condition::find(claim.conditions(), DRIFTED));
        self.drift_of(node).is_some() || found.is_some_and(|drift| drift.reason == NO_ROOM_FOR_DAEMON)
    }

    /// A hash of another version says nothing, so only what was found with that version stands.
    pub fn by_hashes(&self, node: usize, pool: usize) -> Option<Finding> {
        let claim = self.members[node].claim.as_ref()?;
        let stamp = |key: &str| claim.annotations().get(key).map(String::as_str);
        if stamp(NODE_POOL_HASH_VERSION) != Some(HASH_VERSION) {
            let earlier = condition::find(claim.conditions(), DRIFTED).map(Finding::from);
            return earlier
                .filter(|found| found.holds && [POOL_DRIFTED, CLASS_DRIFTED].contains(&found.reason.as_str()));
        }
        let differs = |key: &str, now: Option<&str>| stamp(key).zip(now).is_some_and(|(then, now)| then != now);
        let class = self.inventory.class(&claim.spec.node.node_class_ref).ok();
        if differs(NODE_POOL_HASH, Some(&self.catalog.pools[pool].hash)) {
            Some(drifted(POOL_DRIFTED, "its NodePool's template has changed".to_owned()))
        } else {
            differs(CLASS_HASH, class.and_then(|class| class.hash.as_deref()))
                .then(|| drifted(CLASS_DRIFTED, "its node class has changed".to_owned()))
        }
    }

    /// A label that the node lacks is looked for on its offering, since a Node from a file may have only a few.
    fn by_requirements(&self, node: usize, pool: usize) -> Option<Finding> {
        let (member, labels) = (&self.members[node], &self.problem.nodes[node].shape.labels);
        let offered =
            self.catalog.offering_like(labels, member.class(&self.inventory)).map(|(_, offering)| &offering.labels);
        let claimed = |key: &str| member.claim.as_ref()?.labels().get(key).map(String::as_str);
        let mut tests = self.inventory.pools[pool].spec.template.spec.requirements.iter().map(test_of);
        let unmet = tests.find(|one| {
            let value = claimed(&one.key).or(labels.get(&one.key)).or(offered.and_then(|labels| labels.get(&one.key)));
            !one.test.accepts(value) && (value.is_some() || offered.is_some())
        })?;
        Some(drifted("RequirementsDrifted", format!("its NodePool now requires {unmet}")))
    }

    fn by_daemons(&self, node: usize) -> Option<Finding> {
        let (member, problem) = (&self.members[node], &self.problem);
        let is_static = member.pool.is_some_and(|pool| self.inventory.pools[pool].spec.replicas.is_some());
        let requested = |name: &String| -> i64 {
            let each = problem.nodes[node]
                .pods
                .iter()
                .map(|(group, count)| (problem.groups[*group].demand.requests.get(name), *count));
            each.fold(0, |sum, (wanted, count)| sum.saturating_add(wanted.unwrap_or(&0).saturating_mul(count as i64)))
        };
        // No other node would help with a resource that no shape has.
        let is_short = |name: &String| {
            self.catalog.largest.contains_key(name)
                && requested(name) > problem.nodes[node].shape.allocatable.get(name).copied().unwrap_or(0)
        };
        let is_taken = |port: &HostPort| {
            let mut others = problem.movable_on(node).flat_map(|(group, _)| &problem.groups[group].demand.host_ports);
            others.any(|other| {
                (&other.protocol, other.number) == (&port.protocol, port.number)
                    && other.address.as_ref().zip(port.address.as_ref()).is_none_or(|(theirs, own)| theirs == own)
            })
        };
        let (group, name) = member.missing_daemons.iter().filter(|_| !is_static).find(|(group, _)| {
            let demand = &problem.groups[*group].demand;
            demand.requests.iter().any(|(name, wanted)| *wanted > 0 && is_short(name))
                || demand.host_ports.iter().any(is_taken)
        })?;
        let namespace = &problem.groups[*group].demand.namespace;
        Some(drifted(NO_ROOM_FOR_DAEMON, format!("it has no room for DaemonSet {namespace}/{name}")))
    }
}

fn drifted(reason: &str, message: String) -> Finding {
    Finding { holds: true, ..Finding::no(reason, message) }
}
