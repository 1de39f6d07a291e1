//! A machine that boots as a cloud's would: an image with cloud-init, containerd and a kubelet, which is given nothing
//! but its metadata and its user data. The image's own files are in `e2e/boot`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use slipway_host::{Cgroup, Command, LAUNCH_ARGUMENT, Mount, NetNamespace, Network, Run, SEEDS, Sandbox, Spec, files};
use slipway_programs::{NODE_PREFIX, PAUSE_IMAGE, Release};
use slipway_provider_local::{node_mounts, sysctl_covers};

use crate::installation::print_tail;
use crate::lan::{self, Lan};
use crate::production::images;
use crate::tools::{self, Daemon, run, tool};
use crate::{Slipway, built, flannel, system, until};

const IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/boot");
const LOGS: [&str; 3] = ["boot.log", "root/var/log/containerd.service.log", "root/var/log/kubelet.service.log"];
/// Without it, the kubelet reports `/etc/machine-id` as its system UUID.
const FIRMWARE: &str = "/sys/class/dmi";

static BOOTED: AtomicUsize = AtomicUsize::new(0);

/// What a hypervisor gives a VM.
pub struct Guest<'a> {
    pub uuid: &'a str,
    /// On the [`Lan`].
    pub address: Ipv4Addr,
    /// On its config drive. It needs a `uuid`, and may have a `hostname`.
    pub metadata: &'a Value,
    pub user_data: &'a str,
}

/// Dropping it is pulling its plug. That must happen before its [`Slipway`] is dropped.
pub struct Machine {
    pub address: Ipv4Addr,
    dir: PathBuf,
    /// Its cluster's own network and its address there, unless it is on a LAN.
    link: Option<(Network, Ipv4Addr)>,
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
        let network_dir = slipway.state_dir().join("networks").join(slipway.id_of(cluster));
        let network = Network::open(&network_dir).unwrap().unwrap();
        // From the end, since local nodes take theirs from the start.
        let spare = network.subnet.hosts().nth_back(BOOTED.fetch_add(1, Ordering::Relaxed)).unwrap();
        let link_address = address.filter(|address| network.subnet.contains(address)).unwrap_or(spare);
        let own = vec![
            machine_id(&format!("{:032x}", fastrand::u128(..))),
            file("/etc/resolv.conf", &format!("nameserver {}\n", network.router())),
            file("/var/lib/cloud/seed/nocloud/meta-data", &json!({"instance-id": instance_id}).to_string()),
            file("/var/lib/cloud/seed/nocloud/user-data", user_data),
        ];
        let mut machine = Self::unplugged(slipway, instance_id, address.unwrap_or(spare));
        machine.plug_in(network, link_address);
        machine.switch_on(slipway, Release::newest(), own)
    }

    /// The same for a VM on a LAN, which knows nothing of any cluster.
    #[track_caller]
    pub fn boot_on(slipway: &Slipway, lan: &Lan, guest: &Guest) -> Self {
        let machine = Self::unplugged(slipway, guest.uuid, guest.address);
        lan.plug_in(&machine.dir, guest.address);
        fs::create_dir_all(machine.path("/")).unwrap();
        flannel::write_image(&machine.path("/image.tar"));
        let drive = "/var/lib/cloud/seed/config_drive/openstack/latest";
        let mut own = vec![
            machine_id(guest.uuid),
            file("/etc/resolv.conf", &format!("nameserver {}\n", lan::HOST)),
            file(&format!("{drive}/meta_data.json"), &guest.metadata.to_string()),
            file(&format!("{drive}/user_data"), guest.user_data),
        ];
        own.extend(Path::new(FIRMWARE).exists().then(|| Mount::Tmpfs { at: FIRMWARE.into() }));
        machine.switch_on(slipway, Release::newest(), own)
    }

    /// One on a LAN that also has kubeadm, and the add-ons' images under their published names.
    #[track_caller]
    pub fn for_kubeadm(
        slipway: &Slipway,
        lan: &Lan,
        release: &'static Release,
        address: Ipv4Addr,
        script: &str,
    ) -> Self {
        let machine = Self::unplugged(slipway, &address.to_string(), address);
        lan.plug_in(&machine.dir, address);
        fs::create_dir_all(machine.path("/")).unwrap();
        for (index, image) in images::of_node(slipway).iter().enumerate() {
            image.write(&machine.path(&format!("/{index}.tar"))).unwrap();
        }
        let own = vec![
            machine_id(&format!("{:032x}", fastrand::u128(..))),
            file("/etc/resolv.conf", &format!("nameserver {}\n", lan::HOST)),
            file("/var/lib/cloud/seed/nocloud/meta-data", &json!({"instance-id": address}).to_string()),
            file("/var/lib/cloud/seed/nocloud/user-data", script),
            read_only(tool("kubeadm").get_program().into(), Path::new(NODE_PREFIX).join("bin/kubeadm")),
        ];
        machine.switch_on(slipway, release, own)
    }

    /// Where a file of its disk is on the host.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.dir.join("root").join(inside.trim_start_matches('/'))
    }

    fn unplugged(slipway: &Slipway, name: &str, address: Ipv4Addr) -> Self {
        let installation: Cgroup = files::read_json(&slipway.state_dir().join("cgroups.json")).unwrap().unwrap();
        let (dir, cgroup) = (slipway.path("booted").join(name), installation.child("booted").child(name));
        Self { address, dir, link: None, cgroup, init: None }
    }

    fn plug_in(&mut self, network: Network, link_address: Ipv4Addr) {
        let (network, _) = self.link.insert((network, link_address));
        let own = NetNamespace::ensure(&self.dir).unwrap();
        block_on(network.attach(&own, link_address)).unwrap();
        if self.address != link_address {
            own.within(|| Ok(system(&format!("ip address add {}/32 dev eth0", self.address)))).unwrap();
            let route = format!("ip route replace {}/32 dev nodes", self.address);
            network.namespace.within(|| Ok(system(&route))).unwrap();
        }
    }

    #[track_caller]
    fn switch_on(mut self, slipway: &Slipway, release: &'static Release, own: Vec<Mount>) -> Self {
        copy_images(&slipway.state_dir(), &self.path("/var/lib"));
        self.start([image(slipway, release), own].concat());
        let look = || fs::read_to_string(self.path("/booted")).unwrap_or_default();
        assert_eq!(until("cloud-init has finished", look, |outcome| !outcome.is_empty()), "done\n");
        self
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
            if let Some((network, address)) = &self.link {
                network.detach(*address).await?;
            }
            NetNamespace::remove(&self.dir)?;
            files::remove_tree(&self.dir).await
        });
        assert!(removed.is_ok() || std::thread::panicking(), "{removed:?}");
    }
}

