//! What a control plane consists of, however it is hosted: programs, flags and files.

use std::net::SocketAddr;

use slipway_api::kamaji::NetworkProfile;
use slipway_api::names;
use slipway_programs::Release;

use crate::pki::{FRONT_PROXY_CLIENT, Pki};
use crate::site::{Site, egress};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn program(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Tenant,
    /// Stores Slipway's own objects, and never has nodes or pods.
    Management,
}

/// Every path in its flags is relative to the directory that holds `pki`.
pub struct Description {
    pub id: String,
    pub role: Role,
    pub release: &'static Release,
    pub network: NetworkProfile,
    /// Where the API server listens, in its own network.
    pub address: SocketAddr,
    /// Where nodes elsewhere reach it, if they can.
    pub site: Option<Site>,
    pub pki: Pki,
}

/// The names in the API server's certificate.
pub fn serving_hosts(id: &str, network: &NetworkProfile, address: SocketAddr, site: Option<&Site>) -> Vec<String> {
    let usual =
        ["localhost", "127.0.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(str::to_owned);
    let own = [
        format!("kubernetes.default.svc.{}", network.cluster_domain),
        names::server_name(id),
        network.api_service_address().to_string(),
        address.ip().to_string(),
    ];
    let mut hosts = [&usual[..], &own, &network.cert_sans].concat();
    hosts.extend(site.map(|site| site.address.ip().to_string()));
    hosts.sort();
    hosts.dedup();
    hosts
}

impl Description {
    /// Names and contents.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.pki.0.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        keys.chain(self.has_egress().then_some((egress::FILE, egress::CONFIGURATION)))
    }

    /// In the host's network it reaches kubelets by itself.
    fn has_egress(&self) -> bool {
        self.site.as_ref().is_some_and(|site| site.network.is_some())
    }

    pub fn flags(&self, component: Component, datastore_url: &str) -> Vec<String> {
        let flags = match component {
            Component::ApiServer => self.api_server(datastore_url),
            Component::ControllerManager => {
                [client_flags("controller-manager.conf"), self.controller_manager()].concat()
            }
            Component::Scheduler => client_flags("scheduler.conf"),
        };
        flags.into_iter().map(|(name, value)| format!("--{name}={value}")).collect()
    }

    fn api_server(&self, datastore_url: &str) -> Flags {
        let address = self.address.ip().to_string();
        // An Endpoints object cannot hold a loopback address, and the API server would not write the site's port.
        let keeps_endpoints = !self.address.ip().is_loopback() && self.site.is_none();
        let mut all = flags(&[
            ("bind-address", &address),
            ("advertise-address", &address),
            ("secure-port", &self.address.port().to_string()),
            ("endpoint-reconciler-type", if keeps_endpoints { "lease" } else { "none" }),
            ("service-cluster-ip-range", &self.network.service_range().to_string()),
            ("etcd-servers", datastore_url),
            ("etcd-prefix", &format!("/{}", self.id)),
            ("etcd-cafile", "datastore-ca.crt"),
            ("etcd-certfile", "datastore-client.crt"),
            ("etcd-keyfile", "datastore-client.key"),
            // The store is shared, and compacts itself.
            ("etcd-compaction-interval", "0"),
            ("client-ca-file", "ca.crt"),
            ("tls-cert-file", "apiserver.crt"),
            ("tls-private-key-file", "apiserver.key"),
            ("service-account-key-file", "sa.pub"),
            ("service-account-signing-key-file", "sa.key"),
            ("service-account-issuer", &format!("https://kubernetes.default.svc.{}", self.network.cluster_domain)),
            ("authorization-mode", "Node,RBAC"),
            ("enable-admission-plugins", "NodeRestriction"),
            ("enable-bootstrap-token-auth", "true"),
            ("allow-privileged", "true"),
            ("profiling", "false"),
            // On the pinned etcd this estimate, new in 1.34, never succeeds and logs a line each time.
            ("feature-gates", if self.release.minor() == "1.33" { "" } else { "SizeBasedListCostEstimate=false" }),
            ("kubelet-certificate-authority", "ca.crt"),
            ("kubelet-client-certificate", "apiserver-kubelet-client.crt"),
            ("kubelet-client-key", "apiserver-kubelet-client.key"),
            ("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname"),
            // No kube-proxy runs beside it, so it must call webhooks and aggregated APIs at their pods.
            ("enable-aggregator-routing", "true"),
            ("requestheader-client-ca-file", "front-proxy-ca.crt"),
            ("requestheader-allowed-names", FRONT_PROXY_CLIENT),
            ("requestheader-username-headers", "X-Remote-User"),
            ("requestheader-group-headers", "X-Remote-Group"),
            ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
            ("proxy-client-cert-file", "front-proxy-client.crt"),
            ("proxy-client-key-file", "front-proxy-client.key"),
            // Otherwise open watches hold up a stop for a minute.
            ("shutdown-watch-termination-grace-period", "1s"),
        ]);
        all.extend(self.has_egress().then(|| ("egress-selector-config-file", egress::FILE.to_owned())));
        all
    }

    fn controller_manager(&self) -> Flags {
        let common = flags(&[
            ("use-service-account-credentials", "true"),
            ("service-account-private-key-file", "sa.key"),
            ("root-ca-file", "ca.crt"),
            // On the pinned etcd every streaming list fails, and is then repeated as a plain one.
            ("feature-gates", "WatchListClient=false"),
        ]);
        let by_role = match self.role {
            Role::Management => flags(&[("controllers", "namespace,garbagecollector,clusterrole-aggregation")]),
            Role::Tenant => flags(&[
                ("controllers", "*,bootstrapsigner,tokencleaner"),
                ("cluster-name", &self.id),
                ("cluster-signing-cert-file", "ca.crt"),
                ("cluster-signing-key-file", "ca.key"),
                ("allocate-node-cidrs", "true"),
                ("cluster-cidr", &self.network.pod_range().to_string()),
                ("service-cluster-ip-range", &self.network.service_range().to_string()),
                // It would run any program that it found there.
                ("flex-volume-plugin-dir", EMPTY_DIR),
            ]),
        };
        [common, by_role].concat()
    }
}

/// A directory that hosting must provide beside the files.
pub const EMPTY_DIR: &str = "empty";

type Flags = Vec<(&'static str, String)>;

fn flags(list: &[(&'static str, &str)]) -> Flags {
    list.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

fn client_flags(kubeconfig: &str) -> Flags {
    flags(&[
        ("kubeconfig", kubeconfig),
        ("secure-port", "0"),
        // There is only ever one, and after a crash it would wait for its own lease to expire.
        ("leader-elect", "false"),
        // At the default rate a start takes five seconds longer.
        ("kube-api-qps", "200"),
        ("kube-api-burst", "300"),
    ])
}
