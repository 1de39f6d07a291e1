use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use rustix::fs::{MemfdFlags, memfd_create};
use slipway_programs::Release;

use crate::cli;
use crate::connection::{Connection, Need};
use crate::places::{KUBECTL_LINK, Places};
use crate::within::Within;

#[derive(Args)]
pub struct Options {
    /// The cluster to talk to [default: the management API]
    #[arg(long, value_name = "NAME", value_parser = cli::label)]
    cluster: Option<String>,
    #[command(flatten)]
    within: Within,
    /// kubectl's own arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

pub fn program(places: &Places) -> Result<PathBuf> {
    let found_by_up = Some(places.state_dir.join(KUBECTL_LINK)).filter(|link| link.is_file());
    places.programs.path("kubectl", Release::newest()).or_else(|error| found_by_up.ok_or(error))
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let kubectl = program(places)?;
    let (kubeconfig, _) = super::kubeconfig::text_of(places, options.cluster.as_deref(), &options.within).await?;
    let mut command = Command::new(&kubectl);
    if options.cluster.is_none() && options.within.is_given() {
        command.args(["--namespace", &options.within.namespace(&Connection::open(places, Need::Api).await?).await?]);
    }
    // In memory, so that no copy of the key is left on disk.
    let mut file = File::from(memfd_create("kubeconfig", MemfdFlags::empty())?);
    file.write_all(kubeconfig.as_bytes())?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Err(command.args(options.arguments).env("KUBECONFIG", path).exec())
        .with_context(|| format!("cannot run {}", kubectl.display()))
}
