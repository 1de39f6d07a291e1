//! As much of the management API as the user may see.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::api::ListParams;
use kube::{Api, Client};
use slipway_api::cluster::Phase;
use slipway_api::metal::{BareMetalDiscovery, BareMetalHardware};
use slipway_api::{Cluster, Site, Workspace};
use slipway_operator::{Cache, Key, Kind, Selection, Subscription};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const PROBE_PERIOD: Duration = Duration::from_secs(3);

/// A kind that the user may not list is `None`.
pub struct Fleet {
    pub client: Client,
    pub namespace: Option<String>,
    pub clusters: Cache<Cluster>,
    pub workspaces: Option<Cache<Workspace>>,
    pub sites: Option<Cache<Site>>,
    pub hardware: Option<Cache<BareMetalHardware>>,
    pub discoveries: Option<Cache<BareMetalDiscovery>>,
    /// Is told of every change. Its value says whether the management API answers, which caches do not tell.
    pub changes: watch::Sender<bool>,
    _subscriptions: Vec<Subscription>,
    _probe: AbortOnDropHandle<()>,
}

impl Fleet {
    pub async fn watch(client: &Client, namespace: Option<String>) -> Result<Self> {
        let api =
            namespace.as_ref().map_or_else(|| Api::all(client.clone()), |own| Api::namespaced(client.clone(), own));
        list_one::<Cluster>(&api).await?;
        let clusters = match &namespace {
            Some(own) => Cache::within(client, own, Selection::default()),
            None => Cache::all(client),
        };
        let (workspaces, sites, hardware, discoveries, ()) = tokio::try_join!(
            permitted(client),
            permitted(client),
            permitted(client),
            permitted(client),
            clusters.fresh()
        )?;
        let changes = watch::Sender::new(true);
        let subscriptions = [
            Some(announce(&clusters, &changes)),
            sites.as_ref().map(|cache| announce(cache, &changes)),
            hardware.as_ref().map(|cache| announce(cache, &changes)),
            discoveries.as_ref().map(|cache| announce(cache, &changes)),
        ];
        Ok(Self {
            client: client.clone(),
            namespace,
            clusters,
            workspaces,
            sites,
            hardware,
            discoveries,
            _subscriptions: subscriptions.into_iter().flatten().collect(),
            _probe: AbortOnDropHandle::new(tokio::spawn(probe(api, changes.clone()))),
            changes,
        })
    }

    /// Whether a cluster is known to run, and is to stay awake. Otherwise a request could wake it.
    pub fn is_open(&self, cluster: &Key) -> bool {
        let answers = *self.changes.borrow();
        answers
            && self.clusters.get(cluster).is_some_and(|cluster| {
                matches!(cluster.phase(), Phase::Ready | Phase::Upgrading)
                    && !cluster.is_to_sleep()
                    && cluster.metadata.deletion_timestamp.is_none()
            })
    }
}

pub fn announce<K: Kind, T: Send + Sync + 'static>(cache: &Cache<K>, changes: &watch::Sender<T>) -> Subscription {
    let changes = changes.clone();
    cache.observe(move |_| changes.send_modify(|_| {}))
}

pub fn listed<K: Kind>(cache: Option<&Cache<K>>) -> Vec<Arc<K>> {
    cache.map(Cache::list).unwrap_or_default()
}

async fn list_one<K: Kind>(api: &Api<K>) -> kube::Result<()> {
    api.list_metadata(&ListParams::default().limit(1)).await.map(drop)
}

async fn permitted<K: Kind<DynamicType = ()>>(client: &Client) -> Result<Option<Cache<K>>> {
    match list_one(&Api::<K>::all(client.clone())).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() => return Ok(None),
        other => other?,
    }
    let cache = Cache::all(client);
    cache.fresh().await.map(|()| Some(cache))
}

async fn probe(api: Api<Cluster>, answers: watch::Sender<bool>) {
    loop {
        tokio::time::sleep(PROBE_PERIOD).await;
        let now = tokio::time::timeout(PROBE_PERIOD * 3, list_one(&api)).await.is_ok_and(|listed| listed.is_ok());
        answers.send_if_modified(|before| std::mem::replace(before, now) != now);
    }
}
