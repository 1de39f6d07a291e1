//! The Machine controller: the only caller of a provider's launch and terminate, and the guard of all limits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::machine::{Joined, LAUNCHING, MachineSpec, MachineStatus, Phase, SOLD_OUT};
use slipway_api::names::{FINALIZER, SYSTEM_NAMESPACE, annotation};
use slipway_api::{Cluster, Machine, quantity};
use slipway_control_plane::{ControlPlanes, Session};
use slipway_operator::{Key, Next, Reconcile, awake, describe};
use slipway_provider::{Join, Management, Offering, Pooled, Provider, SoldOut, Underway};

use crate::ledger::{Account, Ledger};
use crate::metrics::ProviderCalls;
use crate::{plane_key, remote};

/// How soon a machine that has vanished is noticed.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a departing machine's connections through load balancers may take to end.
const DRAIN_LIMIT: Duration = Duration::from_secs(30);
const DRAIN_POLL: Duration = Duration::from_millis(200);

pub struct Machines {
    management: Arc<Management>,
    planes: Arc<ControlPlanes>,
    /// A machine is entered as it is admitted, before its status says so, so that two cannot share the last room.
    ledger: Mutex<Ledger>,
    calls: ProviderCalls,
}

#[async_trait]
impl Reconcile for Machines {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        self.management.fresh().await?;
        let machine = self.management.machines.get(key);
        self.count(&key.name, machine.as_deref());
        let Some(machine) = machine else {
            return self.terminate_if_unrecorded(&key.name).await.map(|()| Next::OnChange);
        };
        let cluster = self.management.clusters.group(&machine.spec.cluster_id).pop();
        if cluster.is_none() && self.is_left_to_another(&machine) {
            return self.forget(&machine).await.map(|()| Next::OnChange);
        }
        let cluster = cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        if machine.metadata.deletion_timestamp.is_some() {
            return self.terminate(&machine, cluster.is_some_and(|cluster| !cluster.is_to_sleep())).await;
        }
        let machine = self.management.machines.add_finalizer(&machine, FINALIZER).await?;
        match cluster {
            Some(_) if machine.is_sold_out() => Ok(Next::OnChange),
            Some(cluster) if machine.capacity().is_none() => self.admit(&machine, &cluster).await,
            Some(cluster) => self.keep_running(&machine, &cluster).await,
            None if machine.capacity().is_some() && machine.annotations().contains_key(annotation::ATTACHED_TO) => {
                let finding =
                    Finding::no("Detached", "its cluster has been detached; deleting the Machine terminates it");
                self.record(&machine, machine.status.clone().unwrap_or_default(), finding)
                    .await
                    .map(|()| Next::OnChange)
            }
            // The Cluster controller deletes the Machines of a control plane; this is for one that has none.
            None if self.planes.objects.fetch(&plane_key(&machine.spec.cluster_id)).await?.is_none() => {
                self.management.machines.delete(&machine).await.map(|()| Next::OnChange)
            }
            None => Ok(Next::After(RECHECK)),
        }
    }
}

impl Machines {
    pub fn new(management: Arc<Management>, planes: Arc<ControlPlanes>) -> Self {
        let machines = Self { management, planes, ledger: Mutex::default(), calls: ProviderCalls::new() };
        for machine in machines.management.machines.list() {
            machines.count(&machine.name_any(), Some(&machine));
        }
        machines
    }

    fn count(&self, name: &str, machine: Option<&Machine>) {
        let machine = machine.filter(|machine| machine.counts_against_limits());
        match machine.zip(machine.and_then(Machine::capacity)) {
            Some((machine, capacity)) => self.ledger.lock().enter(name, &machine.spec, capacity),
            None => self.ledger.lock().remove(name),
        }
    }

    /// Terminates what providers hold without a Machine, as when someone took a finalizer away while Slipway was down.
    pub async fn terminate_unrecorded(&self) -> Result<()> {
        for provider in &self.management.providers {
            for name in provider.machines().await? {
                if self.management.machines.get(&Key::new(SYSTEM_NAMESPACE, &name)).is_none()
                    && let Err(error) = self.terminate_if_unrecorded(&name).await
                {
                    tracing::warn!("cannot terminate {name}, which has no Machine: {}", describe(&error));
                }
            }
        }
        Ok(())
    }

    async fn terminate_if_unrecorded(&self, name: &str) -> Result<()> {
        for provider in &self.management.providers {
            if provider.machines().await?.iter().any(|held| held == name)
                && self.management.machines.fetch(&Key::new(SYSTEM_NAMESPACE, name)).await?.is_none()
            {
                provider.terminate_stray(name).await?;
            }
        }
        Ok(())
    }

