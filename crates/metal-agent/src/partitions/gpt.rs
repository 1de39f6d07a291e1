//! The GUID partition table. gptman is not used, since it panics and allocates freely on a header's word.

use std::ops::Range;

use super::{Read, free_slot};
use crate::MIB;
use crate::failure::Result;
use crate::fields::{le32, le64, put};

const SIGNATURE: &[u8] = b"EFI PART";
const LINUX_FILE_SYSTEM: [u8; 16] = *b"\xaf\x3d\xc6\x0f\x83\x84\x72\x47\x8e\x79\x3d\x69\xd8\x47\x7d\xe4";
const MOST_TABLE_BYTES: u64 = MIB / 2;

// Places in the header.
const HEADER_BYTES: usize = 12;
const HEADER_CRC: usize = 16;
const OWN_LBA: usize = 24;
const OTHER_LBA: usize = 32;
const FIRST_USABLE_LBA: usize = 40;
const LAST_USABLE_LBA: usize = 48;
const ENTRIES_LBA: usize = 72;
const ENTRY_COUNT: usize = 80;
const ENTRY_BYTES: usize = 84;
const ENTRIES_CRC: usize = 88;

// Places in an entry.
const FIRST_LBA: usize = 32;
const LAST_LBA: usize = 40;
const NAME: usize = 56;

pub struct Gpt {
    header: Vec<u8>,
    entries: Vec<u8>,
    sector: u64,
}

impl Gpt {
    pub fn is_header(bytes: &[u8]) -> bool {
        bytes.starts_with(SIGNATURE)
    }

    pub fn read(read: Read, lba: u64, sector: u64) -> Result<Self> {
        let mut header = read(lba * sector, sector)?;
        let length = le32(&header, HEADER_BYTES);
        require!(Self::is_header(&header) && (92..=sector).contains(&length), BadImage, "the GPT has no header");
        header.truncate(length as usize);
        require!(le32(&header, HEADER_CRC) == u64::from(crc(&header)), BadImage, "the GPT's header is damaged");
        let (count, each) = (le32(&header, ENTRY_COUNT), le32(&header, ENTRY_BYTES));
        let is_sane = each >= 128 && (1..=MOST_TABLE_BYTES).contains(&(count * each));
        require!(is_sane, BadImage, "the GPT claims {count} entries of {each} bytes");
        let entries = read(le64(&header, ENTRIES_LBA).saturating_mul(sector), count * each)?;
        let is_whole = le32(&header, ENTRIES_CRC) == u64::from(crc32fast::hash(&entries));
        require!(is_whole, BadImage, "the GPT's entries are damaged, or not near its header");
        Ok(Self { header, entries, sector })
    }

    /// Checks that the entries lie between the header and the partitions, within the bytes that [`Self::write`] gets.
    pub fn check_layout(&self, head_bytes: u64) -> Result<()> {
        let (start, first_usable) = (self.offset(ENTRIES_LBA), self.offset(FIRST_USABLE_LBA));
        let end = start.saturating_add(self.entries.len() as u64);
        let is_placed = start >= 2 * self.sector && end <= first_usable && first_usable < u64::MAX && end <= head_bytes;
        require!(is_placed, BadImage, "the GPT's entries are not between its header and its partitions");
        let mut partitions = self.partitions();
        partitions.sort_by_key(|range| range.start);
        let mut free = first_usable;
        for range in partitions {
            require!(range.start >= free && !range.is_empty(), BadImage, "the GPT's partitions overlap");
            free = range.end;
        }
        Ok(())
    }

    fn offset(&self, field: usize) -> u64 {
        le64(&self.header, field).saturating_mul(self.sector)
    }

    pub fn backup_offset(&self) -> u64 {
        self.offset(OTHER_LBA)
    }

    fn slots(&self) -> std::slice::Chunks<'_, u8> {
        self.entries.chunks(le32(&self.header, ENTRY_BYTES) as usize)
    }

    pub fn partitions(&self) -> Vec<Range<u64>> {
        let bytes = |lba: u64| lba.saturating_mul(self.sector);
        let range = |entry| bytes(le64(entry, FIRST_LBA))..bytes(le64(entry, LAST_LBA).saturating_add(1));
        self.slots().filter(|entry| is_used(entry)).map(range).collect()
    }

    pub fn has_partition_named(&self, name: &str) -> bool {
        self.slots().any(|entry| is_used(entry) && entry[NAME..].starts_with(&utf16(name)))
    }

    pub fn add(&mut self, range: Range<u64>, name: &str, mut guid: [u8; 16]) -> Result<()> {
        let slot = free_slot(&self.slots().map(is_used).collect::<Vec<_>>())
            .ok_or_else(|| failure!(BadImage, "the image's GPT is full, and so has no room for the config drive"))?;
        // Version 4, with the first three fields in little-endian order.
        (guid[7], guid[8]) = (guid[7] & 0x0f | 0x40, guid[8] & 0x3f | 0x80);
        let mut entry = vec![0; le32(&self.header, ENTRY_BYTES) as usize];
        put(&mut entry, 0, &[LINUX_FILE_SYSTEM, guid].concat());
        put(&mut entry, FIRST_LBA, &(range.start / self.sector).to_le_bytes());
        put(&mut entry, LAST_LBA, &(range.end / self.sector - 1).to_le_bytes());
        put(&mut entry, NAME, &utf16(name));
        put(&mut self.entries, slot * entry.len(), &entry);
        Ok(())
    }

    /// Puts the table into the disk's first bytes, and returns its backup, which is to be the disk's last sectors.
    pub fn write(&self, head: &mut [u8], disk_bytes: u64) -> Vec<u8> {
        let last = disk_bytes / self.sector - 1;
        let backup_entries = last - (self.entries.len() as u64).div_ceil(self.sector);
        let header = |own: u64, other: u64, entries: u64| {
            let mut header = self.header.clone();
            let lbas =
                [(OWN_LBA, own), (OTHER_LBA, other), (ENTRIES_LBA, entries), (LAST_USABLE_LBA, backup_entries - 1)];
            for (field, lba) in lbas {
                put(&mut header, field, &lba.to_le_bytes());
            }
            put(&mut header, ENTRIES_CRC, &crc32fast::hash(&self.entries).to_le_bytes());
            let sum = crc(&header);
            put(&mut header, HEADER_CRC, &sum.to_le_bytes());
            header.resize(self.sector as usize, 0);
            header
        };
        put(head, self.sector as usize, &header(1, last, le64(&self.header, ENTRIES_LBA)));
        put(head, self.offset(ENTRIES_LBA) as usize, &self.entries);

        let mut backup = self.entries.clone();
        backup.resize(backup.len().next_multiple_of(self.sector as usize), 0);
        [backup, header(last, 1, backup_entries)].concat()
    }
}

fn is_used(entry: &[u8]) -> bool {
    entry[..16] != [0; 16]
}

/// With its terminator.
fn utf16(name: &str) -> Vec<u8> {
    name.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

fn crc(header: &[u8]) -> u32 {
    crc32fast::hash(&[&header[..HEADER_CRC], &[0; 4], &header[HEADER_CRC + 4..]].concat())
}
