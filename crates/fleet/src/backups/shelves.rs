//! The folder of one cluster in a BackupStore. All of this blocks.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use slipway_api::backup::S3;
use slipway_aws::{Bucket, Upload};
use slipway_host::files;
use tokio::runtime::Handle;

/// A bucket takes 10,000 parts of one object.
const PART_BYTES: usize = 8 << 20;

pub enum Shelf {
    Directory(PathBuf),
    Bucket { bucket: Box<Bucket>, name: String, folder: String },
}

impl Shelf {
    pub fn in_directory(root: &Path, folder: &str) -> Result<Self> {
        // It may be a disk that is not mounted.
        ensure!(root.is_dir(), "spec.directory: there is no directory {}", root.display());
        Ok(Self::Directory(root.join(folder)))
    }

    pub fn in_bucket(settings: &S3, keys: [&str; 2], folder: &str) -> Result<Self> {
        let region = settings.region.as_deref().unwrap_or("us-east-1");
        let bucket = Bucket::new(&settings.bucket, region, settings.endpoint.as_deref(), keys).context("spec.s3")?;
        let prefix = settings.prefix.as_ref().map(|prefix| format!("{}/", prefix.trim_end_matches('/')));
        let folder = format!("{}{folder}/", prefix.unwrap_or_default());
        Ok(Self::Bucket { bucket: Box::new(bucket), name: settings.bucket.clone(), folder })
    }

    /// The file appears only once it is whole. Returns where it is.
    pub fn put(&self, file: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
        match self {
            Self::Directory(dir) => {
                let partial = dir.join("next").with_extension(files::PARTIAL);
                let create = || {
                    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
                    File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)
                };
                let mut out = create().with_context(|| format!("cannot write in {}", dir.display()))?;
                write(&mut out).inspect_err(|_| drop(fs::remove_file(&partial)))?;
                out.sync_all()?;
                fs::rename(partial, dir.join(file))?;
                // Before an older one is deleted.
                File::open(dir)?.sync_all()?;
                Ok(dir.join(file).display().to_string())
            }
            Self::Bucket { bucket, name, folder } => {
                let mut parts = Parts { upload: wait(bucket.upload(&format!("{folder}{file}")))?, pending: Vec::new() };
                let outcome =
                    write(&mut parts).and_then(|()| parts.send()).and_then(|()| wait(parts.upload.complete()));
                outcome.inspect_err(|_| drop(wait(parts.upload.abort())))?;
                Ok(format!("s3://{name}/{folder}{file}"))
            }
        }
    }

    pub fn files(&self) -> Result<Vec<String>> {
        match self {
            Self::Directory(dir) => files::names(dir),
            Self::Bucket { bucket, folder, .. } => Ok(wait(bucket.keys(folder))?
                .iter()
                .filter_map(|key| key.strip_prefix(folder))
                .map(str::to_owned)
                .collect()),
        }
    }

    pub fn remove(&self, file: &str) -> Result<()> {
        match self {
            Self::Directory(dir) => Ok(fs::remove_file(dir.join(file))?),
            Self::Bucket { bucket, folder, .. } => wait(bucket.delete(&format!("{folder}{file}"))),
        }
    }
}

/// On a thread of its own, since the one that writes is itself waiting for the DataStore.
fn wait<T: Send>(call: impl Future<Output = T> + Send) -> T {
    let runtime = Handle::current();
    std::thread::scope(|scope| scope.spawn(|| runtime.block_on(call)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

struct Parts<'a> {
    upload: Upload<'a>,
    pending: Vec<u8>,
}

impl Parts<'_> {
    fn send(&mut self) -> Result<()> {
        wait(self.upload.add(std::mem::take(&mut self.pending)))
    }
}

impl Write for Parts<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() >= PART_BYTES {
            self.send().map_err(io::Error::other)?;
        }
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
