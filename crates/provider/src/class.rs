//! A tenant's node class, as its provider has read it.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::Finding;

use crate::Offering;

/// Where a class is written down.
pub struct ClassSource<'a> {
    pub cluster_id: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub spec: Option<&'a Value>,
    /// It is part of the pool called `name`, and no object of its own.
    pub is_inline: bool,
    /// Settings that an older pool brings for its own nodes.
    pub kubelet: Option<&'a Value>,
}

impl<'a> ClassSource<'a> {
    pub fn of(cluster_id: &'a str, kind: &'a str, object: &'a DynamicObject) -> Self {
        let (name, spec) = (object.metadata.name.as_deref().unwrap_or_default(), object.data.get("spec"));
        Self { cluster_id, kind, name, spec, is_inline: false, kubelet: None }
    }
}

#[derive(Clone)]
pub struct ReadClass {
    /// What each of its Machines is given as `spec.nodeClass`.
    pub spec: Option<Arc<Value>>,
    /// Of what in it shapes a node. When that changes, its machines have drifted.
    pub hash: String,
    pub offerings: Arc<[Offering]>,
    /// How many more of each offering can be had now. Empty: any number.
    pub counts: Vec<usize>,
    /// For a class that selects things which can change by themselves.
    pub drift: Option<Arc<dyn Drift>>,
}

pub trait Drift: Send + Sync {
    /// The finding holds, and says what the machine has that the class no longer selects.
    fn of(&self, machine: &Machine) -> Option<Finding>;
}

/// A short digest that does not depend on the order of keys.
pub fn fingerprint(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, value.to_string().as_bytes()).as_ref()[..8])
}
