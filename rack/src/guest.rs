//! The machine itself: disks, taps, and a QEMU process for as long as it is on.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::launcher::{Launcher, Process};
use crate::qemu::{self, Wiring};
use crate::{Device, Firmware, Machine, Spec};

const MAX_SERIAL_BYTES: usize = 20;

pub struct Guest {
    spec: Spec,
    dir: PathBuf,
    taps: Vec<String>,
    state: Mutex<State>,
    launcher: Launcher,
}

struct State {
    qemu: Option<Process>,
    disks_by_slot: Vec<usize>,
    power_ons: Vec<SystemTime>,
}

impl State {
    fn is_on(&mut self) -> bool {
        self.qemu.as_mut().is_some_and(Process::is_running)
    }
}

impl Guest {
    pub fn new(dir: &Path, spec: Spec) -> Self {
        fs::create_dir_all(dir).unwrap();
        let state = State { qemu: None, disks_by_slot: (0..spec.disks.len()).collect(), power_ons: Vec::new() };
        let launcher = Launcher::new(dir);
        launcher.run(qemu::PROGRAM, &["-version"]).unwrap();
        let mut guest = Self { spec, dir: dir.to_owned(), taps: Vec::new(), state: state.into(), launcher };
        guest.make_files();
        for _ in 0..guest.spec.macs.len() {
            guest.plug_in();
        }
        guest
    }

    /// Those that are there already keep what they hold.
    fn make_files(&self) {
        for (index, disk) in self.spec.disks.iter().enumerate() {
            assert!(disk.serial.len() <= MAX_SERIAL_BYTES, "virtio would cut the serial {:?} short", disk.serial);
            File::options().create(true).append(true).open(self.disk(index)).unwrap().set_len(disk.bytes).unwrap();
        }
        let variables = self.dir.join(qemu::UEFI_VARIABLES);
        if self.spec.firmware == Firmware::Uefi && !variables.exists() {
            fs::copy(qemu::BLANK_UEFI_VARIABLES, variables).expect("UEFI needs Debian's package ovmf");
        }
    }

    fn plug_in(&mut self) {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let tap = format!("tap{:x}-{:x}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        self.launcher.run("ip", &["tuntap", "add", "dev", &tap, "mode", "tap"]).unwrap();
        self.taps.push(tap.clone());
        self.launcher.run("ip", &["link", "set", "dev", &tap, "master", &self.spec.bridge, "up"]).unwrap();
    }

    pub fn disk(&self, index: usize) -> PathBuf {
        assert!(index < self.spec.disks.len(), "{} has no disk {index}", self.spec.name);
        self.dir.join(qemu::disk_file(index))
    }

    pub fn swap_disks(&self) {
        self.state.lock().disks_by_slot.reverse();
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join(qemu::CONSOLE)).unwrap_or_default()).into_owned()
    }

    pub fn power_ons(&self) -> Vec<SystemTime> {
        self.state.lock().power_ons.clone()
    }

    fn has_boot_sector(&self, index: usize) -> bool {
        let mut signature = [0; 2];
        let read = File::open(self.disk(index)).and_then(|disk| disk.read_exact_at(&mut signature, 510));
        read.is_ok() && signature == [0x55, 0xaa]
    }
}

impl Machine for Guest {
    fn is_on(&self) -> bool {
        self.state.lock().is_on()
    }

    fn power_on(&self, first: Device) {
        let mut state = self.state.lock();
        if state.is_on() {
            return;
        }
        // SeaBIOS tries only one disk, where a server's firmware would go on to the next.
        let mut by_boot_order = state.disks_by_slot.clone();
        by_boot_order.sort_by_cached_key(|index| !self.has_boot_sector(*index));
        let wiring = Wiring {
            taps: &self.taps,
            disks_by_slot: &state.disks_by_slot,
            disks_by_boot_order: &by_boot_order,
            first,
        };
        let mut command = self.launcher.command(qemu::PROGRAM);
        command.args(qemu::arguments(&self.spec, &wiring));
        state.power_ons.push(SystemTime::now());
        state.qemu = Some(self.launcher.start(command, qemu::CONSOLE));
    }

    fn cut_power(&self) {
        self.state.lock().qemu = None;
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.cut_power();
        for tap in &self.taps {
            let _ = self.launcher.run("ip", &["link", "delete", "dev", tap]);
        }
    }
}
