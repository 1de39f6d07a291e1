//! The image's packages and settings.

use std::path::Path;

use anyhow::Result;
use slipway_programs::PAUSE_IMAGE;

use crate::host;

macro_rules! files {
    ($($name:literal => $path:literal,)*) => { &[$(($path, include_str!(concat!("files/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "cloud-init-local.conf" => "etc/systemd/system/cloud-init-local.service.d/slipway.conf",
    "cloud.cfg" => "etc/cloud/cloud.cfg",
    "containerd.toml" => "etc/containerd/config.toml",
    "dpkg.cfg" => "etc/dpkg/dpkg.cfg.d/slipway",
    "flannel.link" => "etc/systemd/network/50-flannel.link",
    "fstab" => "etc/fstab",
    "grub-early.cfg" => "slipway-build/grub-early.cfg",
    "grub.cfg" => "boot/grub/grub.cfg",
    "hosts" => "etc/hosts",
    "initramfs-hook.sh" => "etc/initramfs-tools/hooks/storage-drivers",
    "initramfs.conf" => "etc/initramfs-tools/conf.d/slipway",
    "modules.conf" => "etc/modules-load.d/kubernetes.conf",
    "netplan.sh" => "usr/local/lib/slipway/netplan",
    "repart.conf" => "etc/repart.d/root.conf",
    "resolved.conf" => "etc/systemd/resolved.conf.d/slipway.conf",
    "restore-images.service" => "etc/systemd/system/slipway-restore-images.service",
    "restore-images.sh" => "usr/local/sbin/slipway-restore-images",
    "restore-images.timer" => "etc/systemd/system/slipway-restore-images.timer",
    "sshd.conf" => "etc/ssh/sshd_config.d/10-slipway.conf",
    "sysctl.conf" => "etc/sysctl.d/60-kubernetes.conf",
};

pub fn write(dir: &Path, root_uuid: &str) -> Result<()> {
    FILES.iter().try_for_each(|(path, text)| {
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        host::write(&dir.join(path), mode, text.replace("@ROOT_UUID@", root_uuid).replace("@PAUSE_IMAGE@", PAUSE_IMAGE))
    })
}

/// Beside the essential ones.
pub fn packages<'a>() -> impl Iterator<Item = &'a str> {
    include_str!("packages.txt").lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}
