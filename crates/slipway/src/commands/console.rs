use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use clap::Args;
use kube::Client;
use serde_json::json;
use slipway_autoscaler::Advice;
use slipway_console::{Commands, Console, Door};
use slipway_operator::Key;
use tempfile::NamedTempFile;

use crate::connection::{Connection, Need};
use crate::output::{self, Output};
use crate::places::Places;
use crate::signals;
use crate::within::Within;

#[derive(Args)]
pub struct Options {
    /// Where it listens; port 0 is a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// A further host name to answer to, such as that of a proxy in front of it
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// Only print its address, and start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    output: Output,
}

struct OwnCommands {
    connection: Connection,
    places: Places,
}

#[async_trait]
impl Commands for OwnCommands {
    async fn kubeconfig(&self, cluster: &Key) -> Result<String> {
        self.connection.kubeconfig(cluster).await
    }

    async fn client(&self, cluster: &Key) -> Result<Client> {
        self.connection.client_of(cluster).await
    }

    async fn plan(&self, cluster: &Key, client: &Client) -> Result<Advice> {
        super::plan::of_cluster(&self.places, &self.connection, cluster, client).await
    }
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let (connection, interrupted) = (Connection::open(places, Need::Api).await?, signals::interruption()?);
    let listener = slipway_gateway::listen(options.listen)
        .with_context(|| format!("cannot listen on {}; choose another with --listen", options.listen))?;
    let mut address = listener.local_addr()?;
    let door = Door::new(address.ip(), &options.hosts)?;
    if !address.ip().is_loopback() {
        output::note(
            "warning: the console has no TLS, so this network can read its token and the kubeconfigs it serves",
        );
    }
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    let url = format!("http://{address}/#token={}", door.token());
    let (client, namespace) = (connection.client.clone(), options.within.narrowed(&connection).await?);
    let commands = Arc::new(OwnCommands { connection, places: places.clone() });
    let console = Console::open(&client, namespace, commands, door).await.context("cannot list Clusters")?;

    options.output.print(&url, json!({"url": url}))?;
    output::note("whoever has that address has your rights, until Ctrl-C here");
    // Without a browser, the printed address will do.
    let _page = (!options.no_open).then(|| open_browser(&url));
    tokio::select! {
        () = console.serve(listener) => Ok(()),
        () = interrupted => Ok(()),
    }
}

/// Through a private file, since every user can read a command line.
fn open_browser(url: &str) -> Result<NamedTempFile> {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    anyhow::ensure!(has_screen, "there is no screen");
    let mut page = tempfile::Builder::new().prefix("slipway-console-").suffix(".html").tempfile()?;
    write!(page, r#"<!doctype html><title>Slipway</title><meta http-equiv="refresh" content="0; url={url}">"#)?;
    Command::new("xdg-open")
        .arg(page.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(page)
}
