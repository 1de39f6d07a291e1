use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use slipway_api::Cluster;
use slipway_api::cluster::Phase;
use slipway_api::condition::{self, READY};
use slipway_api::sleep::{self, MAY_SLEEP};
use slipway_operator::Key;

use crate::BadInput;
use crate::cli::{Named, Waiting};
use crate::connection::{Connection, Need, waiting_for};
use crate::output;
use crate::places::Places;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    common: Wake,
    /// Also if a volume goes with its machine, a CronJob is about to run, or the control plane does not answer
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct Wake {
    #[command(flatten)]
    cluster: Named,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn run(places: &Places, Options { common: options, force }: Options) -> Result<()> {
    let (connection, began) = (Connection::open(places, Need::Controllers).await?, Instant::now());
    let key = options.cluster.key(&connection).await?;
    let asked = ask(&connection, &key, sleep::sleeping(force)).await?;
    if options.waiting.no_wait {
        return options.waiting.output.print(format_args!("cluster {} is falling asleep", key.name), json!(asked));
    }
    let (mut followed, mut step) = (connection.follow(&key).await?, String::new());
    loop {
        let cluster = followed.current().with_context(|| format!("cluster {} has been deleted", key.name))?;
        ensure!(cluster.spec.is_asleep(), "cluster {} has been woken meanwhile; close its clients first", key.name);
        let current = |kind| {
            condition::find(cluster.conditions(), kind)
                .filter(|one| one.observed_generation >= asked.metadata.generation)
        };
        if current(READY).is_some() && cluster.phase() == Phase::Asleep {
            let wakes_at = cluster.status.as_ref().and_then(|status| status.wakes_at.as_ref());
            let until = wakes_at.map(|time| format!(", until {} at the latest", time.0)).unwrap_or_default();
            let done = format!("cluster {} is asleep{until} ({:.1?})", key.name, began.elapsed());
            return options.waiting.output.print(done, json!(*cluster));
        }
        let obstacle = current(MAY_SLEEP).filter(|_| !force);
        if let Some(obstacle) = obstacle.filter(|obstacle| obstacle.reason != sleep::NO_ANSWER) {
            ask(&connection, &key, sleep::waking()).await?;
            bail!("cluster {} stays awake: {}; --force puts it to sleep anyway", key.name, obstacle.message);
        }
        let now = obstacle.map_or_else(|| waiting_for(&cluster), |obstacle| output::plain(&obstacle.message));
        if current(READY).is_some() && !now.is_empty() && now != step {
            step = now;
            output::note(&step);
        }
        ensure!(began.elapsed() < options.waiting.timeout, "cluster {} is not asleep in time: {step}", key.name);
        followed.tick().await;
    }
}

pub async fn wake(places: &Places, options: Wake) -> Result<()> {
    let (connection, began) = (Connection::open(places, Need::Controllers).await?, Instant::now());
    let key = options.cluster.key(&connection).await?;
    let asked = ask(&connection, &key, sleep::waking()).await?;
    if options.waiting.no_wait {
        return options.waiting.output.print(format_args!("cluster {} is waking", key.name), json!(asked));
    }
    let cluster =
        super::create::until_ready(&connection, &key, options.waiting.timeout, |step| output::note(step)).await?;
    options
        .waiting
        .output
        .print(format_args!("cluster {} is awake ({:.1?})", key.name, began.elapsed()), json!(*cluster))
}

async fn ask(connection: &Connection, key: &Key, wish: Value) -> Result<Cluster> {
    connection.cluster(key).await?;
    match connection.clusters(&key.namespace).patch(&key.name, &PatchParams::default(), &Patch::Merge(wish)).await {
        Err(kube::Error::Api(status)) if status.code == 422 => Err(BadInput(status.message).into()),
        other => Ok(other?),
    }
}
