//! `slipway run`: the controllers, in an existing cluster. Every replica forwards, and one leads.

mod kamaji;
mod leader;

use std::future::pending;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kube::Client;
use slipway_api::kamaji::DEFAULT_DATA_STORE;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_control_plane::DirectAccess;
use slipway_fleet::serve_hubs;
use slipway_gateway::Porter;
use slipway_operator::{Election, Key, describe};
use slipway_pools::Replica;

use self::leader::Leader;
use crate::{connection, monitoring, places, signals};

const LONGEST_FAREWELL: Duration = Duration::from_secs(3);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Args, Clone)]
pub struct Options {
    /// Where /healthz, /readyz and /metrics answer
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8081")]
    health_address: SocketAddr,
    /// The DataStore of control planes that name none
    #[arg(long, value_name = "NAME", default_value = DEFAULT_DATA_STORE)]
    data_store: String,
    /// Make the keys of this etcd StatefulSet in slipway-system, and DataStore default for it
    #[arg(long, value_name = "NAME", value_parser = crate::cli::label)]
    etcd: Option<String>,
    /// How many members that etcd has
    #[arg(long, value_name = "COUNT", default_value_t = 3, requires = "etcd", value_parser = clap::value_parser!(u8).range(1..=9))]
    etcd_members: u8,
    /// That etcd's --quota-backend-bytes
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 30, requires = "etcd")]
    etcd_capacity: u64,
    /// The image that stands between an API server and an SQL database
    #[arg(long, value_name = "IMAGE", default_value = "rancher/kine:v0.17.6")]
    kine_image: String,
    /// Serve the AddressPools' load balancers in this host's network, with a record of their addresses in DIR
    #[arg(long, value_name = "DIR")]
    load_balancers: Option<PathBuf>,
    /// Serve every cluster and any hub at this one address, by TLS server name
    #[arg(long, value_name = "IP:PORT")]
    gateway: Option<SocketAddr>,
    /// The label of Slipway's own pods. A sleeping cluster's Service then leads to their --gateway
    #[arg(long, value_name = "KEY=VALUE", requires = "gateway", value_parser = crate::cli::pair)]
    gateway_pods: Option<(String, String)>,
    /// Keep this many control planes started, so that new clusters with the default settings are ready at once
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    spares: u8,
    #[arg(skip)]
    metal_dir: PathBuf,
}

pub async fn run(places: &places::Options, mut options: Options) -> Result<()> {
    let kubeconfig = places.kubeconfig.as_deref();
    options.metal_dir =
        places.metal_dir.clone().unwrap_or_else(|| Path::new(places::ROOT_CACHE_DIR).join(places::METAL_DIR));
    crate::commands::up::raise_descriptor_limit();
    let (config, interrupted) = (connection::of_controller(kubeconfig).await?, signals::interruption()?);
    let (client, identity) = (Client::try_from(config.clone())?, crate::own_identity());
    let address = options.health_address;
    let probes =
        slipway_gateway::listen(address).with_context(|| format!("cannot listen on --health-address {address}"))?;
    let mut replica = options.load_balancers.as_ref().map(|dir| Replica::new(&client, &identity, dir)).transpose()?;
    let porter = Porter::new(&client);
    let listen = |address| porter.listen(address).with_context(|| format!("cannot listen on --gateway {address}"));
    let shared_port = options.gateway.map(listen).transpose()?;
    let leader = Leader { config, options, holdings: replica.as_ref().map(Replica::holdings) };
    let election = Election {
        client: client.clone(),
        lease: Key::new(SYSTEM_NAMESPACE, "slipway"),
        identity,
        lease_duration: Duration::from_secs(15),
        renew_deadline: Duration::from_secs(10),
        retry_period: Duration::from_secs(2),
    };
    let lead = async {
        loop {
            if let Err(error) = election.lead(leader.serve(&client)).await {
                tracing::warn!("no longer leading: {}", describe(&error));
            }
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    };
    let forward = async {
        match &mut replica {
            Some(replica) => replica.run(porter.clone()).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = lead => {}
        failed = serve_hubs(DirectAccess::new(&client, None), &porter), if shared_port.is_some() => failed?,
        () = forward => {}
        () = porter.clone().run() => {}
        () = slipway_control_plane::tend_gates(&client, porter.clone()) => {}
        () = monitoring::serve(probes, client.clone(), None) => {}
        () = interrupted => {}
    }
    // Otherwise the Leases run out.
    let farewell = async { tokio::join!(election.resign(), async { Some(replica.as_mut()?.resign().await) }) };
    let _ = tokio::time::timeout(LONGEST_FAREWELL, farewell).await;
    Ok(())
}
