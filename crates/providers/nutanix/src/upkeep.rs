//! Keeps the inventory fresh, and removes what this installation has made and no longer has a record of.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use slipway_api::Machine;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_nutanix::{Sighting, Vm};
use slipway_operator::{Key, Queue, describe};
use slipway_provider::Management;

use crate::connection::Link;
use crate::{NAME, Nutanix, lifecycle, mark, vm_id};

const TICK: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const AGE_WHILE_BOOTING: Duration = Duration::from_secs(3);
const USUAL_AGE: Duration = Duration::from_secs(15);
/// How long a VM must have been known without a Machine.
const SHORTEST_LEAK: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub async fn run(nutanix: &Nutanix, management: &Management, queue: &Queue) {
    let (mut suspects, mut complaint) = (HashMap::new(), None);
    loop {
        let link = nutanix.connection.connected().await;
        let round = async {
            management.fresh().await?;
            let has_machine = |name: &str| management.machines.get(&Key::new(SYSTEM_NAMESPACE, name)).is_some();
            nutanix.launches.retain(has_machine);
            nutanix.terminations.retain(has_machine);
            if refresh(&link, management, queue).await? {
                collect_leaks(&link, management, &mut suspects).await?;
                collect_categories(&link, management).await?;
            }
            anyhow::Ok(())
        };
        let fault = round.await.err().map(|error| describe(&error));
        if let Some(new) = fault.as_ref().filter(|_| fault != complaint) {
            tracing::warn!("Provider nutanix: {new}");
            nutanix.connection.hasten_survey();
        }
        complaint = fault;
        tokio::time::sleep(if complaint.is_some() { AFTER_FAILURE } else { TICK }).await;
    }
}

/// Says whether anything was read.
async fn refresh(link: &Link, management: &Management, queue: &Queue) -> Result<bool> {
    let own = management.machines.select(|machine| machine.spec.provider == NAME && machine.provider_id().is_some());
    let wanted = Vec::from_iter(own.iter().filter_map(|machine| vm_id(machine)).map(str::to_owned));
    let booting = || own.iter().filter(|machine| machine.addresses().is_empty());
    let age = if booting().next().is_some() { AGE_WHILE_BOOTING } else { USUAL_AGE };
    let has_read = link.inventory.update(&link.prism, &wanted, age).await?;
    booting().filter(|_| has_read).for_each(|machine| queue.poke(Key::of(&**machine)));
    Ok(has_read)
}

async fn collect_leaks(link: &Link, management: &Management, suspects: &mut HashMap<String, Instant>) -> Result<()> {
    // A second VM of one Machine has never been powered on. One that runs is not touched.
    let is_leak = |vm: &Vm, machine: Option<&Machine>| match machine.map(vm_id) {
        None => true,
        Some(id) => {
            let held = id.map(|id| link.inventory.find(id));
            vm.is_off() && matches!(held, Some(Sighting::Found(held)) if held.id != vm.id)
        }
    };
    let key = |vm: &Vm| Key::new(SYSTEM_NAMESPACE, &vm.name);
    let mut leaked = link.inventory.all();
    leaked.retain(|vm| {
        mark::is_own_vm(&link.installation, vm) && is_leak(vm, management.machines.get(&key(vm)).as_deref())
    });
    *suspects =
        leaked.iter().map(|vm| (vm.id.clone(), suspects.get(&vm.id).copied().unwrap_or_else(Instant::now))).collect();
    for vm in leaked.iter().filter(|vm| suspects[&vm.id].elapsed() >= SHORTEST_LEAK) {
        if is_leak(vm, management.machines.fetch(&key(vm)).await?.as_ref()) {
            tracing::warn!(vm = vm.id, name = vm.name, "deleting a VM of this installation that has no Machine");
            link.prism.delete_vm(&vm.id).await?;
            link.inventory.remove(&vm.id);
        }
    }
    Ok(())
}

async fn collect_categories(link: &Link, management: &Management) -> Result<()> {
    let mut clusters = Vec::from_iter(link.categories.lock().keys().cloned());
    clusters.retain(|id| management.clusters.select(|cluster| cluster.id() == Some(id)).is_empty());
    for id in clusters {
        lifecycle::remove_category(link, &id).await?;
    }
    Ok(())
}
