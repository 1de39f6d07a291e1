//! The BareMetalHardware controller: it keeps a machine's record true, and has the work on it done.

mod checks;
pub mod plan;
mod power;
mod work;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use slipway_api::condition::Finding;
use slipway_api::metal::discovery::{DiscoverySpec, DiscoveryStatus};
use slipway_api::metal::hardware::*;
use slipway_api::metal::work::Step;
use slipway_api::metal::{BareMetalDiscovery, BareMetalHardware};
use slipway_operator::{Key, Next, Reconcile, describe};

pub use self::checks::rivalry_with;
use crate::world::World;

pub struct Controller {
    world: Arc<World>,
    notes: Mutex<HashMap<Key, work::Notes>>,
}

#[async_trait]
impl Reconcile for Controller {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let world = &self.world;
        world.fresh().await?;
        let Some(mut hardware) = world.hardware.get(key).map(Arc::unwrap_or_clone) else {
            self.notes.lock().remove(key);
            return Ok(Next::OnChange);
        };
        let is_deleted = hardware.metadata.deletion_timestamp.is_some();
        if !is_deleted {
            hardware = world.hardware.add_finalizer(&hardware, FINALIZER).await?;
        }
        let hardware = self.assess(&hardware).await?;
        let hardware = self.tidy_metadata(hardware).await?;
        let is_being_switched_off = hardware.work().is_some_and(|work| work.step == Step::Stopping)
            && hardware.is_unique()
            && world.agents.listening_for().is_some();
        match world.instance_on(&hardware).filter(|_| is_deleted) {
            Some(instance) => world.instances.delete(&instance).await.inspect_err(|error| {
                world.events.warning(&hardware, "FailedDelete", &describe(error));
            })?,
            None if is_deleted && !is_being_switched_off => {
                return self.let_go(&hardware).await.map(|()| Next::OnChange);
            }
            None => {}
        }
        if !hardware.is_dirty() {
            // They were kept while the machine might still be using them.
            for endpoint in world.endpoints_of(&hardware) {
                world.endpoints.delete(&endpoint).await?;
            }
        }
        self.work_on(&hardware).await
    }
}

