//! AddressPool `local`, which has addresses on the host's loopback.

use anyhow::Result;
use ipnet::Ipv4Net;
use slipway_api::AddressPool;
use slipway_api::address_pool::AddressPoolSpec;
use slipway_operator::{Cache, Key};

const NAME: &str = "local";

/// Makes the pool if it is missing.
pub async fn install(pools: &Cache<AddressPool>, range: Ipv4Net) -> Result<()> {
    pools.fresh().await?;
    if pools.get(&Key::global(NAME)).is_none() {
        pools.create(&AddressPool::new(NAME, AddressPoolSpec::of(vec![range.to_string()]))).await?;
    }
    Ok(())
}