/// The same for every machine of every cluster.
fn image(slipway: &Slipway, release: &'static Release) -> Vec<Mount> {
    let (own, prefix) = (|name: &str| Path::new(IMAGE).join(name), Path::new(NODE_PREFIX));
    let containerd = include_str!("../boot/containerd.toml").replace("@PAUSE_IMAGE@", PAUSE_IMAGE);
    let cloud_init = tools::cache().cache_dir.join("cloud-init");
    assert!(cloud_init.is_dir(), "cloud-init is missing; run `cargo xtask test`");

    let mut mounts = node_mounts(&slipway.programs(), release).unwrap();
    mounts.extend([
        Mount::Directory { at: "/var/log".into() },
        file("/etc/os-release", "ID=debian\n"),
        file("/etc/group", "root:x:0:\nadm:x:4:\n"),
        file("/etc/hosts", "127.0.0.1 localhost machine\n"),
        file("/etc/containerd/config.toml", &containerd),
        read_only(cloud_init, "/opt/cloud-init"),
        read_only(own("cloud.cfg"), "/etc/cloud/cloud.cfg"),
        read_only(own("boot.sh"), "/boot.sh"),
        read_only(own("systemctl"), prefix.join("bin/systemctl")),
        read_only(own("containerd.service"), "/etc/systemd/system/containerd.service"),
        read_only(own("sandbox.conf"), "/etc/kubernetes/kubelet.conf.d/sandbox.conf"),
    ]);
    // So that no user data can change a setting of the host's kernel. Those under `net` are the machine's own.
    mounts.extend(["/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm"].map(|dir| read_only(dir.into(), dir)));
    mounts.extend(sysctl_covers());
    mounts
}

/// There is no registry to pull from, so it gets the containerd store that `up` prepares for local nodes.
fn copy_images(state_dir: &Path, into: &Path) {
    let seed = state_dir.join(SEEDS).join(Release::newest().version);
    until("the built-in images are ready", || seed.join("complete").exists(), |ready| *ready);
    fs::create_dir_all(into).unwrap();
    run(tool("cp").arg("--archive").arg(seed.join("var/lib/containerd")).arg(into));
}

fn machine_id(id: &str) -> Mount {
    file("/etc/machine-id", &format!("{id}\n"))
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
