//! Against `ipmi_sim` and sushy-tools, wired to a machine that only remembers what was done to it.

use std::sync::{Arc, Mutex};

use slipway_bmc::{Bmc, Settings, Trust};
use slipway_rack::{Device, Emulator, Machine, Tools};
use tempfile::TempDir;

use crate::{DISK, NETWORK, OTHER_UUID, UUID, assert_fails, settings, skip};

#[derive(Default)]
struct Lamp {
    is_on: Mutex<bool>,
    boots: Mutex<Vec<Device>>,
}

impl Machine for Lamp {
    fn is_on(&self) -> bool {
        *self.is_on.lock().unwrap()
    }

    fn power_on(&self, device: Device) {
        *self.is_on.lock().unwrap() = true;
        self.boots.lock().unwrap().push(device);
    }

    fn cut_power(&self) {
        *self.is_on.lock().unwrap() = false;
    }
}

struct Bed {
    settings: Settings,
    lamp: Arc<Lamp>,
    _emulator: Emulator,
    dir: TempDir,
}

impl Bed {
    fn new(kind: fn(std::net::SocketAddr) -> slipway_rack::Bmc) -> Option<Self> {
        let tools = Tools::find().or_else(|| skip("the BMC emulators are missing; run `cargo xtask test`"))?;
        let (dir, lamp) = (tempfile::Builder::new().prefix("bmc test ").tempdir().unwrap(), Arc::<Lamp>::default());
        let emulator = Emulator::start(&tools, dir.path(), kind(([127, 0, 0, 1], 0).into()), UUID, lamp.clone())?;
        let trust = emulator.certificate_sha256().map_or(Trust::System, Trust::Sha256);
        Some(Self { settings: Settings { trust, ..settings(emulator.address()) }, lamp, _emulator: emulator, dir })
    }

    async fn goes_through_a_life(&self) {
        let mut bmc = Bmc::connect(&self.settings).await.unwrap();
        assert_eq!(bmc.uuids()[0], UUID);
        assert!(!bmc.is_on().await.unwrap());
        bmc.switch_off().await.unwrap();
        bmc.start(NETWORK).await.unwrap();
        assert!(self.lamp.is_on() && bmc.is_on().await.unwrap());
        bmc.start(DISK).await.unwrap();
        bmc.switch_off().await.unwrap();
        assert!(!self.lamp.is_on());
        bmc.start(DISK).await.unwrap();
        self.lamp.cut_power();
        assert!(!bmc.is_on().await.unwrap());
        bmc.close().await;
        assert_eq!(*self.lamp.boots.lock().unwrap(), [Device::Network, Device::Disk]);

        let connect = async |settings| Bmc::connect(&settings).await;
        let good = || self.settings.clone();
        assert_fails(connect(Settings { password: "wrong".into(), ..good() }).await, "Unauthorized", "");
        assert_fails(connect(Settings { username: "nobody".into(), ..good() }).await, "Unauthorized", "");
        assert_fails(connect(Settings { uuid: OTHER_UUID.into(), ..good() }).await, "WrongMachine", UUID);
    }
}

#[tokio::test]
async fn ipmi_sim_is_driven_with_suite_3() {
    let Some(bed) = Bed::new(slipway_rack::Bmc::Ipmi) else { return };
    bed.goes_through_a_life().await;

    let only_17 = settings(format!("{}?cipher=17", bed.settings.address));
    assert_fails(Bmc::connect(&only_17).await, "Refused", "cipher suite 17");
    // It has room for 63 sessions, so this fails if any is left behind.
    for _ in 0..70 {
        Bmc::connect(&bed.settings).await.unwrap().close().await;
    }
}

#[tokio::test]
async fn sushy_tools_is_driven_if_its_certificate_is_trusted() {
    let Some(bed) = Bed::new(slipway_rack::Bmc::Redfish) else { return };
    bed.goes_through_a_life().await;

    let connect = async |trust| Bmc::connect(&Settings { trust, ..bed.settings.clone() }).await;
    let Trust::Sha256(digest) = &bed.settings.trust else { panic!("nothing is pinned") };
    let with_colons: Vec<_> = digest.as_bytes().chunks(2).map(String::from_utf8_lossy).collect();
    let own = std::fs::read_to_string(bed.dir.path().join("bmc.crt")).unwrap();
    for trust in [Trust::Any, Trust::Authorities(own), Trust::Sha256(with_colons.join(":").to_uppercase())] {
        assert_eq!(connect(trust).await.unwrap().uuids()[0], UUID);
    }
    // The message has the digest, for a person to pin.
    assert_fails(connect(Trust::System).await, "BadSettings", digest);
    assert_fails(connect(Trust::Sha256("00".repeat(32))).await, "BadSettings", digest);
    assert_fails(connect(Trust::Sha256("00".into())).await, "BadSettings", "64 hexadecimal digits");
    assert_fails(connect(Trust::Authorities("x".into())).await, "BadSettings", "PEM");
}
