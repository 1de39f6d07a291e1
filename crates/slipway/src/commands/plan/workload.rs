//! The kinds that make pods, in one form.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    Container, EphemeralVolumeSource, PersistentVolumeClaim, PersistentVolumeClaimTemplate,
    PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::quantity;

use super::check;

pub struct Workload {
    pub metadata: ObjectMeta,
    pub template: PodTemplateSpec,
    /// `None`: left to an autoscaler, or one.
    pub replicas: Option<u32>,
    pub identity: Option<Box<Identity>>,
}

/// What sets the pods of a StatefulSet apart.
pub struct Identity {
    pub first_ordinal: u32,
    pub claims: Vec<PersistentVolumeClaim>,
}

impl Workload {
    fn new(metadata: ObjectMeta, template: Option<PodTemplateSpec>, replicas: Option<i32>) -> Result<Self, String> {
        check::count("spec.replicas", replicas)?;
        let replicas = replicas.map(i32::unsigned_abs);
        Ok(Self { metadata, template: template.unwrap_or_default(), replicas, identity: None })
    }

    pub fn of_deployment(deployment: Deployment) -> Result<Self, String> {
        let spec = deployment.spec.unwrap_or_default();
        check::selector(Some(&spec.selector))?;
        Self::new(deployment.metadata, Some(spec.template), spec.replicas)
    }

    pub fn of_replica_set(set: ReplicaSet) -> Result<Self, String> {
        let spec = set.spec.unwrap_or_default();
        check::selector(Some(&spec.selector))?;
        Self::new(set.metadata, spec.template, spec.replicas)
    }

    pub fn of_stateful_set(set: StatefulSet) -> Result<Self, String> {
        let spec = set.spec.unwrap_or_default();
        let start = spec.ordinals.and_then(|ordinals| ordinals.start);
        check::selector(Some(&spec.selector))?;
        check::count("spec.ordinals.start", start)?;
        let claims = spec.volume_claim_templates.unwrap_or_default();
        for (index, claim) in claims.iter().enumerate() {
            check::volume_claim(claim).map_err(|fault| format!("spec.volumeClaimTemplates[{index}].{fault}"))?;
        }
        let identity = Identity { first_ordinal: start.map_or(0, i32::unsigned_abs), claims };
        Ok(Self { identity: Some(identity.into()), ..Self::new(set.metadata, Some(spec.template), spec.replicas)? })
    }

    pub fn of_job(job: Job) -> Result<Self, String> {
        let (name, spec, status) = (job.name_any(), job.spec.unwrap_or_default(), job.status.unwrap_or_default());
        check::selector(spec.selector.as_ref())?;
        check::count("spec.parallelism", spec.parallelism)?;
        check::count("spec.completions", spec.completions)?;
        let endings = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];
        let has_ended =
            status.conditions.iter().flatten().any(|one| one.status == "True" && endings.contains(&&*one.type_));
        let (parallelism, succeeded) = (spec.parallelism.unwrap_or(1), status.succeeded.unwrap_or(0).max(0));
        let running = match spec.completions {
            _ if has_ended || spec.suspend == Some(true) => 0,
            Some(completions) => (completions - succeeded).clamp(0, parallelism),
            // In a work queue, the first pod to succeed has found it empty.
            None if succeeded > 0 => 0,
            None => parallelism,
        };
        let mut template = spec.template;
        if spec.manual_selector != Some(true) && name.len() <= 63 {
            let labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
            labels.extend(["job-name", "batch.kubernetes.io/job-name"].map(|key| (key.to_owned(), name.clone())));
        }
        Self::new(job.metadata, Some(template), Some(running))
    }

    /// Equal for two templates whose pods may stand in each other's place. It ignores what an API server defaults.
    pub fn placement_hash(&self) -> u64 {
        let needs = |container: &Container| {
            let resources = container.resources.clone().unwrap_or_default();
            let amounts = resources.limits.into_iter().chain(resources.requests).flatten();
            let amounts = amounts.map(|(name, amount)| (name.clone(), quantity::parse(&name, &amount.0).ok()));
            let ports: Vec<_> = container.ports.iter().flatten().filter_map(|port| port.host_port).collect();
            json!([amounts.collect::<std::collections::BTreeMap<_, _>>(), ports, container.restart_policy])
        };
        let spec = self.template.spec.as_ref().map(|spec| {
            let containers: Vec<_> = spec.containers.iter().map(needs).collect();
            let starters: Vec<_> = spec.init_containers.iter().flatten().map(needs).collect();
            let claims = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
            json!([
                [json!(containers), json!(starters), json!(spec.resources), json!(claims.collect::<Vec<_>>())],
                [json!(spec.node_selector), json!(spec.affinity), json!(spec.topology_spread_constraints)],
                [json!(spec.tolerations), json!(spec.host_network), json!(spec.node_name)],
                [&spec.runtime_class_name, &spec.priority_class_name],
            ])
        });
        let mut hasher = DefaultHasher::new();
        (self.template.metadata.as_ref().map(|metadata| &metadata.labels), spec).hash(&mut hasher);
        hasher.finish()
    }
}

impl Identity {
    /// The names of the claims of one of its pods.
    pub fn claim_names(&self, pod_name: &str) -> impl Iterator<Item = String> {
        self.claims.iter().map(move |claim| format!("{}-{pod_name}", claim.name_any()))
    }

    /// The template with its volumes. A claim that `exists` is used, and any other is one that each replica gets anew.
    pub fn with_volumes(&self, template: &Pod, pod_name: &str, exists: impl Fn(&str) -> bool) -> Pod {
        let mut pod = template.clone();
        let volumes = pod.spec.get_or_insert_default().volumes.get_or_insert_default();
        for (claim, claim_name) in self.claims.iter().zip(self.claim_names(pod_name)) {
            let mut volume = Volume { name: claim.name_any(), ..Volume::default() };
            if exists(&claim_name) {
                volume.persistent_volume_claim =
                    Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
            } else {
                let template =
                    PersistentVolumeClaimTemplate { metadata: None, spec: claim.spec.clone().unwrap_or_default() };
                volume.ephemeral = Some(EphemeralVolumeSource { volume_claim_template: Some(template) });
            }
            volumes.retain(|other| other.name != volume.name);
            volumes.push(volume);
        }
        pod
    }
}
