//! Reads qcow2 with nowhere to put the file: first its tables, then all of it once, from start to end.

mod copy;
mod header;
#[cfg(test)]
mod tests;

use std::ops::Range;

use ring::digest::{SHA256, digest};

use crate::MIB;
use crate::failure::Result;
use crate::fields::{at, be64};
use header::Compression;
pub use header::{Header, MAGIC};

const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZEROS: u64 = 1;
const LONGEST_RUN: u64 = 2 * MIB;
/// These two keep the map under 64 MiB. They allow for 128 GiB of compressed clusters of the usual size.
const MOST_PIECES: usize = 1 << 21;
const MOST_TABLES: usize = 1 << 16;

/// Where the disk in an image goes.
pub trait Sink {
    fn write(&mut self, offset: u64, data: &[u8]) -> Result<()>;
    fn zero(&mut self, range: Range<u64>) -> Result<()>;
}

/// Takes a place in the file and its bytes, which are fewer if the file ends there.
pub type Visit<'a> = &'a mut dyn FnMut(&Range<u64>, &[u8]) -> Result<()>;
/// Visits each of some places, which are in order and apart.
pub type ReadPlaces<'a> = &'a mut dyn FnMut(&[Range<u64>], Visit) -> Result<()>;

/// A stretch of the file that matters.
struct Piece {
    offset: u64,
    length: u32,
    kind: Kind,
    /// An offset in the disk, or for a table the index of its digest.
    target: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Table,
    Plain,
    Compressed,
}

pub struct Map {
    disk_bytes: u64,
    cluster_bytes: u64,
    compression: Compression,
    /// In the order of the file.
    pieces: Vec<Piece>,
    /// The image's checksum is taken of the later pass. These tie the tables that were used to it.
    digests: Vec<[u8; 32]>,
}

impl Map {
    pub fn read(header: &Header, read: ReadPlaces) -> Result<Self> {
        let Header { disk_bytes, compression, .. } = *header;
        let cluster_bytes = header.cluster_bytes();
        let mut map = Self { disk_bytes, cluster_bytes, compression, pieces: Vec::new(), digests: Vec::new() };
        map.remember(&(0..header.bytes.len() as u64), &header.bytes)?;

        // The offset of each L2 table in the file, and that in the disk of what it maps.
        let mut tables = Vec::new();
        read(std::slice::from_ref(&header.l1), &mut |place, l1| {
            map.remember(place, l1)?;
            let offsets = l1.chunks(8).map(|entry| be64(entry, 0) & OFFSET_MASK);
            let targets = (0..).map(|index| index * cluster_bytes / 8 * cluster_bytes);
            tables.extend(offsets.zip(targets).filter(|&(offset, _)| offset != 0).take(MOST_TABLES + 1));
            Ok(())
        })?;
        require!(tables.len() <= MOST_TABLES, BadImage, "the qcow2 image has more than {MOST_TABLES} tables");
        tables.sort_unstable();
        let are_apart = tables.windows(2).all(|pair| pair[0].0 != pair[1].0);
        let are_aligned = tables.iter().all(|(offset, _)| offset.is_multiple_of(cluster_bytes));
        require!(are_apart && are_aligned, BadImage, "the qcow2 image's L1 table is damaged");

        let places: Vec<_> = tables.iter().map(|&(offset, _)| offset..offset + cluster_bytes).collect();
        let mut targets = tables.iter().map(|&(_, target)| target);
        read(&places, &mut |place, l2| {
            map.remember(place, l2)?;
            let clusters = (targets.next().unwrap_or(disk_bytes)..disk_bytes).step_by(cluster_bytes as usize);
            l2.chunks(8).zip(clusters).try_for_each(|(entry, target)| map.add(be64(entry, 0), target))
        })?;
        map.pieces.sort_unstable_by_key(|piece| piece.offset);
        Ok(map)
    }

    fn remember(&mut self, place: &Range<u64>, table: &[u8]) -> Result<()> {
        require!(table.len() as u64 == place.end - place.start, BadImage, "the qcow2 image is cut short");
        let target = self.digests.len() as u64;
        self.digests.push(fingerprint(table));
        self.push(Piece { offset: place.start, length: table.len() as u32, kind: Kind::Table, target })
    }

    fn add(&mut self, entry: u64, target: u64) -> Result<()> {
        if entry & COMPRESSED != 0 {
            // The larger the clusters, the more of the entry's bits count sectors.
            let offset_bits = 70 - self.cluster_bytes.ilog2();
            let (offset, more_sectors) = (entry % (1 << offset_bits), (entry % COMPRESSED) >> offset_bits);
            let length = ((more_sectors + 1) * 512 - offset % 512) as u32;
            return self.push(Piece { offset, length, kind: Kind::Compressed, target });
        }
        let offset = entry & OFFSET_MASK;
        if offset == 0 || entry & READS_AS_ZEROS != 0 {
            return Ok(());
        }
        require!(offset.is_multiple_of(self.cluster_bytes), BadImage, "an L2 table of the qcow2 image is damaged");
        let length = self.cluster_length(target);
        if let Some(last) = self.pieces.last_mut()
            && let run = u64::from(last.length)
            && (last.kind, last.offset + run, last.target + run) == (Kind::Plain, offset, target)
            && run + length <= LONGEST_RUN
        {
            last.length += length as u32;
            return Ok(());
        }
        self.push(Piece { offset, length: length as u32, kind: Kind::Plain, target })
    }

    fn push(&mut self, piece: Piece) -> Result<()> {
        require!(self.pieces.len() < MOST_PIECES, BadImage, "the qcow2 image has more than {MOST_PIECES} extents");
        self.pieces.push(piece);
        Ok(())
    }

    /// The disk may end within its last cluster.
    fn cluster_length(&self, target: u64) -> u64 {
        self.cluster_bytes.min(self.disk_bytes - target)
    }

    /// Zeroes all that [`Self::copy`] does not write.
    pub fn zero_the_rest(mut self, sink: &mut dyn Sink) -> Result<()> {
        self.pieces.retain(|piece| piece.kind != Kind::Table);
        self.pieces.sort_unstable_by_key(|piece| piece.target);
        let written = self.pieces.iter().map(|piece| match piece.kind {
            Kind::Compressed => (piece.target, self.cluster_length(piece.target)),
            _ => (piece.target, piece.length.into()),
        });
        let mut position = 0;
        for (start, length) in written.chain([(self.disk_bytes, 0)]) {
            if position < start {
                sink.zero(position..start)?;
            }
            position = start + length;
        }
        Ok(())
    }
}

fn fingerprint(table: &[u8]) -> [u8; 32] {
    at(digest(&SHA256, table).as_ref(), 0)
}
