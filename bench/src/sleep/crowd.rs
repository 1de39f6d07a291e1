//! A thousand clusters, each woken and written to once.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::Slipway;

use super::{MAPS, api_of};
use crate::measure::{mebibytes, median, report};

const FEW: usize = 100;
const MANY: usize = 1000;
const AWAKE: usize = 20;
const REST: Duration = Duration::from_secs(10);

pub fn thousand(mut slipway: Slipway) {
    slipway.up();
    let [few, many] = [0..FEW, FEW..MANY].map(|numbers| {
        numbers.for_each(|number| add(&slipway, number));
        sleep(REST);
        let resident = mebibytes(slipway.pid(), "VmRSS");
        [resident, seconds_to_list(&slipway), seconds_to_start(&mut slipway)]
    });
    let each = (many[0] - few[0]) * 1024.0 / (MANY - FEW) as f64;
    report(&format!("memory for each sleeping cluster ({:.1} to {:.1} MiB)", few[0], many[0]), each, 100.0, "KiB");
    for (what, place) in [("list", 1), ("start-up", 2)] {
        let what = format!("{what}, from {FEW} to {MANY} clusters ({:.2} to {:.2} s)", few[place], many[place]);
        report(&what, many[place] / few[place], (MANY / FEW) as f64, "times");
    }
    for number in (0..MANY).step_by(MANY / AWAKE) {
        api_of(&slipway, &format!("c{number}")).get(&format!("{MAPS}/written")).unwrap();
    }
    sleep(REST);
    println!("with {AWAKE} of them awake: {:.1} MiB", mebibytes(slipway.pid(), "VmRSS"));
}

fn add(slipway: &Slipway, number: usize) {
    slipway.run(&format!("create c{number} --asleep"));
    api_of(slipway, &format!("c{number}")).post(MAPS, &json!({"metadata": {"name": "written"}}));
    slipway.run(&format!("sleep c{number}"));
    if (number + 1).is_multiple_of(50) {
        eprintln!("{} clusters: {:.1} MiB", number + 1, mebibytes(slipway.pid(), "VmRSS"));
    }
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
