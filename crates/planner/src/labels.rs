//! The labels of nodes and pods.

use std::collections::BTreeMap;
use std::sync::Arc;

pub type Labels = BTreeMap<String, String>;

/// A node's labels in layers, so that thousands of offerings share those of their type, zone and pool.
/// An upper layer hides a lower one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLabels(Vec<Arc<Labels>>);

impl NodeLabels {
    #[must_use]
    pub fn with(&self, layer: Arc<Labels>) -> Self {
        Self(self.0.iter().cloned().chain([layer]).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find_map(|layer| layer.get(key)).map(String::as_str)
    }

    pub fn to_map(&self) -> Labels {
        self.0.iter().flat_map(|layer| layer.iter()).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl From<Labels> for NodeLabels {
    fn from(labels: Labels) -> Self {
        Self(vec![Arc::new(labels)])
    }
}
