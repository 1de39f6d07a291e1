use std::sync::Arc;

use slipway_metal_agent::Progress;
use slipway_metal_protocol::WipeLevel::{self, Full, Quick};
use slipway_metal_protocol::{Disk, Fault, Task};

use crate::bed::{Bed, MIB, OLD, assert_fails};

fn wipe(disks: &[&Disk], level: WipeLevel) -> Task {
    Task::Wipe { disks: disks.iter().map(|&disk| disk.clone()).collect(), level }
}

#[test]
fn a_full_wipe_zeroes_every_byte_of_every_disk() {
    let bed = Bed::new();
    let (one, two) = (bed.disk("vda", "S1", 70 * MIB + 512), bed.disk("vdb", "S2", 4096));
    let progress = Arc::<Progress>::default();
    bed.machine.perform(&wipe(&[&one, &two], Full), &progress).unwrap();
    assert!(bed.is_all(0, "dev/vda", 0, one.bytes) && bed.is_all(0, "dev/vdb", 0, two.bytes));
    assert_eq!([progress.done_bytes(), progress.total_bytes()], [one.bytes + two.bytes; 2]);
}

#[test]
fn a_quick_wipe_zeroes_the_ends_of_partitions_from_any_source() {
    needs_programs!();
    let gpt = "sgdisk -n 1:20M:+30M dev/vda";
    let sysfs =
        "mkdir sys/block/vda/vda1; cd sys/block/vda/vda1; echo 1 >partition; echo 40960 >start; echo 61440 >size";
    for script in [
        gpt,
        &format!("{gpt}; dd if=/dev/zero of=dev/vda bs=1M count=1 conv=notrunc"),
        "printf '2048,,5\\n,8M\\n40960,30M\\n' | sfdisk dev/vda",
        sysfs,
    ] {
        let bed = Bed::new();
        let disk = bed.disk("vda", "S1", 70 * MIB);
        // A plain file refuses to discard, as some disks do that claim to.
        bed.put("sys/block/vda/queue/discard_max_bytes", "4096");
        bed.sh(script);
        let progress = Arc::<Progress>::default();
        bed.machine.perform(&wipe(&[&disk], Quick), &progress).unwrap();
        assert!([0, 20, 45, 65].iter().all(|start| bed.is_all(0, "dev/vda", start * MIB, 5 * MIB)), "{script}");
        assert!(bed.is_all(OLD, "dev/vda", 25 * MIB, 20 * MIB), "{script}");
        assert_eq!(progress.done_bytes(), disk.bytes);
    }
}

#[test]
fn all_that_can_be_wiped_is_and_nothing_else() {
    for level in [Quick, Full] {
        for (script, fault, words) in [
            ("rm sys/block/vda", Fault::DiskNotFound, "no disk matches vda"),
            ("echo 1 >sys/block/vda/ro", Fault::DiskNotFound, "read-only"),
            ("rm dev/vda", Fault::DiskFailed, "cannot open vda"),
            (":", Fault::UnknownDisk, "vdc (serial \"S3\") is not listed"),
        ] {
            let bed = Bed::new();
            let [one, two, _] = [("vda", "S1"), ("vdb", "S2"), ("vdc", "S3")].map(|it| bed.disk(it.0, it.1, MIB));
            bed.sh(script);
            assert_fails(bed.perform(&wipe(&[&one, &two], level)), fault, words);
            assert!(bed.is_all(0, "dev/vdb", 0, MIB) && bed.is_all(OLD, "dev/vdc", 0, MIB));
        }
    }
}

#[test]
fn one_disk_does_not_pass_for_two() {
    let bed = Bed::new();
    let (one, two) = (bed.disk("vda", "", MIB), bed.disk("vdb", "", MIB));
    bed.sh("rm sys/block/vdb");
    assert_fails(bed.perform(&wipe(&[&one, &two], Full)), Fault::DiskNotFound, "two listed disks");
}

#[test]
fn a_stopped_wipe_goes_no_further() {
    let bed = Bed::new();
    let disk = bed.disk("vda", "S1", MIB);
    let progress = Arc::<Progress>::default();
    progress.stop();
    for level in [Quick, Full] {
        assert!(bed.machine.perform(&wipe(&[&disk], level), &progress).is_err());
        assert!(bed.is_all(OLD, "dev/vda", 0, MIB));
    }
}
