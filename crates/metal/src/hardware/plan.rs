//! The next step of the work on a machine. No I/O and no clock.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use slipway_api::metal::discovery::Boot;
use slipway_api::metal::instance::Phase;
use slipway_api::metal::work::{Action, Fault, MOST_ATTEMPTS, Progress, Step, Work};
use slipway_api::metal::{BareMetalHardware, BareMetalInstance};
use slipway_metal_protocol::{JobReport, Outcome};
use slipway_operator::Next;

/// Between two attempts, and between two calls to a BMC that has failed.
const REST: Duration = Duration::from_secs(5);
pub const PROGRESS_PERIOD: Duration = Duration::from_secs(10);
/// An agent may be stuck for so many times as long as it may be silent. A disk's flush can take minutes.
const STALL_FACTOR: u32 = 15;
/// Starts the reason of every fault of a BMC.
pub const BMC_FAULT: &str = "BMC";

#[derive(Clone, Debug, PartialEq)]
pub struct Goal {
    pub action: Action,
    pub instance_uid: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub goal: Option<Goal>,
    pub has_bmc: bool,
    pub now: Timestamp,
    /// In the present step, while Slipway was there to notice.
    pub waited: Duration,
    /// The machine's latest boot of the agent, if that is still there.
    pub boot: Option<Boot>,
    /// The rest is about the agent that has the job.
    pub silent_for: Duration,
    /// How long its report has been the same.
    pub stalled_for: Duration,
    pub hindrance: Option<String>,
    pub report: Option<JobReport>,
    pub times_sent: u32,
    pub is_progress_due: bool,
    pub boot_timeout: Duration,
    pub agent_timeout: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    Wait(Next),
    Record(Option<Work>),
    /// The step is a call to the BMC, which ends in [`after_power`].
    Power(Power),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    Off,
    /// Some BMCs drop an override that is for one boot, so a second attempt asks for a lasting one.
    FromNetwork {
        is_persistent: bool,
    },
    FromDisk,
}

pub fn goal(hardware: &BareMetalHardware, instance: Option<&BareMetalInstance>) -> Option<Goal> {
    let has_image = |one: &BareMetalInstance| one.status.as_ref().is_some_and(|status| status.image.is_some());
    let (action, instance_uid) = match instance {
        Some(one) if one.is_deleted() => hardware.is_dirty().then_some((Action::Clean, None))?,
        Some(one) if one.phase() == Some(Phase::Provisioning) && has_image(one) => {
            (Action::Install, one.metadata.uid.clone())
        }
        _ if hardware.instance_ref().is_some() || !hardware.is_schedulable() => return None,
        _ if hardware.inventory().is_none() => hardware.spec.bmc.as_ref().map(|_| (Action::Inspect, None))?,
        _ => hardware.is_dirty().then_some((Action::Clean, None))?,
    };
    Some(Goal { action, instance_uid })
}

/// No two jobs of one machine have the same.
pub fn job_id(work: &Work) -> String {
    format!("{:?}-{}", work.action, work.since.0.as_microsecond())
}

pub fn next(work: Option<&Work>, seen: &Seen) -> Move {
    let serves = |work: &Work, goal: &Goal| {
        (work.action, &work.instance_uid) == (goal.action, &goal.instance_uid)
            && (work.step != Step::Done || work.action == Action::Install)
    };
    match (work, &seen.goal) {
        (Some(work), Some(goal)) if serves(work, goal) => advance(work, seen),
        (_, Some(goal)) => Move::Record(Some(Work {
            action: goal.action,
            instance_uid: goal.instance_uid.clone(),
            attempt: 1,
            step: first_step(seen),
            since: MicroTime(seen.now),
            bmc_failures: 0,
            agent: None,
            progress: None,
            fault: None,
        })),
        (Some(work), None) if (work.action, work.step) == (Action::Clean, Step::Stopping) => advance(work, seen),
        (Some(work), None) if !matches!(work.step, Step::Done | Step::Failed) => Move::Record(None),
        (_, None) => Move::Wait(Next::OnChange),
    }
}

fn first_step(seen: &Seen) -> Step {
    if seen.has_bmc { Step::SwitchingOff } else { Step::Booting }
}

fn advance(work: &Work, seen: &Seen) -> Move {
    let record = |work: Work| Move::Record(Some(work));
    let is_resting = work.step == Step::Resting
        || (work.bmc_failures > 0 && matches!(work.step, Step::SwitchingOff | Step::Stopping | Step::Restarting));
    // Its BMC may have been taken out of its spec meanwhile.
    let power = |power| if seen.has_bmc { Move::Power(power) } else { record(after_power(work, Ok(()), seen.now)) };
    match work.step {
        _ if is_resting && seen.waited < REST => Move::Wait(Next::After(REST - seen.waited)),
        Step::SwitchingOff | Step::Stopping => power(Power::Off),
        Step::Starting => power(Power::FromNetwork { is_persistent: work.attempt > 1 }),
        Step::Restarting => power(Power::FromDisk),
        Step::Booting => await_agent(work, seen),
        Step::Working => follow_agent(work, seen),
        Step::Resting => record(Work { attempt: work.attempt + 1, ..at(work, first_step(seen), seen.now) }),
        Step::Done | Step::Failed => Move::Wait(Next::OnChange),
    }
}

