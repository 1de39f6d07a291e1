//! Which addresses a balancer gets. It does no I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use slipway_api::AddressPool;
use slipway_api::address_range::{AddressRange, Family};
use slipway_provider::AddressRequest;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub address: IpAddr,
    pub pool: String,
}

/// What bears on the choice for one balancer.
#[derive(Default)]
pub struct Situation {
    /// In order of name.
    pub pools: Vec<Arc<AddressPool>>,
    /// What it has now.
    pub held: Vec<Grant>,
    /// What it was given before, and gets again if possible.
    pub former: Vec<IpAddr>,
    /// By any other balancer, from any pool.
    pub taken: BTreeSet<IpAddr>,
    pub of_host: BTreeSet<IpAddr>,
}

impl Grant {
    pub fn is_from(&self, pool: &AddressPool) -> bool {
        pool.metadata.name.as_ref() == Some(&self.pool)
    }
}

impl Situation {
    /// One address of each family that is asked for, IPv4 first. Its errors reach the tenant, and name no other.
    pub fn choose(&self, cluster: &str, request: &AddressRequest) -> Result<Vec<Grant>> {
        let families = request.families.iter().copied().chain(request.addresses.iter().copied().map(Family::of));
        let families = BTreeSet::from_iter(families);
        if families.is_empty() {
            return Ok(vec![self.choose_one(cluster, request, None)?]);
        }
        families.into_iter().map(|family| self.choose_one(cluster, request, Some(family))).collect()
    }

    fn choose_one(&self, cluster: &str, request: &AddressRequest, family: Option<Family>) -> Result<Grant> {
        let wanted = request.addresses.iter().copied().find(|address| Some(Family::of(*address)) == family);
        let will_do = |grant: &&Grant| {
            family.is_none_or(|family| family == Family::of(grant.address))
                && wanted.is_none_or(|wanted| wanted == grant.address)
                && request.pool.as_ref().is_none_or(|pool| *pool == grant.pool)
        };
        if let Some(kept) = self.held.iter().find(will_do) {
            return Ok(kept.clone());
        }
        let pools = self.candidates(cluster, request.pool.as_deref(), wanted.is_some())?;
        let ranges = ranges_of(&pools)?;
        let grant = |pool: &AddressPool, address| Grant { address, pool: pool.name_any() };
        if let Some(wanted) = wanted {
            let home = ranges.iter().find(|(_, range)| range.contains(wanted));
            let (pool, _) = home.with_context(|| format!("{wanted} is not an address of {}", names(&pools)))?;
            ensure!(self.is_free(pool, wanted), "{wanted} is in use; the Service gets it as soon as it is free");
            return Ok(grant(pool, wanted));
        }
        let family = family.or(ranges.iter().map(|(_, range)| range.family).min()).unwrap_or(Family::V4);
        let ranges = Vec::from_iter(ranges.into_iter().filter(|(_, range)| range.family == family));
        ensure!(!ranges.is_empty(), "there are no {family} addresses in {}", names(&pools));
        let former = ranges.iter().flat_map(|(pool, range)| {
            self.former.iter().filter(|address| range.contains(**address)).map(|address| (*pool, *address))
        });
        let all = ranges.iter().flat_map(|(pool, range)| range.addresses().map(|address| (*pool, address)));
        match former.chain(all).find(|(pool, address)| self.is_free(pool, *address)) {
            Some((pool, address)) => Ok(grant(pool, address)),
            None => bail!(
                "every {family} address of {} is in use; the Service gets one as soon as it is free",
                names(&pools)
            ),
        }
    }

