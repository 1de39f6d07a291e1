//! Enforces `spec.writePermissions` by a policy, which unlike a webhook does not depend on Slipway's answering.

use anyhow::Result;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, AddonsStatus, TenantControlPlaneSpec};
use slipway_api::names::MANAGER;

use super::Addon;
use crate::Session;

pub struct WriteLimits;

impl Addon for WriteLimits {
    fn name(&self) -> &'static str {
        "write-limits"
    }

    fn is_wanted(&self, spec: &TenantControlPlaneSpec) -> bool {
        !spec.blocked_operations().is_empty()
    }

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus {
        &mut all.write_limits
    }

    fn define(&self, _: &Session, spec: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
        let message = "the control plane's writePermissions block this";
        Ok(policy("write-permissions.slipway.dev", &spec.blocked_operations(), &[], message))
    }
}

/// Refuses those operations, except to Slipway, to what keeps nodes going, and where one of `exempt` holds.
pub(super) fn policy(name: &str, operations: &[&str], exempt: &[&str], message: &str) -> Vec<Value> {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": operations});
    // Nodes must be able to join and to renew their certificates.
    let usual = format!(
        "request.userInfo.username == '{MANAGER}' || request.?namespace.orValue('') in ['kube-system', 'kube-node-lease'] \
         || request.resource.resource in ['nodes', 'csinodes', 'certificatesigningrequests']"
    );
    let is_exempt = [&[&*usual], exempt].concat().join(" || ");
    let refusal = json!({"expression": is_exempt, "message": message, "reason": "Forbidden"});
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    vec![
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}),
        ),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ]
}
