//! Which of the kernel's modules go into an initramfs. A rule is a directory or a module, as a path below `kernel`.

use std::path::Path;

use anyhow::Result;
use walkdir::WalkDir;

/// Disks inside the machine. Fibre Channel, iSCSI and USB are left out, so that the agent can never wipe a shared
/// volume or somebody's stick.
pub const STORAGE: &[&str] = &[
    "drivers/ata/ahci",
    "drivers/ata/ata_generic",
    "drivers/ata/ata_piix",
    "drivers/block/virtio_blk",
    "drivers/block/xen-blkfront",
    "drivers/message/fusion/mptsas",
    "drivers/message/fusion/mptspi",
    "drivers/mmc/core/mmc_block",
    "drivers/mmc/host/sdhci-acpi",
    "drivers/mmc/host/sdhci-pci",
    "drivers/nvme/host/nvme",
    "drivers/pci/controller",
    "drivers/scsi/3w-9xxx",
    "drivers/scsi/3w-sas",
    "drivers/scsi/aacraid",
    "drivers/scsi/arcmsr",
    "drivers/scsi/hpsa",
    "drivers/scsi/hv_storvsc",
    "drivers/scsi/isci",
    "drivers/scsi/megaraid/megaraid_sas",
    "drivers/scsi/mpi3mr",
    "drivers/scsi/mpt3sas",
    "drivers/scsi/mvsas",
    "drivers/scsi/pm8001",
    "drivers/scsi/sd_mod",
    "drivers/scsi/smartpqi",
    "drivers/scsi/virtio_scsi",
    "drivers/scsi/vmw_pvscsi",
    "drivers/virtio/virtio_mmio",
    "drivers/virtio/virtio_pci",
];

pub const NETWORK: &[&str] = &[
    "drivers/net/ethernet",
    "drivers/net/hyperv",
    "drivers/net/phy",
    "drivers/net/virtio_net",
    "drivers/net/vmxnet3",
    "drivers/net/xen-netfront",
];

/// So that TLS does not wait for entropy in a virtual machine.
pub const ENTROPY: &[&str] = &["drivers/char/hw_random/virtio-rng"];

/// Beneath the rules above, but for laptops' cards, switches and offloads, and with much that they depend on.
const UNWANTED: &[&str] = &[
    "drivers/net/ethernet/3com",
    "drivers/net/ethernet/8390",
    "drivers/net/ethernet/amd/nmclan_cs",
    "drivers/net/ethernet/broadcom/b44",
    "drivers/net/ethernet/broadcom/cnic",
    "drivers/net/ethernet/chelsio/inline_crypto",
    "drivers/net/ethernet/fujitsu",
    "drivers/net/ethernet/mellanox/mlxsw",
    "drivers/net/ethernet/smsc",
    "drivers/net/ethernet/xircom",
];

/// The names of the modules that `rules` choose in `dir`, which is a `lib/modules/VERSION`.
pub fn choose(dir: &Path, rules: &[&[&str]]) -> Result<Vec<String>> {
    let (top, mut names) = (dir.join("kernel"), Vec::new());
    for entry in WalkDir::new(&top).sort_by_file_name() {
        let entry = entry?;
        let path = entry.path().strip_prefix(&top)?.to_string_lossy();
        let Some(module) = [".ko", ".ko.xz", ".ko.zst"].iter().find_map(|end| path.strip_suffix(end)) else { continue };
        let is_in = |rules: &[&str]| rules.iter().any(|rule| Path::new(module).starts_with(rule));
        if rules.iter().any(|rules| is_in(rules)) && !is_in(UNWANTED) {
            names.extend(module.rsplit('/').next().map(str::to_owned));
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host;

    #[test]
    fn wired_cards_and_local_disks_are_chosen() {
        let dir = tempfile::tempdir().unwrap();
        let files = [
            "drivers/gpu/drm/ast/ast.ko",
            "drivers/net/ethernet/intel/ice/ice.ko.xz",
            "drivers/net/ethernet/intel/README",
            "drivers/net/ethernet/xircom/xirc2ps_cs.ko",
            "drivers/net/wireless/intel/iwlwifi/iwlwifi.ko",
            "drivers/nvme/host/nvme-tcp.ko",
            "drivers/nvme/host/nvme.ko",
            "drivers/scsi/lpfc/lpfc.ko",
            "drivers/scsi/mpt3sas/mpt3sas.ko",
            "drivers/usb/storage/uas.ko",
            "sound/core/snd.ko",
        ];
        for file in files {
            host::write(&dir.path().join("kernel").join(file), 0o644, "").unwrap();
        }
        assert_eq!(choose(dir.path(), &[NETWORK, STORAGE]).unwrap(), ["ice", "nvme", "mpt3sas"]);
        assert_eq!(choose(dir.path(), &[STORAGE]).unwrap(), ["nvme", "mpt3sas"]);
    }
}
