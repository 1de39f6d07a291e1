//! Admits Clusters to their workspaces, and gives them Sites. It writes nothing: the Cluster controller records what it
//! says, in a write that it makes anyway.
//!
//! Room is reserved as it is given, before any status says so, so that no two Clusters get the last of it.

mod ledger;
mod rights;
mod room;
mod scheduler;
mod siting;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use slipway_api::cluster::ClusterStatus;
use slipway_api::condition::{self, Finding};
use slipway_api::names::annotation;
use slipway_api::placing::{ADMITTED, Decision, Grant, PLACED, QUEUED};
use slipway_api::quantity::{CLUSTERS, Resources};
use slipway_api::workspace::Path;
use slipway_api::{Cluster, Site, site};
use slipway_operator::{Key, Queue, Subscription};

use self::ledger::{Account, Entry, Ledger};
use self::rights::{Rights, fit};
use self::room::Room;
use crate::Directory;

const MOVES_AT_ONCE: i64 = 2;

pub struct Placer {
    pub directory: Arc<Directory>,
    /// Those that this Slipway has.
    providers: Vec<String>,
    /// The Cluster controller's.
    queue: Queue,
    ledger: Mutex<Ledger>,
    /// The Clusters that have been refused something.
    waiting: Mutex<BTreeSet<Key>>,
    /// The workspaces whose use has changed.
    changed: Mutex<BTreeSet<Path>>,
}

impl Placer {
    pub fn new(directory: Directory, providers: Vec<String>, queue: Queue) -> Self {
        Self {
            directory: Arc::new(directory),
            providers,
            queue,
            ledger: Mutex::default(),
            waiting: Mutex::default(),
            changed: Mutex::default(),
        }
    }

    /// For when the directory is fresh. Has Clusters poked whenever they might get another answer.
    pub fn start(self: &Arc<Self>) -> [Subscription; 5] {
        let Directory { tree, locations, placements, sites, clusters } = &*self.directory;
        clusters.list().iter().for_each(|cluster| self.count(&Key::of(&**cluster), Some(cluster)));
        let [one, two, three, four, five] = std::array::from_fn(|_| self.clone());
        let of_site = |site: &Site| {
            let told = site.status.as_ref().map(|own| (own.providers.clone(), own.reserved_by_others.0.clone()));
            (site.labels().clone(), site.obstacle(), site.capacity().0, told)
        };
        [
            tree.observe_workspaces(move |workspace| {
                let Directory { tree, clusters, .. } = &*one.directory;
                let own =
                    tree.namespaces_under(workspace).into_iter().flat_map(|name| clusters.select_in(&name, |_| true));
                own.for_each(|cluster| one.queue.poke(Key::of(&*cluster)));
                one.retry();
            }),
            tree.namespaces.observe(move |_| two.retry()),
            locations.cache.observe(move |_| three.retry()),
            placements.cache.observe(move |_| four.retry()),
            sites.observe_changes(of_site, move |_| five.retry()),
        ]
    }

    fn retry(&self) {
        std::mem::take(&mut *self.waiting.lock()).into_iter().for_each(|cluster| self.queue.poke(cluster));
    }

    /// Brings a Cluster's reservation in line with its status. One that the status may yet come to show is kept.
    pub fn count(&self, key: &Key, cluster: Option<&Cluster>) {
        let entry = cluster.and_then(|cluster| entry_of(cluster, cluster.status.as_ref()?));
        if cluster.is_none() || entry.is_some() {
            let former = self.ledger.lock().set(key, entry.clone());
            self.announce(former, entry);
        }
    }

    fn announce(&self, former: Option<Entry>, entry: Option<Entry>) {
        if former != entry {
            self.changed.lock().extend(former.iter().chain(&entry).flat_map(|entry| entry.workspace.lineage()));
            former.inspect(|_| self.retry());
        }
    }

    /// The status that the Cluster is to have. If that has no Site, its condition Placed says why.
    pub fn admit(&self, cluster: &Cluster) -> ClusterStatus {
        let (key, mut status) = (Key::of(cluster), cluster.status.clone().unwrap_or_default());
        // First, so that no change is missed between the look and the answer.
        self.waiting.lock().insert(key.clone());
        let mut ledger = self.ledger.lock();
        let earlier = ledger.set(&key, None);
        let (refusal, placed) = self.decide(cluster, &mut status, &ledger, earlier.as_ref());
        let entry = entry_of(cluster, &status);
        ledger.set(&key, entry.clone());
        drop(ledger);

        if refusal.is_none() && placed.holds {
            self.waiting.lock().remove(&key);
        }
        self.announce(earlier, entry);
        for (kind, finding) in [(ADMITTED, refusal.unwrap_or_else(|| Finding::yes(ADMITTED))), (PLACED, placed)] {
            condition::set(&mut status.conditions, kind, finding, cluster.metadata.generation, Timestamp::now());
        }
        status
    }

