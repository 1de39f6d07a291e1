//! Control groups, version 1, version 2 or both at once.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::{files, rootfs, systemd};

const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// Processes and threads, so that a fork bomb stays in its sandbox.
const MOST_TASKS: u64 = 16_384;
const REMOVAL_LIMIT: Duration = Duration::from_secs(30);
/// What a kubelet cannot start without.
const NEEDED: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: u64,
    pub memory_bytes: u64,
}

/// The same path in every hierarchy. It need not exist yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    hierarchies: Vec<Hierarchy>,
    path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hierarchy {
    /// As in `/proc/self/cgroup`: empty for version 2.
    controllers: String,
    mount_point: PathBuf,
    /// The existing cgroup that ours go under.
    base: PathBuf,
}

impl Cgroup {
    /// The cgroup of an installation. It is recorded, since the next start may come from another cgroup.
    pub(crate) fn of_installation(record: &Path, installation: &str) -> Result<Self> {
        if let Some(recorded) = files::read_json::<Self>(record)? {
            if recorded.dirs().all(|dir| dir.is_dir()) {
                return Ok(recorded);
            }
            recorded.remove_now()?;
        }
        let mut cgroup = Self { hierarchies: own_hierarchies()?, path: format!("slipway-{installation}").into() };
        if cgroup.is_v2() {
            cgroup.hierarchies[0].choose_v2_base()?;
        }
        files::write_json(record, &cgroup)?;
        cgroup.create()?;
        Ok(cgroup)
    }

    pub(crate) async fn remove_installation(record: &Path) -> Result<()> {
        if let Some(cgroup) = files::read_json::<Self>(record)? {
            cgroup.remove().await?;
            fs::remove_file(record)?;
        }
        Ok(())
    }

    pub fn child(&self, name: &str) -> Self {
        Self { hierarchies: self.hierarchies.clone(), path: self.path.join(name) }
    }

    /// Kills whatever is left in it, and removes it with all below it.
    pub async fn remove(&self) -> Result<()> {
        let cgroup = self.clone();
        tokio::task::spawn_blocking(move || cgroup.remove_now()).await?
    }

    fn remove_now(&self) -> Result<()> {
        let deadline = Instant::now() + REMOVAL_LIMIT;
        loop {
            let outcomes: Vec<Result<()>> = self.dirs().map(|dir| remove_tree(&dir)).collect();
            match outcomes.into_iter().collect() {
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
                outcome => return outcome,
            }
        }
    }

    /// Moves the calling process into this cgroup, cleared of any earlier run.
    pub(crate) fn recreate_and_join(&self, limits: Option<Limits>) -> Result<()> {
        self.remove_now()?;
        self.create()?;
        for dir in self.dirs() {
            if let Some(limits) = limits {
                set_limits(&dir, limits)?;
            }
            write(&dir, "cgroup.procs", "0")?;
        }
        Ok(())
    }

    /// In a new cgroup namespace: mounts the hierarchies as the host has them.
    pub(crate) fn mount_own_view(&self) -> Result<()> {
        let top = Path::new(MOUNT_POINT);
        if self.is_v2() {
            rootfs::mount_new("cgroup2", top, "")?;
            move_to_leaf(top, "init")?;
            return delegate_controllers(top);
        }
        rootfs::mount_new("tmpfs", top, "mode=755")?;
        for Hierarchy { controllers, mount_point, .. } in &self.hierarchies {
            let name = Path::new(mount_point.file_name().unwrap_or_default());
            let (kind, options) = match controllers.as_str() {
                "" => ("cgroup2", String::new()),
                named if named.starts_with("name=") => ("cgroup", format!("none,{named}")),
                listed => ("cgroup", listed.to_owned()),
            };
            rootfs::mount_new(kind, &top.join(name), &options)
                .with_context(|| format!("cannot mount cgroup {name:?}"))?;
            for controller in controllers.split(',').filter(|_| controllers.contains(',')) {
                rootfs::link(name, &top.join(controller))?;
            }
        }
        Ok(())
    }

