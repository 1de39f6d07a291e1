//! The node and node lifecycle controllers, for a cluster whose machines are someone else's.
//!
//! Reading the cloud and writing Nodes are two loops, so that neither holds up the other.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use slipway_api::node::is_ready;
use slipway_operator::{Next, Pass, Tenant, Wake, describe, run_passes};
use slipway_provider::{Instances, Presence};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::rules::{self, is_new};

/// A machine may have a kubelet before its cloud shows it.
const LONGEST_INVISIBILITY: Duration = Duration::from_secs(10 * 60);
/// After this long, a new Node is told why it is waiting.
const PATIENCE: Duration = Duration::from_secs(15);
/// How often the cloud gets a turn, though it may have nothing to ask.
const TURN: Duration = Duration::from_secs(2);
const SHORTEST_REST: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const WRITES_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub struct Settings {
    /// How old knowledge may be while some Node is new or not Ready.
    pub monitor_period: Duration,
    /// And otherwise.
    pub update_period: Duration,
    /// Whether Nodes are initialised and kept up to date.
    pub initialises: bool,
    /// Whether they are tainted and deleted when their machines are shut down or gone.
    pub follows_lifecycle: bool,
}

struct Controller {
    tenant: Arc<Tenant>,
    cloud: Arc<dyn Instances>,
    settings: Settings,
}

/// Runs until it is dropped.
pub async fn run(tenant: Arc<Tenant>, cloud: Arc<dyn Instances>, settings: Settings) {
    let wake = Wake::default().on(&tenant.nodes());
    let (reader, refreshed) = (Controller { tenant: tenant.clone(), cloud: cloud.clone(), settings }, wake.trigger());
    tokio::join!(
        reader.keep_reading(refreshed),
        run_passes("Nodes".to_owned(), wake, Controller { tenant, cloud, settings })
    );
}

impl Controller {
    async fn keep_reading(&self, refreshed: impl Fn()) {
        let (arrivals, mut complaint) = (Arc::new(Notify::new()), None);
        let notifier = arrivals.clone();
        let _subscription = self.tenant.nodes().observe(move |node| {
            if is_new(node) {
                notifier.notify_one();
            }
        });
        loop {
            let fault = self.read().await.err().map(|error| describe(&error));
            match &fault {
                _ if fault == complaint => {}
                Some(new) => tracing::warn!("{new}"),
                None => tracing::info!("the cloud answers again"),
            }
            complaint = fault;
            refreshed();
            sleep(if complaint.is_some() { AFTER_FAILURE } else { SHORTEST_REST }).await;
            let _ = timeout(TURN, arrivals.notified()).await;
        }
    }

    async fn read(&self) -> Result<()> {
        let (nodes, Settings { monitor_period, update_period, .. }) = (self.nodes().await?, self.settings);
        let is_settled = nodes.iter().all(|node| is_ready(node) && !is_new(node));
        self.cloud.refresh(&nodes, if is_settled { update_period } else { monitor_period.min(update_period) }).await
    }

    /// Not those of another cloud.
    async fn nodes(&self) -> Result<Vec<Arc<Node>>> {
        let (nodes, start) = (self.tenant.nodes(), format!("{}://", self.cloud.scheme()));
        nodes.fresh().await?;
        Ok(nodes.select(|node| rules::provider_id(node).is_none_or(|id| id.starts_with(&start))))
    }

    async fn keep(&self, node: Arc<Node>, presence: Presence, may_delete: bool) -> Result<()> {
        let (tenant, node, Settings { initialises, follows_lifecycle, .. }) = (&*self.tenant, &*node, self.settings);
        let age = node.creation_timestamp().map(|made| Timestamp::now().duration_since(made.0).unsigned_abs());
        let may_be_invisible = is_new(node) && age.is_none_or(|age| age < LONGEST_INVISIBILITY);
        match presence {
            Presence::Found { is_shut_down, facts } if initialises => {
                rules::apply(tenant, node, facts, is_shut_down && follows_lifecycle).await
            }
            Presence::Found { is_shut_down, .. } => {
                rules::keep_taint(tenant, node, is_shut_down && follows_lifecycle).await
            }
            Presence::Gone
                if may_delete && !is_ready(node) && !may_be_invisible && node.metadata.deletion_timestamp.is_none() =>
            {
                tracing::info!(node = node.name_any(), "deleting a Node whose machine does not exist");
                tenant.events.notice(node, "DeletingNode", "its machine does not exist");
                let deleted = tenant.nodes().delete_unchanged(node).await;
                deleted.inspect_err(|error| tenant.events.warning(node, "DeletingNodeFailed", &describe(error)))
            }
            Presence::Gone if is_new(node) && initialises => {
                rules::hold_back(tenant, node, "the cloud has no machine with its system UUID");
                Ok(())
            }
            Presence::Unknown(cause) if is_new(node) && initialises && age.is_some_and(|age| age > PATIENCE) => {
                rules::hold_back(tenant, node, &cause);
                Ok(())
            }
            _ => rules::keep_taint(tenant, node, false).await,
        }
    }
}

#[async_trait]
impl Pass for Controller {
    async fn pass(&mut self) -> Result<Next> {
        let nodes = self.nodes().await?;
        let all = Vec::from_iter(nodes.into_iter().map(|node| (self.cloud.find(&node), node)));
        // A cloud that has none of the machines, not even of a Node that is Ready, is the wrong one.
        let is_believed = all.iter().any(|(presence, _)| matches!(presence, Presence::Found { .. }))
            || !all.iter().any(|(_, node)| is_ready(node));
        let may_delete = is_believed && self.settings.follows_lifecycle;
        let steps = Vec::from_iter(all.into_iter().map(|(presence, node)| self.keep(node, presence, may_delete)));
        let outcomes: Vec<_> = stream::iter(steps).buffer_unordered(WRITES_AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<()>>().map(|()| Next::OnChange)
    }
}
