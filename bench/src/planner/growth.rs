//! How time and memory grow with the number of pods. Each solve has a process of its own, whose peak is its memory.

use std::process::Command;

use serde::{Deserialize, Serialize};

use super::{constrained, priced, slipway};
use crate::measure::{mebibytes, median, report};

pub const CHILD: &str = "solve-once";
const ROUNDS: usize = 5;
const FEW: usize = 10_000;
const MANY: usize = 10 * FEW;
const MOST: usize = 1_000_000;

const REPLICAS: &str = "services.csv with more replicas";
const WORKLOADS: &str = "services.csv with more workloads";
const CONSTRAINED: &str = "Karpenter's benchmark";

#[derive(Serialize, Deserialize)]
struct Usage {
    seconds: f64,
    mebibytes: f64,
}

pub fn run() {
    let has_data = !priced::is_absent("growth on the real catalogue");
    for load in [REPLICAS, WORKLOADS, CONSTRAINED].into_iter().filter(|load| has_data || *load == CONSTRAINED) {
        // In turn, so that a busy spell of the machine hits both alike.
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| [FEW, MANY].map(|pods| usage(load, pods))));
        let medians = |of: fn(&Usage) -> f64| {
            [0, 1].map(|size| median(&Vec::from_iter(rounds.iter().map(|both| of(&both[size])))))
        };
        let (time, memory) = (medians(|usage| usage.seconds * 1000.0), medians(|usage| usage.mebibytes));
        for (name, [few, many], unit) in [("time", time, "ms"), ("memory", memory, "MiB")] {
            let what = format!("{load}, {name} from {FEW} to {MANY} pods: {few:.1} to {many:.1} {unit}");
            report(&what, many / few, 12.0, "times");
        }
        report(&format!("{load}, memory for {MANY} pods"), memory[1], 200.0, "MiB");
        let Usage { seconds, mebibytes } = usage(load, MOST);
        println!("{load}, {MOST} pods\n    {seconds:.2} s and {mebibytes:.0} MiB; all must be placed: met");
    }
}

/// Pods are dropped once they have been read, as they are when they come from a file or a cluster.
pub fn run_as_child(load: &str, pods: usize) {
    let services = || priced::deployments("services.csv");
    let solve_priced = |deployments| slipway::solve(&priced::scenario(), &[], priced::pods(deployments));
    let solved = match load {
        REPLICAS => solve_priced(priced::with_more_replicas(services(), pods)),
        WORKLOADS => solve_priced(priced::with_more_workloads(&services(), pods)),
        CONSTRAINED => slipway::solve(&constrained::scenario(), &[], constrained::pods(pods)),
        _ => panic!("there is no load named {load:?}"),
    };
    let usage = Usage { seconds: solved.seconds, mebibytes: mebibytes(std::process::id(), "VmHWM") };
    println!("{}", serde_json::json!(usage));
}

fn usage(load: &str, pods: usize) -> Usage {
    let mut child = Command::new(std::env::current_exe().unwrap());
    serde_json::from_str(&slipway_e2e::tools::run(child.args(["planner", CHILD, load, &pods.to_string()]))).unwrap()
}
