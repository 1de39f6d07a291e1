mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rustix::process::{Resource, Rlimit};
use slipway_control_plane::EmbeddedEtcd;
use slipway_host::{Host, PidLock, Process, files, site};
use slipway_programs::Programs;

use self::server::Server;
use crate::installation::Installation;
use crate::places::Places;
use crate::{BadInput, access, cli, detach, output, signals};

#[derive(Args)]
pub struct Options {
    /// Also create cluster `demo`, and serve a page from it
    #[arg(long)]
    demo: bool,
    /// Download nothing, and give nodes no way out: the programs must have been fetched
    #[arg(long)]
    offline: bool,
    /// Go on in the background, and return once Slipway and its clusters are ready
    #[arg(short, long)]
    detach: bool,
    #[arg(long = detach::CHILD_FLAG, hide = true)]
    is_child: bool,
    /// Give up unless Slipway is ready within this time
    #[arg(long, value_name = "DURATION", default_value = "Never", value_parser = cli::timeout)]
    timeout: Duration,
    /// The loopback port of the management API [default: a free one; remembered]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..))]
    api_port: Option<u16>,
    /// An address of this host, at which machines elsewhere reach their clusters [default: none can]
    #[arg(long, value_name = "IP", value_parser = site_address)]
    site_address: Option<Ipv4Addr>,
    /// Also serve every cluster, the management API and any hub at this one address, by TLS server name
    #[arg(long, value_name = "IP:PORT")]
    gateway: Option<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz here, to anyone who can reach it
    #[arg(long, value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
    /// Keep this many control planes started, so that new clusters with the default settings are ready at once
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    spares: u8,
    /// The etcd to run [default: 3.5 or newer on PATH, else the pinned one; remembered]
    #[arg(long, value_name = "FILE")]
    etcd: Option<PathBuf>,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    ensure!(
        places.kubeconfig.is_none(),
        BadInput("`up` runs its own management API, so it takes no --kubeconfig".to_owned())
    );
    if let Some(address) = options.site_address {
        let advice = "give one that it has, and that the machines can reach";
        let complaint = format!("--site-address {address} is not an address of this host; {advice}");
        ensure!(site::is_own_address(address).await?, BadInput(complaint));
    }
    let interrupted = signals::interruption()?;
    if options.detach && !options.is_child {
        return detach::start_child(interrupted).await;
    }
    prepare_process(&options)?;
    let _lock = lock(places)?;
    let programs = Programs { offline: options.offline, ..places.programs.clone() };
    let mut installation = Installation::open(&places.state_dir, &programs, options.etcd.clone())?;
    installation.api_port = options.api_port.unwrap_or(installation.api_port);
    installation.owner = access::invoking_user().or(installation.owner);
    access::hand_over(&places.lock_file(), installation.owner)?;
    let host = Arc::new(Host::open(&places.state_dir, &installation.id));
    let is_adopting = EmbeddedEtcd::is_running(&host)?;

    let server = Server {
        places,
        options: &options,
        installation: &installation,
        host: host.clone(),
        programs,
        began: Instant::now(),
    };
    let outcome = tokio::select! {
        down = server.serve() => down.map(Some),
        () = interrupted => Ok(None),
    };
    let stop = |purge: bool| super::down::stop(&places.state_dir, &host.supervisor, purge);
    match outcome {
        Err(error) if is_adopting => {
            Err(error.context("what was running is left running, and `slipway down` stops it"))
        }
        Err(error) => {
            if let Err(also) = stop(false).await {
                tracing::warn!("{also:#}");
            }
            Err(error)
        }
        Ok(None) => {
            output::note("stopping; the data stays");
            stop(false).await
        }
        Ok(Some((caller, purge))) => {
            let stopped = stop(purge).await;
            caller.reply(&stopped);
            stopped
        }
    }
}

fn site_address(text: &str) -> Result<Ipv4Addr> {
    let address: Ipv4Addr = text.parse().ok().context("give an IPv4 address, with no port")?;
    let is_special = address.is_loopback() || address.is_unspecified() || address.is_link_local();
    ensure!(!is_special, "give an address that other machines can reach");
    Ok(address)
}

fn prepare_process(options: &Options) -> Result<()> {
    if options.is_child {
        // It has already been done if this process has started over.
        let _ = rustix::process::setsid();
    }
    slipway_host::enter_delegated_cgroup()?;
    raise_descriptor_limit();
    Ok(())
}

/// Each forwarded connection takes two descriptors. Children inherit the limit.
pub fn raise_descriptor_limit() {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: Some(most.unwrap_or(u64::MAX).min(1 << 20)), maximum: most },
    );
}

pub fn lock(places: &Places) -> Result<PidLock> {
    let dir = &places.state_dir;
    if !dir.exists() {
        files::create_dir(dir, 0o700).context("choose another --state-dir")?;
    }
    if let Some(holder) = Process::holding(&places.lock_file())? {
        bail!(
            "Slipway is already running in {} as process {}; stop it with `slipway down`, or choose another --state-dir",
            dir.display(),
            holder.pid()
        );
    }
    let lock = PidLock::acquire(&places.lock_file(), format!("{}\n", std::process::id()).as_bytes())?;
    lock.with_context(|| format!("another Slipway has just started in {}", dir.display()))
}
