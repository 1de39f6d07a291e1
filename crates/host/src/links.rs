//! Links, addresses and routes, by netlink.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage};
use rtnetlink::{Handle, LinkUnspec, RouteMessageBuilder};
use rustix::io::Errno;
use tokio_util::task::AbortOnDropHandle;

use crate::NetNamespace;

/// A netlink connection into one namespace.
pub(crate) struct Links {
    pub handle: Handle,
    _connection: AbortOnDropHandle<()>,
}

pub(crate) struct Route {
    pub range: Ipv4Net,
    pub via: Option<Ipv4Addr>,
    pub link: Option<u32>,
}

impl Links {
    pub fn of_host() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        Ok(Self { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    pub fn of(namespace: &NetNamespace) -> io::Result<Self> {
        namespace.within(Self::of_host)
    }

    pub async fn index(&self, name: &str) -> Result<u32> {
        let link = self.handle.link().get().match_name(name.to_owned()).execute().try_next().await?;
        Ok(link.with_context(|| format!("there is no link {name}"))?.header.index)
    }

    /// `None` too when there is no such link.
    pub async fn alias(&self, name: &str) -> Option<String> {
        let link = self.handle.link().get().match_name(name.to_owned()).execute().try_next().await.ok()??;
        link.attributes.into_iter().find_map(|attribute| match attribute {
            LinkAttribute::IfAlias(alias) => Some(alias),
            _ => None,
        })
    }

    pub async fn set_alias(&self, name: &str, alias: String) -> Result<()> {
        let link = LinkUnspec::new_with_name(name).append_extra_attribute(LinkAttribute::IfAlias(alias));
        Ok(self.handle.link().set(link.build()).execute().await?)
    }

    /// The name of each link, by its index.
    pub async fn names(&self) -> Result<BTreeMap<u32, String>> {
        let links: Vec<_> = self.handle.link().get().execute().try_collect().await?;
        let named = links.into_iter().filter_map(|link| {
            link.attributes.into_iter().find_map(|attribute| match attribute {
                LinkAttribute::IfName(name) => Some((link.header.index, name)),
                _ => None,
            })
        });
        Ok(named.collect())
    }

    pub async fn bring_up(&self, name: &str, address: Ipv4Addr, subnet: Ipv4Net) -> Result<()> {
        let index = self.index(name).await?;
        self.handle.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
        let added = self.handle.address().add(index, address.into(), subnet.prefix_len()).execute().await;
        tolerate(Errno::EXIST, added).with_context(|| format!("cannot give {name} the address {address}"))
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        let Ok(index) = self.index(name).await else { return Ok(()) };
        let removed = self.handle.link().del(index).execute().await;
        tolerate(Errno::NODEV, removed).with_context(|| format!("cannot remove the link {name}"))
    }

    pub async fn route_all_to(&self, gateway: Ipv4Addr) -> Result<()> {
        let default = RouteMessageBuilder::<Ipv4Addr>::new().gateway(gateway).build();
        self.handle.route().add(default).replace().execute().await.context("cannot add a default route")
    }

    /// The IPv4 routes of every table.
    pub async fn routes(&self) -> Result<Vec<Route>> {
        let all = RouteMessageBuilder::<Ipv4Addr>::new().build();
        let messages: Vec<RouteMessage> = self.handle.route().get(all).execute().try_collect().await?;
        let read = |message: &RouteMessage| {
            let (mut start, mut via, mut link) = (Ipv4Addr::UNSPECIFIED, None, None);
            for attribute in &message.attributes {
                match attribute {
                    RouteAttribute::Destination(RouteAddress::Inet(address)) => start = *address,
                    RouteAttribute::Gateway(RouteAddress::Inet(address)) => via = Some(*address),
                    RouteAttribute::Oif(index) => link = Some(*index),
                    _ => {}
                }
            }
            Some(Route { range: Ipv4Net::new(start, message.header.destination_prefix_length).ok()?, via, link })
        };
        Ok(messages.iter().filter_map(read).collect())
    }
}

/// Follows from the IP address, so that no neighbour's cache is stale when an address is used again.
pub(crate) fn hardware_address(address: Ipv4Addr) -> Vec<u8> {
    [0x02, 0x00].into_iter().chain(address.octets()).collect()
}

pub(crate) fn tolerate(errno: Errno, result: Result<(), rtnetlink::Error>) -> Result<(), rtnetlink::Error> {
    match result {
        Err(rtnetlink::Error::NetlinkError(message)) if message.raw_code() == -errno.raw_os_error() => Ok(()),
        other => other,
    }
}
