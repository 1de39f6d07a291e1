//! What goes wrong around a real agent.

use std::os::unix::fs::{FileExt, MetadataExt};

use slipway_e2e::lan::HOST;
use slipway_e2e::tools::{run, tool};
use slipway_e2e::within;
use slipway_rack::{Device, Disk, Firmware};

use super::nodes::Watched;
use super::*;

const MARK: &[u8] = b"not to be overwritten";

/// A disk image with a partition table, full of noise. It does not boot.
fn noise(slipway: &Slipway, mebibytes: usize) -> Vec<u8> {
    let (file, mut bytes) = (slipway.path("noise"), vec![0; mebibytes << 20]);
    fastrand::Rng::with_seed(1).fill(&mut bytes[1 << 20..(mebibytes - 1) << 20]);
    std::fs::write(&file, bytes).unwrap();
    run(tool("sgdisk").arg("--new=1:2048:0").arg(&file));
    std::fs::read(file).unwrap()
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn an_image_larger_than_memory_reaches_the_right_disk_through_swapped_names_and_a_power_cut() {
    let mut slipway = host_or_skip!();
    let bed = Bed::start(&mut slipway, json!({"agentTimeout": "20s"}));
    let mut spec = spec(1, Firmware::Bios, Bmc::Ipmi(any_port()));
    let disk = |serial: &str, bytes, is_read_only| Disk { serial: serial.into(), bytes, is_read_only };
    spec.disks.extend([disk("LOCKED", 1 << 30, true), disk("EMPTY", 0, false), disk("DATA", 4 << 30, false)]);
    let watched = Watched(bed.server(spec));
    let server = &watched.0;
    File::options().write(true).open(server.disk(3)).unwrap().write_all_at(MARK, 0).unwrap();

    // It is off, and has never been seen.
    let mut accepted = hardware(1, bmc_of(server));
    (accepted["spec"]["rootDisk"], accepted["spec"]["imageDrive"]) = (Value::Null, json!("vda"));
    bed.apply(&accepted);
    let inventory =
        bed.wait_for("bmh server-1", "/status/hardware/storage/0/serial", "FIRST")["status"]["hardware"].take();
    let skipped = inventory["skippedStorage"].to_string();
    assert!(skipped.contains("read-only") && skipped.contains("empty"), "{inventory}");
    bed.wait_for("bmh server-1", "/status/poweredOn", false);

    server.swap_disks();
    let image = noise(&slipway, 700);
    bed.apply(&instance("os", json!({"image": bed.add_image("noise.raw", &image), "userData": "#cloud-config\n#own"})));
    let written = || std::fs::metadata(server.disk(0)).unwrap().blocks() * 512;
    within(GUEST_PATIENCE, "the write has begun", || if written() > 50 << 20 { Ok(()) } else { Err(written()) });
    server.cut_power();
    let mut start = vec![0; image.len()];
    File::open(server.disk(0)).unwrap().read_exact(&mut start).unwrap();
    assert!(start[..1 << 20].iter().all(|byte| *byte == 0), "half an image could boot");
    wait_for_condition(&bed, "bmi os", IMAGED, "False", "AgentLost");
    bed.wait_for("bmi os", "/status/phase", "Running");

    File::open(server.disk(0)).unwrap().read_exact(&mut start).unwrap();
    assert!(start[1 << 20..699 << 20] == image[1 << 20..699 << 20]);
    assert!(server.console().contains("to vdd"), "the disks' names did not swap");
    assert_eq!(std::fs::metadata(server.disk(3)).unwrap().blocks(), 8, "the other disk was written");

    // Someone boots it from the network.
    let (before, printed) = (std::fs::metadata(server.disk(0)).unwrap().modified().unwrap(), server.console().len());
    server.cut_power();
    server.press_power_on(Device::Network);
    let fell_through = |console: &String| {
        console[printed..].rsplit_once("/ipxe/boot").is_some_and(|(_, rest)| rest.contains("Booting from Hard Disk"))
    };
    until("it goes on to its disk", || server.console(), fell_through);
    assert!(!server.console()[printed..].contains("vmlinuz"));
    assert_eq!(std::fs::metadata(server.disk(0)).unwrap().modified().unwrap(), before);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn without_a_bmc_bad_images_fail_after_three_attempts_and_a_good_one_needs_no_new_boot() {
    let mut slipway = host_or_skip!();
    let bed = Bed::start(&mut slipway, json!({}));
    let mut spec = spec(1, Firmware::Bios, Bmc::None);
    spec.disks[0].bytes = 128 << 20;
    let watched = Watched(bed.server(spec));
    let server = &watched.0;
    bed.apply(&hardware(1, json!({"wipe": "Quick"})));
    server.press_power_on(Device::Network);

    let (good, other) =
        (bed.add_image("good.raw", &noise(&slipway, 8)), bed.add_image("large.raw", &noise(&slipway, 100)));
    let missing = json!({"url": format!("http://{HOST}:{HTTP_PORT}/images/none"), "checksum": good["checksum"]});
    let altered = json!({"name": "good.raw", "checksum": other["checksum"]});
    for (image, cause) in [(altered, "ChecksumMismatch"), (missing, "404"), (other, "ImageTooLarge")] {
        bed.apply(&instance("os", json!({"image": image})));
        let failed = wait_for_condition(&bed, "bmi os", IMAGED, "Error", cause);
        assert!(text(&condition(&failed, IMAGED)["message"]).ends_with("(attempt 3 of 3)"), "{failed}");
        bed.management.run("delete bmi os");
    }
    bed.apply(&instance("os", json!({"image": good})));
    bed.wait_for("bmi os", "/status/phase", "Running");
    until("it restarts by itself", || server.console(), |console| console.contains("rebooting"));
    assert_eq!(server.power_ons().len(), 1);
    assert!(run(tool("sgdisk").arg("--verify").arg(server.disk(0))).contains("No problems found"));
}
