//! The agent against `wget | dd`, taking turns in one guest of 512 MiB. Both download from Slipway.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use slipway_api::metal::node_image_name;
use slipway_api::names::DEFAULT_VERSION;
use slipway_e2e::lan::HOST;
use slipway_e2e::metal::*;
use slipway_e2e::tools::{run as output_of, tool};
use slipway_e2e::{Slipway, within};
use slipway_rack::{Bmc, Device, Firmware};

use crate::measure::{median, report, spread};

const ROUNDS: usize = 3;

pub fn run(mut slipway: Slipway) {
    let bed = Bed::start(&mut slipway, json!({}));
    let (packed, raw) = (bed.dir.join("images").join(node_image_name(DEFAULT_VERSION)), slipway.path("node.raw"));
    output_of(tool("qemu-img").args(["convert", "-O", "raw"]).arg(packed).arg(&raw));
    let bytes = fs::read(&raw).unwrap();
    let image = bed.add_image("node.raw", &bytes);
    let sha512 = output_of(tool("sha512sum").arg(raw));

    let url = format!("http://{HOST}:{HTTP_PORT}/images/node.raw");
    let dd = "dd of=/dev/vda bs=1M iflag=fullblock conv=fsync";
    let ways = [
        ("wget | dd", format!("wget -qO- {url} | {dd}")),
        ("the agent without a checksum", format!("/agent write {url} FIRST")),
        ("the agent with SHA-256", format!("/agent write {url} FIRST {}", image["checksum"].as_str().unwrap())),
        ("the agent with SHA-512", format!("/agent write {url} FIRST sha512:{}", &sha512[..128])),
    ];
    let timed = ways.iter().enumerate().map(|(way, (_, command))| {
        format!(
            "read -r began _ </proc/uptime\n{{ {command}; }} >/dev/null 2>&1 || echo failed: {way}\n\
             read -r ended _ </proc/uptime\necho took: {way} $began $ended\n"
        )
    });
    let script = format!("#!/bin/sh\n{}echo finished\nsleep 9999\n", String::from_iter(timed).repeat(ROUNDS));
    replace_agent(&slipway, &bed, &script);

    let server = bed.server(spec(1, Firmware::Bios, Bmc::None));
    server.press_power_on(Device::Network);
    let ended = || Some(server.console()).filter(|all| all.contains("finished")).ok_or_else(|| server.console());
    let console = within(GUEST_PATIENCE * 4, "the guest has finished", ended);
    assert!(!console.contains("failed: "), "{console}");
    let seconds = |way: usize| {
        let pairs = console.lines().filter_map(|line| line.strip_prefix(&format!("took: {way} "))?.split_once(' '));
        Vec::from_iter(pairs.map(|(began, ended)| ended.parse::<f64>().unwrap() - began.parse::<f64>().unwrap()))
    };
    let zeros = bytes.chunks(64 << 10).filter(|block| block.iter().all(|byte| *byte == 0)).count() >> 4;
    println!("the node image as a raw file of {} MiB, {zeros} of them zeros", bytes.len() >> 20);
    ways.iter().enumerate().for_each(|(way, (name, _))| println!("    {name}: {}", spread(&seconds(way))));
    for (way, (name, _)) in ways.iter().enumerate().skip(1) {
        report(name, median(&seconds(way)) / median(&seconds(0)), 1.0, "times wget | dd");
    }
}

/// Serves a boot image with a second archive, in which the agent is at `/agent` and `script` in its place.
fn replace_agent(slipway: &Slipway, bed: &Bed, script: &str) {
    let (built, boot, extra) = (built_images().join("boot"), bed.dir.join("boot"), slipway.path("extra"));
    fs::create_dir(&extra).unwrap();
    fs::copy(built_images().join("slipway-metal-agent"), extra.join("agent")).unwrap();
    fs::write(extra.join("slipway-metal-agent"), script).unwrap();
    fs::set_permissions(extra.join("slipway-metal-agent"), fs::Permissions::from_mode(0o755)).unwrap();
    let archive = tool("sh").args(["-c", "ls | busybox cpio -o -H newc"]).current_dir(&extra).output().unwrap().stdout;
    fs::remove_file(&boot).unwrap();
    output_of(tool("cp").arg("-r").arg(built).arg(&boot));
    let mut initrd = fs::read(boot.join("initrd")).unwrap();
    initrd.resize(initrd.len().next_multiple_of(4), 0);
    fs::write(boot.join("initrd"), [initrd, archive].concat()).unwrap();
}
