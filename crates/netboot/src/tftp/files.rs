//! The two files that are served.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::packet::{Read, Refusal};
use crate::{BIOS_FILE, UEFI_FILE};

const MAX_MEBIBYTES: u64 = 16;

/// Nothing that a client sent ever becomes part of a path.
pub fn name(request: &Read) -> Result<&'static str, Refusal> {
    if !request.mode.eq_ignore_ascii_case(b"octet") {
        return Err(Refusal::NotBinary);
    }
    let asked = request.name.strip_prefix(b"/").unwrap_or(request.name);
    [BIOS_FILE, UEFI_FILE].into_iter().find(|name| name.as_bytes() == asked).ok_or(Refusal::NotFound)
}

/// Remembers what was last read, so that transfers of the same contents share one copy.
#[derive(Default)]
pub struct Files(HashMap<&'static str, Option<Arc<[u8]>>>);

impl Files {
    pub async fn read(&mut self, dir: &Path, name: &'static str) -> Option<Arc<[u8]>> {
        let path = dir.join(name);
        let before = self.0.remove(name);
        let contents = match (read(&path).await, before) {
            (Ok(bytes), Some(Some(shared))) if *shared == *bytes => Some(shared),
            (Ok(bytes), _) => Some(bytes.into()),
            (Err(_), Some(None)) => None,
            (Err(error), _) => {
                tracing::warn!(%error, path = %path.display(), "cannot read a boot file that a machine asked for");
                None
            }
        };
        self.0.insert(name, contents.clone());
        contents
    }
}

async fn read(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = tokio::fs::metadata(path).await?;
    if !metadata.is_file() || metadata.len() > MAX_MEBIBYTES << 20 {
        return Err(io::Error::other(format!("it is not a file of at most {MAX_MEBIBYTES} MiB")));
    }
    tokio::fs::read(path).await
}
