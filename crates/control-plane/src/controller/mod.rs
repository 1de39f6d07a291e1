//! The TenantControlPlane controller.

mod keys;
mod overwriting;
mod removal;
mod storage;
mod takeover;
mod turn;
mod turnstile;
mod upgrade;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::kamaji::{DEFAULT_DATA_STORE, Hosted, PAUSED};
use slipway_api::names::{FINALIZER, annotation};
use slipway_api::{Machine, TenantControlPlane};
use slipway_gateway::Forwarder;
use slipway_operator::{Cache, Keeper, Key, Next, Queue, Reconcile, Selection};
use tokio_util::task::AbortOnDropHandle;

pub use self::removal::RETAINED;
use self::storage::Granted;
use self::turn::Turn;
use self::turnstile::Turnstile;
use crate::datastore::moving::Mover;
use crate::datastore::{DataStores, DirectAccess, EmbeddedEtcd};
use crate::kubeconfig::Kubeconfig;
use crate::secrets::{self, Secrets};
use crate::site::Overlay;
use crate::{Hosting, Session};

/// How often the certificates of sleeping control planes are looked at.
const ROUND_OF_SLEEPERS: Duration = Duration::from_hours(24);

/// What differs between `slipway up` and `slipway run`.
pub struct Setup {
    pub hosting: Arc<dyn Hosting>,
    pub embedded: Option<EmbeddedEtcd>,
    /// For control planes that name none.
    pub default_data_store: String,
}

impl Setup {
    pub fn embedded(hosting: impl Hosting + 'static, etcd: EmbeddedEtcd) -> Self {
        Self { hosting: Arc::new(hosting), embedded: Some(etcd), default_data_store: DEFAULT_DATA_STORE.to_owned() }
    }
}

pub struct ControlPlanes {
    /// Grouped by the Cluster that they name, as `namespace/name`.
    pub objects: Cache<TenantControlPlane>,
    pub direct: DirectAccess,
    secrets: Secrets,
    machines: Cache<Machine>,
    hosting: Arc<dyn Hosting>,
    stores: Arc<DataStores>,
    default_data_store: String,
    queue: Queue,
    wakes: Turnstile,
    /// Held while a control plane's schema and user are chosen and recorded.
    naming: tokio::sync::Mutex<()>,
    held: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Held>>>>,
    sessions: Mutex<HashMap<Key, Arc<Session>>>,
    on_session: Box<dyn Fn(&TenantControlPlane) + Send + Sync>,
}

/// What this process holds for one control plane. All of it can be made again.
#[derive(Default)]
struct Held {
    id: String,
    granted: Option<Granted>,
    mover: Mover,
    connected: Option<Connected>,
}

struct Connected {
    /// Of all that the session was made from.
    digest: String,
    session: Arc<Session>,
    keeper: Keeper,
    is_published: bool,
    approver: Option<AbortOnDropHandle<()>>,
    overlay: Overlay,
}

impl ControlPlanes {
    /// `on_session` is called when [`Self::session`] has a new answer for a control plane.
    pub fn new(
        client: &Client,
        machines: Cache<Machine>,
        setup: Setup,
        on_session: impl Fn(&TenantControlPlane) + Send + Sync + 'static,
    ) -> Self {
        let group: fn(&TenantControlPlane) -> Option<&str> =
            |plane| plane.annotations().get(annotation::CLUSTER).map(String::as_str);
        let (objects, queue) =
            (Cache::start(client, (), Selection { group, ..Selection::default() }), Queue::default());
        let direct = DirectAccess::new(client, setup.embedded.as_ref());
        let stores = DataStores::new(client, objects.clone(), queue.clone(), setup.embedded.map(|etcd| etcd.settings));
        Self {
            objects,
            direct,
            secrets: Secrets::watch(client),
            machines,
            wakes: Turnstile::new(setup.hosting.wakes_at_once(), queue.clone()),
            hosting: setup.hosting,
            stores: Arc::new(stores),
            default_data_store: setup.default_data_store,
            queue,
            naming: Default::default(),
            held: Mutex::default(),
            sessions: Mutex::default(),
            on_session: Box::new(on_session),
        }
    }

