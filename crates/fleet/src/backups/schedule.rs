//! Takes the backups that are due, one at a time, and keeps the last few of each cluster.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, Client, ResourceExt};
use slipway_api::Cluster;
use slipway_api::backup::{BACKED_UP, BackupStore, Backups, LastBackup};
use slipway_api::condition::{self, Finding};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::schedule::Schedule;
use slipway_backup::{Passphrase, Sealer};
use slipway_control_plane::DirectAccess;
use slipway_operator::{Cache, Key, describe, status_code};
use tokio::runtime::Handle;

use super::shelves::Shelf;
use super::transfer;

const TICK: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// They sort by age.
const FILE_NAME: &str = "%Y%m%dT%H%M%SZ.backup";

/// Runs until it is dropped.
pub async fn keep_schedules(clusters: &Cache<Cluster>, access: &DirectAccess) {
    let mut failed = HashMap::<Key, Instant>::new();
    loop {
        tokio::time::sleep(TICK).await;
        failed.retain(|_, then| then.elapsed() < AFTER_FAILURE);
        if clusters.fresh().await.is_err() {
            continue;
        }
        for cluster in clusters.select(is_due) {
            let key = Key::of(&*cluster);
            let Some(wish) = cluster.spec.backups.as_ref().filter(|_| !failed.contains_key(&key)) else { continue };
            let taken = take(access, &cluster, wish).await;
            let recorded = record(clusters, &cluster, &taken).await;
            if let Err(error) = taken.and(recorded) {
                tracing::warn!(cluster = %key, "its backup: {}", describe(&error));
                failed.insert(key, Instant::now());
            }
        }
    }
}

/// The first is taken at once, so that a mistake shows. A schedule that cannot be read is such a mistake.
fn is_due(cluster: &Cluster) -> bool {
    let Some((wish, status)) = cluster.spec.backups.as_ref().zip(cluster.status.as_ref()) else { return false };
    let last = status.last_backup.as_ref().filter(|_| condition::holds(&status.conditions, BACKED_UP));
    let next = last.and_then(|last| Schedule::new(&wish.schedule).ok()?.after(last.time.0));
    status.version.is_some()
        && cluster.metadata.deletion_timestamp.is_none()
        && next.is_none_or(|next| next <= Timestamp::now())
}

async fn take(access: &DirectAccess, cluster: &Cluster, wish: &Backups) -> Result<LastBackup> {
    Schedule::new(&wish.schedule).map_err(anyhow::Error::msg).context("spec.backups.schedule")?;
    let (key, now, keep) = (Key::of(cluster), Timestamp::now(), wish.keep.into());
    let folder = format!("{key}/{}", cluster.id().unwrap_or_default());
    let opened = open(&access.client, &wish.store, &folder).await;
    let (shelf, passphrase) = opened.with_context(|| format!("BackupStore {}", wish.store))?;
    let access = access.clone();
    let work = move || {
        let location = shelf.put(&now.strftime(FILE_NAME).to_string(), |out| {
            let sealer = Sealer::new(out, passphrase.as_ref())?;
            Handle::current().block_on(transfer::back_up(&access, &key, sealer))?.finish()?;
            Ok(())
        })?;
        surplus(shelf.files()?, keep)
            .iter()
            .try_for_each(|file| shelf.remove(file))
            .context("cannot delete an old one")?;
        Ok(LastBackup { time: Time(now), location })
    };
    tokio::task::spawn_blocking(work).await?
}

async fn open(client: &Client, name: &str, folder: &str) -> Result<(Shelf, Option<Passphrase>)> {
    let store =
        Api::<BackupStore>::all(client.clone()).get_opt(name).await?.context("there is none of this name")?.spec;
    let read = async |name: &str, key: &str| {
        let secret = Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE).get_opt(name).await?;
        let value = secret.and_then(|secret| secret.data?.remove(key));
        value
            .map(|value| value.0)
            .with_context(|| format!("namespace {SYSTEM_NAMESPACE} has no Secret {name} with the key {key}"))
    };
    let passphrase = match &store.passphrase_secret {
        Some(name) => Some(Passphrase::new(&read(name, "passphrase").await?).context("spec.passphraseSecret")?),
        None => None,
    };
    let Some(s3) = &store.s3 else {
        return Ok((Shelf::in_directory(store.directory.unwrap_or_default().as_ref(), folder)?, passphrase));
    };
    let id = String::from_utf8(read(&s3.credentials_secret, "AWS_ACCESS_KEY_ID").await?)?;
    let secret = String::from_utf8(read(&s3.credentials_secret, "AWS_SECRET_ACCESS_KEY").await?)?;
    Ok((Shelf::in_bucket(s3, [id.trim(), secret.trim()], folder)?, passphrase))
}

/// Files with other names are someone else's.
fn surplus(mut files: Vec<String>, keep: usize) -> Vec<String> {
    files.retain(|file| DateTime::strptime(FILE_NAME, file).is_ok());
    files.sort();
    files.truncate(files.len().saturating_sub(keep));
    files
}

async fn record(clusters: &Cache<Cluster>, cluster: &Cluster, taken: &Result<LastBackup>) -> Result<()> {
    while let Some(latest) = clusters.fetch(&Key::of(cluster)).await?.filter(|latest| latest.uid() == cluster.uid()) {
        let mut status = latest.status.clone().unwrap_or_default();
        let finding =
            taken.as_ref().map_or_else(|error| Finding::no("Failed", describe(error)), |_| Finding::yes(BACKED_UP));
        condition::set(&mut status.conditions, BACKED_UP, finding, latest.metadata.generation, Timestamp::now());
        status.last_backup = taken.as_ref().ok().cloned().or(status.last_backup);
        match clusters.set_status(&latest, status).await {
            Err(error) if status_code(&error) == Some(409) => {}
            other => return other.map(drop),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_oldest_of_its_own_files_go() {
        let files = "20260103T000000Z.backup notes.txt 20260101T000000Z.backup 20250101T000000Z.backup.copy 20260102T000000Z.backup";
        let surplus = |keep| super::surplus(files.split(' ').map(str::to_owned).collect(), keep).join(" ");
        assert_eq!([surplus(1), surplus(3)], ["20260101T000000Z.backup 20260102T000000Z.backup", ""]);
    }
}
