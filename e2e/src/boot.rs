//! A machine that boots as a cloud's would: an image with cloud-init, containerd and a kubelet, which is given nothing
//! but its instance id and its user data. The image's own files are in `e2e/boot`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use slipway_host::{Cgroup, Command, LAUNCH_ARGUMENT, Mount, NetNamespace, Network, Run, SEEDS, Sandbox, Spec, files};
use slipway_programs::{NODE_PREFIX, PAUSE_IMAGE, Programs, Release};

use crate::installation::print_tail;
use crate::tools::{self, Daemon, run, tool};
use crate::{Slipway, built, system, until};

const IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/boot");
const LOGS: [&str; 3] = ["boot.log", "root/var/log/containerd.service.log", "root/var/log/kubelet.service.log"];
/// The kubelet insists on these, and they are the whole host's. It is shown the values that it wants.
const HOST_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

static BOOTED: AtomicUsize = AtomicUsize::new(0);

/// Dropping it is pulling its plug. That must happen before its [`Slipway`] is dropped.
pub struct Machine {
    pub address: Ipv4Addr,
    dir: PathBuf,
    network: Network,
    /// Its address in the cluster's own subnet.
    link_address: Ipv4Addr,
    cgroup: Cgroup,
    init: Option<Daemon>,
}

impl Machine {
    /// Returns once cloud-init has finished, and panics if that failed. `address` may be outside the cluster's subnet.
    #[track_caller]
    pub fn boot(
        slipway: &Slipway,
        cluster: &str,
        instance_id: &str,
        address: Option<Ipv4Addr>,
        user_data: &str,
    ) -> Self {
        let state_dir = slipway.state_dir();
        let network = Network::open(&state_dir.join("networks").join(slipway.id_of(cluster))).unwrap().unwrap();
        // From the end, since local nodes take theirs from the start.
        let spare = network.subnet.hosts().nth_back(BOOTED.fetch_add(1, Ordering::Relaxed)).unwrap();
        let link_address = address.filter(|address| network.subnet.contains(address)).unwrap_or(spare);
        let installation: Cgroup = files::read_json(&state_dir.join("cgroups.json")).unwrap().unwrap();
        let mut machine = Self {
            address: address.unwrap_or(spare),
            dir: slipway.path("booted").join(instance_id),
            network,
            link_address,
            cgroup: installation.child("booted").child(instance_id),
            init: None,
        };
        machine.plug_in();
        copy_images(&state_dir, &machine.path("/var/lib"));

        let mut mounts = image(slipway);
        mounts.extend([
            file("/etc/resolv.conf", &format!("nameserver {}\n", machine.network.router())),
            file("/var/lib/cloud/seed/nocloud/meta-data", &json!({"instance-id": instance_id}).to_string()),
            file("/var/lib/cloud/seed/nocloud/user-data", user_data),
        ]);
        machine.start(mounts);
        let look = || fs::read_to_string(machine.path("/booted")).unwrap_or_default();
        assert_eq!(until("cloud-init has finished", look, |outcome| !outcome.is_empty()), "done\n");
        machine
    }

    /// Where a file of its disk is on the host.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.dir.join("root").join(inside.trim_start_matches('/'))
    }

    fn plug_in(&self) {
        let own = NetNamespace::ensure(&self.dir).unwrap();
        block_on(self.network.attach(&own, self.link_address)).unwrap();
        if self.address != self.link_address {
            own.within(|| Ok(system(&format!("ip address add {}/32 dev eth0", self.address)))).unwrap();
            let route = format!("ip route replace {}/32 dev nodes", self.address);
            self.network.namespace.within(|| Ok(system(&route))).unwrap();
        }
    }

    /// With the launcher of local nodes.
    fn start(&mut self, mounts: Vec<Mount>) {
        let path = format!("{NODE_PREFIX}/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        let boot =
            Command { program: "/boot.sh".into(), env: [("PATH".to_owned(), path)].into(), ..Command::default() };
        let (root, network, cgroup) = (self.path("/"), Some(self.dir.clone()), self.cgroup.clone());
        let spec = Spec {
            // As on a cloud, its host name is not its instance id.
            run: Run::Machine { hostname: "machine".to_owned(), services: vec![boot] },
            dir: "/".into(),
            umask: 0o022,
            sandbox: Some(Sandbox { root, mounts, network, cgroup, limits: None, user: None }),
            inputs: String::new(),
        };
        let (spec_file, log) = (self.dir.join("boot.json"), File::create(self.dir.join(LOGS[0])).unwrap());
        files::write_json(&spec_file, &spec).unwrap();
        let mut init = tool("unshare");
        init.args(["--pid", "--kill-child"]).arg(built("slipway")).arg(LAUNCH_ARGUMENT).arg(spec_file);
        self.init = Some(Daemon(init.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()));
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            LOGS.iter().for_each(|log| print_tail(&self.dir.join(log)));
        }
        self.init = None;
        let removed = block_on(async {
            self.cgroup.remove().await?;
            self.network.detach(self.link_address).await?;
            NetNamespace::remove(&self.dir)?;
            files::remove_tree(&self.dir).await
        });
        assert!(removed.is_ok() || std::thread::panicking(), "{removed:?}");
    }
}

