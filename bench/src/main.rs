//! Measures the figures in docs/figures.md, one part at a time.

mod clusters;
mod ec2;
mod forwarding;
mod measure;
mod metal;
mod nutanix;
mod planner;
mod production;
mod rehearsal;
mod writes;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["clusters"] => clusters::run(),
        ["ec2"] => ec2::run(),
        ["nutanix"] => nutanix::run(),
        ["forwarding"] => forwarding::run(),
        ["forwarding", "gateway", address, server] => forwarding::serve_gateway(address, server),
        ["metal", ref parts @ ..] => metal::run(parts),
        ["production", ref parts @ ..] => production::run(parts),
        ["rehearsal"] => rehearsal::run(),
        ["planner", ref rest @ ..] => planner::run(rest),
        _ => usage(),
    }
}

fn usage() -> ExitCode {
    eprintln!(
        "slipway-bench clusters | ec2 | forwarding | nutanix | rehearsal\n\
         slipway-bench metal [write] [waiting] [memory]\n\
         slipway-bench production [start] [gaps] [reconciles] [zero] [memory]\n\
         slipway-bench planner [cost | speed | growth | consolidation]"
    );
    ExitCode::from(2)
}
