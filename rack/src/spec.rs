//! What a virtual server is made of.

use std::net::SocketAddr;

#[derive(Clone, Debug)]
pub struct Spec {
    /// Also its serial number.
    pub name: String,
    pub uuid: String,
    pub macs: Vec<String>,
    pub memory_mib: u32,
    pub cpus: u32,
    pub disks: Vec<Disk>,
    pub firmware: Firmware,
    pub bmc: Bmc,
    /// It must exist. Give it a MAC address, or it takes that of a port, which changes as servers come and go.
    pub bridge: String,
    pub use_kvm: bool,
}

#[derive(Clone, Debug)]
pub struct Disk {
    /// At most 20 bytes.
    pub serial: String,
    pub bytes: u64,
    pub is_read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    /// SeaBIOS. The cards' ROM is iPXE already, so it needs no TFTP.
    Bios,
    /// OVMF, with its own PXE and TFTP.
    Uefi,
}

/// With where it listens. Port 0 stands for a free one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bmc {
    None,
    Ipmi(SocketAddr),
    Redfish(SocketAddr),
}

/// What is tried first at power-on. The other comes second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Network,
    Disk,
}