    fn candidates(&self, cluster: &str, named: Option<&str>, names_address: bool) -> Result<Vec<&AddressPool>> {
        let mut pools = Vec::from_iter(self.pools.iter().map(Arc::as_ref));
        pools.retain(|pool| pool.metadata.deletion_timestamp.is_none() && pool.spec.is_open_to(cluster));
        if let Some(name) = named {
            pools.retain(|pool| pool.name_any() == name);
            ensure!(!pools.is_empty(), "there is no AddressPool {name:?} that this cluster may use");
        } else if !names_address {
            pools.retain(|pool| pool.spec.auto_assign);
            // An address that only the host can reach is no substitute for one that has run out.
            if !pools.iter().all(|pool| is_loopback(pool)) {
                pools.retain(|pool| !is_loopback(pool));
            }
        }
        ensure!(!pools.is_empty(), "no AddressPool gives addresses to this cluster");
        Ok(pools)
    }

    /// A pool without an interface is meant for addresses that the host has.
    fn is_free(&self, pool: &AddressPool, address: IpAddr) -> bool {
        !self.taken.contains(&address) && (pool.spec.interface.is_none() || !self.of_host.contains(&address))
    }
}

/// A pool that cannot be read is passed over, unless there is no other.
fn ranges_of<'a>(pools: &[&'a AddressPool]) -> Result<Vec<(&'a AddressPool, AddressRange)>> {
    let (mut all, mut fault) = (Vec::new(), None);
    for pool in pools {
        match pool.spec.ranges() {
            Ok(ranges) => all.extend(ranges.into_iter().map(|range| (*pool, range))),
            Err(cause) => fault = Some(format!("AddressPool {}: {cause}", pool.name_any())),
        }
    }
    match fault {
        Some(fault) if all.is_empty() => bail!(fault),
        _ => Ok(all),
    }
}

fn is_loopback(pool: &AddressPool) -> bool {
    pool.spec.ranges().is_ok_and(|ranges| ranges.iter().all(AddressRange::is_loopback))
}

