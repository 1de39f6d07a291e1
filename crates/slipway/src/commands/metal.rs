//! `slipway metal`: builds the image that servers boot from the network, and the one that makes them nodes.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use serde_json::json;
use slipway_api::metal::node_image_name;
use slipway_api::names::DEFAULT_VERSION;
use slipway_metal::{BOOT_DIR, IMAGES_DIR};
use slipway_metal_images::{BootImage, NodeImage};
use slipway_programs::Release;

use crate::output::{self, Output};
use crate::places::Places;
use crate::{BadInput, cli};

const AGENT: &str = "slipway-metal-agent";

#[derive(Subcommand)]
pub enum Command {
    /// Build what servers boot from the network: Debian's kernel and iPXE, and Slipway's agent
    BootImage(BootOptions),
    /// Build a disk image that makes a server or a Nutanix VM a node
    NodeImage(NodeOptions),
}

#[derive(Args)]
pub struct BootOptions {
    /// The agent, as `cargo xtask agent` builds it [default: slipway-metal-agent beside this program]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// A Debian package with firmware that the servers' NICs or disk controllers need
    #[arg(long = "firmware", value_name = "PACKAGE")]
    firmware: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct NodeOptions {
    /// The version of its kubelet, such as 1.33
    #[arg(long, value_name = "VERSION", default_value = DEFAULT_VERSION, value_parser = cli::release)]
    kubernetes: &'static Release,
    /// Its file name among Slipway's images [default: the one that Provider metal takes for that version]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// A further Debian package
    #[arg(long = "package", value_name = "PACKAGE")]
    packages: Vec<String>,
    /// An OCI or Docker archive, whose images the node has from the start
    #[arg(long, value_name = "FILE")]
    preload: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, command: Command) -> Result<()> {
    match command {
        Command::BootImage(options) => boot_image(places, options).await,
        Command::NodeImage(options) => node_image(places, options).await,
    }
}

async fn boot_image(places: &Places, options: BootOptions) -> Result<()> {
    let agent = options.agent.map_or_else(|| std::env::current_exe().map(|own| own.with_file_name(AGENT)), Ok)?;
    let advice = "build it with `cargo xtask agent`, and name it with --agent";
    ensure!(agent.is_file(), BadInput(format!("there is no agent at {}; {advice}", agent.display())));
    let into = places.metal_dir.join(BOOT_DIR);
    std::fs::create_dir_all(&into).with_context(|| format!("cannot make {}", into.display()))?;
    let image = BootImage { agent, into: into.clone(), extra_packages: options.firmware };
    let built = tokio::task::spawn_blocking(move || image.build(&|step| output::note(step))).await??;
    let mut all = json!(built);
    all["dir"] = json!(into);
    let size = HumanBytes(built.kernel_bytes + built.initrd_bytes);
    options
        .output
        .print(format_args!("{} has the agent with Linux {} ({size})", into.display(), built.kernel_version), all)
}

async fn node_image(places: &Places, options: NodeOptions) -> Result<()> {
    let (release, dir) = (options.kubernetes, places.metal_dir.join(IMAGES_DIR));
    let name = options.name.unwrap_or_else(|| node_image_name(release.version));
    let advice = "use letters, digits, '.', '-' and '_', and start with a letter or a digit";
    let into = slipway_metal::file_in(&dir, &name).ok_or_else(|| BadInput(format!("--name {name:?}: {advice}")))?;
    if let Some(missing) = options.preload.iter().find(|archive| !archive.is_file()) {
        return Err(BadInput(format!("--preload {} is not a file", missing.display())).into());
    }
    super::fetch::fetch(&places.programs, release).await?;
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let image = NodeImage { release, into: into.clone(), extra_packages: options.packages, preload: options.preload };
    let programs = places.programs.clone();
    let built = tokio::task::spawn_blocking(move || image.build(&programs, &|step| output::note(step))).await??;
    let mut all = json!(built);
    all["file"] = json!(into);
    let (size, disk) = (HumanBytes(built.bytes), HumanBytes(built.disk_bytes));
    options.output.print(
        format_args!("{} has Kubernetes {} ({size}, for a disk of {disk} or more)", into.display(), release.version),
        all,
    )
}
