//! `delete` and `down --purge` leave nothing behind.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use rustix::process::Signal;
use serde_json::Value;
use slipway_e2e::{Slipway, eventually, host_or_skip, http_get, outcome, system, until};
use slipway_host::files::entries;

use crate::manifests::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn delete_and_purge_leave_no_process_mount_cgroup_link_or_key() {
    let mut slipway = host_or_skip!();
    let host = HostNetwork::now();
    slipway.up();
    let bare = Footprint::of(&slipway);
    let (going, staying) = (slipway.create("going"), slipway.create("staying"));
    let (id, etcd) = (slipway.id_of("going"), Etcd::as_root(&slipway));
    going.apply(&list([web("web", "page"), service("web", "LoadBalancer")]));
    let address = going.balancer("web");
    eventually("the page is served", || http_get(address));

    let busy = Footprint::of(&slipway);
    assert!(busy.processes.iter().any(|(_, name)| name == "httpd"), "{busy:?}");
    assert!(busy.names().filter(|name| name.contains(&id)).count() > 3 && etcd.holds(&id), "{busy:?}");
    slipway.run("delete going");
    assert!(http_get(address).is_err() && !etcd.holds(&id));
    assert_eq!(Footprint::of(&slipway).names().find(|name| name.contains(&id)), None);
    staying.run("get namespaces");

    // Even when someone takes the finalizer away.
    let management = slipway.management();
    management.patch("cluster staying", serde_json::json!({"metadata": {"finalizers": null}}));
    management.run("delete cluster staying");
    until("only the management plane is left", || Footprint::of(&slipway), |now| *now == bare);
    until(
        "its objects have gone",
        || management.names("secrets,machines,tenantcontrolplanes -A -l !kubernetes.io/service-account"),
        Vec::is_empty,
    );
    let namespaces = entries(Path::new(&format!("/proc/{}/fd", slipway.pid()))).unwrap();
    assert!(
        !namespaces.iter().filter_map(|fd| fd.read_link().ok()).any(|target| target.to_string_lossy().contains("net"))
    );

    // A purge after a crash has only the state directory to go by.
    let crashed = slipway.create("crashed");
    crashed.apply(&web("web", "page"));
    crashed.ready_pod("web");
    let (running, installation) = (Footprint::of(&slipway), slipway.record());
    slipway.signal(Signal::KILL);
    fs::write(slipway.state_dir().join("notes.txt"), "the user's").unwrap();
    slipway.run("down --purge");
    let left = Footprint::with(&slipway, &installation);
    assert_eq!(left, Footprint { files: [slipway.state_dir().join("notes.txt")].into(), ..Footprint::default() });
    let is_alive = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    assert_eq!(running.processes.iter().find(|(pid, _)| is_alive(pid)), None);
    assert_eq!(host.changes(), [""; 0]);
}

/// What an installation has on the machine, found without asking it.
#[derive(Debug, Default, PartialEq)]
pub struct Footprint {
    pub processes: BTreeSet<(u32, String)>,
    pub mounts: BTreeSet<PathBuf>,
    pub cgroups: BTreeSet<PathBuf>,
    pub files: BTreeSet<PathBuf>,
}

impl Footprint {
    pub fn of(slipway: &Slipway) -> Self {
        Self::with(slipway, &slipway.record())
    }

