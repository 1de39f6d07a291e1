//! The Site controller, which keeps in touch with other Slipways and reports on each.

mod contact;
pub mod copy;
mod door;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::FINALIZER;
use slipway_api::quantity::CLUSTERS;
use slipway_api::site::{DRAINED, LOCAL, SiteStatus};
use slipway_api::{Cluster, Site};
use slipway_operator::{Cache, Key, Next, Queue, Reconcile, describe, status_code};
use slipway_placement::Placer;
use slipway_provider::Management;

pub use self::contact::{Contact, copy_key, id_of};
pub use self::door::{Door, serve_hubs};

const PROBE_PERIOD: Duration = Duration::from_secs(3);
const PROBE_LIMIT: Duration = Duration::from_secs(8);

pub struct Sites {
    management: Arc<Management>,
    placer: Arc<Placer>,
    /// The id of this Slipway.
    hub: String,
    cluster_queue: Queue,
    contacts: Mutex<HashMap<String, Result<Arc<Contact>, Finding>>>,
}

/// The door of a Site, and the key there of a Cluster's copy. It needs no controller, so any process can use it.
pub async fn door_to(hub: &Client, site: &str, cluster: &Key) -> Result<(Door, Key)> {
    let open = async {
        let site = Api::<Site>::all(hub.clone()).get(site).await?;
        let gateway =
            site.status.as_ref().and_then(|status| status.gateway.as_ref()).context("it has never answered")?;
        let door = Door::of(&contact::access_to(hub, &site).await?.client()?, gateway).await?;
        anyhow::Ok((door, copy_key(&id_of(hub).await?, cluster)))
    };
    open.await.with_context(|| format!("Site {site}"))
}

impl Sites {
    pub async fn new(management: Arc<Management>, placer: Arc<Placer>, cluster_queue: Queue) -> Result<Self> {
        Ok(Self {
            hub: id_of(&management.client).await?,
            management,
            placer,
            cluster_queue,
            contacts: Mutex::default(),
        })
    }

    pub fn objects(&self) -> &Cache<Site> {
        &self.placer.directory.sites
    }

    /// `None` until its first probe has ended.
    pub fn contact(&self, site: &str) -> Option<Result<Arc<Contact>, Finding>> {
        if self.objects().get(&Key::global(site)).is_none() {
            return Some(Err(Finding::no("SiteNotFound", "it has been removed")));
        }
        self.contacts.lock().get(site).cloned()
    }

    pub fn in_contact(&self) -> Vec<(String, Arc<Contact>)> {
        let contacts = self.contacts.lock();
        contacts.iter().filter_map(|(name, contact)| Some((name.clone(), contact.clone().ok()?))).collect()
    }

    /// The URL that administrators have given for all clusters.
    pub fn public_endpoint(&self) -> Option<String> {
        self.objects().get(&Key::global(LOCAL))?.spec.gateway.as_ref().map(|address| format!("https://{address}"))
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let (queue, sites) = (Queue::default(), self.objects());
        let (own, all, poked) = (self.clone(), sites.clone(), queue.clone());
        let _subscriptions = [
            queue.follow(sites, |site| [Key::of(site)]),
            sites.observe_changes(Site::obstacle, move |_| {
                all.list().iter().for_each(|site| poked.poke(Key::of(&**site)))
            }),
            sites.observe_changes(
                |site| (site.spec.drain, site.spec.gateway.clone(), site.is_ready()),
                move |site| own.poke_clusters(|cluster| site.is_local() || is_at(cluster, &site.name_any())),
            ),
        ];
        queue.run("Site", self.clone()).await;
    }

    fn poke_clusters(&self, wanted: impl Fn(&Cluster) -> bool) {
        self.management.clusters.select(wanted).iter().for_each(|cluster| self.cluster_queue.poke(Key::of(&**cluster)));
    }

    /// A contact that has failed is not used again, since its watches may have died unnoticed.
    async fn keep_in_touch(&self, site: &Site, status: &mut SiteStatus) -> Result<Arc<Contact>, Finding> {
        let (name, mut outcome) = (site.name_any(), Err(Finding::no("Unreachable", "it does not answer")));
        let known = self.contacts.lock().get(&name).cloned();
        let earlier = known.clone().and_then(Result::ok);
        // One lost packet is no outage.
        for _ in 0..if earlier.is_some() { 2 } else { 1 } {
            match tokio::time::timeout(PROBE_LIMIT, self.probe(site, earlier.clone(), status)).await {
                Ok(Ok(contact)) => {
                    outcome = Ok(contact);
                    break;
                }
                Ok(Err(error)) => outcome = Err(failure(&error)),
                Err(_) => {}
            }
        }
        let is_same = match (&known, &outcome) {
            (Some(Ok(earlier)), Ok(contact)) => Arc::ptr_eq(earlier, contact),
            (earlier, _) => matches!((earlier, &outcome), (Some(Err(_)), Err(_))),
        };
        self.contacts.lock().insert(name.clone(), outcome.clone());
        if !is_same {
            self.poke_clusters(|cluster| is_at(cluster, &name));
            outcome.iter().flat_map(|contact| contact.originals()).for_each(|key| self.cluster_queue.poke(key));
        }
        outcome
    }

