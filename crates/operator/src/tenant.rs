//! One running cluster, as its controllers see it.

use std::any::{Any, TypeId};
use std::collections::HashMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Container, Node, PersistentVolumeClaim, Pod, PodSpec, PodStatus, Service};
use kube::api::{ApiResource, DynamicObject};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::names::{annotation, label};

use crate::{Cache, Events, Key, Kind, Selection};

type AnyCache = Box<dyn Any + Send + Sync>;

/// A client, and one trimmed cache of each kind for all of the cluster's controllers. A cache starts at first use.
pub struct Tenant {
    pub client: Client,
    pub events: Events,
    caches: Mutex<HashMap<(TypeId, String), AnyCache>>,
    /// For each kept object, by kind and key, a digest of what was last applied and of the live object just afterwards.
    pub(crate) settled: Mutex<HashMap<(String, Key), u64>>,
}

impl Tenant {
    pub fn new(client: Client) -> Self {
        Self { events: Events::new(&client), client, caches: Mutex::default(), settled: Mutex::default() }
    }

    pub fn cache<K: Kind<DynamicType = ()>>(&self) -> Cache<K> {
        self.shared(String::new(), (), Selection::default())
    }

    /// Pods that have not finished, with only what bears on where they run.
    pub fn pods(&self) -> Cache<Pod> {
        let fields = "status.phase!=Succeeded,status.phase!=Failed".to_owned();
        self.shared(String::new(), (), Selection { fields, trim: trim_pod, ..Selection::default() })
    }

    pub fn nodes(&self) -> Cache<Node> {
        let trim = |node: &mut Node| {
            let prefixes = ["karpenter.sh/", annotation::FLANNEL, annotation::PROVIDED_NODE_IP];
            node.annotations_mut().retain(|key, _| prefixes.iter().any(|prefix| key.starts_with(prefix)));
            node.status.iter_mut().for_each(|status| status.images = None);
        };
        self.shared(String::new(), (), Selection { trim, ..Selection::default() })
    }

    /// Of a Service that is not of type LoadBalancer, only its identity, finalizers and status.
    pub fn services(&self) -> Cache<Service> {
        let trim = |service: &mut Service| {
            let prefixes = ["service.beta.kubernetes.io/", "slipway.dev/"];
            service.annotations_mut().retain(|key, _| prefixes.iter().any(|prefix| key.starts_with(prefix)));
            service.spec.take_if(|spec| spec.type_.as_deref() != Some("LoadBalancer"));
        };
        self.shared(String::new(), (), Selection { trim, ..Selection::default() })
    }

    pub fn volume_claims(&self) -> Cache<PersistentVolumeClaim> {
        let trim = |claim: &mut PersistentVolumeClaim| keep_annotations(claim, "volume.kubernetes.io/");
        self.shared(String::new(), (), Selection { trim, ..Selection::default() })
    }

    pub fn daemon_sets(&self) -> Cache<DaemonSet> {
        let trim = |set: &mut DaemonSet| {
            set.metadata.annotations = None;
            set.spec.iter_mut().filter_map(|spec| spec.template.spec.as_mut()).for_each(trim_pod_spec);
        };
        self.shared(String::new(), (), Selection { trim, ..Selection::default() })
    }

    pub fn addon_deployments(&self) -> Cache<Deployment> {
        let (labels, fields) = (label::PART_OF, "metadata.namespace=kube-system".to_owned());
        let trim = |deployment: &mut Deployment| {
            deployment.spec.iter_mut().filter_map(|spec| spec.template.spec.as_mut()).for_each(trim_pod_spec);
        };
        self.shared("add-ons".to_owned(), (), Selection { labels, fields, trim, ..Selection::default() })
    }

    /// Of a kind that the cluster may not have.
    pub fn optional<K: Kind<DynamicType = ()>>(&self) -> Cache<K> {
        self.shared(String::new(), (), Selection { is_optional: true, ..Selection::default() })
    }

    /// Likewise.
    pub fn dynamic(&self, kind: &ApiResource) -> Cache<DynamicObject> {
        let selection = Selection { is_optional: true, ..Selection::default() };
        self.shared(format!("{} {}", kind.api_version, kind.kind), kind.clone(), selection)
    }

    /// The metadata of the objects of a kind that Slipway keeps.
    pub(crate) fn kept(&self, kind: &ApiResource) -> Cache<DynamicObject> {
        let trim = |object: &mut DynamicObject| object.data = serde_json::Value::Null;
        let selection = Selection { labels: label::PART_OF, trim, ..Selection::default() };
        self.shared(format!("kept {} {}", kind.api_version, kind.kind), kind.clone(), selection)
    }

    fn shared<K: Kind>(&self, name: String, kind: K::DynamicType, selection: Selection<K>) -> Cache<K> {
        let (mut caches, key) = (self.caches.lock(), (TypeId::of::<K>(), name));
        if let Some(cache) = caches.get(&key).and_then(|cache| cache.downcast_ref::<Cache<K>>()) {
            return cache.clone();
        }
        let cache = Cache::start(&self.client, kind, selection);
        caches.insert(key, Box::new(cache.clone()));
        cache
    }
}

fn keep_annotations(object: &mut impl ResourceExt, prefix: &str) {
    object.annotations_mut().retain(|key, _| key.starts_with(prefix));
}

fn trim_pod(pod: &mut Pod) {
    keep_annotations(pod, "karpenter.sh/");
    pod.spec.iter_mut().for_each(trim_pod_spec);
    pod.status = pod.status.take().map(|status| PodStatus {
        conditions: status
            .conditions
            .map(|all| all.into_iter().filter(|one| ["PodScheduled", "Ready"].contains(&one.type_.as_str())).collect()),
        phase: status.phase,
        start_time: status.start_time,
        nominated_node_name: status.nominated_node_name,
        ..PodStatus::default()
    });
}

fn trim_pod_spec(spec: &mut PodSpec) {
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        let Container { name, resources, ports, restart_policy, .. } = std::mem::take(container);
        *container = Container { name, resources, ports, restart_policy, ..Container::default() };
    }
    let volumes = spec.volumes.take().into_iter().flatten();
    let claims = volumes.filter(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
    spec.volumes = Some(claims.collect());
    spec.ephemeral_containers = None;
}
