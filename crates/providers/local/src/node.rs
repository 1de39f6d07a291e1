//! What is inside a local node: its file system, and the settings of containerd and the kubelet.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::Machine;
use slipway_api::names::taint;
use slipway_api::quantity::{CPU, MEMORY, PODS, Resources};
use slipway_host::{Cgroup, Command, Limits, Mount, Run, Sandbox, Spec, files};
use slipway_programs::{NODE_PREFIX, Programs, Release, sha256, version_of};
use slipway_provider::Join;

use crate::shapes::{EVICTION_BYTES, RESERVED_BYTES, RESERVED_MILLICORES};
use crate::site::REGISTRY_PORT;
use crate::{containerd, volumes};

/// What nodes need from the host's own packages, and one program of each pinned package.
pub const NEEDED_PROGRAMS: [&str; 9] =
    ["containerd", "containerd-shim-runc-v2", "ctr", "nft", "busybox", "kubelet", "runc", "ptp", "coredns"];
pub const IDENTITY: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const UNIT: &str = "node";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

const CNI_TEMPLATE: &str = "/etc/cni/template";
const CNI_PLUGINS: [&str; 4] = ["ptp", "host-local", "loopback", "portmap"];
/// The kubelet sets these, and they are the whole host's. It is shown the values that it wants instead.
const HOST_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];
/// The kubelet counts CPU directories for its capacity, and pins pods to those that are online. These never are.
const FIRST_CPU_ID: i64 = 10_000;

pub fn provider_id(machine: &str) -> String {
    format!("{}://{machine}", crate::NAME)
}

pub struct Node<'a> {
    pub machine: &'a Machine,
    pub join: &'a Join,
    pub address: Ipv4Addr,
    pub router: Ipv4Addr,
    pub release: &'static Release,
    /// The cluster's directory of volumes.
    pub volumes: PathBuf,
}

impl Node<'_> {
    /// `dir` has its root directory and its network namespace.
    pub fn spec(&self, programs: &Programs, dir: &Path, cgroup: Cgroup) -> Result<Spec> {
        let (name, capacity) = (self.machine.name_any(), self.machine.capacity().context("it has not been admitted")?);
        let mut mounts = node_mounts(programs, self.release)?;
        mounts.push(Mount::Writable { from: self.volumes.clone(), at: volumes::ON_NODES.into() });
        let version = version_of(&programs.path("containerd", self.release)?)?;
        let registry = (SocketAddrV4::new(self.router, REGISTRY_PORT), version);
        mounts.extend(containerd::settings(Some(registry), self.join.pod_network.then_some(CNI_TEMPLATE)));
        mounts.extend(self.files(&name, capacity).map(|(at, content)| Mount::File { at: at.into(), content }));
        mounts.extend(sysctl_covers());
        mounts.extend(chosen_capacity(capacity)?);

        let kubelet = command(
            "kubelet",
            &[
                "--config=/etc/kubernetes/kubelet.json",
                "--kubeconfig=/etc/kubernetes/kubelet.conf",
                "--cloud-provider=external",
                &format!("--node-ip={}", self.address),
            ],
        );
        let limits = Limits {
            cpus: (capacity.get(CPU) / 1000).cast_unsigned(),
            memory_bytes: capacity.get(MEMORY).cast_unsigned(),
        };
        Ok(machine(
            Run::Machine { hostname: name, services: vec![containerd(), kubelet] },
            dir,
            mounts,
            cgroup,
            Some(limits),
        ))
    }

    fn files(&self, name: &str, capacity: &Resources) -> impl Iterator<Item = (&'static str, String)> {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "own", "cluster": {"server": self.join.server, "certificate-authority": "pki/ca.crt"}}],
            "users": [{"name": "own", "user": {"client-certificate": IDENTITY, "client-key": IDENTITY}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        });
        // Routed, not bridged: a bridge would need the host to load br_netfilter, which changes its own firewall.
        let addresses = json!({
            "type": "host-local",
            "dataDir": "/run/cni-addresses",
            "ranges": [[{"subnet": "{{.PodCIDR}}"}]],
            "routes": [{"dst": "0.0.0.0/0"}],
        });
        let cni = json!({
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [{"type": "ptp", "ipam": addresses}, {"type": "portmap", "capabilities": {"portMappings": true}}],
        });
        [
            ("/etc/hosts", format!("127.0.0.1 localhost\n{} {name}\n", self.address)),
            ("/etc/resolv.conf", format!("nameserver {}\n", self.router)),
            ("/etc/machine-id", format!("{}\n", &sha256(name.as_bytes())[..32])),
            (CNI_TEMPLATE, cni.to_string()),
            ("/etc/kubernetes/pki/ca.crt", self.join.authority_pem.clone()),
            ("/etc/kubernetes/kubelet.conf", kubeconfig.to_string()),
            ("/etc/kubernetes/kubelet.json", self.kubelet_config(name, capacity).to_string()),
        ]
        .into_iter()
    }

    fn kubelet_config(&self, name: &str, capacity: &Resources) -> Value {
        let own_taints = self
            .machine
            .spec
            .taints
            .iter()
            .map(|one| json!({"key": one.key, "value": one.value, "effect": one.effect}));
        // Not NoExecute: a kubelet or taint manager that saw it go a moment late would throw out the first pod.
        let taints: Vec<Value> =
            own_taints.chain([json!({"key": taint::UNREGISTERED, "effect": "NoSchedule"})]).collect();
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "providerID": provider_id(name),
            "registerWithTaints": taints,
            "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
            "rotateCertificates": true,
            "serverTLSBootstrap": true,
            "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
            "clusterDNS": [self.join.dns_address],
            "clusterDomain": self.join.cluster_domain,
            "maxPods": capacity.get(PODS),
            "kubeReserved": {"cpu": format!("{RESERVED_MILLICORES}m"), "memory": RESERVED_BYTES.to_string()},
            // The disk is the host's, so its state says nothing about this node.
            "evictionHard": {"memory.available": EVICTION_BYTES.to_string()},
            // Nothing would bring a built-in or loaded image back.
            "imageGCHighThresholdPercent": 100,
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": false,
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "volumePluginDir": "/var/lib/kubelet/volumeplugins",
            // Anything lower would need CAP_SYS_RESOURCE.
            "oomScoreAdj": 0,
        })
    }
}

