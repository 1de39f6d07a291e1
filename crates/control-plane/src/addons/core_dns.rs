use anyhow::{Context, Result};
use async_trait::async_trait;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use slipway_api::kamaji::{AddonStatus, AddonsStatus, TenantControlPlaneSpec};
use slipway_api::names::label;
use slipway_operator::Keeper;
use slipway_programs::COREDNS_IMAGE;

use super::{Addon, NAMESPACE, account, corefile, image};
use crate::Session;
use crate::bootstrap::{cluster_role, config_map};

const NAME: &str = "coredns";
const PUBLISHED: [&str; 3] = ["registry.k8s.io/coredns", NAME, "v1.12.1"];
const ROLE: &str = "system:coredns";
const COREFILE: &str = "Corefile";
/// Where a Corefile goes that cannot be taken apart, so that the tenant's text is not lost.
const REJECTED: &str = "Corefile.rejected";

pub struct CoreDns;

#[async_trait]
impl Addon for CoreDns {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_wanted(&self, spec: &TenantControlPlaneSpec) -> bool {
        spec.addons.core_dns.is_some()
    }

    fn status<'a>(&self, all: &'a mut AddonsStatus) -> &'a mut AddonStatus {
        &mut all.core_dns
    }

    /// The ConfigMap comes last.
    fn define(&self, session: &Session, spec: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
        let rules = json!([
            {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
            {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
        ]);
        let mut objects = Vec::from(account(NAME, ROLE, ROLE));
        let image = image(session, &spec.addons.core_dns, PUBLISHED);
        objects.extend([
            cluster_role(ROLE, rules),
            service(session),
            deployment(image.as_deref().unwrap_or(COREDNS_IMAGE)),
        ]);
        objects.push(config_map(
            NAMESPACE,
            NAME,
            json!({COREFILE: corefile::root_zone(&session.network.cluster_domain)}),
        ));
        Ok(objects)
    }

    async fn create_or_update(&self, mut objects: Vec<Value>, keeper: &mut Keeper) -> Result<bool> {
        let config = objects.last_mut().context("CoreDNS has no ConfigMap")?;
        if let Some(live) = keeper.fetch(config).await? {
            let (ours, theirs) =
                (config["data"][COREFILE].as_str().unwrap_or_default().to_owned(), text(&live, COREFILE));
            let merged = corefile::merge(&ours, theirs);
            let rejected = if merged.is_some() { text(&live, REJECTED) } else { theirs };
            if !rejected.is_empty() {
                config["data"][REJECTED] = json!(rejected);
            }
            config["data"][COREFILE] = json!(merged.unwrap_or(ours));
            // An edit that is made meanwhile must not be overwritten unseen.
            config["metadata"]["resourceVersion"] = json!(live.resource_version());
        }
        keeper.keep(NAME, objects).await
    }

    /// A ConfigMap with anything of the tenant's in it stays.
    async fn clean_up(&self, mut objects: Vec<Value>, keeper: &mut Keeper) -> Result<bool> {
        let config = objects.last().context("CoreDNS has no ConfigMap")?;
        if keeper.fetch(config).await?.is_some_and(|live| live.data["data"] != config["data"]) {
            objects.pop();
        }
        keeper.remove(NAME, objects).await
    }
}

fn text<'a>(config: &'a DynamicObject, key: &str) -> &'a str {
    config.data["data"][key].as_str().unwrap_or_default()
}

fn service(session: &Session) -> Value {
    // In the order of the ranges. Any further addresses are for kubelets alone.
    let (ranges, given) = (session.network.service_ranges(), session.network.dns_service_addresses());
    let addresses =
        Vec::from_iter(ranges.iter().filter_map(|range| given.iter().find(|address| range.contains(*address))));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": NAMESPACE, "name": "kube-dns", "labels": {"k8s-app": "kube-dns"}},
        "spec": {
            "clusterIP": addresses.first(),
            "clusterIPs": addresses,
            "ipFamilyPolicy": if addresses.len() > 1 { "PreferDualStack" } else { "SingleStack" },
            "selector": {"k8s-app": "kube-dns"},
            "ports": [
                {"name": "dns", "port": 53, "targetPort": 53, "protocol": "UDP"},
                {"name": "dns-tcp", "port": 53, "targetPort": 53, "protocol": "TCP"},
                {"name": "metrics", "port": 9153, "targetPort": 9153, "protocol": "TCP"},
            ],
        },
    })
}

fn deployment(image: &str) -> Value {
    let selector = json!({"matchLabels": {"k8s-app": "kube-dns"}});
    let apart = json!({"weight": 100, "podAffinityTerm": {"labelSelector": selector, "topologyKey": label::HOSTNAME}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": NAMESPACE, "name": NAME, "labels": {"k8s-app": "kube-dns"}},
        "spec": {
            "replicas": 2,
            "selector": selector,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            "template": {
                "metadata": {"labels": {"k8s-app": "kube-dns", label::ADDON: NAME}},
                "spec": {
                    "serviceAccountName": NAME,
                    "priorityClassName": "system-cluster-critical",
                    "dnsPolicy": "Default",
                    "nodeSelector": {label::OS: "linux"},
                    "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
                    "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
                    "containers": [{
                        "name": NAME,
                        "image": image,
                        // The published image has an entry point, and no PATH that leads to it.
                        "command": if image == COREDNS_IMAGE { vec![NAME] } else { Vec::new() },
                        "args": ["-conf", "/etc/coredns/Corefile"],
                        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "170Mi"}},
                        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60, "timeoutSeconds": 5},
                        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "failureThreshold": 10},
                        "securityContext": {
                            "allowPrivilegeEscalation": false,
                            "readOnlyRootFilesystem": true,
                            "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
                        },
                        "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
                    }],
                    "volumes": [{"name": "config-volume", "configMap": {"name": NAME}}],
                },
            },
        },
    })
}
