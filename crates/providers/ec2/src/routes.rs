//! Routes in the VPC from a hosted cluster's pod ranges to its instances. A pod range belongs to the first cluster
//! that has a route in it.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use slipway_api::condition::Finding;
use slipway_aws::RouteTable;
use slipway_provider::{Route, Routes};

use crate::account::Link;
use crate::records::{Records, Tenancy};
use crate::{Ec2, tags};

/// Every change of a Node brings a look at the routes, which need not reach AWS.
const FRESHNESS: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct PodRoutes {
    /// By cluster id.
    ranges: Mutex<HashMap<String, Ipv4Net>>,
    tables: Mutex<Option<(Instant, Arc<[RouteTable]>)>>,
}

impl PodRoutes {
    pub fn forget(&self, cluster_id: &str) {
        self.ranges.lock().remove(cluster_id);
    }

    async fn tables(&self, link: &Link) -> Result<Arc<[RouteTable]>> {
        if let Some((_, tables)) = self.tables.lock().clone().filter(|(read, _)| read.elapsed() < FRESHNESS) {
            return Ok(tables);
        }
        let tables: Arc<[RouteTable]> = link.aws.route_tables(&link.settings.route_tables).await?.into();
        Ok(self.tables.lock().insert((Instant::now(), tables)).1.clone())
    }
}

pub async fn connect(ec2: &Ec2, cluster_id: &str, range: Ipv4Net) -> Result<Finding> {
    ec2.routes.ranges.lock().insert(cluster_id.to_owned(), range);
    let (records, link) = (ec2.records().await?, ec2.account.link()?);
    // Without route tables, the cluster gets an overlay.
    let routed = records.tenancy(cluster_id)?.filter(|_| !link.settings.route_tables.is_empty());
    Ok(match routed.map(|_| check(records, &link, cluster_id, range)) {
        Some(Err(error)) => {
            Finding::no("NoPodRoutes", format!("pods on EC2 cannot reach those of other nodes: {error}"))
        }
        _ => Finding::yes("Connected"),
    })
}

fn check(records: &Records, link: &Link, cluster_id: &str, range: Ipv4Net) -> Result<()> {
    ensure!(!link.settings.route_tables.is_empty(), "Provider ec2 has no spec.ec2.routeTables");
    let is_allowed = link.settings.allow.pod_ranges.iter().any(|allowed| allowed.contains(&range));
    ensure!(is_allowed, "its pod range {range} is not within spec.ec2.allow.podRanges of Provider ec2");
    let others =
        records.tenancies()?.into_iter().filter(|(id, _)| id != cluster_id).filter_map(|(_, one)| one.pod_range);
    if let Some(taken) = others.into_iter().find(|taken| taken.contains(&range) || range.contains(taken)) {
        bail!(
            "another cluster has the pod range {taken}; create this one again without spec.network.pods, to get a free one"
        );
    }
    Ok(())
}

#[async_trait]
impl Routes for Ec2 {
    /// One that leads nowhere, or is not the same in all tables, is given with no address, and so gets replaced.
    async fn list(&self, cluster_id: &str) -> Result<Vec<Route>> {
        let tenancy = self.records().await?.tenancy(cluster_id)?;
        let Some(own) = tenancy.and_then(|tenancy| tenancy.pod_range) else { return Ok(Vec::new()) };
        let link = self.link_for(cluster_id).await?;
        self.inventory.ensure_listed(&link)?;
        let tables = self.routes.tables(&link).await?;
        let mut targets = BTreeMap::<Ipv4Net, Vec<Ipv4Addr>>::new();
        for route in tables.iter().flat_map(|table| &table.routes) {
            let Some(range) = route.destination.filter(|range| own.contains(range)) else { continue };
            let instance = route.instance_id.as_ref().and_then(|id| self.inventory.get(id));
            let instance = instance.filter(|one| one.tags.get(tags::CLUSTER).is_some_and(|id| id == cluster_id));
            match instance.and_then(|instance| instance.private_address) {
                _ if route.is_blackhole => targets.entry(range).or_default().push(Ipv4Addr::UNSPECIFIED),
                Some(address) => targets.entry(range).or_default().push(address),
                None => {}
            }
        }
        let route = |(range, all): (Ipv4Net, Vec<Ipv4Addr>)| {
            let is_whole = all.len() == tables.len() && all.iter().all(|via| *via == all[0]);
            Route { range, via: if is_whole { all[0] } else { Ipv4Addr::UNSPECIFIED } }
        };
        Ok(targets.into_iter().map(route).collect())
    }

    async fn create(&self, cluster_id: &str, route: Route) -> Result<()> {
        let link = self.link_for(cluster_id).await?;
        let range = *self.routes.ranges.lock().get(cluster_id).context("the cluster's pod range is not known yet")?;
        let claim = |tenancy: &mut Tenancy, records: &Records| {
            check(records, &link, cluster_id, range)?;
            tenancy.pod_range = Some(range);
            tenancy.route_tables.extend(link.settings.route_tables.iter().cloned());
            Ok(())
        };
        self.records().await?.change_tenancy(cluster_id, &link, claim).await?;
        let instance =
            self.instances_of(cluster_id).remove(&route.via).context("EC2 does not list its instance yet")?;
        self.routes.tables.lock().take();
        link.aws.disable_source_check(&instance).await?;
        for table in &link.settings.route_tables {
            link.aws.create_route(table, route.range, &instance).await?;
        }
        self.routes.tables.lock().take();
        Ok(())
    }

    async fn delete(&self, cluster_id: &str, route: Route) -> Result<()> {
        let link = self.link_for(cluster_id).await?;
        remove(self, &link, &link.settings.route_tables, |range| range == route.range).await
    }
}

impl Ec2 {
    /// The ids of a cluster's instances, by their addresses.
    pub(crate) fn instances_of(&self, cluster_id: &str) -> HashMap<Ipv4Addr, String> {
        let living = self.inventory.living().into_iter().map(|(instance, _)| instance);
        let own = living.filter(|one| one.tags.get(tags::CLUSTER).is_some_and(|id| id == cluster_id));
        own.filter_map(|one| Some((one.private_address?, one.id.clone()))).collect()
    }
}

pub async fn remove_all(ec2: &Ec2, link: &Link, tenancy: &Tenancy) -> Result<()> {
    let Some(own) = tenancy.pod_range else { return Ok(()) };
    remove(ec2, link, &Vec::from_iter(tenancy.route_tables.iter().cloned()), |range| own.contains(&range)).await
}

/// Routes to gateways, and to instances of others, are never touched.
async fn remove(ec2: &Ec2, link: &Link, tables: &[String], is_meant: impl Fn(Ipv4Net) -> bool) -> Result<()> {
    ec2.inventory.ensure_listed(link)?;
    let is_ours = |id: &String| {
        ec2.inventory.get(id).is_some_and(|one| one.tags.get(tags::INSTALLATION) == Some(&link.installation))
    };
    for table in link.aws.route_tables(tables).await? {
        let own =
            table.routes.iter().filter(|route| route.is_blackhole || route.instance_id.as_ref().is_some_and(is_ours));
        for range in Vec::from_iter(own.filter_map(|route| route.destination).filter(|range| is_meant(*range))) {
            link.aws.delete_route(&table.id, range).await?;
        }
    }
    ec2.routes.tables.lock().take();
    Ok(())
}
