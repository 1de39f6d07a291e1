//! What a cluster would lose with all of its nodes.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use kube::ResourceExt;
use slipway_api::names::annotation::DO_NOT_DISRUPT;
use slipway_api::names::label;
use slipway_operator::Key;
use slipway_planner::{Resources, Role};
use slipway_provider::Scope;

use crate::Inventory;
use crate::inventory::pod::{Place, PodRecord, Recorder};
use crate::inventory::volumes::Storage;

pub struct Residents {
    /// Whether there are pods besides those of add-ons and DaemonSets.
    pub has_workloads: bool,
    /// Names a pod that would not come back, or must not be disturbed.
    pub irreplaceable: Option<String>,
    /// Names a volume whose data is on one of its machines.
    pub tied_volume: Option<String>,
}

pub fn is_workload(pod: &Pod) -> bool {
    crate::inventory::pod::role(pod) == Role::Workload
}

pub async fn residents(scope: &Scope) -> Result<Residents> {
    let tenant = &scope.tenant;
    let (pods, nodes, claims, volumes) =
        (tenant.pods(), tenant.nodes(), tenant.volume_claims(), tenant.cache::<PersistentVolume>());
    tokio::try_join!(pods.fresh(), nodes.fresh(), claims.fresh(), volumes.fresh())?;
    let (mut recorder, now) = (Recorder::default(), Timestamp::now());
    let workloads = Vec::from_iter(pods.select(is_workload).into_iter().map(|pod| (recorder.record(&pod, 1), pod)));
    let irreplaceable = workloads.iter().filter(|(record, _)| record.is_bound()).find_map(|(record, pod)| {
        let cause = match pod.owner_references().first() {
            None => "has no controller, and would not come back".to_owned(),
            Some(owner) if owner.kind == "Job" => "runs a Job".to_owned(),
            Some(_) => record.is_protected(now).then(|| format!("has the annotation {DO_NOT_DISRUPT}"))?,
        };
        Some(format!("pod {} {cause}", record.key()))
    });

    let inventory = Inventory { volume_claims: claims.list(), volumes: volumes.list(), ..Inventory::default() };
    let no_limits = Resources::new();
    let storage = Storage::new(&inventory, &no_limits);
    let tied = storage.tied_down();
    let tied_volume = scope.machines().iter().find_map(|machine| {
        let name = machine.node_name();
        let hostname = nodes.get(&Key::global(name)).and_then(|node| node.labels().get(label::HOSTNAME).cloned());
        let is_here = |record: &&PodRecord| matches!(&record.place, Place::Bound(node) if node == name);
        let mut here = workloads.iter().map(|(record, _)| record).filter(is_here);
        let by_affinity = tied.get(name).or(hostname.and_then(|hostname| tied.get(&hostname))).copied();
        let volume = by_affinity.or_else(|| here.find_map(|record| storage.directory_of(record)))?;
        Some(format!("the data of volume {volume} is on node {name}, and would go with it"))
    });
    Ok(Residents { has_workloads: !workloads.is_empty(), irreplaceable, tied_volume })
}
