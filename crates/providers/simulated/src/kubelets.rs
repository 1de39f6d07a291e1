//! Stands in for the kubelets of one cluster's simulated machines: each boots, registers, and keeps reporting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use slipway_api::condition::{self, READY};
use slipway_api::names::{MANAGER, SYSTEM_NAMESPACE, annotation, label};
use slipway_api::node::is_ready;
use slipway_api::{Machine, NodeClaim};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, Selection};
use slipway_provider::Scope;
use tokio::sync::{Notify, Semaphore};

use crate::class::Class;
use crate::{NAME, node, pods, provider_id};

/// Half as often as a kubelet, and still twice within the time after which Kubernetes misses a node.
const HEARTBEAT: Duration = Duration::from_secs(20);
const TIME_TO_READY: Duration = Duration::from_millis(200);
const CALLS_AT_ONCE: usize = 16;

/// Runs until it is dropped. It costs nothing until the cluster has a simulated machine.
pub async fn run(scope: Arc<Scope>) {
    let (id, machines) = (scope.id.clone(), &scope.management.machines);
    let (queue, needed) = (Queue::default(), Arc::new(Notify::new()));
    let _machines = queue.follow(machines, {
        let needed = needed.clone();
        move |machine| {
            let is_ours = machine.spec.cluster_id == id && machine.spec.provider == NAME;
            is_ours.then(|| Key::global(&machine.name_any())).inspect(|_| needed.notify_one())
        }
    });
    needed.notified().await;

    let selection = Selection { labels: label::SIMULATED, trim: node::trim, ..Selection::default() };
    let nodes = Cache::start(&scope.tenant.client, (), selection);
    let _nodes = queue.follow(&nodes, |node| [Key::of(node)]);
    let kubelets = Arc::new(Kubelets {
        scope: scope.clone(),
        nodes,
        timers: Mutex::default(),
        calls: Semaphore::new(CALLS_AT_ONCE),
    });
    let name = format!("simulated node of {}", scope.key);
    tokio::join!(queue.run(&name, kubelets.clone()), pods::run(kubelets));
}

pub struct Kubelets {
    pub scope: Arc<Scope>,
    /// Only simulated ones, with an annotation that the cluster's shared cache drops.
    pub nodes: Cache<Node>,
    timers: Mutex<HashMap<String, Timers>>,
    calls: Semaphore,
}

#[derive(Clone, Copy)]
struct Timers {
    launched: Instant,
    registered: Option<Instant>,
    renewed: Option<Instant>,
}

#[async_trait]
impl Reconcile for Kubelets {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let _turn = self.calls.acquire().await?;
        tokio::try_join!(self.nodes.fresh(), self.scope.management.machines.fresh())?;
        let Some(machine) = self.running_machine(&key.name) else {
            self.timers.lock().remove(&key.name);
            return self.remove_orphan(key).await;
        };
        let known = self.timers.lock().get(&key.name).copied();
        let mut timers =
            known.unwrap_or_else(|| Timers { launched: launch_time(&machine), registered: None, renewed: None });
        let outcome = self.advance(&machine, self.nodes.get(key).as_deref(), &mut timers).await;
        self.timers.lock().insert(key.name.clone(), timers);
        outcome
    }
}

impl Kubelets {
    pub fn running_machine(&self, name: &str) -> Option<Arc<Machine>> {
        self.scope.machine(name).filter(|machine| {
            machine.spec.provider == NAME
                && machine.provider_id().is_some()
                && machine.metadata.deletion_timestamp.is_none()
        })
    }

