//! What the index of workspaces, and placing, cost.

mod feed;
mod index;
mod placing;

use std::process::ExitCode;

pub fn run(names: &[&str]) -> ExitCode {
    crate::run_parts(&[("index", |_| index::measure()), ("placing", placing::measure)], names)
}