    pub fn hosted(&self) -> Hosted {
        self.hosting.hosted()
    }

    /// The exact version that `wanted` stands for, if control planes can have it.
    pub fn resolve(&self, wanted: &str) -> Result<String> {
        self.hosting.resolve(wanted)
    }

    /// The connection to a control plane that has answered since Slipway started.
    pub fn session(&self, key: &Key) -> Option<Arc<Session>> {
        self.sessions.lock().get(key).cloned()
    }

    /// See [`Hosting::front`]. It closes when it is dropped.
    pub fn front(&self, id: &str, port: Option<u16>) -> Result<Option<Arc<Forwarder>>> {
        self.hosting.front(id, port, &self.objects)
    }

    /// An administrator's, once the control plane has its keys.
    pub async fn kubeconfig(&self, plane: &TenantControlPlane) -> Result<Option<Kubeconfig>> {
        self.secrets.0.fresh().await?;
        let secret = self.secrets.0.get(&Secrets::key(plane, secrets::layout::ADMIN_KUBECONFIG));
        let Some(text) = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get("admin.conf")) else {
            return Ok(None);
        };
        Kubeconfig::parse(std::str::from_utf8(&text.0)?).map(Some)
    }

    pub fn data_stores(&self) -> &Cache<slipway_api::DataStore> {
        &self.stores.objects
    }

    /// Waits until each control plane that existed at the start has been adopted, or started.
    pub async fn first_round(&self) {
        self.queue.first_round().await;
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        self.objects.fresh().await?;
        let known = BTreeSet::from_iter(self.objects.list().iter().filter_map(|plane| plane.id().map(str::to_owned)));
        for id in self.hosting.ids().await? {
            if !known.contains(&id) {
                self.abandon(&Key::global(&id), &id).await?;
            }
        }
        let _subscriptions = (
            self.queue.follow(&self.objects, |plane| [Key::of(plane)]),
            self.queue.follow(&self.secrets.0, secrets::owner),
            self.hosting.follow(&self.queue),
        );
        let rounds = async {
            loop {
                tokio::time::sleep(ROUND_OF_SLEEPERS).await;
                self.objects
                    .select(TenantControlPlane::is_asleep)
                    .iter()
                    .for_each(|one| self.queue.poke(Key::of(&**one)));
            }
        };
        tokio::join!(self.queue.run("TenantControlPlane", self.clone()), self.stores.clone().run(), rounds);
        Ok(())
    }

    fn forget(&self, key: &Key, held: &mut Held) {
        *held = Held::default();
        self.wakes.leave(key);
        self.sessions.lock().remove(key);
        self.held.lock().remove(key);
    }
}

#[async_trait]
impl Reconcile for ControlPlanes {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        self.objects.fresh().await?;
        let held = self.held.lock().entry(key.clone()).or_default().clone();
        let held = &mut *held.lock().await;
        let plane = self.objects.get(key);
        if !held.id.is_empty() && plane.as_ref().is_none_or(|plane| plane.id() != Some(&held.id)) {
            self.abandon(key, &held.id).await?;
            self.forget(key, held);
            return Ok(Next::After(Duration::ZERO));
        }
        let Some(plane) = plane else {
            self.forget(key, held);
            return Ok(Next::OnChange);
        };
        if plane.annotations().contains_key(PAUSED) {
            return Ok(Next::OnChange);
        }
        if !self.stores.knows_those_of(&plane).await? {
            return Ok(Next::After(Duration::from_millis(100)));
        }
        if plane.metadata.deletion_timestamp.is_some() {
            self.forget(key, held);
            return self.tear_down(&plane).await;
        }
        let plane = self.objects.add_finalizer(&plane, FINALIZER).await?;
        if plane.is_retained() {
            self.forget(key, held);
            return self.park(&plane).await;
        }
        Turn::new(self, plane, held).take().await
    }
}
