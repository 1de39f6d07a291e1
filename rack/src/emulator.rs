//! A BMC of either kind, wired to any machine.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::hook::Hook;
use crate::launcher::{Launcher, Process};
use crate::{Bmc, Machine, Tools, ipmi, redfish};

const LOG: &str = "bmc.log";
const START_LIMIT: Duration = Duration::from_secs(60);

/// Ends when it is dropped, and leaves the machine as it is.
pub struct Emulator {
    address: String,
    certificate_sha256: Option<String>,
    // These are dropped in this order, each before what it needs.
    _process: Process,
    _hook: Hook,
    _launcher: Launcher,
}

impl Emulator {
    /// Returns once it listens, or with nothing for [`Bmc::None`]. Needs no root. `dir` is for it alone.
    pub fn start(tools: &Tools, dir: &Path, bmc: Bmc, uuid: &str, machine: Arc<dyn Machine>) -> Option<Self> {
        let uuid = uuid.parse().unwrap_or_else(|why| panic!("{uuid:?} is not a UUID: {why}"));
        fs::create_dir_all(dir).unwrap();
        let (launcher, hook) = (Launcher::new(dir), Hook::serve(dir, machine));
        let launch = |command: Command, is_listening: &dyn Fn() -> bool| {
            let (mut process, begun) = (launcher.start(command, LOG), Instant::now());
            while !is_listening() {
                let is_starting = process.is_running() && begun.elapsed() < START_LIMIT;
                assert!(is_starting, "the BMC did not start:\n{}", fs::read_to_string(dir.join(LOG)).unwrap());
                thread::sleep(Duration::from_millis(20));
            }
            process
        };
        let (process, address, certificate_sha256) = match bmc {
            Bmc::None => return None,
            Bmc::Ipmi(wanted) => {
                let at = free(wanted, UdpSocket::bind(wanted).and_then(|socket| socket.local_addr()));
                let command = ipmi::prepare(tools, &launcher, dir, uuid, at);
                (launch(command, &|| ipmi::is_listening(at)), format!("ipmi://{at}"), None)
            }
            Bmc::Redfish(wanted) => {
                let at = free(wanted, TcpListener::bind(wanted).and_then(|socket| socket.local_addr()));
                let sha256 = redfish::make_certificate(dir, at);
                let command = redfish::prepare(tools, &launcher, dir, uuid, at);
                (launch(command, &|| redfish::is_listening(at)), format!("redfish://{at}"), Some(sha256))
            }
        };
        Some(Self { address, certificate_sha256, _process: process, _hook: hook, _launcher: launcher })
    }

    /// As `slipway-bmc` takes it.
    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// In hexadecimal. Only Redfish has a certificate.
    pub fn certificate_sha256(&self) -> Option<String> {
        self.certificate_sha256.clone()
    }
}

/// Binding first also makes sure that whoever answers there later is the emulator.
fn free(wanted: SocketAddr, bound: io::Result<SocketAddr>) -> SocketAddr {
    bound.unwrap_or_else(|why| panic!("a BMC cannot listen on {wanted}: {why}"))
}
