//! How an emulator reaches its machine: a line to one FIFO, and a line back from another, in the words of `ipmi_sim`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::Device;

const STOP: &str = "stop";

/// What a BMC is wired to.
pub trait Machine: Send + Sync {
    fn is_on(&self) -> bool;
    /// Does nothing if it is on.
    fn power_on(&self, device: Device);
    fn cut_power(&self);
}

pub struct Hook {
    requests: File,
    thread: Option<JoinHandle<()>>,
}

impl Hook {
    pub fn serve(dir: &Path, machine: Arc<dyn Machine>) -> Self {
        let (requests, mut replies) = (fifo(&dir.join("requests")), fifo(&dir.join("replies")));
        let lines = BufReader::new(requests.try_clone().unwrap()).lines();
        let thread = thread::spawn(move || {
            let mut device = Device::Disk;
            for request in lines.map_while(Result::ok).take_while(|line| line != STOP) {
                let reply = format!("{}\n", obey(&request, &*machine, &mut device));
                replies.write_all(reply.as_bytes()).unwrap();
            }
        });
        Self { requests, thread: Some(thread) }
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        let _ = self.requests.write_all(format!("{STOP}\n").as_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Open at both ends, so that nobody waits to open it, and it does not end when a client leaves.
fn fifo(path: &Path) -> File {
    let _ = fs::remove_file(path);
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR).unwrap();
    File::options().read(true).write(true).open(path).unwrap()
}

/// The device lasts until it is set again, since neither emulator passes on whether it should.
fn obey(request: &str, machine: &dyn Machine, device: &mut Device) -> &'static str {
    match request {
        "get power" => return if machine.is_on() { "power:1" } else { "power:0" },
        "get boot" => return if *device == Device::Network { "boot:pxe" } else { "boot:default" },
        "set boot pxe" => *device = Device::Network,
        "set boot default" | "set boot none" => *device = Device::Disk,
        "set power 1" => machine.power_on(*device),
        "set power 0" | "set shutdown 1" => machine.cut_power(),
        "set reset 1" if machine.is_on() => {
            machine.cut_power();
            machine.power_on(*device);
        }
        _ => {}
    }
    ""
}
