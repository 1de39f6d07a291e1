//! Keeps Nodes in step with their Machines, and deletes those whose machine is gone.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use slipway_api::Machine;
use slipway_api::cluster::{CLOUD_CONTROLLER_READY, Mode};
use slipway_api::condition::Finding;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_operator::{Key, Next, Pass};
use slipway_provider::{NodeFacts, Scope};

use crate::rules;

pub struct Nodes {
    pub scope: Arc<Scope>,
}

#[async_trait]
impl Pass for Nodes {
    async fn pass(&mut self) -> Result<Next> {
        let nodes = self.scope.tenant.nodes();
        nodes.fresh().await?;
        self.scope.management.machines.fresh().await?;
        let cluster = self.scope.cluster()?;
        let is_attached = cluster.spec.is_attached();
        if cluster.spec.cloud_mode() != Mode::Active {
            self.scope.report(CLOUD_CONTROLLER_READY, self.observe(&nodes.list(), is_attached));
            return Ok(Next::OnChange);
        }
        if is_attached {
            let rival = self.scope.rival();
            let finding = rival.clone().unwrap_or_else(|| Finding::yes("Running"));
            self.scope.report(CLOUD_CONTROLLER_READY, Finding { holds: true, ..finding });
            if rival.is_some() {
                return Ok(Next::OnChange);
            }
        }
        let (mut outcome, machine_of) = (Ok(Next::OnChange), self.scope.machine_finder());
        for node in nodes.list() {
            let step = match machine_of(&node) {
                Some(machine) if self.scope.management.is_simulated(&machine) => Ok(()),
                // Its cluster has a cloud controller of its own.
                Some(_) if is_attached => Ok(()),
                Some(machine) => self.keep(&node, &machine).await,
                None if self.needs_a_machine(&node, is_attached) => self.delete_if_machine_is_gone(&node).await,
                None => Ok(()),
            };
            outcome = step.and(outcome);
        }
        outcome
    }
}

impl Nodes {
    fn observe(&self, nodes: &[Arc<Node>], is_attached: bool) -> Finding {
        let (mut new, mut orphaned, machine_of) = (0, 0, self.scope.machine_finder());
        for node in nodes {
            match machine_of(node) {
                Some(_) => new += usize::from(rules::is_new(node)),
                None => orphaned += usize::from(self.needs_a_machine(node, is_attached)),
            }
        }
        let message = format!("the cloud controller would initialise {new} Node(s), and delete {orphaned}");
        Finding { holds: true, ..Finding::no("Observing", message) }
    }

    async fn keep(&self, node: &Node, machine: &Machine) -> Result<()> {
        let Some((provider_id, status)) = machine.provider_id().zip(machine.status.as_ref()) else { return Ok(()) };
        let facts = NodeFacts {
            provider_id: provider_id.to_owned(),
            labels: status.labels.clone(),
            addresses: status.addresses.clone(),
            hostname: Some(node.name_any()),
            ..NodeFacts::default()
        };
        rules::apply(&self.scope.tenant, node, Ok(facts), status.is_shut_down).await
    }

    /// A Node that names none of our providers was joined by hand, and is left alone. In an attached cluster, one that
    /// does may still be another Slipway's, so it must name this Cluster too.
    fn needs_a_machine(&self, node: &Node, is_attached: bool) -> bool {
        let (id, parts) = (&self.scope.id, rules::provider_id(node).and_then(|id| id.split_once("://")));
        let is_ours = parts.is_some_and(|(scheme, path)| {
            let provider = self.scope.management.provider(scheme);
            provider.is_ok_and(|provider| !provider.shares_its_scheme() || node.name_any().starts_with(id))
                && (!is_attached || path.split('/').any(|part| part == id))
        });
        is_ours && node.metadata.deletion_timestamp.is_none()
    }

    async fn delete_if_machine_is_gone(&self, node: &Node) -> Result<()> {
        let management = &self.scope.management;
        let machine = management.machines.fetch(&Key::new(SYSTEM_NAMESPACE, &node.name_any())).await?;
        if machine.is_none_or(|machine| machine.spec.cluster_id != self.scope.id) {
            self.scope.tenant.events.normal(node, "DeletingNode", "the cluster has no machine of this name");
            self.scope.tenant.nodes().delete(node).await?;
        }
        Ok(())
    }
}
