//! Keeps one cluster's classes resolved, and writes the result back to the object that each was read from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_api::cluster::Mode;
use slipway_api::condition::{self, Condition, Finding};
use slipway_api::ec2::{ClassKind, EC2NodeClassStatus, GROUP, READY, hash_patch, status_patch};
use slipway_api::karpenter::Provisioner;
use slipway_api::{Cluster, NodeClaim};
use slipway_operator::{Cache, Key, Next, Pass, run_passes};
use slipway_provider::Scope;

use super::resolve::{Resolution, Resolver};
use super::{Circumstances, ClassId, Entry, Table};
use crate::Ec2;

/// How soon a new image or subnet is noticed.
const PERIOD: Duration = Duration::from_secs(60);
const PERIOD_AFTER_FAULT: Duration = Duration::from_secs(15);
/// Each costs calls, which all clusters' launches share.
const MOST_CLASSES: usize = 100;
const AT_ONCE: usize = 4;
const KARPENTER_S_FINALIZER: &str = "karpenter.k8s.aws/termination";

/// Runs until it is dropped.
pub async fn keep(ec2: &Ec2, scope: Arc<Scope>) {
    let watch = |kind: ClassKind, version: &str| {
        (kind, scope.tenant.dynamic(&ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind.name()))))
    };
    let objects = [watch(ClassKind::Ec2NodeClass, "v1"), watch(ClassKind::AwsNodeTemplate, "v1alpha1")];
    let provisioners = scope.tenant.optional();
    let wake = scope.wake_on_cluster().on(&scope.management.provider_objects).on(&provisioners);
    let wake = objects.iter().fold(wake, |wake, (_, objects)| wake.on(objects));
    let (name, table) = (format!("node classes of {}", scope.key), ec2.classes.open(&scope.id));
    run_passes(name, wake, Controller { ec2, scope, objects, provisioners, table }).await;
}

struct Controller<'a> {
    ec2: &'a Ec2,
    scope: Arc<Scope>,
    objects: [(ClassKind, Cache<DynamicObject>); 2],
    provisioners: Cache<Provisioner>,
    table: Arc<Table>,
}

/// A class as it is written now.
struct Written {
    id: ClassId,
    spec: Value,
    annotations: Vec<String>,
}

#[async_trait]
impl Pass for Controller<'_> {
    async fn pass(&mut self) -> Result<Next> {
        tokio::try_join!(self.objects[0].1.fresh(), self.objects[1].1.fresh(), self.provisioners.fresh())?;
        let (cluster, written) = (self.scope.cluster()?, self.written());
        self.table.lock().retain(|id, _| written.iter().any(|class| class.id == *id));
        if written.is_empty() || cluster.spec.autoscaler_mode() == Mode::Off {
            return Ok(Next::OnChange);
        }
        let refreshes: Vec<_> =
            written.into_iter().enumerate().map(|(place, one)| self.refresh(&cluster, place, one)).collect();
        stream::iter(refreshes).buffer_unordered(AT_ONCE).collect::<()>().await;

        let mut outcome = Ok(Next::After(PERIOD_AFTER_FAULT));
        if cluster.spec.is_attached() && self.scope.management.grant(&cluster, self.ec2).is_err() {
            return outcome;
        }
        for (kind, objects) in &self.objects {
            for object in objects.list().into_iter().take_while(|_| self.scope.may_scale().is_ok()) {
                outcome = self.write_back(&cluster, *kind, objects, &object).await.and(outcome);
            }
        }
        outcome
    }
}

