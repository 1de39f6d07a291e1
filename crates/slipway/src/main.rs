//! The command line, and the wiring of everything else. The only crate that names a concrete provider.

mod access;
mod attach;
mod cli;
mod commands;
mod connection;
mod contexts;
mod control;
mod demo;
mod detach;
mod examples;
mod install;
mod installation;
mod logging;
mod monitoring;
mod output;
mod places;
mod prices;
#[cfg(test)]
mod reference;
mod retained;
mod signals;
mod transfers;
mod within;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use slipway_provider::Provider;
use slipway_provider_ec2::Ec2;
use slipway_provider_metal::Metal;
use slipway_provider_nutanix::Nutanix;
use slipway_provider_simulated::Simulated;

use crate::cli::{Cli, Command};

/// Bad usage or input, as opposed to a failure. Exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);

/// A failure that another process has already explained, with its exit status.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Reported(u8);

/// Slipway mostly waits, and each thread costs memory.
const MOST_WORKERS: usize = 4;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let outcome = match &arguments[..] {
        // Before any thread exists.
        [_, first, spec] if first == slipway_host::LAUNCH_ARGUMENT => slipway_host::launch(Path::new(spec)).map(drop),
        _ => run(parse()),
    };
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(Reported(status))) => ExitCode::from(status),
        Err(Err(error)) => {
            let lines: Vec<String> = slipway_operator::describe(&error).lines().map(output::plain).collect();
            output::note(format_args!("error: {}", lines.join("\n")));
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
        }
    }
}

fn parse() -> Cli {
    Cli::from_arg_matches(&examples::add(Cli::command()).get_matches()).unwrap_or_else(|error| error.exit())
}

fn run(cli: Cli) -> Result<()> {
    logging::start(&cli.logging);
    slipway_programs::tls_provider();

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers()).enable_all().build()?;
    let outcome = runtime.block_on(dispatch(cli));
    // An interrupted download must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn workers() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS)
}

/// Those that need nothing of the machine that Slipway runs on.
fn remote_providers(management: &kube::Client) -> Vec<Arc<dyn Provider>> {
    vec![
        Arc::new(Ec2::default()),
        Arc::new(Metal::new(management)),
        Arc::new(Nutanix::default()),
        Arc::new(Simulated::default()),
    ]
}

/// For an election.
fn own_identity() -> String {
    format!("{}_{:016x}", rustix::system::uname().nodename().to_string_lossy(), fastrand::u64(..))
}

async fn dispatch(cli: Cli) -> Result<()> {
    if matches!(cli.command, Command::Fetch(_) | Command::Up(_) | Command::Metal(_)) {
        // Other users run what these fetch. Whatever is secret is given a mode of its own.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    }
    let command = match cli.command {
        // These keep nothing, and may run in a pod that has no home directory.
        Command::CloudController(args) => {
            return commands::cloud_controller::run(cli.places.kubeconfig.as_deref(), args).await;
        }
        Command::Completions(args) => return commands::completions::run(&args),
        Command::Run(args) => return commands::run::run(&cli.places, args).await,
        Command::Transfer => return transfers::server::on_standard_streams().await,
        other => other,
    };
    let places = &places::Places::new(cli.places, matches!(command, Command::Up(_)))?;
    let outcome = match command {
        Command::Fetch(args) => commands::fetch::run(places, args).await,
        Command::Up(args) => commands::up::run(places, args).await,
        Command::Down(args) => commands::down::run(places, args).await,
        Command::Create(args) => commands::create::run(places, args).await,
        Command::Delete(args) => commands::delete::run(places, args).await,
        Command::Upgrade(args) => commands::upgrade::run(places, args).await,
        Command::Sleep(args) => commands::sleep::run(places, args).await,
        Command::Wake(args) => commands::sleep::wake(places, args).await,
        Command::Backup(args) => commands::backup::run(places, args).await,
        Command::Restore(args) => commands::restore::run(places, args).await,
        Command::Clone(args) => commands::restore::clone(places, args).await,
        Command::List(args) => commands::list::run(places, args).await,
        Command::Describe(args) => commands::describe::run(places, args).await,
        Command::Kubeconfig(args) => commands::kubeconfig::run(places, args).await,
        Command::Kubectl(args) => commands::kubectl::run(places, args).await,
        Command::Console(args) => commands::console::run(places, args).await,
        Command::Usage(args) => commands::usage::run(places, args).await,
        Command::Doctor(args) => return commands::doctor::run(places, args).await,
        Command::Plan(args) => commands::plan::run(places, args).await,
        Command::Convert(args) => commands::convert::run(&args),
        Command::Catalog(args) => commands::catalog::run(places, args).await,
        Command::Workspace(args) => commands::workspace::run(places, args).await,
        Command::Site(args) => commands::site::run(places, args).await,
        Command::Image(args) => commands::image::run(places, args).await,
        Command::Metal(args) => commands::metal::run(places, args).await,
        Command::CloudController(_) | Command::Completions(_) | Command::Run(_) | Command::Transfer => {
            unreachable!("it has run above")
        }
    };
    // A full disk shows as almost anything: a dead etcd, a node that does not start, a timeout.
    outcome.map_err(|error| match slipway_host::full_disk(&places.state_dir) {
        Some(cause) if !error.is::<BadInput>() => error.context(cause),
        _ => error,
    })
}
