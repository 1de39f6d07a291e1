//! Pools that have a fixed number of nodes.

use slipway_api::karpenter::DisruptionReason;
use slipway_api::quantity::NODES;

use super::Snapshot;
use super::leeway::Leeway;

impl Snapshot {
    /// How many nodes a pool is short of and can get, and which of its nodes are too many.
    pub fn static_change(&self, pool: usize, leeway: &Leeway) -> (usize, Vec<usize>) {
        let spec = &self.inventory.pools[pool].spec;
        let Some(replicas) = spec.replicas.and_then(|replicas| usize::try_from(replicas).ok()) else {
            return (0, Vec::new());
        };
        let own = (0..self.members.len()).filter(|node| self.members[*node].pool == Some(pool));
        let mut staying: Vec<usize> = own.filter(|node| !self.members[*node].is_leaving()).collect();
        let short = replicas.saturating_sub(staying.len()).min(self.standard_room(pool));

        let surplus = staying.len().saturating_sub(replicas);
        staying.retain(|node| surplus > 0 && self.members[*node].volume.is_none());
        staying.sort_by_cached_key(|node| {
            let member = &self.members[*node];
            let is_guarded = !member.is_booting() && leeway.obstacle(*node, DisruptionReason::Drifted).is_some();
            (
                is_guarded,
                member.is_open(),
                self.drift_of(*node).is_none(),
                self.problem.movable_on(*node).map(|(_, count)| count).sum::<usize>(),
            )
        });
        staying.truncate(surplus);
        (short, staying)
    }

    /// For how many more of its nodes the limits leave room. Those that are leaving still count.
    pub fn standard_room(&self, pool: usize) -> usize {
        let nodes = self.members.iter().filter(|member| member.pool == Some(pool)).count();
        let Some(shape) = &self.catalog.pools[pool].standard else { return 0 };
        let own = self.inventory.pools[pool].spec.limits.0.get(NODES).map(|most| most - nodes as i64);
        let outer = shape.limits.iter().filter(|limit| **limit != pool).flat_map(|limit| &self.problem.limits[*limit]);
        let rooms = outer.filter_map(|(name, left)| left.checked_div(*shape.charge.get(name)?));
        rooms.chain(own).min().map_or(usize::MAX, |room| usize::try_from(room).unwrap_or(0))
    }
}
