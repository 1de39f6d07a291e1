//! Enforces `spec.writePermissions` by a policy, which unlike a webhook does not depend on Slipway's answering.

use anyhow::Result;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, AddonsStatus, TenantControlPlaneSpec};
use slipway_api::names::MANAGER;

use super::Addon;
use crate::Session;

const NAME: &str = "write-permissions.slipway.dev";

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
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": spec.blocked_operations()});
        // Nodes must be able to join and to renew their certificates.
        let is_exempt = format!(
            "request.userInfo.username == '{MANAGER}' || request.?namespace.orValue('') in ['kube-system', 'kube-node-lease'] \
             || request.resource.resource in ['nodes', 'csinodes', 'certificatesigningrequests']"
        );
        let refusal = json!({"expression": is_exempt, "message": "the control plane's writePermissions block this", "reason": "Forbidden"});
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": NAME}, "spec": spec});
        Ok(vec![
            object(
                "ValidatingAdmissionPolicy",
                json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}),
            ),
            object("ValidatingAdmissionPolicyBinding", json!({"policyName": NAME, "validationActions": ["Deny"]})),
        ])
    }
}
