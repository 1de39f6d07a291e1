//! Bare metal: on QEMU guests with emulated BMCs, and on machines that only speak the agent's protocol.

mod addresses;
mod guests;
mod instances;
mod nodes;
mod offerings;
mod trust;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use slipway_e2e::metal::pretender::{self, Identity, Pretender};
use slipway_e2e::metal::*;
use slipway_e2e::{Slipway, host_or_skip, until};
use slipway_rack::{Bmc, Emulator, Tools};

use crate::manifests::*;
use crate::rehearsal::items;

const IMAGED: &str = "InstanceImaged";

/// Starts Slipway for pretenders, with a default image. `settings` are merged over that.
pub fn start_for_pretenders(slipway: &mut Slipway, settings: Value) -> Bed {
    let mut all = pretender::settings();
    all["defaultImage"] = json!({"url": "http://images.invalid/os.raw", "checksum": format!("sha256:{:064}", 0)});
    json_patch::merge(&mut all, &settings);
    Bed::start(slipway, all)
}

fn any_port() -> std::net::SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// Pretender `number` behind a real IPMI emulator, and the fields of its BareMetalHardware. It is off.
pub fn behind_bmc(slipway: &Slipway, number: u16) -> (Pretender, Emulator, Value) {
    let machine = Pretender::new(Identity::of(number), |_, _| {});
    let bmc = bmc_for(slipway, number, &machine, any_port());
    let fields = json!({"bmc": {"address": bmc.address(), "credentialsSecret": "bmc"}});
    (machine, bmc, fields)
}

fn bmc_for(slipway: &Slipway, number: u16, machine: &Pretender, at: std::net::SocketAddr) -> Emulator {
    let dir = slipway.path(&format!("bmc-{number}-{}", at.port()));
    Emulator::start(&Tools::find().unwrap(), &dir, Bmc::Ipmi(at), &uuid(number), Arc::new(machine.clone())).unwrap()
}

/// Returns the object.
#[track_caller]
fn wait_for_condition(bed: &Bed, object: &str, kind: &str, status: &str, cause: &str) -> Value {
    slipway_e2e::within(GUEST_PATIENCE / 3, &format!("{object} has {kind}={status} and says {cause:?}"), || {
        let seen = bed.management.get(object);
        let one = condition(&seen, kind);
        let says = format!("{}: {}", text(&one["reason"]), text(&one["message"]));
        if one["status"] == status && says.contains(cause) { Ok(seen) } else { Err(seen["status"].to_string()) }
    })
}

fn taints_of(hardware: &Value) -> Vec<&str> {
    let all = hardware["spec"]["taints"].as_array().into_iter().flatten();
    all.filter_map(|taint| text(&taint["key"]).rsplit('/').next()).collect()
}

#[track_caller]
fn wait_until_gone(bed: &Bed, kinds: &str) {
    let left = || Some(items(&bed.management, kinds)).filter(|all| !all.is_empty());
    slipway_e2e::within(GUEST_PATIENCE, &format!("all {kinds} are gone"), || left().map_or(Ok(()), Err));
}

/// Reads every byte.
fn is_blank(disk: &Path) -> bool {
    let (mut file, mut block, zeros) = (File::open(disk).unwrap(), vec![0; 1 << 20], vec![0; 1 << 20]);
    loop {
        match file.read(&mut block).unwrap() {
            0 => return true,
            length if block[..length] != zeros[..length] => return false,
            _ => {}
        }
    }
}
