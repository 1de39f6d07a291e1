//! What the autoscaler would launch and remove, for manifests, for a running cluster, or for both. Only reads.

mod admission;
mod census;
mod check;
mod inputs;
mod kinds;
mod live;
mod remarks;
mod report;
mod site;
mod supply;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use slipway_autoscaler::{Advice, advise};
use slipway_catalog::DEFAULT_REGION;
use slipway_operator::Key;

use self::inputs::Inputs;
use self::remarks::{Remarks, Skipped};
use self::site::Site;
use self::supply::Supply;
use crate::connection::{Connection, Need};
use crate::output::Output;
use crate::places::Places;
use crate::prices::{self, Prices};
use crate::within::Within;
use crate::{BadInput, cli};

#[derive(Args)]
#[command(group(ArgGroup::new("input").required(true).multiple(true).args(["files", "cluster", "context"])))]
#[command(group(ArgGroup::new("prices").multiple(true).args(["catalog", "aws"])))]
pub struct Options {
    /// Manifests: files, directories, or - for standard input. With a cluster, they are a what-if on top of it
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1..)]
    files: Vec<PathBuf>,
    /// One of Slipway's clusters, with what its providers offer
    #[arg(long, value_name = "NAME", value_parser = cli::label, conflicts_with = "context")]
    cluster: Option<String>,
    #[command(flatten)]
    within: Within,
    /// Any cluster, by its context in your kubeconfig or in --kubeconfig. It is only listed
    #[arg(long, value_name = "KUBECONTEXT")]
    context: Option<String>,
    /// Instance types and their prices, such as examples/catalog.csv
    #[arg(long, value_name = "CSV")]
    catalog: Option<PathBuf>,
    /// Ask AWS for them, with your own credentials or those of a profile. A catalogue then fills in missing prices
    #[arg(long, value_name = "PROFILE", require_equals = true)]
    aws: Option<Option<String>>,
    /// The region of the catalogue's zones [default: us-east-1, or with --aws the profile's]
    #[arg(long, value_parser = cli::label, requires = "prices")]
    region: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Plan<'a> {
    #[serde(flatten)]
    advice: &'a Advice,
    skipped: Vec<Skipped<'a>>,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let advice = "give a catalogue with --catalog CSV (examples/catalog.csv is a small one), your AWS account with --aws, \
                  or one of Slipway's clusters with --cluster NAME";
    let has_prices = options.catalog.is_some() || options.aws.is_some() || options.cluster.is_some();
    ensure!(has_prices, BadInput(format!("a plan needs instance types and their prices; {advice}")));
    let catalog = options.catalog.as_deref().map(prices::read).transpose()?;

    let (mut inputs, mut site) = (Inputs::new(), None);
    if let Some(name) = &options.cluster {
        let management = Connection::open(places, Need::Api).await?;
        let key = Key::new(&options.within.namespace(&management).await?, name);
        site = Some(Site::open(places, &management, &key, &mut inputs.remarks).await?);
        live::read(&management.client_of(&key).await?, &format!("cluster {name}"), &mut inputs).await?;
    }
    if let Some(context) = &options.context {
        let client = live::client_for_context(places, context).await?;
        live::read(&client, &format!("context {context}"), &mut inputs).await?;
    }
    for manifest in slipway_manifests::read(&options.files)? {
        inputs.add_file(manifest.map_err(|fault| BadInput(fault.to_string()))?)?;
    }

    let prices = match (options.aws, catalog) {
        (Some(profile), catalog) => Some(prices::of_caller(profile, options.region, catalog.as_ref()).await?),
        (None, catalog) => {
            catalog.map(|catalog| Prices { catalog, region: options.region.unwrap_or(DEFAULT_REGION.to_owned()) })
        }
    };
    let (advice, remarks) = solve(inputs, site, prices).await?;
    let plan = Plan { advice: &advice, skipped: remarks.skipped() };
    options.output.print_either(|| report::text(&advice, &plan.skipped), &plan)
}

/// As with `--cluster` alone.
pub async fn of_cluster(places: &Places, management: &Connection, key: &Key, client: &Client) -> Result<Advice> {
    let mut inputs = Inputs::new();
    let site = Site::open(places, management, key, &mut inputs.remarks).await?;
    live::read(client, &format!("cluster {}", key.name), &mut inputs).await?;
    solve(inputs, Some(site), None).await.map(|(advice, _)| advice)
}

async fn solve(inputs: Inputs, mut site: Option<Site>, mut prices: Option<Prices>) -> Result<(Advice, Remarks)> {
    let (mut inventory, classes, mut remarks) = inputs.finish()?;
    if let Some(site) = &mut site {
        if prices.is_none() {
            prices = site.ec2_prices(&inventory, &mut remarks).await;
        }
        site.survey_prism(&inventory).await;
    }
    let (catalog, region) = prices.map(|prices| (prices.catalog, prices.region)).unzip();
    let region = region.as_deref().unwrap_or(DEFAULT_REGION);
    Supply { catalog, region, site, classes }.stock(&mut inventory, &mut remarks)?;
    let mut advice = tokio::task::spawn_blocking(|| advise(inventory, Timestamp::now())).await?;
    advice.warnings.extend(remarks.notes());
    Ok((advice, remarks))
}
