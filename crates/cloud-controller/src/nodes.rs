//! Initialises new Nodes, and deletes those whose machine is gone.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::Machine;
use slipway_api::cluster::{CLOUD_CONTROLLER_READY, Mode};
use slipway_api::condition::Finding;
use slipway_api::names::{SYSTEM_NAMESPACE, label, taint};
use slipway_operator::{Key, Next, Pass};
use slipway_provider::Scope;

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
                Some(machine) => self.initialise(&node, &machine).await,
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
                Some(machine) => new += usize::from(initialisation(node, &machine).is_some()),
                None => orphaned += usize::from(self.needs_a_machine(node, is_attached)),
            }
        }
        let message = format!("the cloud controller would initialise {new} Node(s), and delete {orphaned}");
        Finding { holds: true, ..Finding::no("Observing", message) }
    }

    async fn initialise(&self, node: &Node, machine: &Machine) -> Result<()> {
        // A cloud may tell a machine's addresses only some time after its id.
        if machine.provider_id().is_none() || machine.addresses().is_empty() {
            return Ok(());
        }
        let (nodes, mut node) = (self.scope.tenant.nodes(), node.clone());
        if let Some(addresses) = address_change(&node, machine) {
            // Replaced whole: merging by type would mangle two addresses of one type.
            let replacing: Vec<Value> =
                addresses.iter().map(|one| json!(one)).chain([json!({"$patch": "replace"})]).collect();
            node = nodes.patch_status(&node, json!({"addresses": replacing})).await?;
        }
        if let Some(patch) = initialisation(&node, machine) {
            nodes.patch(&node, patch).await?;
            self.scope.tenant.events.normal(&node, "Synced", "initialised from its Machine");
        }
        Ok(())
    }

    /// A Node that names none of our providers was joined by hand, and is left alone. In an attached cluster, one that
    /// does may still be another Slipway's, so it must name this Cluster too.
    fn needs_a_machine(&self, node: &Node, is_attached: bool) -> bool {
        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
        let is_ours = provider_id.split_once("://").is_some_and(|(scheme, path)| {
            self.scope.management.provider(scheme).is_ok()
                && (!is_attached || path.split('/').any(|part| part == self.scope.id))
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

/// The Node's right addresses, unless it has them already in some order.
fn address_change(node: &Node, machine: &Machine) -> Option<Vec<NodeAddress>> {
    let address = |kind: &str, address: String| NodeAddress { type_: kind.to_owned(), address };
    let internal = machine.addresses().iter().map(|ip| address("InternalIP", ip.to_string()));
    let wanted: Vec<NodeAddress> = internal.chain([address("Hostname", node.name_any())]).collect();
    let current = node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default();
    (current.len() != wanted.len() || wanted.iter().any(|one| !current.contains(one))).then_some(wanted)
}

/// One patch, so that no pod is scheduled before the labels are there.
fn initialisation(node: &Node, machine: &Machine) -> Option<Value> {
    let spec = node.spec.as_ref()?;
    let (ours, others): (Vec<_>, Vec<_>) =
        spec.taints.iter().flatten().partition(|one| one.key == taint::UNINITIALIZED);
    ours.first()?;
    let mut labels = machine.status.as_ref()?.labels.clone();
    for (deprecated, current) in label::DEPRECATED {
        labels.extend(labels.get(current).map(|value| (deprecated.to_owned(), value.clone())));
    }
    let provider_id = spec.provider_id.as_deref().or(machine.provider_id());
    Some(json!({"metadata": {"labels": labels}, "spec": {"providerID": provider_id, "taints": others}}))
}