    /// Returns what it is refused, and whether it is placed. `ledger` has all other Clusters.
    fn decide(
        &self,
        cluster: &Cluster,
        status: &mut ClusterStatus,
        ledger: &Ledger,
        earlier: Option<&Entry>,
    ) -> (Option<Finding>, Finding) {
        // It is from a backup of an installation that had no Sites.
        status.site = status.site.take().or_else(|| status.id.as_ref().map(|_| site::LOCAL.to_owned()));
        let (path, grant, refusal) = match self.grant(cluster, ledger) {
            Ok(granted) => granted,
            Err(unknown) if status.site.is_some() => return (Some(unknown), Finding::yes(PLACED)),
            Err(unknown) => return (Some(unknown.clone()), unknown),
        };
        status.workspace = Some(path.clone());
        if let Some(refusal) = refusal.as_ref().filter(|_| status.site.is_none()) {
            status.decision = None;
            return (Some(refusal.clone()), refusal.clone());
        }
        let mut placed = Finding::yes(PLACED);
        if status.site.is_none() || self.is_abandoning(cluster) {
            let earlier = earlier.and_then(|entry| entry.sites.last()).map(String::as_str);
            let (decision, site) = self.directory.choose_site(cluster, &path, &grant, ledger, earlier);
            status.decision = Some(decision).filter(|decision| *decision != Decision::default());
            match site {
                Ok(site) => (status.site, status.version, status.moving) = (Some(site), None, None),
                Err(cause) => placed = cause,
            }
        }
        status.grant = status.site.is_some().then_some(grant);
        (refusal, placed)
    }

    fn grant(&self, cluster: &Cluster, ledger: &Ledger) -> Result<(Path, Grant, Option<Finding>), Finding> {
        let tree = &self.directory.tree;
        let path = tree.owner(&cluster.namespace().unwrap_or_default())?;
        let (lineage, had) = (tree.lineage(&path)?, cluster.grant());
        let (mut grant, mut refusal) =
            Rights { path: &path, lineage: &lineage, providers: &self.providers }.grant(cluster);
        for (path, workspace) in &lineage {
            let room =
                Room { most: workspace.spec.quota.clone(), used: ledger.used(&Account::Workspace(path.clone())) };
            let lack = fit(&mut grant, had, &room, &format!("workspace {path}"), "quota");
            refusal = refusal.or(lack.map(|message| Finding::no("QuotaExceeded", message)));
        }
        let names = cluster.status.as_ref().map(|status| sites_of(cluster, status)).unwrap_or_default();
        for site in names.iter().filter_map(|name| self.directory.sites.get(&Key::global(name))) {
            let lack =
                fit(&mut grant, had, &siting::room_at(&site, ledger), &format!("Site {}", site.name_any()), "capacity");
            refusal = refusal.or(lack.map(|message| Finding::no("CapacityExceeded", message)));
        }
        Ok((path, grant, refusal))
    }

    /// Whether the Cluster has an order to do without its Site, which is out of reach.
    pub fn may_abandon(&self, cluster: &Cluster) -> bool {
        let named = cluster.remote_site().filter(|site| cluster.annotation(annotation::ABANDON_SITE) == Some(site));
        named.is_some_and(|site| self.directory.sites.get(&Key::global(site)).is_none_or(|site| !site.is_ready()))
    }

    fn is_abandoning(&self, cluster: &Cluster) -> bool {
        self.may_abandon(cluster) && cluster.annotation(annotation::RESTORE).is_some()
    }

    /// Chooses the Site that a Cluster is to move to, and reserves room there.
    pub fn choose_target(&self, cluster: &Cluster) -> Result<(String, Decision), Finding> {
        let (key, mut ledger) = (Key::of(cluster), self.ledger.lock());
        let (Some(mut entry), Some(grant)) = (ledger.get(&key).cloned(), cluster.grant()) else {
            return Err(Finding::no(QUEUED, "waiting for it to be admitted"));
        };
        let (decision, site) = self.directory.choose_site(cluster, &entry.workspace, grant, &ledger, None);
        let site = site?;
        if ledger.used(&Account::Moves).get(CLUSTERS) >= MOVES_AT_ONCE {
            return Err(Finding::no(QUEUED, "waiting for other clusters to move"));
        }
        entry.sites.push(site.clone());
        ledger.set(&key, Some(entry));
        Ok((site, decision))
    }

    /// With all below it.
    pub fn used_by(&self, workspace: &Path) -> Resources {
        self.ledger.lock().used(&Account::Workspace(workspace.clone()))
    }

    pub fn reserved_at(&self, site: &str) -> Resources {
        self.ledger.lock().used(&Account::Site(site.to_owned()))
    }

    /// The workspaces whose use has changed since the last call.
    pub(crate) fn take_changed(&self) -> BTreeSet<Path> {
        std::mem::take(&mut self.changed.lock())
    }
}

fn entry_of(cluster: &Cluster, status: &ClusterStatus) -> Option<Entry> {
    let (workspace, load) = (status.workspace.clone()?, status.grant.as_ref()?.load());
    Some(Entry { workspace, sites: sites_of(cluster, status), load })
}

/// Those at which it takes room.
fn sites_of(cluster: &Cluster, status: &ClusterStatus) -> Vec<String> {
    let all = status.site.iter().chain(status.moving.iter().map(|moving| &moving.to));
    all.filter(|_| !cluster.spec.is_attached()).cloned().collect()
}
