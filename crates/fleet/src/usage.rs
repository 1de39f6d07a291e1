//! Keeps each Cluster's Usage. It goes by the Cluster's status, so a hub counts the machines at its Sites too, and it
//! writes only when their number or price changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use slipway_api::Cluster;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::usage::{IDLE_SINCE, KEPT, Rate, Usage, UsageSpec, month_of};
use slipway_operator::{Cache, Key, Next, Pass, Queue, Reconcile, Selection, Wake, run_passes};
use slipway_provider::fingerprint;

const AT_ONCE: usize = 8;
const SWEEP_PAGE: u32 = 100;

/// Runs until it is dropped.
pub async fn run(client: &Client, clusters: &Cache<Cluster>) {
    let selection = Selection {
        labels: "!slipway.dev/idle-since",
        group: |usage: &Usage| Some(&usage.spec.cluster),
        ..Selection::default()
    };
    let (accruing, queue) = (Cache::within(client, SYSTEM_NAMESPACE, selection), Queue::default());
    let open = accruing.clone();
    let _subscriptions = [
        queue.follow(&accruing, |usage| usage.spec.cluster.parse().ok()),
        queue.follow(clusters, move |cluster| {
            Some(Key::of(cluster)).filter(|key| cluster.rate().machines > 0 || !open.group(&key.to_string()).is_empty())
        }),
    ];
    let sweeper = Sweeper { api: Api::namespaced(client.clone(), SYSTEM_NAMESPACE), records: accruing.clone() };
    tokio::join!(
        queue.run_at_most(AT_ONCE, "Usage", Arc::new(Accountant { clusters: clusters.clone(), accruing })),
        run_passes("old Usages".to_owned(), Wake::default(), sweeper),
    );
}

struct Accountant {
    clusters: Cache<Cluster>,
    /// Only those that have machines, so that the past takes no memory.
    accruing: Cache<Usage>,
}

#[async_trait]
impl Reconcile for Accountant {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        tokio::try_join!(self.clusters.fresh(), self.accruing.fresh())?;
        let running = self.clusters.get(key).filter(|cluster| cluster.rate().machines > 0);
        let name = running.as_deref().and_then(record_name);
        for ended in self.accruing.group(&key.to_string()).into_iter().filter(|usage| usage.metadata.name != name) {
            self.change_rate(Arc::unwrap_or_clone(ended), Rate::default()).await?;
        }
        let Some((cluster, name)) = running.zip(name) else { return Ok(Next::OnChange) };
        let own = Key::new(SYSTEM_NAMESPACE, &name);
        let stored = match self.accruing.get(&own) {
            Some(usage) if usage.spec.rate == cluster.rate() => return Ok(Next::OnChange),
            Some(usage) => Some(Arc::unwrap_or_clone(usage)),
            None => self.accruing.fetch(&own).await?,
        };
        match stored {
            Some(usage) => self.change_rate(usage, cluster.rate()).await?,
            None => drop(self.accruing.create(&first_record(&cluster, &own)).await?),
        }
        Ok(Next::OnChange)
    }
}

impl Accountant {
    async fn change_rate(&self, mut usage: Usage, rate: Rate) -> Result<()> {
        let now = Timestamp::now();
        usage.spec.advance(now);
        usage.spec.rate = rate;
        usage.labels_mut().remove(IDLE_SINCE);
        usage.labels_mut().extend((rate.machines == 0).then(|| (IDLE_SINCE.to_owned(), month_of(now))));
        self.accruing.replace(&usage).await.map(drop)
    }
}

/// A Cluster whose namespace goes to another workspace gets a new one, so that each workspace keeps its own hours.
fn record_name(cluster: &Cluster) -> Option<String> {
    Some(format!("{}.{}", cluster.uid()?, fingerprint(cluster.workspace().into())))
}

fn first_record(cluster: &Cluster, key: &Key) -> Usage {
    let spec = UsageSpec {
        cluster: Key::of(cluster).to_string(),
        workspace: cluster.workspace(),
        rate: cluster.rate(),
        since: MicroTime(Timestamp::now()),
        days: Default::default(),
    };
    let mut usage = Usage::new(&key.name, spec);
    usage.metadata.namespace = Some(key.namespace.clone());
    usage
}

struct Sweeper {
    api: Api<Usage>,
    records: Cache<Usage>,
}

#[async_trait]
impl Pass for Sweeper {
    async fn pass(&mut self) -> Result<Next> {
        let outdated = format!("{IDLE_SINCE}<{}", month_of(Timestamp::now().checked_sub(KEPT)?));
        let page = self.api.list(&ListParams::default().labels(&outdated).limit(SWEEP_PAGE)).await?;
        for usage in &page {
            self.records.delete_unchanged(usage).await?;
        }
        Ok(Next::After(if page.items.is_empty() { Duration::from_hours(24) } else { Duration::from_secs(1) }))
    }
}
