//! Empties a cluster's nodes, and clears away what they leave. Its controllers do not run meanwhile.
//!
//! Pods are deleted and not evicted: no disruption budget can be kept when every node goes.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use slipway_api::NodeClaim;
use slipway_api::karpenter::FINALIZER;
use slipway_autoscaler::{closing, is_workload};
use slipway_operator::{Cache, Kind, Tenant};

const CALLS_AT_ONCE: usize = 16;

/// Tells the workloads on these nodes to end, and says how many have not yet.
pub async fn vacate(tenant: &Tenant, names: &BTreeSet<String>) -> Result<usize> {
    let (nodes, pods) = (tenant.nodes(), tenant.pods());
    tokio::try_join!(nodes.fresh(), pods.fresh())?;
    let open = nodes.select(|node| names.contains(&node.name_any()));
    // With the autoscaler's own taint, which it takes off again should the cluster be woken meanwhile.
    let closings = open.iter().filter_map(|node| closing(node).map(|patch| nodes.patch(node, patch)));
    all(closings.collect()).await?;
    let left = pods.select(|pod| is_on(pod, names) && is_workload(pod));
    all(left.iter().map(|pod| pods.delete(pod)).collect()).await.map(|()| left.len())
}

/// For when every machine is gone. The autoscaler would do it after a wake, while the pods wait.
pub async fn sweep(tenant: &Tenant) -> Result<()> {
    let (nodes, pods, claims) = (tenant.nodes(), tenant.pods(), tenant.optional::<NodeClaim>());
    tokio::try_join!(nodes.fresh(), pods.fresh(), claims.fresh())?;
    let gone = nodes.select(|node: &Node| node.finalizers().iter().any(|held| held == FINALIZER));
    all(gone.iter().map(|node| remove(&nodes, node)).collect()).await?;
    let names = BTreeSet::from_iter(gone.iter().map(|node| node.name_any()));
    let stranded = pods.select(|pod| is_on(pod, &names));
    all(stranded.iter().map(|pod| pods.delete_at_once(pod)).collect()).await?;
    let unfulfilled = claims.list();
    all(unfulfilled.iter().map(|claim| remove(&claims, claim)).collect()).await
}

async fn remove<K: Kind>(cache: &Cache<K>, object: &K) -> Result<()> {
    cache.remove_finalizer(object, FINALIZER).await?;
    cache.delete(object).await
}

fn is_on(pod: &Pod, nodes: &BTreeSet<String>) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).is_some_and(|name| nodes.contains(name))
}

/// One that fails does not keep the others from their turn.
fn all<T>(calls: Vec<impl Future<Output = Result<T>>>) -> impl Future<Output = Result<()>> {
    let outcomes = stream::iter(calls).buffer_unordered(CALLS_AT_ONCE);
    outcomes.fold(Ok(()), |outcome, one| std::future::ready(outcome.and(one.map(drop))))
}
