//! A Cluster that another Site hosts. Its copy there works without the hub.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::Cluster;
use slipway_api::cluster::{ClusterStatus, DeletionPolicy, STARTING};
use slipway_api::condition::{self, Finding, READY};
use slipway_api::names::{FINALIZER, MANAGEMENT_ID, annotation, check_label};
use slipway_api::placing::SITE_UNREACHABLE;
use slipway_control_plane::Kubeconfig;
use slipway_operator::{Key, Next, describe, status_code};

use super::resting::POLL;
use super::{Clusters, is_plane_of};
use crate::backups::staging::Staging;
use crate::plane_key;
use crate::sites::{Contact, copy, copy_key};

/// How soon it is seen that a former copy has gone, or could not be removed.
const RECHECK: Duration = Duration::from_secs(2);

impl Clusters {
    /// `status` is what the placer has said. Placing takes three writes: the finalizer, that status, and the copy.
    pub(super) async fn mirror(&self, cluster: &mut Cluster, mut status: ClusterStatus) -> Result<Next> {
        let (clusters, site) = (&self.management.clusters, status.site.clone().unwrap_or_default());
        let turn = self.placing.acquire().await?;
        if !cluster.finalizers().iter().any(|held| held == FINALIZER) {
            let finalizers = [cluster.finalizers(), &[FINALIZER.to_owned()]].concat();
            let agreed = json!({annotation::AGREED_SLEEP: copy::sleep_wish(cluster)});
            *cluster =
                clusters.patch(cluster, json!({"metadata": {"finalizers": finalizers, "annotations": agreed}})).await?;
        }
        if cluster.site() != Some(&site) {
            let waiting = Finding::no(STARTING, format!("waiting for Site {site} to take it"));
            condition::set(&mut status.conditions, READY, waiting, cluster.metadata.generation, Timestamp::now());
        }
        status.expires_at = Cluster { status: Some(status.clone()), ..cluster.clone() }.expires_at().map(Time);
        *cluster = clusters.set_status(cluster, status).await?;
        drop(turn);

        let (outcome, fault) = match self.sites.contact(&site) {
            None => (self.open_front(cluster).map(|_| Next::OnChange), None),
            Some(Err(fault)) => {
                let message = format!("Site {site} is out of reach, and it is started nowhere else: {}", fault.message);
                (self.open_front(cluster).map(|_| Next::OnChange), Some(Finding::no(SITE_UNREACHABLE, message)))
            }
            Some(Ok(contact)) => (self.follow_copy(cluster, &contact).await, None),
        };
        let failure = outcome.as_ref().err().filter(|error| status_code(error) != Some(409));
        if let Some(fault) = fault.or(failure.map(|error| Finding::no("Failed", describe(error)))) {
            let mut status = cluster.status.clone().unwrap_or_default();
            condition::set(&mut status.conditions, READY, fault, cluster.metadata.generation, Timestamp::now());
            *cluster = clusters.set_status(cluster, status).await?;
        }
        outcome
    }

