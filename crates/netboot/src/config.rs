//! What to serve, and where.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ipnet::{Ipv4AddrRange, Ipv4Net};

/// Looking for a free address may visit the whole pool.
const MAX_POOL: u32 = 65_536;
/// Leaves room for the other options in the 576 bytes that every client takes.
const MAX_NAMESERVERS: usize = 8;
/// The kernel cuts a longer name short, and would then bind to another interface.
const MAX_INTERFACE_NAME: usize = 15;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub interfaces: Vec<String>,
    pub mode: Mode,
    /// The interfaces' own networks, for [`Mode::Server`], and in every mode those behind relays.
    pub subnets: Vec<Subnet>,
    /// The directory with iPXE's programs.
    pub files: PathBuf,
    pub http_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Gives addresses and names the boot file.
    Server,
    /// Names the boot file, while another server gives addresses.
    Proxy,
    /// TFTP only: another server gives addresses and names the boot file.
    Off,
}

/// Only [`Mode::Server`] uses more than `cidr`.
#[derive(Clone, Debug, PartialEq)]
pub struct Subnet {
    pub cidr: Ipv4Net,
    pub pool: Option<RangeInclusive<Ipv4Addr>>,
    pub gateway: Option<Ipv4Addr>,
    pub nameservers: Vec<Ipv4Addr>,
}

impl Config {
    /// The error is "field: cause", where a pool's ends are the fields `start` and `end`.
    pub fn check(&self) -> Result<(), String> {
        if self.interfaces.is_empty() {
            return Err("interfaces: at least one is needed".into());
        }
        for (index, name) in self.interfaces.iter().enumerate() {
            let is_odd = |c: char| c.is_whitespace() || c.is_control() || c == '/' || c == ':';
            if name.is_empty() || name.len() > MAX_INTERFACE_NAME || name.contains(is_odd) {
                return Err(format!("interfaces[{index}]: {name:?} cannot be the name of an interface"));
            }
            if self.interfaces[..index].contains(name) {
                return Err(format!("interfaces[{index}]: {name} is listed twice"));
            }
        }
        if self.mode == Mode::Server && self.subnets.is_empty() {
            return Err("subnets: a DHCP server needs at least one".into());
        }
        for (index, subnet) in self.subnets.iter().enumerate() {
            subnet.check(self.mode).map_err(|cause| format!("subnets[{index}].{cause}"))?;
            let overlaps = |other: &Subnet| other.cidr.contains(&subnet.cidr) || subnet.cidr.contains(&other.cidr);
            if let Some(other) = self.subnets[..index].iter().position(overlaps) {
                return Err(format!("subnets[{index}].cidr: {} overlaps subnets[{other}]", subnet.cidr));
            }
        }
        Ok(())
    }

    pub(crate) fn subnet_of(&self, address: Ipv4Addr) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.cidr.contains(&address))
    }
}

impl Subnet {
    fn check(&self, mode: Mode) -> Result<(), String> {
        let cidr = self.cidr;
        if cidr != cidr.trunc() {
            return Err(format!("cidr: {cidr} has host bits set; the network is {}", cidr.trunc()));
        }
        match &self.pool {
            Some(pool) => self.check_pool(*pool.start(), *pool.end())?,
            None if mode == Mode::Server => return Err("start: a DHCP server needs a range of addresses".into()),
            None => {}
        }
        if let Some(gateway) = self.gateway.filter(|gateway| !self.has_host(*gateway)) {
            return Err(format!("gateway: {gateway} is not the address of a host in {cidr}"));
        }
        if self.nameservers.len() > MAX_NAMESERVERS {
            return Err(format!("nameservers: at most {MAX_NAMESERVERS} are allowed"));
        }
        match self.nameservers.iter().position(|address| !is_unicast(*address)) {
            Some(index) => Err(format!("nameservers[{index}]: machines cannot reach {}", self.nameservers[index])),
            None => Ok(()),
        }
    }

