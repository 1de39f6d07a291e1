//! A Cluster's status, as a function of what its controller has seen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use slipway_api::backup::{BACKED_UP, RESTORING};
use slipway_api::cluster::{
    AUTOSCALER_READY, Addons, CLOUD_CONTROLLER_READY, CONTROL_PLANE_READY, ClusterStatus, Mode, NETWORK_READY,
    NODES_AVAILABLE, NODES_READY, PODS_PLACEABLE, Phase, STARTING, STORAGE_INSTALLED, STORAGE_READY, UNKNOWN_VERSION,
    UP_TO_DATE,
};
use slipway_api::condition::{self, Finding, READY};
use slipway_api::kamaji::{ADDONS_READY, AddonsStatus, ROLLED_OUT, STORED, WITHIN_QUOTA};
use slipway_api::names::{DEFAULT_VERSION, annotation};
use slipway_api::placing::PLACED;
use slipway_api::sleep::{ASLEEP, MAY_SLEEP};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_host::ranges::{FOR_PODS, FOR_SERVICES};
use slipway_operator::Next;
use slipway_provider::{Management, Scope};

#[derive(Default)]
pub struct Seen {
    pub plane: Option<TenantControlPlane>,
    /// The exact version that the spec stands for, or why there is none.
    pub version: Option<Result<String, String>>,
    pub authority: Option<String>,
    /// Where users are to reach all clusters.
    pub public_endpoint: Option<String>,
    /// Present while the cluster's own controllers run.
    pub scope: Option<Arc<Scope>>,
    /// Whether an attached cluster answers, once that is known.
    pub contact: Option<Finding>,
    /// Why some of its machines cannot reach its control plane.
    pub cut_off: Option<Finding>,
    pub failure: Option<Finding>,
    /// How far it has got, while it is being stopped for a sleep or a restore, or is stopped.
    pub rest: Option<Finding>,
    /// What keeps it awake.
    pub may_sleep: Option<Finding>,
    pub has_no_exemptions: bool,
    /// When to look again.
    pub next: Option<Duration>,
}

impl Seen {
    pub fn next(&self) -> Next {
        self.next.map_or(Next::OnChange, Next::After)
    }

    pub fn look_again(&mut self, after: Duration) {
        self.next = Some(self.next.map_or(after, |sooner| sooner.min(after)));
    }
}

