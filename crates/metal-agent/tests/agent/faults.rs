//! Installs that must fail, with the right fault and a disk that does not boot.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slipway_metal_agent::Progress;
use slipway_metal_protocol::Fault::{self, *};
use slipway_metal_protocol::{Disk, Task};

use crate::bed::{Bed, MIB, OLD, assert_fails, eventually, install};
use crate::install::{GPT, bed_with};
use crate::web::{Web, send, send_file, stall};

#[track_caller]
fn assert_unbootable(bed: &Bed, disk: &Disk) {
    assert!(bed.is_all(0, "dev/vda", 0, MIB) && bed.is_all(0, "dev/vda", disk.bytes - MIB, MIB));
    assert_eq!(fs::metadata(bed.path("dev/vda")).unwrap().len(), disk.bytes);
}

/// Each script makes `bad`, mostly from `image`.
fn assert_refused(fault: Fault, cases: &[(&str, &str)]) {
    let (bed, disk, web) = bed_with(GPT);
    let helpers = "rm -f bad
        poke() { printf $2 | dd of=bad bs=1 seek=$1 conv=notrunc; }
        qcow2() { qemu-img convert -O qcow2 \"$@\" image bad; }
        pack() { \"$@\" <bad >packed; mv packed bad; }
        labelled() { cp image bad; rm -f part; \"$@\"; dd if=part of=bad bs=1M seek=3 count=4 conv=notrunc; }";
    for (script, words) in cases {
        bed.sh(&format!("{helpers}\n{script}"));
        assert_fails(bed.perform(&install(&disk, &web.at("bad"), None)), fault, words);
        assert_unbootable(&bed, &disk);
    }
}

#[test]
fn what_is_no_usable_disk_is_a_bad_image() {
    needs_programs!();
    assert_refused(
        BadImage,
        &[
            ("echo '<html>Sign in</html>' >bad", "no partition table"),
            (": >bad", "no partition table"),
            ("mkfs.vfat -C bad 2048", "no partition table"),
            ("qemu-img convert -O vmdk image bad", "no partition table"),
            ("qemu-img create -f qcow2 bad 4M", "no partition table"),
            ("head -c 5M image >bad", "cut short"),
            ("head -c 5M image | zstd >bad", "cut short"),
            ("cp image bad; poke 560 x", "header is damaged"),
            ("cp image bad; poke 1100 x", "entries are damaged"),
            ("truncate -s 8M bad; printf ',1M\\n,1M\\n,1M\\n,1M\\n' | sfdisk bad", "four primary partitions"),
            ("truncate -s 8M bad; printf 'label: gpt\\ntable-length: 1\\n,1M\\n' | sfdisk bad", "GPT is full"),
        ],
    );
}

#[test]
fn a_config_drive_in_the_image_is_a_bad_image() {
    needs_programs!();
    assert_refused(
        BadImage,
        &[
            ("cp image bad; sgdisk -c 1:config-2 bad", "named config-2"),
            ("labelled mkfs.vfat -n CONFIG-2 -C part 4096", "labelled config-2"),
            ("labelled mkfs.vfat -F 32 -n config-2 -C part 40000; poke $((3145728 + 71)) x", "labelled config-2"),
            ("labelled mke2fs -L config-2 part 4M", "labelled config-2"),
            (
                "truncate -s 8M bad; printf ',,5\\n,1M\\n8192\\n' | sfdisk bad
                 mkfs.vfat -n config-2 --offset 8192 bad 2048",
                "labelled config-2",
            ),
        ],
    );
}

#[test]
fn damaged_packaging_is_a_bad_image() {
    needs_programs!();
    assert_refused(
        BadImage,
        &[
            ("gzip <image | head -c -4 >bad", "cannot be unpacked"),
            ("xz -0 <image | head -c -4 >bad", "cannot be unpacked"),
            ("zstd <image | head -c -2 >bad", "cannot be unpacked"),
            ("bzip2 <image | head -c -4 >bad", "cannot be unpacked"),
            ("tar -cz image >bad; poke $(($(wc -c <bad) - 8)) xxxx", "cannot be unpacked"),
            ("tar -c image | head -c 8M >bad", "cut short"),
            ("mkdir empty; tar -cf bad empty", "holds no file"),
            ("zstd --long=28 <image >bad", "memory"),
            ("xz --lzma2=preset=0,dict=192MiB <image >bad", "memory"),
        ],
    );
}

#[test]
fn qcow2_that_cannot_be_read_is_a_bad_image() {
    needs_programs!();
    assert_refused(
        BadImage,
        &[
            ("qemu-img create -f qcow2 -b image -F raw bad", "backing file"),
            ("qcow2 --object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s", "encrypted"),
            ("qcow2 -o data_file=data", "external data file"),
            ("qcow2 -o extended_l2=on", "extended L2"),
            ("qcow2; poke 79 '\\002'", "corrupt"),
            ("qcow2; poke 72 x", "unknown feature"),
            ("qemu-img convert -O qcow image bad", "version 1"),
            ("qcow2; truncate -s -64k bad", "cut short"),
            ("qcow2; truncate -s 200k bad", "cut short"),
            ("qcow2 -c; poke 327680 '\\377'", "damaged"),
        ],
    );
}

#[test]
fn an_image_that_is_too_large_is_refused_as_soon_as_that_is_known() {
    needs_programs!();
    assert_refused(
        ImageTooLarge,
        &[
            ("cp image bad; truncate -s $((15 * 1048576 + 1)) bad", "15728641 bytes, and vda has room for 15728640"),
            ("qcow2; qemu-img resize bad 1G", "1073741824 bytes"),
            ("truncate -s 40M bad; sgdisk -n 1:0:+30M bad; pack zstd", "32505856 bytes"),
            ("cp image bad; truncate -s 90M bad; pack zstd", "has room for"),
        ],
    );
    let (bed, disk, web) = bed_with(GPT);
    bed.sh("truncate -s 15M image");
    bed.perform(&install(&disk, &web.at("image"), None)).unwrap();
    let small = bed.disk("vdb", "S2", 8 * MIB);
    assert_fails(bed.perform(&install(&small, &web.at("image"), None)), ImageTooLarge, "too small");
}

#[test]
fn a_wrong_checksum_leaves_nothing_to_boot() {
    needs_programs!();
    let (bed, disk, web) = bed_with(GPT);
    bed.sh("gzip -k image; xz -0k image; zstd image; bzip2 -k image; tar -cf image.tar image");
    bed.sh("qemu-img convert -O qcow2 image image.qcow2");
    for file in ["image", "image.gz", "image.xz", "image.zst", "image.bz2", "image.tar", "image.qcow2"] {
        let task = install(&disk, &web.at(&format!("{file}?secret")), Some(&format!("sha256:{}", "0".repeat(64))));
        assert_fails(bed.perform(&task), ChecksumMismatch, &bed.sh(&format!("sha256sum {file}"))[..64]);
        assert_unbootable(&bed, &disk);
    }
}

#[test]
fn a_server_that_misbehaves_fails_the_download() {
    needs_programs!();
    let (mut bed, disk, _) = bed_with(GPT);
    bed.sh("gzip -k image; qemu-img convert -O qcow2 image one; cp one two; qemu-io two -c 'write 3M 4k'");
    let [image, gzip, one, two] = ["image", "image.gz", "one", "two"].map(|it| fs::read(bed.path(it)).unwrap());
    let web = Web::new(None, move |request, out| {
        let mut partly = |header: &str, body: &[u8]| {
            write!(out, "HTTP/1.1 200 OK\r\n{header}\r\n\r\n").and_then(|()| out.write_all(body))
        };
        match &*request.path {
            "/short" => partly(&format!("content-length: {}", image.len()), &image[..image.len() - 1]),
            "/short.gz" => partly(&format!("content-length: {}", gzip.len()), &gzip[..9000]),
            "/chunked" => partly("transfer-encoding: chunked", &[b"800000\r\n", &image[..8 << 20], b"\r\n"].concat()),
            "/stalled" => stall(out, &image[..2 << 20]),
            "/loop" => send(out, "302 Found\r\nlocation: /loop?secret", b""),
            "/astray" => send(out, "302 Found\r\nlocation: ht tp://secret secret", b""),
            "/partial" => send(out, "206 Partial Content", &image),
            "/noise" => out.write_all(b"SSH-2.0-secret\r\n\r\n"),
            "/changing" => {
                send_file(request, out, if request.headers.contains_key("range") { &one } else { &two }, true)
            }
            _ => send(out, "404 Not Found", b"secret"),
        }
    });
    let patient = bed.machine.longest_stall;
    for (path, words) in [
        ("missing", "/missing: the server answers 404"),
        ("short", "hung up"),
        ("short.gz", "hung up"),
        ("chunked", "hung up"),
        ("stalled", "silent"),
        ("loop", "too many redirects"),
        ("astray", "not valid"),
        ("partial", "206"),
        ("noise", "not valid HTTP"),
        ("changing", "changed"),
    ] {
        bed.machine.longest_stall = if path == "stalled" { Duration::from_millis(300) } else { patient };
        let url = web.at(&format!("{path}?token=secret")).replace("//", "//user:secret@");
        assert_fails(bed.perform(&install(&disk, &url, None)), DownloadFailed, words);
        assert_unbootable(&bed, &disk);
    }
}

#[test]
fn a_stalled_install_stops_at_once_and_was_never_bootable() {
    needs_programs!();
    let (bed, disk, _) = bed_with(GPT);
    let start = bed.read("image", 0, 3 * MIB);
    let web = Web::new(None, move |_, out| stall(out, &start));
    let progress = Arc::<Progress>::default();
    std::thread::scope(|scope| {
        let job = scope.spawn(|| bed.machine.perform(&install(&disk, &web.at("image"), None), &progress));
        eventually(|| progress.done_bytes() == 3 * MIB);
        assert_unbootable(&bed, &disk);
        let stopped = Instant::now();
        progress.stop();
        assert!(job.join().unwrap().is_err() && stopped.elapsed() < Duration::from_secs(5));
    });
    assert_unbootable(&bed, &disk);
}

#[test]
fn nothing_is_written_for_a_job_that_is_malformed_or_has_no_sure_disk() {
    let bed = Bed::new();
    let web = Web::files(bed.path(""), true);
    let url = web.at("image");
    let disk = bed.disk("vda", "S1", 70 * MIB);
    assert_fails(bed.perform(&install(&disk, "file:///secret", None)), DownloadFailed, "URL");
    assert_fails(bed.perform(&install(&disk, &url, Some("sha256:00"))), ChecksumMismatch, "neither");
    for paths in [&["../x"][..], &["/x"], &["a//b"], &["a\\b"], &[""], &["a", "A"], &["a", "a/b"]] {
        let config_drive = paths.iter().map(|&path| (path.to_owned(), "secret".to_owned())).collect();
        let task = Task::Install { disk: disk.clone(), url: url.clone(), checksum: None, config_drive };
        assert_fails(bed.perform(&task), BadImage, "config drive");
    }

    let attempt = |disk: &Disk| bed.perform(&install(disk, &url, None));
    assert_fails(attempt(&Disk { serial: "S9".into(), ..disk.clone() }), DiskNotFound, "no disk matches");
    bed.put("sys/block/vda/size", "999999");
    assert_fails(attempt(&disk), DiskNotFound, "changed");
    bed.put("sys/block/vda/ro", "1");
    assert_fails(attempt(&disk), DiskNotFound, "read-only");

    let (nameless, _twin) = (bed.disk("vdb", "", 2 * MIB), bed.disk("vdc", "", 2 * MIB));
    assert_fails(attempt(&nameless), DiskNotFound, "2 disks match");
    bed.put("sys/block/vdb/ro", "1");
    assert_fails(attempt(&nameless), DiskNotFound, "2 disks match");

    assert!(["dev/vda", "dev/vdb", "dev/vdc"].iter().all(|file| bed.is_all(OLD, file, 0, 2 * MIB)));
    assert!(web.requests().is_empty());
}
