use anyhow::Result;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, AddonsStatus, TenantControlPlaneSpec, minor_of};
use slipway_api::names::label;
use slipway_programs::kube_proxy_image;

use super::{Addon, NAMESPACE, account, image};
use crate::Session;
use crate::bootstrap::{JOINING_NODES, config_map, config_map_readers, group};
use crate::description::{Role, commas};
use crate::kubeconfig::yaml;

const NAME: &str = "kube-proxy";
const CONFIG_DIR: &str = "/var/lib/kube-proxy";
const ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct KubeProxy;

impl Addon for KubeProxy {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_wanted(&self, spec: &TenantControlPlaneSpec) -> bool {
        spec.addons.kube_proxy.is_some()
    }

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus {
        &mut all.kube_proxy
    }

    fn define(&self, session: &Session, spec: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
        let image = image(session, &spec.addons.kube_proxy, ["registry.k8s.io", NAME, &session.version]);
        // kubeadm's nodes may be too old for nftables, which a kube-proxy before 1.31 keeps behind a feature gate.
        let is_early = minor_of(&session.version).is_some_and(|minor| minor < 31);
        let uses_iptables = image.is_some() && (session.role == Role::Direct || is_early);
        let config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": if uses_iptables { "iptables" } else { "nftables" },
            "clusterCIDR": commas(session.network.pod_ranges()),
            "clientConnection": {"kubeconfig": format!("{CONFIG_DIR}/kubeconfig.conf")},
            // Zero leaves a setting alone. The table's size is the whole host's, and the timeouts do not exist until
            // the first rule has made the kernel load connection tracking.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
            "oomScoreAdj": 0,
        });
        // It makes Service addresses work, so it cannot use one itself.
        let cluster =
            json!({"server": session.site_server(), "certificate-authority": format!("{ACCOUNT_DIR}/ca.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "default", "cluster": cluster}],
            "users": [{"name": "default", "user": {"tokenFile": format!("{ACCOUNT_DIR}/token")}}],
            "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
            "current-context": "default",
        });

        let mut objects = Vec::from(account(NAME, "kubeadm:node-proxier", "system:node-proxier"));
        objects.extend(config_map_readers(NAMESPACE, NAME, NAME, &json!([group(JOINING_NODES)])));
        objects.push(config_map(
            NAMESPACE,
            NAME,
            json!({"config.conf": yaml(&config)?, "kubeconfig.conf": yaml(&kubeconfig)?}),
        ));
        let mut set = daemon_set(&image.unwrap_or_else(|| kube_proxy_image(&session.version)));
        if uses_iptables {
            share_with_host(&mut set["spec"]["template"]["spec"]);
        }
        if session.has_site() {
            // It reads its kubeconfig once, so another address must start it again.
            set["spec"]["template"]["metadata"]["annotations"] = json!({"slipway.dev/server": session.site_server()});
        }
        objects.push(set);
        Ok(objects)
    }
}

/// The lock of iptables, and the kernel's modules.
fn share_with_host(pod: &mut Value) {
    for (name, path, kind) in
        [("xtables-lock", "/run/xtables.lock", "FileOrCreate"), ("lib-modules", "/lib/modules", "")]
    {
        let mount = json!({"name": name, "mountPath": path, "readOnly": kind.is_empty()});
        pod["containers"][0]["volumeMounts"].as_array_mut().into_iter().for_each(|all| all.push(mount.clone()));
        let volume = json!({"name": name, "hostPath": {"path": path, "type": kind}});
        pod["volumes"].as_array_mut().into_iter().for_each(|all| all.push(volume.clone()));
    }
}

fn daemon_set(image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": NAMESPACE, "name": NAME, "labels": {"k8s-app": NAME}},
        "spec": {
            "selector": {"matchLabels": {"k8s-app": NAME}},
            "template": {
                "metadata": {"labels": {"k8s-app": NAME, label::ADDON: NAME}},
                "spec": {
                    "serviceAccountName": NAME,
                    "priorityClassName": "system-node-critical",
                    "hostNetwork": true,
                    "nodeSelector": {label::OS: "linux"},
                    "tolerations": [{"operator": "Exists"}],
                    "containers": [{
                        "name": NAME,
                        "image": image,
                        "command": [NAME, format!("--config={CONFIG_DIR}/config.conf"), "--hostname-override=$(NODE_NAME)"],
                        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
                        "securityContext": {"privileged": true},
                        "volumeMounts": [{"name": NAME, "mountPath": CONFIG_DIR}],
                    }],
                    "volumes": [{"name": NAME, "configMap": {"name": NAME}}],
                },
            },
        },
    })
}
