//! The life of Clusters and their Machines. It ties control planes, providers and each cluster's controllers together.

mod attached;
mod backups;
mod blueprint;
mod chores;
mod chronicle;
mod clusters;
mod ledger;
mod machines;
mod metrics;
mod providers;
mod remote;
mod sites;
mod sleep;
mod spares;
mod status;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use kube::ResourceExt;
use slipway_api::names::{SYSTEM_NAMESPACE, annotation};
use slipway_api::{Site, TenantControlPlane};
use slipway_control_plane::{ControlPlanes, Setup};
use slipway_operator::{Cache, Events, Key, Queue, awake};
use slipway_placement::{Directory, Placer};
use slipway_provider::Management;

pub use crate::attached::Access;
use crate::backups::staging::Sweeper;
pub use crate::backups::transfer;
use crate::clusters::Clusters;
use crate::machines::Machines;
use crate::sites::Sites;
pub use crate::sites::serve_hubs;
pub use crate::spares::SpareSettings;
use crate::spares::Spares;

/// All the controllers of the management API.
pub struct Fleet {
    management: Arc<Management>,
    planes: Arc<ControlPlanes>,
    spares: Arc<Spares>,
    placer: Arc<Placer>,
    cluster_queue: Queue,
    machine_queue: Queue,
}

impl Fleet {
    pub fn new(management: Management, sites: Cache<Site>, setup: Setup, spares: SpareSettings) -> Self {
        let (management, cluster_queue, machine_queue) = (Arc::new(management), Queue::default(), Queue::default());
        let on_session = {
            let (management, clusters, machines) = (management.clone(), cluster_queue.clone(), machine_queue.clone());
            move |plane: &TenantControlPlane| {
                cluster_of(plane).into_iter().for_each(|key| clusters.poke(key));
                management.machines_of(&plane.name_any()).iter().for_each(|machine| machines.poke(Key::of(&**machine)));
            }
        };
        let planes = Arc::new(ControlPlanes::new(&management.client, management.machines.clone(), setup, on_session));
        let spares = Arc::new(Spares::new(management.clone(), planes.clone(), spares));
        let directory = Directory::new(&management.client, sites, management.clusters.clone());
        let names = management.providers.iter().map(|provider| provider.name().to_owned()).collect();
        let placer = Arc::new(Placer::new(directory, names, cluster_queue.clone()));
        Self { management, planes, spares, placer, cluster_queue, machine_queue }
    }

    pub fn management(&self) -> &Management {
        &self.management
    }

    /// Waits until every Cluster's status has been brought up to date once.
    pub async fn first_round(&self) {
        self.cluster_queue.first_round().await;
    }

    /// Runs until it is dropped.
    pub async fn run(&self) -> Result<()> {
        self.management.fresh().await?;
        providers::create_missing(&self.management).await?;
        slipway_placement::create_defaults(&self.placer.directory).await?;
        tokio::try_join!(self.planes.clone().run(), self.run_above_planes()).map(drop)
    }

    async fn run_above_planes(&self) -> Result<()> {
        // A control plane that has kept running is adopted first, so that its Cluster never stops being Ready.
        // One that is slow must not hold up the others.
        let _ = tokio::time::timeout(Duration::from_secs(3), self.planes.first_round()).await;
        let (management, queue) = (&self.management, &self.cluster_queue);
        let sites = Arc::new(Sites::new(management.clone(), self.placer.clone(), queue.clone()).await?);
        let (clusters, _retries) = (Arc::new(Clusters::new(self, sites.clone())), self.placer.start());
        let machines = Arc::new(Machines::new(management.clone(), self.planes.clone()));
        machines.terminate_unrecorded().await?;
        let providers = providers::start(management.clone()).await?;

        let (planes, all) = (self.planes.objects.clone(), management.clusters.clone());
        let owner = management.clone();
        let (events, stores) = (Arc::new(Events::new(&management.client)), self.planes.data_stores());
        let _subscriptions = [
            chronicle::keep(&management.clusters, &events),
            chronicle::keep(&management.machines, &events),
            chronicle::keep(&management.provider_objects, &events),
            chronicle::keep(sites.objects(), &events),
            chronicle::keep(stores, &events),
            metrics::expose(management.clone(), sites.objects().clone(), stores.clone()),
            queue.follow(&management.clusters, |cluster| [Key::of(cluster)]),
            queue.follow(&self.planes.objects, cluster_of),
            queue.follow(&clusters.kubeconfigs, clusters::owner_of_kubeconfig),
            queue.follow(&management.machines, move |machine| {
                cluster_of(&*planes.get(&plane_key(&machine.spec.cluster_id))?)
            }),
            queue.follow(&management.provider_objects, move |_| {
                all.list().iter().map(|cluster| Key::of(&**cluster)).collect::<Vec<_>>()
            }),
            self.machine_queue.follow(&management.machines, |machine| [Key::of(machine)]),
            // Simulated machines are not looked at by the clock, so they would not notice that they are detached.
            self.machine_queue.follow(&management.clusters, move |cluster| {
                let is_going = cluster.spec.is_attached() && cluster.metadata.deletion_timestamp.is_some();
                let machines = cluster.id().filter(|_| is_going).map(|id| owner.machines_of(id));
                machines.into_iter().flatten().map(|machine| Key::of(&*machine))
            }),
        ];
        tokio::join!(
            queue.run("Cluster", clusters.clone()),
            clusters.keep_time(),
            sites.run(),
            slipway_placement::run(&management.client, &self.placer, &clusters.kubeconfigs),
            self.spares.run(),
            usage::run(&management.client, &management.clusters),
            backups::keep_schedules(&management.clusters, &self.planes.direct),
            Sweeper::run(management.clone(), self.planes.direct.clone()),
            self.machine_queue.run("Machine", machines),
            providers,
            join_all(management.providers.iter().map(|provider| provider.tend(management, &self.machine_queue))),
            awake::keep_watch(),
        );
        Ok(())
    }
}

/// A Cluster's control plane is named after its id.
fn plane_key(cluster_id: &str) -> Key {
    Key::new(SYSTEM_NAMESPACE, cluster_id)
}

/// The Cluster that a control plane was made for. Outside Slipway's own namespace, the annotation means nothing.
fn cluster_of(plane: &TenantControlPlane) -> Option<Key> {
    let named = plane.annotations().get(annotation::CLUSTER)?;
    named.parse().ok().filter(|_| plane.metadata.namespace.as_deref() == Some(SYSTEM_NAMESPACE))
}
