//! Add-ons: programs that run in the tenant's cluster, and that Slipway installs, repairs and removes.

mod core_dns;
mod corefile;
mod flannel;
mod kube_proxy;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, Addons, AddonsStatus};
use slipway_operator::Keeper;

use crate::Session;
use crate::bootstrap::cluster_binding;

const NAMESPACE: &str = "kube-system";

/// The steps that every add-on goes through, in the order of [`reconcile_one`].
#[async_trait]
trait Addon: Sync {
    /// Labels its objects and its pods.
    fn name(&self) -> &'static str;

    fn is_wanted(&self, spec: &Addons) -> bool;

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus;

    /// Its objects. No I/O.
    fn define(&self, session: &Session) -> Result<Vec<Value>>;

    /// One that was never enabled touches nothing, so that tenants can bring their own under the same names.
    fn should_clean_up(&self, spec: &Addons, status: &AddonStatus) -> bool {
        !self.is_wanted(spec) && status.enabled
    }

    /// Deletes what is ours, and says whether there was any.
    async fn clean_up(&self, objects: Vec<Value>, keeper: &mut Keeper) -> Result<bool> {
        keeper.remove(self.name(), objects).await
    }

    /// Says whether anything changed.
    async fn create_or_update(&self, objects: Vec<Value>, _session: &Session, keeper: &mut Keeper) -> Result<bool> {
        keeper.keep(self.name(), objects).await
    }

    /// Asked only when nothing changed.
    fn should_update_status(&self, spec: &Addons, status: &AddonStatus) -> bool {
        status.enabled != self.is_wanted(spec)
    }

    fn update_status(&self, spec: &Addons, status: &mut AddonStatus) {
        *status = AddonStatus { enabled: self.is_wanted(spec), last_update: Some(Time(Timestamp::now())) };
    }
}

const ALL: [&dyn Addon; 3] = [&kube_proxy::KubeProxy, &flannel::Flannel, &core_dns::CoreDns];

/// Marks the wanted add-ons as enabled. Once that is stored, switching one off removes even a half-made one.
pub fn announce(spec: &Addons, status: &mut AddonsStatus) {
    ALL.iter().filter(|addon| addon.is_wanted(spec)).for_each(|addon| addon.status(status).enabled = true);
}

/// One add-on's failure does not keep the others from their turn.
pub async fn reconcile(spec: &Addons, status: &mut AddonsStatus, session: &Session, keeper: &mut Keeper) -> Result<()> {
    let mut outcome = Ok(());
    for addon in ALL {
        let own = reconcile_one(addon, spec, addon.status(status), session, keeper).await;
        outcome = outcome.and(own.with_context(|| format!("add-on {}", addon.name())));
    }
    outcome
}

async fn reconcile_one(
    addon: &dyn Addon,
    spec: &Addons,
    status: &mut AddonStatus,
    session: &Session,
    keeper: &mut Keeper,
) -> Result<()> {
    let objects = addon.define(session)?;
    let changed = if addon.should_clean_up(spec, status) {
        addon.clean_up(objects, keeper).await?
    } else if addon.is_wanted(spec) {
        addon.create_or_update(objects, session, keeper).await?
    } else {
        false
    };
    if changed || addon.should_update_status(spec, status) {
        addon.update_status(spec, status);
    }
    Ok(())
}

/// A ServiceAccount, and the binding that gives it a ClusterRole.
fn account(name: &str, binding: &str, role: &str) -> [Value; 2] {
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": name}}),
        cluster_binding(binding, role, json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name})),
    ]
}
