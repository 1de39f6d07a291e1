//! What the agent and Slipway say to each other: JSON over TLS, always at the agent's call.
//!
//! The boot script gives a machine a ticket. The agent trades it, once, for a key of its own making, with which it
//! reports and is told what to do. A refusal is a [`Refusal`] with one of these statuses:
//!
//! - 401: this boot's ticket or key will never be good again, and only a new boot helps.
//! - any other: the same call may be tried again later.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Takes a [`Hello`], and answers 204.
pub const HELLO_PATH: &str = "/v1/hello";
/// Takes a [`Report`] with the key as a bearer token, and answers with an [`Order`].
pub const REPORT_PATH: &str = "/v1/report";
/// How long the answer is held back while there is nothing new to tell an agent that is not at work.
pub const LONGEST_HOLD: Duration = Duration::from_secs(20);
/// Between the reports of an agent that is at work.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// Of a request or an answer.
pub const MAX_BODY_BYTES: usize = 1 << 20;

/// The kernel arguments that the agent reads.
pub mod argument {
    /// `https://ADDRESS:PORT`.
    pub const SERVER: &str = "slipway.server";
    /// The SHA-256 of the server's certificate, in hex. No other is accepted.
    pub const CERTIFICATE: &str = "slipway.certificate";
    pub const TICKET: &str = "slipway.ticket";
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub ticket: String,
    /// 32 random bytes, in hex. It never leaves the agent's memory but for this server.
    pub key: String,
    /// As in `/sys/class/dmi/id/product_uuid`, or all zeros if the firmware has none.
    pub uuid: String,
    pub inventory: Inventory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub cpu_model: String,
    /// As Go spells it: `amd64`.
    pub architecture: String,
    /// Logical ones.
    pub cpus: u32,
    /// What Linux can use.
    pub memory_bytes: u64,
    /// Whole ones that are built in and can be written.
    pub disks: Vec<Disk>,
    pub skipped_disks: Vec<Skipped>,
    pub nics: Vec<Nic>,
    pub is_uefi: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    /// The kernel's, which may be another's after the next boot.
    pub name: String,
    pub bytes: u64,
    pub is_rotational: bool,
    pub can_discard: bool,
    /// Each of these three is empty where the disk has none.
    pub serial: String,
    pub wwn: String,
    pub model: String,
}

impl Disk {
    /// Whether `found` may be this disk, under whatever name. One with no serial and no WWN is known by its size and
    /// model alone. Only a disk that nothing else matches counts as found.
    pub fn matches(&self, found: &Self) -> bool {
        let agrees = |known: &str, found: &str| known.is_empty() || known == found;
        if self.serial.is_empty() && self.wwn.is_empty() {
            return (&*found.serial, &*found.wwn, found.bytes, &found.model) == ("", "", self.bytes, &self.model);
        }
        agrees(&self.serial, &found.serial) && agrees(&self.wwn, &found.wwn)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub name: String,
    /// Such as "it is read-only".
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    /// In lower case, with colons.
    pub mac: String,
    /// Zero where the link does not say.
    pub megabits: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub uuid: String,
    /// The last job that it was given, until an order ends that.
    pub job: Option<JobReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobReport {
    pub id: String,
    pub done_bytes: u64,
    /// Zero while it is not known.
    pub total_bytes: u64,
    /// `None` while it is at work.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// Everything has reached the disks.
    Done,
    Failed {
        fault: Fault,
        message: String,
    },
}

/// Their names are the reasons in status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// No disk matches, or more than one.
    DiskNotFound,
    /// A wipe has met a disk that its job does not list, and has left it alone.
    UnknownDisk,
    DownloadFailed,
    ChecksumMismatch,
    /// It is damaged, of a kind that cannot be read, or has no room for a config drive in its partition table.
    BadImage,
    ImageTooLarge,
    DiskFailed,
}

/// Every order but `Continue` first stops the job that is under way, and forgets it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "there is only ever one at a time")]
pub enum Order {
    /// Nothing changes.
    Continue,
    Idle,
    /// The same id may be sent twice, which then means `Continue`.
    Start(Job),
    Reboot,
    PowerOff,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub task: Task,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    Install {
        disk: Disk,
        url: String,
        /// Of the file as it is downloaded: `sha256:HEX` or `sha512:HEX`.
        checksum: Option<String>,
        /// The texts of the config drive, by paths such as `openstack/latest/user_data`. They are secrets.
        config_drive: BTreeMap<String, String>,
    },
    Wipe {
        disks: Vec<Disk>,
        level: WipeLevel,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WipeLevel {
    /// Both ends of each partition and of the disk are zeroed, and what can be discarded is.
    Quick,
    /// Every byte is zeroed, and samples are read back.
    Full,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub error: String,
}
