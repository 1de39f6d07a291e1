//! Who is at an address.

use std::fs;
use std::net::Ipv4Addr;

use crate::link::Link;
use crate::mac::{self, Mac};

/// Not /proc/net/arp, which is that of the main thread's namespace.
const NEIGHBOURS: &str = "/proc/thread-self/net/arp";
const COMPLETE: u32 = 0x2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A neighbour on one of the interfaces, or the holder of a lease in a subnet behind a relay.
    Known(Mac),
    /// In a configured subnet behind a relay, where another server gives the addresses.
    Relayed,
    Stranger,
}

pub fn neighbour(links: &[Link], address: Ipv4Addr) -> Option<Mac> {
    let table = fs::read_to_string(NEIGHBOURS).inspect_err(|error| tracing::warn!(%error, "cannot read {NEIGHBOURS}"));
    let table = table.ok()?;
    links.iter().filter(|link| link.network.contains(&address)).find_map(|link| find(&table, &link.name, address))
}

fn find(table: &str, interface: &str, address: Ipv4Addr) -> Option<Mac> {
    table.lines().find_map(|line| {
        let [ip, _, flags, mac, _, device] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let flags = u32::from_str_radix(flags.strip_prefix("0x")?, 16).ok()?;
        mac::parse(mac).filter(|_| ip.parse() == Ok(address) && device == interface && flags & COMPLETE != 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resolved_neighbour_on_the_interface_counts() {
        let table = "IP address       HW type     Flags       HW address            Mask     Device\n\
                     10.0.0.5         0x1         0x2         02:00:00:00:00:01     *        eth1\n\
                     10.0.0.5         0x1         0x2         02:00:00:00:00:02     *        eth0\n\
                     10.0.0.6         0x1         0x0         02:00:00:00:00:03     *        eth0\n";
        assert_eq!(find(table, "eth0", Ipv4Addr::new(10, 0, 0, 5)), Some([2, 0, 0, 0, 0, 2]));
        assert_eq!(find(table, "eth0", Ipv4Addr::new(10, 0, 0, 6)), None);
        assert_eq!(find(table, "eth2", Ipv4Addr::new(10, 0, 0, 5)), None);
    }
}
