//! A control plane's network on this machine, and the ports that lead into it.

use std::io;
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
use tokio_util::task::AbortOnDropHandle;

use super::Processes;
use crate::description::Component;
use crate::hosting::{Address, Place};
use crate::site::{Site, egress, front};

/// Its ports close when it is dropped.
#[derive(Default)]
pub struct Ways {
    /// Absent while it sleeps.
    room: Option<Room>,
    front: Option<Arc<Forwarder>>,
    /// At the site address.
    door: Option<Forwarder>,
}

struct Room {
    api_server: Endpoint,
    site: Option<Site>,
    /// Lets the API server reach kubelets elsewhere.
    egress: Option<AbortOnDropHandle<()>>,
}

impl Ways {
    pub async fn open(
        &mut self,
        hosting: &Processes,
        plane: &TenantControlPlane,
        all: &Cache<TenantControlPlane>,
    ) -> Result<Place> {
        let (id, profile, porter) = (plane.id().unwrap_or_default(), &plane.spec.network_profile, hosting.porter()?);
        // First, so that whatever follows is found by `ids`.
        if self.front.is_none() {
            files::create_dir(&hosting.dir(id), 0o700)?;
        }
        let port = front::port_of(plane)?;
        let front = match self.front.take().filter(|front| port.is_none_or(|port| port == front.address().port())) {
            Some(front) => front,
            None => front::open(port, all, porter, id)?,
        };
        let public = self.front.insert(front).address();
        let site_address = hosting.site_address.map(|site| SocketAddrV4::new(site, public.port()));
        if let Some(address) = site_address
            && self.door.as_ref().is_none_or(|door| door.address() != address.into())
        {
            self.door = Some(front::open_door(address, porter, id)?);
        }

        if plane.is_asleep() {
            self.room = None;
            let (listen, site) = (reserve(hosting, id, profile).await?, site_address.map(Site::without_network));
            let dial = Arc::new(|| async { Err(io::Error::other("it is asleep")) }.boxed());
            return Ok(Place { dial, ..place_at(id, Endpoint::on_host(listen), public, site) });
        }
        let room = match &mut self.room {
            Some(known) => known,
            none => none.insert(Room { api_server: make_room(hosting, id, profile).await?, site: None, egress: None }),
        };
        if let Some(address) = site_address.filter(|new| room.site.as_ref().is_none_or(|site| site.address != *new)) {
            room.join(hosting, id, address, profile).await?;
        }
        let place = place_at(id, room.api_server.clone(), public, room.site.clone());
        if !plane.is_dormant() {
            porter.gate(id).open(place.dial.clone());
        }
        Ok(place)
    }
}

impl Room {
    async fn join(
        &mut self,
        hosting: &Processes,
        id: &str,
        address: SocketAddrV4,
        profile: &NetworkProfile,
    ) -> Result<()> {
        let network = Network::open(&hosting.host.network_dir(id))?;
        if let Some(network) = &network {
            let nft = hosting.programs.path("nft", Release::newest())?;
            network.answer_for(&nft, address, self.api_server.address).await?;
            if self.egress.is_none() {
                self.egress = Some(egress::start(network, profile)?);
            }
        }
        self.site = Some(Site { address, network });
        Ok(())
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
        unwatched: None,
        for_users: public.into(),
        for_nodes: advertised.clone().unwrap_or(listen.into()),
        hosts: advertised.iter().map(|site| site.host.clone()).chain([listen.ip().to_string()]).collect(),
        advertised,
        for_neighbours: None,
        for_agents: None,
        site,
    }
}

/// Where the API server listens whenever it runs.
async fn reserve(hosting: &Processes, id: &str, profile: &NetworkProfile) -> Result<SocketAddr> {
    if hosting.host.isolation().is_err() {
        return Ok((Ipv4Addr::LOCALHOST, private_port(hosting, id)?).into());
    }
    let ranges = [profile.pod_range(), profile.service_range()];
    Ok((Network::reserve(&hosting.host.network_dir(id), &ranges).await?, profile.port).into())
}

async fn make_room(hosting: &Processes, id: &str, profile: &NetworkProfile) -> Result<Endpoint> {
    if hosting.host.isolation().is_err() {
        return reserve(hosting, id, profile).await.map(Endpoint::on_host);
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