    fn create(&self) -> Result<()> {
        for hierarchy in &self.hierarchies {
            let mut parent = hierarchy.base.clone();
            for name in &self.path {
                let dir = parent.join(name);
                if self.is_v2() {
                    delegate_controllers(&parent)?;
                }
                fs::create_dir_all(&dir).with_context(|| format!("cannot create cgroup {}", dir.display()))?;
                // In version 1 a new cpuset is empty, and takes no process until it is filled.
                for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| hierarchy.has("cpuset")) {
                    if dir.join(file).exists() && read(&dir, file)?.is_empty() {
                        write(&dir, file, &read(&parent, file)?)?;
                    }
                }
                parent = dir;
            }
        }
        Ok(())
    }

    fn dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.base.join(&self.path))
    }

    fn is_v2(&self) -> bool {
        matches!(&self.hierarchies[..], [only] if only.controllers.is_empty())
    }
}

impl Hierarchy {
    fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|name| name == controller)
    }

    /// In version 2, a cgroup that has processes cannot hand controllers down. Slipway stays under its own cgroup
    /// when systemd has delegated that or it has it to itself, as in a container, and otherwise goes to the top.
    fn choose_v2_base(&mut self) -> Result<()> {
        let lacking = |dir: &Path| -> Result<Option<&str>> {
            let available = read(dir, "cgroup.controllers")?;
            Ok(NEEDED.into_iter().find(|needed| !available.split(' ').any(|name| name == *needed)))
        };
        let alone = read(&self.base, "cgroup.procs")? == std::process::id().to_string();
        if !systemd::is_running() && (!alone || lacking(&self.base)?.is_some()) {
            self.base = self.mount_point.clone();
        }
        if let Some(controller) = lacking(&self.base)? {
            bail!("the {controller} controller is not available in {}", self.base.display());
        }
        // The true root, which has no `cgroup.type`, is exempt from the rule.
        if self.base.join("cgroup.type").exists() {
            move_to_leaf(&self.base, "init")?;
        }
        Ok(())
    }
}

fn move_to_leaf(dir: &Path, name: &str) -> Result<()> {
    let leaf = dir.join(name);
    fs::create_dir_all(&leaf)?;
    for pid in read(dir, "cgroup.procs")?.lines() {
        // One may have ended meanwhile. One that really stays makes the next step fail.
        let _ = write(&leaf, "cgroup.procs", pid);
    }
    Ok(())
}

fn delegate_controllers(dir: &Path) -> Result<()> {
    let available = read(dir, "cgroup.controllers")?;
    let wanted = available.split(' ').filter(|name| NEEDED.contains(name) || ["io", "hugetlb"].contains(name));
    write(dir, "cgroup.subtree_control", &wanted.map(|name| format!("+{name} ")).collect::<String>())
}

/// Memory is a ceiling. CPUs are a share, so that a node may use what the others leave idle.
fn set_limits(dir: &Path, limits: Limits) -> Result<()> {
    let settings = [
        ("memory.max", limits.memory_bytes),
        ("memory.limit_in_bytes", limits.memory_bytes),
        ("pids.max", MOST_TASKS),
        ("cpu.weight", (limits.cpus * 100).min(10_000)),
        ("cpu.shares", limits.cpus * 1024),
    ];
    let mut present = settings.into_iter().filter(|(file, _)| dir.join(file).exists());
    present.try_for_each(|(file, value)| write(dir, file, &value.to_string()))
}

fn remove_tree(dir: &Path) -> Result<()> {
    // A frozen process cannot die.
    if dir.join("freezer.state").exists() {
        let _ = write(dir, "freezer.state", "THAWED");
    }
    let below: Vec<Result<()>> =
        files::entries(dir)?.iter().filter(|path| path.is_dir()).map(|path| remove_tree(path)).collect();
    // Seen from a pid namespace, outsiders are listed as 0, which `Pid` refuses.
    for pid in read(dir, "cgroup.procs").unwrap_or_default().lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
    {
        let _ = kill_process(pid, Signal::KILL);
    }
    below.into_iter().collect::<Result<()>>()?;
    match fs::remove_dir(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove cgroup {}", dir.display()))
        }
        _ => Ok(()),
    }
}

