use anyhow::{Result, ensure};
use clap::Args;
use http::uri::Authority;
use serde_json::{Value, json};
use slipway_api::names;
use slipway_operator::Key;

use crate::connection::{self, Connection, Need};
use crate::contexts::Contexts;
use crate::output::Output;
use crate::places::Places;
use crate::within::Within;
use crate::{BadInput, cli, contexts};

#[derive(Args)]
pub struct Options {
    /// The cluster's name
    #[arg(value_parser = cli::label)]
    name: Option<String>,
    #[command(flatten)]
    within: Within,
    /// Name this address instead of its own, such as that of the port for all clusters
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Authority>,
    /// Add it to your own kubeconfig as the current context, instead of printing it
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    ensure!(
        !options.merge || options.name.is_some() || connection::management_kubeconfig(places)?.1,
        BadInput("with no name, --merge takes only the kubeconfig of a state directory".to_owned())
    );
    let (mut text, context) = text_of(places, options.name.as_deref(), &options.within).await?;
    let mut kubeconfig: Value = serde_saphyr::from_str(&text)?;
    if let Some(server) = &options.server {
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{server}"));
        text = contexts::yaml(&kubeconfig)?;
    }
    if !options.merge {
        return options.output.print(text.trim_end(), kubeconfig);
    }
    let file = Contexts::of(places)?.merge(&kubeconfig, &context)?;
    options.output.print(
        format_args!("context {context} is now the current one in {}", file.display()),
        json!({"context": context, "file": file}),
    )
}

/// A cluster's kubeconfig, or with no name the management API's; and the name of its context among others.
pub async fn text_of(places: &Places, name: Option<&str>, within: &Within) -> Result<(String, String)> {
    let Some(name) = name else {
        return Ok((contexts::yaml(&connection::management_kubeconfig(places)?.0)?, "slipway".to_owned()));
    };
    let connection = Connection::open(places, Need::Api).await?;
    let namespace = within.namespace(&connection).await?;
    Ok((connection.kubeconfig(&Key::new(&namespace, name)).await?, names::context(&namespace, name)))
}
