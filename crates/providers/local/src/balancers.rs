//! Load balancers on loopback addresses, which answer from the host without any route or firewall rule.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use slipway_api::Machine;
use slipway_gateway::{Backends, Forwarder, Targets};
use slipway_host::{Host, files};
use slipway_provider::{Balancer, Balancers, Ingress, Protocol};

/// For each cluster, so that none can use up the addresses or descriptors of all.
const MOST_BALANCERS: usize = 64;
const MOST_PORTS: usize = 256;

pub struct LoopbackBalancers {
    host: Arc<Host>,
    range: Ipv4Net,
    record: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By cluster and name. Kept on disk, not in the Service, whose status its tenant can forge.
    addresses: BTreeMap<String, BTreeMap<String, IpAddr>>,
    running: BTreeMap<String, BTreeMap<String, Running>>,
}

#[derive(Default)]
struct Running {
    backends: Vec<IpAddr>,
    listeners: BTreeMap<(Protocol, SocketAddr), (Forwarder, Arc<Backends>)>,
}

impl LoopbackBalancers {
    pub fn open(host: Arc<Host>, range: Ipv4Net) -> Result<Self> {
        let record = host.state_dir.join("balancers.json");
        let state = State { addresses: files::read_json(&record)?.unwrap_or_default(), ..State::default() };
        Ok(Self { host, range, record, state: Mutex::new(state) })
    }

    fn assign(&self, state: &mut State, cluster_id: &str, balancer: &Balancer) -> Result<IpAddr> {
        let own = state.addresses.get(cluster_id);
        let current = own.and_then(|own| own.get(&balancer.name)).copied();
        if let Some(address) =
            current.filter(|current| balancer.requested_address.is_none_or(|wanted| wanted == *current))
        {
            return Ok(address);
        }
        ensure!(
            current.is_some() || own.map_or(0, BTreeMap::len) < MOST_BALANCERS,
            "a cluster may have {MOST_BALANCERS} load balancers"
        );
        let taken: BTreeSet<IpAddr> = state.addresses.values().flat_map(BTreeMap::values).copied().collect();
        let mut free = self.range.hosts().map(IpAddr::from).filter(|address| !taken.contains(address));
        let address = match balancer.requested_address {
            None => free.next().with_context(|| format!("every address of {} is in use", self.range))?,
            Some(wanted) if free.any(|address| address == wanted) => wanted,
            Some(wanted) => {
                bail!("loadBalancerIP {wanted} is not a free address of {}; choose one, or leave it out", self.range)
            }
        };
        self.change(state, cluster_id, |own| own.insert(balancer.name.clone(), address))?;
        Ok(address)
    }

    /// On disk first, so that an address that was handed out is never forgotten.
    fn change<T>(
        &self,
        state: &mut State,
        cluster_id: &str,
        change: impl FnOnce(&mut BTreeMap<String, IpAddr>) -> T,
    ) -> Result<()> {
        let mut addresses = state.addresses.clone();
        change(addresses.entry(cluster_id.to_owned()).or_default());
        addresses.retain(|_, own| !own.is_empty());
        files::write_json(&self.record, &addresses)?;
        state.addresses = addresses;
        Ok(())
    }
}

#[async_trait]
impl Balancers for LoopbackBalancers {
    async fn ensure(&self, cluster_id: &str, balancer: &Balancer) -> Result<Ingress> {
        let network = crate::network_of(&self.host, cluster_id)?;
        let state = &mut *self.state.lock();
        let address = self.assign(state, cluster_id, balancer)?;
        let of_cluster = state.running.entry(cluster_id.to_owned()).or_default();
        let other_ports: usize =
            of_cluster.iter().filter(|(name, _)| **name != balancer.name).map(|(_, one)| one.listeners.len()).sum();
        ensure!(
            other_ports + balancer.ports.len() <= MOST_PORTS,
            "a cluster's load balancers may have {MOST_PORTS} ports in all"
        );

        let running = of_cluster.entry(balancer.name.clone()).or_default();
        running.backends.clone_from(&balancer.backends);
        let keys: Vec<_> =
            balancer.ports.iter().map(|port| (port.protocol, SocketAddr::new(address, port.port))).collect();
        running.listeners.retain(|key, _| keys.contains(key));
        let mut outcome = Ok(Ingress::Address(address));
        for (port, key) in balancer.ports.iter().zip(keys) {
            let targets = Targets {
                endpoints: balancer
                    .backends
                    .iter()
                    .map(|node| network.endpoint(SocketAddr::new(*node, port.node_port)))
                    .collect(),
                allowed_sources: balancer.allowed_sources.clone(),
                sticky: balancer.sticky,
                health_port: balancer.health_port,
            };
            match running.listeners.get(&key) {
                Some((_, backends)) => backends.set(targets),
                None => match listen(key, targets) {
                    Ok(listener) => drop(running.listeners.insert(key, listener)),
                    Err(error) => outcome = Err(error),
                },
            }
        }
        outcome
    }

    async fn delete(&self, cluster_id: &str, name: &str) -> Result<()> {
        let state = &mut *self.state.lock();
        state.running.entry(cluster_id.to_owned()).or_default().remove(name);
        state.running.retain(|_, own| !own.is_empty());
        self.change(state, cluster_id, |own| own.remove(name))
    }

    async fn names(&self, cluster_id: &str) -> Result<Vec<String>> {
        Ok(self.state.lock().addresses.get(cluster_id).into_iter().flat_map(BTreeMap::keys).cloned().collect())
    }

    fn is_in_use(&self, machine: &Machine) -> bool {
        let state = self.state.lock();
        let mut balancers = state.running.get(&machine.spec.cluster_id).into_iter().flat_map(BTreeMap::values);
        balancers.any(|running| {
            machine.addresses().iter().any(|address| {
                running.backends.contains(address)
                    || running.listeners.values().any(|(_, backends)| backends.connections(*address) > 0)
            })
        })
    }
}

fn listen((protocol, address): (Protocol, SocketAddr), targets: Targets) -> Result<(Forwarder, Arc<Backends>)> {
    let backends = Backends::new(targets);
    let forwarder = match protocol {
        Protocol::Tcp => Forwarder::tcp(address, backends.clone()),
        Protocol::Udp => Forwarder::udp(address, backends.clone()),
    };
    match forwarder {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!("{address} is taken by a program on the host; stop that program, or give the Service another port")
        }
        other => Ok((other.with_context(|| format!("cannot listen on {address}"))?, backends)),
    }
}
