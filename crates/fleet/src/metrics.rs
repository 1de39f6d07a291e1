//! The fleet's metrics. All but those of providers' calls are read from the caches at each scrape.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use kube::ResourceExt;
use slipway_api::condition::{self, READY, is_fault};
use slipway_api::{Cluster, DataStore, Site};
use slipway_operator::metrics::{self, CounterVec, HistogramVec, Meters};
use slipway_operator::{Cache, Key, Subscription};
use slipway_provider::{Management, Underway};

pub fn expose(management: Arc<Management>, sites: Cache<Site>, stores: Cache<DataStore>) -> Subscription {
    metrics::on_scrape(&[], move |meters| {
        meters.gauge("slipway_leader", "1 in the process whose controllers run", &[]).with(&[]).set(1.0);
        clusters(meters, &management.clusters.list());

        let machines = meters.gauge("slipway_machines", "Machines", &["provider", "phase"]);
        for machine in management.machines.list() {
            let phase = machine.status.as_ref().map(|status| status.phase).unwrap_or_default();
            machines.with(&[&machine.spec.provider, &format!("{phase:?}")]).inc();
        }
        let ready = meters.gauge("slipway_provider_ready", "1 if a Provider can launch machines", &["provider"]);
        for provider in management.provider_objects.list().iter().filter(|provider| provider.is_set_up()) {
            ready.with(&[&provider.name_any()]).set(f64::from(condition::holds(provider.conditions(), READY)));
        }
        let ready = meters.gauge("slipway_site_ready", "1 if a Site answers", &["site"]);
        sites.list().iter().for_each(|site| ready.with(&[&site.name_any()]).set(f64::from(site.is_ready())));
        let ready = meters.gauge("slipway_datastore_ready", "1 if a DataStore answers", &["datastore"]);
        for store in stores.list() {
            ready.with(&[&store.name_any()]).set(f64::from(store.status.as_ref().is_some_and(|status| status.ready)));
        }
    })
}

fn clusters(meters: &Meters, all: &[Arc<Cluster>]) {
    let of_cluster = ["cluster", "workspace", "site"];
    let counts = meters.gauge("slipway_clusters", "Clusters", &["phase", "site"]);
    let machines = meters.gauge("slipway_cluster_machines", "Machines of a Cluster that has any", &of_cluster);
    let cost = meters.gauge("slipway_cluster_cost_per_hour", "What those cost, in US dollars", &of_cluster);
    let faults =
        meters.gauge("slipway_cluster_fault", "1 for each failing condition", &["cluster", "condition", "reason"]);
    let backups = meters.gauge("slipway_cluster_last_backup_timestamp_seconds", "Of those on a schedule", &["cluster"]);
    for cluster in all {
        let (name, site, rate) = (Key::of(&**cluster).to_string(), cluster.site().unwrap_or_default(), cluster.rate());
        counts.with(&[&format!("{:?}", cluster.phase()), site]).inc();
        if rate.machines > 0 {
            machines.with(&[&name, &cluster.workspace(), site]).set(rate.machines.into());
            cost.with(&[&name, &cluster.workspace(), site]).set(rate.cost_per_hour);
        }
        for condition in cluster.conditions().iter().filter(|condition| is_fault(condition)) {
            faults.with(&[&name, &condition.type_, &condition.reason]).set(1.0);
        }
        if let Some(last) = cluster.spec.backups.as_ref().and_then(|_| cluster.status.as_ref()?.last_backup.as_ref()) {
            backups.with(&[&name]).set(last.time.0.as_second() as f64);
        }
    }
}

pub struct ProviderCalls {
    seconds: HistogramVec,
    errors: CounterVec,
    _exposed: Subscription,
}

impl ProviderCalls {
    pub fn new() -> Self {
        let (meters, labels) = (Meters::new(&[]), ["provider", "method"]);
        Self {
            seconds: meters.histogram("karpenter_cloudprovider_duration_seconds", "Launches and terminations", &labels),
            errors: meters.counter("karpenter_cloudprovider_errors_total", "Those that have failed", &labels),
            _exposed: meters.expose(),
        }
    }

    /// `method` is Karpenter's name for it.
    pub async fn count<T>(&self, provider: &str, method: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let (began, outcome) = (Instant::now(), call.await);
        self.seconds.with(&[provider, method]).observe(began.elapsed().as_secs_f64());
        let has_failed = outcome.as_ref().is_err_and(|error| !error.is::<Underway>());
        self.errors.with(&[provider, method]).inc_by(f64::from(has_failed));
        outcome
    }
}
