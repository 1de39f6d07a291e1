//! A VM's addresses, and ranges of those to be ignored.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use ipnet::IpNet;
use serde_json::Value;

use crate::entities::{items, text};

/// Assigned addresses go before learned ones, among which may be a floating one. Within a list, by number.
pub(crate) fn of_nics(nics: &Value) -> Vec<IpAddr> {
    let mut all = Vec::new();
    for nic in items(nics) {
        let info = Some(&nic["nicNetworkInfo"]).filter(|newer| newer.is_object()).unwrap_or(&nic["networkInfo"]);
        let lists = [
            vec![&info["ipv4Config"]["ipAddress"]],
            items(&info["ipv4Config"]["secondaryIpAddressList"]).collect(),
            items(&info["ipv4Info"]["learnedIpAddresses"]).collect(),
            items(&info["ipv6Info"]["learnedIpv6Addresses"]).collect(),
        ];
        for list in lists {
            let mut own: Vec<IpAddr> = list.iter().filter_map(|one| text(&one["value"]).parse().ok()).collect();
            own.sort();
            for address in own {
                if is_reachable(address) && !all.contains(&address) {
                    all.push(address);
                }
            }
        }
    }
    all.sort_by_key(IpAddr::is_ipv6);
    all
}

fn is_reachable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}

/// Written as one address, a CIDR, or `first-last`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
}

impl AddressRange {
    pub fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }
}

impl FromStr for AddressRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ends = match text.trim().parse::<IpNet>() {
            Ok(range) => Some((range.network(), range.broadcast())),
            Err(_) => first.trim().parse().ok().zip(last.trim().parse().ok()),
        };
        let (first, last) =
            ends.with_context(|| format!("{text:?} is not an address, a CIDR or a range first-last"))?;
        ensure!(first.is_ipv4() == last.is_ipv4() && first <= last, "{text:?} does not go up within one IP family");
        Ok(Self { first, last })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_shapes_of_nic_are_read_in_a_stable_order() {
        let values = |all: &[&str]| Vec::from_iter(all.iter().map(|one| json!({"value": one})));
        let info = json!({
            "ipv4Config": {"ipAddress": {"value": "10.0.0.200"}},
            "ipv4Info": {"learnedIpAddresses": values(&["10.0.0.100", "10.0.0.200", "10.0.0.9", "169.254.0.1", "?"])},
            "ipv6Info": {"learnedIpv6Addresses": values(&["fe80::1", "fd00::1"])},
        });
        let older = json!({"ipv4Info": {"learnedIpAddresses": values(&["10.1.0.1"])}});
        let nics = json!([{"nicNetworkInfo": info, "networkInfo": older}, {"networkInfo": older}, {}]);
        assert_eq!(format!("{:?}", of_nics(&nics)), "[10.0.0.200, 10.0.0.9, 10.0.0.100, 10.1.0.1, fd00::1]");
    }

    #[test]
    fn ranges_hold_their_ends_and_no_more() {
        let held = |range: &str| {
            let range: AddressRange = range.parse().unwrap();
            Vec::from_iter((0..=255).filter(|last| range.contains([10, 0, 0, *last].into())))
        };
        assert_eq!(
            [held("10.0.0.7"), held("10.0.0.9/31"), held("10.0.0.1 - 10.0.0.3")],
            [&[7][..], &[8, 9], &[1, 2, 3]]
        );
        assert!(held("::/0").is_empty());
        for bad in ["", "10.0.0", "10.0.0.0/33", "10.0.0.2-10.0.0.1", "10.0.0.1-::1"] {
            assert!(bad.parse::<AddressRange>().is_err(), "{bad}");
        }
    }
}
