//! A thousand clusters, each woken and written to once.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::Slipway;

use super::{MAPS, api_of};
use crate::measure::{mebibytes, median, report};

const FEW: usize = 100;
/// Memory is compared within one process, and so from a while after the first restart.
const WARM: usize = 150;
const MANY: usize = 1000;
const AWAKE: usize = 20;
const REST: Duration = Duration::from_secs(10);

pub fn thousand(mut slipway: Slipway) {
    slipway.up();
    let mut resident = Vec::new();
    let [few, many] = [0..FEW, FEW..MANY].map(|numbers| {
        resident.extend(numbers.map(|number| add(&slipway, number)));
        sleep(REST);
        [seconds_to_list(&slipway), seconds_to_start(&mut slipway)]
    });
    let (before, after) = (resident[WARM - 1], resident[MANY - 1]);
    let each = (after - before) * 1024.0 / (MANY - WARM) as f64;
    report(&format!("memory for each sleeping cluster ({before:.1} to {after:.1} MiB)"), each, 100.0, "KiB");
    for (what, place) in [("list", 0), ("start-up", 1)] {
        let what = format!("{what}, from {FEW} to {MANY} clusters ({:.2} to {:.2} s)", few[place], many[place]);
        report(&what, many[place] / few[place], (MANY / FEW) as f64, "times");
    }
    for number in (0..MANY).step_by(MANY / AWAKE) {
        api_of(&slipway, &format!("c{number}")).get(&format!("{MAPS}/written")).unwrap();
    }
    sleep(REST);
    println!("with {AWAKE} of them awake: {:.1} MiB", mebibytes(slipway.pid(), "VmRSS"));
}

/// Returns how many mebibytes Slipway then has.
fn add(slipway: &Slipway, number: usize) -> f64 {
    slipway.run(&format!("create c{number} --asleep"));
    api_of(slipway, &format!("c{number}")).post(MAPS, &json!({"metadata": {"name": "written"}}));
    slipway.run(&format!("sleep c{number}"));
    let resident = mebibytes(slipway.pid(), "VmRSS");
    if (number + 1).is_multiple_of(50) {
        eprintln!("{} clusters: {resident:.1} MiB", number + 1);
    }
    resident
}

fn seconds_to_list(slipway: &Slipway) -> f64 {
    median(&Vec::from_iter((0..7).map(|_| {
        let began = Instant::now();
        slipway.run("list");
        began.elapsed().as_secs_f64()
    })))
}

/// With etcd and the management API still running, whose own start would hide most of Slipway's.
fn seconds_to_start(slipway: &mut Slipway) -> f64 {
    slipway.signal(Signal::KILL);
    let began = Instant::now();
    slipway.up();
    began.elapsed().as_secs_f64()
}
