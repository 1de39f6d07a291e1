use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use slipway_backup::{Passphrase, Sealer};
use tempfile::NamedTempFile;

use crate::BadInput;
use crate::cli;
use crate::connection::{Connection, Need};
use crate::output::{self, Output};
use crate::places::Places;
use crate::transfers::{Job, client};
use crate::within::Within;

const LARGEST_PASSPHRASE_FILE: u64 = 4096;

#[derive(Args)]
pub struct Options {
    /// The cluster's name [default: all that `slipway up` has, with every cluster]
    #[arg(value_parser = cli::label)]
    name: Option<String>,
    #[command(flatten)]
    within: Within,
    /// The file to write. One that is there is replaced, once the backup is whole
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Encryption {
    /// A file with the passphrase of an encrypted backup
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Encryption {
    pub fn passphrase(&self) -> Result<Option<Passphrase>> {
        let Some(path) = &self.passphrase_file else { return Ok(None) };
        let read = || {
            let mut content = Vec::new();
            std::fs::File::open(path)?.take(LARGEST_PASSPHRASE_FILE + 1).read_to_end(&mut content)?;
            ensure!(
                content.len() as u64 <= LARGEST_PASSPHRASE_FILE,
                "it has more than {LARGEST_PASSPHRASE_FILE} bytes"
            );
            Passphrase::new(&content)
        };
        Ok(Some(read().map_err(|error| BadInput(format!("--passphrase-file {}: {error}", path.display())))?))
    }
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let (passphrase, path) = (options.encryption.passphrase()?, options.to);
    let partial = beside(&path).map_err(|error| BadInput(format!("cannot write {}: {error}", path.display())))?;
    let (connection, is_encrypted) = (Connection::open(places, Need::Controllers).await?, passphrase.is_some());
    let namespace = options.within.namespace(&connection).await?;
    let job = Job::BackUp(options.name.clone().map(|name| [namespace, name]));
    let receive = move |backup: &mut dyn Read| {
        let mut sealer = Sealer::new(partial, passphrase.as_ref())?;
        let verified = slipway_backup::verify(Tee(backup, &mut sealer))?;
        Ok((verified, sealer.finish()?))
    };
    let (((manifest, objects), partial), _) = client::run(places, &connection, job, io::empty(), receive).await?;
    partial.as_file().sync_all()?;
    let bytes = partial.persist(&path).with_context(|| format!("cannot write {}", path.display()))?.metadata()?.len();

    let volumes = manifest.volumes();
    if volumes > 0 {
        output::note(format_args!("warning: the contents of {volumes} volume(s) are not in the backup"));
    }
    let subject = options.name.map_or_else(|| "this Slipway".to_owned(), |name| format!("cluster {name}"));
    let secrecy = if is_encrypted { "it is encrypted" } else { "it holds keys and Secrets, unencrypted" };
    options.output.print(
        format_args!("{objects} objects of {subject} are in {}; {secrecy}", path.display()),
        json!({"file": path, "bytes": bytes, "objects": objects, "volumes": volumes, "encrypted": is_encrypted, "takenAt": manifest.taken_at}),
    )
}

/// Only its owner may read it.
fn beside(path: &Path) -> Result<NamedTempFile> {
    ensure!(path.is_file() || !path.exists(), "it is not a plain file");
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(dir.is_dir(), "there is no directory {}", dir.display());
    Ok(tempfile::Builder::new().prefix(".slipway-backup-").tempfile_in(dir)?)
}

/// Writes all that is read.
struct Tee<R, W>(R, W);

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.write_all(&buffer[..length]).map(|()| length)
    }
}
