//! One cluster's metrics, under Karpenter's names.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use parking_lot::Mutex;
use slipway_api::karpenter::DisruptionReason;
use slipway_api::names::label;
use slipway_api::quantity::{CPU, MEMORY, NODES, Resources};
use slipway_api::{NodeClaim, NodePool};
use slipway_operator::metrics::{self, CounterVec, GaugeVec, HistogramVec, Meters};
use slipway_operator::{Cache, Key, Subscription};

/// A tenant can make any number of pools.
const MOST_POOLS: usize = 32;
const VOLUNTARY: [&str; 3] = ["drifted", "empty", "underutilized"];

pub struct Metrics {
    created: CounterVec,
    disrupted: CounterVec,
    terminated: CounterVec,
    decisions: CounterVec,
    planning: HistogramVec,
    waiting: GaugeVec,
    unschedulable: GaugeVec,
    named_pools: Mutex<BTreeSet<String>>,
    _exposed: [Subscription; 2],
}

impl Metrics {
    pub fn new(cluster: &Key, nodes: Cache<Node>, pools: Cache<NodePool>) -> Self {
        let common = [("cluster", &*cluster.to_string())];
        let meters = Meters::new(&common);
        let counter =
            |name: &str, help, labels: &[&str]| meters.counter(&format!("karpenter_{name}_total"), help, labels);
        let gauge = |name: &str, help| meters.gauge(&format!("karpenter_scheduler_{name}"), help, &[]);
        Self {
            created: counter("nodeclaims_created", "NodeClaims that have been made", &["nodepool"]),
            disrupted: counter("nodeclaims_disrupted", "Those that have been given up", &["nodepool", "reason"]),
            terminated: counter("nodeclaims_terminated", "Those that have gone", &["nodepool"]),
            decisions: counter("voluntary_disruption_decisions", "Removals by choice", &["decision", "reason"]),
            planning: meters.histogram("karpenter_scheduler_scheduling_duration_seconds", "Times of plans", &[]),
            waiting: gauge("queue_depth", "Pods that wait for a node"),
            unschedulable: gauge("unschedulable_pods_count", "Pods that fit nowhere"),
            named_pools: Mutex::default(),
            _exposed: [metrics::on_scrape(&common, move |meters| state(meters, &nodes, &pools)), meters.expose()],
        }
    }

    /// Starts a pool's series at zero, since one that starts with its first burst shows no increase.
    pub fn expect(&self, pool: &NodePool) {
        let pool = self.name_for(pool.name_any());
        self.created.with(&[&pool]);
        self.terminated.with(&[&pool]);
        for reason in VOLUNTARY {
            self.disrupted.with(&[&pool, reason]);
            ["delete", "replace"].into_iter().for_each(|decision| drop(self.decisions.with(&[decision, reason])));
        }
    }

    pub fn created(&self, claim: &NodeClaim) {
        self.created.with(&[&self.pool_of(claim)]).inc();
    }

    pub fn disrupted(&self, claim: &NodeClaim, reason: &str) {
        self.disrupted.with(&[&self.pool_of(claim), &snake_case(reason)]).inc();
    }

    pub fn terminated(&self, claim: &NodeClaim) {
        self.terminated.with(&[&self.pool_of(claim)]).inc();
    }

    pub fn decided(&self, reason: DisruptionReason, has_replacements: bool) {
        let decision = if has_replacements { "replace" } else { "delete" };
        self.decisions.with(&[decision, &snake_case(&format!("{reason:?}"))]).inc();
    }

    pub fn planned(&self, took: Duration) {
        self.planning.with(&[]).observe(took.as_secs_f64());
    }

    pub fn set_waiting(&self, pods: usize) {
        self.waiting.with(&[]).set(pods as f64);
    }

    pub fn set_unschedulable(&self, pods: usize) {
        self.unschedulable.with(&[]).set(pods as f64);
    }

    fn pool_of(&self, claim: &NodeClaim) -> String {
        let pool = [label::NODE_POOL, label::PROVISIONER].into_iter().find_map(|key| claim.labels().get(key));
        self.name_for(pool.cloned().unwrap_or_default())
    }

    fn name_for(&self, pool: String) -> String {
        let mut named = self.named_pools.lock();
        if named.len() < MOST_POOLS {
            named.insert(pool.clone());
        }
        if named.contains(&pool) { pool } else { "(others)".to_owned() }
    }
}

fn state(meters: &Meters, nodes: &Cache<Node>, pools: &Cache<NodePool>) {
    meters.gauge("karpenter_cluster_state_node_count", "Nodes", &[]).with(&[]).set(nodes.list().len() as f64);
    let labels = ["nodepool", "resource_type"];
    let usage = meters.gauge("karpenter_nodepools_usage", "What a NodePool's nodes have", &labels);
    let limit = meters.gauge("karpenter_nodepools_limit", "The most that they may have", &labels);
    let set = |gauge: &GaugeVec, pool: &NodePool, amounts: &Resources| {
        for (resource, unit) in [(CPU, 1000.0), (MEMORY, 1.0), (NODES, 1.0)] {
            if let Some(amount) = amounts.0.get(resource) {
                gauge.with(&[&pool.name_any(), resource]).set(*amount as f64 / unit);
            }
        }
    };
    for pool in pools.list().iter().take(MOST_POOLS) {
        pool.status.iter().for_each(|status| set(&usage, pool, &status.resources));
        set(&limit, pool, &pool.spec.limits);
    }
}

fn snake_case(reason: &str) -> String {
    let spelt = |(place, letter): (usize, char)| {
        (place > 0 && letter.is_ascii_uppercase()).then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
    };
    reason.char_indices().flat_map(spelt).collect()
}
