//! Bare metal: the controllers of kube-baremetal's kinds, and the server that machines boot from.
//!
//! ```text
//! agent ─hello→ Discovery ─accepted as→ Hardware ←holds─ Instance ─owns→ Endpoint ─address from→ Network
//! ```
//!
//! Only the Hardware controller touches a machine. It records each step in `status.work` before it takes it, and an
//! agent gets a job only while that record names it. The Instance controller says what is wanted, and mirrors the rest.

mod addresses;
mod agents;
mod config_drive;
mod discovery;
mod hardware;
mod images;
mod instance;
mod inventory;
mod server;
mod world;

use std::path::PathBuf;
use std::sync::Arc;

use kube::{Client, ResourceExt};
use slipway_api::Provider;
use slipway_api::metal::BareMetalInstance;
use slipway_api::metal::instance::Phase;
use slipway_operator::{Cache, Key, Kind, Queue, Subscription};

pub use crate::images::file_in;
use crate::world::World;

/// Within the directory that [`run`] is given.
pub const BOOT_DIR: &str = "boot";
pub const IMAGES_DIR: &str = "images";

/// Runs until it is dropped. `dir` has the boot image and the disk images.
pub async fn run(client: &Client, providers: Cache<Provider>, dir: PathBuf) {
    let world = Arc::new(World::new(client, providers, dir));
    while world.fresh().await.is_err() {}
    let (discoveries, endpoints, networks) = (Queue::default(), Queue::default(), Queue::default());
    let _subscriptions = [
        vec![discoveries.follow(&world.discoveries, |discovery| [Key::of(discovery)])],
        follow_for_hardware(&world),
        follow_for_instances(&world),
        follow_for_addresses(&world, &endpoints, &networks),
    ];
    tokio::join!(
        discoveries.run("BareMetalDiscovery", Arc::new(discovery::Controller(world.clone()))),
        world.hardware_queue.run("BareMetalHardware", Arc::new(hardware::Controller::new(world.clone()))),
        world.instance_queue.run("BareMetalInstance", Arc::new(instance::Controller::new(world.clone()))),
        endpoints.run("BareMetalEndpoint", Arc::new(addresses::Endpoints::new(world.clone()))),
        networks.run("BareMetalNetwork", Arc::new(addresses::Networks(world.clone()))),
        server::keep(world.clone()),
    );
}

fn follow_for_hardware(world: &World) -> Vec<Subscription> {
    let (queue, agents) = (&world.hardware_queue, world.agents.clone());
    let [rivals, namesakes, held] = std::array::from_fn(|_| world.hardware.clone());
    vec![
        // It may have begun or ceased to be mistakable for another.
        queue.follow(&world.hardware, move |changed| {
            let is_rival = hardware::rivalry_with(changed);
            [Key::of(changed)].into_iter().chain(keys(&rivals, |one| !one.is_unique() || is_rival(one).is_some()))
        }),
        world.hardware.observe(move |changed| agents.nudge(&changed.spec.system_uuid)),
        queue.follow(&world.discoveries, move |found| keys(&namesakes, |one| one.has_uuid(&found.spec.system_uuid))),
        queue.follow(&world.instances, move |instance| keys(&held, |one| instance.holds(one))),
    ]
}

fn follow_for_instances(world: &World) -> Vec<Subscription> {
    let (queue, of_hardware) = (&world.instance_queue, world.instances.clone());
    vec![
        queue.follow(&world.instances, |instance| [Key::of(instance)]),
        queue.follow(&world.hardware, move |hardware| {
            let is_waiting = |one: &BareMetalInstance| one.phase() == Some(Phase::Pending) && hardware.is_free();
            keys(&of_hardware, |one| {
                one.metadata.namespace == hardware.metadata.namespace
                    && (one.hardware_name() == hardware.metadata.name.as_deref() || is_waiting(one))
            })
        }),
        queue.follow(&world.endpoints, |endpoint| {
            let namespace = endpoint.namespace().unwrap_or_default();
            Vec::from_iter(endpoint.owner_references().iter().map(|owner| Key::new(&namespace, &owner.name)))
        }),
    ]
}

fn follow_for_addresses(world: &World, endpoints: &Queue, networks: &Queue) -> Vec<Subscription> {
    let all = world.endpoints.clone();
    vec![
        endpoints.follow(&world.endpoints, |endpoint| [Key::of(endpoint)]),
        endpoints.follow(&world.networks, move |_| keys(&all, |one| one.address().is_none())),
        networks.follow(&world.networks, |network| [Key::of(network)]),
        networks.follow(&world.endpoints, |endpoint| [addresses::network_of(endpoint)]),
    ]
}

fn keys<K: Kind>(cache: &Cache<K>, wanted: impl Fn(&K) -> bool) -> Vec<Key> {
    cache.select(wanted).iter().map(|object| Key::of(&**object)).collect()
}
