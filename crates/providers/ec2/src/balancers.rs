//! Network load balancers for a hosted cluster's Services, with its instances' node ports as targets.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use slipway_api::Machine;
use slipway_api::address_range::Family;
use slipway_api::names::annotation::PROXY_PROTOCOL;
use slipway_aws::{HealthCheck, LoadBalancerRequest, TargetGroup, TargetGroupRequest};
use slipway_provider::{
    Backend, Balancer, BalancerPort, Balancers, Ingress, KUBE_PROXY_HEALTH_PORT, Protocol, fingerprint,
};

use crate::account::Link;
use crate::records::{Records, Tenancy};
use crate::{Ec2, tags};

/// Each costs money, and counts against the account's quota.
const MOST_BALANCERS: usize = 10;

#[async_trait]
impl Balancers for Ec2 {
    async fn ensure(&self, cluster_id: &str, balancer: &Balancer) -> Result<Ingress> {
        check(balancer)?;
        let link = self.link_for(cluster_id).await?;
        let settings = link.settings.load_balancers.as_ref().context("Provider ec2 has no spec.ec2.loadBalancers")?;
        let record = |tenancy: &mut Tenancy, _: &Records| {
            tenancy.balancers.insert(balancer.name.clone());
            ensure!(
                tenancy.balancers.len() <= MOST_BALANCERS,
                "a cluster may have {MOST_BALANCERS} load balancers on EC2"
            );
            Ok(())
        };
        self.records().await?.change_tenancy(cluster_id, &link, record).await?;

        let (name, tags) = (name_in_aws(&link, cluster_id, &balancer.name), tags::of_cluster(&link, cluster_id));
        let own = match link.aws.load_balancer(&name).await? {
            Some(own) => own,
            None => {
                let (subnet_ids, is_internal) = (settings.subnets.clone(), !settings.internet_facing);
                link.aws
                    .create_load_balancer(&LoadBalancerRequest {
                        name: name.clone(),
                        subnet_ids,
                        is_internal,
                        tags: tags.clone(),
                    })
                    .await?
            }
        };
        let (instances, existing) = (self.instances_of(cluster_id), groups_of(&link, &name).await?);
        let instance_at = |backend: &Backend| match &backend.address {
            IpAddr::V4(address) => instances.get(address).cloned(),
            IpAddr::V6(_) => None,
        };
        let targets: Option<BTreeSet<String>> = balancer.backends.iter().map(instance_at).collect();
        let targets = targets.context("EC2 does not list all of the cluster's instances yet")?;

        let mut wanted = Vec::new();
        for port in &balancer.ports {
            let request = TargetGroupRequest {
                vpc_id: own.vpc_id.clone(),
                tags: tags.clone(),
                ..group_for(&name, port, balancer)
            };
            let group = match existing.iter().find(|group| group.name == request.name) {
                Some(group) => group.clone(),
                None => link.aws.create_target_group(&request).await?,
            };
            fill(&link, &group, &targets, balancer.affinity.is_some()).await?;
            wanted.push((port.port, group));
        }
        listen(&link, &own.arn, &wanted).await?;
        for stale in existing.iter().filter(|group| wanted.iter().all(|(_, kept)| kept.arn != group.arn)) {
            link.aws.delete_target_group(&stale.arn).await?;
        }
        Ok(Ingress::Name(own.dns_name))
    }

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()> {
        let link = self.link_for(cluster_id).await?;
        let own = name_in_aws(&link, cluster_id, name);
        if let Some(balancer) = link.aws.load_balancer(&own).await? {
            link.aws.delete_load_balancer(&balancer.arn).await?;
        }
        for group in groups_of(&link, &own).await? {
            link.aws.delete_target_group(&group.arn).await?;
        }
        let strike = |tenancy: &mut Tenancy, _: &Records| {
            tenancy.balancers.remove(name);
            Ok(())
        };
        self.records().await?.change_tenancy(cluster_id, &link, strike).await
    }

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>> {
        Ok(self.records().await?.tenancy(cluster_id)?.into_iter().flat_map(|tenancy| tenancy.balancers).collect())
    }

