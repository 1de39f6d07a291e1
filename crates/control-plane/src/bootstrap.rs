//! What `kubeadm init` leaves in a cluster, so that `kubeadm join` and the API server's calls to kubelets work.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use serde_json::{Value, json};
use slipway_api::kamaji::{TenantControlPlaneSpec, minor_of};
use slipway_operator::Keeper;

use crate::description::{Role, commas};
use crate::hosting::Address;
use crate::kubeconfig::{encode, yaml};
use crate::pki::{ADMIN_GROUP, KUBELET_CLIENT};
use crate::{Session, kubelet_config};

pub const JOINING_NODES: &str = "system:bootstrappers:kubeadm:default-node-token";
const NODES: &str = "system:nodes";
const RBAC: &str = "rbac.authorization.k8s.io";
const CSR_ROLES: &str = "system:certificates.k8s.io:certificatesigningrequests";

pub async fn keep(session: &Session, spec: &TenantControlPlaneSpec, keeper: &mut Keeper) -> Result<()> {
    keeper.keep("bootstrap", objects(session, spec)?).await?;
    let Some(advertised) = &session.place.advertised else { return Ok(()) };
    let addresses = resolve(advertised, session.network.api_service_address().is_ipv4()).await?;
    keeper.keep("bootstrap", api_endpoints(&addresses, advertised.port).into()).await.map(drop)
}

/// Those of the Service's family, if it has any.
async fn resolve(server: &Address, is_ipv4: bool) -> Result<BTreeSet<IpAddr>> {
    let found = tokio::net::lookup_host((server.host.as_str(), server.port)).await;
    let found = found.with_context(|| format!("cannot resolve {}, for Service kubernetes", server.host))?;
    let (same, other): (BTreeSet<_>, _) =
        found.map(|address| address.ip()).partition(|address| address.is_ipv4() == is_ipv4);
    Ok(if same.is_empty() { other } else { same })
}

/// Pods are refused until their ServiceAccount exists, and the controller manager takes a second to make it.
pub async fn admit_pods(session: &Session) -> Result<()> {
    let metadata = ObjectMeta { name: Some("default".to_owned()), ..ObjectMeta::default() };
    let accounts = Api::<ServiceAccount>::namespaced(session.tenant.client.clone(), "default");
    match accounts.create(&PostParams::default(), &ServiceAccount { metadata, ..ServiceAccount::default() }).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

fn objects(session: &Session, spec: &TenantControlPlaneSpec) -> Result<Vec<Value>> {
    let network = &session.network;
    let cluster =
        json!({"server": session.site_server(), "certificate-authority-data": encode(session.authority_pem())});
    let cluster_info = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]});
    let kubeadm = json!({
        "apiVersion": if minor_of(&session.version) < Some(31) { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" },
        "clusterName": session.place.cluster_name,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": session.version,
        "controlPlaneEndpoint": session.place.for_nodes.to_string(),
        "networking": {
            "dnsDomain": network.cluster_domain,
            "podSubnet": commas(network.pod_ranges()),
            "serviceSubnet": commas(network.service_ranges()),
        },
    });
    let kubelet = kubelet_config::render(spec, session.role == Role::OfCluster)?;

    let mut objects = vec![
        cluster_role("kubeadm:get-nodes", json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])),
        cluster_binding("kubeadm:get-nodes", "kubeadm:get-nodes", group(JOINING_NODES)),
        cluster_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", group(JOINING_NODES)),
        cluster_binding("kubeadm:node-autoapprove-bootstrap", &format!("{CSR_ROLES}:nodeclient"), group(JOINING_NODES)),
        cluster_binding(
            "kubeadm:node-autoapprove-certificate-rotation",
            &format!("{CSR_ROLES}:selfnodeclient"),
            group(NODES),
        ),
        cluster_binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user(KUBELET_CLIENT)),
        cluster_binding(ADMIN_GROUP, "cluster-admin", group(ADMIN_GROUP)),
    ];
    let (nodes, anyone) = (json!([group(JOINING_NODES), group(NODES)]), json!([user("system:anonymous")]));
    for (namespace, name, key, content, role, readers) in [
        ("kube-public", "cluster-info", "kubeconfig", cluster_info, "kubeadm:bootstrap-signer-clusterinfo", &anyone),
        ("kube-system", "kubeadm-config", "ClusterConfiguration", kubeadm, "kubeadm:nodes-kubeadm-config", &nodes),
        ("kube-system", "kubelet-config", "kubelet", kubelet, "kubeadm:kubelet-config", &nodes),
    ] {
        objects.push(config_map(namespace, name, json!({key: yaml(&content)?})));
        objects.extend(config_map_readers(namespace, name, role, readers));
    }
    Ok(objects)
}

/// What stands behind Service `kubernetes`. Where nothing is advertised, the API server writes these itself.
fn api_endpoints(addresses: &BTreeSet<IpAddr>, port: u16) -> [Value; 2] {
    let metadata = |labels: Value| json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    let ports = json!([{"name": "https", "port": port, "protocol": "TCP"}]);
    [
        json!({
            "apiVersion": "v1",
            "kind": "Endpoints",
            "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
            "subsets": [{"addresses": Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip}))), "ports": ports}],
        }),
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
            "addressType": if addresses.iter().all(IpAddr::is_ipv4) { "IPv4" } else { "IPv6" },
            "endpoints": Vec::from_iter(addresses.iter().map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}}))),
            "ports": ports,
        }),
    ]
}

pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

/// A Role and its binding, both called `role`.
pub fn config_map_readers(namespace: &str, name: &str, role: &str, readers: &Value) -> [Value; 2] {
    let (version, metadata) = (format!("{RBAC}/v1"), json!({"namespace": namespace, "name": role}));
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"]});
    let role_ref = json!({"apiGroup": RBAC, "kind": "Role", "name": role});
    [
        json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({"apiVersion": version, "kind": "RoleBinding", "metadata": metadata, "roleRef": role_ref, "subjects": readers}),
    ]
}

pub fn cluster_role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub fn cluster_binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

pub fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "Group", "name": name})
}

pub fn user(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "User", "name": name})
}
