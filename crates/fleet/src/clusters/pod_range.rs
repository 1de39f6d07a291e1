//! Gives a Cluster that names no pod range one of its own, where its provider's routes are shared with other clusters.

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde_json::json;
use slipway_api::Cluster;
use slipway_host::ranges::{self, FOR_NODES, FOR_PODS};

use super::Clusters;

/// From 256 nodes down to 4.
const PREFIXES: [u8; 2] = [16, 22];
/// So that an allowed range has room for 16 clusters.
const SPLIT_BITS: u8 = 4;

impl Clusters {
    /// The spec is the record, so a range is free again once its Cluster, and any retained data, is gone.
    pub(super) async fn give_pod_range(&self, cluster: &Cluster) -> Result<Cluster> {
        let _turn = self.giving_ranges.lock().await;
        self.management.clusters.fresh().await?;
        let (allowed, services) = (self.management.pod_ranges(Some(cluster)), &cluster.spec.network.services);
        let of_host = ranges::of_host().await?;
        let range = if allowed.is_empty() {
            ranges::choose(&FOR_PODS, services, &of_host).context("spec.network.services leaves no room for pods")?
        } else {
            let mut taken = [&of_host[..], services, &FOR_NODES[..1]].concat();
            taken.extend(self.management.clusters.list().iter().flat_map(|one| &one.spec.network.pods));
            taken.extend(self.planes.objects.list().iter().map(|plane| plane.spec.network_profile.pod_range()));
            let remedy = "widen its Provider's allow.podRanges, delete a cluster, or set spec.network.pods";
            first_free(&allowed, &taken).with_context(|| format!("no pod range in {allowed:?} is free; {remedy}"))?
        };
        self.management.clusters.patch(cluster, json!({"spec": {"network": {"pods": [range]}}})).await
    }
}

fn first_free(allowed: &[Ipv4Net], taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    let parts = |range: &Ipv4Net| {
        let prefix = (range.prefix_len() + SPLIT_BITS).clamp(PREFIXES[0], PREFIXES[1]).max(range.prefix_len());
        // Each node takes a /24.
        range.subnets(prefix).ok().filter(|_| prefix <= 24)
    };
    allowed.iter().filter_map(parts).flatten().find(|part| ranges::overlap(*part, taken).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<Ipv4Net> {
        text.split_whitespace().map(|range| range.parse().unwrap()).collect()
    }

    #[test]
    fn a_cluster_gets_a_sixteenth_of_an_allowed_range_within_bounds() {
        for (allowed, taken, given) in [
            ("10.0.0.0/8", "10.0.3.0/24", "10.1.0.0/16"),
            ("10.240.0.9/16", "", "10.240.0.0/20"),
            ("10.240.0.0/21", "10.240.0.0/22", "10.240.4.0/22"),
            ("10.240.0.0/25 10.241.0.0/24", "", "10.241.0.0/24"),
            ("10.240.0.0/12", "10.0.0.0/8", "none"),
        ] {
            assert_eq!(first_free(&ranges(allowed), &ranges(taken)), given.parse().ok(), "{allowed}");
        }
    }

    #[test]
    fn ranges_are_allowed_and_apart_until_they_run_out() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut range = || Ipv4Net::new_assert([10, random.u8(..4), random.u8(..), 0].into(), random.u8(13..26));
            let (allowed, mut taken) = ([range(), range()], vec![range().trunc()]);
            while let Some(given) = first_free(&allowed, &taken) {
                assert!(allowed.iter().any(|one| one.contains(&given)) && given == given.trunc(), "seed {seed}");
                let is_apart = |one: &Ipv4Net| one.broadcast() < given.network() || given.broadcast() < one.network();
                assert!(taken.iter().all(is_apart), "seed {seed}");
                taken.push(given);
            }
        }
    }
}
