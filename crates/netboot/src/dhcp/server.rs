//! The decisions of a DHCP server.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use dhcproto::v4::{DhcpOption, MessageType};

use super::IPXE_OPTIONS;
use super::boot::Stage;
use super::leases::{LEASE_SECONDS, Leases, Pool};
use super::reply::{Draft, Reply, raw};
use super::request::Request;
use crate::config::{Config, Subnet};
use crate::link::Link;
use crate::mac::{self, Mac};
use crate::records::{Lease, MAX_LEASES};

/// Spares iPXE its wait for a proxy's offer.
const NO_PROXY: [u8; 3] = [176, 1, 1];
const WARNING_SECONDS: i64 = 60;

pub struct Server {
    config: Arc<Config>,
    links: Vec<Link>,
    own_addresses: Vec<Ipv4Addr>,
    pub leases: Leases,
    /// ACKs whose leases are not saved yet.
    waiting: BTreeMap<Ipv4Addr, Waiting>,
    next_warning: i64,
}

struct Waiting {
    mac: Mac,
    link: usize,
    reply: Reply,
}

/// A request, with where and when it came.
struct Exchange<'a> {
    request: Request<'a>,
    pool: Pool<'a>,
    link: usize,
    server: Ipv4Addr,
    now: i64,
}

impl Server {
    pub fn new(config: Arc<Config>, links: Vec<Link>, own_addresses: Vec<Ipv4Addr>, leases: Vec<Lease>) -> Self {
        let leases = Leases::new(leases);
        Self { config, links, own_addresses, leases, waiting: BTreeMap::new(), next_warning: i64::MIN }
    }

    /// What to send at once for a packet on the link with that index. An ACK may come from [`Self::saved`] instead.
    pub fn answer(
        &mut self,
        packet: &[u8],
        link: usize,
        is_reserved: impl Fn(Ipv4Addr) -> bool,
        now: i64,
    ) -> Option<Reply> {
        let request = Request::parse(packet)?;
        let (config, own_addresses, relay) = (self.config.clone(), self.own_addresses.clone(), request.relay);
        let server = self.links[link].address();
        let subnet = self.subnet(&config, &request, server)?;
        let is_excluded = |address| {
            own_addresses.contains(&address)
                || relay.is_some_and(|relay| relay.address == address)
                || config.subnets.iter().any(|subnet| subnet.nameservers.contains(&address))
                || is_reserved(address)
        };
        self.dispatch(&Exchange { request, pool: Pool { subnet, is_excluded: &is_excluded }, link, server, now })
    }

