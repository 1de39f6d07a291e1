//! The BareMetalInstance controller: it finds an instance a machine and addresses, and reports how the work goes.

pub mod endpoints;
mod release;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::condition::Finding;
use slipway_api::metal::instance::*;
use slipway_api::metal::work::{Action, MOST_ATTEMPTS, Step, Work};
use slipway_api::metal::{BareMetalHardware, Verdict, hardware};
use slipway_operator::{Key, Next, Reconcile, describe};
use tokio::sync::Mutex;

use crate::world::World;
use crate::{config_drive, images};

/// How soon an image or a Secret that was missing is noticed.
const RECHECK: Duration = Duration::from_secs(2);

pub struct Controller {
    world: Arc<World>,
    /// Only saves conflicts. What keeps two instances off one machine is the machine's resource version.
    scheduling: Mutex<()>,
}

#[async_trait]
impl Reconcile for Controller {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let world = &self.world;
        world.fresh().await?;
        let Some(instance) = world.instances.get(key) else { return Ok(Next::OnChange) };
        if instance.is_deleted() {
            return self.release(&instance).await;
        }
        let instance = world.instances.add_finalizer(&instance, FINALIZER).await?;
        let mut status = instance.status.clone().unwrap_or_default();
        let next = match status.phase {
            None => {
                status.phase = Some(Phase::Pending);
                Next::OnChange
            }
            Some(Phase::Pending) => self.schedule(&instance, &mut status).await?,
            Some(Phase::Provisioning) => self.provision(&instance, &mut status).await?,
            Some(_) => Next::OnChange,
        };
        self.record(&instance, status).await.map(|()| next)
    }
}

