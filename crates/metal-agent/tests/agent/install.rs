//! Images that install, judged by other programs.

use std::fs;
use std::sync::Arc;

use slipway_metal_agent::Progress;
use slipway_metal_protocol::{Disk, Fault};

use crate::bed::{Bed, MIB, OLD, assert_fails, install};
use crate::web::{Web, send};

pub const GPT: &str = "sgdisk -n 1:2048:+2M -t 1:ef00 -A 1:set:2 -n 14:0:+4M image";
const DISK_BYTES: u64 = 80 * MIB + 7 * 512;
const CONFIG_DRIVE: u64 = 15 * MIB;

/// With `image` served, and the disk `vda`.
pub fn bed_with(partition: &str) -> (Bed, Disk, Web) {
    let bed = Bed::new();
    bed.image(partition);
    let (disk, web) = (bed.disk("vda", "S1", DISK_BYTES), Web::files(bed.path(""), true));
    (bed, disk, web)
}

/// All but the tables.
#[track_caller]
fn assert_holds_image(bed: &Bed, case: &str) {
    let length = fs::metadata(bed.path("image")).unwrap().len();
    for (start, end) in [(0, 446), (32 << 10, length - 4096)] {
        assert!(bed.read("image", start, end - start) == bed.read("dev/vda", start, end - start), "{case}");
    }
}

