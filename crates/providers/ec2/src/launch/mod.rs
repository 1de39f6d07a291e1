//! Launches: Machines that ask for the same are gathered into one instant fleet.

mod batch;
mod order;
mod templates;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::ResourceExt;
use parking_lot::Mutex;
use slipway_api::Machine;
use slipway_operator::describe;
use slipway_provider::{Join, SoldOut, Underway};

use self::order::Order;
pub use self::order::user_data;
use self::templates::Templates;
use crate::gather::Gatherer;
use crate::records::Batch;
use crate::{Ec2, Poke};

/// Beyond this many batches under way, the others go on growing.
const BATCHES_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Launches {
    pub templates: Templates,
    /// By subnet id, as last listed, less what has been launched since.
    pub free_addresses: Mutex<HashMap<String, i64>>,
    /// The names of Machines, by their order's fingerprint.
    waiting: Gatherer<String, (String, Arc<Order>)>,
    /// By Machine name.
    stages: Mutex<HashMap<String, Stage>>,
    /// Until the batches from before a restart are known, any Machine may already have an instance.
    has_resumed: AtomicBool,
}

#[derive(Clone)]
enum Stage {
    Waiting,
    Sent,
    Launched(String),
    SoldOut(SoldOut),
    Failed(String),
}

/// The id of the Machine's instance, once it has one.
pub async fn request(ec2: &Ec2, machine: &Machine, join: Option<&Join>) -> Result<String> {
    let (launches, name) = (&ec2.launches, machine.name_any());
    let stage = launches.stage(&name)?;
    match stage {
        Some(Stage::Waiting | Stage::Sent) => {}
        Some(Stage::Launched(id)) => return Ok(id),
        Some(Stage::SoldOut(extent)) => return Err(extent.into()),
        Some(Stage::Failed(cause)) => {
            launches.forget(&name);
            return Err(anyhow!(cause));
        }
        None => {
            let link = ec2.begin_work_for(machine).await?;
            let order = Order::of(&link, machine, join).await?;
            launches.stages.lock().insert(name.clone(), Stage::Waiting);
            launches.waiting.add(order.fingerprint(), (name, order.into()));
        }
    }
    Err(Underway.into())
}

impl Launches {
    fn stage(&self, machine: &str) -> Result<Option<Stage>> {
        ensure!(self.has_resumed.load(Ordering::Acquire), Underway);
        Ok(self.stages.lock().get(machine).cloned())
    }

    /// Calls a launch off, and gives the instance that it has led to, if any.
    pub fn withdraw(&self, machine: &str) -> Result<Option<String>> {
        ensure!(self.has_resumed.load(Ordering::Acquire), Underway);
        let mut stages = self.stages.lock();
        match stages.get(machine) {
            Some(Stage::Sent) => Err(Underway.into()),
            Some(Stage::Launched(id)) => Ok(Some(id.clone())),
            _ => {
                stages.remove(machine);
                Ok(None)
            }
        }
    }

    pub fn forget(&self, machine: &str) {
        self.stages.lock().remove(machine);
    }

    /// Marks those that are still wanted as sent, and returns them.
    fn take_on(&self, mut machines: Vec<String>) -> Vec<String> {
        let mut stages = self.stages.lock();
        machines.retain(|name| {
            let waiting = stages.get_mut(name).filter(|stage| matches!(stage, Stage::Waiting));
            waiting.map(|stage| *stage = Stage::Sent).is_some()
        });
        machines
    }

    /// The first machines get the instances, and the others `rest`.
    fn conclude(&self, machines: &[String], instances: &[String], rest: &Stage, poke: Poke) {
        let outcomes = instances.iter().cloned().map(Stage::Launched).chain(std::iter::repeat(rest.clone()));
        self.stages.lock().extend(machines.iter().cloned().zip(outcomes));
        machines.iter().for_each(|machine| poke(machine));
    }
}

/// Runs until it is dropped.
pub async fn run(ec2: &Ec2, poke: Poke<'_>) {
    let (launches, mut running) = (&ec2.launches, FuturesUnordered::new());
    for batch in recorded(ec2).await {
        let mut stages = launches.stages.lock();
        match batch.instances {
            Some(instances) => {
                stages.extend(batch.machines.into_iter().zip(instances.into_iter().map(Stage::Launched)))
            }
            None => {
                stages.extend(batch.machines.iter().map(|name| (name.clone(), Stage::Sent)));
                running.push(batch::resume(ec2, batch, poke).boxed());
            }
        }
    }
    launches.has_resumed.store(true, Ordering::Release);
    loop {
        tokio::select! {
            members = launches.waiting.next(), if running.len() < BATCHES_AT_ONCE => {
                let (order, names) = (members[0].1.clone(), members.into_iter().map(|(name, _)| name).collect());
                running.push(batch::start(ec2, order, launches.take_on(names), poke).boxed());
            }
            Some(()) = running.next() => {}
        }
    }
}

async fn recorded(ec2: &Ec2) -> Vec<Batch> {
    loop {
        match ec2.records().await.and_then(|records| records.batches()) {
            Ok(batches) => return batches,
            Err(error) => tracing::warn!("nothing is launched on EC2: {}", describe(&error)),
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