    /// AWS does not say when a target's connections have ended, so one that has had any is given all the time allowed.
    fn is_in_use(&self, machine: &Machine) -> bool {
        let tenancy = self.records.get().and_then(|records| records.tenancy(&machine.spec.cluster_id).ok()?);
        !machine.addresses().is_empty() && tenancy.is_some_and(|tenancy| !tenancy.balancers.is_empty())
    }
}

fn check(balancer: &Balancer) -> Result<()> {
    ensure!(balancer.request.addresses.is_empty(), "a load balancer on EC2 cannot have a spec.loadBalancerIP");
    ensure!(!balancer.request.families.contains(&Family::V6), "a load balancer on EC2 cannot have an IPv6 address");
    ensure!(balancer.proxy_protocol.is_none(), "a load balancer on EC2 cannot have the annotation {PROXY_PROTOCOL}");
    ensure!(
        balancer.allowed_sources.iter().all(|range| range.prefix_len() == 0),
        "a load balancer on EC2 cannot have source ranges; limit them in the nodes' security groups"
    );
    let numbers: BTreeSet<u16> = balancer.ports.iter().map(|port| port.port).collect();
    ensure!(numbers.len() == balancer.ports.len(), "a load balancer on EC2 cannot have TCP and UDP on one port");
    Ok(())
}

/// AWS takes 32 characters, and target groups need some of them.
fn name_in_aws(link: &Link, cluster_id: &str, name: &str) -> String {
    format!("slipway-{}", fingerprint(json!([link.installation, cluster_id, name])))
}

async fn groups_of(link: &Link, balancer: &str) -> Result<Vec<TargetGroup>> {
    Ok(link.aws.target_groups().await?.into_iter().filter(|group| group.name.starts_with(balancer)).collect())
}

/// Its name follows from all that cannot be changed in it.
fn group_for(name: &str, port: &BalancerPort, balancer: &Balancer) -> TargetGroupRequest {
    let (protocol, health_port) = match port.protocol {
        Protocol::Tcp => ("TCP", balancer.health_port),
        // The usual check is a TCP connection to the target's own port.
        Protocol::Udp => ("UDP", balancer.health_port.or(Some(KUBE_PROXY_HEALTH_PORT))),
    };
    TargetGroupRequest {
        name: format!("{name}-{}", &fingerprint(json!([protocol, port.node_port, health_port]))[..7]),
        protocol: protocol.to_owned(),
        port: port.node_port,
        health_check: health_port.map(|port| HealthCheck { port, path: "/healthz".to_owned() }),
        ..TargetGroupRequest::default()
    }
}

async fn fill(link: &Link, group: &TargetGroup, wanted: &BTreeSet<String>, is_sticky: bool) -> Result<()> {
    let serving = link.aws.targets(&group.arn).await?.into_iter().filter(|target| !target.is_draining);
    let present: BTreeSet<String> = serving.map(|target| target.instance_id).collect();
    link.aws.register_targets(&group.arn, &Vec::from_iter(wanted - &present)).await?;
    link.aws.deregister_targets(&group.arn, &Vec::from_iter(&present - wanted)).await?;
    if link.aws.is_sticky(&group.arn).await? != is_sticky {
        link.aws.set_sticky(&group.arn, is_sticky).await?;
    }
    Ok(())
}

async fn listen(link: &Link, balancer: &str, wanted: &[(u16, TargetGroup)]) -> Result<()> {
    let mut missing = wanted.to_vec();
    for listener in link.aws.listeners(balancer).await? {
        match missing.iter().position(|(port, group)| *port == listener.port && group.arn == listener.target_group_arn)
        {
            Some(place) => drop(missing.swap_remove(place)),
            None => link.aws.delete_listener(&listener.arn).await?,
        }
    }
    for (port, group) in missing {
        link.aws.create_listener(balancer, port, &group).await?;
    }
    Ok(())
}
