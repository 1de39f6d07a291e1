//! Gathers the objects of a cluster and of files, and makes the autoscaler's inventory of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::ResourceExt;
use kube::api::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use slipway_api::ec2::{ClassKind, NodeClass};
use slipway_api::karpenter::NodeClassRef;
use slipway_api::metal::MetalNodeClass;
use slipway_api::names::annotation::LAST_APPLIED;
use slipway_api::names::label;
use slipway_api::{LocalNodeClass, NodeClaim, NodePool, Provisioner};
use slipway_autoscaler::Inventory;
use slipway_catalog::ClassSettings;
use slipway_manifests::{BadManifest, Manifest};

use super::admission::Admission;
use super::census::{Census, Kind};
use super::check::{self, Checked};
use super::kinds;
use super::remarks::Remarks;
use super::workload::Workload;
use crate::BadInput;

/// By `namespace/name` or name, so that a later object replaces an earlier one.
type Named<T> = BTreeMap<String, Arc<T>>;
/// The spec of each node class.
pub type Classes = BTreeMap<NodeClassRef, Value>;

#[derive(Default)]
pub struct Inputs {
    pub remarks: Remarks,
    kinds: Vec<ApiResource>,
    /// How many objects have only a `generateName`.
    unnamed: usize,
    census: Census,
    admission: Admission,
    classes: Classes,
    daemon_sets: Named<DaemonSet>,
    nodes: Named<Node>,
    claims: Named<NodeClaim>,
    pools: Named<NodePool>,
    budgets: Named<PodDisruptionBudget>,
    volume_claims: Named<PersistentVolumeClaim>,
    volumes: Named<PersistentVolume>,
    storage_classes: Named<StorageClass>,
    csi_nodes: Named<CSINode>,
    namespaces: Named<Namespace>,
}

/// An object on its way in.
struct Arrival<'a> {
    manifest: &'a Manifest,
    /// `namespace/name` or name.
    key: String,
    /// A live object has been admitted, perhaps by a Kubernetes that allows more than ours.
    is_live: bool,
    remarks: &'a mut Remarks,
}

impl Inputs {
    pub fn new() -> Self {
        Self { kinds: kinds::all(), ..Self::default() }
    }

    pub fn add_file(&mut self, manifest: Manifest) -> Result<()> {
        self.add(manifest, false).map_err(|error| match error.downcast::<BadManifest>() {
            Ok(fault) => BadInput(fault.to_string()).into(),
            Err(other) => other,
        })
    }

    /// One object that cannot be read does not stop the plan for a cluster, whose user may not be able to mend it.
    pub fn add_live(&mut self, manifest: Manifest) -> Result<()> {
        let kind = manifest.kind().to_owned();
        let Err(error) = self.add(manifest, true) else { return Ok(()) };
        self.remarks.skip(&kind, &error.downcast::<BadManifest>()?.to_string());
        Ok(())
    }

