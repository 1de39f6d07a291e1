//! What a PXE client is to load next.

use std::net::Ipv4Addr;

use dhcproto::v4::OptionCode;

use super::request::{Request, nested};
use super::{IPXE_OPTIONS, PXE_CLASS};
use crate::{BIOS_FILE, SCRIPT_PATH, UEFI_FILE};

// The features that iPXE lists among its own options.
const HTTP: u8 = 0x13;
const BZIMAGE: u8 = 0x18;
const EFI: u8 = 0x24;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Bios,
    Uefi,
    Ipxe,
}

impl Stage {
    /// `None` for a client that is not booting, or of an architecture for which there are no files.
    pub fn of(request: &Request) -> Option<Self> {
        request.option(OptionCode::ClassIdentifier).filter(|class| class.starts_with(PXE_CLASS))?;
        // The oldest firmware names no architecture.
        let (firmware, kernel_format) = match request.option(OptionCode::ClientSystemArchitecture).as_deref() {
            None | Some([0, 0, ..]) => (Self::Bios, BZIMAGE),
            Some([0, 7 | 9, ..]) => (Self::Uefi, EFI),
            Some(_) => return None,
        };
        // The iPXE in a network card may be too cut down to fetch or start a kernel, and then has to load ours.
        let features = request.option(IPXE_OPTIONS.into()).unwrap_or_default();
        let is_able = [HTTP, kernel_format].iter().all(|feature| nested(&features, *feature).is_some());
        let is_ipxe = request.option(OptionCode::UserClass).is_some_and(|class| class == b"iPXE");
        Some(if is_ipxe && is_able { Self::Ipxe } else { firmware })
    }

    pub fn file(self, server: Ipv4Addr, http_port: u16) -> String {
        match self {
            Self::Bios => BIOS_FILE.into(),
            Self::Uefi => UEFI_FILE.into(),
            Self::Ipxe => format!("http://{server}:{http_port}{SCRIPT_PATH}"),
        }
    }
}
