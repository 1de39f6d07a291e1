//! The small FAT file system from which cloud-init learns who the machine is.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, Write};
use std::ops::Range;

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

use crate::device::{Device, SIGNATURE_SPAN};
use crate::failure::Result;
use crate::fields::{le16, le32, put};
use crate::partitions::Read;
use crate::{MIB, Progress};

pub const LABEL: &str = "config-2";
const FAT_LABEL: [u8; 11] = *b"config-2   ";
const BYTES: u64 = 64 * MIB;
const MOST_FILES: usize = 256;

/// At the end, so that the partition before it can grow, and clear of the last MiB, which has a GPT's backup.
pub fn place(disk_bytes: u64) -> Range<u64> {
    let end = (disk_bytes / MIB).saturating_sub(1) * MIB;
    end.saturating_sub(BYTES)..end
}

/// The file system up to its last used sector.
pub fn build(files: &BTreeMap<String, String>, sector: u64) -> Result<Vec<u8>> {
    require!(files.len() <= MOST_FILES, BadImage, "the config drive has more than {MOST_FILES} files");
    let mut seen = BTreeSet::new();
    for path in files.keys() {
        require!(is_plain(path), BadImage, "the config drive cannot hold a file at {path:?}");
        require!(seen.insert(path.to_lowercase()), BadImage, "the config drive has {path:?} twice, but for case");
    }
    format(files, sector).map_err(|error| failure!(BadImage, "cannot make the config drive: {error}"))
}

fn is_plain(path: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    path.len() <= 255
        && path.split('/').all(|name| !name.is_empty() && !name.ends_with('.') && name.bytes().all(is_allowed))
}

fn format(files: &BTreeMap<String, String>, sector: u64) -> io::Result<Vec<u8>> {
    let mut volume = Cursor::new(Vec::new());
    // That makes FAT32 of sectors of 512 bytes. Larger ones are too few for it, and get FAT16.
    let options = FormatVolumeOptions::new()
        .bytes_per_sector(sector as u16)
        .bytes_per_cluster(sector as u32)
        .total_sectors((BYTES / sector) as u32)
        .volume_id(fastrand::u32(..))
        .volume_label(FAT_LABEL);
    fatfs::format_volume(&mut volume, options)?;
    let file_system = FileSystem::new(&mut volume, FsOptions::new())?;
    for (path, text) in files {
        for (slash, _) in path.match_indices('/') {
            file_system.root_dir().create_dir(&path[..slash])?;
        }
        let mut file = file_system.root_dir().create_file(path)?;
        file.write_all(text.as_bytes())?;
        file.flush()?;
    }
    // This has the count of free clusters recorded.
    file_system.stats()?;
    file_system.unmount()?;
    let mut bytes = volume.into_inner();
    bytes.resize(bytes.len().next_multiple_of(sector as usize), 0);
    mend_directories(&mut bytes);
    Ok(bytes)
}

/// fatfs gives `.` and `..` long names, and has `..` name FAT32's root by its cluster. fsck takes both for damage.
fn mend_directories(volume: &mut [u8]) {
    // No file starts like this, since it is not UTF-8.
    const LONG_NAME_OF_DOT: &[u8] = b"\x41.\0\0\0\xff\xff";
    const DELETED: u8 = 0xe5;
    let root = volume[82..].starts_with(b"FAT32").then(|| le32(volume, 44));
    for directory in volume.chunks_mut(512).filter(|sector| sector.starts_with(LONG_NAME_OF_DOT)) {
        directory.copy_within(32..64, 0);
        directory.copy_within(96..128, 32);
        (directory[64], directory[96]) = (DELETED, DELETED);
        let parent = &mut directory[32..64];
        if root == Some(le16(parent, 20) << 16 | le16(parent, 26)) {
            put(parent, 26, &[0, 0]);
        }
    }
}

pub fn write(volume: &[u8], device: &Device, place: Range<u64>, progress: &Progress) -> Result<()> {
    device.zero(place.start..place.start + SIGNATURE_SPAN, progress)?;
    device.zero(place.end - SIGNATURE_SPAN..place.end, progress)?;
    device.write(place.start, volume)
}

/// Whether a FAT, ISO 9660, ext or XFS file system with the label starts there.
pub fn is_at(read: Read, start: u64) -> Result<bool> {
    let is_label =
        |field: &[u8]| String::from_utf8_lossy(field).trim_end_matches([' ', '\0']).eq_ignore_ascii_case(LABEL);
    let data = read(start, 36 << 10)?;
    let labels: [(usize, &[u8], Range<usize>); 5] = [
        (54, b"FAT", 43..54),
        (82, b"FAT32", 71..82),
        (32769, b"CD001", 32808..32840),
        (1080, b"\x53\xef", 1144..1160),
        (0, b"XFSB", 108..120),
    ];
    if labels.into_iter().any(|(at, magic, label)| data[at..].starts_with(magic) && is_label(&data[label])) {
        return Ok(true);
    }
    // FAT has its label a second time, in the root directory, and that is the one that blkid goes by.
    let (sector, cluster, reserved, tables) =
        (le16(&data, 11), u64::from(data[13]), le16(&data, 14), u64::from(data[16]));
    let root = if data[54..].starts_with(b"FAT") {
        reserved + tables * le16(&data, 22)
    } else if data[82..].starts_with(b"FAT32") {
        reserved + tables * le32(&data, 36) + le32(&data, 44).saturating_sub(2) * cluster
    } else {
        return Ok(false);
    };
    let entries = read(start + root * sector, 16 << 10)?;
    Ok(entries
        .chunks(32)
        .take_while(|entry| entry[0] != 0)
        .any(|entry| entry[11] & 0x1f == 8 && is_label(&entry[..11])))
}
