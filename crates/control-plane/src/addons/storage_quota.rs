//! The policy that refuses the users of a control plane that is over its storage quota.

use anyhow::Result;
use serde_json::Value;
use slipway_api::kamaji::{AddonStatus, AddonsStatus, TenantControlPlaneSpec};

use super::{Addon, write_limits};
use crate::Session;

pub struct StorageQuota {
    pub is_exceeded: bool,
}

impl Addon for StorageQuota {
    fn name(&self) -> &'static str {
        "storage-quota"
    }

    fn is_wanted(&self, _: &TenantControlPlaneSpec) -> bool {
        self.is_exceeded
    }

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus {
        &mut all.storage_quota
    }

    fn define(&self, _: &Session, _: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
        // Workloads go on healing, operators stay leaders, and finalizers can be removed.
        let exempt = [
            "request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']",
            "request.userInfo.groups.exists(group, group in ['system:nodes', 'system:serviceaccounts:kube-system'])",
            "request.operation == 'UPDATE' && (request.resource.resource == 'leases' || has(oldObject.metadata.deletionTimestamp))",
        ];
        let message = "the cluster is over its storage quota; delete objects to write again";
        Ok(write_limits::policy("storage-quota.slipway.dev", &["CREATE", "UPDATE"], &exempt, message))
    }
}
