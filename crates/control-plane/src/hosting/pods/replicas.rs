//! The pods of a control plane: which to call, and why one does not run.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::{Client, ResourceExt};
use slipway_api::kamaji::NAME_LABEL;
use slipway_host::Endpoint;
use slipway_operator::{Cache, Dial, Key, Selection};

use crate::description::Component;
use crate::secrets::owner;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Replicas(pub Cache<Pod>);

impl Replicas {
    pub fn watch(client: &Client) -> Self {
        let trim = |pod: &mut Pod| {
            let PodStatus { conditions, container_statuses, init_container_statuses, pod_ip, .. } =
                pod.status.take().unwrap_or_default();
            let brief = |ContainerStatus { name, state, last_state, .. }| ContainerStatus {
                name,
                state,
                last_state,
                ..Default::default()
            };
            let containers = init_container_statuses.into_iter().chain(container_statuses).flatten().map(brief);
            let container_statuses = Some(containers.collect());
            (pod.spec, pod.metadata.annotations) = (None, None);
            pod.status = Some(PodStatus { conditions, container_statuses, pod_ip, ..PodStatus::default() });
        };
        let group: fn(&Pod) -> Option<&str> = |pod| pod.labels().get(NAME_LABEL).map(String::as_str);
        Self(Cache::start(client, (), Selection { labels: NAME_LABEL, trim, group, ..Selection::default() }))
    }

    /// Round the Service, so that a new cluster can be furnished while its pods are not yet ready.
    pub fn dial(&self, plane: Key, port: u16) -> Dial {
        let replicas = self.clone();
        Arc::new(move || {
            let addresses = replicas.addresses(&plane);
            async move {
                let mut outcome = Err(io::Error::other("no API server is running"));
                for address in addresses {
                    let endpoint = Endpoint::on_host(SocketAddr::new(address, port));
                    let attempt = tokio::time::timeout(CONNECT_LIMIT, endpoint.connect()).await;
                    outcome = attempt.unwrap_or_else(|late| Err(late.into()));
                    if outcome.is_ok() {
                        break;
                    }
                }
                outcome
            }
            .boxed()
        })
    }

    pub fn dial_each(&self, plane: &Key, port: u16) -> Vec<Dial> {
        let dial = |address| -> Dial {
            Arc::new(move || async move { Endpoint::on_host(SocketAddr::new(address, port)).connect().await }.boxed())
        };
        self.addresses(plane).into_iter().map(dial).collect()
    }

    /// Of the running API servers, those of ready pods first.
    pub fn addresses(&self, plane: &Key) -> Vec<IpAddr> {
        let runs = |one: &ContainerStatus| {
            one.name == Component::ApiServer.program()
                && one.state.as_ref().is_some_and(|state| state.running.is_some())
        };
        let mut pods = self.of(plane);
        pods.retain(|pod| containers(pod).any(runs));
        pods.sort_by_key(|pod| !is_ready(pod));
        pods.iter().filter_map(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()).collect()
    }

    pub fn is_any_ready(&self, plane: &Key) -> bool {
        self.of(plane).iter().any(|pod| is_ready(pod))
    }

    pub fn failure(&self, plane: &Key) -> Option<String> {
        self.of(plane).iter().find_map(|pod| Some(format!("pod {}: {}", pod.name_any(), failure_of(pod)?)))
    }

    fn of(&self, plane: &Key) -> Vec<Arc<Pod>> {
        let mut pods = self.0.group(&plane.name);
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none() && owner(&**pod).as_ref() == Some(plane));
        pods
    }
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten())
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|one| one.type_ == "Ready" && one.status == "True")
}

fn failure_of(pod: &Pod) -> Option<String> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let unplaced = conditions.find(|one| one.type_ == "PodScheduled" && one.status == "False");
    let stuck = |container: &ContainerStatus| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let said = container.last_state.as_ref().and_then(|last| last.terminated.as_ref()?.message.as_deref());
        let last_words = said.and_then(|said| said.lines().rfind(|line| !line.trim().is_empty()));
        Some(format!("{}: {}", container.name, last_words.or(waiting.message.as_deref())?))
    };
    unplaced.and_then(|one| one.message.clone()).or_else(|| containers(pod).find_map(stuck))
}