fn names(pools: &[&AddressPool]) -> String {
    format!("AddressPool {}", Vec::from_iter(pools.iter().map(|pool| pool.name_any())).join(" or "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use slipway_api::address_pool::AddressPoolSpec;

    use super::*;

    const CLUSTER: &str = "default/team";

    fn pool(name: &str, addresses: &str, change: impl FnOnce(&mut AddressPoolSpec)) -> Arc<AddressPool> {
        let mut spec = AddressPoolSpec::of(addresses.split(' ').map(str::to_owned).collect());
        change(&mut spec);
        Arc::new(AddressPool::new(name, spec))
    }

    /// Each word is an address, a family or a pool.
    fn request(words: &str) -> AddressRequest {
        let mut request = AddressRequest::default();
        for word in words.split_whitespace() {
            match (word, word.parse()) {
                (_, Ok(address)) => request.addresses.push(address),
                ("IPv4", _) => request.families.push(Family::V4),
                ("IPv6", _) => request.families.push(Family::V6),
                _ => request.pool = Some(word.to_owned()),
            }
        }
        request
    }

    #[track_caller]
    fn check(situation: &Situation, words: &str, expected: &str) {
        let outcome = match situation.choose(CLUSTER, &request(words)) {
            Ok(grants) => {
                Vec::from_iter(grants.iter().map(|one| format!("{} of {}", one.address, one.pool))).join(", ")
            }
            Err(error) => error.to_string(),
        };
        assert!(outcome.starts_with(expected), "{words:?} gives {outcome:?}");
    }

    fn site() -> Situation {
        let pools = vec![
            pool("lan", "192.0.2.1-192.0.2.3 2001:db8::/64", |spec| spec.interface = Some("eth0".to_owned())),
            pool("local", "127.9.0.0/16", |_| {}),
            pool("six", "2001:db8:6::/64", |spec| spec.auto_assign = false),
            pool("theirs", "198.51.100.0/24", |spec| {
                spec.clusters = Some(vec!["other/*".into(), "default/tea".into()])
            }),
        ];
        let (of_host, taken) = ([IpAddr::from([192, 0, 2, 1])].into(), [IpAddr::from([192, 0, 2, 2])].into());
        Situation { pools, of_host, taken, ..Situation::default() }
    }

    #[test]
    fn a_request_is_honoured_or_told_why_not() {
        for (words, expected) in [
            ("", "192.0.2.3 of lan"),
            ("IPv6 IPv4", "192.0.2.3 of lan, 2001:db8::1 of lan"),
            ("IPv4 2001:db8:6::9", "192.0.2.3 of lan, 2001:db8:6::9 of six"),
            ("local", "127.9.0.1 of local"),
            ("127.9.3.4", "127.9.3.4 of local"),
            ("six", "2001:db8:6::1 of six"),
            ("six IPv4", "there are no IPv4 addresses in AddressPool six"),
            ("192.0.2.1", "192.0.2.1 is in use"),
            ("192.0.2.2", "192.0.2.2 is in use"),
            ("local 192.0.2.3", "192.0.2.3 is not an address of AddressPool local"),
            ("198.51.100.7", "198.51.100.7 is not an address of AddressPool lan or local or six"),
            ("theirs", "there is no AddressPool \"theirs\""),
        ] {
            check(&site(), words, expected);
        }
    }

    #[test]
    fn loopback_stands_in_neither_for_a_full_pool_nor_for_a_broken_one() {
        let mut site = site();
        site.taken.insert([192, 0, 2, 3].into());
        check(&site, "", "every IPv4 address of AddressPool lan is in use");
        site.pools[0] = pool("lan", "192.0.2.9/24", |_| {});
        check(&site, "", "AddressPool lan: spec.addresses[0]: \"192.0.2.9/24\" has host bits");
        site.pools.remove(0);
        check(&site, "", "127.9.0.1 of local");
    }

    #[test]
    fn an_address_stays_until_the_request_rules_it_out() {
        let held = vec![Grant { address: [127, 8, 0, 8].into(), pool: "local".to_owned() }];
        let site = Situation { held, former: vec!["2001:db8::77".parse().unwrap()], ..site() };
        check(&site, "", "127.8.0.8 of local");
        check(&site, "IPv4 IPv6", "127.8.0.8 of local, 2001:db8::77 of lan");
        check(&site, "lan", "192.0.2.3 of lan");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn overlapping_pools_give_each_address_once_and_all_of_them(
            ends in prop::collection::vec((1..8u8, 0..4u8), 1..4),
            steps in prop::collection::vec((0..12usize, prop::option::of(0..16u8)), 1..60),
        ) {
            let pools = Vec::from_iter(ends.iter().zip(0..).map(|((first, more), index)| {
                pool(&format!("p{index}"), &format!("192.0.2.{first}-192.0.2.{}", first + more), |_| {})
            }));
            let all = BTreeSet::from_iter(ends.iter().flat_map(|(first, more)| *first..=first + more));
            let all = BTreeSet::from_iter(all.into_iter().map(|last| IpAddr::from([192, 0, 2, last])));
            let mut balancers = vec![Vec::<Grant>::new(); 12];
            for (index, step) in steps {
                let held = std::mem::take(&mut balancers[index]);
                let Some(last) = step else { continue };
                let taken = balancers.iter().flatten().map(|grant| grant.address).collect();
                let wanted = (last < 8).then(|| IpAddr::from([192, 0, 2, last]));
                let free = Vec::from_iter(all.difference(&taken).copied().filter(|one| wanted.is_none_or(|wanted| wanted == *one)));
                let mut situation = Situation { pools: pools.clone(), held, taken, ..Situation::default() };
                let request = AddressRequest { addresses: Vec::from_iter(wanted), ..AddressRequest::default() };
                match situation.choose(CLUSTER, &request) {
                    Ok(grants) => {
                        prop_assert!(grants.len() == 1 && free.contains(&grants[0].address));
                        situation.held.clone_from(&grants);
                        prop_assert_eq!(situation.choose(CLUSTER, &request).unwrap(), grants);
                    }
                    Err(_) => prop_assert!(free.is_empty()),
                }
                balancers[index] = situation.held;
            }
        }
    }
}