    async fn follow_copy(&self, cluster: &mut Cluster, contact: &Contact) -> Result<Next> {
        contact.fresh().await?;
        let (clusters, mut next) = (&self.management.clusters, Next::OnChange);
        let mut copy = match contact.copy_of(&Key::of(&*cluster)) {
            // It is being removed.
            Some(former) if !copy::is_of(&former, cluster) => return Ok(Next::OnChange),
            Some(copy) => Some(self.update_copy(cluster, &copy, contact).await?),
            None => None,
        };
        let staged = cluster.annotation(annotation::RESTORE).filter(|_| cluster.moving().is_none()).map(str::to_owned);
        if let Some(staged) = &staged {
            (copy, next) = (self.pass_on_restore(cluster, staged, copy, contact).await?, Next::After(POLL));
        } else if copy.is_none() && cluster.moving().is_none() {
            // Starting afresh would give an empty cluster under the old name, and hide the loss.
            ensure!(cluster.id().is_none(), "its Site no longer has it; restore it from a backup, or delete it");
            copy = Some(contact.create(&copy::new(&contact.hub, cluster)).await?);
        }
        let Some(copy) = copy else { return Ok(next) };

        let mut status = copy::status(&contact.hub, cluster, &copy);
        if let Some(id) = status.id.as_deref().filter(|id| cluster.id() != Some(id)) {
            let is_free = clusters.group(id).is_empty() && self.planes.objects.get(&plane_key(id)).is_none();
            ensure!(
                check_label(id).is_ok() && id != MANAGEMENT_ID && is_free,
                "its Site gives it an id that it cannot have"
            );
        }
        status.endpoint = self.open_front(&Cluster { status: Some(status.clone()), ..cluster.clone() })?;
        if let Some((text, server)) = contact.kubeconfig_of(&copy).zip(status.endpoint.clone()) {
            // Only keys and certificates are taken, so a Site cannot make anyone's kubectl run a program.
            let kubeconfig = Kubeconfig { server, ..Kubeconfig::parse(&text).context("its Site's kubeconfig")? };
            self.store_kubeconfig(cluster, status.id.as_deref().unwrap_or_default(), kubeconfig).await?;
        }
        *cluster = clusters.set_status(cluster, status).await?;

        let is_given = |staged: &&String| copy.annotation(annotation::HUB_RESTORE) == Some(staged);
        if let Some(staged) =
            staged.as_ref().filter(is_given).filter(|_| copy.annotation(annotation::RESTORE).is_none())
        {
            self.end_restore(cluster, staged).await?;
        }
        let former = cluster.id().and_then(|id| self.planes.objects.get(&plane_key(id)));
        if let Some(plane) = former.filter(|plane| is_plane_of(plane, cluster)) {
            self.stop_controllers(&Key::of(&*cluster)).await;
            self.release(&plane.name_any(), DeletionPolicy::Delete).await?;
        }
        Ok(next)
    }

    async fn update_copy(&self, cluster: &mut Cluster, copy: &Cluster, contact: &Contact) -> Result<Cluster> {
        let (clusters, mut copy) = (&self.management.clusters, copy.clone());
        if let Some(patch) = copy::newer_sleep_wish(cluster, &copy) {
            *cluster = clusters.patch(cluster, patch).await?;
        }
        if let Some(patch) = copy::update(&contact.hub, cluster, &copy) {
            let _turn = contact.turns.acquire().await?;
            copy = contact.clusters.patch(&copy, patch).await.context("at its Site")?;
        }
        let wish = copy::sleep_wish(cluster);
        if cluster.annotation(annotation::AGREED_SLEEP) != Some(wish) {
            *cluster =
                clusters.patch(cluster, json!({"metadata": {"annotations": {annotation::AGREED_SLEEP: wish}}})).await?;
        }
        Ok(copy)
    }

    /// Stages at the Site what is staged here, and has the copy ask for it.
    async fn pass_on_restore(
        &self,
        cluster: &Cluster,
        staged: &str,
        copy: Option<Cluster>,
        contact: &Contact,
    ) -> Result<Option<Cluster>> {
        if copy.as_ref().is_some_and(|copy| copy.annotation(annotation::HUB_RESTORE) == Some(staged)) {
            return Ok(copy);
        }
        let staging = Staging::find(&self.planes.direct, staged, &Key::of(cluster)).await?;
        self.check_id(cluster, staging.manifest.cluster().context("what is staged is not a cluster")?)?;
        let site = cluster.site().unwrap_or_default();
        let Some(there) = self.ship(cluster, staged, Some(staging), site)? else { return Ok(copy) };
        let marks = [(annotation::RESTORE.to_owned(), there), (annotation::HUB_RESTORE.to_owned(), staged.to_owned())];
        let mut wanted = copy.clone().unwrap_or_else(|| copy::new(&contact.hub, cluster));
        wanted.annotations_mut().extend(marks);
        Ok(Some(match copy {
            Some(copy) => {
                contact.clusters.patch(&copy, json!({"metadata": {"annotations": wanted.annotations()}})).await?
            }
            None => contact.create(&wanted).await?,
        }))
    }

