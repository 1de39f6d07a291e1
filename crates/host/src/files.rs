//! Files that are whole or absent, whenever the writer is killed.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const PARTIAL: &str = "slipway-partial";

/// Replaces a file that only its owner may read, and waits for the disk.
pub fn write_durably(path: &Path, content: &[u8]) -> Result<()> {
    write_durably_with(path, |file| file.write_all(content))
}

pub fn write_durably_with(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    replace(path, 0o600, |file| write(file).and_then(|()| file.sync_all()))
}

/// Replaces a file that can be made again, and that `group` may read too.
pub fn write_derived(path: &Path, content: &[u8], group: Option<u32>) -> Result<()> {
    replace(path, 0o640, |file| file.write_all(content).and_then(|()| fchown(file, None, group)))
}

fn replace(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(dir)?;
        // A fixed name, so that however often the writer is killed, at most one is left.
        let partial = path.with_added_extension(PARTIAL);
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        fill(&mut file)?;
        fs::rename(partial, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Opens a log for appending. Only its owner may read it.
pub fn open_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Removes what killed writers have left in a directory that nobody is writing to.
pub fn remove_partial(dir: &Path) -> Result<()> {
    let mut left = entries(dir)?.into_iter().filter(|path| path.extension().is_some_and(|kind| kind == PARTIAL));
    left.try_for_each(|path| fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display())))
}

pub fn write_json<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    write_durably(path, &serde_json::to_vec_pretty(value)?)
}

/// `None` when there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = unless_absent(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))?;
    bytes
        .map(|bytes| serde_json::from_slice(&bytes))
        .transpose()
        .with_context(|| format!("{} is damaged", path.display()))
}

/// Creates a directory with exactly this mode, whatever the umask.
pub fn create_dir(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot create {}", path.display()))
}

/// What is in a directory, in order; nothing if it does not exist.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> io::Result<Vec<PathBuf>> { fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect() };
    let mut paths =
        unless_absent(list()).with_context(|| format!("cannot list {}", dir.display()))?.unwrap_or_default();
    paths.sort();
    Ok(paths)
}

pub fn names(dir: &Path) -> Result<Vec<String>> {
    Ok(entries(dir)?.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
}

/// Removes a directory tree, off the async threads, if it exists.
pub async fn remove_tree(dir: &Path) -> Result<()> {
    let owned = dir.to_owned();
    let removed = tokio::task::spawn_blocking(move || unless_absent(fs::remove_dir_all(owned))).await?;
    removed.map(drop).with_context(|| format!("cannot remove {}", dir.display()))
}

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
