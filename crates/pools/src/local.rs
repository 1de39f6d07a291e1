//! AddressPool `local`, which has addresses on the host's loopback.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use slipway_api::AddressPool;
use slipway_api::address_pool::{AddressPoolSpec, Allocation};
use slipway_host::files;
use slipway_operator::{Cache, Key};

use crate::ledger::Ledger;

const NAME: &str = "local";
/// Where an earlier Slipway kept the addresses, by cluster id and balancer.
const OLD_RECORD: &str = "balancers.json";

/// Makes the pool if it is missing, and moves the old record into it.
pub async fn install(pools: &Cache<AddressPool>, ledger: &Ledger, state_dir: &Path, range: Ipv4Net) -> Result<()> {
    pools.fresh().await?;
    let pool = match pools.get(&Key::global(NAME)) {
        Some(existing) => AddressPool::clone(&existing),
        None => pools.create(&AddressPool::new(NAME, AddressPoolSpec::of(vec![range.to_string()]))).await?,
    };
    let path = state_dir.join(OLD_RECORD);
    let Some(old) = files::read_json::<BTreeMap<String, BTreeMap<String, IpAddr>>>(&path)? else { return Ok(()) };
    let mut allocations = pool.allocations().to_vec();
    for (cluster_id, balancers) in old {
        for (balancer, address) in balancers {
            // An earlier start may have got this far.
            if !allocations.iter().any(|one| one.address == address) {
                allocations.push(Allocation {
                    address,
                    cluster_id: cluster_id.clone(),
                    balancer,
                    service: String::new(),
                });
            }
        }
    }
    ledger.record(&pool, allocations).await?;
    fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
}
