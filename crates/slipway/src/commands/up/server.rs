//! The embedded Slipway: etcd, the management API and every controller, wired together.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::future::{OptionFuture, join_all};
use kube::Api;
use kube::api::ListParams;
use slipway_api::Cluster;
use slipway_api::cluster::Network;
use slipway_api::kamaji::Hosted;
use slipway_api::names::MANAGEMENT_ID;
use slipway_control_plane::{DirectAccess, EmbeddedEtcd, Processes, Setup, start_management_plane};
use slipway_fleet::{Fleet, SpareSettings, serve_hubs};
use slipway_gateway::{Forwarder, Porter};
use slipway_host::{Host, WayOut, files};
use slipway_operator::{Key, describe};
use slipway_pools::Pools;
use slipway_programs::{Programs, Release};
use slipway_provider::{Management, Provider};
use slipway_provider_local::Local;
use tokio::sync::watch;

use super::Options;
use crate::commands::{create, fetch};
use crate::connection::Connection;
use crate::control::{self, Caller};
use crate::installation::Installation;
use crate::places::{KUBECTL_LINK, Places};
use crate::transfers::installation::{Embedded, load_pending};
use crate::transfers::server::Server as Transfers;
use crate::{access, demo, detach, install, monitoring, output};

/// How long `--detach` waits for the clusters that are already there.
const CLUSTERS_LIMIT: Duration = Duration::from_secs(120);

pub struct Server<'a> {
    pub places: &'a Places,
    pub options: &'a Options,
    pub installation: &'a Installation,
    pub host: Arc<Host>,
    pub programs: Programs,
    pub began: Instant,
}

struct Started {
    fleet: Fleet,
    local: Arc<Local>,
    pools: Arc<Pools>,
    porter: Arc<Porter>,
    _shared_port: Option<Forwarder>,
    transfers: Arc<Transfers>,
    connection: Connection,
    /// The ranges that new clusters get.
    network: watch::Sender<Network>,
}