    fn add(&mut self, mut manifest: Manifest, is_live: bool) -> Result<()> {
        self.check_spelling(&manifest)?;
        if let Some(reason) = self.reason_to_skip(&manifest) {
            self.remarks.skip(manifest.kind(), &reason);
            return Ok(());
        }
        let key = self.complete_metadata(&mut manifest)?;
        if manifest.kind() == "NodeClaim" && manifest.api_version().ends_with("/v1beta1") {
            respell_claim(&mut manifest.object);
        }
        let mut new = Arrival { manifest: &manifest, key, is_live, remarks: &mut self.remarks };
        match manifest.kind() {
            "Pod" => self.census.add_pod(&new.read(|pod: &Pod| check::pod(Some(&pod.metadata), pod.spec.as_ref()))?)?,
            "Deployment" => self.census.add_workload(Kind::Deployment, new.workload(Workload::of_deployment)?)?,
            "ReplicaSet" => self.census.add_workload(Kind::ReplicaSet, new.workload(Workload::of_replica_set)?)?,
            "StatefulSet" => self.census.add_workload(Kind::StatefulSet, new.workload(Workload::of_stateful_set)?)?,
            "Job" => self.census.add_workload(Kind::Job, new.workload(Workload::of_job)?)?,
            "DaemonSet" => new.store(&mut self.daemon_sets, check::daemon_set)?,
            "Node" => new.store(&mut self.nodes, check::node)?,
            "NodeClaim" => new.store(&mut self.claims, |_| Ok(()))?,
            "NodePool" => new.store(&mut self.pools, NodePool::check)?,
            "Provisioner" => {
                let pool = new.read(Provisioner::check)?.as_pool().map_err(|fault| manifest.fault(fault))?;
                // It does not replace a NodePool of its name.
                self.pools.insert(format!("{} (Provisioner)", new.key), pool.into());
            }
            "PodDisruptionBudget" => new.store(&mut self.budgets, check::budget)?,
            "PersistentVolumeClaim" => new.store(&mut self.volume_claims, check::volume_claim)?,
            "PersistentVolume" => new.store(&mut self.volumes, check::volume)?,
            "StorageClass" => new.store(&mut self.storage_classes, |_| Ok(()))?,
            "CSINode" => new.store(&mut self.csi_nodes, |_| Ok(()))?,
            "Namespace" => new.store(&mut self.namespaces, |_| Ok(()))?,
            "PriorityClass" => drop(self.admission.priority_classes.insert(new.key.clone(), new.read(|_| Ok(()))?)),
            "RuntimeClass" => {
                let class: RuntimeClass = new.read(check::runtime_class)?;
                self.admission.runtime_classes.insert(new.key, class);
            }
            kind => {
                let mut spec = manifest.object["spec"].clone();
                if kind == kinds::EC2_TEMPLATE {
                    let class = NodeClass::read(ClassKind::AwsNodeTemplate, &spec);
                    spec = json!(class.map_err(|fault| manifest.fault(fault))?.spec);
                }
                if kind == "MetalNodeClass" && !spec.is_null() {
                    new.read::<MetalNodeClass>(|_| Ok(()))?;
                }
                if kind == "LocalNodeClass" && !spec.is_null() {
                    new.read::<LocalNodeClass>(|_| Ok(()))?;
                }
                new.check(|| ClassSettings::from_spec(&spec).map(drop).map_err(|bad| bad.to_string()))?;
                let class = NodeClassRef::new(manifest.group(), kind, &new.key);
                self.classes.insert(class, spec);
            }
        }
        self.census.check_size().map_err(|cause| BadInput(manifest.fault(cause).to_string()).into())
    }

    /// To skip `kind: deployment` as some other kind would only hide the mistake.
    fn check_spelling(&self, manifest: &Manifest) -> Result<(), BadManifest> {
        let differs_in_case = |given: &str, known: &str| given != known && given.eq_ignore_ascii_case(known);
        for known in &self.kinds {
            for (field, given, known) in
                [("kind", manifest.kind(), &known.kind), ("apiVersion", manifest.api_version(), &known.api_version)]
            {
                if differs_in_case(given, known) {
                    return Err(manifest.fault(format_args!("{field}: is {given:?}; write {known}")));
                }
            }
        }
        Ok(())
    }

    fn reason_to_skip(&self, manifest: &Manifest) -> Option<String> {
        let version = manifest.api_version();
        let known = self.kinds.iter().find(|known| known.kind == manifest.kind());
        Some(match known {
            Some(known) if known.api_version == version => return None,
            Some(known) if kinds::beta_of(known).is_some_and(|beta| beta.api_version == version) => return None,
            Some(known) => format!("it is {version}, and only {} is read", known.api_version),
            None if manifest.kind() == "CronJob" => "it makes pods only at times; give a Job instead".to_owned(),
            None => "a plan does not read this kind".to_owned(),
        })
    }

