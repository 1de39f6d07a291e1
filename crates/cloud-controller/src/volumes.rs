//! The default StorageClass, and the provisioner behind it.
//!
//! A volume's directory follows from its name alone. The path in a PersistentVolume is the tenant's to forge.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use slipway_api::cluster::{STORAGE_INSTALLED, STORAGE_READY};
use slipway_api::condition::Finding;
use slipway_api::names::{VOLUME_PROVISIONER, annotation, label};
use slipway_operator::{Cache, Keeper, Key, Next, Pass, describe, run_passes};
use slipway_provider::{Scope, Volumes};

const PART: &str = "storage";
/// As in kind, so that manifests which name it work here too.
const DEFAULT_CLASS: &str = "standard";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Keeps a PersistentVolume that is deleted before its claim from leaving its data behind.
const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
const RETRY: Duration = Duration::from_secs(5);

/// Runs until it is dropped.
pub async fn run(name: String, scope: Arc<Scope>) {
    let tenant = &scope.tenant;
    let (classes, claims, volumes) = (tenant.cache(), tenant.volume_claims(), tenant.cache());
    let wake = crate::wake(&scope).on(&classes).on(&claims).on(&volumes).on(&scope.management.provider_objects);
    let keeper = Keeper::new(tenant.clone(), wake.trigger());
    run_passes(name, wake, Storage { scope, keeper, classes, claims, volumes }).await;
}

struct Storage {
    scope: Arc<Scope>,
    keeper: Keeper,
    classes: Cache<StorageClass>,
    claims: Cache<PersistentVolumeClaim>,
    volumes: Cache<PersistentVolume>,
}

#[async_trait]
impl Pass for Storage {
    async fn pass(&mut self) -> Result<Next> {
        let scope = self.scope.clone();
        tokio::try_join!(scope.management.fresh(), self.classes.fresh(), self.claims.fresh(), self.volumes.fresh())?;
        let Some(store) = crate::providers_of(&scope)?.into_iter().find_map(|provider| provider.volumes()) else {
            return Ok(Next::After(RETRY));
        };
        let class = self.keep_class().await.unwrap_or_else(|error| Finding::no("Failed", describe(&error)));
        let mut has_failed = !class.holds;
        scope.report(STORAGE_READY, class);

        for claim in self.claims.select(is_waiting) {
            if let Err(error) = self.provision(store, &claim).await {
                scope.tenant.events.warning(&*claim, "ProvisioningFailed", &describe(&error));
                has_failed = true;
            }
        }
        for volume in self.volumes.list() {
            if let Err(error) = self.reclaim(store, &volume).await
                && !matches!(slipway_operator::status_code(&error), Some(404 | 409))
            {
                scope.tenant.events.warning(&*volume, "VolumeFailedDelete", &describe(&error));
                has_failed = true;
            }
        }
        Ok(if has_failed { Next::After(RETRY) } else { Next::OnChange })
    }
}

impl Storage {
    async fn keep_class(&mut self) -> Result<Finding> {
        if self.scope.cluster()?.spec.addons.storage {
            return self.keeper.keep(PART, vec![default_class()]).await.map(|_| Finding::yes(STORAGE_INSTALLED));
        }
        if self
            .classes
            .get(&Key::global(DEFAULT_CLASS))
            .is_some_and(|class| class.labels().contains_key(label::PART_OF))
        {
            self.keeper.remove(PART, vec![default_class()]).await?;
        }
        Ok(Finding::yes("SwitchedOff"))
    }

    async fn provision(&self, store: &dyn Volumes, claim: &PersistentVolumeClaim) -> Result<()> {
        let name = format!("pvc-{}", claim.uid().unwrap_or_default());
        let class = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()).unwrap_or_default();
        let class = self.classes.get(&Key::global(class)).filter(|class| class.provisioner == VOLUME_PROVISIONER);
        let Some(class) = class.filter(|_| self.volumes.get(&Key::global(&name)).is_none()) else { return Ok(()) };
        check_wishes(claim, &class)?;
        // The directory first: a crash in between leaves an empty one, and never a volume without one.
        let path = store.create(&self.scope.id, &name).await?;
        self.scope.refresh();
        self.volumes.create(&volume_for(claim, &class, &name, &path, store.region())?).await?;
        self.scope.tenant.events.normal(claim, "ProvisioningSucceeded", &format!("made volume {name}"));
        Ok(())
    }

    async fn reclaim(&self, store: &dyn Volumes, cached: &PersistentVolume) -> Result<()> {
        if fate_of(cached) == Fate::Stay {
            return Ok(());
        }
        // Its policy may have just been changed.
        let Some(volume) = self.volumes.fetch(&Key::of(cached)).await? else { return Ok(()) };
        match fate_of(&volume) {
            Fate::Stay => Ok(()),
            Fate::LeaveData => self.volumes.remove_finalizer(&volume, FINALIZER).await,
            Fate::DeleteData => {
                store.delete(&self.scope.id, &volume.name_any()).await?;
                self.scope.refresh();
                match volume.metadata.deletion_timestamp {
                    Some(_) => self.volumes.remove_finalizer(&volume, FINALIZER).await,
                    None => self.volumes.delete(&volume).await,
                }
            }
        }
    }
}