    /// For a Machine whose Cluster is gone.
    fn is_left_to_another(&self, machine: &Machine) -> bool {
        machine.metadata.deletion_timestamp.is_none()
            && (machine.annotations().contains_key(annotation::ATTACHED_TO) || machine.spec.adopts.is_some())
            && self.management.provider(&machine.spec.provider).is_ok_and(Provider::adopts)
    }

    /// Drops the record and not the machine. Whoever runs the cluster next will have one of their own.
    async fn forget(&self, machine: &Machine) -> Result<()> {
        self.management.machines.remove_finalizer(machine, FINALIZER).await?;
        self.management.machines.delete(machine).await
    }

    /// Records the machine's capacity, which is the intent to launch it, if the limits have room.
    async fn admit(&self, machine: &Machine, cluster: &Cluster) -> Result<Next> {
        if cluster.spec.is_attached() && !machine.annotations().contains_key(annotation::ATTACHED_TO) {
            // Before the launch, so that the machine is spared however its Cluster goes.
            let mark = json!({"metadata": {"annotations": {annotation::ATTACHED_TO: Key::of(cluster).to_string()}}});
            return self.management.machines.patch(machine, mark).await.map(|_| Next::OnChange);
        }
        let mut status = machine.status.clone().unwrap_or_default();
        let finding = match self.reserve(machine, cluster) {
            Ok(Offering { labels, capacity, allocatable, price_per_hour }) => {
                status = MachineStatus {
                    phase: Phase::Launching,
                    labels: labels.to_map(),
                    capacity: Arc::unwrap_or_clone(capacity),
                    allocatable: Arc::unwrap_or_clone(allocatable),
                    price_per_hour: Some(price_per_hour),
                    ..status
                };
                Finding::no(LAUNCHING, Underway.to_string())
            }
            Err(refusal) => refusal,
        };
        self.record(machine, status, finding).await.map(|()| Next::After(RECHECK))
    }

    fn reserve(&self, machine: &Machine, cluster: &Cluster) -> Result<Offering, Finding> {
        let (management, spec) = (&self.management, &machine.spec);
        let not_offered = |error: anyhow::Error| Finding::no("NotOffered", describe(&error));
        let provider_limits = management.grant(cluster, management.provider(&spec.provider).map_err(not_offered)?)?;
        let offering = management.offering_of(machine).map_err(not_offered)?;
        if spec.adopts.is_some() {
            // It runs already, whatever the limits say.
            return Ok(offering);
        }
        let accounts = [
            ("Cluster", &cluster.limits(), Account::Cluster(spec.cluster_id.clone())),
            ("Provider", &provider_limits, Account::Provider(spec.provider.clone())),
        ];
        let refusal = |ledger: &Ledger| {
            accounts.iter().find_map(|(owner, limits, account)| {
                let mut used = ledger.used(account);
                used.add_machine(&offering.capacity);
                let resource = limits.exceeded_by(&used)?;
                let limit = quantity::format(resource, limits.get(resource));
                Some(Finding::no(
                    "LimitExceeded",
                    format!("it would exceed the {resource} limit of its {owner} ({limit})"),
                ))
            })
        };
        let mut ledger = self.ledger.lock();
        if refusal(&ledger).is_some() {
            // A Machine that has just gone may not have had its turn yet.
            ledger.retain(|name| management.machines.get(&Key::new(SYSTEM_NAMESPACE, name)).is_some());
            refusal(&ledger).map_or(Ok(()), Err)?;
        }
        ledger.enter(&machine.name_any(), spec, &offering.capacity);
        Ok(offering)
    }

    fn join(machine: &Machine, cluster: &Cluster, provider: &dyn Provider, session: Arc<Session>) -> Join {
        let name = machine.name_any();
        Join {
            version: session.version.clone(),
            server: if provider.is_on_host() { session.own_server() } else { session.site_server() },
            authority_pem: session.authority_pem().to_owned(),
            dns_address: session.network.dns_service_address(),
            cluster_domain: session.network.cluster_domain.clone(),
            pod_range: session.network.pod_range(),
            pod_network: cluster.spec.addons.pod_network,
            bootstrap_token: {
                let session = session.clone();
                Box::new(move || {
                    let session = session.clone();
                    async move { session.bootstrap_token().await }.boxed()
                })
            },
            issue_identity: Box::new(move || session.node_identity(&name)),
        }
    }

