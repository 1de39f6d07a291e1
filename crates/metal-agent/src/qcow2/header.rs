//! The header of a qcow2 file, and what in it rules the file out.

use std::ops::Range;

use crate::failure::Result;
use crate::fields::{be32, be64};

pub const MAGIC: &[u8] = b"QFI\xfb";
/// Enough for every field that is read.
const BYTES: usize = 112;
/// 512 TiB at the usual cluster size.
const MOST_L1_ENTRIES: u64 = 1 << 20;

// Features that a reader must know. A dirty file has wrong reference counts, which only matter to writers.
const DIRTY: u64 = 1;
const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

#[derive(Clone, Copy)]
pub enum Compression {
    Deflate,
    Zstd,
}

pub struct Header {
    pub disk_bytes: u64,
    pub(super) cluster_bits: u64,
    /// Where the entries that map the disk are.
    pub(super) l1: Range<u64>,
    pub(super) compression: Compression,
    pub(super) bytes: Vec<u8>,
}

impl Header {
    pub fn parse(start: &[u8]) -> Result<Self> {
        require!(start.len() >= BYTES && start.starts_with(MAGIC), BadImage, "the qcow2 header is cut short");
        let version = be32(start, 4);
        require!(matches!(version, 2 | 3), BadImage, "the image is qcow version {version}, not 2 or 3");
        let features = if version == 3 { be64(start, 72) } else { 0 };
        let unreadable = [
            (be64(start, 8) != 0, "needs a backing file"),
            (be32(start, 32) != 0, "is encrypted"),
            (features & CORRUPT != 0, "is marked as corrupt"),
            (features & EXTERNAL_DATA != 0, "needs an external data file"),
            (features & EXTENDED_L2 != 0, "has extended L2 entries"),
            (features & !(DIRTY | COMPRESSION_TYPE) != 0, "has an unknown feature"),
        ];
        for (holds, what) in unreadable {
            require!(!holds, BadImage, "the qcow2 image {what}; `qemu-img convert` makes one that can be read");
        }
        let compression = match if features & COMPRESSION_TYPE != 0 && be32(start, 100) > 104 { start[104] } else { 0 }
        {
            0 => Compression::Deflate,
            1 => Compression::Zstd,
            other => return Err(failure!(BadImage, "the qcow2 image has the unknown compression type {other}")),
        };
        let (cluster_bits, disk_bytes, l1_offset) = (be32(start, 20), be64(start, 24), be64(start, 40));
        require!(
            (9..=21).contains(&cluster_bits),
            BadImage,
            "the qcow2 image claims clusters of 2^{cluster_bits} bytes"
        );
        let entries = disk_bytes.div_ceil(1 << (2 * cluster_bits - 3));
        let is_sized = (1..=MOST_L1_ENTRIES.min(be32(start, 36))).contains(&entries);
        require!(is_sized, BadImage, "the qcow2 image's L1 table does not fit its size of {disk_bytes} bytes");
        let is_placed = (1..1 << 56).contains(&l1_offset) && l1_offset.is_multiple_of(1 << cluster_bits);
        require!(is_placed, BadImage, "the qcow2 image's L1 table is misplaced");
        let l1 = l1_offset..l1_offset + entries * 8;
        Ok(Self { disk_bytes, cluster_bits, l1, compression, bytes: start[..BYTES].to_vec() })
    }

    pub fn cluster_bytes(&self) -> u64 {
        1 << self.cluster_bits
    }
}
