//! QEMU's command line. Files are named as from the server's directory.

use crate::{Device, Firmware, Spec};

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const CONSOLE: &str = "console.log";
pub const UEFI_CODE: &str = "/usr/share/OVMF/OVMF_CODE_4M.fd";
pub const BLANK_UEFI_VARIABLES: &str = "/usr/share/OVMF/OVMF_VARS_4M.fd";
pub const UEFI_VARIABLES: &str = "uefi-variables.fd";

/// x86-64-v2 and no more: emulated AVX and AES gain nothing on the whole.
/// It passes for AMD's, so Linux does not isolate page tables, which is dear when the TLB is emulated.
const EMULATED_CPU: &str = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand";

/// What may differ from one power-on to the next. Disks are given by their index in the spec.
pub struct Wiring<'a> {
    pub taps: &'a [String],
    pub disks_by_slot: &'a [usize],
    pub disks_by_boot_order: &'a [usize],
    pub first: Device,
}

pub fn disk_file(index: usize) -> String {
    format!("disk-{index}.img")
}

pub fn arguments(spec: &Spec, wiring: &Wiring) -> Vec<String> {
    let mut arguments = vec!["-nodefaults".to_owned()];
    let mut add = |option: &str, value: &str| arguments.extend([option.to_owned(), value.to_owned()]);
    let (accelerator, cpu) = if spec.use_kvm { ("kvm", "host") } else { ("tcg", EMULATED_CPU) };
    add("-accel", accelerator);
    add("-cpu", cpu);
    add("-machine", "q35,sata=off,smbus=off,vmport=off");
    add("-smp", &spec.cpus.to_string());
    add("-m", &spec.memory_mib.to_string());
    add("-display", "none");
    add("-uuid", &spec.uuid);
    add("-smbios", &format!("type=1,manufacturer=Slipway,product=Virtual server,serial={}", escape(&spec.name)));
    add("-chardev", &format!("file,id=console,path={CONSOLE},append=on"));
    add("-serial", "chardev:console");
    add("-device", "virtio-rng-pci");

    let rom = match spec.firmware {
        Firmware::Bios => {
            // Without a screen, SeaBIOS and iPXE then print to the serial port.
            add("-machine", "graphics=off");
            ""
        }
        Firmware::Uefi => {
            add("-drive", &format!("if=pflash,format=raw,readonly=on,file={UEFI_CODE}"));
            add("-drive", &format!("if=pflash,format=raw,file={UEFI_VARIABLES}"));
            // Each way to boot that nobody answers costs a minute.
            add("-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n");
            ",romfile="
        }
    };

    let (first_card, first_disk) = match wiring.first {
        Device::Network => (0, spec.macs.len()),
        Device::Disk => (spec.disks.len(), 0),
    };
    for (index, (mac, tap)) in spec.macs.iter().zip(wiring.taps).enumerate() {
        let (mac, rank) = (escape(mac), first_card + index);
        add("-netdev", &format!("tap,id=net{index},ifname={tap},script=no,downscript=no"));
        add("-device", &format!("virtio-net-pci,netdev=net{index},mac={mac},bootindex={rank}{rom}"));
    }
    for &index in wiring.disks_by_slot {
        let (disk, file) = (&spec.disks[index], disk_file(index));
        let access = if disk.is_read_only { "readonly=on" } else { "discard=unmap,detect-zeroes=unmap" };
        let rank = first_disk + wiring.disks_by_boot_order.iter().position(|other| *other == index).unwrap();
        add("-drive", &format!("if=none,id=disk{index},file={file},format=raw,cache=unsafe,{access}"));
        add("-device", &format!("virtio-blk-pci,drive=disk{index},serial={},bootindex={rank}", escape(&disk.serial)));
    }
    arguments
}

fn escape(value: &str) -> String {
    value.replace(',', ",,")
}
