//! The state directory's socket, for the commands that must act on this machine and so cannot go through the API.
//!
//! A request is one line of JSON, then any archive, up to the end of the stream. The reply is one JSON value.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slipway_host::files;
use slipway_provider_local::Local;
use slipway_registry::{BadArchive, LoadedImage, Name};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::transfers::Job;
use crate::transfers::server::Server;
use crate::{BadInput, access};

pub const SOCKET: &str = "control.sock";
pub const OTHER_VERSION: &str = "the running Slipway is of another version; restart it, or use its own command";
const LONGEST_REQUEST: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub enum Request {
    LoadImages { cluster_id: String, name: Option<Name> },
    Down { purge: bool },
    Transfer(Job),
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub images: Vec<LoadedImage>,
    pub nodes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    message: String,
    is_bad_input: bool,
}

/// Someone who waits for a reply.
pub struct Caller(UnixStream);

impl Caller {
    pub fn reply<T: Serialize>(mut self, outcome: &Result<T>) {
        // It may have given up.
        let _ = self.0.write_all(&encode(outcome));
    }
}

pub fn encode<T: Serialize>(outcome: &Result<T>) -> Vec<u8> {
    let failure = |error: &anyhow::Error| Failure {
        message: slipway_operator::describe(error),
        is_bad_input: error.is::<BadArchive>(),
    };
    serde_json::to_vec(&outcome.as_ref().map_err(failure)).unwrap_or_default()
}

/// `None` for one that this version does not know.
pub fn read_request(input: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut line = String::new();
    input.take(LONGEST_REQUEST).read_line(&mut line).map(|_| serde_json::from_str(&line).ok())
}

pub fn listen(state_dir: &Path, owner: Option<u32>) -> Result<UnixListener> {
    let (path, (_dir, short_path)) = (state_dir.join(SOCKET), address(state_dir)?);
    files::unless_absent(std::fs::remove_file(&path))?;
    let listener = UnixListener::bind(short_path).with_context(|| format!("cannot listen on {}", path.display()))?;
    access::hand_over(&path, owner).map(|()| listener)
}

/// Serves until someone asks for `down`, and returns that caller and whether to purge.
pub async fn serve(listener: UnixListener, local: Arc<Local>, transfers: Arc<Server>) -> (Caller, bool) {
    let (downs, mut asked) = mpsc::unbounded_channel();
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => {
                tokio::spawn(answer(stream, local.clone(), transfers.clone(), downs.clone()));
            }
            Some(down) = asked.recv() => return down,
        }
    }
}

async fn answer(
    stream: tokio::net::UnixStream,
    local: Arc<Local>,
    transfers: Arc<Server>,
    downs: mpsc::UnboundedSender<(Caller, bool)>,
) -> Result<()> {
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    let (caller, mut input) = (Caller(stream.try_clone()?), BufReader::new(stream));
    let (request, input) = spawn_blocking(move || read_request(&mut input).map(|request| (request, input))).await??;
    match request {
        Some(Request::Down { purge }) => drop(downs.send((caller, purge))),
        Some(Request::Transfer(job)) => spawn_blocking(move || transfers.serve(job, input, caller.0)).await??,
        Some(Request::LoadImages { cluster_id, name }) => {
            caller.reply(
                &local.load_images(&cluster_id, input, name).await.map(|(images, nodes)| Loaded { images, nodes }),
            );
        }
        None => caller.reply::<()>(&Err(anyhow!(OTHER_VERSION))),
    }
    Ok(())
}

pub fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    let (_dir, short_path) = address(state_dir)?;
    UnixStream::connect(short_path)
}

/// Blocks until the reply comes.
pub fn call<T: DeserializeOwned>(stream: UnixStream, request: &Request, body: impl Read) -> Result<T> {
    send(&stream, request, body)?;
    read_reply(BufReader::new(stream))
}

pub fn send(mut stream: &UnixStream, request: &Request, mut body: impl Read) -> Result<()> {
    writeln!(stream, "{}", serde_json::to_string(request)?)?;
    match io::copy(&mut body, &mut stream) {
        // It has read enough to reply.
        Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {}
        other => other.and_then(|_| stream.shutdown(Shutdown::Write))?,
    }
    Ok(())
}

pub fn read_reply<T: DeserializeOwned>(input: impl BufRead) -> Result<T> {
    let reply = Result::<T, Failure>::deserialize(&mut serde_json::Deserializer::from_reader(input));
    reply.ok().context("Slipway stopped before it replied")?.map_err(|Failure { message, is_bad_input }| {
        if is_bad_input { BadInput(message).into() } else { anyhow!(message) }
    })
}

/// A socket's path may have only 108 bytes, and the state directory's may be longer.
fn address(state_dir: &Path) -> io::Result<(OwnedFd, String)> {
    let dir = rustix::fs::open(state_dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let path = format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd());
    Ok((dir, path))
}
