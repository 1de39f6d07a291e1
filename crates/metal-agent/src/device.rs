//! A disk that is open for this job alone, read and written past the page cache.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::ops::{Deref, DerefMut, Range};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use block_devs::BlckExt;
use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate};
use rustix::io::Errno;

use crate::failure::Result;
use crate::{Failure, MIB, Progress};

/// Every signature of a file system, RAID set or encrypted volume lies this close to an end of its device.
pub const SIGNATURE_SPAN: u64 = 5 * MIB;
/// How much is zeroed at a time: half a second's work for a spinning disk.
pub const ZEROING_STEP: u64 = 64 * MIB;
const PAGE: usize = 4096;

/// Zeros at first, and aligned as direct I/O demands.
pub struct Buffer {
    memory: Vec<u8>,
    aligned: Range<usize>,
}

impl Buffer {
    pub fn new(bytes: usize) -> Self {
        let memory = vec![0; bytes + PAGE];
        let start = memory.as_ptr().addr().wrapping_neg() % PAGE;
        Self { memory, aligned: start..start + bytes }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.aligned.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.aligned.clone()]
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(PAGE).all(|page| page == &[0; PAGE][..page.len()])
}

pub fn steps(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(step as usize).map(move |start| start..range.end.min(start + step))
}

pub struct Device {
    file: File,
    pub name: String,
    pub bytes: u64,
    pub sector: u64,
}

impl Device {
    pub fn open(path: &Path, sector: u64) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let open = || -> io::Result<_> {
            let mut flags = OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
            flags.set(OFlags::DIRECT, fs::metadata(path)?.file_type().is_block_device());
            let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
            Ok((file.seek(SeekFrom::End(0))?, file))
        };
        let (bytes, file) = open().map_err(|error| failure!(DiskFailed, "cannot open {name}: {error}"))?;
        Ok(Self { file, name, bytes, sector })
    }

    /// Needs no alignment. What lies past the end reads as zeros.
    pub fn read(&self, offset: u64, bytes: u64) -> Result<Vec<u8>> {
        let start = offset.min(self.bytes) / self.sector * self.sector;
        let end = offset.saturating_add(bytes).min(self.bytes).next_multiple_of(self.sector);
        let mut sectors = Buffer::new((end - start) as usize);
        self.file.read_exact_at(&mut sectors, start).map_err(self.failed("read", start))?;
        let mut wanted = sectors.get((offset - start) as usize..).unwrap_or_default().to_vec();
        wanted.resize(bytes as usize, 0);
        Ok(wanted)
    }

    /// Whole sectors, from anywhere in memory, but with no copy from a [`Buffer`].
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.check(&(offset..offset + data.len() as u64))?;
        if !data.as_ptr().addr().is_multiple_of(PAGE) {
            let mut aligned = Buffer::new(data.len());
            aligned.copy_from_slice(data);
            return self.write(offset, &aligned);
        }
        self.file.write_all_at(data, offset).map_err(self.failed("write", offset))
    }

    /// Makes the range read as zeros in the quickest way, which may be to unmap it.
    pub fn zero(&self, range: Range<u64>, progress: &Progress) -> Result<()> {
        self.check(&range)?;
        steps(range, ZEROING_STEP).try_for_each(|step| {
            progress.check()?;
            if self.offload(FallocateFlags::PUNCH_HOLE, &step) { Ok(()) } else { self.overwrite(step) }
        })
    }

    /// Puts zeros in the place of the data.
    pub fn overwrite(&self, range: Range<u64>) -> Result<()> {
        self.check(&range)?;
        if self.offload(FallocateFlags::ZERO_RANGE, &range) {
            return Ok(());
        }
        let zeros = Buffer::new(4 * MIB as usize);
        steps(range, 4 * MIB).try_for_each(|step| self.write(step.start, &zeros[..(step.end - step.start) as usize]))
    }

    /// Disks decline in many ways. A real fault shows again in the plain write that follows.
    fn offload(&self, how: FallocateFlags, range: &Range<u64>) -> bool {
        fallocate(&self.file, how | FallocateFlags::KEEP_SIZE, range.start, range.end - range.start).is_ok()
    }

    /// Does nothing on a disk that turns out not to know the command.
    pub fn discard(&self, range: Range<u64>) -> Result<()> {
        self.check(&range)?;
        match self.file.block_discard(range.start, range.end - range.start) {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::OPNOTSUPP | Errno::NOTTY)) => Ok(()),
            result => result.map_err(self.failed("discard", range.start)),
        }
    }

    pub fn flush(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| failure!(DiskFailed, "cannot flush {}: {error}", self.name))
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        let is_aligned = range.start.is_multiple_of(self.sector) && range.end.is_multiple_of(self.sector);
        require!(is_aligned && range.end <= self.bytes, DiskFailed, "bytes {range:?} are no sectors of {}", self.name);
        Ok(())
    }

    fn failed(&self, action: &str, offset: u64) -> impl FnOnce(io::Error) -> Failure {
        move |error| failure!(DiskFailed, "cannot {action} {} at byte {offset}: {error}", self.name)
    }
}
