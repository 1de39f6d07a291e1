//! The pass over a qcow2 file that puts each cluster where it belongs.

use std::io::{self, BufRead};

use flate2::{Decompress, FlushDecompress};
use zstd::stream::raw::{Decoder, Operation};

use super::{Compression, Kind, Map, Sink, fingerprint};
use crate::Failure;
use crate::failure::Result;

impl Map {
    /// Stops reading after the last cluster.
    pub fn copy(&self, file: &mut dyn BufRead, sink: &mut dyn Sink) -> Result<()> {
        let mut window = Window { file, start: 0, bytes: Vec::new() };
        let mut inflater = Inflater::new(self.compression).map_err(Failure::of_reading)?;
        let mut cluster = vec![0; self.cluster_bytes as usize];
        for piece in &self.pieces {
            let data = window.at(piece.offset, piece.length as usize).map_err(Failure::of_reading)?;
            // A compressed cluster's length is rounded up, so the last one may claim more than there is.
            let is_whole = data.len() == piece.length as usize || piece.kind == Kind::Compressed;
            require!(is_whole, BadImage, "the qcow2 image is cut short");
            match piece.kind {
                Kind::Table => {
                    let is_same = fingerprint(data) == self.digests[piece.target as usize];
                    require!(is_same, DownloadFailed, "the image changed while it was being downloaded");
                }
                Kind::Plain => sink.write(piece.target, data)?,
                Kind::Compressed => {
                    let is_filled = inflater.inflate(data, &mut cluster).is_ok_and(|length| length == cluster.len());
                    require!(is_filled, BadImage, "the qcow2 image's cluster at byte {} is damaged", piece.offset);
                    sink.write(piece.target, &cluster[..self.cluster_length(piece.target) as usize])?;
                }
            }
        }
        Ok(())
    }
}

/// Reads places that may overlap, as compressed clusters do, so long as none starts before the one before it.
struct Window<'a> {
    file: &'a mut dyn BufRead,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// Shorter where the file ends.
    fn at(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        let passed = (offset - self.start).min(self.bytes.len() as u64);
        let mut to_skip = offset - self.start - passed;
        self.bytes.drain(..passed as usize);
        self.start = offset;
        while self.bytes.len() < length
            && let data @ [_, ..] = self.file.fill_buf()?
        {
            let skipped = to_skip.min(data.len() as u64) as usize;
            let end = data.len().min(skipped + length - self.bytes.len());
            self.bytes.extend_from_slice(&data[skipped..end]);
            to_skip -= skipped as u64;
            self.file.consume(end);
        }
        Ok(&self.bytes[..length.min(self.bytes.len())])
    }
}

enum Inflater {
    Deflate(Decompress),
    Zstd(Decoder<'static>),
}

impl Inflater {
    fn new(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Deflate => Self::Deflate(Decompress::new(false)),
            Compression::Zstd => {
                let mut decoder = Decoder::new()?;
                // Four times the largest cluster.
                decoder.set_parameter(zstd::zstd_safe::DParameter::WindowLogMax(23))?;
                Self::Zstd(decoder)
            }
        })
    }

    /// Stops when the cluster is full, since what follows in `data` is the next one's.
    fn inflate(&mut self, mut data: &[u8], cluster: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Deflate(decoder) => {
                decoder.reset(false);
                decoder.decompress(data, cluster, FlushDecompress::Finish)?;
                Ok(decoder.total_out() as usize)
            }
            Self::Zstd(decoder) => {
                decoder.reinit()?;
                let mut length = 0;
                while length < cluster.len() {
                    let step = decoder.run_on_buffers(data, &mut cluster[length..])?;
                    if step.bytes_read + step.bytes_written == 0 {
                        break;
                    }
                    (data, length) = (&data[step.bytes_read..], length + step.bytes_written);
                }
                Ok(length)
            }
        }
    }
}
