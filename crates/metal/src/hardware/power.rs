//! Calls to a machine's BMC.

use slipway_api::metal::BareMetalHardware;
use slipway_api::metal::hardware::BootMode;
use slipway_api::metal::work::Fault;
use slipway_bmc::{Bmc, Boot, Device, Mode, Settings, Trust};
use slipway_operator::{Key, describe};

use super::plan::{BMC_FAULT, Power};
use crate::world::World;

/// Returns whether the machine is on afterwards. With no `change`, it only asks.
pub async fn call(world: &World, hardware: &BareMetalHardware, change: Option<Power>) -> Result<bool, Fault> {
    let mut bmc = connect(world, hardware).await?;
    let mode = match hardware.spec.boot_mode {
        BootMode::Auto => hardware.inventory().map(|inventory| if inventory.uefi { Mode::Uefi } else { Mode::Bios }),
        BootMode::Bios => Some(Mode::Bios),
        BootMode::Uefi => Some(Mode::Uefi),
    };
    let outcome = match change {
        None => bmc.is_on().await,
        Some(Power::Off) => bmc.switch_off().await.map(|()| false),
        Some(Power::FromNetwork { is_persistent }) => {
            bmc.start(Boot { device: Device::Network, mode, is_persistent }).await.map(|()| true)
        }
        Some(Power::FromDisk) => {
            bmc.start(Boot { device: Device::Disk, mode, is_persistent: true }).await.map(|()| true)
        }
    };
    bmc.close().await;
    outcome.map_err(|error| fault(error.reason(), error.to_string()))
}

async fn connect(world: &World, hardware: &BareMetalHardware) -> Result<Bmc, Fault> {
    let spec = hardware.spec.bmc.as_ref().ok_or_else(|| fault("Missing", "there is no spec.bmc".to_owned()))?;
    let credentials = world.secret(&Key::of(hardware), &spec.credentials_secret, ["username", "password"]).await;
    let credentials = credentials
        .map_err(|error| fault("CredentialsMissing", format!("spec.bmc.credentialsSecret: {}", describe(&error))))?;
    // A file that a Secret was made from ends with a line break.
    let [username, password] = credentials.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
    let trust = match (&spec.certificate_sha256, &spec.certificate_authorities) {
        (Some(fingerprint), _) => Trust::Sha256(fingerprint.clone()),
        (_, Some(authorities)) => Trust::Authorities(authorities.clone()),
        _ if spec.insecure => Trust::Any,
        _ => Trust::System,
    };
    let uuid = hardware.spec.system_uuid.to_lowercase();
    let expected = if spec.ignores_uuid { String::new() } else { uuid.clone() };
    let settings = Settings { address: spec.address.clone(), username, password, trust, uuid: expected };
    let bmc = Bmc::connect(&settings).await.map_err(|error| fault(error.reason(), error.to_string()))?;

    // Even where its identity is of its own making, that of another machine proves a mistake.
    let readings = bmc.uuids();
    let is_known = |uuid: &&String| world.discovery(uuid).is_some() || !world.hardware_with(uuid).is_empty();
    if let Some(other) = readings.iter().find(is_known).filter(|_| !readings.contains(&uuid)) {
        bmc.close().await;
        return Err(fault("WrongMachine", format!("spec.bmc.address: that is the BMC of machine {other}")));
    }
    Ok(bmc)
}

fn fault(reason: &str, message: String) -> Fault {
    Fault { reason: format!("{BMC_FAULT}{}", reason.trim_start_matches(BMC_FAULT)), message }
}
