//! The end of an instance: its machine is wiped and given back, or given back marked as dirty.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use slipway_api::condition::Finding;
use slipway_api::metal::hardware::HardwareStatus;
use slipway_api::metal::instance::{CLEANED, FINALIZER, InstanceStatus, Phase, SCHEDULED};
use slipway_api::metal::work::{Action, Step};
use slipway_api::metal::{BareMetalHardware, BareMetalInstance, Verdict};
use slipway_operator::{Next, awake};

use super::{Controller, endpoints, holds, last_fault};

/// Beyond the time for a boot, so that a machine with a BMC has its further attempts.
const GRACE: Duration = Duration::from_secs(10);

impl Controller {
    pub(super) async fn release(&self, instance: &BareMetalInstance) -> Result<Next> {
        let (world, now) = (&self.world, Timestamp::now());
        let (mut status, mut next) = (instance.status.clone().unwrap_or_default(), Next::OnChange);
        match (status.phase, self.hardware_of(instance)) {
            (Some(Phase::Cleaning), Some(hardware)) => next = self.clean(instance, &hardware, &mut status).await?,
            (_, Some(_)) => {
                status.conditions.set(CLEANED, Finding::no("InstanceCleaning", "its machine is to be wiped"), now);
                (status.phase, status.agent_info, status.progress) = (Some(Phase::Cleaning), None, None);
            }
            (Some(Phase::Terminated), None) => {
                for endpoint in world.endpoints_of(instance) {
                    world.endpoints.delete(&endpoint).await?;
                }
                return world.instances.remove_finalizer(instance, FINALIZER).await.map(|()| Next::OnChange);
            }
            (Some(Phase::Terminating), None) => {
                let name = std::mem::take(&mut status.hardware_name);
                let unscheduled = Finding::no("InstanceUnscheduled", format!("it has left BareMetalHardware {name}"));
                status.conditions.set(SCHEDULED, unscheduled, now);
                status.phase = Some(Phase::Terminated);
            }
            (_, None) if status.hardware_name.is_empty() => status.phase = Some(Phase::Terminated),
            (_, None) => {
                if !status.conditions.holds(CLEANED) && !status.conditions.is(CLEANED, Verdict::Error) {
                    let skipped = Finding::no("InstanceNotCleaned", "its BareMetalHardware is gone, or is another's");
                    status.conditions.set(CLEANED, skipped, now);
                }
                (status.phase, status.agent_info, status.progress) = (Some(Phase::Terminating), None, None);
            }
        }
        self.record(instance, status).await.map(|()| next)
    }

    /// The verdict is recorded in one pass, and the machine given back in the next.
    async fn clean(
        &self,
        instance: &BareMetalInstance,
        hardware: &BareMetalHardware,
        status: &mut InstanceStatus,
    ) -> Result<Next> {
        if status.conditions.holds(CLEANED) || status.conditions.is(CLEANED, Verdict::Error) {
            return self.give_back(instance, hardware).await.map(|()| Next::After(Duration::ZERO));
        }
        let (now, work) = (Timestamp::now(), hardware.work().filter(|work| work.action == Action::Clean));
        self.mirror(instance, hardware, work, status);
        let began = instance.metadata.deletion_timestamp.iter().map(|at| at.0).chain(work.map(|work| work.since.0));
        let patience = self.world.settings().unwrap_or_default().boot_timeout() + GRACE;
        let left = patience.checked_sub(awake::since(began.max().unwrap_or(now)));
        let course = self.course(hardware, work, "InstanceCleaning");
        let is_watched = self.world.agents.listening_for().is_some();
        let cause = match (work.map(|work| work.step), left) {
            _ if !hardware.is_dirty() => {
                status.conditions.set(CLEANED, holds("InstanceCleaned", "nothing of it is left on its machine"), now);
                return Ok(Next::OnChange);
            }
            (Some(Step::Failed), _) => last_fault(work),
            _ if !hardware.is_unique() => course.message,
            // A wipe takes as long as it takes, and its agent's silence has a limit of its own.
            (Some(Step::Working), _) if is_watched => {
                status.conditions.set(CLEANED, course, now);
                return Ok(Next::OnChange);
            }
            (_, Some(left)) => {
                status.conditions.set(CLEANED, course, now);
                return Ok(Next::After(left));
            }
            (_, None) => format!("no wipe has begun within {patience:?}"),
        };
        let message = format!("{cause}; its machine gets no other instance until it has been wiped");
        status.conditions.fail(CLEANED, Finding::no("CleaningFailed", &message), now);
        self.world.events.warning(instance, "InstanceNotCleaned", &message);
        Ok(Next::OnChange)
    }

    /// A machine that has not been wiped may still be running, so it keeps its addresses.
    async fn give_back(&self, instance: &BareMetalInstance, hardware: &BareMetalHardware) -> Result<()> {
        let world = &self.world;
        for endpoint in world.endpoints_of(instance).iter().filter(|_| hardware.is_dirty()) {
            world
                .endpoints
                .patch(endpoint, json!({"metadata": {"ownerReferences": endpoints::owned_by(hardware)}}))
                .await?;
        }
        let status = HardwareStatus { instance_ref: None, ..hardware.status.clone().unwrap_or_default() };
        world.hardware.set_status(hardware, status).await.map(drop)
    }
}
