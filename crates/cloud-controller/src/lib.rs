//! The cloud controller of one cluster: it initialises and deletes Nodes, and keeps its network, routes,
//! load balancers and volumes.
//!
//! What it tells a provider comes from Machines. A Node only chooses among its own cluster's.

mod network;
mod nodes;
mod routes;
mod rules;
mod services;
pub mod stand_in;
mod volumes;

use std::sync::Arc;

use ipnet::Ipv4Net;
use kube::ResourceExt;
use slipway_api::cluster::{CLOUD_CONTROLLER_READY, Mode};
use slipway_api::condition::Finding;
use slipway_api::names::label;
use slipway_operator::{Wake, run_passes};
use slipway_provider::{Provider, Scope};

/// `ranges` are those of a hosted cluster's pods and Services. Runs until it is dropped, unless it is Off.
pub async fn run(scope: Arc<Scope>, mode: Mode, ranges: Option<[Ipv4Net; 2]>) {
    if mode == Mode::Off {
        let message = "spec.controllers.cloud is Off, so Slipway looks after no real node, balancer or volume";
        return scope.report(CLOUD_CONTROLLER_READY, Finding { holds: true, ..Finding::no("Off", message) });
    }
    let nodes = scope.tenant.nodes();
    let name = |part: &str| format!("cloud controller of {} ({part})", scope.key);
    let wake = || wake(&scope).on_some(&nodes, |node| !node.labels().contains_key(label::SIMULATED));
    let of_nodes = run_passes(name("nodes"), wake(), nodes::Nodes { scope: scope.clone() });
    // The network, Services and volumes of an attached cluster are someone else's.
    let Some(ranges @ [pod_range, _]) = ranges.filter(|_| mode == Mode::Active) else { return of_nodes.await };
    let (network, services) = (network::Network { scope: scope.clone(), ranges }, scope.tenant.services());
    tokio::join!(
        run_passes(name("network"), Wake::default().on(&scope.management.provider_objects), network),
        volumes::run(name("volumes"), scope.clone()),
        of_nodes,
        run_passes(name("routes"), wake(), routes::PodRoutes { scope: scope.clone(), pod_range }),
        run_passes(
            name("services"),
            wake().on(&services).on(&scope.management.provider_objects).on(&scope.management.pooled.objects),
            services::Services::new(scope.clone())
        ),
    );
}

/// Simulated machines come by the thousand, and need nothing from here.
fn wake(scope: &Arc<Scope>) -> Wake {
    let own = scope.clone();
    scope.wake_on_cluster().on_some(&scope.management.machines, move |machine| {
        machine.spec.cluster_id == own.id && !own.management.is_simulated(machine)
    })
}

/// The providers of real nodes that the cluster may use, or still has machines from.
fn providers_of(scope: &Scope) -> anyhow::Result<Vec<&dyn Provider>> {
    let cluster = scope.cluster()?;
    let serves = |provider: &&dyn Provider| {
        scope.management.grant(&cluster, *provider).is_ok()
            || (provider.availability().holds
                && scope.machines().iter().any(|machine| machine.spec.provider == provider.name()))
    };
    let real = scope.management.providers.iter().map(Arc::as_ref).filter(|provider| !provider.is_simulated());
    Ok(real.filter(serves).collect())
}