impl Controller<'_> {
    fn written(&self) -> Vec<Written> {
        let own = |object: &DynamicObject| {
            let annotations = object.annotations().iter().filter(|(key, _)| !key.starts_with(GROUP));
            annotations.map(|(key, value)| format!("{key}={value}")).collect()
        };
        let objects = self.objects.iter().flat_map(|(kind, objects)| {
            objects.list().into_iter().map(|object| Written {
                id: ClassId { kind: *kind, name: object.name_any(), is_inline: false },
                spec: object.data["spec"].clone(),
                annotations: own(&object),
            })
        });
        let inline = self.provisioners.list().into_iter().filter_map(|provisioner| {
            let id = ClassId { kind: ClassKind::AwsNodeTemplate, name: provisioner.name_any(), is_inline: true };
            Some(Written { id, spec: provisioner.as_pool().ok()?.spec.origin.provider?, annotations: Vec::new() })
        });
        objects.chain(inline).collect()
    }

    async fn refresh(&self, cluster: &Cluster, place: usize, Written { id, spec, annotations }: Written) {
        let too_many =
            || Finding::no("TooManyClasses", format!("only a cluster's first {MOST_CLASSES} classes are used"));
        let link = self
            .scope
            .management
            .grant(cluster, self.ec2)
            .and_then(|_| self.ec2.account.link().ok().filter(|_| place < MOST_CLASSES).ok_or_else(too_many));
        let circumstances = Circumstances { link, may_write: self.scope.may_scale().is_ok(), annotations };
        let is_current = |entry: &Entry| {
            let period = if entry.resolution.blueprint.is_ok() { PERIOD } else { PERIOD_AFTER_FAULT };
            entry.source == spec && entry.circumstances == circumstances && entry.resolved.elapsed() < period
        };
        if self.table.lock().get(&id).is_some_and(is_current) {
            return;
        }
        let resolution = match &circumstances.link {
            Ok(link) => {
                let (cluster_id, may_write) = (&self.scope.id, circumstances.may_write);
                Resolver { ec2: self.ec2, link, cluster, cluster_id, may_write }.resolve(id.kind, &spec).await
            }
            Err(fault) => Resolution::failed(READY, fault.clone().into()),
        };
        let (mut table, resolved) = (self.table.lock(), Instant::now());
        let stands = |entry: &&mut Entry| {
            entry.source == spec
                && (entry.resolution == resolution || (resolution.is_in_doubt && entry.circumstances == circumstances))
        };
        match table.get_mut(&id).filter(stands) {
            Some(entry) => (entry.circumstances, entry.resolved) = (circumstances, resolved),
            None => {
                table.insert(id, Entry { source: spec, circumstances, resolved, resolution, reads: HashMap::new() });
                self.scope.rouse();
            }
        }
    }

    async fn write_back(
        &self,
        cluster: &Cluster,
        kind: ClassKind,
        objects: &Cache<DynamicObject>,
        object: &DynamicObject,
    ) -> Result<()> {
        if object.metadata.deletion_timestamp.is_some() {
            return self.let_go(kind, objects, object).await;
        }
        let id = ClassId { kind, name: Key::of(object).name, is_inline: false };
        let resolution = self
            .table
            .lock()
            .get(&id)
            .filter(|entry| entry.source == object.data["spec"])
            .map(|entry| entry.resolution.clone());
        let Some(Resolution { status, findings, hash, .. }) = resolution else { return Ok(()) };

        let mut conditions = Vec::<Condition>::deserialize(&object.data["status"]["conditions"]).unwrap_or_default();
        conditions.retain(|condition| findings.iter().any(|(kind, _)| condition.type_ == *kind));
        for (kind, finding) in findings {
            condition::set(&mut conditions, kind, finding, object.metadata.generation, Timestamp::now());
        }
        let (status, mut object) = (EC2NodeClassStatus { conditions, ..status }, object.clone());
        if let Some(patch) = status_patch(kind, &json!(object), &status, cluster.spec.is_attached()) {
            object = objects.merge_status(&object, patch).await?;
        }
        if let Some(patch) = hash.and_then(|hash| hash_patch(kind, &json!(object), &hash)) {
            objects.patch(&object, patch).await?;
        }
        Ok(())
    }

    /// A class that Karpenter has left its finalizer on goes when its last NodeClaim has.
    async fn let_go(&self, kind: ClassKind, objects: &Cache<DynamicObject>, object: &DynamicObject) -> Result<()> {
        let claims = self.scope.tenant.cache::<NodeClaim>();
        claims.fresh().await?;
        let is_user = |claim: &NodeClaim| {
            let class = &claim.spec.node.node_class_ref;
            class.kind == kind.name() && class.name == object.name_any()
        };
        if claims.select(is_user).is_empty() {
            objects.remove_finalizer(object, KARPENTER_S_FINALIZER).await
        } else {
            Ok(())
        }
    }
}