    /// Gives the object the name and namespace that it would get, drops what only takes room, and returns its key.
    fn complete_metadata(&mut self, manifest: &mut Manifest) -> Result<String, BadManifest> {
        let name = match (manifest.name(), manifest.metadata("generateName")) {
            (Some(name), _) => name.to_owned(),
            (None, Some(start)) => {
                self.unnamed += 1;
                format!("{start}{}", self.unnamed)
            }
            (None, None) => return Err(manifest.fault("metadata.name: is missing, or is not a string")),
        };
        if let Some(status) = manifest.object.get_mut("status").and_then(|status| status.as_object_mut()) {
            status.remove("images");
        }
        // As a dry run of `kubectl create` writes it, it would forbid every eviction.
        let unfilled = json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0});
        if let Some(status) = manifest.object.get_mut("status").filter(|status| **status == unfilled) {
            status.take();
        }
        let is_namespaced = kinds::is_namespaced(manifest.kind());
        let metadata = &mut manifest.object["metadata"];
        metadata["name"] = name.as_str().into();
        metadata["managedFields"].take();
        if let Some(annotations) = metadata["annotations"].as_object_mut() {
            annotations.remove(LAST_APPLIED);
        }
        if !is_namespaced {
            metadata["namespace"].take();
            return Ok(name);
        }
        if metadata["namespace"].is_null() || metadata["namespace"] == "" {
            metadata["namespace"] = "default".into();
        }
        Ok(format!("{}/{name}", manifest.namespace().unwrap_or_default()))
    }

    /// The inventory has no offerings yet.
    pub fn finish(self) -> Result<(Inventory, Classes, Remarks)> {
        let Self { mut remarks, admission, nodes, mut daemon_sets, .. } = self;
        let mut inventory = Inventory::default();
        if self.census.is_empty() {
            remarks.note("there are no pods or workloads among the inputs".to_owned());
        }
        let claim_names = self.volume_claims.keys().cloned().collect();
        self.census.count(&claim_names, |mut pod, replicas| {
            let (path, stays_on_node) = (path_of(&pod), belongs_to_node(&pod));
            let Some(spec) = &mut pod.spec else { return };
            for remark in admission.admit(spec) {
                remarks.note_on(&path, remark);
            }
            if spec.node_name.take_if(|node| !nodes.contains_key(node)).is_some() {
                if stays_on_node {
                    return remarks.skip("Pod", "it belongs to a node that is not among the inputs");
                }
                remarks.note_on(&path, "its node is not among the inputs, so it is planned as if pending".to_owned());
            }
            match replicas {
                Some(count) => inventory.add_replicas(&pod, count as usize),
                None => inventory.add_pod(&pod),
            }
        })?;
        for (key, set) in &mut daemon_sets {
            let spec = Arc::make_mut(set).spec.as_mut().and_then(|spec| spec.template.spec.as_mut());
            for remark in spec.into_iter().flat_map(|spec| admission.admit(spec)) {
                remarks.note_on(key, remark);
            }
        }
        inventory.daemon_sets = daemon_sets.into_values().collect();
        inventory.nodes = nodes.into_values().map(with_capacity_type).collect();
        inventory.claims = self.claims.into_values().collect();
        inventory.pools = self.pools.into_values().collect();
        inventory.budgets = self.budgets.into_values().collect();
        inventory.volume_claims = self.volume_claims.into_values().collect();
        inventory.volumes = self.volumes.into_values().collect();
        inventory.storage_classes = self.storage_classes.into_values().collect();
        inventory.csi_nodes = self.csi_nodes.into_values().collect();
        inventory.namespaces = self.namespaces.into_values().collect();
        Ok((inventory, self.classes, remarks))
    }
}

/// A v1beta1 claim names its class as its pool does, and leaves its expiry to that pool.
fn respell_claim(claim: &mut Value) {
    let Some(spec) = claim["spec"].as_object_mut() else { return };
    spec.remove("kubelet");
    spec.insert("expireAfter".to_owned(), "Never".into());
    if let Some(class) = spec.get_mut("nodeClassRef").and_then(Value::as_object_mut) {
        let group = class.remove("apiVersion").unwrap_or(kinds::EC2_GROUP.into());
        class.entry("group").or_insert(group);
        class.entry("kind").or_insert(kinds::EC2_CLASS.into());
    }
}

/// A spot node of an EKS node group would otherwise be priced as on-demand.
fn with_capacity_type(mut node: Arc<Node>) -> Arc<Node> {
    if node.labels().get("eks.amazonaws.com/capacityType").is_some_and(|kind| kind == "SPOT") {
        Arc::make_mut(&mut node).labels_mut().entry(label::CAPACITY_TYPE.to_owned()).or_insert("spot".to_owned());
    }
    node
}

fn path_of(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// A DaemonSet's pod or a static one, which has no place but its node.
fn belongs_to_node(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str()))
}

impl Arrival<'_> {
    fn read<T: DeserializeOwned>(&mut self, check: impl FnOnce(&T) -> Checked) -> Result<T, BadManifest> {
        let object = self.manifest.parse(&mut |field| {
            // A misspelt `resources` would plan for pods that need nothing.
            if !self.is_live && !field.starts_with("status") && !["apiVersion", "kind"].contains(&&*field) {
                let object = format_args!("{} {}", self.manifest.kind(), self.key);
                self.remarks.note_on(object, format!("{field} is no known field, and is ignored"));
            }
        })?;
        self.check(|| check(&object))?;
        Ok(object)
    }

    fn check(&self, check: impl FnOnce() -> Checked) -> Result<(), BadManifest> {
        if self.is_live { Ok(()) } else { check().map_err(|fault| self.manifest.fault(fault)) }
    }

    fn store<T: DeserializeOwned>(mut self, all: &mut Named<T>, check: fn(&T) -> Checked) -> Result<(), BadManifest> {
        let object = self.read(check)?;
        all.insert(self.key, object.into());
        Ok(())
    }

    fn workload<T: DeserializeOwned>(mut self, of: fn(T) -> Result<Workload, String>) -> Result<Workload, BadManifest> {
        let workload = of(self.read(|_| Ok(()))?).map_err(|fault| self.manifest.fault(fault))?;
        self.check(|| check::template(&workload.template))?;
        Ok(workload)
    }
}
