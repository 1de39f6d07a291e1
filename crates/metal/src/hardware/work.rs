//! Carries out the plan for a machine, and between works keeps an eye on its BMC.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use slipway_api::condition::Finding;
use slipway_api::metal::hardware::{BMC_REACHABLE, HardwareStatus};
use slipway_api::metal::work::{Action, Fault, MOST_ATTEMPTS, Step, Work};
use slipway_api::metal::{BareMetalHardware, Verdict};
use slipway_operator::{Key, Next, awake};

use super::plan::{self, BMC_FAULT, Move, PROGRESS_PERIOD, Power, Seen};
use super::{Controller, power};

const CHECK_PERIOD: Duration = Duration::from_mins(5);
/// For a BMC that has not answered. One that has refused a password would lock the user out at this rate.
const CHECK_PERIOD_WHEN_DOWN: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Notes {
    /// When its BMC was last called, and in what circumstances. It is called again when those change.
    checked: Option<(Instant, String)>,
    progress_written: Option<Instant>,
    /// How often work has been taken up again since some last succeeded.
    revivals: u32,
}

impl Controller {
    pub(super) async fn work_on(&self, hardware: &BareMetalHardware) -> Result<Next> {
        let mut status = hardware.status.clone().unwrap_or_default();
        if !hardware.is_unique() {
            return Ok(Next::OnChange);
        }
        // A machine that is started with nothing to boot from would only run its last tenant's system again.
        let Some(listening_for) = self.world.agents.listening_for() else { return self.watch_power(hardware).await };
        let after = match plan::next(hardware.work(), &self.observe(hardware, listening_for)) {
            Move::Wait(Next::OnChange) => return self.watch_power(hardware).await,
            Move::Wait(later) => return Ok(later),
            Move::Record(work) => work,
            Move::Power(change) => {
                let outcome = power::call(&self.world, hardware, Some(change)).await;
                note_power(&mut status, &outcome);
                self.note(hardware, |notes| notes.checked = Some((Instant::now(), self.circumstances(hardware))));
                hardware.work().map(|work| plan::after_power(work, outcome.map(drop), Timestamp::now()))
            }
        };
        status.is_dirty = after.as_ref().map_or(status.is_dirty, |work| plan::is_dirty_after(status.is_dirty, work));
        status.work = after;
        let changed = self.world.hardware.set_status(hardware, status).await?;
        let is_done = changed.work().is_some_and(|work| work.step == Step::Done);
        self.note(hardware, |notes| {
            (notes.progress_written, notes.revivals) = (Some(Instant::now()), if is_done { 0 } else { notes.revivals })
        });
        changed.work().inspect(|work| self.announce_work(&changed, hardware.work(), work));
        Ok(Next::After(Duration::ZERO))
    }

    fn note<T>(&self, hardware: &BareMetalHardware, change: impl FnOnce(&mut Notes) -> T) -> T {
        change(self.notes.lock().entry(Key::of(hardware)).or_default())
    }

    fn observe(&self, hardware: &BareMetalHardware, listening_for: Duration) -> Seen {
        let (world, work) = (&self.world, hardware.work());
        let settings = world.settings().unwrap_or_default();
        let waited = work.map_or(Duration::ZERO, |work| awake::since(work.since.0).min(listening_for));
        let boot = world.discovery(&hardware.spec.system_uuid).and_then(|found| found.status.as_ref()?.agent.clone());
        let heard = work.and_then(|work| world.agents.heard(work.agent.as_ref()?));
        let sent =
            heard.as_ref().map(|heard| &heard.sent).filter(|(id, _)| Some(id) == work.map(plan::job_id).as_ref());
        let progress_written = self.note(hardware, |notes| notes.progress_written);
        Seen {
            goal: plan::goal(hardware, world.instance_on(hardware).as_deref()),
            has_bmc: hardware.spec.bmc.is_some(),
            now: Timestamp::now(),
            waited,
            boot: boot.filter(|boot| world.agents.is_present(&boot.key_digest)),
            silent_for: heard.as_ref().map_or(waited, |heard| heard.at.elapsed().min(waited)),
            stalled_for: heard.as_ref().map_or(Duration::ZERO, |heard| heard.moved_at.elapsed().min(waited)),
            hindrance: heard.as_ref().and_then(|heard| heard.hindrance.clone()),
            times_sent: sent.map_or(0, |(_, times)| *times),
            report: heard.and_then(|heard| heard.job),
            is_progress_due: progress_written.is_none_or(|at| at.elapsed() >= PROGRESS_PERIOD / 2),
            boot_timeout: settings.boot_timeout(),
            agent_timeout: settings.agent_timeout(),
        }
    }

