//! How much of the cluster's and the providers' limits is taken.

use std::collections::HashMap;

use slipway_api::quantity::{self, Resources};

use crate::World;
use crate::catalog::{Catalog, Choice};

#[derive(Default)]
pub struct Usage {
    pub cluster: Resources,
    by_provider: HashMap<String, Resources>,
}

impl Usage {
    /// From Machines, which the tenant cannot change. Those that still await admission count too.
    pub fn of_machines(world: &World) -> Self {
        let (mut usage, management) = (Self::default(), &world.scope.management);
        for machine in management.machines.list() {
            let capacity = machine
                .capacity()
                .cloned()
                .or_else(|| Some(management.offering_of(&machine).ok()?.capacity.as_ref().clone()));
            let capacity = capacity.unwrap_or_default();
            usage.by_provider.entry(machine.spec.provider.clone()).or_default().add_machine(&capacity);
            if machine.spec.cluster_id == world.scope.id {
                usage.cluster.add_machine(&capacity);
            }
        }
        usage
    }

    pub fn of_provider(&self, provider: &str) -> Resources {
        self.by_provider.get(provider).cloned().unwrap_or_default()
    }

    /// Counts one more machine, or says which limit that would exceed.
    pub fn add(&mut self, catalog: &Catalog, choice: &Choice) -> Result<(), String> {
        let (provider, mut of_cluster) = (&choice.class.provider, self.cluster.clone());
        let mut of_provider = self.of_provider(provider);
        for (used, limits, owner) in [
            (&mut of_cluster, &catalog.cluster_limits, CLUSTER.to_owned()),
            (&mut of_provider, &choice.class.provider_limits, format!("Provider {provider}")),
        ] {
            used.add_machine(&choice.offering.capacity);
            if let Some(resource) = limits.exceeded_by(used) {
                return Err(limit_message(&owner, limits, resource));
            }
        }
        self.cluster = of_cluster;
        self.by_provider.insert(provider.clone(), of_provider);
        Ok(())
    }
}

pub const CLUSTER: &str = "the Cluster";

pub fn limit_message(owner: &str, limits: &Resources, resource: &str) -> String {
    let limit = quantity::format(resource, limits.get(resource));
    format!(
        "a node for it would exceed the {resource} limit of {owner} ({limit}); raise spec.limits there, or run less"
    )
}
