//! What follows when a control plane stores more than it may.
//!
//! First a policy refuses its users' writes, and leaves its workloads running. An administrator of the cluster can get
//! round any policy, so further on the API server's own authorization refuses nearly all that is not a read or a delete.

use serde_json::json;
use slipway_api::TenantControlPlane;
use slipway_api::condition::{self, Finding};
use slipway_api::kamaji::WITHIN_QUOTA;
use slipway_api::quantity::Size;

use crate::pki::SUPERUSER_GROUP;

const EXCEEDED: &str = "Exceeded";
const LOCKED: &str = "Locked";
pub const LOCK_FILE: &str = "storage-lock.json";
const NOWHERE_FILE: &str = "nowhere.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Within,
    Exceeded,
    Locked,
}

impl Standing {
    pub fn recorded(plane: &TenantControlPlane) -> Self {
        match condition::find(plane.conditions(), WITHIN_QUOTA).map(|condition| condition.reason.as_str()) {
            Some(EXCEEDED) => Self::Exceeded,
            Some(LOCKED) => Self::Locked,
            _ => Self::Within,
        }
    }

    /// Each change of the lock restarts the API server, so it stays until the objects are within the quota again.
    pub fn after(self, bytes: u64, Size(quota): Size) -> Self {
        match bytes.saturating_sub(quota) {
            0 => Self::Within,
            excess if excess > quota / 4 => Self::Locked,
            _ => self.max(Self::Exceeded),
        }
    }

    pub fn finding(self, quota: Size) -> Option<Finding> {
        let (reason, refused) = match self {
            Self::Within => return None,
            Self::Exceeded => (EXCEEDED, "its users can only read and delete"),
            Self::Locked => (LOCKED, "its users, controllers and nodes can only read and delete"),
        };
        Some(Finding::no(reason, format!("its objects take more than their quota of {quota}, so {refused}")))
    }
}

/// The API server's files that lock it, for when they are in `dir`.
///
/// Only a webhook can deny, and a real one would fail whenever Slipway does. This one is never called: for a request that
/// it is to deny, its match condition fails, with an error that tells the user why.
pub fn lock_files(dir: &str) -> [(&'static str, String); 2] {
    let stores_nothing = "it.?group.orValue('') in ['authentication.k8s.io', 'authorization.k8s.io'] || \
        it.?subresource.orValue('') in ['token', 'eviction', 'exec', 'attach', 'portforward']";
    let keeps_a_leader = "it.?group.orValue('') == 'coordination.k8s.io' && it.?namespace.orValue('') == 'kube-system' && \
        it.?name.orValue('') in ['kube-controller-manager', 'kube-scheduler']";
    let is_denied = format!(
        "has(request.resourceAttributes) && [request.resourceAttributes].all(it, it.verb == 'impersonate' ? \
         it.?name.orValue('') == '{SUPERUSER_GROUP}' : \
         it.verb in ['create', 'update', 'patch'] && !({stores_nothing} || {keeps_a_leader}))"
    );
    let failure = "{'': true}['the cluster is locked, far over its storage quota; delete objects to unlock it']";
    let webhook = json!({
        "timeout": "1s",
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        "failurePolicy": "Deny",
        "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": format!("{dir}/{NOWHERE_FILE}")},
        "matchConditions": [{"expression": is_denied}, {"expression": failure}],
    });
    let lock = json!({
        "apiVersion": "apiserver.config.k8s.io/v1beta1",
        "kind": "AuthorizationConfiguration",
        "authorizers": [
            {"type": "Webhook", "name": "storage-quota", "webhook": webhook},
            {"type": "Node", "name": "node"},
            {"type": "RBAC", "name": "rbac"},
        ],
    });
    let nowhere = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "nowhere", "cluster": {"server": "https://localhost:0"}}],
        "contexts": [{"name": "nowhere", "context": {"cluster": "nowhere"}}],
        "current-context": "nowhere",
    });
    [(LOCK_FILE, lock.to_string()), (NOWHERE_FILE, nowhere.to_string())]
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    #[test]
    fn the_lock_comes_a_quarter_past_the_quota_and_goes_only_within_it() {
        let mut standing = Within;
        for (bytes, expected) in [
            (100, Within),
            (101, Exceeded),
            (125, Exceeded),
            (126, Locked),
            (101, Locked),
            (100, Within),
            (900, Locked),
        ] {
            standing = standing.after(bytes, Size(100));
            assert_eq!(standing, expected, "{bytes}");
        }
    }
}
