//! Moves objects between a DataStore and a backup. Its streams block, so each transfer needs a thread of its own.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::names::{SYSTEM_NAMESPACE, annotation, check_label};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_backup::{ClusterRecord, Manifest, Object, Purpose, Reader, Subject, Writer};
use slipway_control_plane::{DirectAccess, Entry, Store, check_root_keys};
use slipway_operator::Key;

use super::staging::Staging;
use crate::blueprint::new_id;
use crate::cluster_of;

const BATCH_OBJECTS: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

pub async fn back_up<W: Write>(access: &DirectAccess, cluster: &Key, out: W) -> Result<W> {
    let (mut store, manifest) = snapshot(access, cluster).await?;
    write_backup(&mut *store, &manifest, out).await
}

/// Events, and whatever else expires, are left out.
pub async fn write_backup<W: Write>(store: &mut dyn Store, manifest: &Manifest, out: W) -> Result<W> {
    let (mut writer, mut cursor) = (Writer::new(out, manifest)?, Vec::new());
    while let Some(entries) = store.read(&mut cursor).await? {
        objects_of(entries).try_for_each(|object| writer.add(&object))?;
    }
    writer.finish()
}

/// With no `purpose`, every object is written as it is.
pub async fn read_backup(
    reader: &mut Reader<impl Read>,
    store: &mut dyn Store,
    purpose: Option<Purpose>,
) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some(object) = reader.next_object()? {
        bytes += object.value.len();
        batch.push(object);
        if batch.len() == BATCH_OBJECTS || bytes > BATCH_BYTES {
            write(store, batch.drain(..), purpose).await?;
            bytes = 0;
        }
    }
    write(store, batch.into_iter(), purpose).await
}

/// Returns the name by which `target` can then ask for it.
pub async fn stage_restore(access: &DirectAccess, target: &Key, backup: impl Read) -> Result<String> {
    let mut reader = Reader::new(backup)?;
    let manifest = reader.manifest.clone();
    let record = manifest.cluster().context("it is the backup of a whole installation")?;
    check_label(&record.id).map_err(anyhow::Error::msg).context("its cluster's id")?;
    check_root_keys(&manifest.keys)?;
    let planes = Api::<TenantControlPlane>::namespaced(access.client.clone(), SYSTEM_NAMESPACE);
    if let Some(plane) = planes.get_opt(&record.id).await? {
        let (id, holder) = (&record.id, cluster_of(&plane).map(|key| key.to_string()).unwrap_or_default());
        ensure!(
            !plane.is_retained(),
            "its data has been retained; recover that, or run `slipway delete {id} --retained`"
        );
        ensure!(
            holder == target.to_string(),
            "it is of cluster {holder}, which is still there; replace that one, or clone it"
        );
    }
    let fill = async |store: &mut dyn Store| read_backup(&mut reader, store, Some(Purpose::Restore)).await;
    Staging::fill(access, target, &manifest, fill).await
}

/// Likewise.
pub async fn stage_clone(access: &DirectAccess, original: &Key, target: &Key) -> Result<(String, Manifest)> {
    let (mut source, mut manifest) = snapshot(access, original).await?;
    manifest.keys.clear();
    if let Subject::Cluster(record) = &mut manifest.subject {
        (record.id, record.endpoint) = (new_id(), None);
    }
    let fill = async |store: &mut dyn Store| {
        let mut cursor = Vec::new();
        while let Some(entries) = source.read(&mut cursor).await? {
            write(store, objects_of(entries), Some(Purpose::Clone)).await?;
        }
        Ok(())
    };
    Ok((Staging::fill(access, target, &manifest, fill).await?, manifest))
}

async fn snapshot(access: &DirectAccess, key: &Key) -> Result<(Box<dyn Store>, Manifest)> {
    let look = async || {
        let cluster = Api::<Cluster>::namespaced(access.client.clone(), &key.namespace).get_opt(&key.name).await?;
        let cluster = cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let cluster =
            cluster.with_context(|| format!("there is no cluster {} in namespace {}", key.name, key.namespace))?;
        ensure!(!cluster.spec.is_attached(), "cluster {} is attached, so Slipway does not have its data", key.name);
        ensure!(!cluster.annotations().contains_key(annotation::RESTORE), "cluster {} is being restored", key.name);
        let planes = Api::<TenantControlPlane>::namespaced(access.client.clone(), SYSTEM_NAMESPACE);
        let plane = planes.get_opt(cluster.id().unwrap_or("none")).await?;
        let plane =
            plane.filter(|plane| plane.annotations().get(annotation::CLUSTER_UID) == cluster.metadata.uid.as_ref());
        Ok((plane.with_context(|| format!("cluster {} has no control plane yet", key.name))?, cluster))
    };
    let (plane, _) = look().await?;
    let (store, keys) = (access.snapshot(&plane).await?, access.root_keys(&plane).await?);
    // A deletion, a restore or a move that began just before would have left only a part to be read.
    let (later, cluster) = look().await?;
    let place =
        |plane: &TenantControlPlane| (plane.uid(), plane.status.clone().map(|status| status.storage.data_store_name));
    ensure!(place(&later) == place(&plane), "cluster {} has just moved; try again", key.name);

    let status = cluster.status.unwrap_or_default();
    let record = ClusterRecord {
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        id: plane.name_any(),
        spec: json!(cluster.spec),
        version: later.status.and_then(|status| {
            let version = status.kubernetes_resources.version;
            version.target.or(version.version)
        }),
        endpoint: status.endpoint,
        seeded_providers: status.seeded_providers,
        volumes: status.volumes,
    };
    Ok((store, Manifest { taken_at: Timestamp::now(), subject: Subject::Cluster(record), keys }))
}

fn objects_of(entries: Vec<Entry>) -> impl Iterator<Item = Object> {
    entries.into_iter().filter(|entry| !entry.expires).map(|Entry { key, value, .. }| Object { key, value })
}

async fn write(store: &mut dyn Store, objects: impl Iterator<Item = Object>, purpose: Option<Purpose>) -> Result<()> {
    let mut entries = Vec::new();
    for object in objects {
        let kept = if let Some(purpose) = purpose { purpose.adapt(object)? } else { Some(object) };
        entries.extend(kept.map(|Object { key, value }| Entry { key, value, expires: false }));
    }
    store.write(&entries).await
}
