//! What runs on a server while it is inspected, installed or wiped.

/// Writes a line to the console. Unlike `println!`, it survives a console that is gone.
macro_rules! log {
    ($($line:tt)+) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), "agent: {}", format_args!($($line)+));
    }};
}

#[macro_use]
mod failure;

mod arguments;
mod device;
mod fields;
mod http;
mod install;
mod inventory;
mod job;
mod partitions;
mod qcow2;
mod server;
mod session;
mod wipe;

use std::path::PathBuf;
use std::time::Duration;

pub use failure::{Failure, Progress};
pub use session::Ending;

const MIB: u64 = 1 << 20;

/// The server that the agent runs on.
#[derive(Clone, Debug)]
pub struct Machine {
    /// What holds `dev`, `etc`, `proc`, `run` and `sys`.
    pub root: PathBuf,
    /// How long an image's server may send nothing.
    pub longest_stall: Duration,
    /// Between a 401 and the reboot, so that a machine that is always refused does not spin.
    pub pause_after_refusal: Duration,
}

impl Machine {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), longest_stall: Duration::from_secs(60), pause_after_refusal: Duration::from_secs(30) }
    }
}

fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new()).map(ring::rand::Random::<[u8; 32]>::expose);
    Ok(fields::at(&bytes.map_err(|_| std::io::Error::other("the kernel gives no random numbers"))?, 0))
}
