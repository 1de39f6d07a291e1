//! The planner's reasons as sentences, each with a remedy where there is one.

use slipway_api::quantity::{self, Resources};
use slipway_planner::{Reason, Requirement};

use super::Snapshot;
use crate::inventory::counts::Counted;
use crate::inventory::pod::PodRecord;

impl Snapshot {
    /// Why a node stays, one of whose pods has no other place.
    pub fn explain_pin(&self, pod: Option<&PodRecord>, reason: &Reason) -> String {
        let whose = pod.map(|pod| format!(" of {}", pod.workload())).unwrap_or_default();
        format!("a pod{whose} fits nowhere else: {}", self.explain(reason))
    }

    pub fn explain(&self, reason: &Reason) -> String {
        let all_of = |requirements: &[Requirement]| {
            requirements.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
        };
        let cause = match reason {
            Reason::NoShapes => return self.why_nothing_is_offered(),
            Reason::Labels(wanted) => {
                format!(
                    "no NodePool offers a node with {}; change the pod's selector, or add such a pool",
                    all_of(wanted)
                )
            }
            Reason::Volume(wanted) => {
                format!("its volume needs a node with {}, and no NodePool offers it one", all_of(wanted))
            }
            Reason::Taint(taint) => {
                format!("it does not tolerate {taint}; add a toleration, or a NodePool without that taint")
            }
            Reason::NoTopology(key) => {
                format!("its rules go by the label {key}, which no NodePool offers it; add that to a pool")
            }
            Reason::TooBig { resource, largest: 0, .. } => {
                format!("it requests {resource}, and no shape that it may use has any to spare; allow one that has")
            }
            Reason::TooBig { resource, wanted, largest } => format!(
                "it requests {} of {resource}, and the largest shape has room for {}; request less, or allow larger shapes",
                quantity::format(resource, *wanted),
                quantity::format(resource, *largest),
            ),
            Reason::NoShapeFits => {
                "no one shape has room for all its requests beside the DaemonSets; request less".to_owned()
            }
            Reason::DaemonInTheWay => {
                "on every node that could hold it, a DaemonSet has its host port or clashes with it by anti-affinity"
                    .to_owned()
            }
            Reason::MinValues => {
                "too few shapes can hold it to meet their NodePool's minValues; lower that, or allow more shapes"
                    .to_owned()
            }
            Reason::Limit { limit, resource } => return self.explain_limit(*limit, resource),
            Reason::NoRoomForAddons => {
                "the limits allow no node with room for both it and the add-ons; raise spec.limits, or request less"
                    .to_owned()
            }
            Reason::Affinity(place) => {
                format!("its pod affinity needs a matching pod in the same {place}, and there is none with room for it")
            }
            Reason::AntiAffinity(place) => format!("pod anti-affinity rules out every {place} that it could use"),
            Reason::Spread(place) => format!(
                "its topology spread over {place} allows no more pods where it fits: there are too few domains, or the emptiest has no room for it"
            ),
            Reason::AfterOthers => {
                return "it cannot be placed together with the other pending pods, and is planned after them"
                    .to_owned();
            }
        };
        match self.catalog.sold_out {
            0 => cause,
            count => format!("{cause} ({count} shapes are sold out at present)"),
        }
    }

    fn explain_limit(&self, limit: usize, resource: &str) -> String {
        let inventory = &self.inventory;
        let Some(outer) = limit.checked_sub(self.catalog.pools.len()) else {
            let owner = format!("NodePool {}", self.catalog.pools[limit].name);
            return limit_message(&owner, &inventory.pools[limit].spec.limits, resource);
        };
        match outer.checked_sub(inventory.limits.len()).and_then(|place| inventory.counted().nth(place)) {
            Some(Counted { class, .. }) => format!(
                "{} {} has no free server that fits it; add hardware, or a NodePool of another provider",
                class.kind, class.name
            ),
            None => limit_message(&inventory.limits[outer].owner, &inventory.limits[outer].most, resource),
        }
    }

    fn why_nothing_is_offered(&self) -> String {
        match self.catalog.pools.iter().find_map(|pool| Some((&pool.name, pool.fault.as_ref()?))) {
            Some((pool, fault)) => format!("NodePool {pool} is not ready: {}", fault.message),
            None if self.catalog.sold_out > 0 => "every shape is sold out at present".to_owned(),
            None if self.catalog.pools.is_empty() => "the cluster has no NodePool; create one".to_owned(),
            None => "it fits on no node, and every NodePool has a fixed number of them; raise spec.replicas".to_owned(),
        }
    }
}

pub fn limit_message(owner: &str, limits: &Resources, resource: &str) -> String {
    let limit = quantity::format(resource, limits.get(resource));
    format!(
        "a node for it would exceed the {resource} limit of {owner} ({limit}); raise spec.limits there, or run less"
    )
}
