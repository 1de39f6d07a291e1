//! The life of a local machine. It exists while its directory has a record, and is started again whenever it is down.

use std::collections::{BTreeSet, HashSet};
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use slipway_api::Machine;
use slipway_host::{Host, MACHINES, NetNamespace, Network, SEEDS, Unit, files};
use slipway_programs::{Programs, Release, kube_proxy_image};
use slipway_provider::{Instance, Join};

use crate::images::Images;
use crate::node::{self, Node};
use crate::seed::Seeds;
use crate::volumes::Directories;

const RECORD: &str = "machine.json";

#[derive(Serialize, Deserialize)]
struct Record {
    cluster_id: String,
    address: Ipv4Addr,
    version: String,
}

pub struct Machines {
    host: Arc<Host>,
    programs: Programs,
    pub seeds: Seeds,
    pub images: Images,
    /// Held while an address is chosen and recorded.
    addressing: Mutex<()>,
    supervised: Mutex<HashSet<String>>,
}

impl Machines {
    pub fn open(host: Arc<Host>, programs: Programs) -> Result<Self> {
        let images = Images::open(&host.state_dir, programs.offline)?;
        let seeds = Seeds::new(host.clone(), programs.clone());
        Ok(Self { host, programs, seeds, images, addressing: Mutex::default(), supervised: Mutex::default() })
    }

    pub async fn launch(&self, machine: &Machine, join: &Join) -> Result<Instance> {
        let name = machine.name_any();
        if !self.supervised.lock().contains(&name) {
            self.start(machine, join).await?;
            self.supervised.lock().insert(name.clone());
        }
        let instance = self.instance(&name)?.context("its directory has been removed")?;
        if self.record(&name)?.is_some_and(|record| record.version != join.version) {
            self.load_kube_proxy(&machine.spec.cluster_id, Release::find(&join.version)?).await?;
        }
        let lack = self.images.delivery(&machine.spec.cluster_id, &name, self.dir(&name)).start();
        Ok(Instance { fault: instance.fault.or(lack), ..instance })
    }

    /// An upgrade reaches the add-ons before the nodes, which were built with only their own version's image.
    async fn load_kube_proxy(&self, cluster_id: &str, release: &'static Release) -> Result<()> {
        let (loaded, programs, dir) =
            (self.images.loaded(cluster_id), self.programs.clone(), self.host.state_dir.clone());
        let name = kube_proxy_image(release.version);
        if loaded.list()?.iter().any(|image| image.name.to_string() == name) {
            return Ok(());
        }
        let load = move || {
            let archive = tempfile::NamedTempFile::new_in(dir.join(SEEDS))?;
            programs.kube_proxy(release)?.write(archive.path())?;
            loaded.load(archive, None).map(drop)
        };
        tokio::task::spawn_blocking(load).await?
    }

    /// Returns the names of the cluster's machines, once they have all its loaded images.
    pub async fn deliver_images(&self, cluster_id: &str) -> Result<Vec<String>> {
        let mut reached = Vec::new();
        for name in self.names()? {
            if self.record(&name)?.is_some_and(|record| record.cluster_id == cluster_id) {
                match self.images.delivery(cluster_id, &name, self.dir(&name)).run().await {
                    Ok(()) => reached.push(name),
                    Err(error) if self.supervised.lock().contains(&name) => {
                        return Err(error.context(format!("node {name}")));
                    }
                    // It is on its way out.
                    Err(_) => self.images.forget(&name),
                }
            }
        }
        Ok(reached)
    }

    pub fn instance(&self, name: &str) -> Result<Option<Instance>> {
        let Some(record) = self.record(name)? else { return Ok(None) };
        let fault = self.host.supervisor.failure(&self.unit(name));
        Ok(Some(Instance {
            provider_id: node::provider_id(name),
            addresses: vec![record.address.into()],
            // Without a fault, one that is not running is only about to start.
            is_shut_down: fault.is_some() && !self.unit(name).is_running()?,
            fault,
            ..Instance::default()
        }))
    }

    pub async fn terminate(&self, name: &str) -> Result<()> {
        let dir = self.dir(name);
        self.supervised.lock().remove(name);
        self.images.forget(name);
        self.host.supervisor.stop_all_in(&dir).await?;
        if let Ok(cgroup) = self.host.isolation() {
            cgroup.child(MACHINES).child(name).remove().await?;
        }
        if let Ok(Some(record)) = self.record(name)
            && let Some(network) = Network::open(&self.host.network_dir(&record.cluster_id))?
        {
            network.detach(record.address).await?;
        }
        NetNamespace::remove(&dir)?;
        files::remove_tree(&dir).await
    }

    pub fn names(&self) -> Result<Vec<String>> {
        files::names(&self.host.state_dir.join(MACHINES))
    }

    async fn start(&self, machine: &Machine, join: &Join) -> Result<()> {
        let (name, cluster_id) = (machine.name_any(), &machine.spec.cluster_id);
        let cgroup = self.host.isolation().map_err(|cause| anyhow!("{cause}"))?.child(MACHINES).child(&name);
        let (dir, network) = (self.dir(&name), crate::network_of(&self.host, cluster_id)?);
        let record = self.reserve_address(&name, cluster_id, &network, join)?;
        let release = Release::find(&record.version)?;

        let root = dir.join("root");
        if !root.exists() {
            let staging = dir.join("root.new");
            files::remove_tree(&staging).await?;
            self.seeds.plant(release, &staging).await?;
            write_identity(&staging, join)?;
            std::fs::rename(&staging, &root)?;
        }
        network.attach(&NetNamespace::ensure(&dir)?, record.address).await?;
        let volumes = Directories::in_state_dir(&self.host.state_dir).of_cluster(cluster_id);
        files::create_dir(&volumes, 0o755)?;
        let node = Node { machine, join, address: record.address, router: network.router(), release, volumes };
        let spec = node.spec(&self.programs, &dir, cgroup)?;
        self.host.supervisor.ensure(&self.unit(&name), spec, || {}).await
    }

    fn reserve_address(&self, name: &str, cluster_id: &str, network: &Network, join: &Join) -> Result<Record> {
        let _addressing = self.addressing.lock();
        if let Some(record) = self.record(name)? {
            return Ok(record);
        }
        let mut taken = BTreeSet::new();
        for other in self.names()? {
            taken.extend(
                self.record(&other)?.filter(|record| record.cluster_id == cluster_id).map(|record| record.address),
            );
        }
        let address = network.node_addresses().find(|address| !taken.contains(address));
        let address = address.with_context(|| format!("every address of {} is in use", network.subnet))?;
        let record = Record { cluster_id: cluster_id.to_owned(), address, version: join.version.clone() };
        files::write_json(&self.dir(name).join(RECORD), &record)?;
        Ok(record)
    }

    fn record(&self, name: &str) -> Result<Option<Record>> {
        files::read_json(&self.dir(name).join(RECORD))
    }

    fn dir(&self, name: &str) -> PathBuf {
        self.host.state_dir.join(MACHINES).join(name)
    }

    fn unit(&self, name: &str) -> Unit {
        Unit::new(&self.dir(name), node::UNIT)
    }
}

/// Laid out as the kubelet does it, with a link to the current certificate, so that it can rotate it.
fn write_identity(root: &Path, join: &Join) -> Result<()> {
    let current = root.join(&node::IDENTITY[1..]);
    files::write_durably(&current.with_file_name("kubelet-client-first.pem"), (join.issue_identity)()?.as_bytes())?;
    Ok(symlink("kubelet-client-first.pem", current)?)
}
