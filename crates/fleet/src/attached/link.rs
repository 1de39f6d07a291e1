//! Follows an attached cluster's Secret and probes its server, in the background, so that no reconcile waits for it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::cluster::SecretRef;
use slipway_api::condition::Finding;
use slipway_operator::{Cache, Key, Next, Pass, Queue, Selection, Tenant, Wake, describe, run_passes, status_code};
use tokio_util::task::AbortOnDropHandle;

use super::Access;

const PROBE_LIMIT: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_secs(5);

/// It ends when it is dropped.
pub struct Link {
    pub reference: SecretRef,
    contact: Arc<Mutex<Option<Contact>>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub struct Contact {
    pub finding: Finding,
    /// It outlasts an outage, so that the cluster's caches need not fill again.
    pub server: Option<Server>,
}

#[derive(Clone)]
pub struct Server {
    pub tenant: Arc<Tenant>,
    pub endpoint: String,
    pub version: String,
    /// That of namespace `kube-system`, which tells one cluster from another.
    pub uid: String,
}

impl Link {
    /// `cluster` is poked in `queue` after each probe.
    pub fn start(management: &Client, cluster: Key, reference: SecretRef, queue: Queue) -> Self {
        let fields = format!("metadata.namespace={},metadata.name={}", cluster.namespace, reference.name);
        let secrets = Cache::start(management, (), Selection { fields, ..Selection::default() });
        let (name, wake, contact) = (format!("link of {cluster}"), Wake::default().on(&secrets), Arc::default());
        let prober = Prober {
            cluster,
            reference: reference.clone(),
            secrets,
            queue,
            contact: Arc::clone(&contact),
            known: None,
        };
        Self { reference, contact, _task: AbortOnDropHandle::new(tokio::spawn(run_passes(name, wake, prober))) }
    }

    /// `None` until the first probe has ended.
    pub fn contact(&self) -> Option<Contact> {
        self.contact.lock().clone()
    }
}

struct Prober {
    cluster: Key,
    reference: SecretRef,
    secrets: Cache<Secret>,
    queue: Queue,
    contact: Arc<Mutex<Option<Contact>>>,
    /// The server that last answered, and how it was reached.
    known: Option<(Access, Server)>,
}

#[async_trait]
impl Pass for Prober {
    async fn pass(&mut self) -> Result<Next> {
        self.secrets.fresh().await?;
        let finding = self.probe().await.err().unwrap_or_else(|| Finding::yes("Attached"));
        *self.contact.lock() = Some(Contact { finding, server: self.known.as_ref().map(|(_, server)| server.clone()) });
        self.queue.poke(self.cluster.clone());
        Ok(Next::After(RECHECK))
    }
}

impl Prober {
    async fn probe(&mut self) -> Result<(), Finding> {
        let (earlier, secret) = (self.known.take(), Key::new(&self.cluster.namespace, &self.reference.name));
        let stored = self.secrets.get(&secret);
        let content = stored.as_ref().and_then(|stored| stored.data.as_ref()?.get(self.reference.key()));
        let content = content.ok_or_else(|| {
            Finding::no("SecretNotFound", format!("waiting for Secret {secret} with the key {}", self.reference.key()))
        })?;
        let bad =
            |error| Finding::no("BadKubeconfig", format!("the kubeconfig in Secret {secret}: {}", describe(&error)));
        let access = Access::parse(&content.0, None).map_err(bad)?;

        self.known = earlier.filter(|(known, _)| *known == access);
        let client = match &self.known {
            Some((_, server)) => server.tenant.client.clone(),
            None => access.client().map_err(bad)?,
        };
        let endpoint = access.server().to_owned();
        let (version, uid) = identify(&client).await.map_err(|error| failure(&endpoint, &error))?;
        // What was cached of another cluster at this address is worth nothing.
        let same = self.known.take().filter(|(_, server)| server.uid == uid);
        let tenant = same.map_or_else(|| Arc::new(Tenant::new(client)), |(_, server)| server.tenant);
        self.known = Some((access, Server { tenant, endpoint, version, uid }));
        Ok(())
    }
}

/// The server's version and its cluster's UID.
async fn identify(client: &Client) -> Result<(String, String)> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let answers = async { tokio::try_join!(client.apiserver_version(), namespaces.get_metadata("kube-system")) };
    let (version, system) = tokio::time::timeout(PROBE_LIMIT, answers).await.ok().context("it does not answer")??;
    let short = |text: &str| text.chars().take(64).collect();
    Ok((short(&version.git_version), short(&system.uid().context("it is not a Kubernetes API server")?)))
}

/// The text of an answer is left out. It may come from any server, and echo the credentials.
fn failure(endpoint: &str, error: &anyhow::Error) -> Finding {
    match status_code(error) {
        Some(401) => Finding::no("Unauthorized", format!("{endpoint} does not accept the kubeconfig's credentials")),
        Some(403) => Finding::no("Forbidden", format!("{endpoint} does not let this user get namespace kube-system")),
        Some(code) => Finding::no("Unreachable", format!("{endpoint} answers with status {code}")),
        None if matches!(error.downcast_ref(), Some(kube::Error::SerdeError(_))) => {
            Finding::no("Unreachable", format!("{endpoint} is not a Kubernetes API server"))
        }
        None => Finding::no("Unreachable", format!("cannot reach {endpoint}: {}", error.root_cause())),
    }
}
