//! Partition tables: read from bytes that nobody vouches for, and extended with all else left as it is.

mod gpt;
mod mbr;

use std::ops::Range;

use slipway_metal_protocol::Fault;

use crate::device::Device;
use crate::failure::Result;
pub use gpt::Gpt;
pub use mbr::Mbr;

/// Gives so many bytes from an offset, with zeros past the end.
pub type Read<'a> = &'a dyn Fn(u64, u64) -> Result<Vec<u8>>;

/// What every table on the disk lists, even a backup or one for another sector size.
pub fn any_on(device: &Device) -> Result<Vec<Range<u64>>> {
    let read: Read = &|offset, bytes| device.read(offset, bytes);
    let mut partitions = match Mbr::parse(&read(0, 512)?, device.sector) {
        Some(mbr) => [mbr.primaries(), mbr.logicals(read)?].concat(),
        None => Vec::new(),
    };
    for sector in [512, 4096] {
        for lba in [1, (device.bytes / sector).saturating_sub(1)] {
            match Gpt::read(read, lba, sector) {
                Ok(gpt) => partitions.extend(gpt.partitions()),
                Err(failure) if failure.fault == Fault::BadImage => {}
                Err(failure) => return Err(failure),
            }
        }
    }
    Ok(partitions)
}

/// A reader of `bytes` alone.
pub fn in_memory(bytes: &[u8]) -> impl Fn(u64, u64) -> Result<Vec<u8>> {
    |offset, length| {
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let mut part = rest[..rest.len().min(length as usize)].to_vec();
        part.resize(length as usize, 0);
        Ok(part)
    }
}

/// The slot after the last that is used, or else any that is free.
fn free_slot(used: &[bool]) -> Option<usize> {
    let next = used.iter().rposition(|&is_used| is_used).map_or(0, |last| last + 1);
    if next < used.len() { Some(next) } else { used.iter().position(|&is_used| !is_used) }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::fields::put;

    /// The header's length, its other fields, or the first entries.
    fn place() -> impl Strategy<Value = usize> {
        prop_oneof![Just(524), (3..11usize).prop_map(|word| 512 + word * 8), 1024..1300usize]
    }

    fn number() -> impl Strategy<Value = u64> {
        prop_oneof![0..40u64, Just(128), any::<u32>().prop_map(u64::from), any::<u64>(), Just(u64::MAX)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn any_gpt_with_right_checksums_is_refused_or_extended(
            changes in vec((place(), number()), 0..4),
        ) {
            let mut disk = vec![0; 32 << 10];
            put(&mut disk, 512, b"EFI PART\0\0\x01\0\x5c");
            for (offset, value) in [(536, 1), (552, 34), (584, 2), (592, 128 << 32 | 128)].into_iter().chain(changes) {
                put(&mut disk, offset, &u64::to_le_bytes(value));
            }
            let entries = crc32fast::hash(&disk[1024..][..128 * 128]);
            put(&mut disk, 600, &entries.to_le_bytes());
            put(&mut disk, 528, &[0; 4]);
            let header = crc32fast::hash(&disk[512..604]);
            put(&mut disk, 528, &header.to_le_bytes());

            let gpt = Gpt::read(&in_memory(&disk), 1, 512);
            if let Ok(mut gpt) = gpt && gpt.check_layout(disk.len() as u64).is_ok() {
                let before = gpt.partitions().len();
                gpt.add(1 << 20..2 << 20, "new", [1; 16]).unwrap();
                gpt.write(&mut disk, 1 << 30);
                prop_assert_eq!(Gpt::read(&in_memory(&disk), 1, 512).unwrap().partitions().len(), before + 1);
            }
        }

        #[test]
        fn any_chain_of_logical_partitions_ends(links in vec((0..8u32, 0..8u32, any::<u32>()), 8)) {
            let mut disk = vec![0; 8 * 512];
            for (sector, (next, start, size)) in disk.chunks_mut(512).zip(links) {
                for (entry, kind, start) in [(446, 0x83, start), (462, 5, next)] {
                    sector[entry + 4] = kind;
                    put(sector, entry + 8, &[start.to_le_bytes(), (size | 1).to_le_bytes()].concat());
                }
                put(sector, 510, &[0x55, 0xaa]);
            }
            let logicals = Mbr::parse(&disk, 512).unwrap().logicals(&in_memory(&disk)).unwrap();
            prop_assert!((1..=256).contains(&logicals.len()));
        }
    }
}