/// With a BMC, only an agent that has booted since the machine was seen off can be the machine's.
fn await_agent(work: &Work, seen: &Seen) -> Move {
    let boot = seen.boot.as_ref().filter(|boot| !seen.has_bmc || boot.booted_at >= work.since);
    match (boot, seen.boot_timeout.checked_sub(seen.waited)) {
        (Some(boot), _) if work.action != Action::Inspect => {
            Move::Record(Some(Work { agent: Some(boot.key_digest.clone()), ..at(work, Step::Working, seen.now) }))
        }
        _ if !seen.has_bmc => Move::Wait(Next::OnChange),
        (_, Some(left)) => Move::Wait(Next::After(left)),
        (_, None) => {
            let advice = "check that it boots from the network, and that its UUID is spec.systemUUID";
            fail(work, "BootTimeout", &format!("no agent called within {:?}; {advice}", seen.boot_timeout), seen)
        }
    }
}

fn follow_agent(work: &Work, seen: &Seen) -> Move {
    let report = seen.report.as_ref().filter(|report| report.id == job_id(work));
    let amount = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    let progress =
        report.map(|one| Progress { done_bytes: amount(one.done_bytes), total_bytes: amount(one.total_bytes) });
    match report.and_then(|report| report.outcome.as_ref()) {
        Some(Outcome::Done) => {
            let step = if seen.has_bmc { Step::Stopping } else { Step::Done };
            Move::Record(Some(Work { progress: None, fault: None, ..at(work, step, seen.now) }))
        }
        Some(Outcome::Failed { fault, message }) => fail(work, &format!("{fault:?}"), message, seen),
        None if seen.boot.as_ref().is_some_and(|boot| Some(&boot.key_digest) != work.agent.as_ref()) => {
            fail(work, "AgentReplaced", "the machine has restarted, or another has called in its name", seen)
        }
        None if seen.silent_for > seen.agent_timeout => {
            fail(work, "AgentLost", &format!("its agent has been silent for {:?}", seen.agent_timeout), seen)
        }
        None if let Some(cause) = seen.hindrance.as_ref().filter(|_| seen.waited > seen.agent_timeout) => {
            fail(work, "JobNotSent", cause, seen)
        }
        None if seen.stalled_for > seen.agent_timeout * STALL_FACTOR => {
            fail(work, "AgentStalled", &format!("no byte has moved for {:?}", seen.agent_timeout * STALL_FACTOR), seen)
        }
        None if seen.times_sent > MOST_ATTEMPTS => fail(work, "AgentRestarted", "its agent keeps losing the job", seen),
        None if seen.is_progress_due && progress.is_some() && progress != work.progress => {
            Move::Record(Some(Work { progress, ..work.clone() }))
        }
        None => Move::Wait(Next::After(PROGRESS_PERIOD.min(seen.agent_timeout))),
    }
}

pub fn after_power(work: &Work, outcome: Result<(), Fault>, now: Timestamp) -> Work {
    let Err(fault) = outcome else {
        return match work.step {
            Step::SwitchingOff => at(work, Step::Starting, now),
            // It keeps the time at which the machine was seen off.
            Step::Starting => Work { step: Step::Booting, bmc_failures: 0, ..work.clone() },
            Step::Stopping if work.action == Action::Install => at(work, Step::Restarting, now),
            _ => Work { bmc_failures: 0, fault: None, ..at(work, Step::Done, now) },
        };
    };
    let step = match work.step {
        _ if work.bmc_failures + 1 >= MOST_ATTEMPTS => Step::Failed,
        // It may have come on all the same.
        Step::Starting => Step::SwitchingOff,
        same => same,
    };
    Work { bmc_failures: work.bmc_failures + 1, fault: Some(fault), ..at(work, step, now) }
}

fn fail(work: &Work, reason: &str, message: &str, seen: &Seen) -> Move {
    let step = if work.attempt < MOST_ATTEMPTS { Step::Resting } else { Step::Failed };
    let fault = Fault { reason: reason.to_owned(), message: message[..message.floor_char_boundary(1024)].to_owned() };
    Move::Record(Some(Work { agent: None, progress: None, fault: Some(fault), ..at(work, step, seen.now) }))
}

fn at(work: &Work, step: Step, now: Timestamp) -> Work {
    Work { step, since: MicroTime(now), ..work.clone() }
}

/// What a record of this work means for the mark that the machine has.
pub fn is_dirty_after(was_dirty: bool, work: &Work) -> bool {
    match (work.action, work.step) {
        (Action::Install, Step::Working) => true,
        (Action::Clean, Step::Stopping | Step::Done) => false,
        _ => was_dirty,
    }
}

#[cfg(test)]
mod tests;
