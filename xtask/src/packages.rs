//! System packages. Each is recognised by a program, so that Docker's containerd, for one, will do.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::shell::{Outcome, as_root, is_installed, run};

/// A program or an absolute path, and the Debian package that has it.
pub type Need = (&'static str, &'static str);

pub const FOR_NODES: &[Need] = &[
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("nft", "nftables"),
    ("iptables", "iptables"),
    ("busybox", "busybox-static"),
];
pub const IP: Need = ("ip", "iproute2");
pub const BROWSER: &[Need] = &[("chromium", "chromium"), ("chromedriver", "chromium-driver")];
pub const FOR_TESTS: &[Need] = &[
    IP,
    ("dash", "dash"),
    ("dnsmasq", "dnsmasq-base"),
    ("gcc", "gcc"),
    ("skopeo", "skopeo"),
    ("tinyproxy", "tinyproxy-bin"),
    ("update-ca-certificates", "ca-certificates"),
    // What cloud-init imports.
    ("/usr/lib/python3/dist-packages/configobj/__init__.py", "python3-configobj"),
    ("/usr/lib/python3/dist-packages/jinja2/__init__.py", "python3-jinja2"),
    ("/usr/lib/python3/dist-packages/jsonpatch.py", "python3-jsonpatch"),
    ("/usr/lib/python3/dist-packages/requests/__init__.py", "python3-requests"),
    ("/usr/lib/python3/dist-packages/yaml/__init__.py", "python3-yaml"),
];
/// To build the images, to run virtual servers, and to check what the agent writes.
pub const FOR_METAL: &[Need] = &[
    IP,
    ("dash", "dash"),
    ("dnsmasq", "dnsmasq-base"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("qemu-img", "qemu-utils"),
    ("/usr/share/OVMF/OVMF_CODE_4M.fd", "ovmf"),
    ("/usr/lib/ipxe/qemu/efi-virtio.rom", "ipxe-qemu"),
    ("bzip2", "bzip2"),
    ("cpio", "cpio"),
    ("curl", "curl"),
    ("depmod", "kmod"),
    ("ipmitool", "ipmitool"),
    ("mcopy", "mtools"),
    ("mke2fs", "e2fsprogs"),
    ("mkfs.vfat", "dosfstools"),
    ("mmdebstrap", "mmdebstrap"),
    ("sfdisk", "fdisk"),
    ("sgdisk", "gdisk"),
    ("xz", "xz-utils"),
    ("zstd", "zstd"),
];
pub const FOR_FULL_TESTS: &[Need] = &[
    ("systemd-run", "systemd"),
    ("dbus-daemon", "dbus-daemon"),
    ("/usr/lib/python3/dist-packages/dbus/__init__.py", "python3-dbus"),
    ("/usr/lib/python3/dist-packages/gi/__init__.py", "python3-gi"),
    ("/usr/lib/python3/dist-packages/nftables/__init__.py", "python3-nftables"),
];

pub fn ensure(needs: &[Need]) -> Outcome {
    let missing: Vec<Need> = needs.iter().copied().filter(|(program, _)| !is_installed(program)).collect();
    if missing.is_empty() { Ok(()) } else { install(&missing) }
}

pub fn install(missing: &[Need]) -> Outcome {
    if !is_installed("apt-get") {
        let list: Vec<String> =
            missing.iter().map(|(program, package)| format!("\n  {program} (on Debian, in {package})")).collect();
        return Err(format!("install these programs, and then run this again:{}", list.concat()).into());
    }
    let packages = Vec::from_iter(missing.iter().map(|(_, package)| *package).collect::<BTreeSet<_>>());
    eprintln!("installing with apt: {}", packages.join(" "));
    update();
    run(apt().args(["install", "--yes", "--no-install-recommends"]).args(packages))
}

/// One broken source must not stop what the others can supply.
pub fn update() {
    if let Err(error) = run(apt().arg("update")) {
        eprintln!("warning: {error}");
    }
}

pub fn apt() -> Command {
    let mut command = as_root(Path::new("env"));
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}
