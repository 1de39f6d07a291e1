//! One state directory, and the `slipway up` that serves it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use slipway_host::NetNamespace;
use slipway_programs::Programs;
use tempfile::TempDir;

use crate::tools::{run, tool};
use crate::{Kubectl, built, outcome, system, until};

const SITE_ADDRESS: &str = "192.0.2.1";
const NOBODY: u32 = 65534;

/// Dropping it purges everything.
pub struct Slipway {
    scratch: TempDir,
    binary: PathBuf,
    /// Set when it runs without root.
    own_programs: Option<PathBuf>,
    hides_path: bool,
    has_own_disk: bool,
    site_address: Option<String>,
    up: Option<Child>,
    /// How that was started.
    line: String,
}

impl Slipway {
    /// Moves this thread, and so all that it starts, into a network namespace that has only loopback.
    pub fn on_new_host() -> Option<Self> {
        if let Err(error) = NetNamespace::isolate_thread() {
            assert!(std::env::var_os("CI").is_none(), "the end-to-end tests need root: {error}");
            // Not `eprintln`, which the test runner would hide.
            let _ = writeln!(std::io::stderr(), "SKIPPED: the end-to-end tests need root; run `cargo xtask test`");
            return None;
        }
        system("ip link set lo up");
        Some(Self::on_this_host())
    }

    /// A further installation, for a thread that has been moved.
    pub fn on_this_host() -> Self {
        // Not /tmp, which may be memory.
        let scratch = tempfile::Builder::new().prefix("slipway test ").tempdir_in("/var/tmp").unwrap();
        Self {
            scratch,
            binary: built("slipway"),
            own_programs: None,
            hides_path: false,
            has_own_disk: false,
            site_address: None,
            up: None,
            line: String::new(),
        }
    }

    /// From now on, runs as an ordinary user who has been handed the programs and has no cache.
    pub fn drop_root(&mut self) {
        let own = self.path("programs");
        fs::create_dir(&own).unwrap();
        for name in ["etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
            let program = self.program(name);
            fs::hard_link(&program, own.join(name)).or_else(|_| fs::copy(&program, own.join(name)).map(drop)).unwrap();
        }
        fs::copy(&self.binary, own.join("slipway")).unwrap();
        chown(self.scratch.path(), Some(NOBODY), None).unwrap();
        fs::set_permissions(&own, fs::Permissions::from_mode(0o755)).unwrap();
        (self.binary, self.own_programs) = (own.join("slipway"), Some(own));
    }

    /// From now on, runs a copy of this.
    pub fn use_binary(&mut self, binary: &Path) {
        self.binary = self.path("slipway");
        fs::copy(binary, &self.binary).unwrap();
    }

    /// Gives the state directory a file system of its own, such as of `600m`, which only this thread sees.
    pub fn use_small_disk(&mut self, size: &str) {
        NetNamespace::isolate_thread_mounts().unwrap();
        fs::create_dir(self.state_dir()).unwrap();
        run(tool("mount").args(["-t", "tmpfs", "-o", &format!("size={size}"), "small"]).arg(self.state_dir()));
        self.has_own_disk = true;
    }

    /// From now on, runs with nothing on PATH.
    pub fn hide_path(&mut self) {
        self.hides_path = true;
    }

    /// From now on, [`Self::up`] passes this as `--site-address`.
    pub fn use_site_address(&mut self, address: impl Display) {
        self.site_address = Some(address.to_string());
    }

    /// The same with an address that the host is given. Without one, no machine elsewhere is launched.
    pub fn give_site_address(&mut self) {
        system(&format!("ip address replace {SITE_ADDRESS}/32 dev lo"));
        self.use_site_address(SITE_ADDRESS);
    }

    /// A path that is removed with the installation.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The process of a unit, such as `datastores/default/etcd`, while it runs.
    pub fn process_of(&self, unit: &str) -> Option<Pid> {
        let file = File::open(self.state_dir().join(format!("{unit}.pid"))).ok()?;
        rustix::process::fcntl_getlk(&file, &rustix::process::FlockType::WriteLock.into()).unwrap()?.pid
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path("state")
    }

    pub fn record(&self) -> Value {
        serde_json::from_slice(&fs::read(self.state_dir().join("installation.json")).unwrap()).unwrap()
    }

    pub fn program(&self, name: &str) -> PathBuf {
        // With no way out, this can only report what is there.
        let fetched = self.json("fetch");
        let newest = slipway_programs::Release::newest().version;
        fetched["programs"][newest][name].as_str().unwrap().into()
    }

    /// Those of every version that has been fetched.
    pub fn programs(&self) -> Programs {
        let cache_dir = self.json("fetch")["cacheDir"].as_str().unwrap().into();
        Programs { cache_dir, supplied: None, mirror: None, offline: true }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(line.split(' ')).stdin(Stdio::null());
        command.env("SLIPWAY_STATE_DIR", self.state_dir()).env("HOME", self.scratch.path()).env_remove("KUBECONFIG");
        command.env("SLIPWAY_METAL_DIR", self.path("metal"));
        // The test's own network has none.
        for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        if self.hides_path {
            command.env("PATH", self.path("nothing"));
        }
        if let Some(own) = &self.own_programs {
            command.uid(NOBODY).gid(NOBODY).current_dir(own);
            command.env("SLIPWAY_PROGRAMS_DIR", own).env("SLIPWAY_CACHE_DIR", self.path("empty cache"));
        }
        command
    }

