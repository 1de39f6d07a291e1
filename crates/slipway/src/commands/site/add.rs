use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use http::uri::Authority;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource};
use serde_json::json;
use slipway_api::Site;
use slipway_api::condition::{self, READY};
use slipway_api::names::{MANAGEMENT_ID, SYSTEM_NAMESPACE, server_name};
use slipway_api::quantity::Resources;
use slipway_api::site::SiteSpec;

use super::{Named, PATIENCE};
use crate::connection::{Connection, Need, poll};
use crate::places::Places;
use crate::{BadInput, attach, cli, output};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    site: Named,
    /// An administrator's kubeconfig for it, as from `slipway kubeconfig --server HOST:PORT` there
    #[arg(long, value_name = "KUBECONFIG")]
    from: PathBuf,
    /// The context of that file [default: its current one]
    #[arg(long)]
    context: Option<String>,
    /// Its port for all clusters [default: the server of a kubeconfig from `slipway up`]
    #[arg(long, value_name = "HOST:PORT")]
    gateway: Option<Authority>,
    /// What Locations select it by, such as region=east
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = cli::pair)]
    label: Vec<(String, String)>,
    /// The most clusters, and the most in their limits, such as clusters=100,cpu=512
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = cli::load)]
    capacity: Vec<(String, i64)>,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let (name, access) = (&options.site.name, attach::read(&options.from, options.context.as_deref(), "add a site")?);
    let is_through_gateway = access.server_name() == Some(&server_name(MANAGEMENT_ID));
    let gateway = match (&options.gateway, access.server().strip_prefix("https://")) {
        (Some(given), _) => given.to_string(),
        (None, Some(own)) if is_through_gateway => own.to_owned(),
        _ => {
            bail!(BadInput("give --gateway, the address at which this Slipway reaches that one's clusters".to_owned()))
        }
    };
    let (connection, reference) = (Connection::open(places, Need::Controllers).await?, attach::new_reference(name));
    let spec = SiteSpec {
        kubeconfig_secret_ref: Some(reference.clone()),
        gateway: Some(gateway),
        capacity: Resources(options.capacity.into_iter().collect()),
        ..SiteSpec::default()
    };
    let (api, mut site) = (Api::<Site>::all(connection.client.clone()), Site::new(name, spec));
    site.metadata.labels = Some(options.label.into_iter().collect());
    let site = match api.create(&PostParams::default(), &site).await {
        Err(kube::Error::Api(status)) if status.code == 409 => bail!("site {name} already exists; choose another name"),
        Err(kube::Error::Api(status)) if status.code == 422 => bail!(BadInput(status.message)),
        other => other.with_context(|| format!("cannot add site {name}"))?,
    };

    let join = async {
        attach::store(&connection, site.owner_ref(&()), SYSTEM_NAMESPACE, &reference, &access).await?;
        poll(PATIENCE, "it does not answer", async || {
            let site = api.get(name).await?;
            match condition::find(site.conditions(), READY) {
                Some(ready) if ready.status == "True" => Ok(Ok(site)),
                // It may have been looked at before its Secret was there.
                Some(ready) if !ready.message.contains(&reference.name) => bail!("{}", output::plain(&ready.message)),
                _ => Ok(Err(String::new())),
            }
        })
        .await
    };
    match join.await {
        Ok(site) => options.site.output.print(format_args!("site {name} is ready"), json!(site)),
        Err(error) => {
            api.delete(name, &DeleteParams::default()).await?;
            poll(PATIENCE, "it is still being removed", async || {
                Ok(api.get_opt(name).await?.map_or(Ok(()), |_| Err(String::new())))
            })
            .await?;
            Err(error.context(format!("site {name} has not been added")))
        }
    }
}
