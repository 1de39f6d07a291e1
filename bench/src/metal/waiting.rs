//! From an instance's creation until it is Running. All that is neither the guest's boot nor the write counts as Slipway's.

use std::time::{Duration, SystemTime};

use serde_json::json;
use slipway_api::metal::node_image_name;
use slipway_api::names::DEFAULT_VERSION;
use slipway_e2e::Slipway;
use slipway_e2e::metal::*;
use slipway_rack::{Bmc, Firmware};

use crate::measure::{median, report, spread};

const ROUNDS: usize = 3;
const INSTANCES: &str = "/apis/baremetal.com.rmb938/v1alpha1/namespaces/default/baremetalinstances";
/// What the guest prints when iPXE asks for its script and has it, when the agent starts, and around the write.
const MARKS: [&str; 5] = ["/ipxe/boot", "/ipxe/files/vmlinuz", "calling https", " starts", "is done after"];

pub fn run(mut slipway: Slipway) {
    let bed = Bed::start(&mut slipway, json!({}));
    let server = bed.server(spec(1, Firmware::Bios, Bmc::Ipmi(([127, 0, 0, 1], 0).into())));
    bed.apply(&hardware(1, bmc_of(&server)));
    let api = slipway_e2e::production::api_of(&bed.management);
    bed.wait_for("bmh server-1", "/status/hardware/cpu/cpus", "1");

    let (mut shares, mut parts) = (Vec::new(), [const { Vec::new() }; 6]);
    for _ in 0..ROUNDS {
        bed.wait_for("bmh server-1", "/status/poweredOn", false);
        let (printed, boots, mut marks) = (server.console().len(), server.power_ons().len(), Vec::new());
        let created = SystemTime::now();
        api.post(INSTANCES, &instance("os", json!({"image": {"name": node_image_name(DEFAULT_VERSION)}})));
        while marks.len() < MARKS.len() {
            assert!(created.elapsed().unwrap() < GUEST_PATIENCE, "{}", server.console());
            std::thread::sleep(Duration::from_millis(10));
            // The machine may be switched off before it has printed the last.
            let is_off = marks.len() + 1 == MARKS.len() && (!server.is_on() || server.power_ons().len() > boots + 1);
            if is_off || server.console()[printed..].contains(MARKS[marks.len()]) {
                marks.push(SystemTime::now());
            }
        }
        slipway_e2e::api::poll("it runs", || api.get(&format!("{INSTANCES}/os")).unwrap().contains("\"Running\""));
        let times = [&[created, server.power_ons()[boots]], &marks[..], &[SystemTime::now()]].concat();
        let spans = Vec::from_iter(times.windows(2).map(|pair| pair[1].duration_since(pair[0]).unwrap().as_secs_f64()));
        let [to_power, firmware, script, kernel, to_job, write, to_running] = spans[..] else { unreachable!() };
        shares.push((to_power + script + to_job + to_running) / (spans.iter().sum::<f64>() - to_power) * 100.0);
        let all = [to_power, script, to_job, to_running, firmware + kernel, write];
        parts.iter_mut().zip(all).for_each(|(part, seconds)| part.push(seconds));
        bed.management.run("delete bmi os");
    }
    let names = [
        "created to power-on",
        "boot scripts",
        "agent's start to its job",
        "written to Running",
        "firmware and kernel",
        "write",
    ];
    names.iter().zip(&parts).for_each(|(name, seconds)| println!("    {name}: {}", spread(seconds)));
    report("the first four, with the BMC's own time", median(&shares), 10.0, "% of power-on to Running");
}
