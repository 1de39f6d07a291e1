//! A watched copy of the objects of one kind.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::core::{DeserializeGuard, NamespaceResourceScope};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Key;
use crate::index::Index;

const CATCH_UP_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub trait Kind:
    Resource<DynamicType: Clone + Send + Sync> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType: Clone + Send + Sync>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Which objects a cache holds, and how much of each.
pub struct Selection<K> {
    pub labels: &'static str,
    pub fields: String,
    pub trim: fn(&mut K),
    /// A kind that the server does not have counts as one without objects.
    pub is_optional: bool,
    /// The group in which [`Cache::group`] finds an object.
    pub group: fn(&K) -> Option<&str>,
    /// Further groups.
    pub tags: fn(&K) -> Vec<String>,
}

impl<K> Default for Selection<K> {
    fn default() -> Self {
        Self {
            labels: "",
            fields: String::new(),
            trim: |_| {},
            is_optional: false,
            group: |_| None,
            tags: |_| Vec::new(),
        }
    }
}

/// The watch ends when the last clone is dropped.
#[derive(Clone)]
pub struct Cache<K: Kind> {
    pub(crate) client: Client,
    pub(crate) kind: K::DynamicType,
    shared: Arc<Shared<K>>,
    _watch: Arc<AbortOnDropHandle<()>>,
}

type Observer<K> = Box<dyn Fn(&K) + Send + Sync>;

struct Shared<K> {
    objects: RwLock<Index<K>>,
    observers: Mutex<Vec<Weak<Observer<K>>>>,
    progress: watch::Sender<Progress>,
}

/// Resource versions, which for one kind on one server only grow.
#[derive(Default)]
struct Progress {
    listed: bool,
    seen: u64,
    written: u64,
}

/// Keeps a callback registered.
pub struct Subscription(#[expect(dead_code, reason = "held for its drop")] pub(crate) Box<dyn Send + Sync>);

impl<K: Kind<DynamicType = ()>> Cache<K> {
    pub fn all(client: &Client) -> Self {
        Self::start(client, (), Selection::default())
    }

    /// Unlike a selection by field, it needs no right to the other namespaces.
    pub fn within(client: &Client, namespace: &str, selection: Selection<K>) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self::of(Api::namespaced(client.clone(), namespace), client, (), selection)
    }
}

impl<K: Kind> Cache<K> {
    pub fn start(client: &Client, kind: K::DynamicType, selection: Selection<K>) -> Self {
        Self::of(Api::all_with(client.clone(), &kind), client, kind, selection)
    }

    fn of(api: Api<DeserializeGuard<K>>, client: &Client, kind: K::DynamicType, selection: Selection<K>) -> Self {
        let objects = Index::new(selection.group, selection.tags).into();
        let shared = Arc::new(Shared { objects, observers: Mutex::default(), progress: Default::default() });
        let watch = tokio::spawn(follow(api, selection, shared.clone()));
        Self { client: client.clone(), kind, shared, _watch: Arc::new(AbortOnDropHandle::new(watch)) }
    }

    /// Waits until the cache has filled and shows every write that was made through it.
    /// Before that, an absent object means nothing.
    pub async fn fresh(&self) -> Result<()> {
        let mut progress = self.shared.progress.subscribe();
        let written = progress.borrow().written;
        let caught_up = progress.wait_for(|progress| progress.listed && progress.seen >= written);
        let outcome = tokio::time::timeout(CATCH_UP_LIMIT, caught_up).await.map(drop);
        outcome.ok().with_context(|| format!("the watch of {} is behind", K::plural(&self.kind)))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.find(&key.namespace, &key.name)
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.shared.objects.read().get(namespace, name).cloned()
    }

