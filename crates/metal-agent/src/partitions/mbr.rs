//! The master boot record.

use std::ops::Range;

use super::{Read, free_slot};
use crate::failure::Result;
use crate::fields::{at, le32, put};

const ENTRIES: [usize; 4] = [446, 462, 478, 494];
const PROTECTIVE: u8 = 0xee;
const EXTENDED: [u8; 3] = [0x05, 0x0f, 0x85];
const LINUX: u8 = 0x83;
/// A cylinder, head and sector that say "see the LBA".
const BEYOND_CHS: [u8; 3] = [0xfe, 0xff, 0xff];
/// As many as Linux shows. A chain may be a loop.
const MOST_LOGICALS: usize = 256;

pub struct Mbr {
    bytes: [u8; 512],
    sector: u64,
}

struct Entry {
    offset: usize,
    kind: u8,
    start: u64,
    sectors: u64,
}

impl Mbr {
    /// `None` unless it lists a partition. The first sector of a bare FAT file system has the same signature.
    pub fn parse(bytes: &[u8], sector: u64) -> Option<Self> {
        let mbr = Self { bytes: at(bytes.get(..512)?, 0), sector };
        let are_flags_valid = ENTRIES.iter().all(|&entry| bytes[entry] & 0x7f == 0);
        (bytes[510..512] == [0x55, 0xaa] && are_flags_valid && mbr.entries().next().is_some()).then_some(mbr)
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        let entry = |offset| Entry {
            offset,
            kind: self.bytes[offset + 4],
            start: le32(&self.bytes, offset + 8),
            sectors: le32(&self.bytes, offset + 12),
        };
        ENTRIES.into_iter().map(entry).filter(|entry| entry.sectors != 0)
    }

    fn range(&self, base: u64, entry: &Entry) -> Range<u64> {
        (base + entry.start) * self.sector..(base + entry.start + entry.sectors) * self.sector
    }

    fn extended(&self) -> Option<u64> {
        self.entries().find(|entry| EXTENDED.contains(&entry.kind)).map(|entry| entry.start)
    }

    pub fn announces_gpt(&self) -> bool {
        self.entries().any(|entry| entry.kind == PROTECTIVE)
    }

    /// The first byte that it cannot address.
    pub fn reach(&self) -> u64 {
        self.sector << 32
    }

    pub fn primaries(&self) -> Vec<Range<u64>> {
        self.entries().filter(|entry| entry.kind != PROTECTIVE).map(|entry| self.range(0, &entry)).collect()
    }

    pub fn logicals(&self, read: Read) -> Result<Vec<Range<u64>>> {
        let Some(first) = self.extended() else { return Ok(Vec::new()) };
        let (mut logicals, mut lba) = (Vec::new(), first);
        for _ in 0..MOST_LOGICALS {
            let Some(link) = Self::parse(&read(lba * self.sector, 512)?, self.sector) else { break };
            logicals.extend(link.entries().find(|it| !EXTENDED.contains(&it.kind)).map(|it| self.range(lba, &it)));
            let Some(next) = link.extended() else { break };
            lba = first + next;
        }
        Ok(logicals)
    }

    /// The range must be within [`Self::reach`].
    pub fn add(&mut self, range: Range<u64>) -> Result<()> {
        let used = ENTRIES.map(|offset| self.entries().any(|entry| entry.offset == offset));
        let slot = free_slot(&used).ok_or_else(|| {
            failure!(BadImage, "the image's MBR has four primary partitions, and so no room for the config drive")
        })?;
        let [start, sectors] =
            [range.start, range.end - range.start].map(|it| ((it / self.sector) as u32).to_le_bytes());
        put(&mut self.bytes, ENTRIES[slot], &[&[0][..], &BEYOND_CHS, &[LINUX], &BEYOND_CHS, &start, &sectors].concat());
        Ok(())
    }

    /// Stretches a protective partition over the disk. That of a hybrid MBR has neighbours, and stays as it is.
    pub fn protect(&mut self, disk_bytes: u64) {
        let entries: Vec<_> = self.entries().collect();
        if let [only] = &entries[..] {
            let sectors = u32::try_from(disk_bytes / self.sector - 1).unwrap_or(u32::MAX);
            put(
                &mut self.bytes,
                only.offset + 5,
                &[&[0xff; 3][..], &1u32.to_le_bytes(), &sectors.to_le_bytes()].concat(),
            );
        }
    }

    pub fn write(&self, head: &mut [u8]) {
        put(head, 0, &self.bytes);
    }
}
