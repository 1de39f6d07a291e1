//! The test's own thread is the host. Its `eth0` (10.1.0.1/24) leads to one machine, and `eth1` (10.3.0.1/24), which
//! is not configured, to another.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use slipway_host::NetNamespace;
use slipway_netboot::{Config, Lease, Mac, Mode, Netboot, Records, Subnet};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub const HOST: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
pub const MAC: Mac = [2, 0, 0, 0, 0, 1];
/// How long to wait for what must come, on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long to wait for what must not.
pub const SILENCE: Duration = Duration::from_millis(400);
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/netboot/print-lease.sh");

pub struct Bed {
    pub dir: TempDir,
    pub near: Machine,
    pub outsider: Machine,
    pub records: Arc<Memory>,
}

impl Bed {
    pub fn new() -> Option<Self> {
        let is_missing = |program: &&str| std::process::Command::new(program).arg("--help").output().is_err();
        let lack = match ["ip", "busybox", "curl", "dnsmasq"].into_iter().find(is_missing) {
            None => NetNamespace::isolate_thread().and(NetNamespace::isolate_thread_mounts()).err().map(|_| "root"),
            program => program,
        };
        if let Some(lack) = lack {
            assert!(std::env::var_os("CI").is_none(), "the tests of network boot need {lack}");
            // Not `eprintln`, which the test runner would hide.
            let _ = writeln!(std::io::stderr(), "SKIPPED: the tests of network boot need {lack}");
            return None;
        }
        let (near, outsider) = (Machine::new(), Machine::new());
        near.plug_into("eth0", "10.1.0.1/24");
        outsider.plug_into("eth1", "10.3.0.1/24");
        Some(Self { dir: TempDir::new().unwrap(), near, outsider, records: Arc::default() })
    }

    /// Every subnet is listed, so that only the choice of interface keeps the outsider out.
    pub fn config(&self, mode: Mode) -> Config {
        let subnet = |number: u8| Subnet {
            cidr: format!("10.{number}.0.0/24").parse().unwrap(),
            pool: Some([10, number, 0, 20].into()..=[10, number, 0, 250].into()),
            gateway: Some([10, number, 0, 1].into()),
            nameservers: vec![HOST],
        };
        let (subnets, files) = ([1, 2, 3].map(subnet).into(), self.dir.path().into());
        Config { interfaces: vec!["eth0".into()], mode, subnets, files, http_port: 8080 }
    }

    pub async fn bind(&self, config: Config) -> anyhow::Result<Netboot> {
        let leases = self.records.saves.lock().last().cloned().unwrap_or_default();
        Netboot::bind(config, leases, self.records.clone()).await
    }

    /// Serves for as long as `test` runs.
    pub async fn serve<T>(&self, mode: Mode, test: impl AsyncFnOnce(&Netboot) -> T) -> T {
        // A program that another test is starting has copies of our old sockets for a moment.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let netboot = self.bind(self.config(mode)).await.unwrap();
        fn sendable<F: Send>(future: F) -> F {
            future
        }
        tokio::select! {
            () = sendable(netboot.run()) => panic!("it stopped serving"),
            result = test(&netboot) => result,
        }
    }

    /// Makes `near` (10.1.0.2) the router and DHCP relay of 10.2.0.0/24, and returns a machine there.
    pub async fn behind_relay(&self) -> (Machine, Child) {
        let far = Machine::new();
        self.near.ip("address add 10.1.0.2/24 dev nic");
        self.near.within(|| {
            far.plug_into("rack", "10.2.0.1/24");
            fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        });
        ip("route add 10.2.0.0/24 via 10.1.0.2");
        let relay = self.near.within(|| dnsmasq("--dhcp-relay=10.2.0.1,10.1.0.1"));
        (far, relay.await)
    }
}

#[derive(Default)]
pub struct Memory {
    pub saves: Mutex<Vec<Vec<Lease>>>,
    pub is_down: AtomicBool,
}

#[async_trait::async_trait]
impl Records for Memory {
    async fn save(&self, leases: Vec<Lease>) -> anyhow::Result<()> {
        tokio::task::yield_now().await;
        anyhow::ensure!(!self.is_down.load(Ordering::Relaxed), "the store is down");
        self.saves.lock().push(leases);
        Ok(())
    }

    fn is_reserved(&self, address: Ipv4Addr) -> bool {
        address == Ipv4Addr::new(10, 1, 0, 20)
    }
}

/// A network namespace with an interface `nic` that has [`MAC`].
pub struct Machine {
    dir: TempDir,
    namespace: NetNamespace,
}

impl Machine {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let machine = Self { namespace: NetNamespace::ensure(dir.path()).unwrap(), dir };
        std::os::unix::fs::symlink(SCRIPT, machine.path("script")).unwrap();
        // A new namespace may inherit this, and would then drop broadcasts to a client that has no address.
        for which in ["all", "default"] {
            machine.within(|| fs::write(format!("/proc/sys/net/ipv4/conf/{which}/rp_filter"), "0")).unwrap();
        }
        machine
    }

    fn plug_into(&self, interface: &str, address: &str) {
        let namespace = self.path("namespace");
        ip(&format!("link add {interface} type veth peer nic address 02:00:00:00:00:01 netns {}", namespace.display()));
        ip(&format!("address add {address} dev {interface}"));
        ip(&format!("link set {interface} up"));
        self.ip("link set nic up");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        self.namespace.within(|| Ok(work())).unwrap()
    }

    pub fn ip(&self, arguments: &str) {
        self.within(|| ip(arguments));
    }

    pub async fn run(&self, line: &str) -> Output {
        let child = self.within(|| start(command(line).current_dir(self.dir.path())));
        tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect(line).unwrap()
    }

    /// Gets a lease, without using it, and returns what udhcpc tells its script.
    pub async fn udhcpc(&self, arguments: &str) -> HashMap<String, String> {
        let output = self.run(&format!("busybox udhcpc -f -q -n -i nic -t 15 -T 1 -s ./script {arguments}")).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = String::from_utf8(output.stdout).unwrap();
        lines.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = NetNamespace::remove(self.dir.path());
    }
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

fn start(command: &mut Command) -> Child {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

pub fn ip(arguments: &str) {
    assert!(command(&format!("ip {arguments}")).as_std_mut().status().unwrap().success(), "ip {arguments}");
}

/// Starts it at once in the thread's namespace. The future waits until it has its sockets.
pub fn dnsmasq(arguments: &str) -> impl Future<Output = Child> + use<> {
    let quiet = "--no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --no-ping --quiet-dhcp --log-facility=-";
    let mut child = start(&mut command(&format!("dnsmasq {quiet} {arguments}")));
    async move {
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).await.unwrap();
        assert!(line.contains("started"), "dnsmasq: {line}");
        child
    }
}
