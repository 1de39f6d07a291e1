//! Bare metal: how fast an image is written, how much of an install is spent on Slipway, and what many cost it.

mod crowd;
mod waiting;
mod write;

use std::process::ExitCode;

pub fn run(names: &[&str]) -> ExitCode {
    crate::run_parts(&[("write", write::run), ("waiting", waiting::run), ("memory", crowd::run)], names)
}
