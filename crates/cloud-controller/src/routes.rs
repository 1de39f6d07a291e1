//! Routes each node's pod range to its machine.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use slipway_operator::{Next, Pass, describe};
use slipway_provider::{Route, Routes, Scope};

/// How soon a route that someone removed is put back.
const RECHECK: Duration = Duration::from_secs(30);
const CONDITION: &str = "NetworkUnavailable";

pub struct PodRoutes {
    pub scope: Arc<Scope>,
    pub pod_range: Ipv4Net,
}

#[async_trait]
impl Pass for PodRoutes {
    async fn pass(&mut self) -> Result<Next> {
        self.scope.tenant.nodes().fresh().await?;
        self.scope.management.fresh().await?;
        for provider in crate::providers_of(&self.scope)? {
            if let Some(routes) = provider.routes() {
                self.converge(routes, self.wanted(provider.name())).await?;
            }
        }
        Ok(Next::After(RECHECK))
    }
}

impl PodRoutes {
    /// By range, so that two Nodes that claim the same one cannot make the route flap.
    fn wanted(&self, provider: &str) -> BTreeMap<Ipv4Net, (Route, Arc<Node>)> {
        let machine_of = self.scope.machine_finder();
        let route_of = |node: &Node| {
            let machine = machine_of(node).filter(|machine| machine.spec.provider == provider)?;
            let range: Ipv4Net = node.spec.as_ref()?.pod_cidr.as_ref()?.parse().ok()?;
            let via = machine.addresses().iter().find_map(|address| match address {
                IpAddr::V4(address) => Some(*address),
                IpAddr::V6(_) => None,
            })?;
            self.pod_range.contains(&range).then_some(Route { range: range.trunc(), via })
        };
        let nodes = self.scope.tenant.nodes().list().into_iter();
        nodes.filter_map(|node| route_of(&node).map(|route| (route.range, (route, node)))).collect()
    }

    async fn converge(&self, routes: &dyn Routes, wanted: BTreeMap<Ipv4Net, (Route, Arc<Node>)>) -> Result<()> {
        let id = &self.scope.id;
        let existing: BTreeSet<Route> =
            routes.list(id).await?.into_iter().filter(|one| self.pod_range.contains(&one.range)).collect();
        for stale in existing.iter().filter(|one| wanted.get(&one.range).is_none_or(|(route, _)| route != *one)) {
            routes.delete(id, *stale).await?;
        }
        let mut outcome = Ok(());
        for (route, node) in wanted.into_values() {
            let created = if existing.contains(&route) { Ok(()) } else { routes.create(id, route).await };
            if let Err(error) = &created {
                self.scope.tenant.events.warning(&*node, "FailedToCreateRoute", &describe(error));
            }
            outcome = outcome.and(self.report(&node, created.is_ok()).await).and(created);
        }
        outcome
    }

    async fn report(&self, node: &Node, routed: bool) -> Result<()> {
        let (status, reason) = if routed { ("False", "RouteCreated") } else { ("True", "NoRouteCreated") };
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if !conditions.any(|condition| condition.type_ == CONDITION && condition.status == status) {
            let now = Time(jiff::Timestamp::now());
            let condition = json!({"type": CONDITION, "status": status, "reason": reason, "lastTransitionTime": now});
            self.scope.tenant.nodes().patch_status(node, json!({"conditions": [condition]})).await?;
        }
        Ok(())
    }
}
