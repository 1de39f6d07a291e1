//! What a hosted cluster needs for its machines that are not on this host.

use std::collections::BTreeSet;

use slipway_api::condition::Finding;
use slipway_control_plane::Session;
use slipway_operator::Key;
use slipway_provider::{Management, Provider};

pub fn is_cut_off(provider: &dyn Provider, session: &Session) -> bool {
    !provider.is_on_host() && !session.has_site()
}

pub fn cut_off(provider: &dyn Provider) -> Finding {
    let remedy = "start `slipway up` with --site-address, and an address of this host that they can reach";
    let message = format!("the machines of Provider {} have no way to the control plane; {remedy}", provider.name());
    Finding::no("NoSiteAddress", message)
}

/// Why some of a cluster's Machines cannot be its nodes.
pub fn outage(management: &Management, cluster_id: &str, session: &Session) -> Option<Finding> {
    providers(management, cluster_id, false).into_iter().find(|provider| is_cut_off(*provider, session)).map(cut_off)
}

/// Once it has one, it keeps it for as long as any machine is on it: that machine's routes would stay behind.
pub fn needs_overlay(management: &Management, cluster_id: &str, has_one: bool) -> bool {
    let lacks_routes = |provider: &dyn Provider| {
        let object = management.provider_objects.get(&Key::global(provider.name()));
        object.is_some_and(|object| !provider.has_routes(&object.spec))
    };
    match providers(management, cluster_id, true)[..] {
        [] => false,
        [only] => !only.is_on_host() && (has_one || lacks_routes(only)),
        _ => true,
    }
}

/// Those of a cluster's real Machines.
fn providers<'a>(management: &'a Management, cluster_id: &str, only_launched: bool) -> Vec<&'a dyn Provider> {
    let machines = management.machines_of(cluster_id);
    let counted = machines.iter().filter(|machine| !only_launched || machine.provider_id().is_some());
    let names = BTreeSet::from_iter(counted.map(|machine| machine.spec.provider.as_str()));
    names.into_iter().filter_map(|name| management.provider(name).ok()).filter(|one| !one.is_simulated()).collect()
}
