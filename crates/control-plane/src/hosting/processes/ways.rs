//! A control plane's network on this machine, and the ports that lead into it.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::NetworkProfile;
use slipway_gateway::Forwarder;
use slipway_host::{Endpoint, Network, files};
use slipway_operator::Cache;
use slipway_programs::Release;

use super::Processes;
use crate::description::Component;
use crate::hosting::{Address, Place};
use crate::site::{Door, Site, front};

/// Its ports close when it is dropped.
#[derive(Default)]
pub struct Ways {
    api_server: Option<Endpoint>,
    front: Option<Forwarder>,
    door: Option<Door>,
}

impl Ways {
    pub async fn open(
        &mut self,
        hosting: &Processes,
        plane: &TenantControlPlane,
        all: &Cache<TenantControlPlane>,
    ) -> Result<Place> {
        let (id, profile) = (plane.id().unwrap_or_default(), &plane.spec.network_profile);
        let endpoint = match &self.api_server {
            Some(known) => known.clone(),
            None => self.api_server.insert(make_room(hosting, id, profile).await?).clone(),
        };
        let port = front::port_of(plane)?;
        let front = match self.front.take().filter(|front| port.is_none_or(|port| port == front.address().port())) {
            Some(front) => front,
            None => front::open(port, &all.list(), endpoint.clone())?,
        };
        let public = self.front.insert(front).address();

        if let Some(address) = hosting.site_address.map(|site| SocketAddrV4::new(site, public.port()))
            && self.door.as_ref().is_none_or(|door| door.site.address != address)
        {
            let network = Network::open(&hosting.host.network_dir(id))?;
            if let Some(network) = &network {
                network
                    .answer_for(&hosting.programs.path("nft", Release::newest())?, address, endpoint.address)
                    .await?;
            }
            self.door = Some(Door::open(Site { address, network }, &endpoint, profile, self.door.take())?);
        }
        Ok(place_at(id, endpoint, public, self.door.as_ref().map(|door| door.site.clone())))
    }
}

pub fn place_at(id: &str, api_server: Endpoint, public: SocketAddr, site: Option<Site>) -> Place {
    let listen = api_server.address;
    let advertised = site.as_ref().map(|site| Address::from(SocketAddr::from(site.address)));
    let dial = move || {
        let api_server = api_server.clone();
        async move { api_server.connect().await }.boxed()
    };
    Place {
        cluster_name: id.to_owned(),
        listen,
        dial: Arc::new(dial),
        for_users: public.into(),
        for_nodes: advertised.clone().unwrap_or(listen.into()),
        hosts: advertised.iter().map(|site| site.host.clone()).chain([listen.ip().to_string()]).collect(),
        advertised,
        for_neighbours: None,
        for_agents: None,
        site,
    }
}

async fn make_room(hosting: &Processes, id: &str, profile: &NetworkProfile) -> Result<Endpoint> {
    // First, so that whatever follows is found by `ids`.
    files::create_dir(&hosting.dir(id), 0o700)?;
    if hosting.host.isolation().is_err() {
        return Ok(Endpoint::on_host((Ipv4Addr::LOCALHOST, private_port(hosting, id)?).into()));
    }
    let own = Network::ensure(&hosting.host.network_dir(id), &[profile.pod_range(), profile.service_range()]).await?;
    if hosting.site_address.is_none() {
        own.leave_overlay().await?;
    }
    Ok(own.endpoint(SocketAddr::new(own.router().into(), profile.port)))
}

/// A loopback port, kept for as long as the API server runs or the port stays free.
fn private_port(hosting: &Processes, id: &str) -> Result<u16> {
    let record = hosting.dir(id).join("port.json");
    let recorded = files::read_json::<u16>(&record)?;
    if let Some(port) = recorded
        && hosting.unit(id, Component::ApiServer).is_running()?
    {
        return Ok(port);
    }
    let bind = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let port = bind(recorded.unwrap_or(0)).or_else(|_| bind(0))?.local_addr()?.port();
    files::write_json(&record, &port)?;
    Ok(port)
}
