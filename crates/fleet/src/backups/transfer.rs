//! Moves objects between a DataStore and a backup. Its streams block, so each transfer needs a thread of its own.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::names::{SYSTEM_NAMESPACE, annotation, check_label};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_backup::{ClusterRecord, Manifest, Purpose, Subject};
use slipway_control_plane::{DirectAccess, Store, check_root_keys};
use slipway_operator::Key;

pub use super::source::Source;
use super::staging::Staging;
use crate::blueprint::new_id;
use crate::cluster_of;
use crate::sites::door_to;

pub async fn back_up<W: Write>(access: &DirectAccess, cluster: &Key, out: W) -> Result<W> {
    open(access, cluster).await?.write_backup(out).await
}

/// Returns the name by which `target` can then ask for it.
pub async fn stage_restore(access: &DirectAccess, target: &Key, backup: impl Read) -> Result<String> {
    let source = Source::of_backup(backup)?;
    check_root_keys(&source.manifest.keys)?;
    stage(access, target, source).await
}

/// The same, for a source that may be a clone's, and so have no keys.
pub(crate) async fn stage(access: &DirectAccess, target: &Key, mut source: Source<'_>) -> Result<String> {
    let manifest = source.manifest.clone();
    let record = manifest.cluster().context("it is the backup of a whole installation")?;
    check_label(&record.id).map_err(anyhow::Error::msg).context("its cluster's id")?;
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
    Staging::fill(access, target, &manifest, async |store| source.copy_to(store, Some(Purpose::Restore)).await).await
}

/// Like [`stage_restore`].
pub async fn stage_clone(access: &DirectAccess, original: &Key, target: &Key) -> Result<(String, Manifest)> {
    let mut source = open(access, original).await?;
    let mut manifest = Manifest { keys: Default::default(), ..source.manifest.clone() };
    if let Subject::Cluster(record) = &mut manifest.subject {
        (record.id, record.endpoint) = (new_id(), None);
    }
    let fill = async |store: &mut dyn Store| source.copy_to(store, Some(Purpose::Clone)).await;
    Ok((Staging::fill(access, target, &manifest, fill).await?, manifest))
}

/// A cluster as it is now, at whichever Site.
pub(crate) async fn open(access: &DirectAccess, key: &Key) -> Result<Source<'static>> {
    let cluster = living(access, key).await?;
    let Some(site) = cluster.remote_site() else { return snapshot(access, key).await };
    let (door, copy) = door_to(&access.client, site, key).await?;
    let mut source = door.back_up(copy).with_context(|| format!("Site {site}"))?;
    match &mut source.manifest.subject {
        Subject::Cluster(record) if cluster.id() == Some(&record.id) => {
            (record.namespace, record.spec) = (key.namespace.clone(), json!(cluster.spec));
            record.endpoint = cluster.status.and_then(|status| status.endpoint);
        }
        _ => bail!("Site {site} has sent the backup of another cluster"),
    }
    Ok(source)
}

async fn living(access: &DirectAccess, key: &Key) -> Result<Cluster> {
    let cluster = Api::<Cluster>::namespaced(access.client.clone(), &key.namespace).get_opt(&key.name).await?;
    let cluster = cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
    let cluster =
        cluster.with_context(|| format!("there is no cluster {} in namespace {}", key.name, key.namespace))?;
    ensure!(!cluster.spec.is_attached(), "cluster {} is attached, so Slipway does not have its data", key.name);
    ensure!(!cluster.annotations().contains_key(annotation::RESTORE), "cluster {} is being restored", key.name);
    Ok(cluster)
}

async fn snapshot(access: &DirectAccess, key: &Key) -> Result<Source<'static>> {
    let look = async || {
        let cluster = living(access, key).await?;
        let planes = Api::<TenantControlPlane>::namespaced(access.client.clone(), SYSTEM_NAMESPACE);
        let plane = planes.get_opt(cluster.id().unwrap_or("none")).await?;
        let plane =
            plane.filter(|plane| plane.annotations().get(annotation::CLUSTER_UID) == cluster.metadata.uid.as_ref());
        anyhow::Ok((plane.with_context(|| format!("cluster {} has no control plane yet", key.name))?, cluster))
    };
    let (plane, _) = look().await?;
    let (store, keys) = (access.snapshot(&plane).await?, access.root_keys(&plane).await?);
    // A deletion, a restore or a move that began just before would have left only a part to be read.
    let (later, cluster) = look().await?;
    let place =
        |plane: &TenantControlPlane| (plane.uid(), plane.status.clone().map(|status| status.storage.data_store_name));
    let is_here = cluster.remote_site().is_none();
    ensure!(is_here && place(&later) == place(&plane), "cluster {} has just moved; try again", key.name);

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
    Ok(Source::of_store(store, Manifest { taken_at: Timestamp::now(), subject: Subject::Cluster(record), keys }))
}
