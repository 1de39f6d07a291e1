//! Whether an instance that a NodeClaim names is really that cluster's. Anyone who can write a claim can name any.

use anyhow::{Context, Result, bail, ensure};
use slipway_api::Machine;
use slipway_api::names::label;
use slipway_provider::Underway;

use crate::inventory::Sighting;
use crate::{Ec2, attached_to, class, is_instance_id, tags};

pub async fn confirm(ec2: &Ec2, machine: &Machine, id: &str) -> Result<String> {
    let link = ec2.begin_work_for(machine).await?;
    let cluster = attached_to(machine).context("only an attached cluster's machines are taken over")?;
    let eks = &class::eks_of(&link.settings, cluster).map_err(crate::account::failure)?.eks_cluster;
    ensure!(is_instance_id(id), "its provider ID names no EC2 instance");
    let (sighting, (key, owned)) = (ec2.inventory.sighting(id, false), tags::owned_by_eks(eks));
    let Some(instance) = ec2.inventory.get(id) else {
        ec2.inventory.ensure_listed(&link)?;
        ensure!(sighting != Sighting::Unknown, Underway);
        bail!("account {} has no instance {id} in {}", link.account, link.settings.region);
    };
    ensure!(
        instance.tags.get(&key) == Some(&owned)
            && [label::NODE_POOL, label::PROVISIONER].iter().any(|key| instance.tags.contains_key(*key)),
        "instance {id} lacks the tags of one that Karpenter has launched for the EKS cluster {eks}"
    );
    Ok(id.to_owned())
}
