//! The commands, and the arguments that several share.

use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use slipway_api::duration::Span;
use slipway_api::quantity::{self, CLUSTERS, CPU, MEMORY, NODES};
use slipway_operator::Key;
use slipway_programs::Release;

use crate::commands::{
    backup, catalog, cloud_controller, completions, console, convert, create, delete, describe, doctor, down, fetch,
    image, kubeconfig, kubectl, list, metal, plan, restore, run, site, sleep, up, upgrade, usage, workspace,
};
use crate::connection::Connection;
use crate::output::Output;
use crate::within::Within;
use crate::{logging, places};

/// Kubernetes clusters as a service: real clusters whose nodes appear when pods need them.
#[derive(Parser)]
#[command(name = "slipway", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub places: places::Options,
    #[command(flatten)]
    pub logging: logging::Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Download and verify the pinned programs, so that everything else works without a network
    Fetch(fetch::Options),
    /// Run Slipway on this machine until it is interrupted
    Up(up::Options),
    /// Stop whatever the state directory has running, also after a crash
    Down(down::Options),
    /// Run the controllers in an existing cluster: that of --kubeconfig, or of the pod that this runs in
    Run(run::Options),
    /// Create a cluster, and wait until it accepts pods
    Create(create::Options),
    /// Delete a cluster with its machines and its data
    Delete(delete::Options),
    /// Raise a cluster's version: the control plane, then the add-ons, then the nodes
    Upgrade(upgrade::Options),
    /// Release a cluster's machines and stop its control plane, until a request wakes it
    Sleep(sleep::Options),
    /// Wake a cluster, and wait until it accepts pods
    Wake(sleep::Wake),
    /// Write a cluster's objects and keys to one file, or with no name those of the whole of `slipway up`
    Backup(backup::Options),
    /// Bring back what a backup has, with its old credentials
    Restore(restore::Options),
    /// Make a new cluster with another's objects, and keys, machines and volumes of its own
    Clone(restore::Cloning),
    /// Serve one of those three on standard input and output, in one of Slipway's pods
    #[command(hide = true)]
    Transfer,
    /// List clusters: all, or those of one workspace
    List(list::Options),
    /// Show a cluster, its machines, and what it is waiting for
    Describe(describe::Options),
    /// Print a cluster's kubeconfig, or with no name the management API's, or merge it into yours
    Kubeconfig(kubeconfig::Options),
    /// Run the pinned kubectl against a cluster, or against the management API
    Kubectl(kubectl::Options),
    /// Open the web console, which has your own rights, until it is interrupted
    Console(console::Options),
    /// Show machine-hours and cost, by cluster or by workspace
    Usage(usage::Options),
    /// Check this machine and each Provider, and say how to mend what is wrong
    Doctor(doctor::Options),
    /// Show what the autoscaler would launch and remove, at what cost, and why; only reads
    Plan(plan::Options),
    /// Print Karpenter's older manifests as v1, with warnings about what needs a decision
    Convert(convert::Options),
    /// Print EC2's instance types and prices as a catalogue, for `plan` and for simulated nodes
    Catalog(catalog::Options),
    /// Stand in for Nutanix's cloud controller, in the cluster of --kubeconfig or of the pod that this runs in
    CloudController(cloud_controller::Options),
    /// Give teams workspaces, with quotas and members
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Place clusters on other Slipways
    #[command(subcommand)]
    Site(site::Command),
    /// Work with container images
    #[command(subcommand)]
    Image(image::Command),
    /// Build what servers boot
    #[command(subcommand)]
    Metal(metal::Command),
    /// Print a shell's completion script
    Completions(completions::Options),
}

#[derive(Args)]
pub struct Named {
    /// The cluster's name
    #[arg(value_parser = label)]
    pub name: String,
    #[command(flatten)]
    pub within: Within,
}

impl Named {
    pub async fn key(&self, connection: &Connection) -> anyhow::Result<Key> {
        Ok(Key::new(&self.within.namespace(connection).await?, &self.name))
    }
}

/// For a command that makes a wish, which the controllers then fulfil.
#[derive(Args)]
pub struct Waiting {
    /// How long to wait; the work goes on afterwards
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = timeout)]
    pub timeout: Duration,
    /// Return as soon as the wish is stored
    #[arg(long)]
    pub no_wait: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn label(text: &str) -> Result<String, String> {
    slipway_api::names::check_label(text).map(|()| text.to_owned())
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

/// One of a Cluster's limits.
pub fn limit(text: &str) -> Result<(String, i64), String> {
    amount([CPU, MEMORY, NODES], text)
}

/// Part of a quota or a capacity.
pub fn load(text: &str) -> Result<(String, i64), String> {
    amount([CLUSTERS, CPU, MEMORY], text)
}

fn amount(known @ [first, second, third]: [&str; 3], text: &str) -> Result<(String, i64), String> {
    let (resource, amount) = (text.split_once('=').filter(|(resource, _)| known.contains(resource)))
        .ok_or_else(|| format!("write {first}=, {second}= or {third}= and an amount"))?;
    Ok((resource.to_owned(), quantity::parse(resource, amount).map_err(|error| error.to_string())?))
}

pub fn release(text: &str) -> Result<&'static Release, String> {
    Release::find(text).map_err(|unknown| unknown.to_string())
}

pub fn span(text: &str) -> Result<Span, String> {
    Span::try_from(text.to_owned()).map_err(|bad| bad.to_string())
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    span(text).map(|span| span.length().unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_default_version_is_the_newest_pinned() {
        assert_eq!(slipway_api::names::DEFAULT_VERSION, Release::newest().version);
    }
}