    async fn keep_running(&self, machine: &Machine, cluster: &Cluster) -> Result<Next> {
        let provider = self.management.provider(&machine.spec.provider)?;
        if machine.provider_id().is_some() && provider.instance(machine).await?.is_none() {
            tracing::warn!(machine = machine.name_any(), "its provider no longer has it");
            return self.management.machines.delete(machine).await.map(|()| Next::OnChange);
        }
        let mut joined = cluster.joined();
        let join = match provider.is_simulated() {
            // It cannot vanish or fail, so there is nothing to look at again.
            true if machine.provider_id().is_some() => return Ok(Next::OnChange),
            true => None,
            false if cluster.spec.is_attached() => None,
            false => match self.planes.session(&plane_key(&machine.spec.cluster_id)) {
                None => return Ok(Next::After(RECHECK)),
                // It would be paid for, and never join.
                Some(session) if machine.provider_id().is_none() && remote::is_cut_off(provider, &session) => {
                    let status = machine.status.clone().unwrap_or_default();
                    return self.record(machine, status, remote::cut_off(provider)).await.map(|()| Next::OnChange);
                }
                Some(session) => {
                    joined = Some(Joined { version: session.version.clone(), authority: session.authority_id() });
                    Some(Self::join(machine, cluster, provider, session))
                }
            },
        };
        let method = if machine.provider_id().is_some() { "Get" } else { "Create" };
        let launched = self.calls.count(provider.name(), method, provider.launch(machine, join.as_ref())).await;
        let mut status = machine.status.clone().unwrap_or_default();
        status.joined = status.joined.or(joined);
        let finding = match &launched {
            Ok(instance) => {
                (status.phase, status.provider_id) = (Phase::Running, Some(instance.provider_id.clone()));
                status.addresses = self.management.pooled.outside_pools(&instance.addresses);
                (status.node_name, status.image_id) = (instance.node_name.clone(), instance.image_id.clone());
                status.is_shut_down = instance.is_shut_down;
                match &instance.fault {
                    Some(fault) => Finding::no("Unhealthy", fault),
                    None if instance.is_shut_down => Finding::no("ShutDown", "it is switched off"),
                    None if status.addresses.is_empty() && !instance.addresses.is_empty() => {
                        Finding::no("AddressInPool", format!("an AddressPool covers all of {:?}", instance.addresses))
                    }
                    None => Finding::yes("Running"),
                }
            }
            Err(error) if error.is::<SoldOut>() && machine.provider_id().is_none() => {
                return self.give_up(machine, status, error.downcast_ref().copied().unwrap_or(SoldOut::ForAll)).await;
            }
            // Its user data has been made.
            Err(error) if error.is::<Underway>() => {
                return self.management.machines.set_status(machine, status).await.map(|_| Next::After(RECHECK));
            }
            Err(error) => Finding::no("LaunchFailed", describe(error)),
        };
        self.record(machine, status, finding).await?;
        launched.map(|_| Next::After(RECHECK))
    }

    /// The shortage is known before the Machine says so, or its pods would be planned onto the same offering again.
    /// Like one that limits have refused, the Machine then counts for nothing.
    async fn give_up(&self, machine: &Machine, status: MachineStatus, extent: SoldOut) -> Result<Next> {
        self.management.record_sold_out(machine, extent);
        self.count(&machine.name_any(), None);
        let MachineSpec { instance_type, zone, capacity_type, .. } = &machine.spec;
        let finding = Finding::no(SOLD_OUT, format!("{capacity_type} {instance_type} is sold out in {zone}"));
        let status = MachineStatus { conditions: status.conditions, ..MachineStatus::default() };
        self.record(machine, status, finding).await.map(|()| Next::OnChange)
    }

    /// Connections are waited for only while the cluster itself stays awake.
    async fn terminate(&self, machine: &Machine, cluster_stays: bool) -> Result<Next> {
        if let Ok(provider) = self.management.provider(&machine.spec.provider) {
            if cluster_stays && is_draining(provider, &self.management.pooled, machine) {
                let status = MachineStatus { phase: Phase::Terminating, ..machine.status.clone().unwrap_or_default() };
                let finding = Finding::no("Draining", "waiting for its connections through load balancers to end");
                return self.record(machine, status, finding).await.map(|()| Next::After(DRAIN_POLL));
            }
            if let Err(error) = self.calls.count(provider.name(), "Delete", provider.terminate(machine)).await {
                if error.is::<Underway>() {
                    return Ok(Next::After(RECHECK));
                }
                let status = MachineStatus { phase: Phase::Terminating, ..machine.status.clone().unwrap_or_default() };
                self.record(machine, status, Finding::no("TerminationFailed", describe(&error))).await?;
                return Err(error);
            }
        }
        self.management.machines.remove_finalizer(machine, FINALIZER).await.map(|()| Next::OnChange)
    }

    async fn record(&self, machine: &Machine, mut status: MachineStatus, ready: Finding) -> Result<()> {
        condition::set(&mut status.conditions, READY, ready, machine.metadata.generation, Timestamp::now());
        self.management.machines.set_status(machine, status).await.map(drop)
    }
}

fn is_draining(provider: &dyn Provider, pooled: &Pooled, machine: &Machine) -> bool {
    let began = machine.metadata.deletion_timestamp.as_ref();
    began.is_some_and(|began| awake::since(began.0) < DRAIN_LIMIT)
        && provider.balancers().into_iter().chain([&*pooled.balancers]).any(|balancers| balancers.is_in_use(machine))
}
