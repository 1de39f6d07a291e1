//! The end that reaches the DataStores: `slipway up`, or a process in one of Slipway's pods.

use std::io::{self, BufRead, BufWriter, Read, Write};

use anyhow::{Context, Result, bail};
use slipway_control_plane::DirectAccess;
use slipway_fleet::transfer;
use slipway_operator::Key;
use tokio::runtime::Handle;

use super::installation::Embedded;
use super::{Done, Job, LARGEST_FRAME, Named};
use crate::control::{self, Request};

pub struct Server {
    pub access: DirectAccess,
    pub embedded: Option<Embedded>,
}

/// With the credentials of the pod that it runs in.
pub async fn on_standard_streams() -> Result<()> {
    let client = crate::connection::of_controller(None).await?.try_into()?;
    let server = Server { access: DirectAccess::new(&client, None), embedded: None };
    tokio::task::spawn_blocking(move || server.answer(io::stdin().lock(), io::stdout().lock())).await?
}

impl Server {
    /// Blocks.
    pub fn answer(&self, mut input: impl BufRead, output: impl Write) -> Result<()> {
        let Some(Request::Transfer(job)) = control::read_request(&mut input)? else { bail!(control::OTHER_VERSION) };
        self.serve(job, input, output)
    }

    /// Blocks. Only a caller that cannot be told is an error.
    pub fn serve(&self, job: Job, input: impl Read, mut output: impl Write) -> Result<()> {
        let mut frames = BufWriter::with_capacity(LARGEST_FRAME, Frames(&mut output));
        let outcome = Handle::current().block_on(self.work(job, input, &mut frames));
        frames.into_inner().map_err(io::IntoInnerError::into_error)?;
        output.write_all(&[&[0; 4], &control::encode(&outcome)[..]].concat())?;
        Ok(output.flush()?)
    }

    async fn work(&self, job: Job, input: impl Read, output: impl Write) -> Result<Done> {
        let (access, key) = (&self.access, |[namespace, name]: Named| Key { namespace, name });
        match job {
            Job::BackUp(Some(cluster)) => {
                transfer::back_up(access, &key(cluster), output).await.map(|_| Done::default())
            }
            Job::BackUp(None) => {
                let embedded =
                    self.embedded.as_ref().context("only `slipway up` has a state of its own; name a cluster")?;
                embedded.back_up(&access.client, output).await.map(|()| Done::default())
            }
            Job::StageRestore { target } => {
                Ok(Done { staged: transfer::stage_restore(access, &key(target), input).await?, manifest: None })
            }
            Job::StageClone { original, target } => {
                let (staged, manifest) = transfer::stage_clone(access, &key(original), &key(target)).await?;
                Ok(Done { staged, manifest: Some(manifest) })
            }
        }
    }
}

struct Frames<W>(W);

impl<W: Write> Write for Frames<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = &bytes[..bytes.len().min(LARGEST_FRAME)];
        if !frame.is_empty() {
            self.0.write_all(&(frame.len() as u32).to_be_bytes())?;
        }
        self.0.write_all(frame).map(|()| frame.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
