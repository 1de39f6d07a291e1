//! A BMC's address. No error repeats it, since a bad one may hold a password.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::ipmi::Suite;
use crate::{Error, Result};

const MAX_BYTES: usize = 512;
const SYSTEMS: &str = "/redfish/v1/Systems";

#[derive(Debug, PartialEq)]
pub struct Address {
    /// As in a URL: in lower case, and an IPv6 address in brackets.
    host: String,
    port: u16,
    pub protocol: Protocol,
}

#[derive(Debug, PartialEq)]
pub enum Protocol {
    Ipmi { suite: Option<Suite> },
    Redfish { has_tls: bool, system_path: Option<String> },
}

impl Protocol {
    fn usual_port(&self) -> u16 {
        match self {
            Self::Ipmi { .. } => 623,
            Self::Redfish { has_tls: true, .. } => 443,
            Self::Redfish { has_tls: false, .. } => 80,
        }
    }
}

impl Address {
    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn place(&self) -> String {
        let is_usual = self.port == self.protocol.usual_port();
        let bmc = if is_usual { self.host.clone() } else { self.authority() };
        match &self.protocol {
            Protocol::Ipmi { .. } if !is_usual => bmc + "/udp",
            Protocol::Redfish { system_path: Some(path), .. } => bmc + path,
            _ => bmc,
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).map_err(|why| Error::BadSettings(format!("the BMC's address {why}")))
    }
}

fn parse(text: &str) -> Result<Address, &'static str> {
    if text.len() > MAX_BYTES {
        return Err("is longer than 512 bytes");
    }
    if text.contains('@') {
        return Err("must not hold a user name or password");
    }
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let protocol = match scheme.to_ascii_lowercase().as_str() {
        "ipmi" => Protocol::Ipmi { suite: suite(tail)? },
        "redfish" => Protocol::Redfish { has_tls: true, system_path: system_path(tail)? },
        "redfish+http" => Protocol::Redfish { has_tls: false, system_path: system_path(tail)? },
        _ => return Err("must start with ipmi://, redfish:// or redfish+http://"),
    };
    let (name, port) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unzip();
    let host = host(name.unwrap_or(authority))?;
    let port = port.map_or(Some(protocol.usual_port()), |port| port.parse().ok().filter(|port| *port != 0));
    Ok(Address { host, port: port.ok_or("must have a port from 1 to 65535, or none")?, protocol })
}

fn host(text: &str) -> Result<String, &'static str> {
    let in_brackets = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let v6 = in_brackets.and_then(|inner| inner.parse::<Ipv6Addr>().ok()).map(|v6| v6.to_canonical());
    match v6.or(text.parse().ok().map(IpAddr::V4)) {
        Some(ip) if ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST => {
            Err("must be that of one host")
        }
        Some(IpAddr::V4(ip)) => Ok(ip.to_string()),
        Some(IpAddr::V6(ip)) => Ok(format!("[{ip}]")),
        None => {
            let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
            let is_name = name.split('.').all(|label| is_word(label, "-_")) && !ends_in_a_number(&name);
            is_name.then_some(name).ok_or("must have a host name, an IPv4 address or an IPv6 address in brackets")
        }
    }
}

/// Resolvers read `010.1` and `0xa000001` as addresses, and seldom as the one that was meant.
fn ends_in_a_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or_default();
    let (digits, radix) = last.strip_prefix("0x").map_or((last, 10), |digits| (digits, 16));
    digits.chars().all(|c| c.is_digit(radix))
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn suite(tail: &str) -> Result<Option<Suite>, &'static str> {
    match tail.strip_prefix('/').unwrap_or(tail) {
        "" => Ok(None),
        "?cipher=17" => Ok(Some(Suite::Sha256)),
        "?cipher=3" => Ok(Some(Suite::Sha1)),
        _ => Err("may have only ?cipher=17 or ?cipher=3 after the host and port"),
    }
}

fn system_path(tail: &str) -> Result<Option<String>, &'static str> {
    let path = tail.trim_end_matches('/');
    if ["", "/redfish/v1", SYSTEMS].contains(&path) {
        return Ok(None);
    }
    match path.strip_prefix(SYSTEMS).and_then(|rest| rest.strip_prefix('/')) {
        Some(id) if is_word(id, "-._~:+") && !id.starts_with('.') => Ok(Some(path.to_owned())),
        _ => Err("may have only /redfish/v1/Systems/ID after the host and port"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::place;

    #[test]
    fn spellings_of_one_bmc_and_system_are_one_place_and_others_are_not() {
        let groups: [&[&str]; 7] = [
            &["ipmi://b.test", "IPMI://B.Test.:623/", "ipmi://b.test?cipher=3", "redfish://b.test:443/redfish/v1/"],
            &["redfish://b.test/redfish/v1/Systems/1", "redfish+http://b.test:80/redfish/v1/Systems/1/"],
            &["redfish://b.test/redfish/v1/Systems/System.Embedded.1"],
            &["ipmi://b.test:8000", "ipmi://b.test:08000/?cipher=17"],
            &["redfish://b.test:8000", "redfish+http://b.test:8000"],
            &["ipmi://192.0.2.1", "ipmi://[::ffff:192.0.2.1]"],
            &["ipmi://[2001:db8::a]", "ipmi://[2001:DB8:0::A]:623"],
        ];
        let places = groups.map(|group| BTreeSet::from_iter(group.iter().map(|address| place(address).unwrap())));
        assert!(places.iter().all(|group| group.len() == 1), "{places:?}");
        assert_eq!(BTreeSet::from(places).len(), groups.len());
    }

    #[test]
    fn a_bad_address_is_explained_and_not_repeated() {
        for (address, cause) in [
            ("b.test", "must start with"),
            ("https://b.test", "must start with"),
            ("ipmi://admin:secret@b.test", "user name or password"),
            ("ipmi://", "host name"),
            ("ipmi://2001:db8::1", "in brackets"),
            ("ipmi://192.0.2.010", "host name"),
            ("redfish://0xc0000201", "host name"),
            ("ipmi://0.0.0.0", "one host"),
            ("ipmi://b.test:0", "port from"),
            ("ipmi://b.test:secret", "port from"),
            ("ipmi://b.test?cipher=0", "?cipher=17"),
            ("redfish://b.test?password=secret", "Systems/ID"),
            ("redfish://b.test/redfish/v1/Systems/..", "Systems/ID"),
            ("redfish://b.test/redfish/v1/Systems/1/Bios", "Systems/ID"),
            (&format!("ipmi://{}", "b".repeat(600)), "longer than"),
        ] {
            let message = place(address).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{address}: {message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_url_reads_the_same_host_and_port(rest in r"[0-9a-fxX.]{1,6}[\[\]:/\\?#%é 0-9]{0,3}") {
            if let Ok(address) = super::parse(&format!("redfish://{rest}")) {
                let url = reqwest::Url::parse(&format!("https://{}", address.authority())).unwrap();
                prop_assert_eq!(url.host_str(), Some(address.host.as_str()));
                prop_assert_eq!(url.port_or_known_default(), Some(address.port));
            }
        }
    }
}
