//! Takes off one layer of compression and one of tar, each known by its first bytes.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use liblzma::stream::{CONCATENATED, Stream};

use super::download::Source;
use crate::failure::Result;
use crate::{Failure, MIB, Progress};

/// 128 MiB, which is that of `zstd --ultra -22` and twice that of `xz -9`.
const LARGEST_WINDOW_LOG: u32 = 27;
const BUFFER_BYTES: usize = 256 << 10;
/// The tar reader keeps names and attributes in memory, however long they claim to be.
const MOST_BYTES_BEFORE_FILE: u64 = 16 * MIB;

/// The file that a download holds: a raw disk or a qcow2.
pub struct Contents<'a> {
    reader: &'a mut dyn BufRead,
    progress: &'a Progress,
    /// Where it is known beforehand.
    pub bytes: Option<u64>,
    /// Whether its offsets differ from the download's.
    pub is_packed: bool,
    position: u64,
    is_finished: bool,
}

impl Contents<'_> {
    pub fn take_up_to(&mut self, bytes: u64) -> Result<Vec<u8>> {
        take_up_to(self, bytes).map_err(Failure::of_reading)
    }

    /// Has [`unpack`] read to the end of every layer, which is where their checksums are checked.
    pub fn finish(&mut self) -> Result<()> {
        io::copy(self, &mut io::sink()).map_err(Failure::of_reading)?;
        require!(self.bytes.is_none_or(|bytes| bytes == self.position), BadImage, "the image is cut short");
        self.is_finished = true;
        Ok(())
    }
}

impl BufRead for Contents<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.progress.check()?;
        self.reader.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount as u64;
        self.reader.consume(amount);
    }
}

impl Read for Contents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.progress.check()?;
        self.reader.read(buffer).inspect(|&amount| self.position += amount as u64)
    }
}

/// Downloads anew, for as far as `read` reads.
pub fn unpack(source: &Source, read: impl FnOnce(&mut Contents) -> Result<()>) -> Result<()> {
    let progress = &*source.progress;
    let download = source.open()?;
    let download_bytes = download.bytes;
    let unpack = || -> io::Result<()> {
        let (is_compressed, stream) = decompress(download)?;
        let (start, mut stream) = peek(stream)?;
        let read = |reader: &mut dyn BufRead, bytes, is_packed| {
            let mut contents = Contents { reader, progress, bytes, is_packed, position: 0, is_finished: false };
            read(&mut contents).map(|()| contents.is_finished)
        };
        let is_finished = if start.get(257..262) == Some(b"ustar") {
            in_first_file(&mut stream, |file, bytes| read(file, Some(bytes), true))?
        } else {
            read(&mut stream, download_bytes.filter(|_| !is_compressed), is_compressed)?
        };
        while is_finished && let length @ 1.. = stream.fill_buf()?.len() {
            progress.check()?;
            stream.consume(length);
        }
        Ok(())
    };
    unpack().map_err(Failure::of_reading)
}

fn decompress(stream: impl BufRead + 'static) -> io::Result<(bool, Box<dyn BufRead>)> {
    let (start, stream) = peek(stream)?;
    let decoder: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b, 0x08, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let decoder = Stream::new_stream_decoder((1 << LARGEST_WINDOW_LOG) + MIB, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(stream, decoder))
        }
        // The second is a frame to be skipped, with which pzstd starts.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(stream)?;
            decoder.window_log_max(LARGEST_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Ok((false, Box::new(stream))),
    };
    Ok((true, Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder))))
}

fn in_first_file<T>(stream: impl Read, read: impl FnOnce(&mut dyn BufRead, u64) -> Result<T>) -> io::Result<T> {
    let allowance = Cell::new(MOST_BYTES_BEFORE_FILE);
    let mut archive = tar::Archive::new(Rationed { stream, allowance: &allowance });
    for entry in archive.entries()? {
        let entry = entry?;
        let kind = entry.header().entry_type();
        if kind.is_file() || kind.is_gnu_sparse() {
            allowance.set(u64::MAX);
            let bytes = entry.size();
            return Ok(read(&mut BufReader::with_capacity(BUFFER_BYTES, entry), bytes)?);
        }
    }
    Err(io::Error::other("the tar archive holds no file"))
}

struct Rationed<'a, R> {
    stream: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.stream.read(buffer)?;
        let left = self.allowance.get().checked_sub(amount as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("the tar archive has no file near its start"))?);
        Ok(amount)
    }
}

/// The first bytes, and a reader that still starts with them.
fn peek(mut stream: impl BufRead) -> io::Result<(Vec<u8>, impl BufRead)> {
    let start = take_up_to(&mut stream, 512)?;
    Ok((start.clone(), Cursor::new(start).chain(stream)))
}

fn take_up_to(stream: &mut impl Read, bytes: u64) -> io::Result<Vec<u8>> {
    let mut taken = Vec::with_capacity(bytes as usize);
    stream.take(bytes).read_to_end(&mut taken)?;
    Ok(taken)
}