    /// Returns the URL at which users reach it: through this Slipway if there is a way, and else at its Site.
    fn open_front(&self, cluster: &Cluster) -> Result<Option<String>> {
        let Some(id) = cluster.id() else { return Ok(None) };
        if let Some(public) = self.sites.public_endpoint() {
            return Ok(Some(public));
        }
        let port = cluster.annotation(annotation::GATEWAY_PORT).map(str::parse).transpose();
        let Some(front) = self.planes.front(id, port.context(annotation::GATEWAY_PORT)?)? else {
            let site = cluster.site().and_then(|site| self.sites.objects().get(&Key::global(site)));
            return Ok(site.and_then(|site| site.status.as_ref()?.gateway.as_ref().map(|at| format!("https://{at}"))));
        };
        let url = format!("https://{}", front.address());
        self.fronts.lock().insert(Key::of(cluster), front);
        Ok(Some(url))
    }

    /// Says what it then waits for, if anything.
    pub(super) async fn delete_copy(&self, cluster: &Cluster) -> Result<Option<String>> {
        let Some(site) = cluster.remote_site().filter(|_| !self.placer.may_abandon(cluster)) else { return Ok(None) };
        let Some(Ok(contact)) = self.sites.contact(site) else {
            return Ok(Some(format!(
                "waiting for Site {site}, which is out of reach; --abandon-site goes on without it"
            )));
        };
        let copy = contact.clusters.fetch(&copy_key(&contact.hub, &Key::of(cluster))).await?;
        let Some(copy) = copy.filter(|copy| copy::is_of(copy, cluster)) else { return Ok(None) };
        let is_to_keep = cluster.spec.deletion_policy != DeletionPolicy::Delete;
        remove(&contact, &copy, is_to_keep).await.map(|()| Some(format!("waiting for Site {site} to delete it")))
    }

    /// Stops the copies at Sites where the Cluster of this name is not. Only one that a move has left goes with its data:
    /// any other may have writes that are nowhere else.
    pub(super) async fn retire_stale_copies(&self, key: &Key, cached: Option<&Cluster>) -> Next {
        let mut next = Next::OnChange;
        for (site, contact) in self.sites.in_contact() {
            let Some(copy) = contact.copy_of(key).filter(|copy| !is_needed(copy, &site, cached)) else { continue };
            let retire = async {
                let cluster = self.management.clusters.fetch(key).await?;
                let has_moved = cluster.as_ref().is_some_and(|cluster| copy::is_of(&copy, cluster)) && copy.is_held();
                let has_volumes = copy.status.as_ref().is_some_and(|status| status.volumes > 0);
                match is_needed(&copy, &site, cluster.as_ref()) {
                    true => Ok(()),
                    false => remove(&contact, &copy, has_volumes || !has_moved).await,
                }
            };
            if let Err(error) = retire.await {
                tracing::warn!(cluster = %key, "its former copy at Site {site}: {}", describe(&error));
                next = Next::After(RECHECK);
            }
        }
        next
    }
}

fn is_needed(copy: &Cluster, site: &str, cluster: Option<&Cluster>) -> bool {
    cluster.filter(|cluster| copy::is_of(copy, cluster)).is_some_and(|cluster| {
        let is_target =
            cluster.moving().is_some_and(|moving| moving.to == site) && copy::is_of_this_move(copy, cluster);
        // After a move to this Slipway, its objects are whole only once their restore has ended.
        let is_fallback =
            copy.is_held() && cluster.remote_site().is_none() && cluster.annotation(annotation::RESTORE).is_some();
        cluster.site() == Some(site) || ((is_target || is_fallback) && cluster.metadata.deletion_timestamp.is_none())
    })
}

async fn remove(contact: &Contact, copy: &Cluster, is_to_keep: bool) -> Result<()> {
    let (policy, _turn) =
        (if is_to_keep { DeletionPolicy::Retain } else { DeletionPolicy::Delete }, contact.turns.acquire().await?);
    if copy.spec.deletion_policy != policy && copy.metadata.deletion_timestamp.is_none() {
        contact.clusters.patch(copy, json!({"spec": {"deletionPolicy": policy}})).await?;
    }
    contact.clusters.delete(copy).await
}