/// The lowest memory limit on the calling process's cgroup or above it.
pub(crate) fn own_memory_limit() -> Option<u64> {
    let hierarchies = own_hierarchies().ok()?;
    let dirs =
        hierarchies.iter().flat_map(|own| own.base.ancestors().take_while(|dir| dir.starts_with(&own.mount_point)));
    dirs.flat_map(|dir| ["memory.max", "memory.limit_in_bytes"].map(|file| read(dir, file).ok()?.parse().ok()))
        .flatten()
        .min()
}

/// The calling process's cgroup in each hierarchy.
pub(crate) fn own_dirs() -> Vec<PathBuf> {
    own_hierarchies().unwrap_or_default().into_iter().map(|own| own.base).collect()
}

/// Of those that a kubelet needs.
pub fn lacking_controllers() -> Result<Vec<&'static str>> {
    let all = own_hierarchies()?;
    let unified = match &all[..] {
        [only] if only.controllers.is_empty() => read(&only.mount_point, "cgroup.controllers")?,
        _ => String::new(),
    };
    let is_there =
        |needed: &str| unified.split(' ').any(|name| name == needed) || all.iter().any(|one| one.has(needed));
    Ok(NEEDED.into_iter().filter(|needed| !is_there(needed)).collect())
}

fn own_hierarchies() -> Result<Vec<Hierarchy>> {
    let found = hierarchies(&fs::read_to_string("/proc/self/cgroup")?, &fs::read_to_string("/proc/self/mountinfo")?);
    ensure!(!found.is_empty(), "no cgroup file system is mounted at {MOUNT_POINT}");
    Ok(found)
}

/// Pairs each line of `/proc/self/cgroup` with the mount through which that cgroup can be seen.
fn hierarchies(memberships: &str, mountinfo: &str) -> Vec<Hierarchy> {
    let locate = |membership: &str, mount: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        let (before, after) = mount.split_once(" - ")?;
        let (root, mount_point) = (before.split(' ').nth(3)?, Path::new(before.split(' ').nth(4)?));
        let (kind, options) = (after.split(' ').next()?, after.split(' ').nth(2)?);
        let same = match controllers {
            "" => kind == "cgroup2",
            _ => kind == "cgroup" && controllers.split(',').all(|name| options.split(',').any(|option| option == name)),
        };
        let base = mount_point.join(Path::new(path).strip_prefix(root).ok()?);
        (same && mount_point.starts_with(MOUNT_POINT)).then(|| Hierarchy {
            controllers: controllers.to_owned(),
            mount_point: mount_point.to_owned(),
            base,
        })
    };
    memberships.lines().filter_map(|membership| mountinfo.lines().find_map(|mount| locate(membership, mount))).collect()
}

fn read(dir: &Path, file: &str) -> Result<String> {
    let path = dir.join(file);
    Ok(fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned())
}

fn write(dir: &Path, file: &str, value: &str) -> Result<()> {
    let path = dir.join(file);
    fs::write(&path, value).with_context(|| format!("cannot write {value:?} to {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bases(memberships: &str, mountinfo: &str) -> Vec<PathBuf> {
        hierarchies(memberships, mountinfo).into_iter().map(|hierarchy| hierarchy.base).collect()
    }

    #[test]
    fn version_1_hierarchies_are_matched_by_whole_controller_names() {
        let mountinfo = "\
            30 25 0:26 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n\
            31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            32 25 0:28 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
            33 25 0:29 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd";
        let memberships = "4:cpu,cpuacct:/a\n3:memory:/docker/abc/b\n2:rdma:/\n1:name=systemd:/c:d\n0::/e";
        let expected = ["/sys/fs/cgroup/cpu,cpuacct/a", "/sys/fs/cgroup/memory/b", "/sys/fs/cgroup/systemd/c:d"];
        assert_eq!(bases(memberships, mountinfo), expected.map(PathBuf::from));
    }

    #[test]
    fn version_2_has_one_hierarchy() {
        let mountinfo = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate";
        assert_eq!(bases("0::/user.slice/a.scope", mountinfo), [PathBuf::from("/sys/fs/cgroup/user.slice/a.scope")]);
    }
}
