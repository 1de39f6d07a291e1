//! One fleet, from its record to its instances. However often it is sent, it is sent with one client token.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use slipway_aws::FleetRequest;
use slipway_operator::describe;
use slipway_provider::SoldOut;
use tokio::time::sleep;

use super::Stage;
use super::order::{Order, Template};
use crate::records::Batch;
use crate::{Ec2, Poke, tags};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// After a lost reply and a repeat that explains nothing, its instances are looked for this long.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
const SUBNET_IS_FULL: &str = "InsufficientFreeAddressesInSubnet";
const SHORTAGES: [&str; 7] = [
    "InsufficientInstanceCapacity",
    "MaxSpotInstanceCountExceeded",
    "VcpuLimitExceeded",
    "UnfulfillableCapacity",
    "MaxFleetCountExceeded",
    "SpotMaxPriceTooLow",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
];

/// Why a fleet has fewer instances than machines.
#[derive(Default)]
struct Shortfall {
    code: String,
    message: String,
}

pub async fn start(ec2: &Ec2, order: Arc<Order>, machines: Vec<String>, poke: Poke<'_>) {
    if machines.is_empty() {
        return;
    }
    let (instances, rest) = match prepare(ec2, &order, &machines).await {
        Err(error) => (Vec::new(), Stage::Failed(describe(&error))),
        Ok(mut batch) => {
            let (shortfall, FleetRequest { subnet_id, launch_template, .. }) =
                (settle(ec2, &mut batch, false).await, batch.request);
            if shortfall.code.contains("LaunchTemplate") {
                ec2.launches.templates.forget(&launch_template);
            }
            let has_other_subnet = shortfall.code == SUBNET_IS_FULL && {
                let mut free = ec2.launches.free_addresses.lock();
                free.insert(subnet_id, 0);
                order.subnets.iter().any(|subnet| free.get(subnet).is_some_and(|free| *free > 0))
            };
            let rest = match shortfall.code.as_str() {
                code if SHORTAGES.contains(&code) => Stage::SoldOut(SoldOut::ForAll),
                SUBNET_IS_FULL | "Unsupported" if !has_other_subnet => Stage::SoldOut(SoldOut::ForOneCluster),
                _ => Stage::Failed(shortfall.message),
            };
            (batch.instances.unwrap_or_default(), rest)
        }
    };
    ec2.launches.conclude(&machines, &instances, &rest, poke);
}

/// For a batch that was recorded before a restart, and may have been sent.
pub async fn resume(ec2: &Ec2, mut batch: Batch, poke: Poke<'_>) {
    let rest = Stage::Failed(settle(ec2, &mut batch, true).await.message);
    ec2.launches.conclude(&batch.machines, &batch.instances.unwrap_or_default(), &rest, poke);
}

async fn prepare(ec2: &Ec2, order: &Order, machines: &[String]) -> Result<Batch> {
    let link = ec2.link_for(&order.cluster_id).await?;
    let (launch_template, image_id) = match &order.template {
        Template::Named(name) => (name.clone(), None),
        Template::Own(data) => {
            (ec2.launches.templates.ensure(&link, &order.cluster_id, data).await?, Some(data.image_id.clone()))
        }
    };
    let subnet_id = {
        let mut free = ec2.launches.free_addresses.lock();
        let roomiest = order.subnets.iter().max_by_key(|subnet| free.get(*subnet));
        let roomiest = roomiest.with_context(|| format!("its node class has no subnet in {}", order.zone))?;
        *free.entry(roomiest.clone()).or_default() -= machines.len() as i64;
        roomiest.clone()
    };
    let (client_token, mut tags) = (format!("{:032x}", fastrand::u128(..)), order.tags.clone());
    tags.insert(tags::LAUNCH.to_owned(), client_token.clone());
    let request = FleetRequest {
        client_token,
        launch_template,
        instance_type: order.instance_type.clone(),
        subnet_id,
        zone: order.zone.clone(),
        image_id,
        is_spot: order.is_spot,
        count: machines.len().try_into()?,
        context: order.context.clone(),
        tags,
    };
    let batch = Batch { cluster_id: order.cluster_id.clone(), request, machines: machines.to_vec(), instances: None };
    record(ec2, &batch).await;
    Ok(batch)
}

/// Does not give up, because a write that seems to have failed may have been made.
async fn record(ec2: &Ec2, batch: &Batch) {
    while let Err(error) = async { ec2.records().await?.write_batch(batch).await }.await {
        tracing::warn!("cannot record a launch on EC2: {}", describe(&error));
        sleep(FIRST_PAUSE).await;
    }
}

/// Returns once it is certain, and recorded, which instances the batch has.
async fn settle(ec2: &Ec2, batch: &mut Batch, may_have_been_sent: bool) -> Shortfall {
    let mut attempts = Attempts { doubted: may_have_been_sent.then(Instant::now), found: BTreeSet::new() };
    let mut pause = FIRST_PAUSE;
    let shortfall = loop {
        match attempts.next(ec2, batch).await {
            Ok(Some(shortfall)) => break shortfall,
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(token = batch.request.client_token, "a launch is in doubt: {}", describe(&error))
            }
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    };
    batch.instances = Some(attempts.found.into_iter().take(batch.machines.len()).collect());
    record(ec2, batch).await;
    shortfall
}

struct Attempts {
    /// When a call last went unanswered.
    doubted: Option<Instant>,
    found: BTreeSet<String>,
}

impl Attempts {
    /// `None` while instances may exist that have not been found.
    async fn next(&mut self, ec2: &Ec2, batch: &Batch) -> Result<Option<Shortfall>> {
        let (link, request) = (ec2.link_for(&batch.cluster_id).await?, &batch.request);
        if self.doubted.is_some() {
            let listed = link.aws.instances(&[tags::having(tags::LAUNCH, &request.client_token)]).await?;
            self.found.extend(listed.into_iter().map(|instance| instance.id));
            if self.found.len() >= batch.machines.len() {
                return Ok(Some(Shortfall::default()));
            }
        }
        let (shortfall, is_explained) = match link.aws.create_fleet(request).await {
            Ok(fleet) => {
                self.found.extend(fleet.instance_ids);
                let is_explained = !fleet.errors.is_empty() || self.found.len() >= batch.machines.len();
                let (code, message) =
                    fleet.errors.into_iter().next().map(|one| (one.code, one.message)).unwrap_or_default();
                (
                    Shortfall { message: format!("CreateFleet gave too few instances: {code} {message}"), code },
                    is_explained,
                )
            }
            // That says nothing of an earlier call.
            Err(error) if error.is_refusal() => {
                (Shortfall { code: error.code().unwrap_or_default().to_owned(), message: error.to_string() }, false)
            }
            Err(error) => {
                self.doubted = Some(Instant::now());
                return Err(error.into());
            }
        };
        Ok((is_explained || self.doubted.is_none_or(|since| since.elapsed() > PATIENCE)).then_some(shortfall))
    }
}
