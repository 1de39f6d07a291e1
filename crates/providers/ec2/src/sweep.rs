//! Removes what nothing needs any more: finished records, idle templates, leaked instances, and a cluster's remains.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Api;
use kube::api::ListParams;
use slipway_api::Machine;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_aws::{Instance, InstanceState};
use slipway_operator::{Key, describe};
use slipway_provider::{Balancers, Management};

use crate::account::Link;
use crate::records::{Batch, Records};
use crate::{Ec2, class, instance_id, machines_by_instance, routes, tags};

const PERIOD: Duration = Duration::from_secs(10);
const ROUNDS_BETWEEN_TEMPLATES: u32 = 30;
/// How long an instance must have been known without a Machine.
const SHORTEST_LEAK: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub async fn run(ec2: &Ec2, management: &Management) {
    for round in (0..ROUNDS_BETWEEN_TEMPLATES).cycle() {
        let link = ec2.account.connected().await;
        let sweep = async {
            management.fresh().await?;
            let records = ec2.records().await?;
            // Before the Machines are looked at, since a record goes only once they have its instances.
            let batches = records.batches()?;
            collect_leaks(ec2, &link, management, &batches).await?;
            drop_finished(ec2, records, management, &batches).await?;
            if round == 0 { ec2.launches.templates.sweep(&link, None).await } else { Ok(()) }
        };
        if let Err(error) = sweep.await {
            tracing::warn!("cannot tidy up in EC2: {}", describe(&error));
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn collect_leaks(ec2: &Ec2, link: &Link, management: &Management, batches: &[Batch]) -> Result<()> {
    let (machines, clusters) = (machines_by_instance(management), cluster_ids(management));
    let is_leaked = |instance: &Instance| {
        let tag = |key: &str| instance.tags.get(key);
        let is_detached =
            tag(tags::EKS_CLUSTER).is_some() && tag(tags::CLUSTER).is_none_or(|id| !clusters.contains(id));
        tag(tags::INSTALLATION) == Some(&link.installation)
            && !is_detached
            && !machines.contains_key(&instance.id)
            && !batches.iter().any(|batch| tag(tags::LAUNCH) == Some(&batch.request.client_token))
    };
    let mut leaked = ec2.inventory.living();
    leaked.retain(|(instance, known_for)| *known_for > SHORTEST_LEAK && is_leaked(instance));
    if leaked.is_empty() {
        return Ok(());
    }
    let stored =
        Api::<Machine>::namespaced(management.client.clone(), SYSTEM_NAMESPACE).list(&ListParams::default()).await?;
    let held: HashSet<&str> = stored.iter().filter_map(Machine::provider_id).map(instance_id).collect();
    for (instance, _) in leaked.iter().filter(|(instance, _)| !held.contains(instance.id.as_str())) {
        tracing::warn!(instance = instance.id, "terminating an instance of this installation that has no Machine");
        ec2.terminations.request(&instance.id, None)?;
    }
    Ok(())
}

async fn drop_finished(ec2: &Ec2, records: &Records, management: &Management, batches: &[Batch]) -> Result<()> {
    let machine = |name: &String| management.machines.get(&Key::new(SYSTEM_NAMESPACE, name));
    for batch in batches {
        let Some(served) = batch.instances.as_ref().map(|instances| &batch.machines[..instances.len()]) else {
            continue;
        };
        if served.iter().filter_map(machine).all(|machine| machine.provider_id().is_some()) {
            records.remove_batch(batch).await?;
            served.iter().for_each(|name| ec2.launches.forget(name));
        }
    }
    let clusters = cluster_ids(management);
    for (id, _) in records.tenancies()?.into_iter().filter(|(id, one)| one.is_attached && !clusters.contains(id)) {
        if management.machines_of(&id).is_empty() {
            records.remove_tenancy(&id).await?;
        }
    }
    Ok(())
}

fn cluster_ids(management: &Management) -> HashSet<String> {
    let is_staying = |cluster: &slipway_api::Cluster| cluster.metadata.deletion_timestamp.is_none();
    management.clusters.select(is_staying).iter().filter_map(|cluster| cluster.id().map(str::to_owned)).collect()
}

/// Removes all that a hosted cluster has left, once it has no Machines.
pub async fn release(ec2: &Ec2, cluster_id: &str) -> Result<()> {
    ec2.routes.forget(cluster_id);
    let records = ec2.records().await?;
    let Some(tenancy) = records.tenancy(cluster_id)? else { return Ok(()) };
    let link = ec2.link_for(cluster_id).await?;
    for name in &tenancy.balancers {
        Balancers::delete(ec2, cluster_id, name).await?;
    }
    routes::remove_all(ec2, &link, &tenancy).await?;

    let own = [tags::having(tags::INSTALLATION, &link.installation), tags::having(tags::CLUSTER, cluster_id)];
    let mut left = link.aws.instances(&own).await?;
    left.retain(|one| !matches!(one.state, InstanceState::ShuttingDown | InstanceState::Terminated));
    if !left.is_empty() {
        link.aws.terminate_instances(&Vec::from_iter(left.into_iter().map(|one| one.id))).await?;
    }
    let is_in_doubt = |batch: &Batch| batch.cluster_id == cluster_id && batch.instances.is_none();
    ensure!(!records.batches()?.iter().any(is_in_doubt), "waiting for EC2 to answer a launch");
    ec2.launches.templates.sweep(&link, Some(cluster_id)).await?;
    if tenancy.has_profiles {
        class::remove_profiles(&link, cluster_id).await?;
    }
    records.remove_tenancy(cluster_id).await
}
