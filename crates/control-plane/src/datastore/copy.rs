//! Copies a control plane's objects from one DataStore to another, a page at a time.
//!
//! The copies get higher resource versions than any that the source has given out. A watcher that comes back with an
//! old one is then told that it is too old, and lists anew. With a lower one it would wait in silence.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Account, Entry, Settings, Store};

pub struct Copy {
    pub from: Arc<Settings>,
    pub to: Arc<Settings>,
    pub account: Account,
}

/// It does not depend on the order of the entries.
#[derive(Debug, Default, PartialEq)]
struct Summary {
    count: u64,
    digest: u64,
}

impl Copy {
    /// Whether the target has data under the same schema, which must not be the source's own under another name.
    pub async fn is_target_taken(&self) -> Result<bool> {
        let (mut source, mut target) = self.connect().await?;
        if target.read(&mut Vec::new()).await?.is_none() {
            return Ok(false);
        }
        let is_same = source.identity().await? == target.identity().await?;
        ensure!(!is_same, "DataStores {} and {} are the same server", self.from.name, self.to.name);
        Ok(true)
    }

    /// Does what may take long, and can be done while the control plane runs.
    pub async fn prepare(self) -> Result<()> {
        let (mut source, mut target) = self.connect().await?;
        self.clear(&mut *source, &mut *target).await
    }

    /// Locks the control plane out of the source, which is otherwise left as it is.
    pub async fn run(self) -> Result<()> {
        let (mut source, mut target) = self.connect().await?;
        source.revoke().await?;
        self.clear(&mut *source, &mut *target).await?;
        let mut cursor = Vec::new();
        while let Some(mut entries) = source.read(&mut cursor).await? {
            entries.retain(|entry| !is_of_a_replica(entry));
            target.write(&entries).await?;
        }
        // The source is read again, since an etcd that demands no identities locks nobody out.
        let (wanted, found) = tokio::try_join!(summarise(&mut *source), summarise(&mut *target))?;
        ensure!(wanted == found, "the copy differs: it has {} objects, and the source {}", found.count, wanted.count);
        Ok(())
    }

    async fn connect(&self) -> Result<(Box<dyn Store>, Box<dyn Store>)> {
        tokio::try_join!(self.from.connect(&self.account), self.to.connect(&self.account))
    }

    async fn clear(&self, source: &mut dyn Store, target: &mut dyn Store) -> Result<()> {
        let revision = source.revision().await?;
        let steps = async {
            target.erase().await?;
            target.grant().await?;
            target.raise(revision).await
        };
        steps.await.with_context(|| format!("DataStore {}", self.to.name))
    }
}

/// What API servers note about themselves, and would be believed for an hour.
fn is_of_a_replica(entry: &Entry) -> bool {
    entry.key.starts_with(b"masterleases/") || entry.key.starts_with(b"peerserverleases/")
}

async fn summarise(store: &mut dyn Store) -> Result<Summary> {
    let (mut summary, mut cursor) = (Summary::default(), Vec::new());
    while let Some(entries) = store.read(&mut cursor).await? {
        for entry in entries.iter().filter(|entry| !entry.expires && !is_of_a_replica(entry)) {
            let mut hasher = DefaultHasher::new();
            (&entry.key, &entry.value).hash(&mut hasher);
            summary = Summary { count: summary.count + 1, digest: summary.digest.wrapping_add(hasher.finish()) };
        }
    }
    Ok(summary)
}
