//! Answers an agent's report with what its machine's record says that it should do.

use anyhow::{Context, Result};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use slipway_api::metal::BareMetalHardware;
use slipway_api::metal::hardware::Wipe;
use slipway_api::metal::work::{Action, Step};
use slipway_metal_protocol::{Job, LONGEST_HOLD, Order, Report, Task, WipeLevel};
use slipway_operator::{Key, describe};
use slipway_programs::sha256;
use tokio::time::{Instant, timeout_at};

use super::Server;
use super::boot::{mac_of, read_uuid};
use super::http::{Answer, Ends, IMAGES_PATH, Refusal, bad_request, whole};
use crate::hardware::plan::job_id;
use crate::instance::{endpoints, user_data};
use crate::{config_drive, inventory};

impl Server {
    pub async fn report(&self, ends: Ends, headers: &HeaderMap, report: Report) -> Answer {
        let world = &self.world;
        let uuid = read_uuid(&report.uuid).ok_or_else(|| bad_request("uuid is not a UUID"))?;
        let key = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let digest = sha256(key.unwrap_or_default());
        world.fresh().await?;
        if !self.is_agent_of(&uuid, &digest, ends) {
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "this key is not that of the machine's latest boot".to_owned(),
            ));
        }

        let is_at_work = report.job.as_ref().is_some_and(|job| job.outcome.is_none());
        let mut news = world.agents.hear(&digest, &uuid, report.job.clone());
        if !is_at_work {
            world.hardware_with(&uuid).iter().for_each(|hardware| world.hardware_queue.poke(Key::of(&**hardware)));
        }
        let end = Instant::now() + LONGEST_HOLD;
        let order = loop {
            let order = self.order(ends, &uuid, &digest, &report).await?;
            if order != Order::Continue || is_at_work || !matches!(timeout_at(end, news.changed()).await, Ok(Ok(()))) {
                break order;
            }
        };
        Ok(whole(StatusCode::OK, serde_json::to_string(&order).map_err(anyhow::Error::from)?))
    }

    /// Work goes on if someone deletes the BareMetalDiscovery meanwhile.
    fn is_agent_of(&self, uuid: &str, digest: &str, ends: Ends) -> bool {
        let (discovery, hardware) = (self.world.discovery(uuid), self.world.hardware_with(uuid).pop());
        let found = discovery.as_ref().and_then(|discovery| discovery.status.as_ref());
        let latest = found.and_then(|found| Some(&found.agent.as_ref()?.key_digest));
        let at_work = hardware.as_ref().and_then(|hardware| hardware.work()?.agent.as_ref());
        let inventory =
            found.and_then(|found| found.hardware.as_ref()).or(hardware.as_ref().and_then(|one| one.inventory()));
        latest.or(at_work).is_some_and(|known| known == digest)
            && mac_of(ends.peer).is_none_or(|mac| inventory.is_some_and(|inventory| inventory.has_mac(&mac)))
    }

    async fn order(&self, ends: Ends, uuid: &str, digest: &str, report: &Report) -> Result<Order> {
        let (world, all) = (&self.world, self.world.hardware_with(uuid));
        let nothing = if report.job.is_some() { Order::Idle } else { Order::Continue };
        let [hardware] = &all[..] else { return Ok(nothing) };
        let Some(work) = hardware.work().filter(|work| hardware.is_unique() && work.agent.as_deref() == Some(digest))
        else {
            return Ok(nothing);
        };
        let id = job_id(work);
        match (work.action, work.step) {
            (_, Step::Working) if report.job.as_ref().is_some_and(|job| job.id == id) => Ok(Order::Continue),
            (action, Step::Working) => {
                let task = if action == Action::Install { self.install(ends, hardware).await } else { wipe(hardware) };
                world.agents.set_hindrance(digest, task.as_ref().err().map(describe));
                let task = task?;
                world.agents.count_sending(digest, &id);
                Ok(Order::Start(Job { id, task }))
            }
            (Action::Install, Step::Done) => {
                world.agents.forget(digest);
                Ok(Order::Reboot)
            }
            // It is wiped, and its BMC could not switch it off.
            (Action::Clean, Step::Failed) if !hardware.is_dirty() => Ok(Order::PowerOff),
            _ => Ok(nothing),
        }
    }

    async fn install(&self, ends: Ends, hardware: &BareMetalHardware) -> Result<Task> {
        let world = &self.world;
        let is_meant = |uid: &Option<String>| hardware.work().is_some_and(|work| work.instance_uid == *uid);
        let instance = world.instance_on(hardware).filter(|one| !one.is_deleted() && is_meant(&one.metadata.uid));
        let instance = instance.context("its instance is going")?;
        let disk = hardware.inventory().and_then(|inventory| hardware.spec.image_disk(inventory));
        let image = instance.status.as_ref().and_then(|status| status.image.clone()).context("it has no image")?;
        let own_url = |name| format!("http://{}:{}{IMAGES_PATH}{name}", ends.own, self.settings.http_port());
        let endpoints =
            endpoints::as_recorded(world, &instance).context("one of its endpoints has lost its address")?;
        let user_data = user_data(world, &instance).await?;
        Ok(Task::Install {
            disk: inventory::for_agent(disk.context("no disk fits its spec")?),
            url: image.url.or(image.name.map(own_url)).context("its image has no source")?,
            checksum: image.checksum,
            config_drive: config_drive::files(&instance, &endpoints, user_data)?,
        })
    }
}

fn wipe(hardware: &BareMetalHardware) -> Result<Task> {
    let disks = hardware.inventory().context("it has no inventory")?.storage.iter().map(inventory::for_agent).collect();
    Ok(Task::Wipe { disks, level: if hardware.spec.wipe == Wipe::Quick { WipeLevel::Quick } else { WipeLevel::Full } })
}
