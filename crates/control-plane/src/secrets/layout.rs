//! Which Secret holds which file, under the names and keys that Kamaji uses.

use slipway_api::kamaji::{SecretStatus, TenantControlPlaneStatus};

pub struct Layout {
    /// What follows `<control plane>-` in its name.
    pub suffix: &'static str,
    pub files: &'static [&'static str],
    pub status: fn(&mut TenantControlPlaneStatus) -> Option<&mut SecretStatus>,
}

/// These cannot be made again without locking everyone out. Each has its certificate and key first.
pub static ROOTS: [Layout; 3] = [
    Layout {
        suffix: "ca",
        files: &["ca.crt", "ca.key", "ca-bundle.crt", "ca-cross.crt"],
        status: |all| Some(&mut all.certificates.ca),
    },
    Layout {
        suffix: "front-proxy-ca-certificate",
        files: &["front-proxy-ca.crt", "front-proxy-ca.key", "front-proxy-ca-bundle.crt", "front-proxy-ca-cross.crt"],
        status: |all| Some(&mut all.certificates.front_proxy_ca),
    },
    Layout {
        suffix: "sa-certificate",
        files: &["sa.pub", "sa.key", "sa-next.key"],
        status: |all| Some(&mut all.certificates.sa),
    },
];

pub static LEAVES: [Layout; 9] = [
    Layout {
        suffix: "api-server-certificate",
        files: &["apiserver.crt", "apiserver.key"],
        status: |all| Some(&mut all.certificates.api_server),
    },
    Layout {
        suffix: "api-server-kubelet-client-certificate",
        files: &["apiserver-kubelet-client.crt", "apiserver-kubelet-client.key"],
        status: |all| Some(&mut all.certificates.api_server_kubelet_client),
    },
    Layout {
        suffix: "front-proxy-client-certificate",
        files: &["front-proxy-client.crt", "front-proxy-client.key"],
        status: |all| Some(&mut all.certificates.front_proxy_client),
    },
    Layout {
        suffix: "datastore-certificate",
        files: &["datastore-ca.crt", "datastore-client.crt", "datastore-client.key"],
        status: |all| Some(&mut all.storage.certificate),
    },
    Layout {
        suffix: DATASTORE_CONFIG,
        files: &["DB_CONNECTION_STRING", "DB_SCHEMA", "DB_USER", "DB_PASSWORD"],
        status: |all| Some(&mut all.storage.config),
    },
    Layout {
        suffix: ADMIN_KUBECONFIG,
        files: &["admin.conf", "super-admin.conf", "admin.svc", "super-admin.svc"],
        status: |all| Some(&mut all.kubeconfig.admin),
    },
    Layout {
        suffix: "controller-manager-kubeconfig",
        files: &["controller-manager.conf"],
        status: |all| Some(&mut all.kubeconfig.controller_manager),
    },
    Layout {
        suffix: "scheduler-kubeconfig",
        files: &["scheduler.conf"],
        status: |all| Some(&mut all.kubeconfig.scheduler),
    },
    Layout { suffix: "konnectivity-kubeconfig", files: &["konnectivity-server.conf"], status: |_| None },
];

pub const ADMIN_KUBECONFIG: &str = "admin-kubeconfig";
pub const DATASTORE_CONFIG: &str = "datastore-config";

pub fn all() -> impl Iterator<Item = &'static Layout> {
    ROOTS.iter().chain(&LEAVES)
}

/// The keys that hold a file, of which the first is the one that counts.
pub fn keys_of(file: &'static str) -> Vec<&'static str> {
    match file {
        // Cluster API reads the second.
        "ca.crt" => vec![file, "tls.crt"],
        "ca.key" => vec![file, "tls.key"],
        "datastore-ca.crt" => vec!["ca.crt"],
        "datastore-client.crt" => vec!["server.crt"],
        "datastore-client.key" => vec!["server.key"],
        _ => vec![file],
    }
}