    fn check_pool(&self, start: Ipv4Addr, end: Ipv4Addr) -> Result<(), String> {
        for (field, address) in [("start", start), ("end", end)] {
            if !self.cidr.contains(&address) {
                return Err(format!("{field}: {address} is not in {}", self.cidr));
            }
        }
        match end.to_bits().checked_sub(start.to_bits()) {
            None => Err(format!("end: {end} comes before the start, {start}")),
            Some(MAX_POOL..) => Err(format!("end: a range has at most {MAX_POOL} addresses")),
            Some(_) if !Ipv4AddrRange::new(start, end).any(|address| self.may_lease(address)) => {
                Err(format!("start: no address from {start} to {end} can be given to a machine"))
            }
            Some(_) => Ok(()),
        }
    }

    fn has_host(&self, address: Ipv4Addr) -> bool {
        let cidr = self.cidr;
        cidr.contains(&address) && address != cidr.network() && address != cidr.broadcast() && is_unicast(address)
    }

    pub(crate) fn pool_has(&self, address: Ipv4Addr) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.contains(&address))
    }

    pub(crate) fn may_lease(&self, address: Ipv4Addr) -> bool {
        self.pool_has(address)
            && self.has_host(address)
            && self.gateway != Some(address)
            && !self.nameservers.contains(&address)
    }
}

/// Whether another machine can have this address.
pub(crate) fn is_unicast(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_loopback() || address.is_multicast() || address.is_broadcast())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(start: [u8; 4], end: [u8; 4]) -> Option<RangeInclusive<Ipv4Addr>> {
        Some(start.into()..=end.into())
    }

    fn error_after(change: impl FnOnce(&mut Config)) -> String {
        let cidr = "10.0.0.0/8".parse().unwrap();
        let subnet = Subnet { cidr, pool: pool([10, 0, 0, 0], [10, 0, 255, 255]), gateway: None, nameservers: vec![] };
        let (interfaces, subnets) = (vec!["eth0".into()], vec![subnet]);
        let mut config = Config { interfaces, mode: Mode::Server, subnets, files: "".into(), http_port: 80 };
        assert_eq!(config.check(), Ok(()));
        change(&mut config);
        config.check().err().unwrap_or_default()
    }

    #[test]
    fn an_error_names_the_field_and_the_cause() {
        type Change = fn(&mut Config);
        let cases: [(Change, &str); 15] = [
            (|c| c.interfaces.clear(), "interfaces: at least one"),
            (|c| c.interfaces[0].clear(), "interfaces[0]: \"\" cannot be"),
            (|c| c.interfaces[0] = "x".repeat(16), "interfaces[0]: \"xxxxxxxxxxxxxxxx\" cannot be"),
            (|c| c.interfaces.push("eth0".into()), "interfaces[1]: eth0 is listed twice"),
            (|c| c.subnets.clear(), "subnets: a DHCP server needs"),
            (|c| c.subnets.push(c.subnets[0].clone()), "subnets[1].cidr: 10.0.0.0/8 overlaps subnets[0]"),
            (|c| c.subnets[0].cidr = "10.0.0.1/8".parse().unwrap(), "subnets[0].cidr: 10.0.0.1/8 has host bits"),
            (|c| c.subnets[0].pool = None, "subnets[0].start: a DHCP server needs"),
            (|c| c.subnets[0].pool = pool([9, 0, 0, 1], [10, 0, 0, 1]), "subnets[0].start: 9.0.0.1 is not in"),
            (|c| c.subnets[0].pool = pool([10, 0, 0, 2], [10, 0, 0, 1]), "subnets[0].end: 10.0.0.1 comes before"),
            (|c| c.subnets[0].pool = pool([10, 0, 0, 0], [10, 1, 0, 0]), "subnets[0].end: a range has at most"),
            (|c| c.subnets[0].pool = pool([10, 0, 0, 0], [10, 0, 0, 0]), "subnets[0].start: no address"),
            (|c| c.subnets[0].gateway = Some([11, 0, 0, 1].into()), "subnets[0].gateway: 11.0.0.1 is not"),
            (|c| c.subnets[0].nameservers = vec![[10, 0, 0, 1].into(); 9], "subnets[0].nameservers: at most 8"),
            (|c| c.subnets[0].nameservers = vec![Ipv4Addr::LOCALHOST], "subnets[0].nameservers[0]: machines cannot"),
        ];
        for (change, expected) in cases {
            let error = error_after(change);
            assert!(error.starts_with(expected), "{error:?} should start with {expected:?}");
        }
        assert_eq!(error_after(|c| (c.mode, c.subnets[0].pool) = (Mode::Proxy, None)), "");
    }
}
