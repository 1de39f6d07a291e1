//! Virtual servers with BMCs, for tests, benchmarks and a first look at bare metal.
//!
//! A server is a QEMU guest, and its BMC is OpenIPMI's `ipmi_sim` or OpenStack's sushy-tools. Everything here blocks,
//! and panics if it cannot be done. All of a server lives in the network namespace of the thread that starts it.

mod emulator;
mod guest;
mod hook;
mod ipmi;
mod launcher;
mod qemu;
mod redfish;
mod server;
mod spec;
mod tools;

pub use emulator::Emulator;
pub use hook::Machine;
pub use server::Server;
pub use spec::{Bmc, Device, Disk, Firmware, Spec};
pub use tools::Tools;

/// Of every BMC.
pub const USERNAME: &str = "admin";
pub const PASSWORD: &str = "rack-password";
