//! Where a Service's balancer comes from, and which nodes stand behind it.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;
use slipway_api::names::{annotation, label};
use slipway_provider::{Backend, Balancers, Provider, Scope};

#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// `None`: the AddressPools.
    pub provider: Option<&'a str>,
    pub balancers: &'a dyn Balancers,
}

/// Those of one cluster.
pub struct Sources<'a> {
    pools: Source<'a>,
    default: Option<Source<'a>>,
    pub all: Vec<Source<'a>>,
    /// Each with its provider.
    backends: Vec<(&'a str, Backend)>,
}

impl<'a> Sources<'a> {
    /// The cluster's first provider of real nodes decides. Among several that the Cluster lists, that is so even while
    /// it is unavailable, or every outage would move the Services to the next.
    pub fn of(scope: &'a Scope) -> Result<Self> {
        let cluster = scope.cluster()?;
        let granted = |name: &String| scope.management.provider(name).ok().filter(|_| cluster.may_use(name));
        let providers = match cluster.spec.providers.as_ref().filter(|listed| listed.len() > 1) {
            Some(listed) => listed.iter().filter_map(granted).collect(),
            None => crate::providers_of(scope)?,
        };
        let pools = Source { provider: None, balancers: &*scope.management.pooled.balancers };
        let own = |provider: &&'a dyn Provider| {
            Some(Source { provider: Some(provider.name()), balancers: provider.balancers()? })
        };
        let first = providers.iter().find(|provider| !provider.is_simulated());
        Ok(Self {
            pools,
            default: first.map(|provider| own(provider).unwrap_or(pools)),
            all: providers.iter().filter_map(own).chain([pools]).collect(),
            backends: backends_of(scope),
        })
    }

    pub fn for_service(&self, service: &Service) -> Option<Source<'a>> {
        if service.annotations().contains_key(annotation::ADDRESS_POOL) { Some(self.pools) } else { self.default }
    }

    /// A cloud's balancer reaches only that cloud's machines.
    pub fn backends(&self, source: Source) -> Vec<Backend> {
        let reached = self.backends.iter().filter(|(provider, _)| source.provider.is_none_or(|own| own == *provider));
        reached.map(|(_, backend)| *backend).collect()
    }
}

fn backends_of(scope: &Scope) -> Vec<(&str, Backend)> {
    let machine_of = scope.machine_finder();
    let backend = |node: &Node| {
        let machine = machine_of(node).filter(|machine| machine.metadata.deletion_timestamp.is_none())?;
        let provider = scope.management.provider(&machine.spec.provider).ok().filter(|own| !own.is_simulated())?;
        // Node ports are IPv4's.
        let address = *machine.addresses().iter().min_by_key(|address| address.is_ipv6())?;
        Some((provider.name(), Backend { address, is_on_host: provider.is_on_host() }))
    };
    scope.tenant.nodes().select(takes_traffic).iter().filter_map(|node| backend(node)).collect()
}

/// Cordoned and unready nodes stay in, as upstream: their pods may be serving.
fn takes_traffic(node: &Node) -> bool {
    let is_false = |value: &String| ["0", "f", "F", "false", "False", "FALSE"].contains(&value.as_str());
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    node.metadata.deletion_timestamp.is_none()
        && node.labels().get(label::EXCLUDE_FROM_BALANCERS).is_none_or(is_false)
        && !taints.any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_false_lifts_the_exclusion_label() {
        for (value, takes) in [("", false), ("karpenter", false), ("false", true)] {
            let node = json!({"metadata": {"labels": {label::EXCLUDE_FROM_BALANCERS: value}}, "spec": {"unschedulable": true}});
            assert_eq!(takes_traffic(&serde_json::from_value(node).unwrap()), takes, "{value:?}");
        }
    }
}
