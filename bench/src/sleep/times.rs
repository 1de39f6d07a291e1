//! Each time is taken in turn with its baseline, so that a busy spell of the machine hits both alike.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use slipway_e2e::api::Api;
use slipway_e2e::{Slipway, until};

use super::{MAPS, add_objects, api_of};
use crate::clusters::{Baseline, PODS, pod};
use crate::measure::{median, report, spread};

const ROUNDS: usize = 7;
const LISTS: usize = 31;
/// Lets the last step's background work end before the next is timed.
const REST: Duration = Duration::from_secs(3);

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

pub fn wake(mut slipway: Slipway) {
    slipway.up();
    let (baseline, mut restarts, mut wakes) = (Baseline::new(&slipway), Vec::new(), Vec::new());
    baseline.cold_start(0);
    slipway.run("create team");
    for _ in 0..ROUNDS {
        slipway.run("sleep team");
        sleep(REST);
        restarts.push(baseline.cold_start(0).as_secs_f64());
        let api = api_of(&slipway, "team");
        sleep(REST);
        wakes.push(timed(|| drop(api.get(PODS).unwrap())));
        slipway.run("wake team");
    }
    println!("R, a bare kube-apiserver's restart: {}", spread(&restarts));
    report(
        &format!("first request to a sleeping cluster: {}", spread(&wakes)),
        median(&wakes) / median(&restarts),
        1.2,
        "R",
    );
}

pub fn spare(mut slipway: Slipway) {
    slipway.spawn("up --offline --spares 1");
    slipway.wait_for_output("ready");
    let (baseline, management, mut starts, mut creates) =
        (Baseline::new(&slipway), slipway.management(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        until("a spare is ready", || management.run("get tcp -A -o yaml"), |all| all.contains("slipway.dev/stocked"));
        sleep(REST);
        starts.push(baseline.cold_start(round).as_secs_f64());
        sleep(REST);
        creates.push(timed(|| {
            slipway.run("create timed");
            api_of(&slipway, "timed").post(&format!("{PODS}?dryRun=All"), &pod());
        }));
        slipway.run("delete timed");
    }
    println!("B, a bare kube-apiserver's cold start: {}", spread(&starts));
    report(&format!("create with a spare: {}", spread(&creates)), median(&creates) / median(&starts), 0.1, "B");
}

pub fn list(mut slipway: Slipway) {
    slipway.up();
    let cluster = slipway.json("create team");
    let (through, mut kubeconfig) = (api_of(&slipway, "team"), slipway.json("kubeconfig team"));
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(cluster["status"]["siteEndpoint"]);
    // The client's thread stays in the network in which it was started.
    let direct = slipway.network_of("team").within(|| Ok(Api::from_kubeconfig(&kubeconfig))).unwrap();
    add_objects(&direct, 0..5000);
    sleep(REST);
    let rounds =
        Vec::from_iter((0..LISTS).map(|_| [&direct, &through].map(|api| timed(|| drop(api.get(MAPS).unwrap())))));
    let [direct, through] = [0, 1].map(|way| Vec::from_iter(rounds.iter().map(|round| round[way])));
    println!("a list of 5,000 objects, directly: {}", spread(&direct));
    report(&format!("through the gateway: {}", spread(&through)), median(&through) / median(&direct), 1.1, "times");
}