#[track_caller]
fn assert_has_config_drive(bed: &Bed, offset: u64) {
    let found = bed.sh(&format!("blkid -p -O {offset} -S {} dev/vda", 64 * MIB));
    assert!(found.contains(r#" LABEL="config-2""#) && found.contains(r#"TYPE="vfat""#), "{found}");
    let file = |name: &str| bed.sh(&format!("mtype -i dev/vda@@{offset} ::openstack/latest/{name}"));
    assert_eq!(file("user_data"), "#cloud-config\n".repeat(1000));
    assert_eq!(file("meta_data.json"), r#"{"uuid": "é"}"#);
}

#[track_caller]
fn assert_passes_fsck(bed: &Bed) {
    let verdict = bed.sh("dd if=dev/vda of=volume bs=1M skip=15 count=4; truncate -s 64M volume; fsck.vfat -n volume");
    assert_eq!(verdict.lines().count(), 2, "{verdict}");
}

/// Packs `image` into `packed` in each way, and installs that over old data.
fn assert_all_install(scripts: &[&str]) {
    let (bed, disk, web) = bed_with(GPT);
    for script in scripts {
        bed.sh(&format!("rm -f packed; {script}"));
        bed.sh("head -c 9M /dev/zero | tr '\\0' x | dd of=dev/vda conv=notrunc bs=1M");
        let checksum = format!("sha256:{}", &bed.sh("sha256sum packed")[..64]);
        bed.perform(&install(&disk, &web.at("packed"), Some(&checksum))).expect(script);
        assert_holds_image(&bed, script);
        assert_has_config_drive(&bed, CONFIG_DRIVE);
    }
}

#[test]
fn a_gpt_is_stretched_over_the_disk_and_gains_a_config_drive() {
    needs_programs!();
    let (bed, disk, web) = bed_with(GPT);
    // An earlier file system where the config drive goes.
    bed.sh(&format!("mke2fs -qF -E offset={CONFIG_DRIVE},nodiscard dev/vda 32M"));
    let progress = Arc::<Progress>::default();
    let checksum = format!("sha512:{}", bed.sh("sha512sum image")[..128].to_uppercase());
    bed.machine.perform(&install(&disk, &web.at("image"), Some(&checksum)), &progress).unwrap();

    assert_eq!((progress.done_bytes(), progress.total_bytes()), (8 * MIB + 8192, 8 * MIB + 8192));
    assert_holds_image(&bed, "raw");
    assert_has_config_drive(&bed, CONFIG_DRIVE);
    assert_passes_fsck(&bed);
    let verdict = bed.sh("sgdisk -v dev/vda 2>&1");
    assert!(verdict.trim_start().starts_with("No problems found"), "{verdict}");
    let table = |file: &str| bed.sh(&format!("sfdisk -d {file} 2>&1 | grep -v last-lba | sed 's|{file}||'"));
    let added = table("dev/vda").strip_prefix(&table("image")).unwrap().replace(' ', "");
    assert!(added.starts_with("15:start=30720,size=131072,type=0FC63DAF-8483-4772-8E79-3D69D8477DE4"), "{added}");
    assert!(bed.is_all(0, "dev/vda", 8 * MIB + 8192 - 512, 512), "the old backup header is still there");
    assert!(bed.is_all(OLD, "dev/vda", 9 * MIB, 6 * MIB) && bed.is_all(OLD, "dev/vda", 60 * MIB, 10 * MIB));
}

#[test]
fn a_hybrid_mbr_and_moved_entries_are_kept() {
    needs_programs!();
    let (bed, disk, web) = bed_with("sgdisk -j 64 -n 1:2048:+2M -n 128:0:+2M image; sgdisk -h 1 image");
    bed.perform(&install(&disk, &web.at("image"), None)).unwrap();
    assert_eq!(bed.read("dev/vda", 0, 512), bed.read("image", 0, 512));
    let table = bed.sh("sgdisk -v -p -i 2 dev/vda 2>&1");
    assert!(["No problems found", "begins at sector 64", "'config-2'"].iter().all(|it| table.contains(it)), "{table}");
}

#[test]
fn an_mbr_gains_a_config_drive_within_its_reach() {
    needs_programs!();
    for (disk_bytes, offset) in [(DISK_BYTES, CONFIG_DRIVE), (3 << 40, (2 << 40) - 65 * MIB)] {
        let bed = Bed::new();
        bed.image("printf '2048,2M,83,*\\n,4M,5\\n8192,1M\\n' | sfdisk image");
        let (disk, web) = (bed.disk("vda", "S1", disk_bytes), Web::files(bed.path(""), true));
        bed.perform(&install(&disk, &web.at("image"), None)).unwrap();
        assert_holds_image(&bed, "MBR");
        assert_has_config_drive(&bed, offset);
        let table = bed.sh("sfdisk -V dev/vda; sfdisk -d dev/vda").replace(' ', "");
        let added = format!("vda3:start={},size=131072,type=83", offset / 512);
        assert!(["Noerrors", "bootable", "vda5:", &added].iter().all(|it| table.contains(it)), "{table}");
    }
}

#[test]
fn large_sectors_need_an_image_that_is_made_for_them() {
    needs_programs!();
    let bed = Bed::new();
    let (disk, web) = (bed.disk("vda", "S1", 80 * MIB), Web::files(bed.path(""), true));
    let task = install(&disk, &web.at("image"), None);
    let made_for_large = "printf 'g\\nn\\n\\n\\n+5M\\nw\\n' | fdisk -b 4096 image";
    bed.image(made_for_large);
    assert_fails(bed.perform(&task), Fault::BadImage, "for sectors of 4096 bytes, and vda has 512");

    bed.put("sys/block/vda/queue/logical_block_size", "4096");
    for partition in [made_for_large, "printf 'o\\nn\\n\\n\\n\\n+5M\\nw\\n' | fdisk -b 4096 image"] {
        bed.image(partition);
        bed.perform(&task).unwrap();
        assert_holds_image(&bed, partition);
        assert_has_config_drive(&bed, CONFIG_DRIVE);
        assert_passes_fsck(&bed);
        let table = bed.sh("printf 'v\\np\\nq\\n' | fdisk -b 4096 dev/vda 2>&1");
        assert!(table.contains("No errors") && table.contains(" 3840 20223 ") && !table.contains("corrupt"), "{table}");
    }
    bed.image(GPT);
    assert_fails(bed.perform(&task), Fault::BadImage, "for sectors of 512 bytes, and vda has 4096");
    bed.image("echo 2048,5M | sfdisk image");
    assert_fails(bed.perform(&task), Fault::BadImage, "not made for sectors of 4096");
}

#[test]
fn compressed_images_are_known_by_their_first_bytes() {
    needs_programs!();
    assert_all_install(&[
        "(head -c 100 image | gzip; tail -c +101 image | gzip) >packed",
        "(head -c 3M image | xz -0; tail -c +3145729 image | xz -0) >packed",
        "zstd --long=27 <image >packed",
        "(printf '\\120\\052\\115\\030\\0\\0\\0\\0'; zstd <image) >packed",
        "(head -c 3M image | bzip2; tail -c +3145729 image | bzip2) >packed",
    ]);
}

#[test]
fn a_tar_holds_the_disk_in_its_first_file() {
    needs_programs!();
    assert_all_install(&[
        "mkdir empty; echo x >other; tar --format=pax -cf packed empty image other",
        "cp --sparse=always image disk.raw; tar --format=oldgnu -Sczf packed disk.raw",
    ]);
}

#[test]
fn qcow2_is_read_in_every_common_form() {
    needs_programs!();
    assert_all_install(&[
        "qemu-img convert -O qcow2 -o compat=0.10 image packed",
        "qemu-img convert -O qcow2 -o cluster_size=512 image packed",
        "qemu-img convert -O qcow2 -o cluster_size=2M -c image packed",
        "qemu-img convert -O qcow2 -o preallocation=metadata image packed",
        "qemu-img convert -O qcow2 -c image packed",
        "qemu-img convert -O qcow2 -c -o compression_type=zstd,cluster_size=4096 image packed",
        "qemu-img convert -O qcow2 -o cluster_size=4096 image q; xz -0 <q >packed",
        "qemu-img convert -O qcow2 -c image q; tar -czf packed q",
        // Clusters out of order, zero clusters that still point at data, and a snapshot of other data.
        "qemu-img convert -O qcow2 -o cluster_size=4096 image packed
         qemu-io packed -c 'write -P 7 7M 64k' -c 'write -P 8 3M 64k'; qemu-img snapshot -c old packed
         qemu-io packed -c 'write -P 9 7M 8k' -c 'write -P 1 2M 64k' -c 'write -z 2M 8k' -c 'write -P 2 512k 4k'
         qemu-img convert packed image",
    ]);
}

#[test]
fn qcow2_is_downloaded_once_where_the_server_has_ranges() {
    needs_programs!();
    for (has_ranges, whole_files) in [(true, 2), (false, 4)] {
        let (bed, disk, _) = bed_with(GPT);
        bed.sh("qemu-img convert -O qcow2 -o cluster_size=4096 image packed");
        let web = Web::files(bed.path(""), has_ranges);
        let target = web.at("packed");
        let mirror = Web::new(None, move |_, out| send(out, &format!("302 Found\r\nlocation: {target}"), b""));
        bed.perform(&install(&disk, &mirror.at("latest"), None)).unwrap();
        assert_holds_image(&bed, "qcow2");
        // The first is dropped after the header.
        assert_eq!(web.requests().iter().filter(|it| !it.headers.contains_key("range")).count(), whole_files);
    }
}

#[test]
fn https_needs_a_known_authority_and_stays_https() {
    needs_programs!();
    let (bed, disk, plain) = bed_with(GPT);
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (image, insecure) = (fs::read(bed.path("image")).unwrap(), plain.at("image?secret"));
    let web = Web::new(Some(&certificate), move |request, out| match &*request.path {
        "/image" => send(out, "200 OK", &image),
        _ => send(out, &format!("302 Found\r\nlocation: {insecure}"), b""),
    });
    let task = install(&disk, &web.at("image").replace("//", "//user:secret@"), None);
    assert_fails(bed.perform(&task), Fault::DownloadFailed, "certificate");

    bed.put("etc/ssl/certs/ca-certificates.crt", certificate.cert.pem());
    bed.perform(&task).unwrap();
    assert_holds_image(&bed, "HTTPS");
    assert_eq!(web.requests()[0].headers["authorization"], "Basic dXNlcjpzZWNyZXQ=");
    assert_fails(bed.perform(&install(&disk, &web.at("other"), None)), Fault::DownloadFailed, "HTTPS to HTTP");
}

#[test]
fn the_disk_is_found_under_another_name() {
    needs_programs!();
    let (bed, disk, web) = bed_with(GPT);
    bed.disk("vdb", "S2", 8 * MIB);
    bed.perform(&install(&Disk { name: "vdb".into(), ..disk }, &web.at("image"), None)).unwrap();
    assert_holds_image(&bed, "renamed");
    assert!(bed.is_all(OLD, "dev/vdb", 0, 8 * MIB));
}
