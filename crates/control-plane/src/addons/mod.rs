//! Add-ons: programs that run in the tenant's cluster, and that Slipway installs, repairs and removes.

mod core_dns;
mod corefile;
mod flannel;
pub mod konnectivity;
mod kube_proxy;
mod storage_quota;
mod write_limits;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonImage, AddonStatus, AddonsStatus, Hosted, TenantControlPlaneSpec};
use slipway_operator::Keeper;

use self::storage_quota::StorageQuota;
use crate::Session;
use crate::bootstrap::cluster_binding;
use crate::quota::Standing;

const NAMESPACE: &str = "kube-system";

/// The steps that every add-on goes through, in the order of [`reconcile_one`].
#[async_trait]
trait Addon: Sync {
    /// Labels its objects and its pods.
    fn name(&self) -> &'static str;

    fn is_wanted(&self, spec: &TenantControlPlaneSpec) -> bool;

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus;

    /// Its objects. No I/O.
    fn define(&self, session: &Session, spec: &TenantControlPlaneSpec) -> Result<Vec<Value>>;

    /// One that was never enabled touches nothing, so that tenants can bring their own under the same names.
    fn should_clean_up(&self, spec: &TenantControlPlaneSpec, status: &AddonStatus) -> bool {
        !self.is_wanted(spec) && status.enabled
    }

    /// Deletes what is ours, and says whether there was any.
    async fn clean_up(&self, objects: Vec<Value>, keeper: &mut Keeper) -> Result<bool> {
        keeper.remove(self.name(), objects).await
    }

    /// Says whether anything changed.
    async fn create_or_update(&self, objects: Vec<Value>, keeper: &mut Keeper) -> Result<bool> {
        keeper.keep(self.name(), objects).await
    }

    /// Asked only when nothing changed.
    fn should_update_status(&self, spec: &TenantControlPlaneSpec, status: &AddonStatus) -> bool {
        status.enabled != self.is_wanted(spec)
    }

    fn update_status(&self, spec: &TenantControlPlaneSpec, status: &mut AddonStatus) {
        *status = AddonStatus { enabled: self.is_wanted(spec), last_update: Some(Time(Timestamp::now())) };
    }
}

fn all(standing: Standing) -> [&'static dyn Addon; 6] {
    [
        if standing == Standing::Within {
            &StorageQuota { is_exceeded: false }
        } else {
            &StorageQuota { is_exceeded: true }
        },
        &kube_proxy::KubeProxy,
        &flannel::Flannel,
        &core_dns::CoreDns,
        &konnectivity::Konnectivity,
        &write_limits::WriteLimits,
    ]
}

/// Marks the wanted add-ons as enabled. Once that is stored, switching one off removes even a half-made one.
pub fn announce(spec: &TenantControlPlaneSpec, standing: Standing, status: &mut AddonsStatus) {
    all(standing).iter().filter(|addon| addon.is_wanted(spec)).for_each(|addon| addon.status(status).enabled = true);
}

/// One add-on's failure does not keep the others from their turn.
pub async fn reconcile(
    spec: &TenantControlPlaneSpec,
    standing: Standing,
    status: &mut AddonsStatus,
    session: &Session,
    keeper: &mut Keeper,
) -> Result<()> {
    let mut outcome = Ok(());
    for addon in all(standing) {
        let own = reconcile_one(addon, spec, addon.status(status), session, keeper).await;
        outcome = outcome.and(own.with_context(|| format!("add-on {}", addon.name())));
    }
    outcome
}

async fn reconcile_one(
    addon: &dyn Addon,
    spec: &TenantControlPlaneSpec,
    status: &mut AddonStatus,
    session: &Session,
    keeper: &mut Keeper,
) -> Result<()> {
    let objects = addon.define(session, spec)?;
    let changed = if addon.should_clean_up(spec, status) {
        addon.clean_up(objects, keeper).await?
    } else if addon.is_wanted(spec) {
        addon.create_or_update(objects, keeper).await?
    } else {
        false
    };
    if changed || addon.should_update_status(spec, status) {
        addon.update_status(spec, status);
    }
    Ok(())
}

/// `None` stands for the image that local nodes have built in.
fn image(session: &Session, given: &Option<AddonImage>, [repository, name, tag]: [&str; 3]) -> Option<String> {
    let AddonImage { image_repository, image_tag } = given.clone().unwrap_or_default();
    let [own_repository, own_tag] = [image_repository, image_tag].map(|text| text.filter(|text| !text.is_empty()));
    let is_built_in = session.hosted == Hosted::AsProcesses && own_repository.is_none() && own_tag.is_none();
    (!is_built_in).then(|| {
        format!("{}/{name}:{}", own_repository.as_deref().unwrap_or(repository), own_tag.as_deref().unwrap_or(tag))
    })
}

/// A ServiceAccount, and the binding that gives it a ClusterRole.
fn account(name: &str, binding: &str, role: &str) -> [Value; 2] {
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": name}}),
        cluster_binding(binding, role, json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name})),
    ]
}