#[derive(Debug, PartialEq)]
enum Fate {
    Stay,
    LeaveData,
    DeleteData,
}

fn fate_of(volume: &PersistentVolume) -> Fate {
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let has_claim = volume.spec.as_ref().is_some_and(|spec| spec.claim_ref.is_some());
    let is_going = volume.metadata.deletion_timestamp.is_some();
    let is_released = matches!(phase, Some("Released" | "Failed"));
    match policy {
        _ if volume.annotations().get(PROVISIONED_BY).is_none_or(|by| by != VOLUME_PROVISIONER) => Fate::Stay,
        Some("Delete") if (is_released && has_claim) || (is_going && !has_claim) => Fate::DeleteData,
        Some("Delete") => Fate::Stay,
        _ if is_going => Fate::LeaveData,
        _ => Fate::Stay,
    }
}

/// The controller manager sets the annotation once it has found no volume that fits.
fn is_waiting(claim: &PersistentVolumeClaim) -> bool {
    claim.annotations().get(annotation::STORAGE_PROVISIONER).is_some_and(|name| name == VOLUME_PROVISIONER)
        && claim.spec.as_ref().is_some_and(|spec| spec.volume_name.as_deref().unwrap_or_default().is_empty())
        && claim.metadata.deletion_timestamp.is_none()
}

fn check_wishes(claim: &PersistentVolumeClaim, class: &StorageClass) -> Result<()> {
    let spec = claim.spec.as_ref().context("the claim has no spec")?;
    let unmet = [
        (spec.volume_mode.as_deref() == Some("Block"), "spec.volumeMode Block"),
        (spec.data_source.is_some() || spec.data_source_ref.is_some(), "spec.dataSource"),
        (spec.selector.is_some(), "spec.selector"),
        (spec.volume_attributes_class_name.is_some(), "spec.volumeAttributesClassName"),
        (class.parameters.as_ref().is_some_and(|all| !all.is_empty()), "the StorageClass's parameters"),
    ];
    match unmet.into_iter().find(|(is_asked_for, _)| *is_asked_for) {
        Some((_, field)) => {
            bail!("{field} cannot be honoured: a volume is a new directory, which Slipway names itself")
        }
        None => Ok(()),
    }
}

fn default_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": DEFAULT_CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": VOLUME_PROVISIONER,
        "reclaimPolicy": "Delete",
        // Every node sees every volume, so there is no choice of node to wait for.
        "volumeBindingMode": "Immediate",
    })
}

/// Of type `local`, for which the kubelet applies `fsGroup`. For `hostPath` it does not.
fn volume_for(
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    name: &str,
    path: &str,
    region: &str,
) -> Result<PersistentVolume> {
    let (wishes, mut owner) = (json!(claim.spec), claim.object_ref(&()));
    owner.resource_version = None;
    let in_region = json!({"matchExpressions": [{"key": label::REGION, "operator": "In", "values": [region]}]});
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: VOLUME_PROVISIONER}, "finalizers": [FINALIZER]},
        "spec": {
            "claimRef": owner,
            "accessModes": wishes["accessModes"],
            "capacity": {"storage": wishes["resources"]["requests"]["storage"]},
            "storageClassName": class.name_any(),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "mountOptions": class.mount_options,
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_region]}},
        },
    }))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_goes_only_with_policy_delete_and_only_once_no_claim_has_it() {
        for (by, policy, phase, is_going, fate) in [
            (VOLUME_PROVISIONER, "Delete", "Released", false, Fate::DeleteData),
            (VOLUME_PROVISIONER, "Delete", "Bound", true, Fate::Stay),
            (VOLUME_PROVISIONER, "Delete", "Pending", true, Fate::Stay),
            (VOLUME_PROVISIONER, "Delete", "Available", false, Fate::Stay),
            (VOLUME_PROVISIONER, "Delete", "Available", true, Fate::DeleteData),
            (VOLUME_PROVISIONER, "Retain", "Released", false, Fate::Stay),
            (VOLUME_PROVISIONER, "Retain", "Released", true, Fate::LeaveData),
            ("other.example/disk", "Delete", "Released", true, Fate::Stay),
        ] {
            let volume = json!({
                "metadata": {"annotations": {PROVISIONED_BY: by}, "deletionTimestamp": is_going.then_some("2020-01-01T00:00:00Z")},
                "spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": (phase != "Available").then(|| json!({}))},
                "status": {"phase": phase},
            });
            assert_eq!(fate_of(&serde_json::from_value(volume).unwrap()), fate, "{by} {policy} {phase} {is_going}");
        }
    }
}
