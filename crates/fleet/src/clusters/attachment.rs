//! A Cluster that stands for an existing one: attaching to it, and letting go of it.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::cluster::{KARPENTER_RUNNING, SecretRef};
use slipway_api::condition::Finding;
use slipway_api::names::{FINALIZER, label};
use slipway_api::{Cluster, Machine, NodeClaim, karpenter};
use slipway_operator::{Key, Next, awake, describe};
use slipway_provider::{Provider, Scope};

use super::Clusters;
use crate::attached::{Contact, Link};
use crate::status::{self, Seen};

/// How long detaching waits for a cluster that does not answer.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(200);
const CALLS_AT_ONCE: usize = 16;

impl Clusters {
    pub(super) async fn attach(&self, cluster: &mut Cluster, reference: &SecretRef, seen: &mut Seen) -> Result<()> {
        let key = Key::of(&*cluster);
        let contact = self.contact(&key, reference);
        seen.contact = contact.as_ref().map(|contact| contact.finding.clone());
        let Some(server) = contact.and_then(|contact| contact.server) else {
            self.stop_controllers(&key).await;
            return Ok(());
        };
        // In another cluster, every Machine would seem to have lost its NodeClaim, and be terminated.
        let mut status = cluster.status.clone().unwrap_or_default();
        if *status.attached_uid.get_or_insert_with(|| server.uid.clone()) != server.uid {
            let message =
                format!("{} is not the cluster that was attached; create a new Cluster for it", server.endpoint);
            seen.contact = Some(Finding::no("DifferentCluster", message));
            self.stop_controllers(&key).await;
            return Ok(());
        }
        (status.endpoint, status.version) = (Some(server.endpoint), Some(server.version));
        *cluster = self.management.clusters.set_status(cluster, status).await?;
        seen.scope = Some(self.ensure_controllers(cluster, &server.tenant, None));
        Ok(())
    }

    fn contact(&self, key: &Key, reference: &SecretRef) -> Option<Contact> {
        let mut links = self.links.lock();
        if links.get(key).is_none_or(|link| link.reference != *reference) {
            let link = Link::start(&self.management.client, key.clone(), reference.clone(), self.queue.clone());
            links.insert(key.clone(), link);
        }
        links.get(key)?.contact()
    }

    /// Its machines stay.
    pub(super) async fn detach(&self, cluster: &Cluster, reference: &SecretRef) -> Result<Next> {
        let (key, mut cluster, mut seen) = (Key::of(cluster), cluster.clone(), Seen::default());
        let id = cluster.id().unwrap_or_default().to_owned();
        let began = cluster.metadata.deletion_timestamp.as_ref();
        let is_patient = began.is_some_and(|began| awake::since(began.0) < PATIENCE);
        if !self.management.machines_of(&id).is_empty() {
            self.attach(&mut cluster, reference, &mut seen).await?;
            let outcome = match seen.scope.map(|scope| (scope.rival(), scope)) {
                Some((None, scope)) => {
                    self.stop_controllers(&key).await;
                    let machines = scope.machines();
                    let steps: Vec<_> = machines.iter().map(|machine| let_go(&scope, machine)).collect();
                    let all = stream::iter(steps).buffer_unordered(CALLS_AT_ONCE).try_collect::<()>();
                    all.await.map_err(|error| describe(&error))
                }
                Some((Some(rival), _)) if rival.reason == KARPENTER_RUNNING => Ok(()),
                _ => Err("waiting for the cluster to answer, to take Slipway's finalizers out of it".to_owned()),
            };
            match outcome {
                Ok(()) => {}
                Err(cause) if is_patient => {
                    let status = status::of_deleted(&cluster, cause);
                    return self.management.clusters.set_status(&cluster, status).await.map(|_| Next::After(POLL));
                }
                Err(_) => {
                    tracing::warn!(cluster = %key, "detaching, and leaving finalizers on its Nodes and NodeClaims")
                }
            }
        }
        self.forget(&key).await;
        self.management.clusters.remove_finalizer(&cluster, FINALIZER).await.map(|()| Next::OnChange)
    }
}

/// Karpenter can take some machines over, and needs its finalizers on them. From the others nobody would remove them.
async fn let_go(scope: &Scope, machine: &Machine) -> Result<()> {
    let (nodes, claims, reference) = (scope.tenant.nodes(), scope.tenant.cache::<NodeClaim>(), &machine.spec.claim);
    if scope.management.provider(&machine.spec.provider).is_ok_and(Provider::adopts) {
        nodes.fresh().await?;
        let is_own =
            |node: &Node| node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()) == machine.provider_id();
        for node in nodes.select(|node| node.labels().contains_key(label::HELD) && is_own(node)) {
            nodes
                .patch(&node, json!({"metadata": {"labels": {label::HELD: null}}, "spec": {"unschedulable": null}}))
                .await?;
        }
        return Ok(());
    }
    if let Some(node) = nodes.fetch(&Key::global(&machine.name_any())).await? {
        nodes.remove_finalizer(&node, karpenter::FINALIZER).await?;
    }
    match claims.fetch(&Key::global(&reference.name)).await? {
        Some(claim) if claim.uid().as_ref() == Some(&reference.uid) => {
            claims.remove_finalizer(&claim, karpenter::FINALIZER).await
        }
        _ => Ok(()),
    }
}