/// A machine that imports the image archives in `archives` into the containerd store `store`, and ends.
pub fn importer(
    programs: &Programs,
    release: &'static Release,
    dir: &Path,
    archives: &Path,
    store: &Path,
    cgroup: Cgroup,
) -> Result<Spec> {
    let mut mounts = base_mounts(programs, release, &["containerd", "ctr"])?;
    mounts.extend(containerd::settings(None, None));
    mounts.push(Mount::ReadOnly { from: archives.to_owned(), at: "/archives".into() });
    mounts.push(Mount::Writable { from: store.to_owned(), at: "/var/lib/containerd".into() });
    let import =
        |name: String| command("ctr", &["--namespace=k8s.io", "images", "import", &format!("/archives/{name}")]);
    let jobs = files::names(archives)?.into_iter().map(import).collect();
    Ok(machine(Run::Jobs { services: vec![containerd()], jobs }, dir, mounts, cgroup, None))
}

fn machine(run: Run, dir: &Path, mounts: Vec<Mount>, cgroup: Cgroup, limits: Option<Limits>) -> Spec {
    let sandbox = Sandbox { root: dir.join("root"), mounts, network: Some(dir.to_owned()), cgroup, limits, user: None };
    Spec { run, dir: "/".into(), umask: 0o022, sandbox: Some(sandbox), inputs: String::new() }
}

