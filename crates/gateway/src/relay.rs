//! Moves bytes between two connections. An idle one holds neither a buffer nor a pipe.
//!
//! Small messages are copied through a buffer of the thread's. Once a read fills that, the stream is spliced.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{SendFlags, Shutdown, send, shutdown};
use rustix::pipe::{SpliceFlags, splice};
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::pipes::{self, Pipe};

const BUFFER_BYTES: usize = 16 << 10;
/// Less than this is cheaper to copy than to splice.
const LEAST_BULK: usize = 4 << 10;
/// Reads and writes after which other tasks get their turn.
const MOST_STEPS: usize = 32;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES]);
}

/// Returns when both sides have closed, or one has failed. The backend gets `preface` first.
pub(crate) async fn relay(client: &mut TcpStream, backend: &mut TcpStream, preface: Vec<u8>) -> io::Result<()> {
    let (mut up, mut down) = (Direction::default(), Direction::default());
    up.backlog = (!preface.is_empty()).then_some(Backlog::Copied(preface));
    poll_fn(|context| {
        let is_up_done = up.poll(context, client, backend, down.has_ended)?.is_ready();
        let is_down_done = down.poll(context, backend, client, up.has_ended)?.is_ready();
        if is_up_done && is_down_done { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}

#[derive(Default)]
struct Direction {
    backlog: Option<Backlog>,
    is_bulk: bool,
    has_ended: bool,
}

/// What has been read and not yet written. Nothing more is read until it has been.
enum Backlog {
    Copied(Vec<u8>),
    Piped(Pipe, usize),
}

impl Direction {
    fn poll(
        &mut self,
        context: &mut Context,
        from: &mut TcpStream,
        to: &TcpStream,
        is_last: bool,
    ) -> Poll<io::Result<()>> {
        for _ in 0..MOST_STEPS {
            if self.has_ended {
                return Poll::Ready(Ok(()));
            }
            if self.backlog.is_some() {
                ready!(to.poll_write_ready(context))?;
                self.write_backlog(to)?;
                continue;
            }
            if self.is_bulk {
                ready!(from.poll_read_ready(context))?;
                if self.splice_in(from)? {
                    continue;
                }
            }
            self.has_ended = ready!(self.copy(context, from, to))? == 0;
            // After the last direction, both sockets are closed anyway.
            if self.has_ended && !is_last {
                shutdown(to, Shutdown::Write)?;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    /// If nothing comes, an ordinary read finds out why: splicing also stops at urgent data.
    fn splice_in(&mut self, from: &TcpStream) -> io::Result<bool> {
        let Some(pipe) = Pipe::take() else { return Ok(false) };
        match splice(from, None, &pipe.entry, None, pipes::CAPACITY, SpliceFlags::NONBLOCK) {
            Ok(length @ 1..) => {
                (self.is_bulk, self.backlog) = (length >= LEAST_BULK, Some(Backlog::Piped(pipe, length)))
            }
            Ok(0) | Err(Errno::AGAIN) => pipe.give_back(),
            Err(error) => return Err(error.into()),
        }
        Ok(self.backlog.is_some())
    }

    fn copy(&mut self, context: &mut Context, from: &mut TcpStream, to: &TcpStream) -> Poll<io::Result<usize>> {
        BUFFER.with_borrow_mut(|buffer| {
            let mut read = ReadBuf::new(buffer);
            ready!(Pin::new(from).poll_read(context, &mut read))?;
            let bytes = read.filled();
            if !bytes.is_empty() {
                let sent = match send(to, bytes, SendFlags::NOSIGNAL) {
                    Err(Errno::AGAIN) => 0,
                    other => other?,
                };
                self.backlog = (sent < bytes.len()).then(|| Backlog::Copied(bytes[sent..].to_vec()));
                self.is_bulk = bytes.len() == BUFFER_BYTES;
            }
            Poll::Ready(Ok(bytes.len()))
        })
    }

    fn write_backlog(&mut self, to: &TcpStream) -> io::Result<()> {
        let left = match &mut self.backlog {
            Some(Backlog::Copied(bytes)) => to.try_write(bytes).map(|sent| {
                bytes.drain(..sent);
                bytes.len()
            }),
            Some(Backlog::Piped(pipe, length)) => to.try_io(Interest::WRITABLE, || {
                *length -= splice(&pipe.exit, None, to, None, *length, SpliceFlags::NONBLOCK)?;
                Ok(*length)
            }),
            None => Ok(0),
        };
        match left {
            Ok(0) => {
                if let Some(Backlog::Piped(pipe, _)) = self.backlog.take() {
                    pipe.give_back();
                }
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }
}
