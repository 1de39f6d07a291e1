//! From hello to the order that ends this boot.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use slipway_metal_protocol::{Hello, Order, REPORT_INTERVAL, Report};

use crate::Machine;
use crate::arguments::Arguments;
use crate::job::Running;
use crate::server::{CallError, Server};

const KEY_FILE: &str = "run/slipway-metal-agent.key";
/// Exists once Slipway has the key.
const GREETED_FILE: &str = "run/slipway-metal-agent.greeted";
const FIRST_BACK_OFF: Duration = Duration::from_millis(200);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);
/// Between calls that change nothing, in case the server does not hold its answers.
const SHORTEST_IDLE_ROUND: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Reboot,
    PowerOff,
}

impl Machine {
    /// Reports and does as it is told, until the caller is to end this boot.
    pub fn obey(&self) -> Result<Ending> {
        let line = fs::read(self.root.join("proc/cmdline")).context("cannot read the kernel arguments")?;
        let arguments = Arguments::parse(&String::from_utf8_lossy(&line))?;
        let server = Server::new(&arguments)?;
        let key = key_of_this_boot(&self.root.join(KEY_FILE)).context("cannot keep a key in /run")?;
        log!("version {}, calling {}", env!("CARGO_PKG_VERSION"), arguments.server);

        let greeted = self.root.join(GREETED_FILE);
        if !greeted.exists() {
            self.let_disks_settle();
            let (ticket, key) = (arguments.ticket, key.clone());
            let hello =
                || Hello { ticket: ticket.clone(), key: key.clone(), uuid: self.uuid(), inventory: self.inventory() };
            match insist(|| server.hello(&hello())) {
                Ok(()) => fs::write(greeted, "").context("cannot write to /run")?,
                // The ticket may have gone to an earlier try whose answer was lost. The first report will tell.
                Err(reason) => log!("the ticket is refused: {reason}"),
            }
        }
        let ending = self.follow_orders(&server, &key).unwrap_or_else(|reason| {
            log!("this boot is refused: {reason}");
            sleep(self.pause_after_refusal);
            Ending::Reboot
        });
        log!("{}", if ending == Ending::Reboot { "rebooting" } else { "powering off" });
        Ok(ending)
    }

    /// Any job is stopped by the time that it returns.
    fn follow_orders(&self, server: &Server, key: &str) -> Result<Ending, String> {
        let uuid = self.uuid();
        let mut job: Option<Running> = None;
        loop {
            let asked = Instant::now();
            let mut was_at_work = false;
            let order = insist(|| {
                let job = job.as_mut().map(Running::report);
                was_at_work = job.as_ref().is_some_and(|job| job.outcome.is_none());
                server.report(key, &Report { uuid: uuid.clone(), job })
            })?;
            match order {
                Order::Reboot => return Ok(Ending::Reboot),
                Order::PowerOff => return Ok(Ending::PowerOff),
                Order::Idle if job.is_some() => job = None,
                Order::Start(new) if job.as_ref().is_none_or(|job| job.id != new.id) => {
                    // The old job has to let go of its disks first.
                    drop(job.take());
                    job = Some(Running::start(self, new));
                }
                Order::Continue | Order::Idle | Order::Start(_) => match &mut job {
                    Some(job) if was_at_work => job.wait(REPORT_INTERVAL),
                    _ => sleep(SHORTEST_IDLE_ROUND.saturating_sub(asked.elapsed())),
                },
            }
        }
    }
}

/// Calls until there is an answer or a 401, whose reason is the error.
fn insist<T>(mut call: impl FnMut() -> Result<T, CallError>) -> Result<T, String> {
    let (mut back_off, mut last_reason) = (FIRST_BACK_OFF, None);
    loop {
        match call() {
            Ok(answer) => return Ok(answer),
            Err(CallError::Unauthorized(reason)) => return Err(reason),
            Err(CallError::TryAgain(reason)) => {
                if last_reason.as_ref() != Some(&reason) {
                    log!("a call to Slipway failed, and will be tried again: {reason}");
                }
                last_reason = Some(reason);
                sleep(back_off.mul_f64(0.5 + fastrand::f64() / 2.0));
                back_off = LONGEST_BACK_OFF.min(back_off * 2);
            }
        }
    }
}

fn key_of_this_boot(path: &Path) -> io::Result<String> {
    match fs::read_to_string(path) {
        Ok(key) if key.len() == 64 => return Ok(key),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        // One that was not written in full was never sent.
        _ => {}
    }
    let key = hex::encode(crate::random::<32>()?);
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(key.as_bytes())?;
    Ok(key)
}
