//! Makes and removes a Machine's VM. Either can be begun anew at any point.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use slipway_api::Machine;
use slipway_api::quantity::{CPU, MEMORY};
use slipway_nutanix::{NewVm, RequestId, Sighting, Vm};
use slipway_provider::{Join, SoldOut};

use crate::blueprint::Blueprint;
use crate::connection::Link;
use crate::mark::{self, CLUSTER_KEY};

const LONGEST_INVISIBILITY: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);
const MOST_REQUEST_IDS: u32 = 8;

pub struct Order {
    vm: NewVm,
    cluster_id: String,
    machine_uid: String,
}

impl Order {
    pub async fn of(link: &Link, machine: &Machine, join: &Join) -> Result<Self> {
        let (blueprint, name, spec) = (Blueprint::of(machine)?, machine.name_any(), &machine.spec);
        let (zone, capacity) = (blueprint.zone_of(machine)?, machine.capacity().context("it has not been admitted")?);
        let vm = NewVm {
            description: mark::of_machine(&link.installation, &spec.cluster_id, &name),
            cluster: zone.cluster.clone(),
            cpus: capacity.get(CPU) / 1000,
            memory_bytes: capacity.get(MEMORY),
            image: blueprint.image.clone(),
            disk_bytes: blueprint.disk_bytes()?,
            subnets: zone.subnets.clone(),
            categories: blueprint.categories.clone(),
            is_uefi: blueprint.class.uefi,
            cloud_config: join.cloud_config(machine, blueprint.node(), blueprint.class.user_data.as_deref()).await?,
            name,
        };
        Ok(Self { vm, cluster_id: spec.cluster_id.clone(), machine_uid: machine.uid().unwrap_or_default() })
    }

    /// Returns the id of the running VM.
    pub async fn fill(mut self, link: Arc<Link>, failures: u32) -> Result<String> {
        let outcome = async {
            // Prism remembers a request id for an unknown time, so the name is looked for first.
            let id = match own_vms(&link, &self.vm.name).await?.into_iter().max_by_key(Vm::is_on) {
                Some(earlier) => earlier.id,
                None => self.create(&link, failures).await?,
            };
            power_on(&link, &id).await?;
            link.inventory.insert(link.prism.vm(&id).await?);
            anyhow::Ok(id)
        };
        outcome.await.map_err(|error| match error.downcast_ref::<slipway_nutanix::Error>() {
            Some(cause) if cause.is_shortage() => {
                tracing::info!(machine = self.vm.name, "{cause}");
                // Shapes are each tenant's own, so their names mean nothing to another.
                SoldOut::ForOneCluster.into()
            }
            _ => error,
        })
    }

    /// A Machine has a fixed row of request ids. The next is used only once Prism has said that the last has failed, which
    /// it says again when asked again.
    async fn create(&mut self, link: &Link, failures: u32) -> Result<String> {
        self.vm.categories.push(ensure_category(link, &self.cluster_id).await?);
        let mut number = 0;
        loop {
            match link.prism.create_vm(&self.vm, RequestId::of(&format!("{} {number}", self.machine_uid))).await {
                Err(error) if error.is_final() && number < failures.min(MOST_REQUEST_IDS) => number += 1,
                Err(error) => {
                    // Someone may have deleted it.
                    link.categories.lock().remove(&self.cluster_id);
                    return Err(error.into());
                }
                Ok(id) => return Ok(id),
            }
        }
    }
}

async fn power_on(link: &Link, id: &str) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < LONGEST_INVISIBILITY {
        match link.prism.power_on(id).await {
            Err(error) if error.is_vm_not_found() => tokio::time::sleep(POLL).await,
            outcome => return Ok(outcome?),
        }
    }
    bail!("Prism Central has made VM {id}, and does not show it yet")
}

/// A VM that is not visible yet is missed, and later collected as a leak.
pub async fn remove(link: Arc<Link>, machine: Machine) -> Result<()> {
    let ids = match crate::vm_id(&machine).map(|id| (id, link.inventory.find(id))) {
        Some((_, Sighting::Found(vm))) => vec![vm.id.clone()],
        Some((id, _)) => vec![id.to_owned()],
        None => own_vms(&link, &machine.name_any()).await?.into_iter().map(|vm| vm.id).collect(),
    };
    for id in ids {
        link.prism.delete_vm(&id).await?;
        link.inventory.remove(&id);
    }
    Ok(())
}

async fn own_vms(link: &Link, name: &str) -> Result<Vec<Vm>> {
    let mut named = link.prism.vms_named(name).await?;
    named.retain(|vm| vm.name == name && mark::is_own_vm(&link.installation, vm));
    Ok(named)
}

async fn ensure_category(link: &Link, cluster_id: &str) -> Result<String> {
    let _turn = link.category_turn.lock().await;
    if let Some(known) = link.categories.lock().get(cluster_id) {
        return Ok(known.clone());
    }
    let made = link.prism.ensure_category(CLUSTER_KEY, cluster_id, &mark::of_installation(&link.installation)).await?;
    link.categories.lock().insert(cluster_id.to_owned(), made.id.clone());
    Ok(made.id)
}

pub async fn remove_category(link: &Link, cluster_id: &str) -> Result<()> {
    let Some(id) = link.categories.lock().get(cluster_id).cloned() else { return Ok(()) };
    match link.prism.delete_category(&id).await {
        // Something still has it, such as a policy of the administrator's. The next survey brings it up again.
        Err(error) if error.is_final() => tracing::debug!("{error}"),
        outcome => outcome?,
    }
    link.categories.lock().remove(cluster_id);
    Ok(())
}
