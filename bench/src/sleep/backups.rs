//! Whether backups and restores stream.

use std::process::Stdio;
use std::time::{Duration, Instant};

use slipway_e2e::Slipway;

use super::{add_objects, api_of};
use crate::measure::{mebibytes, try_mebibytes};

pub fn memory(mut slipway: Slipway) {
    slipway.up();
    slipway.run("create team");
    for objects in [0..10_000, 10_000..100_000] {
        add_objects(&api_of(&slipway, "team"), objects.clone());
        slipway.run("sleep team");
        for line in ["backup team --to team.backup", "restore team --replace --from team.backup"] {
            let (began, (server, command)) = (Instant::now(), peaks(&slipway, line));
            let (count, time) = (objects.end, began.elapsed());
            println!(
                "{line}, {count} objects: {server:.1} MiB in Slipway, {command:.1} MiB in the command, {time:.1?}"
            );
        }
    }
}

/// The most that Slipway and the command are resident while it runs.
fn peaks(slipway: &Slipway, line: &str) -> (f64, f64) {
    std::fs::write(format!("/proc/{}/clear_refs", slipway.pid()), "5").unwrap();
    let mut command = slipway.command(line).current_dir(slipway.path("")).stdout(Stdio::null()).spawn().unwrap();
    let mut peak = 0.0;
    while command.try_wait().unwrap().is_none() {
        peak = try_mebibytes(command.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(command.wait().unwrap().success(), "{line}");
    (mebibytes(slipway.pid(), "VmHWM"), peak)
}
