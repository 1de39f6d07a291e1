//! A guest with its BMC, and what a person in front of the rack can do to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::guest::Guest;
use crate::{Device, Emulator, Machine, Spec, Tools};

/// Dropping it ends its processes and removes its taps. Its files stay.
pub struct Server {
    bmc: Mutex<Option<Emulator>>,
    bmc_address: Option<String>,
    certificate_sha256: Option<String>,
    guest: Arc<Guest>,
}

impl Server {
    pub const USERNAME: &str = crate::USERNAME;
    pub const PASSWORD: &str = crate::PASSWORD;

    /// Leaves it off, with its BMC listening. Needs root. `dir` is for it alone, and is made if need be.
    pub fn start(tools: &Tools, dir: &Path, spec: Spec) -> Self {
        let guest = Arc::new(Guest::new(dir, spec.clone()));
        let bmc = Emulator::start(tools, &dir.join("bmc"), spec.bmc, &spec.uuid, guest.clone());
        Self {
            bmc_address: bmc.as_ref().map(Emulator::address),
            certificate_sha256: bmc.as_ref().and_then(Emulator::certificate_sha256),
            bmc: bmc.into(),
            guest,
        }
    }

    /// As `slipway-bmc` takes it.
    pub fn bmc_address(&self) -> Option<String> {
        self.bmc_address.clone()
    }

    /// In hexadecimal. Only Redfish has a certificate.
    pub fn certificate_sha256(&self) -> Option<String> {
        self.certificate_sha256.clone()
    }

    pub fn is_on(&self) -> bool {
        self.guest.is_on()
    }

    /// Does nothing if it is on. The boot order holds until the power goes, through the guest's own reboots.
    pub fn press_power_on(&self, device: Device) {
        self.guest.power_on(device);
    }

    pub fn cut_power(&self) {
        self.guest.cut_power();
    }

    /// The sparse file of the disk that has this index in the spec, whatever its slot.
    pub fn disk(&self, index: usize) -> PathBuf {
        self.guest.disk(index)
    }

    /// Reverses the disks' order, and so their kernel names, from the next power-on.
    pub fn swap_disks(&self) {
        self.guest.swap_disks();
    }

    /// All that the serial port, and QEMU itself, have printed.
    pub fn console(&self) -> String {
        self.guest.console()
    }

    /// The guest stays as it is.
    pub fn kill_bmc(&self) {
        *self.bmc.lock() = None;
    }

    /// When QEMU was started, by the BMC or the button.
    pub fn power_ons(&self) -> Vec<SystemTime> {
        self.guest.power_ons()
    }
}