    async fn probe(&self, site: &Site, earlier: Option<Arc<Contact>>, status: &mut SiteStatus) -> Result<Arc<Contact>> {
        let access = contact::access_to(&self.management.client, site).await?;
        let earlier = earlier.filter(|contact| contact.access == access);
        let client = earlier.as_ref().map_or_else(|| access.client(), |contact| Ok(contact.client.clone()))?;
        let id = id_of(&client).await?;
        ensure!(id != self.hub, "it is this Slipway itself");
        let has_id = |other: &Site| other.status.as_ref().is_some_and(|other| other.id.as_ref() == Some(&id));
        let twin = self.objects().select(has_id).first().map(|twin| twin.name_any());
        ensure!(
            twin.as_ref().is_none_or(|twin| *twin == site.name_any()),
            "it is Site {} already",
            twin.unwrap_or_default()
        );
        let is_same = status.id.as_ref().is_none_or(|known| *known == id);
        ensure!(
            is_same || status.reserved.is_empty(),
            "it is another Slipway than the one that has the Site's clusters"
        );

        let own = Api::<Site>::all(client.clone()).get_opt(LOCAL).await?.context("it has no Site local")?;
        let gateway = site.spec.gateway.clone().unwrap_or_default();
        Door::of(&client, &gateway).await?.knock().await?;
        let contact = earlier.filter(|_| is_same);
        let contact = contact.unwrap_or_else(|| Arc::new(Contact::new(access, client, &self.hub, &self.cluster_queue)));
        contact.fresh().await?;
        (status.id, status.gateway, status.unschedulable) = (Some(id), Some(gateway), own.obstacle().is_some());
        (status.capacity, status.providers) = (own.capacity(), own.status.unwrap_or_default().providers);
        Ok(contact)
    }
}

#[async_trait]
impl Reconcile for Sites {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let sites = self.objects();
        sites.fresh().await?;
        let Some(site) = sites.get(key) else {
            self.contacts.lock().remove(&key.name);
            return Ok(Next::OnChange);
        };
        let is_going = site.metadata.deletion_timestamp.is_some();
        let site = if is_going || site.is_local() {
            Site::clone(&site)
        } else {
            sites.add_finalizer(&site, FINALIZER).await?
        };
        let (mut status, mut ready, mut copies) = (site.status.clone().unwrap_or_default(), Finding::yes(READY), 0);
        if site.is_local() {
            let usable = self.management.providers.iter().filter(|provider| provider.availability().holds);
            status.providers = usable.map(|provider| provider.name().to_owned()).collect();
            status.id = Some(self.hub.clone());
        } else {
            match self.keep_in_touch(&site, &mut status).await {
                Ok(contact) => (copies, status.reserved_by_others) = contact.census(),
                Err(fault) => ready = fault,
            }
        }
        status.reserved = self.placer.reserved_at(&key.name);
        status.alternatives = sites.select(|other| Key::of(other) != *key && other.obstacle().is_none()).len() as u32;
        let drained = match (status.reserved.get(CLUSTERS), copies) {
            (0, 0) => Finding::yes(DRAINED),
            (0, copies) => Finding::no("Draining", format!("waiting for {copies} former cluster(s) to be deleted")),
            (left, _) => Finding::no("Draining", format!("it has {left} cluster(s)")),
        };
        if is_going && drained.holds {
            return sites.remove_finalizer(&site, FINALIZER).await.map(|()| Next::OnChange);
        }
        let drained = (site.spec.drain || is_going).then_some((DRAINED, drained));
        status.conditions.retain(|condition| condition.type_ != DRAINED || drained.is_some());
        for (kind, finding) in [(READY, ready)].into_iter().chain(drained) {
            condition::set(&mut status.conditions, kind, finding, site.metadata.generation, Timestamp::now());
        }
        sites.set_status(&site, status).await.map(|_| Next::After(PROBE_PERIOD))
    }
}

fn is_at(cluster: &Cluster, site: &str) -> bool {
    cluster.site() == Some(site) || cluster.moving().is_some_and(|moving| moving.to == site)
}

fn failure(error: &anyhow::Error) -> Finding {
    match status_code(error) {
        Some(401) => Finding::no("Unauthorized", "it does not accept the kubeconfig's credentials"),
        Some(403) => Finding::no("Forbidden", describe(error)),
        _ => Finding::no("Unreachable", describe(error)),
    }
}
