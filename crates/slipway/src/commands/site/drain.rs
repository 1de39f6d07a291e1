use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::placing::{MOVED, MOVING, QUEUED};
use slipway_api::site::DRAINED;
use slipway_api::{Cluster, Site, condition};
use slipway_operator::{Cache, Key, status_code};

use super::{Named, PATIENCE};
use crate::connection::{Connection, poll};
use crate::{cli, output};

/// An obstacle that has lasted this long needs the user.
const FAILURE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    site: Named,
    /// How long to wait; the drain goes on afterwards
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = cli::timeout)]
    timeout: Duration,
    /// Return as soon as the wish is stored
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(connection: &Connection, api: &Api<Site>, options: Options) -> Result<()> {
    let (Named { name, output }, began) = (&options.site, Instant::now());
    let (site, all) = (super::get(api, name).await?, api.list(&ListParams::default()).await?);
    let has_alternative = all.iter().any(|other| other.name_any() != *name && other.obstacle().is_none());
    ensure!(
        has_alternative || site.spec.drain,
        "no other site takes clusters, so {name} cannot be drained; add or uncordon one"
    );
    // Its status may not yet count a Site that has just come.
    let order = async || match super::change(api, name, json!({"drain": true})).await {
        Err(error) if status_code(&error) == Some(422) => Ok(Err(String::new())),
        other => other.map(Ok),
    };
    let asked = poll(PATIENCE, &format!("cannot drain site {name}"), order).await?;
    if options.no_wait {
        return output.print(format_args!("site {name} is being drained"), json!(asked));
    }

    let (clusters, mut steps, mut last_hope) = (Cache::<Cluster>::all(&connection.client), BTreeMap::new(), began);
    loop {
        clusters.fresh().await?;
        let site = super::get(api, name).await?;
        ensure!(site.spec.drain, "site {name} has been uncordoned meanwhile");
        if condition::holds(site.conditions(), DRAINED) {
            return output.print(format_args!("site {name} is drained ({:.1?})", began.elapsed()), json!(site));
        }
        let left = clusters.select(|cluster| cluster.site() == Some(name) && !cluster.spec.is_attached());
        let mut stuck = 0;
        for (key, moved) in
            left.iter().filter_map(|one| Some((Key::of(&**one), condition::find(one.conditions(), MOVED)?)))
        {
            stuck += usize::from(![MOVING, QUEUED].contains(&moved.reason.as_str()));
            if steps.insert(key.clone(), moved.message.clone()).as_ref() != Some(&moved.message) {
                output::note(format_args!("cluster {key}: {}", output::plain(&moved.message)));
            }
        }
        if stuck < left.len().max(1) {
            last_hope = Instant::now();
        } else if last_hope.elapsed() > FAILURE_LIMIT {
            bail!("{stuck} cluster(s) cannot leave site {name}, and will once the causes above are mended");
        }
        ensure!(began.elapsed() < options.timeout, "site {name} is not drained in time: {}", super::waiting_for(&site));
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
