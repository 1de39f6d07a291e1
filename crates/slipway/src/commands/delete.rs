use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use slipway_api::Cluster;
use slipway_api::cluster::DeletionPolicy;
use slipway_api::names::{self, annotation};
use slipway_operator::Key;

use super::site::Abandon;
use crate::cli::{self, Named};
use crate::connection::{Connection, Need, waiting_for};
use crate::contexts::Contexts;
use crate::output::{self, Output};
use crate::places::Places;
use crate::retained::Retained;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: Named,
    /// Succeed if there is no such cluster
    #[arg(long)]
    ignore_not_found: bool,
    /// NAME is the id of a deleted cluster's retained data, which is destroyed
    #[arg(long)]
    retained: bool,
    #[command(flatten)]
    abandon: Abandon,
    /// On a terminal, do not ask before volumes are destroyed
    #[arg(short, long)]
    yes: bool,
    /// Return as soon as the deletion has begun
    #[arg(long)]
    no_wait: bool,
    /// How long to wait; the deletion goes on afterwards
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = cli::timeout)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let connection = Connection::open(places, Need::Controllers).await?;
    let (key, mut was_attached, mut site) = (options.cluster.key(&connection).await?, false, None);
    let (found, retained) = match options.retained {
        true => (destroy_retained(&connection, &key, &options).await?, None),
        false => match connection.clusters(&key.namespace).get_opt(&key.name).await? {
            Some(cluster) => {
                (was_attached, site) = (cluster.spec.is_attached(), cluster.remote_site().map(str::to_owned));
                (true, delete(&connection, &cluster, &options).await?)
            }
            None => (false, None),
        },
    };
    // Also when it was not found: its ttl may have deleted it.
    if !options.retained {
        Contexts::of(places)?.forget(Some(&names::context(&key.namespace, &key.name)));
    }
    let subject = format!("{} {}", if options.retained { "retained cluster" } else { "cluster" }, key.name);
    let mut text = match found {
        false => format!("there is no {subject} in namespace {}", key.namespace),
        true if was_attached && options.no_wait => format!("{subject} is being detached"),
        true if was_attached => format!("{subject} is detached; nothing in it was deleted"),
        true if options.no_wait => format!("{subject} is being deleted"),
        true => format!("{subject} is deleted"),
    };
    ensure!(found || options.ignore_not_found, "{text}; see `slipway list`");
    if let Some((id, site)) = retained.as_ref().zip(site) {
        text += &format!("; its data is kept at site {site}, where `slipway list` shows it as {id}");
    } else if let Some(id) = &retained {
        text += &format!(
            "; its data is kept, and `slipway create {} -n {} --recover {id}` brings it back",
            key.name, key.namespace
        );
    }
    let deleted = found && !options.no_wait;
    options.output.print(
        text,
        json!({"namespace": key.namespace, "name": key.name, "found": found, "deleted": deleted, "retained": retained}),
    )
}

/// Returns the id under which its data is retained, if it is.
async fn delete(connection: &Connection, cluster: &Cluster, options: &Options) -> Result<Option<String>> {
    let (key, policy) = (Key::of(cluster), cluster.spec.deletion_policy);
    let volumes = cluster.status.as_ref().map_or(0, |status| status.volumes);
    match policy {
        DeletionPolicy::Refuse => {
            bail!("cluster {} has spec.deletionPolicy Refuse; set that to Delete or Retain first", key.name)
        }
        DeletionPolicy::Delete if volumes > 0 => {
            confirm(&format!("deleting cluster {} destroys the data of its {volumes} volume(s)", key.name), options)?;
        }
        _ => {}
    }
    if let Some(site) = options.abandon.site_of(connection, cluster).await? {
        let order = json!({"metadata": {"uid": cluster.uid(), "annotations": {annotation::ABANDON_SITE: site}}});
        connection.clusters(&key.namespace).patch(&key.name, &PatchParams::default(), &Patch::Merge(order)).await?;
    }
    let this_one = DeleteParams::default().preconditions(Preconditions { uid: cluster.uid(), resource_version: None });
    match connection.clusters(&key.namespace).delete(&key.name, &this_one).await {
        // Its ttl, or another script, has been faster.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        other => drop(other?),
    }
    if !options.no_wait {
        until_gone(connection, cluster, options.timeout).await?;
    }
    Ok(cluster.id().map(str::to_owned).filter(|_| policy == DeletionPolicy::Retain))
}

pub async fn until_gone(connection: &Connection, cluster: &Cluster, limit: Duration) -> Result<()> {
    let (mut followed, began) = (connection.follow(&Key::of(cluster)).await?, Instant::now());
    while let Some(now) = followed.current().filter(|now| now.uid() == cluster.uid()) {
        ensure!(
            began.elapsed() < limit,
            "cluster {} is still being deleted after {limit:?}: {}",
            now.name_any(),
            waiting_for(&now)
        );
        followed.tick().await;
    }
    Ok(())
}

/// Says whether there was any.
async fn destroy_retained(connection: &Connection, key: &Key, options: &Options) -> Result<bool> {
    let Some(Retained { id, name, plane, .. }) = Retained::find(connection, &key.namespace, &key.name).await? else {
        return Ok(false);
    };
    confirm(&format!("this destroys the objects and volumes of what was cluster {name}"), options)?;
    let (api, began) = (Retained::api(connection), Instant::now());
    let policy = json!({annotation::DELETION_POLICY: DeletionPolicy::Delete});
    let patch = json!({"metadata": {"resourceVersion": plane.resource_version(), "annotations": policy}});
    api.patch(&id, &PatchParams::default(), &Patch::Merge(patch)).await?;
    while !options.no_wait && api.get_metadata_opt(&id).await?.is_some() {
        ensure!(began.elapsed() < options.timeout, "{id} is still being deleted after {:?}", options.timeout);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(true)
}

/// A person is asked, and a script is only told.
fn confirm(loss: &str, options: &Options) -> Result<()> {
    output::note(loss);
    if !options.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
        write!(std::io::stderr(), "Go on? [y/N] ")?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was deleted");
    }
    Ok(())
}
