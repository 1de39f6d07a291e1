//! Where Slipway keeps and finds things.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use slipway_host::Process;
use slipway_programs::Programs;

use crate::BadInput;
use crate::installation::RECORD;

pub const ROOT_STATE_DIR: &str = "/var/lib/slipway";
pub const ROOT_CACHE_DIR: &str = "/var/cache/slipway";
/// In the cache directory.
pub const METAL_DIR: &str = "metal";
/// In the state directory: held by `up` and `down`.
pub const LOCK: &str = "slipway.lock";
pub const KUBECONFIG: &str = "kubeconfig";
/// In the state directory: the kubectl that `up` found, for a user whose own cache is empty.
pub const KUBECTL_LINK: &str = "kubectl";

#[derive(Args)]
#[group(id = "places")]
#[command(next_help_heading = "Places")]
pub struct Options {
    /// Where clusters are kept [default: /var/lib/slipway for root and whoever started that with sudo, else ~/.local/state/slipway]
    #[arg(long, global = true, env = "SLIPWAY_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Where downloads are kept [default: /var/cache/slipway for root, else ~/.cache/slipway]
    #[arg(long, global = true, env = "SLIPWAY_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Your own programs, which are used instead of pinned ones of the same name
    #[arg(long, global = true, env = "SLIPWAY_PROGRAMS_DIR", value_name = "DIR")]
    programs_dir: Option<PathBuf>,
    /// Where the boot image and the disk images for servers are kept [default: metal in the cache directory]
    #[arg(long, global = true, env = "SLIPWAY_METAL_DIR", value_name = "DIR")]
    pub metal_dir: Option<PathBuf>,
    /// A mirror of the conda-forge channel to download from
    #[arg(long, global = true, env = "SLIPWAY_MIRROR", value_name = "URL", hide_env_values = true)]
    mirror: Option<String>,
    /// The management API to use, instead of the state directory's
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

/// Every directory is absolute.
#[derive(Clone)]
pub struct Places {
    pub state_dir: PathBuf,
    pub programs: Programs,
    pub metal_dir: PathBuf,
    pub kubeconfig: Option<PathBuf>,
    /// The flags that bring another command to the same places.
    pub flags: Vec<(&'static str, PathBuf)>,
}

impl Places {
    pub fn new(options: Options, is_starting: bool) -> Result<Self> {
        let mut flags = Vec::new();
        let mut given = |flag: &'static str, dir: Option<PathBuf>| {
            let dir = dir.map(path::absolute).transpose().with_context(|| format!("{flag} cannot be used"))?;
            flags.extend(dir.clone().map(|dir| (flag, dir)));
            anyhow::Ok(dir)
        };
        let state_dir = given("--state-dir", options.state_dir)?;
        let cache_dir = given("--cache-dir", options.cache_dir)?;
        let supplied = given("--programs-dir", options.programs_dir)?;
        let metal_dir = given("--metal-dir", options.metal_dir)?;
        if let Some(dir) = &supplied {
            ensure!(dir.is_dir(), BadInput(format!("--programs-dir {} is not a directory", dir.display())));
        }
        let state_dir = state_dir.map_or_else(|| usual_state_dir(is_starting), Ok)?;
        let cache_dir = cache_dir.map_or_else(|| usual(ROOT_CACHE_DIR, "XDG_CACHE_HOME", ".cache"), Ok)?;
        let metal_dir = metal_dir.unwrap_or_else(|| cache_dir.join(METAL_DIR));
        let programs = Programs {
            cache_dir: resolved(cache_dir),
            supplied: supplied.map(resolved),
            mirror: options.mirror,
            offline: false,
        };
        Ok(Self { state_dir: resolved(state_dir), programs, metal_dir, kubeconfig: options.kubeconfig, flags })
    }

    pub fn lock_file(&self) -> PathBuf {
        self.state_dir.join(LOCK)
    }

    pub fn management_kubeconfig(&self) -> PathBuf {
        self.state_dir.join(KUBECONFIG)
    }
}

/// One spelling for each directory: paths are part of how a running process is recognised.
fn resolved(dir: PathBuf) -> PathBuf {
    let existing = dir.ancestors().find_map(|above| Some((above.canonicalize().ok()?, dir.strip_prefix(above).ok()?)));
    existing.map_or_else(|| dir.clone(), |(real, rest)| real.components().chain(rest.components()).collect())
}

/// Root's, for the user who started that one with sudo, unless it is stopped and they have or start one of their own.
fn usual_state_dir(is_starting: bool) -> Result<PathBuf> {
    let (own, root_s) = (usual(ROOT_STATE_DIR, "XDG_STATE_HOME", ".local/state"), Path::new(ROOT_STATE_DIR));
    let is_granted = std::fs::File::open(root_s.join(KUBECONFIG)).is_ok();
    let is_running = || Process::holding(&root_s.join(LOCK)).is_ok_and(|holder| holder.is_some());
    let wants_own = is_starting || own.as_ref().is_ok_and(|own| own.join(RECORD).exists());
    if is_granted && (is_running() || !wants_own) { Ok(root_s.to_owned()) } else { own }
}

fn usual(for_root: &str, variable: &str, under_home: &str) -> Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(for_root.into());
    }
    let base = std::env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(under_home)));
    Ok(base.context("there is no home directory; give --state-dir and --cache-dir")?.join("slipway"))
}
