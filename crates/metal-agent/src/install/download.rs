//! Fetches and hashes on a thread of its own, so that a job neither waits for both in turn nor hangs with a socket.

use std::fmt;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use ureq::http::{StatusCode, Uri};
use ureq::{Agent, Body};

use super::checksum::Checksum;
use crate::failure::Result;
use crate::http::{self, Trust};
use crate::{Failure, Machine, Progress};

const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_AHEAD: usize = 8;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Where an image comes from. It displays without the URL's user and query.
#[derive(Clone)]
pub struct Source {
    client: Agent,
    uri: Uri,
    checksum: Option<Checksum>,
    pub progress: Arc<Progress>,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let host = self.uri.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
        write!(formatter, "{}://{host}{}", self.uri.scheme_str().unwrap_or_default(), self.uri.path())
    }
}

enum Message {
    Started { is_partial: bool, bytes: Option<u64> },
    Chunk(Vec<u8>),
    Ended(Result<()>),
}

impl Source {
    pub fn new(machine: &Machine, url: &str, checksum: Option<&str>, progress: &Arc<Progress>) -> Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or_else(|| failure!(DownloadFailed, "the image's URL is not a valid http or https one"))?;
        let malformed = || failure!(ChecksumMismatch, "the checksum is neither sha256:HEX nor sha512:HEX");
        let checksum = checksum.map(|text| Checksum::parse(text).ok_or_else(malformed)).transpose()?;
        let stall = Some(machine.longest_stall);
        let config = Agent::config_builder()
            .https_only(uri.scheme_str() == Some("https"))
            .max_redirects(10)
            .input_buffer_size(256 << 10)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_read(stall)
            .timeout_per_write(stall);
        let client = http::client(config, Trust::Authorities(&machine.root.join("etc/ssl/certs/ca-certificates.crt")))
            .map_err(|error| failure!(DownloadFailed, "cannot set up TLS: {error}"))?;
        Ok(Self { client, uri, checksum, progress: progress.clone() })
    }

    /// The whole file. Its reader fails at the end if the checksum is another.
    pub fn open(&self) -> Result<Download> {
        let download = self.start(None)?;
        self.progress.expect(download.bytes);
        Ok(download)
    }

    /// `None` if the server does not serve that range.
    pub fn range(&self, range: &Range<u64>) -> Result<Option<Vec<u8>>> {
        let download = Self { checksum: None, ..self.clone() }.start(Some(range.clone()))?;
        if !download.is_partial {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        download.take(range.end - range.start + 1).read_to_end(&mut bytes).map_err(Failure::of_reading)?;
        Ok((bytes.len() as u64 == range.end - range.start).then_some(bytes))
    }

    fn start(&self, range: Option<Range<u64>>) -> Result<Download> {
        let (send, messages) = mpsc::sync_channel(CHUNKS_AHEAD);
        let (used, spare) = mpsc::channel();
        let source = self.clone();
        // It ends when it next has something to send to a reader that is gone.
        std::thread::spawn(move || send.send(Message::Ended(source.fetch(range, &send, &spare))));
        let progress = self.progress.clone();
        let mut download = Download {
            bytes: None,
            is_partial: false,
            messages,
            used,
            progress,
            chunk: Vec::new(),
            position: 0,
            end: None,
        };
        download.receive()?;
        Ok(download)
    }

    fn fetch(&self, range: Option<Range<u64>>, send: &SyncSender<Message>, spare: &Receiver<Vec<u8>>) -> Result<()> {
        let send = |message| send.send(message).map_err(|_| self.failed("nobody reads it"));
        let mut request = self.client.get(&self.uri).header("accept-encoding", "identity");
        if let Some(range) = &range {
            request = request.header("range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        let response = request.call().map_err(|error| self.failed(http::explain(error)))?;
        let is_partial = range.is_some() && response.status() == StatusCode::PARTIAL_CONTENT;
        if range.is_none() && response.status() != StatusCode::OK {
            return Err(self.failed(format!("the server answers {}", response.status())));
        }
        send(Message::Started { is_partial, bytes: response.body().content_length() })?;
        if range.is_some() && !is_partial {
            return Ok(());
        }
        self.pass_on(response.into_body(), |chunk| send(Message::Chunk(chunk)), spare)
    }

    fn pass_on(&self, body: Body, send: impl Fn(Vec<u8>) -> Result<()>, spare: &Receiver<Vec<u8>>) -> Result<()> {
        let mut body = body.into_reader();
        let mut checksum = self.checksum.clone();
        let mut length = CHUNK_BYTES;
        while length == CHUNK_BYTES {
            let mut chunk = spare.try_recv().unwrap_or_default();
            chunk.resize(CHUNK_BYTES, 0);
            length = 0;
            while length < CHUNK_BYTES {
                self.progress.check()?;
                match body.read(&mut chunk[length..]) {
                    Ok(0) => break,
                    Ok(read) => length += read,
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        return Err(self.failed("the server hung up before the end"));
                    }
                    Err(error) => return Err(self.failed(http::explain(error.into()))),
                }
            }
            chunk.truncate(length);
            checksum.iter_mut().for_each(|checksum| checksum.update(&chunk));
            send(chunk)?;
        }
        if let Some([found, expected]) = checksum.map(Checksum::found_and_expected) {
            require!(found == expected, ChecksumMismatch, "{self} has the checksum {found}, not {expected}");
        }
        Ok(())
    }

    fn failed(&self, reason: impl fmt::Display) -> Failure {
        failure!(DownloadFailed, "cannot download {self}: {reason}")
    }
}

pub struct Download {
    pub bytes: Option<u64>,
    is_partial: bool,
    messages: Receiver<Message>,
    /// Takes chunks back, since fresh memory costs a fault for each page.
    used: Sender<Vec<u8>>,
    progress: Arc<Progress>,
    chunk: Vec<u8>,
    position: usize,
    end: Option<Result<()>>,
}

impl Download {
    fn receive(&mut self) -> Result<()> {
        let message = loop {
            self.progress.check()?;
            match self.messages.recv_timeout(STOP_CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                received => break received.map_err(|_| failure!(DownloadFailed, "the download broke off"))?,
            }
        };
        match message {
            Message::Started { is_partial, bytes } => (self.is_partial, self.bytes) = (is_partial, bytes),
            Message::Chunk(chunk) => {
                self.progress.advance(if self.is_partial { 0 } else { chunk.len() as u64 });
                let _ = self.used.send(std::mem::replace(&mut self.chunk, chunk));
                self.position = 0;
            }
            Message::Ended(end) => return self.end.insert(end).clone(),
        }
        Ok(())
    }
}

impl BufRead for Download {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.position == self.chunk.len() && self.end.is_none() {
            self.receive()?;
        }
        self.end.clone().transpose()?;
        Ok(&self.chunk[self.position..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&amount| self.consume(amount))
    }
}
