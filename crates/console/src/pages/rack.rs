//! The servers, and what is being done to each.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};
use slipway_api::metal::work::{Action, MOST_ATTEMPTS, Step, Work};
use slipway_api::metal::{BareMetalDiscovery, BareMetalHardware, Inventory};
use slipway_api::quantity::{CPU, MEMORY};

use super::Page;
use super::parts::{self, Tone, amount, badge, bar, grouped, share, tile};

const FREE: &str = "Free";
const IN_USE: &str = "In use";

pub fn page(hardware: &[Arc<BareMetalHardware>], discoveries: &[Arc<BareMetalDiscovery>], now: Timestamp) -> Page {
    let accepted = HashSet::<String>::from_iter(hardware.iter().map(|one| one.spec.system_uuid.to_lowercase()));
    let new = Vec::from_iter(discoveries.iter().filter(|one| !accepted.contains(&one.spec.system_uuid.to_lowercase())));
    let count = |wanted: fn((Tone, &str)) -> bool| grouped(hardware.iter().filter(|one| wanted(state(one))).count());
    let body = html! {
        div.heading { h1 { "Rack" } }
        dl.tiles {
            (tile(IN_USE, count(|(_, text)| text == IN_USE), "as nodes or instances"))
            (tile(FREE, count(|(_, text)| text == FREE), "wiped, and ready to install"))
            (tile("At work", count(|(tone, _)| tone == Tone::Busy), "being inspected, installed or wiped"))
            (tile("Need attention", count(|(tone, _)| tone == Tone::Bad), format!("and {} to accept", grouped(new.len()))))
        }
        @if hardware.is_empty() && new.is_empty() {
            (parts::empty("No servers yet", "A server appears here once it has booted from Provider metal's network."))
        } @else {
            ul.card.rack #servers {
                @for server in hardware { (accepted_server(server, now)) }
                @for server in new { (new_server(server)) }
            }
        }
    };
    Page { title: "Rack".to_owned(), body }
}

fn state(server: &BareMetalHardware) -> (Tone, &'static str) {
    match server.work().map(|work| (work.action, work.step)).filter(|(_, step)| *step != Step::Done) {
        Some((_, Step::Failed)) => (Tone::Bad, "Failed"),
        Some((Action::Inspect, _)) => (Tone::Busy, "Inspecting"),
        Some((Action::Install, _)) => (Tone::Busy, "Installing"),
        Some((Action::Clean, _)) => (Tone::Busy, "Wiping"),
        None if server.instance_ref().is_some() => (Tone::Good, IN_USE),
        None if server.is_free() => (Tone::Quiet, FREE),
        None if !server.is_schedulable() => (Tone::Quiet, "Held back"),
        None => (Tone::Bad, "Not ready"),
    }
}

fn accepted_server(server: &BareMetalHardware, now: Timestamp) -> Markup {
    let ((tone, text), status) = (state(server), server.status.as_ref());
    let power = match status.and_then(|status| status.powered_on) {
        _ if server.spec.bmc.is_none() => "no BMC",
        Some(true) => "switched on",
        Some(false) => "switched off",
        None => "power unknown",
    };
    let work = server.work().filter(|work| work.step != Step::Done);
    let of_work = work.and_then(|work| work.fault.as_ref()).map(|fault| &fault.message);
    let fault =
        of_work.or(status.and_then(|status| status.fault()).map(|fault| &fault.message).filter(|_| work.is_none()));
    html! {
        li id=[server.uid()] {
            div { strong { (server.name_any()) } p.muted { (server.namespace().unwrap_or_default()) ", " (power) } }
            div { (badge(tone, text)) }
            (parts_of(server.inventory()))
            div {
                @if let Some(work) = work.filter(|work| work.step != Step::Failed) { (progress(work, now)) }
                @if let Some(instance) = server.instance_ref() { p.muted.clip { "for " (instance.name) } }
                @if let Some(fault) = fault { p.fault { (fault) } }
            }
        }
    }
}

fn progress(work: &Work, now: Timestamp) -> Markup {
    let done = work.progress.map_or(0.0, |progress| share(progress.done_bytes, progress.total_bytes).min(1.0));
    let (step, done) = match work.step {
        Step::SwitchingOff => ("Switching off", 0.0),
        Step::Starting => ("Switching on", 0.0),
        Step::Booting => ("Booting", 0.0),
        Step::Resting | Step::Failed => ("Resting", 0.0),
        Step::Working if work.action == Action::Install => ("Writing", done),
        Step::Working => ("Working", done),
        Step::Stopping | Step::Done => ("Stopping", 1.0),
        Step::Restarting => ("Restarting", 1.0),
    };
    let figures = if done > 0.0 { format!("{:.0}%", done * 100.0) } else { parts::span(work.since.0, now) };
    html! {
        (bar(step, &figures, [("c1", step, done)]))
        @if work.attempt > 1 { p.muted { "attempt " (work.attempt) " of " (MOST_ATTEMPTS) } }
    }
}

fn new_server(server: &BareMetalDiscovery) -> Markup {
    let status = server.status.as_ref();
    html! {
        li id=[server.uid()] {
            div { strong.clip title=(server.spec.system_uuid) { (server.spec.system_uuid) } }
            div { (badge(Tone::Quiet, "Discovered")) }
            (parts_of(status.and_then(|status| status.hardware.as_ref())))
            div {
                p.muted { "A BareMetalHardware with its UUID accepts it." }
                @for conflict in status.iter().flat_map(|status| &status.conflicts) { p.fault { (conflict.message) } }
            }
        }
    }
}

fn parts_of(inventory: Option<&Inventory>) -> Markup {
    let Some(inventory) = inventory else { return html! { div { p.muted { "not inspected yet" } } } };
    let disks = inventory.storage.iter().map(|disk| format!("{} disk {}", amount(MEMORY, disk.bytes()), disk.serial));
    let disks = Vec::from_iter(disks).join(", ");
    html! {
        div {
            p title=(inventory.cpu.model_name) {
                (amount(CPU, inventory.millicores())) " CPU, " (amount(MEMORY, inventory.memory_bytes()))
            }
            p.muted.clip title=(disks) { (disks) }
        }
    }
}
