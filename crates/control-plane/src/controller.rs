//! The TenantControlPlane controller.

use std::collections::HashMap;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::kamaji::{State, TenantControlPlaneStatus};
use slipway_api::names::{self, FINALIZER, SYSTEM_NAMESPACE, label};
use slipway_api::{Machine, TenantControlPlane};
use slipway_gateway::Forwarder;
use slipway_host::Endpoint;
use slipway_operator::{Cache, Keeper, Key, Next, Queue, Reconcile, describe};
use slipway_programs::Release;
use time::OffsetDateTime;
use tokio_util::task::AbortOnDropHandle;

use crate::description::{self, Component, Description, Role};
use crate::management::MANAGEMENT_ID;
use crate::pki::Wanted;
use crate::secrets::{ADMIN_KUBECONFIG, Secrets};
use crate::site::{Door, Overlay, Site};
use crate::{Datastore, Hosting, Session, addons, approver, bootstrap, front, session};

pub const ADDONS_READY: &str = "AddonsReady";
/// The reason of the Ready condition once a retained control plane has stopped.
pub const RETAINED: &str = "Retained";
/// How soon a hung API server, or a certificate near its end, is noticed.
const RECHECK: Duration = Duration::from_secs(60);

pub struct ControlPlanes {
    pub objects: Cache<TenantControlPlane>,
    secrets: Secrets,
    machines: Cache<Machine>,
    hosting: Arc<dyn Hosting>,
    datastore: Datastore,
    queue: Queue,
    held: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Held>>>>,
    sessions: Mutex<HashMap<Key, Arc<Session>>>,
    on_session: Box<dyn Fn(&TenantControlPlane) + Send + Sync>,
}

/// What this process holds for one control plane. All of it can be made again.
#[derive(Default)]
struct Held {
    id: String,
    granted: bool,
    front: Option<Forwarder>,
    door: Option<Door>,
    connected: Option<Connected>,
}

struct Connected {
    pki_digest: String,
    session: Arc<Session>,
    keeper: Keeper,
    approver: Option<AbortOnDropHandle<()>>,
    overlay: Overlay,
}

impl ControlPlanes {
    /// `on_session` is called when [`Self::session`] has a new answer for a control plane.
    pub fn new(
        client: &Client,
        machines: Cache<Machine>,
        hosting: Arc<dyn Hosting>,
        datastore: Datastore,
        on_session: impl Fn(&TenantControlPlane) + Send + Sync + 'static,
    ) -> Self {
        Self {
            objects: Cache::all(client),
            secrets: Secrets::watch(client),
            machines,
            hosting,
            datastore,
            queue: Queue::default(),
            held: Mutex::default(),
            sessions: Mutex::default(),
            on_session: Box::new(on_session),
        }
    }

    /// The connection to a control plane that has answered since Slipway started.
    pub fn session(&self, key: &Key) -> Option<Arc<Session>> {
        self.sessions.lock().get(key).cloned()
    }

    /// Waits until each control plane that existed at the start has been adopted, or started.
    pub async fn first_round(&self) {
        self.queue.first_round().await;
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        self.objects.fresh().await?;
        let planes = self.objects.list();
        for id in self.hosting.ids().await? {
            if !planes.iter().any(|plane| plane.id() == Some(&id)) {
                self.abandon(&id).await?;
            }
        }
        let _subscriptions = [
            self.queue.follow(&self.objects, |plane| [Key::of(plane)]),
            self.queue.follow(&self.secrets.0, Secrets::owner),
        ];
        self.queue.run("TenantControlPlane", self.clone()).await;
        Ok(())
    }

    /// For a control plane whose finalizer someone took away. That may have been an accident, so the data stays.
    async fn abandon(&self, id: &str) -> Result<()> {
        tracing::warn!("stopping control plane {id}, whose object is gone; its data stays in the datastore");
        self.hosting.remove(id).await
    }

    fn forget(&self, key: &Key, held: &mut Held) {
        *held = Held::default();
        self.sessions.lock().remove(key);
        self.held.lock().remove(key);
    }

    async fn tear_down(&self, plane: &TenantControlPlane) -> Result<()> {
        if let Some(id) = plane.id().filter(|id| check_id(id).is_ok()) {
            self.hosting.remove(id).await?;
            self.datastore.erase(id).await?;
        }
        self.secrets.delete(plane).await?;
        self.objects.remove_finalizer(plane, FINALIZER).await
    }

    async fn park(&self, plane: &TenantControlPlane) -> Result<()> {
        self.hosting.remove(check_id(plane.id().unwrap_or_default())?).await?;
        let mut status = plane.status.clone().unwrap_or_default();
        status.kubernetes_resources.version.status = State::NotReady;
        let stopped = Finding::no(RETAINED, "the control plane is stopped, and its data is kept");
        condition::set(&mut status.conditions, READY, stopped, plane.metadata.generation, Timestamp::now());
        self.objects.set_status(plane, status).await.map(drop)
    }

