//! Where a command gets instance types and their prices: a file, the caller's AWS account, or Provider `ec2`'s.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::provider::ProviderSpec;
use slipway_aws::{Aws, Credentials, Settings, ambient_region};
use slipway_catalog::Catalog;
use slipway_provider::CatalogSource;

use crate::{BadInput, output};

pub struct Prices {
    pub catalog: Catalog,
    pub region: String,
}

pub fn read(path: &Path) -> Result<Catalog, BadInput> {
    let fault = |cause: &dyn std::fmt::Display| BadInput(format!("{}: {cause}", path.display()));
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(slipway_catalog::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| fault(&error))?;
    Catalog::parse(&bytes).map_err(|error| fault(&error))
}

/// With no profile, the credentials are found as the AWS CLI finds them. `fallback` has the prices that AWS does not give.
pub async fn of_caller(profile: Option<String>, region: Option<String>, fallback: Option<&Catalog>) -> Result<Prices> {
    let region = match region {
        Some(region) => region,
        None => ambient_region(profile.as_deref()).await.ok_or_else(|| {
            BadInput("the AWS profile has no region; give one with --region or AWS_REGION".to_owned())
        })?,
    };
    let credentials = Credentials::Ambient { profile };
    ask(Aws::new(Settings { region, endpoints: Default::default(), credentials })?, fallback).await
}

/// Needs the right to read the Provider's Secret.
pub async fn of_provider(management: &Client, spec: &ProviderSpec) -> Result<Prices> {
    let settings = spec.ec2.as_ref().context("Provider ec2 has no spec.ec2; use your own account with --aws")?;
    let mut fallback = None;
    if let Some(name) = spec.catalogs.first() {
        let map = Api::<ConfigMap>::namespaced(management.clone(), SYSTEM_NAMESPACE).get_opt(name).await?;
        let source = CatalogSource { name: name.clone(), map: map.map(Into::into) };
        fallback =
            Some(source.content().and_then(|csv| Ok(Catalog::parse(csv)?)).with_context(|| format!("catalog {name}"))?);
    }
    ask(slipway_provider_ec2::connect_once(management, settings).await?, fallback.as_ref()).await
}

async fn ask(aws: Aws, fallback: Option<&Catalog>) -> Result<Prices> {
    output::note(format_args!("reading the instance types and prices of {}", aws.region()));
    let catalog = aws.catalog(fallback).await.context("cannot read the instance types from AWS")?;
    Ok(Prices { catalog, region: aws.region().to_owned() })
}
