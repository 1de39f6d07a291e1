//! The backup of all that `slipway up` has in its etcd: the management API, and every cluster.
//!
//! A restore only puts the backup into a new state directory. The next start loads it, as often as it takes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client};
use slipway_api::Cluster;
use slipway_backup::{Manifest, Subject};
use slipway_control_plane::{EmbeddedEtcd, check_root_keys, management_keys, set_management_keys};
use slipway_fleet::transfer::Source;
use slipway_host::{DATASTORES, files};
use tokio::runtime::Handle;

use crate::commands::up;
use crate::installation::Installation;
use crate::places::Places;

/// In the state directory.
pub const PENDING: &str = "restore.backup";

pub struct Embedded {
    pub etcd: EmbeddedEtcd,
    pub state_dir: PathBuf,
    pub api_port: u16,
}

impl Embedded {
    pub async fn back_up(&self, client: &Client, out: impl Write) -> Result<()> {
        let clusters = Api::<Cluster>::all(client.clone()).list(&ListParams::default()).await?;
        let volumes = clusters.iter().filter_map(|cluster| cluster.status.as_ref()).map(|status| status.volumes).sum();
        let (subject, keys) =
            (Subject::Installation { api_port: self.api_port, volumes }, management_keys(&self.state_dir)?);
        let mut store = self.etcd.everything().await?;
        store.freeze().await?;
        Source::of_store(store, Manifest { taken_at: Timestamp::now(), subject, keys })
            .write_backup(out)
            .await
            .map(drop)
    }
}

/// `backup` has been verified, and has this manifest.
pub fn restore(places: &Places, manifest: &Manifest, api_port: u16, mut backup: impl Read) -> Result<()> {
    check_root_keys(&manifest.keys)?;
    let (dir, _lock) = (&places.state_dir, up::lock(places)?);
    let advice = "choose another --state-dir, or empty it with `slipway down --purge`";
    ensure!(files::entries(&dir.join(DATASTORES))?.is_empty(), "{} has data of its own; {advice}", dir.display());
    let mut installation = Installation::open(dir, &places.programs, None)?;
    installation.api_port = api_port;
    installation.save(dir)?;
    files::write_durably_with(&dir.join(PENDING), |file| io::copy(&mut backup, file).map(drop))
}

/// Before the management API starts.
pub async fn load_pending(state_dir: &Path, etcd: &EmbeddedEtcd) -> Result<()> {
    let (path, state_dir) = (state_dir.join(PENDING), state_dir.to_owned());
    let Some(file) = files::unless_absent(File::open(&path))? else { return Ok(()) };
    let mut store = etcd.everything().await?;
    let load = move || {
        let mut source = Source::of_backup(file)?;
        Handle::current().block_on(source.copy_to(&mut *store, None))?;
        set_management_keys(&state_dir, source.manifest.keys)
    };
    tokio::task::spawn_blocking(load).await?.with_context(|| format!("cannot load {}", path.display()))?;
    fs::remove_file(&path)?;
    // Were it to come back after a power cut, it would undo what has been written since.
    Ok(File::open(path.parent().unwrap_or(&path))?.sync_all()?)
}
