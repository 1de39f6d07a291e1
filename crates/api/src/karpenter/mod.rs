//! Karpenter's `karpenter.sh` kinds, which live in each cluster.

mod disruption;
mod hash;
mod labels;
mod node_claim;
mod node_pool;
mod provisioner;
mod requirement;
mod rules;
mod spelling;
mod validation;
mod window;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

pub use disruption::*;
pub use hash::HASH_VERSION;
pub use labels::check_pair;
pub use node_claim::*;
pub use node_pool::*;
pub use provisioner::*;
pub use requirement::*;
pub(crate) use rules::{node_pool_crd, provisioner_crd};
pub use spelling::{KUBELET_ANNOTATION, Origin};
pub use validation::check_node;

/// Holds a NodeClaim and its Node until the machine has been drained and terminated.
pub const FINALIZER: &str = "karpenter.sh/termination";

/// The annotation, on a pool and on its claims, that holds [`NodePool::template_hash`].
pub const NODE_POOL_HASH: &str = "karpenter.sh/nodepool-hash";
/// The annotation that says how that hash was made. Hashes of different versions cannot be compared.
pub const NODE_POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
/// The annotation on a departing claim that says when its grace period ends, in RFC 3339.
pub const TERMINATION_TIMESTAMP: &str = "karpenter.sh/nodeclaim-termination-timestamp";

/// The node class, which also says which provider the nodes come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct NodeClassRef {
    /// Its API group. A version after the group is ignored.
    #[serde(deserialize_with = "without_version")]
    #[schemars(length(min = 1), pattern("^[^/]"))]
    pub group: String,
    /// Such as EC2NodeClass or LocalNodeClass.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The name of an object of that kind in the same cluster.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A pool that brings class settings of its own has a variant of the class to itself. It is never stored.
    #[serde(skip)]
    pub for_pool: Option<String>,
}

impl NodeClassRef {
    pub fn new(group: &str, kind: &str, name: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned(), name: name.to_owned(), for_pool: None }
    }
}

/// Some of Karpenter's own examples give the class's `apiVersion` as its group.
fn without_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let mut group = String::deserialize(deserializer)?;
    group.truncate(group.find('/').unwrap_or(group.len()));
    Ok(group)
}
