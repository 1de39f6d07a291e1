//! The DataStore controller. It resolves each one's settings for the control planes, and reports on it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::kamaji::{DEFAULT_DATA_STORE, DataStoreSpec, Driver, TenantControlPlaneSpec};
use slipway_api::quantity::Size;
use slipway_api::{DataStore, TenantControlPlane};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, describe, status_code};

use super::meter::{Meters, Standings};
use super::upkeep::Upkeep;
use super::{Account, Settings, USUAL_QUOTA, embedded};
use crate::quota::Standing;

/// Kamaji's, so that one that it has left is removed too.
const IN_USE: &str = "kamaji.clastix.io/TenantControlPlane";
/// How soon a changed Secret, or a server that has stopped answering, is noticed.
const RECHECK: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct DataStores {
    client: Client,
    pub(crate) objects: Cache<DataStore>,
    pub(super) planes: Cache<TenantControlPlane>,
    pub(super) plane_queue: Queue,
    pub(super) standings: Standings,
    embedded: Option<Arc<Settings>>,
    /// By name, or why there are none.
    known: Mutex<HashMap<String, Result<Arc<Settings>, String>>>,
}

impl DataStores {
    /// A control plane is poked in `plane_queue` when one of its DataStores changes.
    pub fn new(
        client: &Client,
        planes: Cache<TenantControlPlane>,
        plane_queue: Queue,
        embedded: Option<Settings>,
    ) -> Self {
        let (objects, embedded) = (Cache::all(client), embedded.map(Arc::new));
        Self {
            client: client.clone(),
            objects,
            planes,
            plane_queue,
            standings: Mutex::default(),
            embedded,
            known: Mutex::default(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let (queue, objects) = (Queue::default(), self.objects.clone());
        let affected = move |plane: &TenantControlPlane| {
            let (own, is_going) = (Key::of(plane).to_string(), plane.metadata.deletion_timestamp.is_some());
            let is_out_of_date = |store: &DataStore| {
                let is_listed = store.status.as_ref().is_some_and(|status| status.used_by.binary_search(&own).is_ok());
                is_listed != (!is_going && plane.data_stores().any(|name| store.metadata.name.as_ref() == Some(name)))
            };
            Vec::from_iter(objects.select(is_out_of_date).iter().map(|store| Key::of(&**store)))
        };
        let (meters, upkeep) = (Queue::default(), Queue::default());
        let _subscriptions = (
            [&queue, &meters, &upkeep].map(|queue| queue.follow(&self.objects, |store| [Key::of(store)])),
            queue.follow(&self.planes, affected),
        );
        self.embedded.iter().for_each(|own| queue.poke(Key::global(&own.name)));
        tokio::join!(
            queue.run("DataStore", self.clone()),
            meters.run("meter of DataStore", Arc::new(Meters::of(self.clone()))),
            upkeep.run("upkeep of DataStore", Arc::new(Upkeep::of(self.clone()))),
        );
    }

    pub fn settings(&self, name: &str) -> Result<Arc<Settings>> {
        if let Some(embedded) = self.embedded.as_ref().filter(|own| own.name == name) {
            return Ok(embedded.clone());
        }
        let found = self.known.lock().get(name).cloned().with_context(|| format!("there is no DataStore {name}"))?;
        found.map_err(|cause| anyhow!("DataStore {name} cannot be used: {cause}"))
    }

    /// Those of one that was Ready when it was last looked at.
    pub(super) fn ready(&self, key: &Key) -> Option<Arc<Settings>> {
        self.objects.get(key).filter(|store| store.status.as_ref().is_some_and(|status| status.ready))?;
        self.settings(&key.name).ok()
    }

    pub fn quota_of(&self, plane: &TenantControlPlane) -> Option<Size> {
        let name = plane.status.as_ref()?.storage.data_store_name.as_ref()?;
        plane.spec.storage_quota.or_else(|| self.objects.get(&Key::global(name))?.spec.tenant_quota)
    }

    /// Where it stands, going by the last measurement. Until there is one, it stands where it stood.
    pub fn standing_of(&self, plane: &TenantControlPlane) -> Standing {
        let measured = plane.id().and_then(|id| self.standings.lock().get(id).copied());
        self.quota_of(plane).map_or(Standing::Within, |_| measured.unwrap_or_else(|| Standing::recorded(plane)))
    }

    /// Whether every DataStore of the control plane that exists has been looked at since the start.
    pub async fn knows_those_of(&self, plane: &TenantControlPlane) -> Result<bool> {
        self.objects.fresh().await?;
        let is_embedded = |name: &String| self.embedded.as_ref().is_some_and(|own| own.name == *name);
        let is_known =
            |name: &String| self.known.lock().contains_key(name) || self.objects.get(&Key::global(name)).is_none();
        Ok(plane.data_stores().all(|name| is_embedded(name) || is_known(name)))
    }

    /// Whether a control plane can have its objects in `main`.
    pub fn check_fit(&self, spec: &TenantControlPlaneSpec, main: &Settings) -> Result<()> {
        ensure!(
            main.is_embedded() || self.embedded.is_none(),
            "`slipway up` can use only DataStore {DEFAULT_DATA_STORE}"
        );
        for one in &spec.data_store_overrides {
            let other = self.settings(&one.data_store).context("spec.dataStoreOverrides")?;
            ensure!(
                [main.driver, other.driver] == [Driver::Etcd; 2] && main.shares_authority_with(&other),
                "spec.dataStoreOverrides: DataStores {} and {} must both be etcd, with the same certificate authority",
                main.name,
                other.name
            );
        }
        Ok(())
    }

    /// Whether another control plane has the same names there, as a copy does that was restored with its status.
    pub fn is_shared(&self, plane: &TenantControlPlane, store: &str) -> bool {
        let Some(own) = plane.status.as_ref().map(|status| &status.storage.setup) else { return false };
        let shares = |other: &TenantControlPlane| {
            let theirs = other.status.as_ref().map(|status| &status.storage);
            Key::of(other) != Key::of(plane)
                && other.metadata.deletion_timestamp.is_none()
                && theirs
                    .is_some_and(|theirs| theirs.setup.overlaps(own) && theirs.data_stores().any(|one| one == store))
        };
        !self.planes.select(shares).is_empty()
    }

    /// Settings that were good stay while the management API fails.
    async fn resolve(&self, store: &DataStore) -> Result<Finding> {
        let name = Key::of(store).name;
        if self.embedded.as_ref().is_some_and(|own| own.name == name) {
            return Ok(Finding::yes(READY));
        }
        let read = match Settings::read(&self.client, store).await {
            Err(error) if error.chain().any(|cause| cause.is::<kube::Error>()) && status_code(&error) != Some(403) => {
                return Err(error);
            }
            other => other.map(Arc::new).map_err(|error| describe(&error)),
        };
        if self.known.lock().insert(name.clone(), read.clone()).as_ref() != Some(&read) {
            self.poke_users(&name);
        }
        Ok(match read {
            Err(cause) => Finding::no("Invalid", cause),
            Ok(settings) => match async { settings.connect(&Account::nobody()).await?.identity().await }.await {
                Ok(_) => Finding::yes(READY),
                Err(error) => Finding::no("Unreachable", describe(&error)),
            },
        })
    }

    fn users(&self, name: &str) -> Vec<Arc<TenantControlPlane>> {
        self.planes.select(|plane| plane.data_stores().any(|own| own == name))
    }

    fn poke_users(&self, name: &str) {
        self.users(name).iter().for_each(|plane| self.plane_queue.poke(Key::of(&**plane)));
    }
}

#[async_trait]
impl Reconcile for DataStores {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        tokio::try_join!(self.objects.fresh(), self.planes.fresh())?;
        let Some(store) = self.objects.get(key) else {
            self.known.lock().remove(&key.name);
            self.poke_users(&key.name);
            if let Some(own) = self.embedded.as_ref().filter(|own| own.name == key.name) {
                let spec = DataStoreSpec {
                    endpoints: own.endpoints.clone(),
                    embedded: Some(true),
                    tenant_quota: Some(USUAL_QUOTA),
                    capacity: Some(embedded::CAPACITY),
                    ..DataStoreSpec::default()
                };
                self.objects.create(&DataStore::new(&own.name, spec)).await?;
            }
            return Ok(Next::OnChange);
        };
        let (users, is_going) = (self.users(&key.name), store.metadata.deletion_timestamp.is_some());
        if is_going && users.is_empty() {
            return self.objects.remove_finalizer(&store, IN_USE).await.map(|()| Next::OnChange);
        }
        let (finding, mut status) = (self.resolve(&store).await?, store.status.clone().unwrap_or_default());
        if finding.holds && !status.ready {
            self.poke_users(&key.name);
        }
        (status.ready, status.observed_generation) = (finding.holds, store.metadata.generation);
        status.used_by = users.iter().map(|plane| Key::of(&**plane).to_string()).collect();
        status.used_by.sort();
        status.conditions.retain(|condition| condition.type_ == READY);
        condition::set(&mut status.conditions, READY, finding, store.metadata.generation, Timestamp::now());
        let next = Next::After(if status.ready && !is_going { RECHECK } else { AFTER_FAILURE });
        let store =
            if is_going { DataStore::clone(&store) } else { self.objects.add_finalizer(&store, IN_USE).await? };
        self.objects.set_status(&store, status).await.map(|_| next)
    }
}
