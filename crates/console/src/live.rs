//! A page as a stream: one line of JSON, `{title, html}`, now and whenever it has changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{Stream, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use maud::html;
use serde_json::json;
use slipway_api::Cluster;
use slipway_operator::{Cache, Key, Selection, Subscription, describe};
use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::Console;
use crate::fleet::{announce, listed};
use crate::inside::Inside;
use crate::pages::{self, Address, Page};

const SHORTEST_REST: Duration = Duration::from_millis(200);
/// Ages change with the clock alone.
const LONGEST_REST: Duration = Duration::from_secs(5);

struct Live {
    console: Arc<Console>,
    address: Address,
    fleet_changes: watch::Receiver<bool>,
    own_changes: (watch::Sender<()>, watch::Receiver<()>),
    /// Of a cluster's page.
    events: Option<(Cache<Event>, Subscription)>,
    inside: Option<Result<Inside, String>>,
    sent: String,
    rest: Duration,
    _seat: OwnedSemaphorePermit,
}

pub fn follow(console: Arc<Console>, address: Address, seat: OwnedSemaphorePermit) -> impl Stream<Item = Bytes> {
    let own_changes = watch::channel(());
    let events = address.cluster().map(|Key { namespace, name }| {
        let fields = format!("involvedObject.kind=Cluster,involvedObject.name={name}");
        let events = Cache::within(&console.fleet.client, namespace, Selection { fields, ..Selection::default() });
        (events.clone(), announce(&events, &own_changes.0))
    });
    let fleet_changes = console.fleet.changes.subscribe();
    let (sent, rest) = Default::default();
    let live = Live { console, address, fleet_changes, own_changes, events, inside: None, sent, rest, _seat: seat };
    stream::unfold(live, async |mut live| Some((live.next().await, live)))
}

impl Live {
    async fn next(&mut self) -> Bytes {
        loop {
            if !self.sent.is_empty() {
                self.until_change().await;
            }
            let cluster = self.address.cluster().and_then(|key| self.console.fleet.clusters.get(key));
            self.look_inside().await;
            let began = Instant::now();
            let Page { title, body } = self.page(cluster.as_deref());
            let html = html! {
                @if !*self.fleet_changes.borrow() {
                    (pages::notice("The management API does not answer. This is what it said last."))
                }
                (body)
            };
            let line = json!({"title": title, "html": html.into_string()}).to_string() + "\n";
            self.rest = SHORTEST_REST.max(began.elapsed() * 5);
            if line != self.sent {
                self.sent = line;
                return self.sent.clone().into();
            }
        }
    }

    async fn until_change(&mut self) {
        tokio::time::sleep(self.rest).await;
        tokio::select! {
            _ = self.fleet_changes.changed() => {}
            _ = self.own_changes.1.changed() => {}
            () = tokio::time::sleep(LONGEST_REST) => {}
        }
    }

    async fn look_inside(&mut self) {
        match self.address.cluster().filter(|cluster| self.console.fleet.is_open(cluster)) {
            None => self.inside = None,
            Some(_) if matches!(self.inside, Some(Ok(_))) => {}
            Some(cluster) => {
                let opened = Inside::open(&self.console, cluster, &self.own_changes.0).await;
                self.inside = Some(opened.map_err(|error| describe(&error)));
            }
        }
    }

    fn page(&self, cluster: Option<&Cluster>) -> Page {
        let (fleet, now) = (&self.console.fleet, Timestamp::now());
        match (&self.address, cluster) {
            (Address::Fleet(filter), _) => {
                let paths = listed(fleet.workspaces.as_ref());
                let paths = Vec::from_iter(paths.iter().filter_map(|workspace| workspace.path()));
                pages::fleet(&fleet.clusters.list(), filter, fleet.namespace.is_none().then_some(&paths), now)
            }
            (Address::Cluster(key), None) => pages::no_cluster(key),
            (Address::Cluster(_), Some(cluster)) => {
                let mut events = listed(self.events.as_ref().map(|(events, _)| events));
                events.retain(|event| event.involved_object.uid == cluster.uid());
                pages::cluster(cluster, events, self.inside.as_ref(), now)
            }
            (Address::Rack, _) => match &fleet.hardware {
                Some(hardware) => pages::rack(&hardware.list(), &listed(fleet.discoveries.as_ref()), now),
                None => pages::forbidden("Rack", "servers"),
            },
            (Address::Sites, _) => match &fleet.sites {
                Some(sites) => pages::sites(&sites.list(), &fleet.clusters.list()),
                None => pages::forbidden("Sites", "Sites"),
            },
        }
    }
}
