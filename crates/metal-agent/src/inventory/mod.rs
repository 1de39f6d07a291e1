//! What the machine has, as sysfs and procfs tell it.

mod disks;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use slipway_metal_protocol::{Inventory, Nic, Skipped};

use crate::Machine;
pub use disks::{Attached, find};

/// Loading a driver waits for its scan of the bus, so this only has to cover stragglers.
const QUIET: Duration = Duration::from_millis(200);
const QUIET_WITHOUT_DISKS: Duration = Duration::from_secs(3);
const LONGEST_SETTLING: Duration = Duration::from_secs(30);

impl Machine {
    pub fn inventory(&self) -> Inventory {
        let cpus = text(self.root.join("proc/cpuinfo"));
        let memory = text(self.root.join("proc/meminfo"));
        let kibibytes = values(&memory, "MemTotal").find_map(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
        let mut inventory = Inventory {
            cpu_model: values(&cpus, "model name").next().unwrap_or_default().to_owned(),
            architecture: match std::env::consts::ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            }
            .to_owned(),
            cpus: values(&cpus, "processor").count() as u32,
            memory_bytes: kibibytes.unwrap_or(0) * 1024,
            nics: entries(self.root.join("sys/class/net")).iter().filter_map(|path| nic(path)).collect(),
            is_uefi: self.root.join("sys/firmware/efi").exists(),
            ..Inventory::default()
        };
        for Attached { disk, objection, .. } in self.attached_disks() {
            match objection {
                None => inventory.disks.push(disk),
                Some(reason) => inventory.skipped_disks.push(Skipped { name: disk.name, reason: reason.to_owned() }),
            }
        }
        inventory
    }

    pub(crate) fn uuid(&self) -> String {
        let uuid = text(self.root.join("sys/class/dmi/id/product_uuid"));
        if uuid.is_empty() { "00000000-0000-0000-0000-000000000000".to_owned() } else { uuid }
    }

    /// Returns when no NVMe controller is still starting and the disks have stayed the same for a moment.
    pub(crate) fn let_disks_settle(&self) {
        let started = Instant::now();
        let (mut known, mut changed) = (Vec::new(), started);
        while started.elapsed() < LONGEST_SETTLING {
            let disks: Vec<_> = self.attached_disks().into_iter().map(|attached| attached.disk).collect();
            let is_starting = |path: &PathBuf| matches!(&*text(path.join("state")), "new" | "connecting" | "resetting");
            if disks != known || entries(self.root.join("sys/class/nvme")).iter().any(is_starting) {
                (known, changed) = (disks, Instant::now());
            } else if changed.elapsed() >= if known.is_empty() { QUIET_WITHOUT_DISKS } else { QUIET } {
                return;
            }
            std::thread::sleep(QUIET / 4);
        }
    }
}

fn nic(path: &Path) -> Option<Nic> {
    let is_ethernet = number(path.join("type")) == 1 && !path.join("wireless").exists();
    let is_physical = path.join("device").exists() && !path.join("device/physfn").exists();
    // A bond lends its members its own address. One that the driver made up is another after the next boot.
    let mac = match text(path.join("bonding_slave/perm_hwaddr")) {
        own if !own.is_empty() => own,
        _ if number(path.join("addr_assign_type")) == 1 => return None,
        _ => text(path.join("address")),
    };
    // Drivers say "unknown" as -1, in any width.
    let megabits = text(path.join("speed")).parse().ok().filter(|speed| ![u16::MAX.into(), u32::MAX].contains(speed));
    (is_ethernet && is_physical && mac.len() == 17 && mac != "00:00:00:00:00:00").then(|| Nic {
        name: name(path),
        mac: mac.to_lowercase(),
        megabits: megabits.unwrap_or(0),
    })
}

/// Of the lines that read `key: value`.
fn values<'a>(lines: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    lines.lines().filter_map(|line| line.split_once(':')).filter(move |it| it.0.trim() == key).map(|it| it.1.trim())
}

/// Empty if it cannot be read, since drivers leave out what they do not know.
fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned()
}

fn number(path: impl AsRef<Path>) -> u64 {
    text(path).parse().unwrap_or(0)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}
