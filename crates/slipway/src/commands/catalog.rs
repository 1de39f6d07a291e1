use anyhow::{Context, Result};
use clap::Args;
use kube::Api;
use slipway_api::Provider;

use crate::connection::{Connection, Need};
use crate::places::Places;
use crate::{cli, output, prices};

#[derive(Args)]
pub struct Options {
    /// Ask with your own AWS credentials, or with those of a profile, instead of Provider ec2's
    #[arg(long, value_name = "PROFILE", require_equals = true)]
    aws: Option<Option<String>>,
    /// [default: the profile's]
    #[arg(long, value_parser = cli::label, requires = "aws")]
    region: Option<String>,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let prices = match options.aws {
        Some(profile) => prices::of_caller(profile, options.region, None).await?,
        None => {
            let client = Connection::open(places, Need::Api).await?.client;
            let provider = Api::<Provider>::all(client.clone()).get(slipway_provider_ec2::NAME).await;
            prices::of_provider(&client, &provider.context("cannot read Provider ec2")?.spec).await?
        }
    };
    output::result(prices.catalog.to_csv().trim_end())
}
