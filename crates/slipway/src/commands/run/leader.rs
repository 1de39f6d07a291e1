//! What only the leader does.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use kube::{Client, Config};
use slipway_api::Cluster;
use slipway_api::kamaji::Hosted;
use slipway_control_plane::{GatewayPods, OwnEtcd, Pods, Setup};
use slipway_fleet::{Fleet, SpareSettings};
use slipway_host::Holdings;
use slipway_operator::{Cache, Selection, describe};
use slipway_pools::Published;
use slipway_provider::Management;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::{AFTER_FAILURE, Options, kamaji};
use crate::install;

#[derive(Clone)]
pub struct Leader {
    pub config: Config,
    pub options: Options,
    pub holdings: Option<watch::Receiver<Holdings>>,
}

/// The controllers have a runtime of their own, so that no task or connection of theirs outlives the lease.
struct Term(Option<Runtime>);

impl Drop for Term {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Leader {
    /// Runs until it is dropped.
    pub async fn serve(&self, client: &Client) {
        loop {
            kamaji::until_absent(client).await;
            tokio::select! {
                Err(error) = self.one_term() => tracing::warn!("{}", describe(&error)),
                () = kamaji::until_present(client) => {}
            }
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }

    async fn one_term(&self) -> Result<()> {
        let runtime = Builder::new_multi_thread().worker_threads(crate::workers()).enable_all().build()?;
        let controllers = runtime.spawn(self.clone().control());
        let _term = Term(Some(runtime));
        controllers.await?.and(Err(anyhow!("the controllers have ended")))
    }

    async fn control(self) -> Result<()> {
        let Self { config, options, holdings } = self;
        let client = Client::try_from(config)?;
        kamaji::drop_conversion(&client).await?;
        let network = watch::Sender::new(install::everything(&client, Hosted::AsPods).await?);
        let balancers = Published::new(&client, holdings);
        let clusters = Cache::start(&client, (), Selection { group: Cluster::id, ..Selection::default() });
        let management = Management::new(&client, clusters, crate::remote_providers(&client), balancers.pooled());
        let gateway =
            options.gateway_pods.zip(options.gateway).map(|(label, at)| GatewayPods { label, port: at.port() });
        let hosting = Arc::new(Pods::new(&client, options.kine_image, gateway));
        let setup = Setup { hosting, embedded: None, default_data_store: options.data_store };
        let fleet = Fleet::new(
            management,
            Cache::all(&client),
            setup,
            SpareSettings { count: options.spares.into(), network: network.subscribe() },
        );
        let etcd = options.etcd.map(|name| OwnEtcd {
            client: client.clone(),
            name,
            members: options.etcd_members,
            capacity: options.etcd_capacity,
        });
        let chores = async {
            let own_etcd = futures::future::OptionFuture::from(etcd.map(OwnEtcd::run));
            tokio::join!(
                balancers.run(),
                own_etcd,
                slipway_metal::run(&client, fleet.management().provider_objects.clone(), options.metal_dir),
                install::follow_ranges(fleet.management(), network, Hosted::AsPods)
            );
            Ok(())
        };
        tokio::try_join!(fleet.run(), chores).map(drop)
    }
}
