//! What `slipway up` and its local nodes need of this machine.

use std::path::Path;

use slipway_host::{Capacity, fitness};
use slipway_operator::describe;
use slipway_programs::{Programs, Release, find_on_path, version_of};
use slipway_provider_local::NEEDED_PROGRAMS;

use super::Check;
use crate::installation::{Installation, PREFERRED_ETCD};
use crate::places::Places;

const OLDEST_KERNEL: (u32, u32) = (5, 13);
const GIB: f64 = (1 << 30) as f64;
/// In GiB: what one cluster with a node takes.
const LEAST_MEMORY: f64 = 2.0;
const LEAST_DISK: f64 = 5.0;
/// A node takes about ten.
const LEAST_INOTIFY_INSTANCES: u64 = 256;

pub fn checks(places: &Places) -> Vec<Check> {
    let (programs, dir) = (&places.programs, places.state_dir.ancestors().find(|dir| dir.exists()));
    let dir = dir.unwrap_or(Path::new("/"));
    let mut all = vec![kernel(&rustix::system::uname().release().to_string_lossy()), sandboxes(), cgroups()];
    all.extend([file_system(dir), disk(dir), memory(dir), inotify(), pinned(programs)]);
    all.extend(system_programs(programs));
    all.push(etcd(places));
    all
}

fn kernel(release: &str) -> Check {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    if numbers.next().zip(numbers.next()).is_some_and(|version| version >= OLDEST_KERNEL) {
        return Check::ok("Kernel", format_args!("Linux {release}"));
    }
    let (major, minor) = OLDEST_KERNEL;
    Check::failed(
        "Kernel",
        format_args!("Linux {release} is too old for local nodes"),
        format_args!("boot {major}.{minor} or newer"),
    )
}

fn sandboxes() -> Check {
    if !rustix::process::geteuid().is_root() {
        return Check::skipped("Sandboxes", "only root can make them, and check that: `sudo slipway doctor`");
    }
    match fitness::try_namespaces() {
        Ok(()) => Check::ok("Sandboxes", "namespaces can be made"),
        Err(error) => Check::failed(
            "Sandboxes",
            format_args!("namespaces cannot be made: {}", describe(&error)),
            "run Slipway outside this container, or make that privileged",
        ),
    }
}

fn cgroups() -> Check {
    match fitness::lacking_cgroup_controllers() {
        Ok(lacking) if lacking.is_empty() => Check::ok("Cgroups", "they have the controllers that a kubelet needs"),
        Ok(lacking) => Check::failed(
            "Cgroups",
            format_args!("they lack the controllers {}", lacking.join(", ")),
            format_args!("boot with cgroup_enable={}, or in a container have them delegated", lacking[0]),
        ),
        Err(error) => Check::failed("Cgroups", describe(&error), "mount -t cgroup2 none /sys/fs/cgroup"),
    }
}

fn file_system(dir: &Path) -> Check {
    match fitness::unfit_file_system(dir) {
        None => Check::ok("File system", format_args!("that of {} can hold nodes", dir.display())),
        Some(kind) => Check::failed(
            "File system",
            format_args!("{} is on {kind}, to which overlayfs cannot write", dir.display()),
            "give a --state-dir on ext4 or XFS",
        ),
    }
}

fn disk(dir: &Path) -> Check {
    let (free, remedy) =
        (slipway_host::free_bytes(dir).unwrap_or(0) as f64 / GIB, "free some, or give another --state-dir");
    let finding = format!("{free:.1} GiB free in {}", dir.display());
    match slipway_host::full_disk(dir) {
        Some(cause) => Check::failed("Disk", cause, remedy),
        None if free < LEAST_DISK => Check::warning("Disk", finding, remedy),
        None => Check::ok("Disk", finding),
    }
}

fn memory(dir: &Path) -> Check {
    match Capacity::measure(dir).map(|host| (host.cpus, host.memory_bytes as f64 / GIB)) {
        Ok((cpus, memory)) if memory >= LEAST_MEMORY => Check::ok("Size", format_args!("{cpus} CPUs, {memory:.1} GiB")),
        Ok((_, memory)) => Check::warning(
            "Size",
            format_args!("{memory:.1} GiB of memory hardly hold a cluster with a node"),
            format_args!("give this machine, or Slipway's cgroup, at least {LEAST_MEMORY} GiB"),
        ),
        Err(error) => Check::skipped("Size", describe(&error)),
    }
}

fn inotify() -> Check {
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_instances");
    match limit.ok().and_then(|text| text.trim().parse::<u64>().ok()) {
        Some(most @ LEAST_INOTIFY_INSTANCES..) => Check::ok("inotify", format_args!("{most} instances")),
        Some(most) => Check::warning(
            "inotify",
            format_args!("{most} instances do for about {} local nodes", most / 10),
            "sysctl -w fs.inotify.max_user_instances=1024, and keep that in /etc/sysctl.d",
        ),
        None => Check::skipped("inotify", "its limit cannot be read"),
    }
}

fn pinned(programs: &Programs) -> Check {
    match programs.missing(Release::newest()).len() {
        0 => Check::ok("Kubernetes", format_args!("{} has been fetched", Release::newest().version)),
        count => Check::warning(
            "Kubernetes",
            format_args!("{count} pinned package(s) are not in {}", programs.cache_dir.display()),
            "run `slipway fetch` as the user who runs `up`, which also does that unless it is --offline",
        ),
    }
}

fn system_programs(programs: &Programs) -> Vec<Check> {
    let release = Release::newest();
    let of_system = NEEDED_PROGRAMS.into_iter().filter(|program| !release.is_pinned(program));
    let lacking = of_system.filter_map(|program| Some((program, programs.path(program, release).err()?.to_string())));
    let mut all = Vec::from_iter(lacking.map(|(program, complaint)| {
        let (finding, remedy) = complaint.split_once("; ").unwrap_or((&complaint, "install it"));
        Check::failed(program, finding, remedy)
    }));
    if find_on_path("iptables").is_none() {
        all.push(Check::warning("iptables", "it is not on PATH, so pods get no host ports", "install it"));
    }
    if all.is_empty() { vec![Check::ok("Programs", "containerd, nft, iptables and busybox are there")] } else { all }
}

fn etcd(places: &Places) -> Check {
    let chosen = match Installation::read(&places.state_dir) {
        Ok(Some(installation)) => installation.etcd,
        Ok(None) => Installation::first_etcd(&places.programs),
        Err(_) if !rustix::process::geteuid().is_root() => {
            return Check::skipped("etcd", "only root can tell which it is");
        }
        Err(error) => return Check::failed("State", describe(&error), "restore a backup into a new --state-dir"),
    };
    let remedy = "install etcd 3.5, and start once with `up --etcd FILE`";
    match chosen.map(|program| version_of(&program).map(|version| (version, program))) {
        Some(Ok(((major, minor), program))) if (major, minor) >= PREFERRED_ETCD => {
            Check::ok("etcd", format_args!("{major}.{minor}, at {}", program.display()))
        }
        Some(Err(error)) => {
            Check::failed("etcd", describe(&error), "put it back, or name another with `up --etcd FILE`")
        }
        _ => Check::warning("etcd", "with 3.4, a request can fail while another cluster is being created", remedy),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Failed, Ok};
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        let releases = ["5.4.0-216-generic", "5.13.0", "5.15.167.4-microsoft-standard-WSL2", "10.1", ""];
        assert_eq!(releases.map(|release| kernel(release).verdict), [Failed, Ok, Ok, Ok, Failed]);
    }
}
