//! This machine: processes, namespaces, cgroups and links. The only crate with `unsafe`.
//!
//! Whatever is started here outlives Slipway and is described by files under the state directory, so that the next
//! start can adopt it and `slipway down` can remove it.

mod announce;
mod capacity;
mod cgroup;
pub mod files;
pub mod fitness;
mod held;
mod init;
mod launch;
mod links;
mod logs;
mod namespace;
mod network;
mod process;
pub mod ranges;
mod rootfs;
pub mod site;
mod supervisor;
mod systemd;
mod way_out;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use capacity::{Capacity, free_bytes, full_disk, resident_bytes};
pub use cgroup::{Cgroup, Limits};
pub use held::{HeldAddresses, Holdings, Placements, RECORD as HELD_ADDRESSES_RECORD};
pub use launch::{Command, LAUNCH_ARGUMENT, Run, Sandbox, Spec, launch};
pub use logs::rotate_logs;
pub use namespace::NetNamespace;
pub use network::{Endpoint, Network};
pub use process::{PidLock, Process};
pub use rootfs::Mount;
pub use supervisor::{Supervisor, Unit};
pub use systemd::enter_delegated_cgroup;
pub use way_out::{Firewall, RECORD as WAY_OUT_RECORD, WayOut};

/// One installation's share of this machine.
pub struct Host {
    pub state_dir: PathBuf,
    /// Tells this state directory's cgroups, links and rules from those of any other.
    pub installation: String,
    pub supervisor: Supervisor,
    isolation: Result<Cgroup, String>,
}

impl Host {
    pub fn open(state_dir: &Path, installation: &str) -> Self {
        let isolation = if rustix::process::geteuid().is_root() {
            namespace::probe()
                .and_then(|()| Cgroup::of_installation(&cgroup_record(state_dir), installation))
                .map_err(|error| format!("Slipway may not make namespaces and cgroups here ({error:#}); in a container, it must be privileged"))
        } else {
            Err("Slipway is not running as root; start it with `sudo slipway up`".to_owned())
        };
        let (state_dir, installation) = (state_dir.to_owned(), installation.to_owned());
        Self { state_dir, installation, supervisor: Supervisor::default(), isolation }
    }

    /// The cgroup that sandboxes go under, or why there can be no sandboxes.
    pub fn isolation(&self) -> Result<&Cgroup, &str> {
        self.isolation.as_ref().map_err(String::as_str)
    }

    /// Where the [`Network`] of a control plane and its nodes is kept.
    pub fn network_dir(&self, id: &str) -> PathBuf {
        self.state_dir.join(NETWORKS).join(id)
    }
}

/// Directories under the state directory, with a subdirectory for each thing.
pub const DIRECTORIES: [&str; 7] = [MACHINES, SEEDS, PLANES, NETWORKS, DATASTORES, IMAGES, VOLUMES];
/// Those whose things have processes, in the order in which they are stopped.
const RUNNING: [&str; 5] = [MACHINES, SEEDS, PLANES, NETWORKS, DATASTORES];
pub const MACHINES: &str = "machines";
pub const SEEDS: &str = "seeds";
pub const PLANES: &str = "planes";
pub const DATASTORES: &str = "datastores";
pub const IMAGES: &str = "images";
pub const VOLUMES: &str = "volumes";
const NETWORKS: &str = "networks";

fn cgroup_record(state_dir: &Path) -> PathBuf {
    state_dir.join("cgroups.json")
}

/// Ends every process of a state directory and removes its namespaces, cgroups, addresses and way out. Data stays.
pub async fn stop_everything(state_dir: &Path, supervisor: &Supervisor) -> Result<()> {
    supervisor.close();
    let stopped = stop_processes(state_dir, supervisor).await;
    // Last, when no controller is left to repair it.
    stopped.and(HeldAddresses::release_all(state_dir).await).and(WayOut::close(state_dir).await)
}

async fn stop_processes(state_dir: &Path, supervisor: &Supervisor) -> Result<()> {
    for kind in RUNNING {
        let dirs = files::entries(&state_dir.join(kind))?;
        let stops = dirs.iter().filter(|dir| dir.is_dir()).map(|dir| async {
            supervisor.stop_all_in(dir).await?;
            NetNamespace::remove(dir)
        });
        futures::future::join_all(stops).await.into_iter().collect::<Result<()>>()?;
    }
    Cgroup::remove_installation(&cgroup_record(state_dir)).await
}