pub fn of_living(cluster: &Cluster, management: &Management, seen: &Seen) -> ClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    let of_plane = |kind: &str| condition::find(seen.plane.as_ref()?.conditions(), kind).map(Finding::from);
    let reported = |kind: &str| seen.scope.as_ref()?.finding(kind);
    if let Some(plane) = seen.plane.as_ref().and_then(|plane| plane.status.as_ref()) {
        let url = |address: &Option<String>| address.as_ref().map(|address| format!("https://{address}"));
        (status.endpoint, status.site_endpoint) = (url(&plane.control_plane_endpoint), url(&plane.site_endpoint));
        status.endpoint = status.endpoint.map(|own| seen.public_endpoint.clone().unwrap_or(own));
        status.version.clone_from(&plane.kubernetes_resources.version.version);
        let AddonsStatus { core_dns, kube_proxy, flannel, konnectivity, .. } = &plane.addons;
        let addons =
            [("coreDNS", core_dns), ("kubeProxy", kube_proxy), ("flannel", flannel), ("konnectivity", konnectivity)];
        status.addons =
            addons.into_iter().filter(|(_, addon)| addon.enabled).map(|(name, _)| name.to_owned()).collect();
    }
    if let Some(scope) = &seen.scope {
        let seeded: BTreeSet<String> = status.seeded_providers.iter().chain(&*scope.seeded.lock()).cloned().collect();
        status.seeded_providers = seeded.into_iter().collect();
    }
    if let Some(id) = cluster.id() {
        let stores = management.providers.iter().filter_map(|provider| provider.volumes());
        let count: Result<usize, _> = stores.map(|store| store.names(id).map(|names| names.len())).sum();
        status.volumes = count.map_or(status.volumes, |count| count as u32);
    }
    status.authority = seen.authority.clone().or(status.authority);
    status.expires_at = cluster.expires_at().map(Time);
    status.wakes_at.take_if(|_| !cluster.spec.is_asleep());
    status.exempts_webhooks &= !seen.has_no_exemptions;
    count_machines(&mut status, management);

    let is_attached = cluster.spec.is_attached();
    let up_to_date = if is_attached { all_applies(cluster) } else { up_to_date(cluster, management, seen) };
    let recorded = |kind: &str| condition::find(cluster.conditions(), kind).map(Finding::from);
    let starting = || Finding::no(STARTING, "waiting for the control plane to start");
    let control_plane = match of_plane(READY) {
        _ if is_attached => (seen.contact.clone().or_else(|| recorded(CONTROL_PLANE_READY)))
            .unwrap_or_else(|| Finding::no(STARTING, "waiting for the cluster to answer")),
        _ if let Some(rest) = &seen.rest => rest.clone(),
        None if seen.plane.is_none() && !up_to_date.holds => up_to_date.clone(),
        Some(ready) if ready.reason == ASLEEP => starting(),
        Some(ready) if !ready.holds || seen.scope.is_some() => ready,
        _ => starting(),
    };
    // Once it has run, the cluster is Ready without waiting for an autoscaler that is only starting again.
    let autoscaler = reported(AUTOSCALER_READY)
        .or_else(|| recorded(AUTOSCALER_READY))
        .unwrap_or_else(|| Finding::no(STARTING, "waiting for the autoscaler to start"));
    let first = seen.rest.iter().chain(&seen.failure);
    let obstacle = first.chain([&control_plane, &autoscaler]).find(|finding| !finding.holds).cloned();
    let has_target =
        |plane: &TenantControlPlane| plane.status.iter().any(|own| own.kubernetes_resources.version.target.is_some());
    status.phase = match (&obstacle, &seen.plane) {
        _ if seen.rest.as_ref().is_some_and(|rest| rest.reason == ASLEEP) => Phase::Asleep,
        _ if seen.rest.as_ref().is_some_and(|rest| rest.reason == RESTORING) => Phase::Starting,
        _ if seen.rest.is_some() => status.phase,
        (_, Some(plane)) if has_target(plane) => Phase::Upgrading,
        (None, _) => Phase::Ready,
        (Some(_), Some(_)) => Phase::Starting,
        (Some(_), None) => Phase::Pending,
    };

    // What a controller said before it was stopped would stand for ever.
    let cloud_is_active = cluster.spec.cloud_mode() == Mode::Active;
    let autoscaler_holds = autoscaler.holds;
    let autoscaler_is_off = cluster.spec.autoscaler_mode() == Mode::Off;
    let is_stale = |kind: &str| match kind {
        BACKED_UP => cluster.spec.backups.is_none(),
        MAY_SLEEP => seen.may_sleep.is_none(),
        WITHIN_QUOTA => seen.plane.is_some() && of_plane(WITHIN_QUOTA).is_none(),
        AUTOSCALER_READY if seen.rest.is_some() => !autoscaler_holds,
        NETWORK_READY | NODES_READY | PODS_PLACEABLE | ADDONS_READY if seen.rest.is_some() => true,
        NETWORK_READY => !cloud_is_active,
        CLOUD_CONTROLLER_READY => cloud_is_active && !is_attached,
        NODES_READY | PODS_PLACEABLE => autoscaler_is_off,
        _ => false,
    };
    status.conditions.retain(|condition| !is_stale(&condition.type_));
    for (kind, finding) in [
        (READY, Some(obstacle.unwrap_or_else(|| Finding::yes(READY)))),
        (CONTROL_PLANE_READY, Some(control_plane)),
        (AUTOSCALER_READY, Some(autoscaler)),
        (CLOUD_CONTROLLER_READY, reported(CLOUD_CONTROLLER_READY)),
        (ADDONS_READY, of_plane(ADDONS_READY)),
        (WITHIN_QUOTA, of_plane(WITHIN_QUOTA)),
        (STORAGE_READY, reported(STORAGE_READY)),
        (NETWORK_READY, seen.cut_off.clone().or_else(|| reported(NETWORK_READY))),
        (NODES_AVAILABLE, Some(nodes_available(cluster, management))),
        (NODES_READY, reported(NODES_READY)),
        (PODS_PLACEABLE, reported(PODS_PLACEABLE)),
        (UP_TO_DATE, Some(up_to_date)),
        (MAY_SLEEP, seen.may_sleep.clone()),
    ] {
        if let Some(finding) = finding.filter(|_| !is_stale(kind)) {
            condition::set(&mut status.conditions, kind, finding, cluster.metadata.generation, Timestamp::now());
        }
    }
    status.addons.retain(|addon| addon != "storage");
    if condition::find(&status.conditions, STORAGE_READY).is_some_and(|storage| storage.reason == STORAGE_INSTALLED) {
        status.addons.push("storage".to_owned());
    }
    status
}

/// `status` is what the placer has said.
pub fn of_unplaced(cluster: &Cluster, mut status: ClusterStatus) -> ClusterStatus {
    if let Some(cause) = condition::find(&status.conditions, PLACED).map(Finding::from) {
        condition::set(&mut status.conditions, READY, cause, cluster.metadata.generation, Timestamp::now());
    }
    ClusterStatus { expires_at: cluster.expires_at().map(Time), ..status }
}