    fn with(slipway: &Slipway, installation: &Value) -> Self {
        let (cgroup, state_dir) = (format!("slipway-{}", text(&installation["id"])), slipway.state_dir());
        let process = |dir: &PathBuf| {
            let read = |file: &str| fs::read_to_string(dir.join(file)).ok();
            read("cgroup").filter(|memberships| memberships.contains(&cgroup) && !memberships.contains("(deleted)"))?;
            Some((dir.file_name()?.to_str()?.parse().ok()?, read("comm")?.trim().to_owned()))
        };
        let mount_point = |line: &str| Some(PathBuf::from(line.split(' ').nth(4)?.replace("\\040", " ")));
        let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        // `machines` and `planes` hold others, and stay.
        let is_ours = |dir: &PathBuf| dir.to_string_lossy().contains(&cgroup) && !dir.ends_with("machines");
        let is_directory = |path: &PathBuf| slipway_host::DIRECTORIES.iter().any(|name| path.ends_with(name));
        let (directories, files): (Vec<_>, Vec<_>) = entries(&state_dir).unwrap().into_iter().partition(is_directory);
        Self {
            processes: entries(Path::new("/proc")).unwrap().iter().filter_map(process).collect(),
            mounts: mounts.lines().filter_map(mount_point).filter(|path| path.starts_with(&state_dir)).collect(),
            cgroups: directories_under(Path::new("/sys/fs/cgroup")).into_iter().filter(is_ours).collect(),
            files: directories.iter().flat_map(|dir| entries(dir).unwrap()).chain(files).collect(),
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.mounts.iter().chain(&self.cgroups).chain(&self.files).map(|path| path.to_string_lossy().into_owned())
    }
}

fn directories_under(dir: &Path) -> Vec<PathBuf> {
    let below = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    below.flat_map(|entry| directories_under(&entry.path())).chain([dir.to_owned()]).collect()
}

/// The links, addresses, routes, firewall and network sysctls of the test's "host", a line for each.
pub struct HostNetwork(BTreeSet<String>);

impl HostNetwork {
    pub fn now() -> Self {
        let listings = [
            "ip address",
            "ip route show table all",
            "ip rule",
            "nft --stateless list ruleset",
            "iptables-legacy-save",
        ]
        .map(system);
        // iptables adds the time, and counts packets.
        let lines = listings.iter().flat_map(|listing| listing.lines()).filter(|line| !line.starts_with('#'));
        let lines = lines.map(|line| line.split(" [").next().unwrap().to_owned());
        let dirs =
            ["ipv4", "ipv6"].into_iter().flat_map(|family| directories_under(&Path::new("/proc/sys/net").join(family)));
        let settings = dirs.flat_map(|dir| entries(&dir).unwrap());
        let settings =
            settings.filter_map(|file| Some(format!("{} {}", file.display(), fs::read_to_string(&file).ok()?)));
        Self(lines.chain(settings).collect())
    }

    /// The lines that have come or gone since.
    pub fn changes(&self) -> Vec<String> {
        self.0.symmetric_difference(&Self::now().0).cloned().collect()
    }
}

/// Waits until the unit runs.
pub fn pid_of(slipway: &Slipway, unit: &str) -> i32 {
    eventually(&format!("{unit} runs"), || slipway.process_of(unit).ok_or("nobody")).as_raw_pid()
}

/// The real etcdctl, with a certificate from the state directory.
pub struct Etcd {
    program: PathBuf,
    dir: PathBuf,
    identity: PathBuf,
}

impl Etcd {
    pub fn as_plane(slipway: &Slipway, id: &str) -> Self {
        let (state, program) = (slipway.state_dir(), slipway.program("etcdctl"));
        Self {
            program,
            dir: state.join("datastores/default"),
            identity: state.join(format!("planes/{id}/files/datastore-client")),
        }
    }

    fn as_root(slipway: &Slipway) -> Self {
        let etcd = Self { identity: slipway.path("root"), ..Self::as_plane(slipway, "") };
        let pki: Value = serde_json::from_slice(&fs::read(etcd.dir.join("pki.json")).unwrap()).unwrap();
        let issuer =
            Issuer::from_ca_cert_pem(text(&pki["ca.crt"]), KeyPair::from_pem(text(&pki["ca.key"])).unwrap()).unwrap();
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "root");
        fs::write(etcd.identity.with_extension("crt"), params.signed_by(&key, &issuer).unwrap().pem()).unwrap();
        fs::write(etcd.identity.with_extension("key"), key.serialize_pem()).unwrap();
        etcd
    }

    pub fn keys_under(&self, prefix: &str) -> Result<String, String> {
        self.run(&["get", "--prefix", "--keys-only", prefix])
    }

    /// Whether any key, user or role bears the id.
    fn holds(&self, id: &str) -> bool {
        [self.keys_under("/"), self.run(&["user", "list"]), self.run(&["role", "list"])]
            .into_iter()
            .any(|listing| listing.unwrap().contains(id))
    }

    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        command
            .current_dir(self.dir.join("sockets"))
            .args(["--endpoints=unixs://localhost:2379", "--cacert=../certificates/ca.crt"]);
        command
            .arg("--cert")
            .arg(self.identity.with_extension("crt"))
            .arg("--key")
            .arg(self.identity.with_extension("key"));
        outcome(command.args(arguments).output().unwrap()).map_err(|(_, complaint)| complaint)
    }
}
