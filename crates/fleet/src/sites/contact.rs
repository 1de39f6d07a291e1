//! What a hub sees of another Slipway, for as long as that answers.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use slipway_api::names::{self, SYSTEM_NAMESPACE, annotation, label};
use slipway_api::quantity::Resources;
use slipway_api::{Cluster, Site};
use slipway_operator::{Cache, Key, Queue, Selection, Subscription, status_code};
use slipway_provider::fingerprint;
use tokio::sync::{Mutex, Semaphore};

use crate::Access;
use crate::clusters::owner_of_kubeconfig;

/// Each takes a connection of its own.
const WRITES_AT_ONCE: usize = 16;
const COPIES_NAMESPACE: &str = "hub-";

pub struct Contact {
    pub access: Access,
    pub client: Client,
    pub hub: String,
    /// All that the Site has.
    pub clusters: Cache<Cluster>,
    kubeconfigs: Cache<Secret>,
    /// Those that the Site has been asked to make.
    namespaces: Mutex<HashSet<String>>,
    pub turns: Semaphore,
    _subscriptions: [Subscription; 2],
}

impl Contact {
    /// The hub's Clusters are poked in `queue` when their copies change.
    pub fn new(access: Access, client: Client, hub: &str, queue: &Queue) -> Self {
        let trim = |secret: &mut Secret| {
            secret.data.take_if(|_| secret.metadata.namespace.iter().all(|name| !name.starts_with(COPIES_NAMESPACE)));
        };
        let kubeconfigs =
            Cache::start(&client, (), Selection { labels: label::CLUSTER_ID, trim, ..Selection::default() });
        let (clusters, [one, two]) = (Cache::all(&client), [hub, hub].map(str::to_owned));
        let copies = clusters.clone();
        let _subscriptions = [
            queue.follow(&clusters, move |copy| original_of(&one, copy)),
            queue.follow(&kubeconfigs, move |secret| original_of(&two, &*copies.get(&owner_of_kubeconfig(secret)?)?)),
        ];
        let (namespaces, turns) = (Mutex::default(), Semaphore::new(WRITES_AT_ONCE));
        Self { access, client, hub: hub.to_owned(), clusters, kubeconfigs, namespaces, turns, _subscriptions }
    }

    pub async fn fresh(&self) -> Result<()> {
        self.clusters.fresh().await?;
        self.kubeconfigs.fresh().await
    }

    /// That of this Cluster, or of an earlier one of its name.
    pub fn copy_of(&self, cluster: &Key) -> Option<Arc<Cluster>> {
        self.clusters.get(&copy_key(&self.hub, cluster)).filter(|copy| original_of(&self.hub, copy).is_some())
    }

    pub fn originals(&self) -> Vec<Key> {
        self.clusters.list().iter().filter_map(|copy| original_of(&self.hub, copy)).collect()
    }

    pub fn kubeconfig_of(&self, copy: &Cluster) -> Option<String> {
        let secret = self.kubeconfigs.find(&copy.namespace()?, &names::kubeconfig_secret(&copy.name_any()))?;
        String::from_utf8(secret.data.as_ref()?.get(names::KUBECONFIG_KEY)?.0.clone()).ok()
    }

    pub async fn create(&self, copy: &Cluster) -> Result<Cluster> {
        let (_turn, namespace) = (self.turns.acquire().await?, copy.namespace().unwrap_or_default());
        self.ensure_namespace(&namespace).await?;
        let created = self.clusters.create(copy).await;
        if created.as_ref().is_err_and(|error| status_code(error) == Some(404)) {
            self.namespaces.lock().await.remove(&namespace);
        }
        created
    }

    async fn ensure_namespace(&self, name: &str) -> Result<()> {
        let mut known = self.namespaces.lock().await;
        if !known.contains(name) {
            let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
            let namespace = Namespace { metadata, ..Namespace::default() };
            match Api::all(self.client.clone()).create(&PostParams::default(), &namespace).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                other => drop(other?),
            }
            known.insert(name.to_owned());
        }
        Ok(())
    }

    /// How many Clusters it has from this hub, and what all others have reserved.
    pub fn census(&self) -> (usize, Resources) {
        let (own, others): (Vec<_>, Vec<_>) =
            self.clusters.list().into_iter().partition(|cluster| original_of(&self.hub, cluster).is_some());
        let hosted = others.iter().filter(|cluster| cluster.remote_site().is_none() && !cluster.spec.is_attached());
        let mut reserved = Resources::default();
        hosted.filter_map(|cluster| cluster.grant()).for_each(|grant| reserved.add(&grant.load()));
        (own.len(), reserved)
    }
}

/// Where a Site has the copy of a hub's Cluster. Each namespace of each hub has one of its own there.
pub fn copy_key(hub: &str, cluster: &Key) -> Key {
    Key::new(&format!("{COPIES_NAMESPACE}{}", fingerprint([hub, &cluster.namespace].into())), &cluster.name)
}

/// A Site can speak only of the Cluster that a copy's own place stands for.
fn original_of(hub: &str, copy: &Cluster) -> Option<Key> {
    let original: Key = copy.annotation(annotation::HUB_CLUSTER)?.parse().ok()?;
    (copy_key(hub, &original) == Key::of(copy)).then_some(original)
}

/// What tells one Slipway from another.
pub async fn id_of(management: &Client) -> Result<String> {
    let namespace = Api::<Namespace>::all(management.clone()).get_metadata_opt(SYSTEM_NAMESPACE).await?;
    namespace.and_then(|namespace| namespace.uid()).context("it has no Slipway")
}

pub async fn access_to(hub: &Client, site: &Site) -> Result<Access> {
    let reference = site.spec.kubeconfig_secret_ref.as_ref().context("it is this Slipway")?;
    let (name, key) = (&reference.name, reference.key());
    let secret = Api::<Secret>::namespaced(hub.clone(), SYSTEM_NAMESPACE).get_opt(name).await?;
    let content = secret.and_then(|secret| secret.data?.remove(key));
    let content =
        content.with_context(|| format!("namespace {SYSTEM_NAMESPACE} has no Secret {name} with the key {key}"))?;
    Access::parse(&content.0, None).with_context(|| format!("the kubeconfig in Secret {name}"))
}
