//! Wipes the listed disks, all at once.

use std::ops::Range;
use std::thread;

use slipway_metal_protocol::{Disk, WipeLevel};

use crate::device::{Device, SIGNATURE_SPAN, ZEROING_STEP, is_zero, steps};
use crate::failure::Result;
use crate::inventory::{Attached, find};
use crate::{Failure, MIB, Machine, Progress, partitions};

const DISCARD_STEP: u64 = 1024 * MIB;
const SAMPLES: u64 = 256;
const SAMPLE_BYTES: u64 = 64 << 10;

impl Machine {
    pub(crate) fn wipe(&self, listed: &[Disk], level: WipeLevel, progress: &Progress) -> Result<()> {
        let attached = self.attached_disks();
        let (mut found, mut failures) = (Vec::<&Attached>::new(), Vec::new());
        for wanted in listed {
            match find(&attached, wanted) {
                Ok(one) if found.iter().any(|other| other.disk == one.disk) => {
                    failures.push(failure!(DiskNotFound, "two listed disks match only {}", one.disk.name));
                }
                Ok(one) => found.push(one),
                Err(failure) => failures.push(failure),
            }
        }
        progress.expect(Some(found.iter().map(|one| one.disk.bytes).sum()));
        thread::scope(|scope| {
            let wipes: Vec<_> = found.iter().map(|one| scope.spawn(|| wipe_one(one, level, progress))).collect();
            let results =
                wipes.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            failures.extend(results.filter_map(Result::err));
        });
        for Attached { disk, objection, .. } in &attached {
            if objection.is_none() && !listed.iter().any(|wanted| wanted.matches(disk)) {
                let Disk { name, serial, .. } = disk;
                failures.push(failure!(UnknownDisk, "{name} (serial {serial:?}) is not listed, and was left alone"));
            }
        }
        summarise(&failures)
    }
}

/// The first fault stands for all, so `UnknownDisk` means that every listed disk is wiped.
fn summarise(failures: &[Failure]) -> Result<()> {
    let Some(fault) = failures.first().map(|first| first.fault) else { return Ok(()) };
    Err(Failure { fault, message: failures.iter().map(|it| &*it.message).collect::<Vec<_>>().join("; ") })
}

fn wipe_one(attached: &Attached, level: WipeLevel, progress: &Progress) -> Result<()> {
    let device = attached.open()?;
    log!("wiping {} ({level:?})", device.name);
    match level {
        WipeLevel::Quick => quick(attached, &device, progress),
        WipeLevel::Full => full(&device, progress),
    }
}

fn quick(attached: &Attached, device: &Device, progress: &Progress) -> Result<()> {
    // The kernel knows more kinds of table, but not one that was written since it looked.
    let mut partitions = [attached.partitions(), partitions::any_on(device)?].concat();
    partitions.sort_by_key(|range| (range.start, range.end));
    partitions.dedup();
    let zero_partitions = || partitions.iter().try_for_each(|range| zero_ends(device, range, progress));

    // The table goes last, so that a wipe that was cut short still finds the partitions.
    zero_partitions()?;
    let mut discarded = Ok(());
    if attached.disk.can_discard {
        discarded = in_steps(device, DISCARD_STEP, progress, |step| device.discard(step));
        // Discarded blocks may read as anything.
        zero_partitions()?;
    } else {
        progress.advance(device.bytes);
    }
    device.flush()?;
    zero_ends(device, &(0..device.bytes), progress)?;
    device.flush()?;
    discarded
}

fn zero_ends(device: &Device, range: &Range<u64>, progress: &Progress) -> Result<()> {
    let on_disk = |offset: u64| offset.min(device.bytes) / device.sector * device.sector;
    let (start, end) = (on_disk(range.start), on_disk(range.end));
    if start >= end {
        return Ok(());
    }
    progress.check()?;
    device.overwrite(start.max(end.saturating_sub(SIGNATURE_SPAN))..end)?;
    device.overwrite(start..end.min(start + SIGNATURE_SPAN))
}

fn full(device: &Device, progress: &Progress) -> Result<()> {
    in_steps(device, ZEROING_STEP, progress, |step| device.overwrite(step))?;
    device.flush()?;
    check_samples(device, progress)
}

/// Reads both ends, and a random place in each of many equal stretches.
fn check_samples(device: &Device, progress: &Progress) -> Result<()> {
    let random = steps(0..device.bytes, device.bytes.div_ceil(SAMPLES)).map(fastrand::u64);
    for offset in random.chain([0, device.bytes.saturating_sub(SAMPLE_BYTES)]) {
        progress.check()?;
        let is_wiped = is_zero(&device.read(offset, SAMPLE_BYTES)?);
        require!(is_wiped, DiskFailed, "{} still holds data near byte {offset} after it was zeroed", device.name);
    }
    Ok(())
}

fn in_steps(device: &Device, step: u64, progress: &Progress, act: impl Fn(Range<u64>) -> Result<()>) -> Result<()> {
    steps(0..device.bytes, step).try_for_each(|step| {
        progress.check()?;
        act(step.clone()).inspect(|()| progress.advance(step.end - step.start))
    })
}

#[cfg(test)]
mod tests {
    use slipway_metal_protocol::Fault;

    use super::*;

    #[test]
    fn samples_find_data_that_a_disk_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(64 * MIB).unwrap();
        let device = Device::open(file.path(), 512).unwrap();
        check_samples(&device, &Progress::default()).unwrap();
        device.write(40 * MIB, &vec![1; MIB as usize]).unwrap();
        assert_eq!(check_samples(&device, &Progress::default()).unwrap_err().fault, Fault::DiskFailed);
    }
}
