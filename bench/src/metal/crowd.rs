//! What Slipway's memory grows by while 200 pretended agents all download an image and report.

use std::io::Read;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_e2e::metal::pretender::{self, Agent, Identity, Pretender};
use slipway_e2e::metal::*;
use slipway_e2e::{Slipway, within};
use slipway_metal_protocol::{Job, JobReport, REPORT_INTERVAL, Task};
use slipway_rack::{Device, Machine};

use crate::measure::{mebibytes, report};

const AGENTS: u16 = 200;
const IMAGE_BYTES: u64 = 64 << 20;
/// Each reads so much between two reports, which is more slowly than Slipway could send.
const PORTION_BYTES: u64 = 4 << 20;

pub fn run(mut slipway: Slipway) {
    let bed = Bed::start(&mut slipway, pretender::settings());
    let image = bed.add_image("os.raw", &vec![1; IMAGE_BYTES as usize]);
    bed.apply(&network("large", "10.201.0.0/16", ["10.201.0.1", "10.201.0.2", "10.201.255.254"]));
    std::thread::sleep(Duration::from_secs(5));
    let before = mebibytes(slipway.pid(), "VmRSS");
    // Starts the high-water mark anew.
    std::fs::write(format!("/proc/{}/clear_refs", slipway.pid()), "5").unwrap();

    let (all_have_begun, began) = (Arc::new(Barrier::new(AGENTS.into())), Instant::now());
    for number in 0..AGENTS {
        let all_have_begun = all_have_begun.clone();
        Pretender::new(Identity::of(number), move |agent, job| download(agent, job, &all_have_begun))
            .power_on(Device::Network);
    }
    let nics = json!([{"name": "eth0", "primary": true, "networkRef": network_ref("large")}]);
    let spec = json!({"image": image, "userData": format!("#cloud-config\n#{}", "x".repeat(6000))});
    let pairs = (0..AGENTS)
        .flat_map(|number| [hardware(number, json!({"nics": nics})), instance(&format!("os-{number}"), spec.clone())]);
    bed.apply(&json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(pairs)}));
    within(GUEST_PATIENCE, "all run", || {
        std::thread::sleep(Duration::from_secs(2));
        let running = bed.management.run("get bmi").matches("Running").count();
        if running == usize::from(AGENTS) { Ok(()) } else { Err(running) }
    });
    let what = format!(
        "{AGENTS} installs at once, done after {:.0?}; the peak over the {before:.1} MiB before",
        began.elapsed()
    );
    report(&what, mebibytes(slipway.pid(), "VmHWM") - before, 64.0, "MiB");
}

fn download(agent: &Agent, job: &Job, all_have_begun: &Barrier) {
    let Task::Install { url, .. } = &job.task else { panic!("it is not an install") };
    all_have_begun.wait();
    let (mut body, mut done_bytes) = (agent.client.get(url).send().unwrap(), 0);
    while done_bytes < IMAGE_BYTES {
        assert_eq!(std::io::copy(&mut body.by_ref().take(PORTION_BYTES), &mut std::io::sink()).unwrap(), PORTION_BYTES);
        done_bytes += PORTION_BYTES;
        agent
            .report(Some(JobReport { id: job.id.clone(), done_bytes, total_bytes: IMAGE_BYTES, outcome: None }))
            .unwrap();
        std::thread::sleep(REPORT_INTERVAL);
    }
}