    /// Records the id before anything is made that bears it, and each add-on before any of it is installed.
    async fn register(&self, plane: &TenantControlPlane) -> Result<TenantControlPlane> {
        let plane = self.objects.add_finalizer(plane, FINALIZER).await?;
        let mut status = plane.status.clone().unwrap_or_default();
        let of_cluster =
            plane.labels().get(label::CLUSTER_ID).filter(|_| Key::of(&plane).namespace == SYSTEM_NAMESPACE);
        status.storage.setup.schema = status.storage.setup.schema.or(of_cluster.cloned()).or(plane.uid());
        addons::announce(&plane.spec.addons, &mut status.addons);
        self.objects.set_status(&plane, status).await
    }

    /// Takes the control plane as far as it goes, and says whether it is ready.
    async fn advance(
        &self,
        plane: &TenantControlPlane,
        held: &mut Held,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<Finding> {
        let (key, id) = (Key::of(plane), check_id(plane.id().unwrap_or_default())?);
        let release = match Release::find(&plane.spec.kubernetes.version) {
            Ok(release) => release,
            Err(unknown) => return Ok(Finding::no("UnknownVersion", unknown.to_string())),
        };
        if !self.hosting.provide(release).await? {
            return Ok(Finding::no("Downloading", format!("downloading Kubernetes {}", release.version)));
        }
        id.clone_into(&mut held.id);
        let endpoint = self.hosting.place(id, &plane.spec.network_profile).await?;
        let description = self.describe(plane, release, &endpoint, held, status).await?;
        if !held.granted {
            self.datastore.grant(id).await?;
            held.granted = true;
        }

        let (queue, poked) = (self.queue.clone(), key.clone());
        let disturbed = Arc::new(move || queue.poke(poked.clone()));
        self.hosting.run(&description, &[Component::ApiServer], disturbed.clone()).await?;
        let connected = match held.connected.take().filter(|connected| connected.pki_digest == description.pki.digest())
        {
            Some(connected) => held.connected.insert(connected),
            None => {
                let (session, disturbed) = (Arc::new(Session::new(&description, endpoint)?), disturbed.clone());
                let keeper = Keeper::new(session.tenant.clone(), move || disturbed());
                held.connected.insert(Connected {
                    pki_digest: description.pki.digest(),
                    session,
                    keeper,
                    approver: None,
                    overlay: Overlay::default(),
                })
            }
        };
        let client = connected.session.tenant.client.clone();
        let starting = || match self.hosting.failure(id, Component::ApiServer) {
            Some(failure) => Finding::no("Restarting", failure),
            None => Finding::no("Starting", "waiting for the API server to become ready"),
        };
        // A new API server takes objects a second or two before it is ready, and is mostly idle meanwhile.
        if !has_run(status) {
            if session::wait_for(&client, session::TAKES_OBJECTS).await.is_err() {
                return Ok(starting());
            }
            self.publish(plane, id, connected);
            if let Err(error) = self.furnish(plane, connected, status).await {
                tracing::debug!("{key} cannot take everything yet: {}", describe(&error));
            }
        }
        if session::wait_for(&client, session::IS_READY).await.is_err() {
            return Ok(starting());
        }
        self.hosting.run(&description, &[Component::ControllerManager, Component::Scheduler], disturbed).await?;
        self.publish(plane, id, connected);
        self.furnish(plane, connected, status).await?;
        status.kubernetes_resources.version.version = Some(release.version.to_owned());
        let failure = Component::ALL[1..].iter().find_map(|component| self.hosting.failure(id, *component));
        Ok(failure.map_or_else(|| Finding::yes("Ready"), |failure| Finding::no("Restarting", failure)))
    }

    /// Lets the cluster's other controllers start.
    fn publish(&self, plane: &TenantControlPlane, id: &str, connected: &mut Connected) {
        if connected.approver.is_none() {
            connected.approver = Some(approver::start(id, connected.session.tenant.clone(), self.machines.clone()));
            self.sessions.lock().insert(Key::of(plane), connected.session.clone());
            (self.on_session)(plane);
        }
    }

    /// Settles the addresses, and the certificates that name them.
    async fn describe(
        &self,
        plane: &TenantControlPlane,
        release: &'static Release,
        endpoint: &Endpoint,
        held: &mut Held,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<Description> {
        let port = front::port_of(plane)?;
        let front = match held.front.take().filter(|front| port.is_none_or(|port| port == front.address().port())) {
            Some(front) => front,
            None => front::open(port, &self.objects.list(), endpoint.clone())?,
        };
        let public = held.front.insert(front).address();
        status.control_plane_endpoint = Some(public.to_string());

        let (id, network, address) = (held.id.as_str(), &plane.spec.network_profile, endpoint.address);
        if let Some(wanted) = self.hosting.site_address().map(|site| SocketAddrV4::new(site, public.port()))
            && held.door.as_ref().is_none_or(|door| door.site.address != wanted)
        {
            let site = Site { address: wanted, network: self.hosting.answer_for(id, wanted, endpoint).await? };
            held.door = Some(Door::open(site, endpoint, network, held.door.take())?);
        }
        let site = held.door.as_ref().map(|door| door.site.clone());
        status.site_endpoint = Some(site.as_ref().map_or(address, |site| site.address.into()).to_string());

        let wanted = Wanted {
            id,
            hosts: &description::serving_hosts(id, network, address, site.as_ref()),
            server: &format!("https://{public}"),
            server_name: &names::server_name(id),
            local_server: &format!("https://{address}"),
            datastore: &self.datastore.authority,
        };
        let pki = self.secrets.load(plane, has_run(status)).await?.complete(&wanted, OffsetDateTime::now_utc())?;
        self.secrets.store(plane, &pki, has_run(status)).await?;
        status.kubeconfig.admin.secret_name = Some(Secrets::key(plane, ADMIN_KUBECONFIG).name);
        Ok(Description { id: id.to_owned(), role: Role::Tenant, release, network: network.clone(), address, site, pki })
    }

    /// Keeps the bootstrap objects and add-ons. Once the cluster has been ready, a failure here leaves it ready:
    /// the cause may be a tenant's webhook, whose pods need the cluster to go on working.
    async fn furnish(
        &self,
        plane: &TenantControlPlane,
        connected: &mut Connected,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<()> {
        let Connected { session, keeper, overlay, .. } = connected;
        let bootstrapped = bootstrap::keep(session, keeper).await;
        let joined = overlay.keep(plane, session, &self.machines).await.context("add-on flannel");
        let installed = addons::reconcile(&plane.spec.addons, &mut status.addons, session, keeper).await;
        let finding = match installed.and(joined).and(bootstrapped) {
            Err(error) if !has_run(status) => return Err(error),
            Err(error) => Finding::no("Failed", describe(&error)),
            Ok(()) => Finding::yes("Installed"),
        };
        if !has_run(status) {
            bootstrap::admit_pods(session).await?;
        }
        condition::set(&mut status.conditions, ADDONS_READY, finding, plane.metadata.generation, Timestamp::now());
        Ok(())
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
            self.abandon(&held.id).await?;
            self.forget(key, held);
            return Ok(Next::After(Duration::ZERO));
        }
        let plane = match plane {
            Some(plane) if plane.metadata.deletion_timestamp.is_none() => self.register(&plane).await?,
            going => {
                self.forget(key, held);
                if let Some(plane) = going {
                    self.tear_down(&plane).await?;
                }
                return Ok(Next::OnChange);
            }
        };
        if plane.is_retained() {
            self.forget(key, held);
            return self.park(&plane).await.map(|()| Next::OnChange);
        }

        let mut status = plane.status.clone().unwrap_or_default();
        let outcome = self.advance(&plane, held, &mut status).await;
        let ready = outcome.as_ref().map_or_else(|error| Finding::no("Failed", describe(error)), Finding::clone);
        status.kubernetes_resources.version.status = match (ready.holds, has_run(&status)) {
            (true, _) => State::Ready,
            (false, true) => State::NotReady,
            (false, false) => State::Provisioning,
        };
        if ready.holds {
            status.observed_generation = plane.metadata.generation;
        }
        let next = match ready.reason.as_str() {
            "UnknownVersion" => Next::OnChange,
            "Starting" => Next::After(Duration::ZERO),
            "Downloading" | "Restarting" => Next::After(Duration::from_millis(500)),
            _ if condition::holds(&status.conditions, ADDONS_READY) => Next::After(RECHECK),
            _ => Next::After(Duration::from_secs(2)),
        };
        condition::set(&mut status.conditions, READY, ready, plane.metadata.generation, Timestamp::now());
        self.objects.set_status(&plane, status).await?;
        outcome.map(|_| next)
    }
}

fn has_run(status: &TenantControlPlaneStatus) -> bool {
    status.kubernetes_resources.version.version.is_some()
}

/// The id becomes a path and a datastore user, so not even an administrator's edit may make it an odd one.
fn check_id(id: &str) -> Result<&str> {
    names::check_label(id).map_err(|fault| anyhow!("status.storage.setup.schema {id:?} cannot be used: {fault}"))?;
    ensure!(![MANAGEMENT_ID, "root", "etcd"].contains(&id), "status.storage.setup.schema {id:?} is reserved");
    Ok(id)
}