    async fn advance(&self, machine: &Machine, node: Option<&Node>, timers: &mut Timers) -> Result<Next> {
        if !machine.annotations().contains_key(annotation::REGISTERED) {
            if node.is_none() && timers.registered.is_none() {
                let class = Class::of(machine)?;
                let Some(delay) = class.boot_delay(&machine.name_any()) else { return Ok(Next::OnChange) };
                if let Some(left) = delay.checked_sub(timers.launched.elapsed()) {
                    return Ok(Next::After(left));
                }
                let version = self.scope.cluster()?.status.as_ref().and_then(|status| status.version.clone());
                self.nodes.create(&node::registration(machine, &class, &version.unwrap_or_default())?).await?;
                timers.registered = Some(Instant::now());
            }
            // Recorded before the Node is Ready, so that one which is deleted stays deleted, also after a restart.
            let mark = json!({"metadata": {"annotations": {annotation::REGISTERED: "true"}}});
            return self.scope.management.machines.patch(machine, mark).await.map(|_| Next::OnChange);
        }
        let Some(node) = node.filter(|node| !node::is_silent(node)) else {
            timers.renewed = None;
            return Ok(Next::OnChange);
        };
        if let Some(left) = timers.registered.and_then(|registered| TIME_TO_READY.checked_sub(registered.elapsed())) {
            return Ok(Next::After(left));
        }
        let mut renewed = timers.renewed.filter(|renewed| renewed.elapsed() < HEARTBEAT);
        if renewed.is_none() {
            self.renew_lease(node).await?;
            renewed = Some(*timers.renewed.insert(Instant::now()));
        }
        if !is_ready(node) {
            self.nodes.patch_status(node, json!({"conditions": node::conditions(true)})).await?;
        } else if node.labels().contains_key(label::REGISTERED) && !node.labels().contains_key(label::INITIALIZED) {
            self.remove_startup_taints(machine, node).await?;
        }
        Ok(Next::After(HEARTBEAT.saturating_sub(renewed.map(|renewed| renewed.elapsed()).unwrap_or_default())))
    }

    async fn renew_lease(&self, node: &Node) -> Result<()> {
        let leases = Api::<Lease>::namespaced(self.scope.tenant.client.clone(), node::LEASE_NAMESPACE);
        let (options, lease) = (PatchParams::apply(MANAGER).force(), Patch::Apply(node::lease(node)));
        leases.patch(&node.name_any(), &options, &lease).await.map(drop).context("cannot renew its Lease")
    }

    /// The agents that would do it on a real node only pretend to run here.
    async fn remove_startup_taints(&self, machine: &Machine, node: &Node) -> Result<()> {
        if machine.spec.taints.is_empty() || Class::of(machine)?.spec.keep_startup_taints == Some(true) {
            return Ok(());
        }
        let claims = self.scope.tenant.cache::<NodeClaim>();
        claims.fresh().await?;
        let Some(claim) = claims.get(&Key::global(&machine.spec.claim.name)) else { return Ok(()) };
        let is_startup = |taint: &&Taint| {
            claim.spec.node.startup_taints.iter().any(|own| own.key == taint.key && own.effect == taint.effect)
        };
        let (gone, kept): (Vec<_>, Vec<_>) =
            node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).partition(is_startup);
        if !gone.is_empty() {
            self.nodes.patch(node, json!({"spec": {"taints": kept}})).await?;
        }
        Ok(())
    }

    /// Deletes a Node of this cluster's whose Machine is gone, which is otherwise the work of a cloud controller.
    async fn remove_orphan(&self, key: &Key) -> Result<Next> {
        let own_id = Some(provider_id(&self.scope.id, &key.name));
        let is_own = |node: &Arc<Node>| node.spec.as_ref().is_some_and(|spec| spec.provider_id == own_id);
        let node = self.nodes.get(key).filter(is_own).filter(|node| node.metadata.deletion_timestamp.is_none());
        let Some(node) = node.filter(|_| self.scope.machine(&key.name).is_none()) else { return Ok(Next::OnChange) };
        if self.scope.may_scale().is_err() {
            return Ok(Next::After(HEARTBEAT));
        }
        if self.scope.management.machines.fetch(&Key::new(SYSTEM_NAMESPACE, &key.name)).await?.is_none() {
            self.nodes.delete(&node).await?;
        }
        Ok(Next::OnChange)
    }
}

/// Now, unless the launch was before a restart. The recorded time has only whole seconds.
fn launch_time(machine: &Machine) -> Instant {
    let recorded = condition::find(machine.conditions(), READY).map(|ready| ready.last_transition_time.0);
    let age = recorded.and_then(|recorded| Duration::try_from(Timestamp::now().duration_since(recorded)).ok());
    let now = Instant::now();
    now.checked_sub(age.unwrap_or_default().saturating_sub(Duration::from_secs(1))).unwrap_or(now)
}
