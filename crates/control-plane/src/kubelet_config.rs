//! The configuration that `kubeadm join` gives to kubelets. It has only fields that every version knows, and leaves the
//! defaults to each kubelet.

use anyhow::{Context, Result};
use json_patch::PatchOperation;
use serde_json::{Value, json};
use slipway_api::kamaji::{CgroupDriver, JsonPatch, TenantControlPlaneSpec};

pub fn render(spec: &TenantControlPlaneSpec, has_approver: bool) -> Result<Value> {
    let (network, kubelet) = (&spec.network_profile, &spec.kubernetes.kubelet);
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
        "cgroupDriver": kubelet.cgroupfs.unwrap_or(CgroupDriver::Systemd),
        "clusterDNS": network.dns_service_addresses(),
        "clusterDomain": network.cluster_domain,
        "rotateCertificates": true,
        "serverTLSBootstrap": has_approver,
        "staticPodPath": "/etc/kubernetes/manifests",
    });
    for (index, patch) in kubelet.configuration_json_patches.iter().enumerate() {
        apply(&mut config, patch)
            .with_context(|| format!("spec.kubernetes.kubelet.configurationJSONPatches[{index}]"))?;
    }
    Ok(config)
}

/// Patches were written against a document that has every default, so a path that ours lacks is no fault.
fn apply(config: &mut Value, patch: &JsonPatch) -> Result<()> {
    let op = match (patch.op.as_str(), config.pointer(&patch.path)) {
        ("remove", None) => return Ok(()),
        ("replace", None) => "add",
        (op, _) => op,
    };
    let step = |step: Value| serde_json::from_value::<PatchOperation>(step).map(|step| [step]);
    for (end, _) in patch.path.match_indices('/').skip(1).filter(|_| op == "add") {
        if config.pointer(&patch.path[..end]).is_none() {
            let empty = if ["/-", "/0"].contains(&&patch.path[end..]) { json!([]) } else { json!({}) };
            json_patch::patch(config, &step(json!({"op": "add", "path": patch.path[..end], "value": empty}))?)?;
        }
    }
    let own = step(json!({"op": op, "path": patch.path, "from": patch.from, "value": patch.value}))?;
    json_patch::patch(config, &own).map_err(|error| anyhow::anyhow!("{}: {}", patch.path, error.kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(patches: Value) -> Result<Value> {
        let mut spec = TenantControlPlaneSpec::default();
        spec.kubernetes.kubelet.configuration_json_patches = serde_json::from_value(patches).unwrap();
        render(&spec, false)
    }

    #[test]
    fn patches_against_the_defaults_work_without_them() {
        let config = patched(json!([
            {"op": "remove", "path": "/crashLoopBackOff"},
            {"op": "remove", "path": "/staticPodPath"},
            {"op": "replace", "path": "/cgroupDriver", "value": "cgroupfs"},
            {"op": "replace", "path": "/logging/options/json/infoBufferSize", "value": "1"},
            {"op": "add", "path": "/allowedUnsafeSysctls/-", "value": "net.*"},
            {"op": "add", "path": "/clusterDNS/0", "value": "169.254.20.10"},
        ]))
        .unwrap();
        assert_eq!((config.get("staticPodPath"), &config["cgroupDriver"]), (None, &json!("cgroupfs")));
        assert_eq!(config["logging"], json!({"options": {"json": {"infoBufferSize": "1"}}}));
        assert_eq!(config["allowedUnsafeSysctls"], json!(["net.*"]));
        assert_eq!(config["clusterDNS"], json!(["169.254.20.10", "10.96.0.10"]));
    }

    #[test]
    fn a_bad_patch_is_named() {
        for (op, path) in [("add", "maxPods"), ("add", "/kind/a"), ("move", "/a"), ("test", "/kind")] {
            let error =
                patched(json!([{"op": "remove", "path": "/a"}, {"op": op, "path": path, "value": 1}])).unwrap_err();
            assert!(error.to_string().ends_with("configurationJSONPatches[1]"), "{op} {path}");
        }
    }
}