impl Controller {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, notes: Mutex::default() }
    }

    async fn assess(&self, hardware: &BareMetalHardware) -> Result<BareMetalHardware> {
        let (world, now, spec) = (&self.world, Timestamp::now(), &hardware.spec);
        // In this order, a rival that is seen to be gone has left its mark.
        let all = world.hardware.list();
        world.discoveries.fresh().await?;
        let (before, discovery) = (hardware.status.clone().unwrap_or_default(), world.discovery(&spec.system_uuid));
        let mut status = before.clone();
        if self.has_lost_its_instance(hardware).await? {
            status.instance_ref = None;
        }
        let found = discovery.as_ref().and_then(|discovery| discovery.status.as_ref());
        status.is_dirty |= found.is_some_and(|found| found.is_dirty);
        let is_asked = |annotation: &str| hardware.annotations().contains_key(annotation);
        if status.hardware.is_none() || is_asked(ACCEPT_INVENTORY) {
            status.hardware = found.and_then(|found| found.hardware.clone()).or(status.hardware);
        }
        if is_asked(RETRY) || is_asked(ACCEPT_INVENTORY) {
            status.work.take_if(|work| work.step == Step::Failed);
            self.notes.lock().remove(&Key::of(hardware));
        }

        status.conditions.set(
            UNIQUE,
            checks::uniqueness(hardware, discovery.as_deref(), all.iter().map(Arc::as_ref)),
            now,
        );
        if let Some(inventory) = &status.hardware {
            status.conditions.set(HARDWARE_SET, Finding::yes("HardwareIsSet"), now);
            status.conditions.set(NICS_VALID, checks::nics(spec, inventory), now);
            status.conditions.set(IMAGE_DRIVE_VALID, checks::image_drive(spec, inventory), now);
        } else {
            let note = "no machine with this UUID has reported its inventory; boot it from the network";
            status.conditions.set(HARDWARE_SET, Finding::no("HardwareIsNotSet", note), now);
            let reason = if discovery.is_some() { "DiscoveryNoHardware" } else { "DiscoveryNotFound" };
            world.events.warning(hardware, reason, note);
        }
        if world.discoveries.select(|one| hardware.has_uuid(&one.spec.system_uuid)).len() > 1 {
            world.events.warning(hardware, "ManyDiscoveryFound", "of the discoveries with its UUID, the oldest counts");
        }
        if spec.bmc.is_none() {
            status.conditions.remove(BMC_REACHABLE);
            status.powered_on = None;
        }
        let hardware = world.hardware.set_status(hardware, status.clone()).await?;
        self.announce(&hardware, &before, &status);
        // The mark has moved here.
        if let Some((discovery, found)) = discovery.as_ref().zip(found)
            && found.is_dirty
            && status.hardware.is_some()
            && status.conditions.holds(UNIQUE)
            && hardware.metadata.deletion_timestamp.is_none()
        {
            world
                .discoveries
                .set_status(discovery, DiscoveryStatus { is_dirty: false, dirty_macs: Vec::new(), ..found.clone() })
                .await?;
        }
        Ok(hardware)
    }

    /// An instance is this machine's from when the machine names it, which is before the instance names the machine.
    async fn has_lost_its_instance(&self, hardware: &BareMetalHardware) -> Result<bool> {
        let Some(holder) = hardware.instance_ref() else { return Ok(false) };
        let own_name = hardware.name_any();
        if self.world.instance_on(hardware).is_some_and(|one| one.hardware_name().is_none_or(|name| name == own_name)) {
            return Ok(false);
        }
        let key = Key::new(&hardware.namespace().unwrap_or_default(), &holder.name);
        let instance = self.world.instances.fetch(&key).await?.filter(|instance| instance.holds(hardware));
        Ok(instance.is_none_or(|instance| instance.hardware_name().is_some_and(|name| name != own_name)))
    }

    fn announce(&self, hardware: &BareMetalHardware, before: &HardwareStatus, after: &HardwareStatus) {
        let events = &self.world.events;
        if before.hardware != after.hardware {
            events.normal(hardware, "DiscoveryFound", "it has the inventory of its BareMetalDiscovery");
        }
        for kind in [NICS_VALID, IMAGE_DRIVE_VALID, UNIQUE] {
            match after.conditions.get(kind).filter(|now| before.conditions.get(kind) != Some(now)) {
                Some(now) if !after.conditions.holds(kind) => events.warning(hardware, &now.reason, &now.message),
                Some(now) if kind != UNIQUE => events.normal(hardware, &now.reason, &format!("{kind} is True")),
                _ => {}
            }
        }
    }

    /// Keeps Slipway's taints, and removes the annotations that have been obeyed.
    async fn tidy_metadata(&self, hardware: BareMetalHardware) -> Result<BareMetalHardware> {
        let taints = checks::taints(&hardware, Timestamp::now());
        let is_asked = [RETRY, ACCEPT_INVENTORY].iter().any(|key| hardware.annotations().contains_key(*key));
        if taints == hardware.spec.taints && !is_asked {
            return Ok(hardware);
        }
        let patch =
            json!({"metadata": {"annotations": {RETRY: null, ACCEPT_INVENTORY: null}}, "spec": {"taints": taints}});
        let changed = self.world.hardware.patch(&hardware, patch).await?;
        for (key, word) in [(UNSCHEDULABLE_TAINT, "Schedulable"), (NOT_READY_TAINT, "Ready")] {
            let has = |one: &BareMetalHardware| one.spec.taints.iter().any(|taint| taint.key == key);
            match (has(&hardware), has(&changed)) {
                (false, true) => self.world.events.normal(
                    &changed,
                    &format!("HardwareNot{word}"),
                    &format!("it has the taint {key}"),
                ),
                (true, false) => {
                    self.world.events.normal(&changed, &format!("Hardware{word}"), &format!("the taint {key} is gone"))
                }
                _ => {}
            }
        }
        Ok(changed)
    }

    /// Making the record anew must not pass for a wipe.
    async fn let_go(&self, hardware: &BareMetalHardware) -> Result<()> {
        let (discoveries, uuid) = (&self.world.discoveries, hardware.spec.system_uuid.to_lowercase());
        if hardware.is_dirty() {
            let discovery = match self.world.discovery(&uuid) {
                Some(discovery) => Arc::unwrap_or_clone(discovery),
                None => {
                    discoveries
                        .apply(&BareMetalDiscovery::new(&uuid.clone(), DiscoverySpec { system_uuid: uuid }))
                        .await?
                }
            };
            let dirty_macs = hardware.inventory().iter().flat_map(|all| &all.nics).map(|nic| nic.mac.clone()).collect();
            let status = DiscoveryStatus { is_dirty: true, dirty_macs, ..discovery.status.clone().unwrap_or_default() };
            discoveries.set_status(&discovery, status).await?;
        }
        self.world.hardware.remove_finalizer(hardware, FINALIZER).await
    }
}
