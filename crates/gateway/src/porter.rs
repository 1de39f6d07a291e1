//! Tells the management API of each cluster's clients: it asks for a wake, and vouches that a cluster is in use.
//!
//! Both are writes to the Cluster, so every replica can forward, and only the leader acts.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use serde_json::json;
use slipway_api::cluster::Phase;
use slipway_api::names::annotation::IN_USE_UNTIL;
use slipway_api::names::server_name;
use slipway_api::sleep::{self, Idle};
use slipway_api::{Cluster, Site};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, Selection};

use crate::{Doorbell, Forwarder, Gate, Route};

/// For how long after a wake the cluster's pods may be waiting for machines.
const TIME_FOR_NODES: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    ApiServer,
    Balancers,
}

pub struct Porter {
    /// Grouped by id.
    pub clusters: Cache<Cluster>,
    pub sites: Cache<Site>,
    queue: Queue,
    /// By cluster id.
    entrances: Mutex<HashMap<String, Entrance>>,
    fronts: Mutex<HashMap<String, Weak<Forwarder>>>,
    /// Slipway's own servers, by the names that they have instead of an id.
    servers: Mutex<HashMap<&'static str, SocketAddr>>,
}

#[derive(Clone)]
struct Entrance {
    gate: Arc<Gate>,
    /// One for each way.
    bells: [Arc<Bell>; 2],
}

struct Bell {
    id: String,
    way: Way,
    clusters: Cache<Cluster>,
    queue: Queue,
    present: AtomicUsize,
    /// When the last client went, in milliseconds of Unix time.
    last_left: AtomicI64,
    /// Someone has come since the porter last looked. While it is set, nobody calls the porter.
    has_news: AtomicBool,
    has_rung: AtomicBool,
}

impl Porter {
    pub fn new(client: &Client) -> Arc<Self> {
        let clusters = Cache::start(client, (), Selection { group: Cluster::id, ..Selection::default() });
        Arc::new(Self {
            clusters,
            sites: Cache::all(client),
            queue: Queue::default(),
            entrances: Mutex::default(),
            fronts: Mutex::default(),
            servers: Mutex::default(),
        })
    }

    pub fn gate(&self, id: &str) -> Arc<Gate> {
        self.entrance(id).gate
    }

    pub fn doorbell(&self, id: &str, way: Way) -> Arc<dyn Doorbell> {
        self.entrance(id).bells[way as usize].clone()
    }

    pub fn forget(&self, id: &str) {
        self.entrances.lock().remove(id);
        self.fronts.lock().retain(|_, front| front.strong_count() > 0);
    }

    /// The port for all clusters. The first label of a client's server name is the id of the one that it wants.
    pub fn listen(self: &Arc<Self>, address: SocketAddr) -> io::Result<Forwarder> {
        let porter = self.clone();
        Forwarder::tls(address, move |name| {
            let id = name?.split('.').next()?;
            if let Some(server) = porter.servers.lock().get(id) {
                return Some(Route::to(server.to_string(), None));
            }
            porter.clusters.group(id).pop().filter(|cluster| !cluster.spec.is_attached())?;
            porter.route(id, name)
        })
    }

    /// Has the port for all clusters lead to one of Slipway's own servers too.
    pub fn lead_to(&self, name: &'static str, server: SocketAddr) {
        self.servers.lock().insert(name, server);
    }

    /// A cluster's own loopback port. It is open while anyone holds it, and so outlasts a move.
    pub fn front(&self, id: &str) -> Option<Arc<Forwarder>> {
        self.fronts.lock().get(id)?.upgrade()
    }

    pub fn open_front(self: &Arc<Self>, id: &str, port: u16) -> io::Result<Arc<Forwarder>> {
        let (porter, own) = (self.clone(), id.to_owned());
        let front = Arc::new(Forwarder::tls((Ipv4Addr::LOCALHOST, port).into(), move |name| porter.route(&own, name))?);
        self.fronts.lock().insert(id.to_owned(), Arc::downgrade(&front));
        Ok(front)
    }