    fn announce_work(&self, hardware: &BareMetalHardware, before: Option<&Work>, after: &Work) {
        let events = &self.world.events;
        if before.is_some_and(|before| before.since == after.since) {
            return;
        }
        let was_working = before.is_some_and(|before| before.step == Step::Working);
        match (after.action, after.step, &after.fault) {
            (_, step, Some(Fault { reason, message })) if step == Step::Resting || step == Step::Failed => {
                let sequel = if step == Step::Failed { "it is not tried again" } else { "it is tried again" };
                events.warning(hardware, reason, &format!("attempt {}: {message}; {sequel}", after.attempt));
            }
            (Action::Clean, Step::Working, _) => {
                events.normal(hardware, "HardwareCleaning", "its disks are being wiped")
            }
            (Action::Clean, _, _) if was_working => events.normal(hardware, "HardwareCleaned", "its disks are wiped"),
            _ => {}
        }
    }

    /// What can make a call to its BMC come out differently, or the machine come on.
    fn circumstances(&self, hardware: &BareMetalHardware) -> String {
        let discovery = self.world.discovery(&hardware.spec.system_uuid);
        let boot = discovery.as_ref().and_then(|found| Some(&found.status.as_ref()?.agent.as_ref()?.key_digest));
        format!("{:?} {boot:?}", hardware.spec.bmc)
    }

    /// Switches off a machine that has nothing to do, and takes up the work that its BMC had failed.
    async fn watch_power(&self, hardware: &BareMetalHardware) -> Result<Next> {
        let mut status = hardware.status.clone().unwrap_or_default();
        if hardware.spec.bmc.is_none() {
            return Ok(Next::OnChange);
        }
        let has_failed = hardware.work().is_some_and(|work| work.step == Step::Failed);
        let is_idle = hardware.instance_ref().is_none() && hardware.inventory().is_some() && !hardware.is_dirty();
        let should_be_off = hardware.spec.can_provision && (has_failed || is_idle);
        let is_down = status.conditions.is(BMC_REACHABLE, Verdict::False);
        let is_unreachable =
            status.conditions.get(BMC_REACHABLE).is_some_and(|one| !one.reason.contains("Unauthorized"));
        let period = if is_down && is_unreachable { CHECK_PERIOD_WHEN_DOWN } else { CHECK_PERIOD };

        let circumstances = self.circumstances(hardware);
        let checked = self.note(hardware, |notes| notes.checked.clone()).filter(|(_, then)| *then == circumstances);
        let is_left_on = should_be_off && status.powered_on == Some(true) && !is_down;
        if let Some(left) = checked.and_then(|(at, _)| period.checked_sub(at.elapsed())).filter(|_| !is_left_on) {
            return Ok(Next::After(left));
        }
        let outcome = power::call(&self.world, hardware, should_be_off.then_some(Power::Off)).await;
        note_power(&mut status, &outcome);
        let is_for_bmc = |work: &mut Work| work.fault.as_ref().is_some_and(|fault| fault.reason.starts_with(BMC_FAULT));
        // An install stays failed, since its instance has said so.
        let may_revive = has_failed && outcome.is_ok() && self.note(hardware, |notes| notes.revivals < MOST_ATTEMPTS);
        if status.work.take_if(|work| may_revive && work.action != Action::Install && is_for_bmc(work)).is_some() {
            self.note(hardware, |notes| notes.revivals += 1);
        }
        self.world.hardware.set_status(hardware, status).await?;
        self.note(hardware, |notes| notes.checked = Some((Instant::now(), circumstances)));
        Ok(Next::After(Duration::ZERO))
    }
}

fn note_power(status: &mut HardwareStatus, outcome: &Result<bool, Fault>) {
    let finding = match outcome {
        Ok(_) => Finding::yes("Reachable"),
        Err(fault) => Finding::no(&fault.reason, &fault.message),
    };
    status.conditions.set(BMC_REACHABLE, finding, Timestamp::now());
    status.powered_on = outcome.as_ref().ok().copied();
}
