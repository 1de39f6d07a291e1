use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_registry::Name;

use crate::BadInput;
use crate::cli::Named;
use crate::connection::{Connection, Need, waiting_for};
use crate::control::{self, Loaded, Request};
use crate::output::Output;
use crate::places::Places;

#[derive(Subcommand)]
pub enum Command {
    /// Put the images of an OCI or Docker archive on a cluster's local nodes, present and future
    Load(Options),
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: Named,
    /// The archive, which may be compressed with gzip, zstd or bzip2; - reads standard input
    file: PathBuf,
    /// The name for the archive's one image, instead of its own
    #[arg(long, value_name = "IMAGE", value_parser = tagged_name)]
    tag: Option<Name>,
    #[command(flatten)]
    output: Output,
}

fn tagged_name(text: &str) -> Result<Name, String> {
    if text.contains('@') { Err("give a tag, not a digest".to_owned()) } else { text.parse() }
}

pub async fn run(places: &Places, Command::Load(options): Command) -> Result<()> {
    let file = options.file.display();
    let archive = open(&options.file).map_err(|error| BadInput(format!("cannot load {file}: {error}")))?;
    let connection = Connection::open(places, Need::Controllers).await?;
    let key = options.cluster.key(&connection).await?;
    let cluster = connection.cluster(&key).await?;
    if let Some(site) = cluster.remote_site() {
        bail!("cluster {} is at site {site}; images are loaded on the machine that its nodes are on", key.name);
    }
    ensure!(!cluster.spec.is_attached(), "cluster {} is attached, and has no local nodes to take images", key.name);
    let cluster_id = cluster.id().filter(|_| cluster.metadata.deletion_timestamp.is_none());
    let cluster_id =
        cluster_id.with_context(|| format!("cluster {} takes no images: {}", key.name, waiting_for(&cluster)))?;

    let request = Request::LoadImages { cluster_id: cluster_id.to_owned(), name: options.tag };
    let stream = control::connect(&places.state_dir).with_context(|| {
        format!(
            "cannot reach the Slipway in {}; images are loaded on the machine that it runs on",
            places.state_dir.display()
        )
    })?;
    let loaded = tokio::task::spawn_blocking(move || control::call(stream, &request, archive)).await?;
    let Loaded { images, nodes } = loaded.with_context(|| format!("cannot load {file}"))?;

    let mut lines: Vec<String> = images.iter().map(|image| format!("loaded {}", image.name)).collect();
    lines.push(format!("cluster {} has {} node(s) now, and new ones get the images too", key.name, nodes.len()));
    let images: Vec<_> = images.iter().map(|image| json!({"name": image.name, "digest": image.digest})).collect();
    options.output.print(lines.join("\n"), json!({"images": images, "nodes": nodes}))
}

fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        ensure!(!std::io::stdin().is_terminal(), "standard input is a terminal; pipe an archive in");
        return Ok(Box::new(std::io::stdin()));
    }
    ensure!(!path.is_dir(), "it is a directory; for an OCI layout, pipe in `tar -C DIR -c .`");
    Ok(Box::new(File::open(path)?))
}
