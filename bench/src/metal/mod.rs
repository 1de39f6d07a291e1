//! Bare metal: how fast an image is written, how much of an install is spent on Slipway, and what many cost it.

mod crowd;
mod waiting;
mod write;

use std::process::ExitCode;

use slipway_e2e::Slipway;

type Part = (&'static str, fn(Slipway));

const PARTS: [Part; 3] = [("write", write::run), ("waiting", waiting::run), ("memory", crowd::run)];

/// The parts that are named, or all.
pub fn run(names: &[&str]) -> ExitCode {
    if !names.iter().all(|name| PARTS.iter().any(|part| part.0 == *name)) {
        return crate::usage();
    }
    for (_, measure) in PARTS.iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
        let Some(host) = Slipway::on_new_host() else { return ExitCode::FAILURE };
        measure(host);
    }
    ExitCode::SUCCESS
}
