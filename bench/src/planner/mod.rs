//! What the planner's plans cost, and what it takes to make them.

mod consolidation;
mod constrained;
mod growth;
mod karpenter;
pub mod priced;
pub mod scenario;
mod slipway;

use std::process::ExitCode;

use k8s_openapi::api::core::v1::Pod;

use self::scenario::Scenario;
use crate::measure::{median, report, spread};

/// For each workload, the optimum of a linear programme that may split pods and machines, in dollars an hour.
const LOWER_BOUNDS: [(&str, f64); 3] = [("team.csv", 12.1298), ("web.csv", 132.7286), ("services.csv", 229.8235)];
const FIGURES: [(&str, fn()); 4] =
    [("cost", cost), ("speed", speed), ("growth", growth::run), ("consolidation", consolidation::run)];

pub fn run(arguments: &[&str]) -> ExitCode {
    match arguments {
        [] => FIGURES.iter().for_each(|(_, measure)| measure()),
        [growth::CHILD, load, pods] => growth::run_as_child(load, pods.parse().unwrap()),
        _ => match FIGURES.iter().find(|(name, _)| arguments == [*name]) {
            Some((_, measure)) => measure(),
            None => return crate::usage(),
        },
    }
    ExitCode::SUCCESS
}

fn cost() {
    if priced::is_absent("cost") {
        return;
    }
    let scenario = priced::scenario();
    for (file, bound) in LOWER_BOUNDS {
        let advice = slipway::solve(&scenario, &[], priced::pods(priced::deployments(file))).advice;
        let what = format!("cost of {file}: ${:.4} an hour on {} nodes", advice.cost_per_hour, advice.launch.len());
        report(&what, advice.cost_per_hour / bound, 1.03, &format!("times the bound of ${bound}"));
    }
}

fn speed() {
    for count in [5_000, 20_000] {
        race("Karpenter's benchmark", &constrained::scenario(), constrained::pods(count).collect(), 0.01);
    }
    if !priced::is_absent("speed on the real catalogue") {
        race("services.csv", &priced::scenario(), priced::pods(priced::deployments("services.csv")).collect(), 0.1);
    }
}

fn race(name: &str, scenario: &Scenario, pods: Vec<Pod>, most: f64) {
    eprintln!("waiting for Karpenter to solve {name} with {} pods", pods.len());
    let theirs = karpenter::solve(scenario, &pods);
    let rounds = Vec::from_iter((0..slipway::ROUNDS).map(|_| slipway::solve(scenario, &[], &pods)));
    let (seconds, ours) = (Vec::from_iter(rounds.iter().map(|round| round.seconds)), &rounds[0].advice);
    let what = [
        format!("solve time of {name}, {} pods", pods.len()),
        format!(
            "Karpenter: {:.2} s ({:.2} s of user time), ${:.2} an hour on {} nodes, {} pods left",
            theirs.seconds, theirs.user_seconds, theirs.cost_per_hour, theirs.nodes, theirs.unscheduled
        ),
        format!("Slipway: {}, ${:.2} an hour on {} nodes", spread(&seconds), ours.cost_per_hour, ours.launch.len()),
    ];
    report(&what.join("\n    "), median(&seconds) / theirs.seconds, most, "times Karpenter's");
}
