//! What pools of Karpenter's older APIs do differently.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::NodePool;
use slipway_api::names::label;
use slipway_planner::Labels;

use super::Inventory;

/// The label that names the pool on its nodes. A Provisioner and a NodePool of one name differ in it.
pub fn pool_label(pool: &NodePool) -> &'static str {
    if pool.spec.origin.is_provisioner { label::PROVISIONER } else { label::NODE_POOL }
}

/// The key and value of that label among a node's.
pub fn pool_named_by(labels: &Labels) -> Option<(&'static str, &str)> {
    [label::NODE_POOL, label::PROVISIONER].into_iter().find_map(|key| Some((key, labels.get(key)?.as_str())))
}

impl Inventory {
    /// Gives each pool that brings kubelet settings or a whole class, and its claims, a class reference of their own.
    pub fn set_own_classes_apart(&mut self) {
        let mut apart = HashMap::new();
        for pool in &mut self.pools {
            if pool.spec.origin.provider.is_some() || pool.own_kubelet().is_some() {
                let (key, name) = (pool_label(pool), pool.name_any());
                let mark = format!("{key}={name}");
                Arc::make_mut(pool).spec.template.spec.node_class_ref.for_pool = Some(mark.clone());
                apart.insert((key, name), mark);
            }
        }
        for claim in self.claims.iter_mut().filter(|_| !apart.is_empty()) {
            let pool = pool_named_by(claim.labels()).map(|(key, name)| (key, name.to_owned()));
            if let Some(mark) = pool.and_then(|pool| apart.get(&pool)) {
                Arc::make_mut(claim).spec.node.node_class_ref.for_pool = Some(mark.clone());
            }
        }
    }
}