impl Controller {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, scheduling: Mutex::default() }
    }

    /// Each new state of a condition is an event too.
    async fn record(&self, instance: &BareMetalInstance, status: InstanceStatus) -> Result<()> {
        let before = instance.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        self.world.instances.set_status(instance, status.clone()).await?;
        for now in status.conditions.0.iter().filter(|now| before.get(&now.kind) != Some(now)) {
            let is_trouble = [STALLED, "InstanceNotCleaned"].contains(&now.reason.as_str());
            match now.status {
                Verdict::Error => self.world.events.warning(instance, &now.reason, &now.message),
                _ if is_trouble => self.world.events.warning(instance, &now.reason, &now.message),
                _ => self.world.events.normal(instance, &now.reason, &now.message),
            }
        }
        Ok(())
    }

    fn hardware_of(&self, instance: &BareMetalInstance) -> Option<Arc<BareMetalHardware>> {
        let is_held = |one: &BareMetalHardware| {
            instance.holds(one)
                && instance.hardware_name().is_none_or(|name| one.metadata.name.as_deref() == Some(name))
        };
        self.world.hardware.select(is_held).pop()
    }

    async fn provision(&self, instance: &BareMetalInstance, status: &mut InstanceStatus) -> Result<Next> {
        let now = Timestamp::now();
        let mut stall = |cause: String| status.conditions.set(IMAGED, Finding::no(STALLED, cause), now);
        let Some(hardware) = self.hardware_of(instance) else {
            stall(format!(
                "BareMetalHardware {} is gone, or is another's",
                instance.hardware_name().unwrap_or_default()
            ));
            return Ok(Next::OnChange);
        };
        if !hardware.is_dirty() && endpoints::as_recorded(&self.world, instance).is_none() {
            status.image = None;
        }
        if status.image.is_none() {
            return self.prepare(instance, &hardware, status).await;
        }
        let work = hardware.work().filter(|work| work.action == Action::Install && work.instance_uid == instance.uid());
        self.mirror(instance, &hardware, work, status);
        match work.map(|work| work.step) {
            Some(Step::Done) => {
                status.conditions.set(IMAGED, holds("InstanceImaged", "its image is on the disk"), now);
                status.phase = Some(Phase::Running);
            }
            Some(Step::Failed) => status.conditions.fail(IMAGED, Finding::no("ImagingFailed", last_fault(work)), now),
            _ => status.conditions.set(IMAGED, self.course(&hardware, work, "InstanceImaging"), now),
        }
        Ok(Next::OnChange)
    }

    /// Ends with `status.image`, which asks for the install. Nothing is switched on for one that could not succeed.
    async fn prepare(
        &self,
        instance: &BareMetalInstance,
        hardware: &BareMetalHardware,
        status: &mut InstanceStatus,
    ) -> Result<Next> {
        let (world, now) = (&self.world, Timestamp::now());
        if let Some(fault) = hardware.status.as_ref().and_then(|status| status.fault()) {
            let cause = format!("BareMetalHardware {} is not ready: {}", hardware.name_any(), fault.message);
            status.conditions.set(IMAGED, Finding::no(STALLED, cause), now);
            return Ok(Next::OnChange);
        }
        let Some(endpoints) = endpoints::ensure(world, instance, hardware).await? else {
            let waiting = Finding::no("InstanceNetworking", "waiting for its endpoints to have addresses");
            status.conditions.set(NETWORK_CONFIGURED, waiting, now);
            return Ok(Next::OnChange);
        };
        status.addresses = endpoints.iter().filter_map(|endpoint| Some(endpoint.address()?.ip.clone())).collect();
        let networked = holds("InstanceNetworked", &format!("it has {}", status.addresses.join(", ")));
        status.conditions.set(NETWORK_CONFIGURED, networked, now);
        let image = async {
            config_drive::network_data(&endpoints)?;
            user_data(world, instance).await?;
            let image = instance.spec.image.clone().or_else(|| world.settings()?.default_image);
            let image = image.context("it has no spec.image, and Provider metal has no spec.metal.defaultImage")?;
            images::pin(&world.dir, &image).await.context("spec.image")
        };
        match image.await {
            Ok(image) => status.image = Some(image),
            Err(error) => status.conditions.set(IMAGED, Finding::no(STALLED, describe(&error)), now),
        }
        Ok(if status.image.is_some() { Next::OnChange } else { Next::After(RECHECK) })
    }

    /// Copies what the agent is doing.
    fn mirror(
        &self,
        instance: &BareMetalInstance,
        hardware: &BareMetalHardware,
        work: Option<&Work>,
        status: &mut InstanceStatus,
    ) {
        let (events, at_work) = (&self.world.events, work.filter(|work| work.step == Step::Working));
        let boot = || self.world.discovery(&hardware.spec.system_uuid)?.status.as_ref()?.agent.clone();
        let agent = at_work.and_then(|_| status.agent_info.clone().or_else(|| Some(AgentInfo { ip: boot()?.ip })));
        match (status.agent_info.is_some(), agent.is_some(), work.and_then(|work| work.fault.as_ref())) {
            (false, true, _) => events.normal(instance, "AgentWorking", "its machine's agent has the job"),
            (true, false, Some(fault)) if fault.reason.starts_with("Agent") => {
                events.warning(instance, "AgentError", &last_fault(work));
            }
            (true, false, Some(_)) => events.warning(instance, "AgentFailed", &last_fault(work)),
            (true, false, None) if work.is_some() => events.normal(instance, "AgentFinished", "its agent is done"),
            _ => {}
        }
        (status.agent_info, status.progress) = (agent, at_work.and_then(|work| work.progress));
    }

    /// What unfinished work is waiting for.
    fn course(&self, hardware: &BareMetalHardware, work: Option<&Work>, at_work: &str) -> Finding {
        let unique = hardware.status.as_ref().and_then(|status| status.conditions.get(hardware::UNIQUE));
        let (reason, doing) = match work.map(|work| work.step) {
            _ if let Some(conflict) = unique.filter(|one| one.status != Verdict::True) => {
                (STALLED, conflict.message.as_str())
            }
            _ if self.world.agents.listening_for().is_none() => {
                (STALLED, "nothing serves network boots; see the conditions of Provider metal")
            }
            Some(Step::Working | Step::Stopping | Step::Restarting) => (at_work, "its machine is at work"),
            _ if hardware.spec.bmc.is_none() => {
                ("InstanceNoAgent", "restart its machine, and boot it from the network")
            }
            _ => ("InstanceNoAgent", "waiting for its machine to boot the agent"),
        };
        match work.and_then(|work| work.fault.as_ref()) {
            Some(_) => Finding::no(reason, format!("{doing}; before that, {}", last_fault(work))),
            None => Finding::no(reason, doing),
        }
    }
}

pub async fn user_data(world: &World, instance: &BareMetalInstance) -> Result<Option<String>> {
    let Some(secret) = &instance.spec.user_data_secret else { return Ok(instance.spec.user_data.clone()) };
    let [text] = world.secret(&Key::of(instance), secret, [USER_DATA_KEY]).await.context("spec.userDataSecret")?;
    anyhow::ensure!(
        text.len() <= MOST_USER_DATA_BYTES,
        "spec.userDataSecret: it may have {MOST_USER_DATA_BYTES} bytes"
    );
    Ok(Some(text))
}

fn holds(reason: &str, message: &str) -> Finding {
    Finding { holds: true, ..Finding::no(reason, message) }
}

fn last_fault(work: Option<&Work>) -> String {
    let Some((work, fault)) = work.and_then(|work| Some((work, work.fault.as_ref()?))) else { return String::new() };
    format!("{}: {} (attempt {} of {MOST_ATTEMPTS})", fault.reason, fault.message, work.attempt)
}
