//! What both planners are given.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use slipway_api::NodePool;
use slipway_api::quantity::{CPU, MEMORY};
use slipway_provider::{Labels, Offering};

/// An empty cluster with one pool.
pub struct Scenario {
    pub offerings: Arc<[Offering]>,
    pub pool: NodePool,
    /// The pod of its only DaemonSet.
    pub daemon: Option<Pod>,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub cpu_milli: i64,
    pub memory_mib: i64,
}

pub fn pod(name: String, labels: Labels, size: Size) -> Pod {
    let requests = [(CPU, format!("{}m", size.cpu_milli)), (MEMORY, format!("{}Mi", size.memory_mib))];
    let requests = Some(requests.map(|(resource, amount)| (resource.to_owned(), Quantity(amount))).into());
    let resources = Some(ResourceRequirements { requests, ..Default::default() });
    Pod {
        metadata: ObjectMeta {
            name: Some(name),
            namespace: Some("default".to_owned()),
            labels: Some(labels),
            ..Default::default()
        },
        spec: Some(PodSpec {
            containers: vec![Container { name: "main".to_owned(), resources, ..Default::default() }],
            ..Default::default()
        }),
        status: None,
    }
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
