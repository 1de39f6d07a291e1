//! The inside of one running cluster, for as long as its page is open.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Container, Event, Node, Pod, PodSpec};
use kube::Client;
use slipway_autoscaler::Advice;
use slipway_operator::{Cache, Key, Selection, Subscription, describe};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::fleet::announce;
use crate::{Commands, Console};

const SHORTEST_REST: Duration = Duration::from_secs(3);
/// A plan lists the whole cluster, and may ask a cloud for prices. So it takes only this part of the time.
const REST_FOR_EACH_SECOND: u32 = 10;
/// Pools and budgets are not watched.
const LONGEST_REST: Duration = Duration::from_secs(60);

pub type Planned = Option<Result<Arc<Advice>, String>>;

pub struct Inside {
    pub nodes: Cache<Node>,
    pub pods: Cache<Pod>,
    /// Slipway's own.
    pub events: Cache<Event>,
    pub advice: watch::Receiver<Planned>,
    _subscriptions: [Subscription; 5],
    _adviser: AbortOnDropHandle<()>,
}

impl Inside {
    pub async fn open(console: &Arc<Console>, cluster: &Key, changes: &watch::Sender<()>) -> Result<Self> {
        let client = while_open(console.commands.client(cluster).await?, console.clone(), cluster.clone());
        let trim = |node: &mut Node| node.status.iter_mut().for_each(|status| status.images = None);
        let nodes = Cache::start(&client, (), Selection { trim, ..Selection::default() });
        let fields = "status.phase!=Succeeded,status.phase!=Failed".to_owned();
        let pods = Cache::start(&client, (), Selection { fields, trim: trim_pod, ..Selection::default() });
        let events =
            Cache::start(&client, (), Selection { fields: "source=slipway".to_owned(), ..Selection::default() });

        let (outdated, (planned, advice)) = (watch::Sender::new(()), watch::channel(None));
        let subscriptions = [
            announce(&nodes, changes),
            announce(&pods, changes),
            announce(&events, changes),
            announce(&nodes, &outdated),
            announce(&pods, &outdated),
        ];
        let adviser =
            advise(console.commands.clone(), cluster.clone(), client, outdated.subscribe(), planned, changes.clone());
        let _adviser = AbortOnDropHandle::new(tokio::spawn(adviser));
        Ok(Self { nodes, pods, events, advice, _subscriptions: subscriptions, _adviser })
    }

    pub fn has_filled(&self) -> bool {
        async { tokio::try_join!(self.nodes.fresh(), self.pods.fresh()) }
            .now_or_never()
            .is_some_and(|both| both.is_ok())
    }
}

/// Asks before each request, since a watch or a plan may connect anew at any moment.
fn while_open(client: Client, console: Arc<Console>, cluster: Key) -> Client {
    let send = move |request| {
        let (client, is_open) = (client.clone(), console.fleet.is_open(&cluster));
        async move {
            anyhow::ensure!(is_open, "it is not to be woken");
            Ok(client.send(request).await?)
        }
    };
    Client::new(tower::service_fn(send), "default")
}

async fn advise(
    commands: Arc<dyn Commands>,
    cluster: Key,
    client: Client,
    mut outdated: watch::Receiver<()>,
    planned: watch::Sender<Planned>,
    changes: watch::Sender<()>,
) {
    loop {
        let (began, advice) = (Instant::now(), commands.plan(&cluster, &client).await);
        planned.send_replace(Some(advice.map(Arc::new).map_err(|error| describe(&error))));
        changes.send_replace(());
        tokio::time::sleep(SHORTEST_REST.max(began.elapsed() * REST_FOR_EACH_SECOND)).await;
        let _ = tokio::time::timeout(LONGEST_REST, outdated.changed()).await;
    }
}

/// Leaves what it requests, where it is, and why it waits.
fn trim_pod(pod: &mut Pod) {
    let trimmed = |all: Vec<Container>| {
        let requests =
            |Container { resources, restart_policy, .. }| Container { resources, restart_policy, ..Default::default() };
        all.into_iter().map(requests).collect()
    };
    pod.metadata.annotations = None;
    pod.spec =
        pod.spec.take().map(|PodSpec { node_name, containers, init_containers, overhead, resources, .. }| {
            let (containers, init_containers) = (trimmed(containers), init_containers.map(trimmed));
            PodSpec { node_name, containers, init_containers, overhead, resources, ..PodSpec::default() }
        });
    pod.status.take_if(|status| status.phase.as_deref() != Some("Pending"));
}
