//! Whether the cluster is in the middle of a burst of pods.

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::Api;
use kube::api::ListParams;
use slipway_planner::Role;

use super::World;
use crate::inventory::pod::Place;
use crate::snapshot::Snapshot;

/// ReplicaSets are listed and not watched, since they are many, and matter only now.
pub async fn more_are_coming(world: &World, snapshot: &Snapshot) -> bool {
    let mut pods = snapshot.inventory.pods.iter().filter(|pod| pod.family.role == Role::Workload);
    if !snapshot.inventory.nodes.is_empty() && pods.any(|pod| pod.place == Place::Queued && !pod.uid.is_empty()) {
        return true;
    }
    let sets = Api::<ReplicaSet>::all(world.scope.tenant.client.clone());
    sets.list(&ListParams::default().match_any()).await.is_ok_and(|sets| sets.iter().any(has_pods_to_create))
}

fn has_pods_to_create(set: &ReplicaSet) -> bool {
    let status = set.status.clone().unwrap_or_default();
    let is_refused = status.conditions.iter().flatten().any(|one| one.type_ == "ReplicaFailure");
    !is_refused && set.spec.as_ref().and_then(|spec| spec.replicas).is_some_and(|wanted| wanted > status.replicas)
}
