//! What is being done to a machine, and how far that has come.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How often an action, or a call to a BMC within it, is tried.
pub const MOST_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    /// Inspect takes its inventory, Install writes an instance's image, and Clean wipes its disks.
    pub action: Action,
    /// Of the BareMetalInstance that is installed.
    #[serde(rename = "instanceUID", skip_serializing_if = "Option::is_none")]
    pub instance_uid: Option<String>,
    /// From 1.
    pub attempt: u32,
    pub step: Step,
    /// When the step began, or its BMC last failed.
    pub since: MicroTime,
    /// How often the BMC has failed in this step.
    #[serde(default)]
    pub bmc_failures: u32,
    /// The digest of the key of the one agent that has the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// As the agent last reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// The latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Inspect,
    Install,
    Clean,
}

/// In this order, up to Done. A machine without a BMC has only Booting and Working. Resting is between two attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    SwitchingOff,
    Starting,
    Booting,
    Working,
    Stopping,
    Restarting,
    Done,
    Resting,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// How many bytes the agent has got through so far.
    pub done_bytes: i64,
    /// Zero while it is not known.
    pub total_bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// The cause in one word, such as `BootTimeout` or `ChecksumMismatch`.
    pub reason: String,
    /// The cause, for people to read.
    pub message: String,
}

impl Work {
    /// Whether the disk has its image, so that the machine should boot from there.
    pub fn has_installed(&self) -> bool {
        self.action == Action::Install && matches!(self.step, Step::Stopping | Step::Restarting | Step::Done)
    }
}
