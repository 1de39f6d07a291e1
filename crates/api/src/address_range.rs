//! Consecutive addresses of one family, as an AddressPool lists them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

/// No balancer can answer on these.
const UNUSABLE: [(&str, &str); 7] = [
    ("0.0.0.0/8", "unspecified"),
    ("169.254.0.0/16", "link-local"),
    ("224.0.0.0/3", "multicast or reserved"),
    ("::/128", "unspecified"),
    ("::ffff:0:0/96", "IPv4-mapped"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

/// Never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AddressRange {
    pub family: Family,
    first: u128,
    last: u128,
}

impl AddressRange {
    pub fn contains(&self, address: IpAddr) -> bool {
        Family::of(address) == self.family && (self.first..=self.last).contains(&number(address))
    }

    pub fn is_loopback(&self) -> bool {
        self.address(self.first).is_loopback()
    }

    pub fn addresses(self) -> impl Iterator<Item = IpAddr> {
        (self.first..=self.last).map(move |number| self.address(number))
    }

    /// An address that several of them have counts once.
    pub fn total(ranges: &[Self]) -> u128 {
        let mut sorted = ranges.to_vec();
        sorted.sort();
        let (mut total, mut counted) = (0, None);
        for range in sorted {
            let next = counted.filter(|(family, _)| *family == range.family).map_or(0, |(_, next)| next);
            total += (range.last + 1).saturating_sub(range.first.max(next));
            counted = Some((range.family, next.max(range.last + 1)));
        }
        total
    }

    fn address(&self, number: u128) -> IpAddr {
        match self.family {
            Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
            Family::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }

    fn whole(network: IpNet) -> Self {
        Self { family: Family::of(network.addr()), first: number(network.network()), last: number(network.broadcast()) }
    }

    /// Without the network's own address, and in IPv4 its broadcast address.
    fn of_network(text: &str) -> Result<Self, String> {
        let network: IpNet = text.parse().map_err(|_| "is not a CIDR")?;
        if network != network.trunc() {
            return Err(format!("has host bits; write {}, or a range as first-last", network.trunc()));
        }
        let mut range = Self::whole(network);
        if range.last - range.first > 1 {
            range.first += 1;
            range.last -= u128::from(range.family == Family::V4);
        }
        Ok(range)
    }

    fn of_ends(text: &str) -> Result<Self, String> {
        let end = |text: &str| text.trim().parse::<IpAddr>().map_err(|_| "is not an address, a CIDR or a range");
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (end(first)?, end(last)?) {
            (first, last) if first.is_ipv4() != last.is_ipv4() => Err("mixes IPv4 and IPv6".to_owned()),
            (first, last) if first > last => Err("ends before it starts".to_owned()),
            (first, last) => Ok(Self { family: Family::of(first), first: number(first), last: number(last) }),
        }
    }

    fn overlaps(&self, network: &str) -> bool {
        let other = network.parse().map(Self::whole);
        other.is_ok_and(|other| self.family == other.family && self.first <= other.last && other.first <= self.last)
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = if text.contains('/') { Self::of_network(text) } else { Self::of_ends(text) }?;
        if let Some((network, kind)) = UNUSABLE.iter().find(|(network, _)| range.overlaps(network)) {
            return Err(format!("overlaps {network}, which is {kind}"));
        }
        let is_all_loopback = range.is_loopback() && range.address(range.last).is_loopback();
        if !is_all_loopback && (range.overlaps("127.0.0.0/8") || range.overlaps("::1/128")) {
            return Err("mixes loopback and other addresses".to_owned());
        }
        Ok(range)
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_spelling_gives_its_addresses() {
        for (text, expected) in [
            ("192.0.2.7", "[192.0.2.7]"),
            ("192.0.2.255 - 192.0.3.0", "[192.0.2.255, 192.0.3.0]"),
            ("192.0.2.4/30", "[192.0.2.5, 192.0.2.6]"),
            ("192.0.2.4/31", "[192.0.2.4, 192.0.2.5]"),
            ("2001:db8::/126", "[2001:db8::1, 2001:db8::2, 2001:db8::3]"),
            ("::1/128", "[::1]"),
        ] {
            assert_eq!(format!("{:?}", Vec::from_iter(text.parse::<AddressRange>().unwrap().addresses())), expected);
        }
        assert_eq!(AddressRange::total(&["2001:db8::/32".parse().unwrap()]), (1 << 96) - 1);
    }

    #[test]
    fn what_cannot_be_a_range_says_why() {
        for (text, cause) in [
            ("", "is not an address"),
            ("192.0.2.1-20", "is not an address"),
            ("192.0.2.0/33", "is not a CIDR"),
            ("192.0.2.9/24", "write 192.0.2.0/24"),
            ("192.0.2.9-192.0.2.1", "ends before"),
            ("192.0.2.9-2001:db8::1", "mixes IPv4 and IPv6"),
            ("126.255.255.255-128.0.0.0", "mixes loopback"),
            ("0.0.0.0/0", "unspecified"),
            ("::/0", "IPv4-mapped"),
            ("fe80::1", "link-local"),
            ("255.255.255.255", "multicast or reserved"),
        ] {
            let fault = text.parse::<AddressRange>().unwrap_err();
            assert!(fault.contains(cause), "{text}: {fault}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in "(::|ffff:|127\\.|0\\.|255|[-/ ]|[0-9a-f]{1,3}){0,12}") {
            if let Ok(range) = text.parse::<AddressRange>() {
                prop_assert!(AddressRange::total(&[range]) > 0);
                prop_assert!(range.addresses().take(3).all(|address| range.contains(address)));
            }
        }

        #[test]
        fn the_total_counts_each_address_once(ends in prop::collection::vec((any::<bool>(), 0..60, 0..20), 0..6)) {
            let ranges = Vec::from_iter(ends.into_iter().map(|(is_v4, first, more)| {
                let prefix = if is_v4 { "192.0.2." } else { "::192.0.2." };
                format!("{prefix}{first}-{prefix}{}", first + more).parse::<AddressRange>().unwrap()
            }));
            let all = BTreeSet::from_iter(ranges.iter().flat_map(|range| range.addresses()));
            prop_assert_eq!(AddressRange::total(&ranges), all.len() as u128);
        }
    }
}
