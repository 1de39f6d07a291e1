//! What outlives a restart.

use std::net::Ipv4Addr;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::mac::{self, Mac};

/// As JSON these take at most 320 KiB, a third of what a ConfigMap holds.
pub const MAX_LEASES: usize = 4096;

/// A lease is kept after it expires, so that a machine that comes back gets the same address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    #[serde(with = "mac")]
    pub mac: Mac,
    pub address: Ipv4Addr,
    /// Unix seconds.
    pub expires: i64,
}

#[async_trait]
pub trait Records: Send + Sync {
    /// Durably replaces all leases. No ACK is sent before its lease is saved, so no address is given twice across
    /// restarts. Calls never overlap, so each must end in bounded time. One that fails is repeated.
    async fn save(&self, leases: Vec<Lease>) -> anyhow::Result<()>;

    /// Addresses that someone else hands out (static ones), which are never leased. It is called with the leases
    /// locked, so it must be quick and must not wait for a call of [`crate::Netboot::peer`].
    fn is_reserved(&self, address: Ipv4Addr) -> bool;
}
