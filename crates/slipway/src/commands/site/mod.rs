mod add;
mod drain;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use slipway_api::condition::{self, READY};
use slipway_api::site::DRAINED;
use slipway_api::{Cluster, Site};

use crate::cli;
use crate::connection::{Connection, Need, poll};
use crate::output::{self, Output};
use crate::places::Places;

/// For what takes a probe or two.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
pub enum Command {
    /// Register another Slipway, on which clusters can then be placed
    Add(add::Options),
    /// List Sites, with their health and what is reserved of their capacity
    List(Output),
    /// Place no new clusters on a Site
    Cordon(Named),
    /// Place new clusters on a Site again, and end its drain
    Uncordon(Named),
    /// Move each of a Site's clusters to another that its Placement allows
    Drain(drain::Options),
    /// Forget a Site that has no clusters
    Remove(Named),
}

#[derive(Args)]
pub struct Named {
    /// The Site's name
    #[arg(value_parser = cli::label)]
    name: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Abandon {
    /// Do not wait for its Site, which is out of reach. Once that is back, the cluster there is stopped, with its data kept
    #[arg(long)]
    abandon_site: bool,
}

impl Abandon {
    /// The Site to do without, if that is the order.
    pub async fn site_of(&self, connection: &Connection, cluster: &Cluster) -> Result<Option<String>> {
        if !self.abandon_site {
            return Ok(None);
        }
        let name =
            cluster.remote_site().with_context(|| format!("cluster {} is at no other site", cluster.name_any()))?;
        let site = Api::<Site>::all(connection.client.clone()).get_opt(name).await?;
        ensure!(site.is_none_or(|site| !site.is_ready()), "site {name} answers, so leave out --abandon-site");
        Ok(Some(name.to_owned()))
    }
}

pub async fn run(places: &Places, command: Command) -> Result<()> {
    if let Command::Add(options) = command {
        return add::run(places, options).await;
    }
    let connection =
        Connection::open(places, if matches!(command, Command::List(_)) { Need::Api } else { Need::Controllers })
            .await?;
    let api = &Api::<Site>::all(connection.client.clone());
    match command {
        Command::List(output) => list(api, &output).await,
        Command::Cordon(Named { name, output }) => {
            let site = change(api, &name, json!({"unschedulable": true})).await?;
            output.print(format_args!("site {name} gets no new clusters"), json!(site))
        }
        Command::Uncordon(Named { name, output }) => {
            let site = change(api, &name, json!({"unschedulable": false, "drain": false})).await?;
            output.print(format_args!("site {name} gets new clusters again"), json!(site))
        }
        Command::Drain(options) => drain::run(&connection, api, options).await,
        Command::Remove(options) => remove(api, options).await,
        Command::Add(_) => unreachable!("it has run above"),
    }
}

async fn get(api: &Api<Site>, name: &str) -> Result<Site> {
    api.get_opt(name).await?.with_context(|| format!("there is no site {name}; see `slipway site list`"))
}

async fn change(api: &Api<Site>, name: &str, spec: Value) -> Result<Site> {
    get(api, name).await?;
    Ok(api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await?)
}

async fn list(api: &Api<Site>, output: &Output) -> Result<()> {
    let mut all = api.list(&ListParams::default()).await?.items;
    all.iter_mut().for_each(|site| site.metadata.managed_fields = None);
    let row = |site: &Site| {
        let mut status = site.status.clone().unwrap_or_default();
        status.reserved.add(&status.reserved_by_others);
        let [clusters, cpu, memory] = output::shares(&status.reserved, &site.capacity());
        let labels = Vec::from_iter(site.labels().iter().map(|(key, value)| format!("{key}={value}")));
        let state = site.obstacle().map_or("ready", |obstacle| obstacle.trim_start_matches("is "));
        [site.name_any(), state.to_owned(), clusters, cpu, memory, labels.join(","), waiting_for(site)]
    };
    let header = ["NAME", "STATE", "CLUSTERS", "CPU", "MEMORY", "LABELS", "WAITING FOR"];
    output.print(output::table(header, all.iter().map(row)), json!({"items": all}))
}

async fn remove(api: &Api<Site>, Named { name, output }: Named) -> Result<()> {
    get(api, &name).await?;
    match api.delete(&name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() => {
            bail!("cannot remove site {name}: {}", status.message.rsplit("denied request: ").next().unwrap_or_default())
        }
        other => drop(other?),
    }
    let look = async || Ok(api.get_opt(&name).await?.map_or(Ok(()), |site| Err(waiting_for(&site))));
    poll(PATIENCE, &format!("site {name} is still being removed"), look).await?;
    output.print(format_args!("site {name} is removed"), json!({"name": name, "removed": true}))
}

fn waiting_for(site: &Site) -> String {
    let mut conditions = [READY, DRAINED].into_iter().filter_map(|kind| condition::find(site.conditions(), kind));
    conditions
        .find(|condition| condition.status != "True")
        .map(|unmet| output::plain(&unmet.message))
        .unwrap_or_default()
}
