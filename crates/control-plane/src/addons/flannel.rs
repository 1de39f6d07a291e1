//! Only flannel's daemon, which routes each Node's pod range over VXLAN. Nodes keep the CNI configuration that they
//! were launched with, so a cluster can take on the overlay without restarting a pod.

use anyhow::Result;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, AddonsStatus, TenantControlPlaneSpec};
use slipway_api::names::{HOST_ZONE, label};
use slipway_host::site::VXLAN_PORT;
use slipway_programs::FLANNEL_IMAGE;

use super::{Addon, NAMESPACE, account};
use crate::Session;
use crate::bootstrap::cluster_role;
use crate::site::Site;

const NAME: &str = "flannel";
/// Upstream's manifest has the plain name, and a tenant who switches to that must keep it.
const ROLE: &str = "slipway:flannel";
const CONFIG_DIR: &str = "/etc/kube-flannel";

pub struct Flannel;

impl Addon for Flannel {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_wanted(&self, spec: &TenantControlPlaneSpec) -> bool {
        spec.addons.flannel.is_some()
    }

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus {
        &mut all.flannel
    }

    fn define(&self, session: &Session, _: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
        let rules = json!([
            {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
        ]);
        let mut objects = Vec::from(account(NAME, ROLE, ROLE));
        objects.extend([cluster_role(ROLE, rules), daemon_set(session)]);
        Ok(objects)
    }
}

/// No two clusters of a site have the same port, so they can share the host's VXLAN socket.
fn vni(session: &Session) -> u16 {
    session.place.for_nodes.port
}

fn daemon_set(session: &Session) -> Value {
    // In nftables mode it does not ask for br_netfilter.
    let backend = json!({"Type": "vxlan", "VNI": vni(session), "Port": VXLAN_PORT});
    let config = json!({"Network": session.network.pod_range(), "EnableNFTables": true, "Backend": backend});
    // In the pod, and not in a ConfigMap, so that a change starts it again.
    let annotations = json!({"slipway.dev/net-conf": config.to_string()});
    let file =
        json!({"path": "net-conf.json", "fieldRef": {"fieldPath": "metadata.annotations['slipway.dev/net-conf']"}});
    // A Node has these labels once it is initialised.
    let elsewhere = [label::REGION, label::ZONE].map(|key| {
        json!({"matchExpressions": [
            {"key": key, "operator": "Exists"},
            {"key": key, "operator": "NotIn", "values": [HOST_ZONE]},
            {"key": label::SIMULATED, "operator": "DoesNotExist"},
        ]})
    });
    let (server, probe) = (&session.place.for_nodes, json!({"command": ["sh", "-ec", routes_to_site(session)]}));
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": NAMESPACE, "name": NAME, "labels": {"k8s-app": NAME}},
        "spec": {
            "selector": {"matchLabels": {"k8s-app": NAME}},
            "template": {
                "metadata": {"labels": {"k8s-app": NAME, label::ADDON: NAME}, "annotations": annotations},
                "spec": {
                    "serviceAccountName": NAME,
                    "priorityClassName": "system-node-critical",
                    "hostNetwork": true,
                    "nodeSelector": {label::OS: "linux"},
                    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": elsewhere}}},
                    "tolerations": [{"operator": "Exists"}],
                    "containers": [{
                        "name": NAME,
                        "image": FLANNEL_IMAGE,
                        "command": ["/opt/bin/flanneld", "--kube-subnet-mgr", "--iptables-forward-rules=false"],
                        "env": [
                            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                            // It must work without kube-proxy.
                            {"name": "KUBERNETES_SERVICE_HOST", "value": server.host},
                            {"name": "KUBERNETES_SERVICE_PORT", "value": server.port.to_string()},
                        ],
                        "startupProbe": {"exec": probe, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 600},
                        "readinessProbe": {"exec": probe, "periodSeconds": 20, "timeoutSeconds": 10},
                        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
                        "volumeMounts": [{"name": "config", "mountPath": CONFIG_DIR, "readOnly": true}],
                    }],
                    "volumes": [{"name": "config", "downwardAPI": {"items": [file]}}],
                },
            },
        },
    })
}

/// A script that succeeds once flannel has made its link. flannel knows only Nodes that run it, so the script also
/// sends the rest of the pod range, and the local nodes' subnet, to the cluster's router. As a probe, it repairs that.
fn routes_to_site(session: &Session) -> String {
    let link = format!("{NAME}.{}", vni(session));
    let Some(Site { address, network: Some(network) }) = &session.place.site else {
        return format!("ip link show {link}");
    };
    let (router, hardware) = (network.router(), network.overlay_hardware_address());
    let route = |range| format!("ip route replace {range} via {router} dev {link} onlink");
    let steps = [
        format!("bridge fdb replace {hardware} dev {link} dst {} self permanent", address.ip()),
        format!("ip neighbour replace {router} lladdr {hardware} dev {link} nud permanent"),
        route(network.subnet),
        // The metric keeps it apart from flannel's route to a Node that has the whole range.
        route(session.network.pod_range()) + " metric 1",
    ];
    steps.join("\n")
}
