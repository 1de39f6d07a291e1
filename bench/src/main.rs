//! Measures the figures in docs/figures.md, one part at a time.

mod clusters;
mod console;
mod ec2;
mod forwarding;
mod measure;
mod metal;
mod neighbours;
mod nutanix;
mod placement;
mod planner;
mod production;
mod rehearsal;
mod sleep;
mod writes;

use std::process::ExitCode;

use slipway_e2e::Slipway;

type Part = (&'static str, fn(Slipway));

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["clusters"] => clusters::run(),
        ["console"] => console::run(),
        ["neighbours"] => neighbours::run(),
        ["ec2"] => ec2::run(),
        ["nutanix"] => nutanix::run(),
        ["forwarding"] => forwarding::run(),
        ["forwarding", "gateway", address, server] => forwarding::serve_gateway(address, server),
        ["metal", ref parts @ ..] => metal::run(parts),
        ["placement", ref parts @ ..] => placement::run(parts),
        ["production", ref parts @ ..] => production::run(parts),
        ["sleep", ref parts @ ..] => sleep::run(parts),
        ["rehearsal"] => rehearsal::run(),
        ["planner", ref rest @ ..] => planner::run(rest),
        _ => usage(),
    }
}

/// Those that are named, or all, each on a host of its own.
fn run_parts(parts: &[Part], names: &[&str]) -> ExitCode {
    if !names.iter().all(|name| parts.iter().any(|part| part.0 == *name)) {
        return usage();
    }
    for (_, measure) in parts.iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
        let Some(host) = Slipway::on_new_host() else { return ExitCode::FAILURE };
        measure(host);
    }
    ExitCode::SUCCESS
}

fn usage() -> ExitCode {
    eprintln!(
        "slipway-bench clusters | console | ec2 | forwarding | neighbours | nutanix | rehearsal\n\
         slipway-bench metal [write] [waiting] [memory]\n\
         slipway-bench placement [index] [placing]\n\
         slipway-bench production [start] [gaps] [reconciles] [zero] [memory]\n\
         slipway-bench sleep [wake] [spare] [list] [backup] [crowd]\n\
         slipway-bench planner [cost | speed | growth | consolidation]"
    );
    ExitCode::from(2)
}