/// The same for every machine of every cluster.
fn image(slipway: &Slipway) -> Vec<Mount> {
    let cache_dir = slipway.json("fetch")["cacheDir"].as_str().unwrap().into();
    let (programs, release) = (Programs { cache_dir, supplied: None, mirror: None, offline: true }, Release::newest());
    let program = |name: &str| programs.path(name, release).unwrap();
    let (own, prefix) = (|name: &str| Path::new(IMAGE).join(name), Path::new(NODE_PREFIX));
    let containerd = include_str!("../boot/containerd.toml").replace("@PAUSE_IMAGE@", PAUSE_IMAGE);
    let cloud_init = tools::cache().cache_dir.join("cloud-init");
    assert!(cloud_init.is_dir(), "cloud-init is missing; run `cargo xtask test`");

    let mut mounts = vec![
        Mount::System,
        Mount::Proc,
        Mount::Sysfs,
        Mount::Devices,
        Mount::Tmpfs { at: "/run".into() },
        Mount::Tmpfs { at: "/tmp".into() },
        Mount::Link { at: "/var/run".into(), to: "../run".into() },
        Mount::Directory { at: "/var/log".into() },
        file("/etc/os-release", "ID=debian\n"),
        file("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
        file("/etc/group", "root:x:0:\nadm:x:4:\n"),
        file("/etc/hosts", "127.0.0.1 localhost machine\n"),
        file("/etc/machine-id", &format!("{:032x}\n", fastrand::u128(..))),
        file("/etc/containerd/config.toml", &containerd),
        read_only(cloud_init, "/opt/cloud-init"),
        read_only(own("cloud.cfg"), "/etc/cloud/cloud.cfg"),
        read_only(own("boot.sh"), "/boot.sh"),
        read_only(own("systemctl"), prefix.join("bin/systemctl")),
        read_only(own("containerd.service"), "/etc/systemd/system/containerd.service"),
        read_only(own("sandbox.conf"), "/etc/kubernetes/kubelet.conf.d/sandbox.conf"),
    ];
    // So that no user data can change a setting of the host's kernel. Those under `net` are the machine's own.
    mounts.extend(["/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm"].map(|dir| read_only(dir.into(), dir)));
    let cover = |(name, value)| Mount::Cover { at: format!("/proc/sys/{name}").into(), content: format!("{value}\n") };
    mounts.extend(HOST_SYSCTLS.map(cover));
    for name in ["containerd", "containerd-shim-runc-v2", "ctr", "kubelet"] {
        mounts.push(read_only(program(name), prefix.join("bin").join(name)));
    }
    for name in ["ptp", "host-local", "loopback", "portmap"] {
        mounts.push(read_only(program(name), format!("/opt/cni/bin/{name}")));
    }
    // runc runs itself through an overlay of its directory, in which a file that is mounted alone is not seen.
    mounts.push(read_only(program("runc").parent().unwrap().to_owned(), prefix.join("runc")));
    mounts.push(Mount::Link { at: prefix.join("bin/runc"), to: prefix.join("runc/runc") });
    mounts.extend(programs.runc_library(release).unwrap().map(|(from, at)| read_only(from, prefix.join(at))));
    mounts
}

/// There is no registry to pull from, so it gets the containerd store that `up` prepares for local nodes.
fn copy_images(state_dir: &Path, into: &Path) {
    let seed = state_dir.join(SEEDS).join(Release::newest().version);
    until("the built-in images are ready", || seed.join("complete").exists(), |ready| *ready);
    fs::create_dir_all(into).unwrap();
    run(tool("cp").arg("--archive").arg(seed.join("var/lib/containerd")).arg(into));
}

fn file(at: &str, content: &str) -> Mount {
    Mount::File { at: at.into(), content: content.to_owned() }
}

fn read_only(from: PathBuf, at: impl Into<PathBuf>) -> Mount {
    Mount::ReadOnly { from, at: at.into() }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
