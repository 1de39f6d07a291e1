//! The gateway's forwarders: one for each address and port of each balancer.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use slipway_gateway::{Backends, Forwarder, Health, Porter, ProxyHeader, Targets, Way};
use slipway_host::{Endpoint, Network};
use slipway_provider::{Backend, Balancer, KUBE_PROXY_HEALTH_PORT, Protocol, ProxyProtocol};

/// For each cluster, so that none can use up the descriptors of all.
const MOST_PORTS: usize = 256;

pub struct Listeners {
    /// By id.
    clusters: Mutex<BTreeMap<String, OfCluster>>,
    porter: Arc<Porter>,
    is_ahead: bool,
}

struct OfCluster {
    /// Shared by the balancers that have no check of their own.
    nodes: Arc<Health>,
    balancers: BTreeMap<String, Running>,
}

#[derive(Default)]
struct Running {
    pods: Option<Arc<Health>>,
    ports: usize,
    listeners: BTreeMap<Front, Listener>,
}

type Front = (Protocol, SocketAddr);

struct Listener {
    forwarder: Forwarder,
    backends: Arc<Backends>,
}

impl Listeners {
    pub fn new(porter: Arc<Porter>) -> Self {
        Self { clusters: Mutex::default(), porter, is_ahead: false }
    }

    /// They listen also on addresses that another host holds at present.
    pub fn ahead_of_addresses(porter: Arc<Porter>) -> Self {
        Self { is_ahead: true, ..Self::new(porter) }
    }

    /// Leaves the connections of ports that stay alone. A port that cannot be opened does not hold up the others.
    pub async fn serve(
        &self,
        cluster_id: &str,
        balancer: &Balancer,
        addresses: &[IpAddr],
        network: Option<&Network>,
    ) -> Result<()> {
        if addresses.is_empty() {
            self.close(cluster_id, &balancer.name).await;
            return Ok(());
        }
        let (mut outcome, mut fronts) = (Ok(()), BTreeMap::new());
        for port in &balancer.ports {
            let front = |address: &IpAddr| ((port.protocol, SocketAddr::new(*address, port.port)), port.node_port);
            fronts.extend(addresses.iter().map(front));
        }
        let stale = {
            let all = &mut *self.clusters.lock();
            let new = || OfCluster { nodes: Health::preferred(), balancers: BTreeMap::new() };
            let cluster = all.entry(cluster_id.to_owned()).or_insert_with(new);
            let others = cluster.balancers.iter().filter(|(name, _)| **name != balancer.name);
            let has_room = others.map(|(_, other)| other.ports).sum::<usize>() + balancer.ports.len() <= MOST_PORTS;
            let running = cluster.balancers.entry(balancer.name.clone()).or_default();
            running.ports = if has_room { balancer.ports.len() } else { running.ports };
            running.pods = balancer.health_port.map(|_| running.pods.take().unwrap_or_else(Health::required));
            let health = running.pods.clone().unwrap_or_else(|| cluster.nodes.clone());
            health.follow(endpoints(
                &balancer.backends,
                balancer.health_port.unwrap_or(KUBE_PROXY_HEALTH_PORT),
                network,
            ));

            for (front, node_port) in &fronts {
                let targets = Targets {
                    endpoints: endpoints(&balancer.backends, *node_port, network),
                    allowed_sources: balancer.allowed_sources.clone(),
                    affinity: balancer.affinity,
                    health: Some(health.clone()),
                    proxy_header: balancer.proxy_protocol.map(header_of),
                    doorbell: Some(self.porter.doorbell(cluster_id, Way::Balancers)),
                };
                outcome = outcome.and(running.listen(*front, targets, has_room, self.is_ahead));
            }
            let stale = Vec::from_iter(running.listeners.extract_if(.., |front, _| !fronts.contains_key(front)));
            cluster.stop_needless_probes();
            stale
        };
        close(stale).await;
        outcome
    }

    pub async fn close(&self, cluster_id: &str, name: &str) {
        let gone = {
            let all = &mut *self.clusters.lock();
            let gone = all.get_mut(cluster_id).and_then(|cluster| cluster.balancers.remove(name));
            all.get(cluster_id).into_iter().for_each(OfCluster::stop_needless_probes);
            all.retain(|_, cluster| !cluster.balancers.is_empty());
            gone
        };
        close(Vec::from_iter(gone.unwrap_or_default().listeners)).await;
    }

    pub fn names(&self, cluster_id: &str) -> Vec<String> {
        self.clusters.lock().get(cluster_id).into_iter().flat_map(|cluster| cluster.balancers.keys().cloned()).collect()
    }

    /// Whether any of a cluster's balancers may still send something to one of these addresses.
    pub fn reach(&self, cluster_id: &str, addresses: &[IpAddr]) -> bool {
        let all = self.clusters.lock();
        let balancers = all.get(cluster_id).into_iter().flat_map(|cluster| cluster.balancers.values());
        let mut listeners = balancers.flat_map(|running| running.listeners.values());
        listeners.any(|listener| addresses.iter().any(|address| listener.backends.is_in_use(*address)))
    }
}

impl OfCluster {
    fn stop_needless_probes(&self) {
        if self.balancers.values().all(|running| running.pods.is_some()) {
            self.nodes.follow(Vec::new());
        }
    }
}

impl Running {
    fn listen(
        &mut self,
        front @ (protocol, address): Front,
        targets: Targets,
        has_room: bool,
        is_ahead: bool,
    ) -> Result<()> {
        if let Some(listener) = self.listeners.get(&front) {
            listener.backends.set(targets);
            return Ok(());
        }
        ensure!(has_room, "a cluster's load balancers may have {MOST_PORTS} ports in all");
        let backends = Backends::new(targets);
        let opened = match protocol {
            Protocol::Tcp if is_ahead => Forwarder::tcp_ahead(address, backends.clone()),
            Protocol::Udp if is_ahead => Forwarder::udp_ahead(address, backends.clone()),
            Protocol::Tcp => Forwarder::tcp(address, backends.clone()),
            Protocol::Udp => Forwarder::udp(address, backends.clone()),
        };
        let forwarder = match opened {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                bail!(
                    "{address} is taken by a program on the host; stop that program, or give the Service another port"
                )
            }
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                bail!("the host does not have {}; give its AddressPool a spec.interface", address.ip())
            }
            other => other.with_context(|| format!("cannot listen on {address}"))?,
        };
        self.listeners.insert(front, Listener { forwarder, backends });
        Ok(())
    }
}

async fn close(listeners: Vec<(Front, Listener)>) {
    for (_, listener) in listeners {
        listener.forwarder.close().await;
    }
}

/// An address of the cluster's own network is never dialled from the host's, where it would be someone else's.
fn endpoints(backends: &[Backend], port: u16, network: Option<&Network>) -> Vec<Endpoint> {
    let endpoint = |backend: &Backend| {
        let address = SocketAddr::new(backend.address, port);
        if backend.is_on_host { Some(network?.endpoint(address)) } else { Some(Endpoint::on_host(address)) }
    };
    backends.iter().filter_map(endpoint).collect()
}

fn header_of(protocol: ProxyProtocol) -> ProxyHeader {
    match protocol {
        ProxyProtocol::V1 => ProxyHeader::Text,
        ProxyProtocol::V2 => ProxyHeader::Binary,
    }
}