    fn subnet<'a>(&self, config: &'a Config, request: &Request, server: Ipv4Addr) -> Option<&'a Subnet> {
        if let Some(relay) = request.relay {
            return config.subnet_of(relay.link);
        }
        // A client behind a relay renews and releases without it.
        let is_remote = |subnet: &&Subnet| !self.links.iter().any(|link| subnet.cidr.contains(&link.address()));
        let current = request.current.filter(|_| request.kind != MessageType::Discover);
        current.and_then(|current| config.subnet_of(current)).filter(is_remote).or_else(|| config.subnet_of(server))
    }

    fn dispatch(&mut self, exchange: &Exchange) -> Option<Reply> {
        let Exchange { request, pool, now, .. } = exchange;
        let is_for_another = request.server.is_some_and(|chosen| chosen != exchange.server);
        match request.kind {
            MessageType::Discover => return self.offer(exchange),
            MessageType::Request if is_for_another => self.leases.withdraw_offer(pool.subnet, request.mac),
            _ if is_for_another => {}
            MessageType::Request => return self.acknowledge(exchange),
            MessageType::Inform if pool.subnet.cidr.contains(&request.current?) => {
                return self.settings(exchange, MessageType::Ack, None);
            }
            MessageType::Release => self.leases.release(request.mac, request.current?, *now),
            MessageType::Decline => self.decline(request.mac, request.wanted?, *now),
            _ => {}
        }
        None
    }

    fn offer(&mut self, exchange: &Exchange) -> Option<Reply> {
        let Exchange { request, pool, now, .. } = exchange;
        let address = self.leases.offer(pool, request.mac, request.wanted, *now);
        if address.is_none() && self.may_warn(*now) {
            let (mac, subnet) = (mac::text(&request.mac), pool.subnet.cidr);
            tracing::warn!(mac, %subnet, "no address to offer: the range is used up, or {MAX_LEASES} are out");
        }
        self.settings(exchange, MessageType::Offer, Some(address?))
    }

    fn acknowledge(&mut self, exchange: &Exchange) -> Option<Reply> {
        let &Exchange { ref request, ref pool, link, server, now } = exchange;
        let (mac, address) = (request.mac, request.wanted.or(request.current)?);
        if !self.leases.grant(pool, mac, address, now) {
            // The rest of the subnet may be another server's (RFC 2131, 4.3.2).
            let is_ours_to_refuse = request.server.is_some()
                || !pool.subnet.cidr.contains(&address)
                || pool.subnet.pool_has(address)
                || self.leases.holder(address, now).is_some()
                || self.leases.current_of(pool, mac, now).is_some();
            return Draft::new(request, MessageType::Nak, server).finish().filter(|_| is_ours_to_refuse);
        }
        let reply = self.settings(exchange, MessageType::Ack, Some(address))?;
        if self.leases.may_promise(mac, address, now) {
            return Some(reply);
        }
        self.waiting.insert(address, Waiting { mac, link, reply });
        None
    }

    fn decline(&mut self, mac: Mac, address: Ipv4Addr, now: i64) {
        if self.leases.decline(mac, address, now) && self.may_warn(now) {
            tracing::warn!(mac = mac::text(&mac), %address, "a machine found its DHCP address in use by another");
        }
    }

    fn settings(&self, exchange: &Exchange, kind: MessageType, address: Option<Ipv4Addr>) -> Option<Reply> {
        let (request, subnet) = (&exchange.request, exchange.pool.subnet);
        let mut draft = Draft::new(request, kind, exchange.server);
        draft.address = address;
        draft.boot_file = Stage::of(request).map(|stage| stage.file(exchange.server, self.config.http_port));
        let options = [
            address.map(|_| DhcpOption::AddressLeaseTime(LEASE_SECONDS)),
            Some(DhcpOption::SubnetMask(subnet.cidr.netmask())),
            subnet.gateway.map(|gateway| DhcpOption::Router(vec![gateway])),
            (!subnet.nameservers.is_empty()).then(|| DhcpOption::DomainNameServer(subnet.nameservers.clone())),
            draft.boot_file.as_ref().map(|_| raw(IPXE_OPTIONS, NO_PROXY.into())),
        ];
        draft.options.extend(options.into_iter().flatten());
        tracing::debug!(mac = mac::text(&request.mac), ?kind, ?address, file = draft.boot_file, "answering DHCP");
        draft.finish()
    }

    fn may_warn(&mut self, now: i64) -> bool {
        let is_due = now >= self.next_warning;
        if is_due {
            self.next_warning = now + WARNING_SECONDS;
        }
        is_due
    }

    /// The ACKs that may go now that this revision is saved, each with the index of its link.
    pub fn saved(&mut self, revision: u64, now: i64) -> Vec<(usize, Reply)> {
        self.leases.mark_saved(revision);
        self.waiting.retain(|address, waiting| self.leases.holder(*address, now) == Some(waiting.mac));
        let ready = self.waiting.extract_if(.., |address, waiting| self.leases.may_promise(waiting.mac, *address, now));
        ready.map(|(_, waiting)| (waiting.link, waiting.reply)).collect()
    }

    /// Forgets the waiting ACKs, for which clients ask again.
    pub fn not_saved(&mut self) {
        self.waiting.clear();
    }
}
