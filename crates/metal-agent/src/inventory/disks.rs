//! Which block devices are disks, and which of them a job means.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use slipway_metal_protocol::Disk;

use super::{entries, name, number, text};
use crate::Machine;
use crate::device::Device;
use crate::failure::Result;

/// The unit of sysfs, whatever the disk's own.
const SYSFS_SECTOR: u64 = 512;

pub struct Attached {
    pub disk: Disk,
    /// Why it is not to be written.
    pub objection: Option<&'static str>,
    sysfs: PathBuf,
    node: PathBuf,
}

impl Machine {
    pub(crate) fn attached_disks(&self) -> Vec<Attached> {
        let attached = |sysfs: PathBuf| Attached {
            disk: describe(&sysfs),
            objection: objection(&self.root, &sysfs),
            node: self.root.join("dev").join(name(&sysfs).replace('!', "/")),
            sysfs,
        };
        entries(self.root.join("sys/block")).into_iter().filter(|path| is_disk(path)).map(attached).collect()
    }
}

/// Skipped disks count too: the twin of a disk that has become read-only must not be taken for it.
pub fn find<'a>(attached: &'a [Attached], wanted: &Disk) -> Result<&'a Attached> {
    let matching: Vec<_> = attached.iter().filter(|found| wanted.matches(&found.disk)).collect();
    let Disk { name, serial, wwn, .. } = wanted;
    let wanted = format!("{name} (serial {serial:?}, WWN {wwn:?})");
    match matching[..] {
        [] => Err(failure!(DiskNotFound, "no disk matches {wanted}")),
        [Attached { objection: Some(reason), .. }] => Err(failure!(DiskNotFound, "{wanted} is skipped: {reason}")),
        [found] => Ok(found),
        _ => Err(failure!(DiskNotFound, "{} disks match {wanted}", matching.len())),
    }
}

impl Attached {
    pub fn open(&self) -> Result<Device> {
        let device = Device::open(&self.node, number(self.sysfs.join("queue/logical_block_size")).max(512))?;
        // A name can pass to another disk at any time, but not while it is open.
        let is_same = device.bytes == self.disk.bytes && describe(&self.sysfs) == self.disk;
        require!(is_same, DiskNotFound, "{} changed while it was being opened", self.disk.name);
        Ok(device)
    }

    /// As the kernel last read them, from a table of any kind.
    pub fn partitions(&self) -> Vec<Range<u64>> {
        let partitions = entries(&self.sysfs).into_iter().filter(|path| path.join("partition").exists());
        let bytes = |path: PathBuf| number(path).saturating_mul(SYSFS_SECTOR);
        let range = |start: u64, length: u64| start..start.saturating_add(length);
        partitions.map(|path| range(bytes(path.join("start")), bytes(path.join("size")))).collect()
    }
}

fn is_disk(path: &Path) -> bool {
    let name = name(path);
    let is_part_of_mmc = name.starts_with("mmcblk") && ["boot", "rpmb", "gp"].iter().any(|part| name.contains(part));
    // Loop, ram, zram, device-mapper and md have no device. The single paths to an NVMe namespace are hidden.
    path.join("device").exists()
        && number(path.join("hidden")) == 0
        && !is_part_of_mmc
        && !["sr", "fd", "mtdblock"].iter().any(|kind| name.starts_with(kind))
}

fn describe(path: &Path) -> Disk {
    let first = |files: &[&str]| {
        let mut texts = files.iter().map(|file| {
            let bytes = fs::read(path.join(file)).unwrap_or_default();
            // SCSI's page of the serial number starts with a header.
            printable(bytes.get(if file.ends_with("vpd_pg80") { 4 } else { 0 }..).unwrap_or_default())
        });
        texts.find(|text| !text.is_empty()).unwrap_or_default()
    };
    Disk {
        name: name(path),
        bytes: number(path.join("size")).saturating_mul(SYSFS_SECTOR),
        is_rotational: number(path.join("queue/rotational")) == 1,
        can_discard: number(path.join("queue/discard_max_bytes")) > 0,
        serial: first(&["serial", "device/serial", "device/vpd_pg80"]),
        wwn: first(&["wwid", "device/wwid"]),
        model: first(&["device/model", "device/name"]),
    }
}

/// Firmware pads its strings with spaces or zeros, on either side and in the middle.
fn printable(bytes: &[u8]) -> String {
    let words = bytes.split(|byte| !byte.is_ascii_graphic()).filter(|word| !word.is_empty());
    words.map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ")
}

fn objection(root: &Path, path: &Path) -> Option<&'static str> {
    let real = |path: &Path| path.canonicalize().unwrap_or_default();
    let place = real(path);
    let place = place.strip_prefix(real(root)).unwrap_or(&place);
    let is_behind = |bus: &str| place.iter().any(|step| step.to_string_lossy().starts_with(bus));
    // The device of an NVMe namespace is its controller or, with multipath, a subsystem that links to them.
    let device = path.join("device");
    let mut controllers =
        entries(&device).into_iter().filter(|it| name(it).starts_with("nvme")).chain([device.clone()]);
    let is_over_fabrics = controllers.any(|it| matches!(&*text(it.join("transport")), "tcp" | "rdma" | "fc" | "loop"));
    let objections = [
        (is_behind("usb"), "it is attached by USB"),
        (is_behind("session") || is_behind("rport-") || is_over_fabrics, "it is attached over a network"),
        (number(path.join("removable")) == 1 || text(device.join("type")) == "SD", "it is removable"),
        (number(path.join("size")) == 0, "it is empty"),
        (number(path.join("ro")) == 1, "it is read-only"),
        (text(path.join("queue/zoned")) == "host-managed", "it can only be written in zones"),
    ];
    objections.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}