    pub fn attempt(&self, line: &str) -> Result<String, (i32, String)> {
        outcome(self.command(line).output().unwrap())
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.attempt(line).unwrap()
    }

    /// With the files of [`Self::path`] in its working directory.
    pub fn attempt_here(&self, line: &str) -> Result<String, (i32, String)> {
        outcome(self.command(line).current_dir(self.scratch.path()).output().unwrap())
    }

    #[track_caller]
    pub fn run_here(&self, line: &str) -> String {
        self.attempt_here(line).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} -o json"))).unwrap()
    }

    /// Starts `up --offline`, and returns once it says `ready`.
    #[track_caller]
    pub fn up(&mut self) {
        let site: String = self.site_address.iter().map(|address| format!(" --site-address {address}")).collect();
        self.spawn(&format!("up --offline{site}"));
        self.wait_for_output("ready");
    }

    pub fn spawn(&mut self, line: &str) {
        assert!(self.up.is_none(), "`up` is already running");
        line.clone_into(&mut self.line);
        let log = File::options().append(true).create(true).open(self.path("log")).unwrap();
        self.up =
            Some(self.command(line).stdout(File::create(self.path("output")).unwrap()).stderr(log).spawn().unwrap());
    }

    /// As a service manager would, without waiting for `ready`.
    pub fn respawn_if_ended(&mut self) {
        self.up.take_if(|up| up.try_wait().unwrap().is_some());
        if self.up.is_none() {
            self.spawn(&self.line.clone());
        }
    }

    /// Says whether `up` was still running.
    pub fn kill(&mut self) -> bool {
        self.up.is_some() && self.signal(Signal::KILL).is_none()
    }

    /// Returns all that `up` has printed, once a line of it starts with `start`.
    #[track_caller]
    pub fn wait_for_output(&mut self, start: &str) -> String {
        let output = self.path("output");
        let look = || {
            assert_eq!(self.up.as_mut().unwrap().try_wait().unwrap(), None, "`up` has ended");
            fs::read_to_string(&output).unwrap()
        };
        until(&format!("`up` prints {start:?}"), look, |text| text.lines().any(|line| line.starts_with(start)))
    }

    pub fn pid(&self) -> u32 {
        self.up.as_ref().unwrap().id()
    }

    /// Signals `up`, and returns its exit status.
    pub fn signal(&mut self, signal: Signal) -> Option<i32> {
        let mut up = self.up.take().unwrap();
        kill_process(Pid::from_child(&up), signal).unwrap();
        up.wait().unwrap().code()
    }

    /// For a signal that does not end `up`.
    pub fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(self.up.as_ref().unwrap()), signal).unwrap();
    }

    /// `up` sees all that `work` does at one moment.
    pub fn pause<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Paused<'a>(&'a Slipway);
        impl Drop for Paused<'_> {
            fn drop(&mut self) {
                self.0.send(Signal::CONT);
            }
        }
        self.send(Signal::STOP);
        let _paused = Paused(self);
        work()
    }

    /// Waits for an `up` that `down` has stopped.
    pub fn reap(&mut self) {
        self.up.take().unwrap().wait().unwrap();
    }

    #[track_caller]
    pub fn create(&self, arguments: &str) -> Kubectl {
        let metadata = self.json(&format!("create {arguments}"))["metadata"].take();
        let [name, namespace] = ["name", "namespace"].map(|field| metadata[field].as_str().unwrap());
        if namespace == "default" { self.cluster(name) } else { self.cluster(&format!("{name} -n {namespace}")) }
    }

    #[track_caller]
    pub fn cluster(&self, name: &str) -> Kubectl {
        self.kubectl(name, &format!("kubeconfig {name}"))
    }

    #[track_caller]
    pub fn management(&self) -> Kubectl {
        self.kubectl("the management API", "kubeconfig")
    }

    pub fn id_of(&self, cluster: &str) -> String {
        self.json(&format!("describe {cluster}"))["cluster"]["status"]["id"].as_str().unwrap().to_owned()
    }

    /// The namespace of a cluster's router and control plane.
    pub fn network_of(&self, cluster: &str) -> NetNamespace {
        NetNamespace::open(&self.state_dir().join("networks").join(self.id_of(cluster))).unwrap().unwrap()
    }

    #[track_caller]
    fn kubectl(&self, file: &str, line: &str) -> Kubectl {
        let kubeconfig = self.path(&format!("{file}.kubeconfig"));
        fs::write(&kubeconfig, self.run(line)).unwrap();
        let program = self.own_programs.as_ref().map_or_else(|| self.program("kubectl"), |own| own.join("kubectl"));
        Kubectl::new(program, kubeconfig)
    }
}

impl Drop for Slipway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_tail(&self.path("log"));
            print_tail(&self.state_dir().join("slipway.log"));
            let machines = slipway_host::files::entries(&self.state_dir().join("machines")).unwrap_or_default();
            machines.iter().for_each(|machine| print_tail(&machine.join("node.log")));
        }
        let purged = self.attempt("down --purge");
        if let Some(mut up) = self.up.take() {
            let _ = (up.kill(), up.wait());
        }
        if self.has_own_disk {
            let _ = tool("umount").arg("--lazy").arg(self.state_dir()).status();
        }
        assert!(purged.is_ok() || std::thread::panicking(), "{purged:?}");
    }
}

pub(crate) fn print_tail(log: &Path) {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<&str> = text.lines().collect();
    eprintln!("--- {}\n{}", log.display(), lines[lines.len().saturating_sub(12)..].join("\n"));
}
