//! Redfish, against a service of our own.

mod faults;
mod quirks;
mod service;

use serde_json::{Value, json};
use slipway_bmc::{Bmc, Boot, Error, Settings};

use self::service::{SYSTEM, SYSTEMS, Service};
use crate::{DISK, NETWORK, OTHER_UUID, UUID, assert_fails, in_small_steps};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";

impl Service {
    async fn start_machine(&self, boot: Boot) -> Result<(), Error> {
        in_small_steps(async { Bmc::connect(&self.settings).await?.start(boot).await }).await
    }

    async fn switch_off(&self) -> Result<(), Error> {
        in_small_steps(async { Bmc::connect(&self.settings).await?.switch_off().await }).await
    }

    /// Each as its target, duration and any mode.
    fn boots(&self) -> Vec<String> {
        let words = |boot: &Value| {
            Vec::from_iter([TARGET, ENABLED, MODE].map(|f| boot[f].as_str()).into_iter().flatten()).join(" ")
        };
        self.state().boots.iter().map(words).collect()
    }

    fn changes(&self) -> usize {
        let state = self.state();
        state.count("PATCH") + state.count("POST")
    }
}

#[tokio::test(start_paused = true)]
async fn a_good_bmc_gets_no_change_that_is_not_needed() {
    let service = Service::start(|_, _| None).await;
    for boot in [NETWORK, DISK, Boot { mode: None, ..NETWORK }] {
        for _ in 0..2 {
            service.start_machine(boot).await.unwrap();
        }
        for _ in 0..2 {
            service.switch_off().await.unwrap();
        }
    }
    assert_eq!(service.boots(), ["Pxe Once UEFI", "Hdd Continuous Legacy", "Pxe Once Legacy"]);
    assert_eq!(service.changes(), 9);
    assert_eq!(service.state().requests.iter().filter(|request| request.body["ResetType"] == "ForceOff").count(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_system_is_chosen_by_uuid_in_either_byte_order_and_on_any_page() {
    let service = Service::start(|_, _| None).await;
    {
        let mut state = service.state();
        state.system()["UUID"] = OTHER_UUID.into();
        state.add_system("2", "04030201-0605-0807-090A-0B0C0D0E0F10");
        let first = json!({"Members": [{"@odata.id": "/empty-slot"}], "Members@odata.nextLink": "/more"});
        let second = state.resources.insert(SYSTEMS.into(), first).unwrap();
        state.resources.insert("/more".into(), second);
    }
    service.start_machine(NETWORK).await.unwrap();
    assert_eq!(service.boots().len(), 1);
    assert_eq!(service.state().system()["PowerState"], "Off");
}

#[tokio::test(start_paused = true)]
async fn another_machine_is_never_changed() {
    let service = Service::start(|_, _| None).await;
    let connect = async |settings| in_small_steps(Bmc::connect(settings)).await;
    let by_path = Settings { address: service.settings.address.clone() + SYSTEM, ..service.settings.clone() };
    let mut connected = connect(&by_path).await.unwrap();

    service.state().system()["UUID"] = OTHER_UUID.into();
    assert_fails(in_small_steps(connected.start(NETWORK)).await, "WrongMachine", OTHER_UUID);
    assert_fails(connect(&by_path).await, "WrongMachine", OTHER_UUID);
    assert_fails(connect(&service.settings).await, "WrongMachine", OTHER_UUID);

    service.state().add_system("2", "");
    assert_fails(connect(&service.settings).await, "WrongMachine", "0 of the BMC's 2 systems");
    service.state().add_system("3", UUID);
    service.state().add_system("4", UUID);
    assert_fails(connect(&service.settings).await, "WrongMachine", "2 of the BMC's 4 systems");
    assert_eq!(service.changes(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_only_system_need_not_have_a_uuid() {
    let service = Service::start(|_, _| None).await;
    for uuid in [json!(null), json!("00000000-0000-0000-0000-000000000000"), json!("N/A")] {
        service.state().system()["UUID"] = uuid;
        assert!(in_small_steps(Bmc::connect(&service.settings)).await.unwrap().uuids().is_empty());
    }
}
