use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;
use slipway_api::Machine;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_host::{DIRECTORIES, PidLock, Process, Supervisor, files};

use crate::connection::{Connection, Need};
use crate::contexts::Contexts;
use crate::control::{self, Request};
use crate::installation::{self, Installation};
use crate::output::{self, Output};
use crate::places::{LOCK, Places};

/// How long a running `up` gets to stop things itself.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Options {
    /// Also delete every cluster's data, volumes included, whatever its deletion policy
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let dir = &places.state_dir;
    let report = |found: bool, text: &str| {
        options.output.print(
            format_args!("{text} {}", dir.display()),
            json!({"stateDir": dir, "found": found, "purged": found && options.purge}),
        )
    };
    let is_root_s =
        fs::File::open(dir.join(installation::RECORD)).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    if !is_root_s && Installation::read(dir)?.is_none() {
        return report(false, "there is no Slipway in");
    }
    if options.purge {
        let _ = tokio::time::timeout(Duration::from_secs(5), warn_of_cloud_machines(places)).await;
    }
    let own_contexts = places.management_kubeconfig().exists().then(|| Contexts::of(places).ok()).flatten();
    if is_root_s { ask_to_stop(places, options.purge).await } else { take_over_and_stop(places, options.purge).await }?;
    if !options.purge {
        return report(true, "stopped; the data stays in");
    }
    own_contexts.inspect(|contexts| contexts.forget(None));
    report(true, "stopped, and deleted the data in")
}

/// Only a Slipway that runs can tell.
async fn warn_of_cloud_machines(places: &Places) -> Result<()> {
    let client = Connection::open(places, Need::Controllers).await?.client;
    let machines = Api::<Machine>::namespaced(client, SYSTEM_NAMESPACE).list(&ListParams::default()).await?;
    let on_ec2 = machines.iter().filter(|machine| machine.spec.provider == slipway_provider_ec2::NAME);
    for id in on_ec2.filter_map(Machine::provider_id) {
        output::note(format_args!("warning: {id} goes on running, and nothing will terminate it"));
    }
    Ok(())
}

async fn take_over_and_stop(places: &Places, purge: bool) -> Result<()> {
    if let Some(up) = Process::holding(&places.lock_file())? {
        up.terminate(GRACE).await?;
    }
    let _lock =
        PidLock::acquire(&places.lock_file(), b"")?.context("Slipway has just been started again; try once more")?;
    stop(&places.state_dir, &Supervisor::default(), purge).await
}

/// For the user who started it with sudo.
async fn ask_to_stop(places: &Places, purge: bool) -> Result<()> {
    let use_sudo =
        || format!("no Slipway of yours is running in {}, which is root's; use sudo", places.state_dir.display());
    let up = Process::holding(&places.lock_file()).with_context(use_sudo)?;
    let stream = match control::connect(&places.state_dir) {
        // A crash would have left the socket.
        Err(error) if error.kind() == ErrorKind::NotFound && up.is_none() && !purge => return Ok(()),
        other => other.with_context(use_sudo)?,
    };
    tokio::task::spawn_blocking(move || control::call::<()>(stream, &Request::Down { purge }, std::io::empty()))
        .await??;
    if let Some(up) = up {
        up.exited().await;
    }
    Ok(())
}

/// The caller must hold the state directory's lock.
pub async fn stop(dir: &Path, supervisor: &Supervisor, purge: bool) -> Result<()> {
    slipway_host::stop_everything(dir, supervisor).await?;
    files::unless_absent(fs::remove_file(dir.join(control::SOCKET)))?;
    if !purge {
        return Ok(());
    }
    files::remove_partial(dir)?;
    // Only what is Slipway's, and the record last, so that an interrupted purge can be repeated.
    for name in DIRECTORIES.iter().rev() {
        files::remove_tree(&dir.join(name)).await?;
    }
    for file in installation::FILES.iter().chain(&[installation::RECORD, LOCK]).map(|name| dir.join(name)) {
        files::unless_absent(fs::remove_file(&file)).with_context(|| format!("cannot remove {}", file.display()))?;
    }
    // It stays if the user keeps anything else in it.
    let _ = fs::remove_dir(dir);
    Ok(())
}