    /// The clients of a cluster that has been stopped for a move wait here, wherever it is.
    fn route(&self, id: &str, asked_for: Option<&str>) -> Option<Route> {
        let cluster =
            self.clusters.group(id).pop().filter(|cluster| !cluster.is_held() || cluster.phase() != Phase::Asleep);
        match cluster.as_deref().and_then(Cluster::remote_site) {
            Some(site) => {
                let (gateway, name) =
                    (self.sites.get(&Key::global(site))?.status.as_ref()?.gateway.clone()?, server_name(id));
                Some(Route::to(gateway, Some(name.as_str()).filter(|name| asked_for != Some(name))))
            }
            None => Some(Route { gate: self.gate(id), doorbell: Some(self.doorbell(id, Way::ApiServer)) }),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let sleeps_by_itself = |cluster: &Cluster| cluster.spec.sleep.patience().and(cluster.id()).map(Key::global);
        let _subscription = self.queue.follow(&self.clusters, sleeps_by_itself);
        self.queue.run("gateway of", self.clone()).await;
    }

    fn entrance(&self, id: &str) -> Entrance {
        let bell = |way| Bell {
            id: id.to_owned(),
            way,
            clusters: self.clusters.clone(),
            queue: self.queue.clone(),
            present: AtomicUsize::new(0),
            last_left: AtomicI64::new(0),
            has_news: AtomicBool::new(false),
            has_rung: AtomicBool::new(false),
        };
        let new = || Entrance { gate: Arc::default(), bells: [Way::ApiServer, Way::Balancers].map(bell).map(Arc::new) };
        self.entrances.lock().entry(id.to_owned()).or_insert_with(new).clone()
    }

    /// A settled cluster is written to once in each period, and only while it has clients.
    async fn vouch(&self, cluster: &Cluster, bells: &[Arc<Bell>]) -> Result<Next> {
        let Some(period) = cluster.spec.sleep.period() else { return Ok(Next::OnChange) };
        let (until, now) = (cluster.in_use_until().unwrap_or_default(), Timestamp::now());
        if let Ok(left) = Duration::try_from(until.duration_since(now)) {
            return Ok(Next::After(left));
        }
        bells.iter().for_each(|bell| bell.has_news.store(false, SeqCst));
        if !bells.iter().any(|bell| bell.counts_for(cluster) && bell.has_had_clients_since(until)) {
            return Ok(Next::OnChange);
        }
        let word = json!({"metadata": {"annotations": {IN_USE_UNTIL: format!("{:.3}", now + period)}}});
        self.clusters.patch(cluster, word).await.map(|_| Next::After(period))
    }
}

#[async_trait]
impl Reconcile for Porter {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        self.clusters.fresh().await?;
        let entrance = self.entrances.lock().get(&key.name).cloned();
        let Some((cluster, Entrance { bells, .. })) = self.clusters.group(&key.name).pop().zip(entrance) else {
            return Ok(Next::OnChange);
        };
        let has_rung = bells.iter().any(|bell| bell.has_rung.load(SeqCst));
        if has_rung && cluster.spec.is_asleep() {
            tracing::info!(cluster = %Key::of(&*cluster), "a client wakes it");
            self.clusters.patch(&cluster, sleep::waking()).await?;
        }
        if has_rung {
            bells.iter().for_each(|bell| bell.has_rung.store(false, SeqCst));
        }
        if cluster.spec.is_asleep() { Ok(Next::OnChange) } else { self.vouch(&cluster, &bells).await }
    }
}

impl Bell {
    fn counts_for(&self, cluster: &Cluster) -> bool {
        self.way == Way::ApiServer || cluster.spec.sleep.when == Idle::Unused
    }

    fn has_had_clients_since(&self, then: Timestamp) -> bool {
        self.present.load(SeqCst) > 0 || self.last_left.load(SeqCst) > then.as_millisecond()
    }

    fn cluster(&self) -> Option<Arc<Cluster>> {
        self.clusters.group(&self.id).pop().filter(|cluster| self.counts_for(cluster))
    }
}

impl Doorbell for Bell {
    fn arrive(&self) {
        self.present.fetch_add(1, SeqCst);
        if !self.has_news.swap(true, SeqCst) {
            self.queue.poke(Key::global(&self.id));
        }
    }

    fn leave(&self) {
        self.last_left.fetch_max(Timestamp::now().as_millisecond(), SeqCst);
        self.present.fetch_sub(1, SeqCst);
    }

    fn ring(&self) {
        if self.cluster().is_some_and(|cluster| cluster.spec.is_asleep()) {
            self.has_rung.store(true, SeqCst);
            self.queue.poke(Key::global(&self.id));
        }
    }

    fn is_worth_waiting(&self) -> bool {
        let is_recent = |since: Timestamp| Timestamp::now() < since + TIME_FOR_NODES;
        self.cluster().is_some_and(|cluster| cluster.spec.is_asleep() || cluster.ready_since().is_none_or(is_recent))
    }
}
