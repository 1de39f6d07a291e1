//! Who has which address, and how much of that is saved.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use crate::config::Subnet;
use crate::mac::Mac;
use crate::records::{Lease, MAX_LEASES};

/// What a client is promised.
pub const LEASE_SECONDS: u32 = 3600;
/// A lease is recorded for this much longer, so that one save serves firmware, iPXE and the agent in turn.
pub const SLACK_SECONDS: i64 = 600;
pub const OFFER_SECONDS: i64 = 30;
pub const DECLINE_SECONDS: i64 = 600;

/// The addresses that a request may be given.
pub struct Pool<'a> {
    pub subnet: &'a Subnet,
    pub is_excluded: &'a dyn Fn(Ipv4Addr) -> bool,
}

impl Pool<'_> {
    fn has(&self, address: Ipv4Addr) -> bool {
        self.subnet.may_lease(address) && !(self.is_excluded)(address)
    }

    /// Starts at a place that depends on the MAC, so a machine tends to get one address even with no record of it.
    fn in_order_for(&self, mac: Mac) -> impl Iterator<Item = Ipv4Addr> {
        let [_, _, serial @ ..] = mac;
        self.subnet.pool.iter().flat_map(move |range| {
            let (start, end) = (range.start().to_bits(), range.end().to_bits());
            let first = start + u32::from_be_bytes(serial) % (end - start + 1);
            (first..=end).chain(start..first).map(Ipv4Addr::from_bits)
        })
    }
}

struct Entry {
    mac: Mac,
    expires: i64,
    /// The first revision of the table that has this.
    revision: u64,
}

/// Keeps an address from others for a while, and is never saved.
struct Hold {
    /// `None` for a declined address, which is kept from everybody.
    offered_to: Option<Mac>,
    until: i64,
}

#[derive(Default)]
pub struct Leases {
    entries: BTreeMap<Ipv4Addr, Entry>,
    holds: BTreeMap<Ipv4Addr, Hold>,
    /// Counts the changes that must be saved. Losing any other only keeps an address taken for longer.
    revision: u64,
    saved_revision: u64,
}

pub struct Snapshot {
    pub revision: u64,
    pub leases: Vec<Lease>,
}

impl Leases {
    pub fn new(mut saved: Vec<Lease>) -> Self {
        // Of two for one address, the later wins.
        saved.sort_by_key(|lease| lease.expires);
        let entry = |Lease { mac, address, expires }| (address, Entry { mac, expires, revision: 0 });
        Self { entries: saved.into_iter().map(entry).collect(), ..Self::default() }
    }

    pub fn holder(&self, address: Ipv4Addr, now: i64) -> Option<Mac> {
        self.entries.get(&address).filter(|entry| entry.expires > now).map(|entry| entry.mac)
    }

    /// Prefers the machine's last address, then the one it wants, one that nobody had, and the longest expired.
    pub fn offer(&mut self, pool: &Pool, mac: Mac, wanted: Option<Ipv4Addr>, now: i64) -> Option<Ipv4Addr> {
        self.holds.retain(|_, hold| hold.until > now);
        let address = self.last_of(pool, mac, now).or_else(|| self.choose(pool, mac, wanted, now))?;
        if self.holder(address, now).is_none() {
            if !self.has_room(now) || (self.holds.len() >= MAX_LEASES && !self.holds.contains_key(&address)) {
                return None;
            }
            self.holds.insert(address, Hold { offered_to: Some(mac), until: now + OFFER_SECONDS });
        }
        Some(address)
    }

    fn last_of(&self, pool: &Pool, mac: Mac, now: i64) -> Option<Ipv4Addr> {
        let own = self.entries.iter().filter(|(at, entry)| entry.mac == mac && self.is_open(pool, mac, **at, now));
        own.max_by_key(|(_, entry)| entry.expires).map(|(address, _)| *address)
    }

    fn choose(&self, pool: &Pool, mac: Mac, wanted: Option<Ipv4Addr>, now: i64) -> Option<Ipv4Addr> {
        let is_open = |address: &Ipv4Addr| self.is_open(pool, mac, *address, now);
        let offered = self.holds.iter().filter(|(_, hold)| hold.offered_to == Some(mac)).map(|(address, _)| *address);
        let unused = wanted.into_iter().chain(pool.in_order_for(mac)).filter(|at| !self.entries.contains_key(at));
        offered.chain(unused).find(is_open).or_else(|| self.longest_expired(now, is_open))
    }

