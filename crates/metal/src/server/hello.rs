//! An agent's first call, which is recorded in its machine's BareMetalDiscovery.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use slipway_api::metal::discovery::{Boot, Conflict, DiscoverySpec};
use slipway_api::metal::{BareMetalDiscovery, is_placeholder};
use slipway_metal_protocol::Hello;
use slipway_programs::sha256;

use super::Server;
use super::boot::{mac_of, read_uuid};
use super::http::{Answer, Ends, Refusal, bad_request, whole};
use super::keys::Ticket;
use crate::inventory::{self, MOST_PARTS};

const MOST_DISCOVERIES: usize = 10_000;
const MOST_CONFLICTS: usize = 16;

impl Server {
    pub async fn hello(&self, ends: Ends, hello: Hello) -> Answer {
        let (world, ticket) = (&self.world, self.check(ends, &hello)?);
        let _turn = self.greeting.lock().await;
        world.fresh().await?;
        let discovery = self.discovery(&ticket.uuid).await?;
        let mut status = discovery.status.clone().unwrap_or_default();

        let accepted = world.hardware_with(&ticket.uuid).iter().find_map(|hardware| hardware.inventory().cloned());
        let is_another =
            accepted.as_ref().or(status.hardware.as_ref()).is_some_and(|known| !known.has_mac(&ticket.mac));
        let cause = match () {
            () if is_placeholder(&ticket.uuid) => Some("its firmware has no UUID of its own; set one there"),
            () if is_another => Some("it has the UUID of a machine with other NICs; set another in its firmware"),
            () => None,
        };
        if let Some(cause) = cause {
            if status.conflicts.len() < MOST_CONFLICTS && status.conflicts.iter().all(|one| one.mac != ticket.mac) {
                status.conflicts.push(Conflict { mac: ticket.mac.clone(), message: cause.to_owned() });
                world.discoveries.set_status(&discovery, status).await?;
                world.events.warning(&discovery, "Conflict", &format!("{}: {cause}", ticket.mac));
            }
            return Err(Refusal(StatusCode::CONFLICT, cause.to_owned()));
        }

        let key_digest = sha256(hello.key.as_bytes());
        if status.agent.as_ref().is_some_and(|last| last.key_digest != key_digest && last.booted_at.0 >= ticket.issued)
        {
            return Err(Refusal(StatusCode::UNAUTHORIZED, "this ticket, or a later one, has been used".to_owned()));
        }
        let found = inventory::from_agent(&hello.inventory);
        status.hardware = status.hardware.filter(|known| inventory::is_same_machine(known, &found)).or(Some(found));
        // Before the write, which wakes the controller that asks whether it is there.
        world.agents.hear(&key_digest, &ticket.uuid, None);
        status.agent = Some(Boot { booted_at: MicroTime(ticket.issued), ip: ends.caller.to_string(), key_digest });
        world.discoveries.set_status(&discovery, status).await?;
        Ok(whole(StatusCode::NO_CONTENT, String::new()))
    }

    fn check(&self, ends: Ends, hello: &Hello) -> Result<Ticket, Refusal> {
        let refuse = |cause: &str| Refusal(StatusCode::UNAUTHORIZED, cause.to_owned());
        let ticket = self.keys.verify(&hello.ticket, Timestamp::now());
        let ticket = ticket.ok_or_else(|| refuse("the ticket has expired, or is not this server's"))?;
        let found = &hello.inventory;
        if read_uuid(&hello.uuid).is_none_or(|uuid| uuid != ticket.uuid) {
            Err(refuse("the ticket is for a machine with another UUID"))
        } else if mac_of(ends.peer).is_some_and(|mac| mac != ticket.mac)
            || found.nics.iter().all(|nic| nic.mac != ticket.mac)
        {
            Err(refuse("the ticket is for a machine with another NIC"))
        } else if [found.disks.len(), found.skipped_disks.len(), found.nics.len()]
            .iter()
            .any(|count| *count > MOST_PARTS)
        {
            Err(bad_request(format!("an inventory may have {MOST_PARTS} disks, and as many NICs")))
        } else if hello.key.len() != 64 {
            Err(bad_request("the key must have 64 digits"))
        } else {
            Ok(ticket)
        }
    }

    async fn discovery(&self, uuid: &str) -> Result<BareMetalDiscovery, Refusal> {
        let world = &self.world;
        if let Some(known) = world.discovery(uuid) {
            return Ok(Arc::unwrap_or_clone(known));
        }
        if world.discoveries.list().len() >= MOST_DISCOVERIES && world.hardware_with(uuid).is_empty() {
            return Err(Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MOST_DISCOVERIES} machines are known already"),
            ));
        }
        // By apply, because a plain create of a new kind is held up for 2 s.
        Ok(world
            .discoveries
            .apply(&BareMetalDiscovery::new(uuid, DiscoverySpec { system_uuid: uuid.to_owned() }))
            .await?)
    }
}