    /// In order of namespace and name.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.select(|_| true)
    }

    pub fn select(&self, wanted: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.shared.objects.read().all().filter(|object| wanted(object)).cloned().collect()
    }

    /// It looks at no object of another namespace.
    pub fn select_in(&self, namespace: &str, wanted: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.shared.objects.read().within(namespace).filter(|object| wanted(object)).cloned().collect()
    }

    /// Unlike [`Self::select`], it looks at no other object.
    pub fn group(&self, name: &str) -> Vec<Arc<K>> {
        self.shared.objects.read().group(name).cloned().collect()
    }

    /// Calls `observer` with each object that is added, changed or deleted. It must be quick.
    pub fn observe(&self, observer: impl Fn(&K) + Send + Sync + 'static) -> Subscription {
        let observer: Arc<Observer<K>> = Arc::new(Box::new(observer));
        self.shared.observers.lock().push(Arc::downgrade(&observer));
        Subscription(Box::new(observer))
    }

    /// Like [`Self::observe`], but not for a change that leaves an object's `essence` as it was.
    pub fn observe_changes<E: Hash + 'static>(
        &self,
        essence: fn(&K) -> E,
        observer: impl Fn(&K) + Send + Sync + 'static,
    ) -> Subscription {
        let (shared, hasher, known) = (self.shared.clone(), RandomState::new(), Mutex::new(HashMap::new()));
        self.observe(move |object| {
            let (key, digest) = (Key::of(object), hasher.hash_one((&object.meta().uid, essence(object))));
            if shared.objects.read().get(&key.namespace, &key.name).is_none() {
                known.lock().remove(&key);
            } else if known.lock().insert(key, digest) == Some(digest) {
                return;
            }
            observer(object);
        })
    }

    /// Makes [`Self::fresh`] wait for this version of an object that the cache selects.
    pub fn expect(&self, written: &K) {
        self.shared.progress.send_modify(|progress| progress.written = progress.written.max(version(written)));
    }
}

async fn follow<K: Kind>(api: Api<DeserializeGuard<K>>, selection: Selection<K>, shared: Arc<Shared<K>>) {
    let config = watcher::Config {
        label_selector: Some(selection.labels.to_owned()).filter(|labels| !labels.is_empty()),
        field_selector: Some(selection.fields).filter(|fields| !fields.is_empty()),
        ..watcher::Config::default()
    };
    // One object that cannot be read must not hide the others.
    let read = |guard: DeserializeGuard<K>| match guard.0 {
        Ok(mut object) => {
            object.meta_mut().managed_fields = None;
            (selection.trim)(&mut object);
            Some(Arc::new(object))
        }
        Err(invalid) => {
            tracing::warn!(name = invalid.metadata.name, "ignoring an unreadable object: {}", invalid.error);
            None
        }
    };

    let mut events = watcher::watcher(api, config).boxed();
    let (mut listing, mut covered, mut failures) = (BTreeMap::new(), 0, 0);
    while let Some(event) = events.next().await {
        match event {
            // A list shows every write that was made before it began, even of objects that have gone since.
            Ok(Event::Init) => (listing, covered) = (BTreeMap::new(), shared.progress.borrow().written),
            Ok(Event::InitApply(guard)) => {
                covered = covered.max(version(&guard));
                listing.extend(read(guard).map(|object| (Key::of(&*object), object)));
            }
            Ok(Event::InitDone) => {
                failures = 0;
                shared.replace(std::mem::take(&mut listing), covered);
            }
            Ok(Event::Apply(guard)) => {
                failures = 0;
                shared.update(Key::of(&guard), version(&guard), read(guard));
            }
            Ok(Event::Delete(guard)) => shared.update(Key::of(&guard), version(&guard), None),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if selection.is_optional && status.code == 404 =>
            {
                failures += 1;
                shared.replace(BTreeMap::new(), covered);
                tokio::time::sleep(crate::backoff(failures)).await;
            }
            Err(error) => {
                tracing::debug!("a watch failed: {error}");
                failures += 1;
                tokio::time::sleep(crate::backoff(failures).min(LONGEST_RETRY)).await;
            }
        }
    }
}

impl<K: Kind> Shared<K> {
    fn update(&self, key: Key, version: u64, new: Option<Arc<K>>) {
        let old = self.objects.write().set(key, new.clone());
        self.announce(version, new.or(old).as_slice());
    }

    fn replace(&self, listing: BTreeMap<Key, Arc<K>>, version: u64) {
        let mut touched: Vec<Arc<K>> = listing.values().cloned().collect();
        let mut objects = self.objects.write();
        let gone =
            Vec::from_iter(objects.all().map(|object| Key::of(&**object)).filter(|key| !listing.contains_key(key)));
        touched.extend(gone.into_iter().filter_map(|key| objects.set(key, None)));
        listing.into_iter().for_each(|(key, object)| drop(objects.set(key, Some(object))));
        drop(objects);
        self.announce(version, &touched);
    }

    fn announce(&self, version: u64, touched: &[Arc<K>]) {
        self.progress.send_modify(|progress| (progress.listed, progress.seen) = (true, progress.seen.max(version)));
        self.observers.lock().retain(|observer| {
            observer.upgrade().inspect(|observer| touched.iter().for_each(|object| observer(object))).is_some()
        });
    }
}

fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}