    fn longest_expired(&self, now: i64, fits: impl Fn(&Ipv4Addr) -> bool) -> Option<Ipv4Addr> {
        let expired = self.entries.iter().filter(|(address, entry)| entry.expires <= now && fits(address));
        expired.min_by_key(|(_, entry)| entry.expires).map(|(address, _)| *address)
    }

    fn is_open(&self, pool: &Pool, mac: Mac, address: Ipv4Addr, now: i64) -> bool {
        self.holder(address, now).is_none_or(|holder| holder == mac)
            && self.holds.get(&address).is_none_or(|hold| hold.until <= now || hold.offered_to == Some(mac))
            && pool.has(address)
    }

    fn has_room(&self, now: i64) -> bool {
        self.entries.len() < MAX_LEASES || self.entries.values().any(|entry| entry.expires <= now)
    }

    /// The address that the machine has in this pool now.
    pub fn current_of(&self, pool: &Pool, mac: Mac, now: i64) -> Option<Ipv4Addr> {
        self.last_of(pool, mac, now).filter(|address| self.holder(*address, now).is_some())
    }

    /// Gives or renews a lease, unless the address is not to be had or the machine has another in this pool.
    pub fn grant(&mut self, pool: &Pool, mac: Mac, address: Ipv4Addr, now: i64) -> bool {
        let is_own = self.holder(address, now) == Some(mac);
        if !self.is_open(pool, mac, address, now) || (!is_own && self.current_of(pool, mac, now).is_some()) {
            return false;
        }
        if self.entries.len() >= MAX_LEASES && !self.entries.contains_key(&address) {
            let Some(expired) = self.longest_expired(now, |_| true) else { return false };
            self.entries.remove(&expired);
        }
        self.withdraw_offer(pool.subnet, mac);
        if self.covering(mac, address, now).is_none() {
            self.revision += 1;
            let expires = now + i64::from(LEASE_SECONDS) + SLACK_SECONDS;
            self.entries.insert(address, Entry { mac, expires, revision: self.revision });
        }
        true
    }

    fn covering(&self, mac: Mac, address: Ipv4Addr, now: i64) -> Option<&Entry> {
        self.entries.get(&address).filter(|entry| entry.mac == mac && entry.expires >= now + i64::from(LEASE_SECONDS))
    }

    /// Whether a whole lease that starts now would be honoured after a restart.
    pub fn may_promise(&self, mac: Mac, address: Ipv4Addr, now: i64) -> bool {
        self.covering(mac, address, now).is_some_and(|entry| entry.revision <= self.saved_revision)
    }

    pub fn withdraw_offer(&mut self, subnet: &Subnet, mac: Mac) {
        self.holds.retain(|address, hold| hold.offered_to != Some(mac) || !subnet.cidr.contains(address));
    }

    pub fn release(&mut self, mac: Mac, address: Ipv4Addr, now: i64) {
        if let Some(entry) = self.entries.get_mut(&address).filter(|entry| entry.mac == mac) {
            entry.expires = entry.expires.min(now);
        }
    }

    /// Sets aside an address that its holder found in use. Nobody else may report that.
    pub fn decline(&mut self, mac: Mac, address: Ipv4Addr, now: i64) -> bool {
        let is_own = self.holder(address, now) == Some(mac);
        if is_own {
            self.entries.remove(&address);
            self.holds.retain(|_, hold| hold.until > now);
            if self.holds.len() < MAX_LEASES {
                self.holds.insert(address, Hold { offered_to: None, until: now + DECLINE_SECONDS });
            }
        }
        is_own
    }

    pub fn is_saved(&self) -> bool {
        self.saved_revision == self.revision
    }

    pub fn snapshot(&self) -> Snapshot {
        let lease = |(&address, &Entry { mac, expires, .. })| Lease { mac, address, expires };
        Snapshot { revision: self.revision, leases: self.entries.iter().map(lease).collect() }
    }

    pub fn mark_saved(&mut self, revision: u64) {
        self.saved_revision = revision;
    }
}
