//! Gathers an image's bytes into large writes for another thread, and keeps its head off the disk.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use super::HEAD_BYTES;
use crate::device::{Buffer, Device, ZEROING_STEP, is_zero};
use crate::failure::Result;
use crate::fields::put;
use crate::qcow2::Sink;
use crate::{Failure, Progress};

const BUFFER_BYTES: usize = 4 << 20;
const BUFFERS: usize = 3;
/// Shorter runs of zeros are cheaper to write than to ask for.
const ZERO_BLOCK_BYTES: usize = 512 << 10;

struct Batch {
    offset: u64,
    buffer: Buffer,
    length: usize,
}

enum Command {
    Write(Batch),
    Zero(Range<u64>),
}

/// A run of writes must start at a sector. Its last sector is filled up with zeros.
pub struct Writer<'a> {
    device: &'a Device,
    room: u64,
    head: Vec<u8>,
    batch: Option<Batch>,
    commands: SyncSender<Command>,
    spare: Receiver<Buffer>,
}

impl<'a> Writer<'a> {
    /// Returns the head, once all the rest of what `write` gave has been written within the first `room` bytes.
    pub fn run<T>(
        device: &'a Device,
        room: u64,
        progress: &Progress,
        write: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Vec<u8>, T)> {
        let (commands, received) = mpsc::sync_channel(BUFFERS);
        let (used, spare) = mpsc::channel();
        for _ in 0..BUFFERS {
            let _ = used.send(Buffer::new(BUFFER_BYTES));
        }
        thread::scope(|scope| {
            let disk = scope.spawn(move || carry_out(received, &used, device, progress));
            let mut writer = Self { device, room, head: vec![0; HEAD_BYTES as usize], batch: None, commands, spare };
            let result = write(&mut writer).and_then(|value| writer.submit().map(|()| value));
            drop(writer.commands);
            // The disk's own error is the cause of any that the writer met.
            disk.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok((writer.head, result?))
        })
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        super::layout::check_room(bytes, self.room, self.device)
    }

    fn submit(&mut self) -> Result<()> {
        let Some(mut batch) = self.batch.take() else { return Ok(()) };
        let padded = batch.length.next_multiple_of(self.device.sector as usize);
        batch.buffer[batch.length..padded].fill(0);
        self.commands.send(Command::Write(Batch { length: padded, ..batch })).map_err(gone)
    }
}

impl Sink for Writer<'_> {
    fn write(&mut self, mut offset: u64, mut data: &[u8]) -> Result<()> {
        self.check_room(offset + data.len() as u64)?;
        if offset < HEAD_BYTES {
            let (held, rest) = data.split_at(data.len().min((HEAD_BYTES - offset) as usize));
            put(&mut self.head, offset as usize, held);
            (offset, data) = (HEAD_BYTES, rest);
        }
        while !data.is_empty() {
            if self.batch.as_ref().is_some_and(|it| it.length == BUFFER_BYTES || it.offset + it.length as u64 != offset)
            {
                self.submit()?;
            }
            let batch = match &mut self.batch {
                Some(batch) => batch,
                none => none.insert(Batch { offset, buffer: self.spare.recv().map_err(gone)?, length: 0 }),
            };
            let (now, rest) = data.split_at(data.len().min(BUFFER_BYTES - batch.length));
            put(&mut batch.buffer, batch.length, now);
            batch.length += now.len();
            (offset, data) = (offset + now.len() as u64, rest);
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.check_room(range.end)?;
        let range = range.start.max(HEAD_BYTES)..range.end.next_multiple_of(self.device.sector);
        if range.is_empty() { Ok(()) } else { self.commands.send(Command::Zero(range)).map_err(gone) }
    }
}

fn gone<E>(_: E) -> Failure {
    failure!(DiskFailed, "the disk takes no more writes")
}

fn carry_out(commands: Receiver<Command>, used: &Sender<Buffer>, device: &Device, progress: &Progress) -> Result<()> {
    // Zeros are saved up for as long as they run on.
    let mut zeros = 0..0;
    let mut zero = |range: Range<u64>| {
        if zeros.end == range.start && zeros.end - zeros.start < ZEROING_STEP {
            zeros.end = range.end;
            return Ok(());
        }
        device.zero(std::mem::replace(&mut zeros, range), progress)
    };
    for command in commands {
        progress.check()?;
        match command {
            Command::Zero(range) => zero(range)?,
            Command::Write(Batch { offset, buffer, length }) => {
                let blocks: Vec<_> = buffer[..length].chunks(ZERO_BLOCK_BYTES).map(is_zero).collect();
                let mut start = 0;
                for run in blocks.chunk_by(bool::eq) {
                    let end = length.min(start + run.len() * ZERO_BLOCK_BYTES);
                    if run[0] {
                        zero(offset + start as u64..offset + end as u64)?;
                    } else {
                        device.write(offset + start as u64, &buffer[start..end])?;
                    }
                    start = end;
                }
                let _ = used.send(buffer);
            }
        }
    }
    device.zero(zeros, progress)
}