pub fn count_machines(status: &mut ClusterStatus, management: &Management) {
    let mut machines = status.id.as_ref().map(|id| management.machines_of(id)).unwrap_or_default();
    machines.retain(|machine| machine.provider_id().is_some());
    let cost: f64 = machines.iter().filter_map(|machine| machine.status.as_ref()?.price_per_hour).sum();
    status.machines = Some(machines.len() as u32).filter(|count| *count > 0);
    // Few digits come back from JSON as they were, and so cause no further write.
    status.cost_per_hour = status.machines.map(|_| (cost * 1e6).round() / 1e6 + 0.0);
}

pub fn of_deleted(cluster: &Cluster, waiting_for: String) -> ClusterStatus {
    let mut status = ClusterStatus { phase: Phase::Deleting, ..cluster.status.clone().unwrap_or_default() };
    status.conditions.retain(|condition| condition.type_ == READY);
    let finding = Finding::no("Deleting", waiting_for);
    condition::set(&mut status.conditions, READY, finding, cluster.metadata.generation, Timestamp::now());
    status
}

fn up_to_date(cluster: &Cluster, management: &Management, seen: &Seen) -> Finding {
    let (wanted, plane) = match (&seen.version, &seen.plane) {
        (Some(Err(unknown)), _) => return Finding::no(UNKNOWN_VERSION, format!("spec.version: {unknown}")),
        (Some(Ok(wanted)), Some(plane)) => (wanted, plane),
        _ => return Finding::yes(UP_TO_DATE),
    };
    let failing = |kind| condition::find(plane.conditions(), kind).map(Finding::from).filter(|found| !found.holds);
    if plane.running_version().is_some_and(|running| running != wanted) {
        if plane.is_asleep() {
            return Finding::no("Upgrading", format!("it is upgraded to {wanted} when it wakes"));
        }
        let cause = failing(ROLLED_OUT).map(|found| format!(": {}", found.message)).unwrap_or_default();
        return Finding::no("Upgrading", format!("upgrading the control plane to {wanted}{cause}"));
    }
    let mut machines = management.machines_of(cluster.id().unwrap_or_default());
    machines.retain(|machine| machine.joined().is_some_and(|joined| joined.version != *wanted));
    match machines.len() {
        0 => failing(STORED).unwrap_or_else(|| Finding::yes(UP_TO_DATE)),
        count => Finding::no(
            "ReplacingNodes",
            format!("{count} node(s) are yet to be replaced, as their pools' budgets allow"),
        ),
    }
}

/// The API server writes defaults into an attached cluster's spec too, so only other values are named.
fn all_applies(cluster: &Cluster) -> Finding {
    let (spec, running) = (&cluster.spec, cluster.status.as_ref().and_then(|status| status.version.as_ref()));
    let has_usual_ranges = spec.network.pods.iter().all(|range| FOR_PODS.contains(range))
        && spec.network.services.iter().all(|range| FOR_SERVICES.contains(range));
    let fields = [
        ("spec.version", spec.version != DEFAULT_VERSION && Some(&spec.version) != running),
        ("spec.dataStore", spec.data_store.is_some()),
        ("spec.network", !has_usual_ranges),
        ("spec.addons", spec.addons != Addons::default()),
        (annotation::GATEWAY_PORT, cluster.annotations().contains_key(annotation::GATEWAY_PORT)),
    ];
    match Vec::from_iter(fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name))).join(", ") {
        names if names.is_empty() => Finding::yes(UP_TO_DATE),
        names => Finding::no("NotApplicable", format!("without effect on an attached cluster: {names}")),
    }
}

fn nodes_available(cluster: &Cluster, management: &Management) -> Finding {
    if let Some(error) = cluster.spec.providers.iter().flatten().find_map(|name| management.provider(name).err()) {
        return Finding::no("ProviderNotFound", format!("spec.providers: {error}"));
    }
    // Simulated nodes run nothing, so they count only where they were asked for by name.
    let is_named = |name: &str| cluster.spec.providers.is_some() && cluster.may_use(name);
    let counted = management.providers.iter().filter(|provider| !provider.is_simulated() || is_named(provider.name()));
    let grants: Vec<_> = counted.map(|provider| management.grant(cluster, provider.as_ref())).collect();
    let refusal = grants.iter().all(Result::is_err).then(|| grants.into_iter().find_map(Result::err)).flatten();
    refusal.unwrap_or_else(|| Finding::yes("Available"))
}
