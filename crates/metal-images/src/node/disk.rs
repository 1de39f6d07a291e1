//! Lays a root directory and GRUB out as a disk that boots by BIOS and by UEFI, in a plain file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::host::{command, run};

const MIB: u64 = 1 << 20;
const SECTOR: u64 = 512;
const BLOCK: u64 = 4096;

/// Where the partitions start. Root is the last, so that it can grow.
const BIOS_AT: u64 = MIB;
const EFI_AT: u64 = 2 * MIB;
const ROOT_AT: u64 = 36 * MIB;
/// It keeps this size when root has grown.
const JOURNAL_MIB: u64 = 32;
/// Enough to boot until root has grown.
const SPARE: u64 = 48 * MIB;

/// The code in the first sector, before the disk's signature and partition table.
const BOOT_CODE_BYTES: usize = 440;
/// Where GRUB's first sector holds the sector of its core, and the core's first sector that of its rest.
const CORE_POINTER: usize = 0x5c;
const REST_POINTER: usize = 0x1f4;
/// A jump over the workaround for BIOSes that name the wrong drive, which only floppies need.
const DRIVE_CHECK: usize = 0x66;
const NO_OPERATION: u8 = 0x90;

/// `grub` has `boot.img`, `core.img` and `BOOTX64.EFI`. Returns the disk's size.
pub fn write(disk: &Path, root: &Path, root_uuid: &str, grub: &Path) -> Result<u64> {
    let root_bytes = room_for(root)?;
    // The last mebibyte is for the second copy of the partition table.
    let disk_bytes = ROOT_AT + root_bytes + MIB;
    let file = File::create(disk)?;
    file.set_len(disk_bytes)?;

    let mut sgdisk = command("sgdisk")?;
    let partitions = [
        ("bios", "ef02", BIOS_AT, EFI_AT),
        ("efi", "ef00", EFI_AT, ROOT_AT),
        ("root", "8304", ROOT_AT, ROOT_AT + root_bytes),
    ];
    for (number, (name, kind, start, end)) in (1..).zip(partitions) {
        sgdisk.arg(format!("--new={number}:{}:{}", start / SECTOR, end / SECTOR - 1));
        sgdisk.args([format!("--typecode={number}:{kind}"), format!("--change-name={number}:{name}")]);
    }
    run(sgdisk.arg(disk))?;

    let (boot, core) = bios_loader(fs::read(grub.join("boot.img"))?, fs::read(grub.join("core.img"))?)?;
    file.write_all_at(&boot, 0)?;
    file.write_all_at(&core, BIOS_AT)?;
    file.write_all_at(&efi_partition(grub)?, EFI_AT)?;

    // The sizes of blocks and inodes, and the ratio of the two, are those for the large disk that this becomes.
    let mut mkfs = command("mkfs.ext4")?;
    mkfs.args(["-q", "-F", "-L", "root", "-U", root_uuid, "-b", "4096", "-I", "256", "-i", "16384", "-m", "1"]);
    mkfs.args(["-J", &format!("size={JOURNAL_MIB}"), "-E", &format!("offset={ROOT_AT},nodiscard"), "-d"]);
    run(mkfs.arg(root).arg(disk).arg((root_bytes / BLOCK).to_string()))?;
    Ok(disk_bytes)
}

fn room_for(root: &Path) -> Result<u64> {
    let (mut bytes, mut files) = (0, 0);
    for entry in WalkDir::new(root) {
        bytes += entry?.metadata()?.len().next_multiple_of(BLOCK);
        files += 1;
    }
    // A thirty-second is for the file system's own tables. There is an inode for every four blocks.
    let needed = (bytes + bytes / 32).max(files * 4 * BLOCK);
    Ok((needed + JOURNAL_MIB * MIB + SPARE).next_multiple_of(MIB))
}

/// What `grub-install` would do, which works only on a block device.
fn bios_loader(mut boot: Vec<u8>, mut core: Vec<u8>) -> Result<(Vec<u8>, Vec<u8>)> {
    let fits = (SECTOR..=EFI_AT - BIOS_AT).contains(&(core.len() as u64));
    ensure!(boot.len() as u64 == SECTOR && fits, "GRUB's images for BIOS have unexpected sizes");
    boot.truncate(BOOT_CODE_BYTES);
    boot[CORE_POINTER..][..8].copy_from_slice(&(BIOS_AT / SECTOR).to_le_bytes());
    boot[DRIVE_CHECK..][..2].fill(NO_OPERATION);
    core[REST_POINTER..][..8].copy_from_slice(&(BIOS_AT / SECTOR + 1).to_le_bytes());
    Ok((boot, core))
}

/// GRUB is at the path that firmware tries when it has no boot entry for the disk.
fn efi_partition(grub: &Path) -> Result<Vec<u8>> {
    let run_here = |program, arguments: &[&str]| run(command(program)?.args(arguments).current_dir(grub));
    let kibibytes = ((ROOT_AT - EFI_AT) >> 10).to_string();
    run_here("mkfs.vfat", &["-C", "-F", "32", "-s", "1", "-n", "EFI", "efi.fat", &kibibytes])?;
    run_here("mmd", &["-i", "efi.fat", "::EFI", "::EFI/BOOT"])?;
    run_here("mcopy", &["-i", "efi.fat", "BOOTX64.EFI", "::EFI/BOOT/"])?;
    Ok(fs::read(grub.join("efi.fat"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grub_is_pointed_at_its_partition_and_spares_the_partition_table() {
        let (boot, core) = bios_loader(vec![1; 512], vec![1; 4096]).unwrap();
        assert_eq!((boot.len(), &boot[0x5b..0x65]), (440, &[1, 0, 8, 0, 0, 0, 0, 0, 0, 1][..]));
        assert_eq!(core[0x1f3..0x1fd], [1, 1, 8, 0, 0, 0, 0, 0, 0, 1]);
        assert!(bios_loader(vec![1; 512], vec![1; (1 << 20) + 1]).is_err());
    }

    #[test]
    fn many_empty_files_get_enough_inodes() {
        let dir = tempfile::tempdir().unwrap();
        let empty = room_for(dir.path()).unwrap();
        for number in 0..256 {
            File::create(dir.path().join(number.to_string())).unwrap();
        }
        assert_eq!(room_for(dir.path()).unwrap() - empty, 256 * 16384);
    }
}
