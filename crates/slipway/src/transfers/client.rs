//! The command's end.

use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_control_plane::DirectAccess;
use tokio::task::spawn_blocking;

use super::server::Server;
use super::{Done, Job, LARGEST_FRAME};
use crate::commands::kubectl;
use crate::connection::{Connection, management_kubeconfig};
use crate::control::{self, Request};
use crate::places::Places;

/// The chart's.
const DEPLOYMENT: &str = "slipway";

/// `receive` is given whatever backup comes back, and may block.
pub async fn run<T: Send + 'static>(
    places: &Places,
    connection: &Connection,
    job: Job,
    body: impl Read + Send + 'static,
    receive: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<(T, Done)> {
    let stream = connect(places, connection).await?;
    let call = move || {
        control::send(&stream, &Request::Transfer(job), body)?;
        let mut frames = Frames { input: BufReader::new(stream), left: 0, has_ended: false };
        let received = receive(&mut frames);
        // A backup that is cut short is explained by what follows it.
        match (received, frames.has_ended) {
            (Err(error), false) => Err(error),
            (received, _) => {
                io::copy(&mut frames, &mut io::sink()).context("Slipway stopped before it replied")?;
                control::read_reply(frames.input).and_then(|done| Ok((received?, done)))
            }
        }
    };
    spawn_blocking(call).await?
}

async fn connect(places: &Places, connection: &Connection) -> Result<UnixStream> {
    if management_kubeconfig(places)?.1 {
        let state_dir = &places.state_dir;
        return control::connect(state_dir)
            .with_context(|| format!("cannot reach the Slipway in {}", state_dir.display()));
    }
    let (own, other) = UnixStream::pair()?;
    let deployments = Api::<Deployment>::namespaced(connection.client.clone(), SYSTEM_NAMESPACE);
    if deployments.get_metadata_opt(DEPLOYMENT).await?.is_none() {
        // `slipway run` is outside the cluster, and reaches the DataStores as this process can.
        let server = Server { access: DirectAccess::new(&connection.client, None), embedded: None };
        spawn_blocking(move || server.answer(BufReader::new(&other), &other));
        return Ok(own);
    }
    let mut exec = Command::new(kubectl::program(places)?);
    exec.args(places.kubeconfig.iter().flat_map(|file| ["--kubeconfig".as_ref(), file.as_os_str()]));
    exec.args(["exec", "--stdin", "--namespace", SYSTEM_NAMESPACE, &format!("deployment/{DEPLOYMENT}")]);
    exec.args(["--", "slipway", "transfer"]).stdin(OwnedFd::from(other.try_clone()?)).stdout(OwnedFd::from(other));
    let mut child = exec.spawn().context("cannot run kubectl")?;
    spawn_blocking(move || child.wait());
    Ok(own)
}

struct Frames {
    input: BufReader<UnixStream>,
    /// Of the current frame.
    left: usize,
    has_ended: bool,
}

impl Read for Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stopped = |_| io::Error::new(io::ErrorKind::ConnectionAborted, "the connection to Slipway has ended");
        if self.left == 0 && !self.has_ended {
            let mut length = [0; 4];
            self.input.read_exact(&mut length).map_err(stopped)?;
            self.left = u32::from_be_bytes(length) as usize;
            self.has_ended = self.left == 0;
        }
        if self.left > LARGEST_FRAME {
            return Err(io::Error::new(io::ErrorKind::InvalidData, control::OTHER_VERSION));
        }
        let length = buffer.len().min(self.left);
        self.input.read_exact(&mut buffer[..length]).map_err(stopped)?;
        self.left -= length;
        Ok(length)
    }
}
