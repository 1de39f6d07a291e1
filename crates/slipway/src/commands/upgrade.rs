use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use slipway_api::cluster::{Phase, UNKNOWN_VERSION, UP_TO_DATE};
use slipway_api::kamaji::minor_of;
use slipway_api::{condition, sleep};

use crate::BadInput;
use crate::cli::{self, Named};
use crate::connection::{Connection, Need};
use crate::output::{self, Output};
use crate::places::Places;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: Named,
    /// The Kubernetes version, such as 1.34 or v1.34.3
    #[arg(long, value_parser = version)]
    version: String,
    /// How long to wait; the upgrade goes on afterwards
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = cli::timeout)]
    timeout: Duration,
    /// Return as soon as the version is stored
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

fn version(text: &str) -> Result<String, &'static str> {
    minor_of(text).map(|_| text.to_owned()).ok_or("write a version such as 1.34 or v1.34.3")
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let (connection, began) = (Connection::open(places, Need::Controllers).await?, Instant::now());
    let key = options.cluster.key(&connection).await?;
    let (before, clusters) = (connection.cluster(&key).await?, connection.clusters(&key.namespace));
    let set = async |version: &str| {
        let mut patch = if before.spec.is_asleep() && !options.no_wait { sleep::waking() } else { json!({}) };
        patch["spec"]["version"] = json!(version);
        clusters.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await
    };
    let asked = match set(&options.version).await {
        Err(kube::Error::Api(status)) if status.code == 422 => return Err(BadInput(status.message).into()),
        other => other?,
    };
    if options.no_wait {
        return options.output.print(format_args!("cluster {} is being upgraded", key.name), json!(asked));
    }

    let (mut followed, mut step) = (connection.follow(&key).await?, String::new());
    loop {
        let cluster = followed.current().with_context(|| format!("cluster {} has been deleted", key.name))?;
        let found = condition::find(cluster.conditions(), UP_TO_DATE);
        match found.filter(|found| found.observed_generation >= asked.metadata.generation) {
            Some(found) if found.reason == UNKNOWN_VERSION => {
                set(&before.spec.version).await?;
                return Err(BadInput(found.message.clone()).into());
            }
            Some(found) if found.status == "True" && cluster.phase() == Phase::Ready => {
                let done = format!("cluster {} runs {} ({:.1?})", key.name, cluster.version(), began.elapsed());
                return options.output.print(done, json!(*cluster));
            }
            Some(found) if found.status != "True" && found.message != step => {
                step.clone_from(&found.message);
                output::note(output::plain(&step));
            }
            _ => {}
        }
        ensure!(
            began.elapsed() < options.timeout,
            "cluster {} is not upgraded in time: {}",
            key.name,
            output::plain(&step)
        );
        followed.tick().await;
    }
}