impl Server<'_> {
    /// Returns when someone asks for `down` through the socket.
    pub async fn serve(&self) -> Result<(Caller, bool)> {
        let (state_dir, limit) = (&self.places.state_dir, self.options.timeout);
        let listen =
            |at| slipway_gateway::listen(at).with_context(|| format!("cannot listen on --metrics-address {at}"));
        let scrapes = self.options.metrics_address.map(listen).transpose()?;
        let started = tokio::time::timeout(limit, self.start()).await;
        let Started { fleet, local, pools, porter, _shared_port, transfers, connection, network } =
            started.map_err(|_| anyhow!("Slipway is not ready after {limit:?}; give a longer --timeout"))??;
        let listener = control::listen(state_dir, self.installation.owner)?;
        let announce = async {
            fleet.first_round().await;
            self.announce(&local, &connection).await
        };
        let monitoring = scrapes.map(|at| monitoring::serve(at, connection.client.clone(), Some(state_dir.clone())));
        let chores = async {
            tokio::join!(
                pools.run(),
                OptionFuture::from(monitoring),
                porter.clone().run(),
                slipway_metal::run(
                    &connection.client,
                    fleet.management().provider_objects.clone(),
                    self.places.metal_dir.clone()
                ),
                slipway_host::rotate_logs(state_dir.clone()),
                install::follow_ranges(fleet.management(), network, Hosted::AsProcesses)
            );
            Ok(())
        };
        let access = transfers.access.clone();
        let hubs = async { if self.options.gateway.is_some() { serve_hubs(access, &porter).await } else { Ok(()) } };
        tokio::select! {
            ended = async { tokio::try_join!(fleet.run(), announce, chores, hubs) } => ended.and(Err(anyhow!("the controllers have ended"))),
            down = control::serve(listener, local.clone(), transfers) => Ok(down),
        }
    }

    async fn start(&self) -> Result<Started> {
        let Self { places, installation, host, programs, .. } = self;
        if programs.offline {
            WayOut::close(&places.state_dir).await?;
        }
        fetch::fetch(programs, Release::newest()).await?;
        let local = Arc::new(Local::new(host.clone(), programs.clone())?);
        let start = async {
            let etcd = EmbeddedEtcd::start(host, &installation.etcd_program(programs)?).await?;
            load_pending(&places.state_dir, &etcd).await?;
            let hosting = Processes::new(host.clone(), programs.clone(), &etcd, self.options.site_address);
            let plane = start_management_plane(&hosting, &etcd, installation.api_port).await?;
            // Only now, so that a port that turns out to be taken is not remembered.
            installation.save(&places.state_dir)?;
            let network = watch::Sender::new(install::everything(&plane.client, Hosted::AsProcesses).await?);
            let porter = Porter::new(&plane.client);
            porter.lead_to(MANAGEMENT_ID, (Ipv4Addr::LOCALHOST, installation.api_port).into());
            let listen =
                |address| porter.listen(address).with_context(|| format!("cannot listen on --gateway {address}"));
            let _shared_port = self.options.gateway.map(listen).transpose()?;
            let pools = Pools::open(&plane.client, host.clone(), porter.clone(), installation.balancer_range).await?;
            self.publish(&plane.kubeconfig)?;
            let providers = [vec![local.clone() as Arc<dyn Provider>], crate::remote_providers(&plane.client)].concat();
            let management = Management::new(&plane.client, porter.clusters.clone(), providers, pools.pooled());
            let embedded =
                Embedded { etcd: etcd.clone(), state_dir: places.state_dir.clone(), api_port: installation.api_port };
            let transfers =
                Arc::new(Transfers { access: DirectAccess::new(&plane.client, Some(&etcd)), embedded: Some(embedded) });
            let spares = SpareSettings { count: self.options.spares.into(), network: network.subscribe() };
            let fleet = Fleet::new(
                management,
                porter.sites.clone(),
                Setup::embedded(hosting.behind(porter.clone()), etcd),
                spares,
            );
            anyhow::Ok(Started {
                fleet,
                local: local.clone(),
                pools,
                porter,
                _shared_port,
                transfers,
                connection: Connection { client: plane.client },
                network,
            })
        };
        let warm_up = async {
            // Control planes work regardless, and a Machine's condition will say the same.
            if let Err(error) = local.warm_up().await {
                tracing::warn!("{error:#}");
            }
            Ok(())
        };
        tokio::try_join!(start, warm_up).map(|(started, ())| started)
    }

    /// Leaves what the other commands need.
    fn publish(&self, kubeconfig: &str) -> Result<()> {
        let (file, link) = (self.places.management_kubeconfig(), self.places.state_dir.join(KUBECTL_LINK));
        files::write_durably(&file, kubeconfig.as_bytes())?;
        access::hand_over(&file, self.installation.owner)?;
        files::unless_absent(std::fs::remove_file(&link))?;
        let kubectl = self.programs.path("kubectl", Release::newest()).ok();
        Ok(kubectl.map_or(Ok(()), |kubectl| std::os::unix::fs::symlink(kubectl, link))?)
    }

    async fn announce(&self, local: &Local, connection: &Connection) -> Result<()> {
        let Self { places, options, installation, .. } = self;
        let availability = local.availability();
        if !availability.holds {
            tracing::warn!("{}", availability.message);
        }
        if options.detach {
            self.wait_for_clusters(connection).await?;
        }
        let (server, state_dir) = (installation.management_server(), &places.state_dir);
        output::result(format_args!("ready: management API at {server}, state in {}", state_dir.display()))?;
        let way_to_stop = if options.detach { "`slipway down`" } else { "Ctrl-C here" };
        let demo = if options.demo { demo::run(places, installation, way_to_stop).await } else { Ok(()) };
        if let Err(error) = &demo {
            output::note(format_args!(
                "the demo failed: {}\nSlipway keeps running; {way_to_stop} stops it.",
                describe(error)
            ));
        }
        if options.detach { detach::let_go(state_dir, installation.owner, demo.is_err().into()) } else { Ok(()) }
    }

    /// One that does not come back is no reason to stop the others.
    async fn wait_for_clusters(&self, connection: &Connection) -> Result<()> {
        let limit = self.options.timeout.saturating_sub(self.began.elapsed()).min(CLUSTERS_LIMIT);
        let clusters = Api::<Cluster>::all(connection.client.clone()).list(&ListParams::default()).await?;
        let waits = clusters
            .iter()
            .filter(|cluster| !cluster.spec.is_attached() && !cluster.spec.is_asleep())
            .map(async |cluster| create::until_ready(connection, &Key::of(cluster), limit, |_| {}).await);
        for error in join_all(waits).await.into_iter().filter_map(Result::err) {
            output::note(format_args!("warning: {}", describe(&error)));
        }
        Ok(())
    }
}