/// A file system with the programs of a node, and none of their settings.
pub fn node_mounts(programs: &Programs, release: &'static Release) -> Result<Vec<Mount>> {
    let mut mounts = base_mounts(programs, release, &["containerd", "containerd-shim-runc-v2", "ctr", "kubelet"])?;
    // runc runs itself through an overlay of its directory, in which a file that is mounted alone is not seen.
    let (runc, own_dir) = (programs.path("runc", release)?.canonicalize()?, Path::new(NODE_PREFIX).join("runc"));
    mounts.push(Mount::Link { at: tool_path("runc"), to: own_dir.join(runc.file_name().unwrap_or_default()) });
    mounts.push(Mount::ReadOnly { from: runc.parent().unwrap_or(&runc).to_owned(), at: own_dir });
    for plugin in CNI_PLUGINS {
        mounts.push(Mount::ReadOnly {
            from: programs.path(plugin, release)?,
            at: Path::new("/opt/cni/bin").join(plugin),
        });
    }
    if let Some((from, at)) = programs.runc_library(release)? {
        mounts.push(Mount::ReadOnly { from, at: Path::new(NODE_PREFIX).join(at) });
    }
    Ok(mounts)
}

/// Lets a kubelet start without changing the host's kernel settings.
pub fn sysctl_covers() -> impl Iterator<Item = Mount> {
    HOST_SYSCTLS.map(|(name, value)| cover(&format!("/proc/sys/{name}"), format!("{value}\n"))).into_iter()
}

fn base_mounts(programs: &Programs, release: &'static Release, tools: &[&str]) -> Result<Vec<Mount>> {
    let file = |at: &str, content: &str| Mount::File { at: at.into(), content: content.to_owned() };
    let mut mounts = vec![
        Mount::System,
        Mount::Proc,
        Mount::Sysfs,
        Mount::Devices,
        Mount::Tmpfs { at: "/run".into() },
        Mount::Tmpfs { at: "/tmp".into() },
        Mount::Link { at: "/var/run".into(), to: "../run".into() },
        Mount::Link { at: "/etc/mtab".into(), to: "/proc/self/mounts".into() },
        Mount::Directory { at: "/etc/cni/net.d".into() },
        file("/etc/os-release", "ID=slipway\nPRETTY_NAME=\"Slipway local node\"\n"),
        file("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
        file("/etc/group", "root:x:0:\n"),
        file("/etc/protocols", "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n"),
    ];
    for tool in tools {
        mounts.push(Mount::ReadOnly { from: programs.path(tool, release)?, at: tool_path(tool) });
    }
    Ok(mounts)
}

/// Makes the kubelet find the shape's CPUs and memory instead of the host's.
fn chosen_capacity(capacity: &Resources) -> Result<Vec<Mount>> {
    let cpus = Path::new("/sys/devices/system/cpu");
    let kibibytes = capacity.get(MEMORY) >> 10;
    let mut mounts = vec![
        cover(
            "/proc/meminfo",
            format!("MemTotal: {kibibytes} kB\nMemFree: {kibibytes} kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n"),
        ),
        Mount::Tmpfs { at: cpus.into() },
        Mount::File { at: cpus.join("online"), content: std::fs::read_to_string(cpus.join("online"))? },
    ];
    let numa_nodes = Path::new("/sys/devices/system/node");
    mounts.extend(numa_nodes.exists().then(|| Mount::Tmpfs { at: numa_nodes.into() }));
    for id in FIRST_CPU_ID..FIRST_CPU_ID + capacity.get(CPU) / 1000 {
        let cpu = cpus.join(format!("cpu{id}"));
        mounts.extend([
            Mount::File { at: cpu.join("topology/core_id"), content: id.to_string() },
            Mount::File { at: cpu.join("topology/physical_package_id"), content: "0".to_owned() },
            Mount::Directory { at: cpu.join("cache") },
        ]);
    }
    Ok(mounts)
}

fn cover(at: &str, content: String) -> Mount {
    Mount::Cover { at: at.into(), content }
}

fn containerd() -> Command {
    Command {
        ready_file: Some(CONTAINERD_SOCKET.into()),
        sockets: vec![CONTAINERD_SOCKET.into()],
        ..command("containerd", &[])
    }
}

fn command(tool: &str, args: &[&str]) -> Command {
    let path = format!("{NODE_PREFIX}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let args = args.iter().map(|arg| (*arg).to_owned()).collect();
    Command { program: tool_path(tool), args, env: [("PATH".to_owned(), path)].into(), ..Command::default() }
}

fn tool_path(tool: &str) -> PathBuf {
    Path::new(NODE_PREFIX).join("bin").join(tool)
}
