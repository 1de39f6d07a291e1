use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rustix::system::{RebootCommand, reboot};
use slipway_metal_agent::{Ending, Machine};
use slipway_metal_protocol::Task;

const USAGE: &str = "\
Usage: slipway-metal-agent                                   Obey the Slipway that the kernel arguments name
       slipway-metal-agent inventory                         Print this machine's inventory
       slipway-metal-agent write URL DISK_SERIAL [CHECKSUM]  Overwrite that disk with an image
       slipway-metal-agent --version";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let machine = Machine::at("/");
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => obey(&machine),
        ["inventory"] => print_inventory(&machine),
        ["write", url, serial] => write(&machine, url, serial, None),
        ["write", url, serial, checksum] => write(&machine, url, serial, Some(checksum)),
        ["--version"] => print(concat!("slipway-metal-agent ", env!("CARGO_PKG_VERSION"))),
        ["--help" | "-h"] => print(USAGE),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.inspect_err(|error| eprintln!("agent: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn obey(machine: &Machine) -> Result<()> {
    let command = match machine.obey()? {
        Ending::Reboot => RebootCommand::Restart,
        Ending::PowerOff => RebootCommand::PowerOff,
    };
    reboot(command).context("the kernel refuses to end this boot")
}

fn print_inventory(machine: &Machine) -> Result<()> {
    print(&serde_json::to_string_pretty(&machine.inventory())?)
}

fn write(machine: &Machine, url: &str, serial: &str, checksum: Option<&str>) -> Result<()> {
    let started = Instant::now();
    let mut disks = machine.inventory().disks;
    disks.retain(|disk| !serial.is_empty() && disk.serial == serial);
    let [disk] = &disks[..] else { bail!("{} usable disks have the serial {serial:?}", disks.len()) };
    let (url, checksum) = (url.to_owned(), checksum.map(str::to_owned));
    let task = Task::Install { disk: disk.clone(), url, checksum, config_drive: BTreeMap::new() };
    machine.perform(&task, &Default::default())?;
    print(&format!("{:.3}", started.elapsed().as_secs_f64()))
}
