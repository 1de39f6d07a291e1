//! What a control plane consists of, however it is hosted: programs, flags and files.

use std::collections::BTreeSet;
use std::sync::Arc;

use slipway_api::kamaji::{ByContainer, Driver, TenantControlPlaneSpec};
use slipway_api::names;

use crate::datastore::Settings;
use crate::hosting::Place;
use crate::pki::{FRONT_PROXY_CLIENT, Pki};
use crate::quota::Standing;

/// The API server's flags that `extraArgs` cannot replace, by how they start.
const FIXED: &str = "advertise-address client-ca-file enable-admission-plugins etcd-ca etcd-cert etcd-compaction etcd-key \
    etcd-prefix etcd-servers kubelet-client- kubelet-preferred-address-types proxy-client- requestheader-allowed-names \
    requestheader-client-ca-file secure-port service-account-key-file service-account-signing-key-file \
    service-cluster-ip-range tls-cert-file tls-private-key-file";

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

    /// Its share of a setting that each container has.
    pub fn share<T>(self, all: &Option<ByContainer<T>>) -> Option<&T> {
        let all = all.as_ref()?;
        match self {
            Self::ApiServer => all.api_server.as_ref(),
            Self::ControllerManager => all.controller_manager.as_ref(),
            Self::Scheduler => all.scheduler.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Its nodes are Machines, so Slipway can vouch for their kubelets.
    OfCluster,
    /// Applied by an administrator, whose nodes expect what Kamaji gives them.
    Direct,
    /// Stores Slipway's own objects, and never has nodes or pods.
    Management,
}

/// Every path in its flags is relative to the directory that holds `pki`.
pub struct Description {
    pub id: String,
    pub role: Role,
    pub version: String,
    /// As far as the hosting honours it.
    pub spec: TenantControlPlaneSpec,
    /// Its replicas do not run, whatever the spec says.
    pub is_stopped: bool,
    pub standing: Standing,
    pub place: Place,
    pub storage: Storage,
    pub pki: Pki,
}

pub struct Storage {
    pub main: Arc<Settings>,
    pub prefix: String,
    /// Each with the resource that it holds.
    pub overrides: Vec<(String, Arc<Settings>)>,
}

/// The names in the API server's certificate.
pub fn serving_hosts(spec: &TenantControlPlaneSpec, place: &Place, server_name: Option<&str>) -> Vec<String> {
    let network = &spec.network_profile;
    let usual = ["localhost", "127.0.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc"];
    let own = [format!("kubernetes.default.svc.{}", network.cluster_domain), network.api_service_address().to_string()];
    let given = own.iter().chain(&network.cert_sans).chain(&place.hosts).map(String::as_str);
    BTreeSet::from_iter(given.chain(usual).chain(server_name)).into_iter().map(str::to_owned).collect()
}

/// Takes out of the API server's `extraArgs` those that would cut it off from its keys or its data, and names them.
pub fn overrule(spec: &mut TenantControlPlaneSpec) -> Vec<String> {
    let (mut overruled, mut is_dropped) = (Vec::new(), false);
    let given = spec.control_plane.deployment.extra_args.iter_mut().flat_map(|all| &mut all.api_server);
    for arguments in given {
        arguments.retain(|argument| {
            // Any other argument is the value of the flag before it.
            if let Some(name) = flag_name(argument) {
                is_dropped = FIXED.split(' ').any(|start| name.starts_with(start));
                overruled
                    .extend(is_dropped.then(|| format!("--{name} in controlPlane.deployment.extraArgs.apiServer")));
            }
            !is_dropped
        });
    }
    overruled
}

fn flag_name(argument: &str) -> Option<&str> {
    argument.strip_prefix("--")?.split('=').next()
}

/// The user's come last, and replace ours of the same name.
pub fn arguments(ours: Flags, theirs: &[String]) -> Vec<String> {
    let given = BTreeSet::from_iter(theirs.iter().filter_map(|argument| flag_name(argument)));
    let is_replaced =
        |name: &str| given.contains(name) || (name == "authorization-mode" && given.contains("authorization-config"));
    let kept = ours.into_iter().filter(|(name, _)| !is_replaced(name));
    kept.map(|(name, value)| format!("--{name}={value}")).chain(theirs.iter().cloned()).collect()
}

impl Description {
    /// `of_hosting` says where the component listens, and how the API server reaches its DataStore.
    pub fn arguments(&self, component: Component, of_hosting: Flags) -> Vec<String> {
        let own = match component {
            Component::ApiServer => [self.api_server(), self.issuer_flags(), self.storage_flags()].concat(),
            Component::ControllerManager => [client_flags(component), self.controller_manager()].concat(),
            Component::Scheduler => client_flags(component),
        };
        let theirs = component.share(&self.spec.control_plane.deployment.extra_args);
        arguments([own, of_hosting].concat(), theirs.map_or(&[], Vec::as_slice))
    }

    pub fn replicas(&self) -> u16 {
        if self.is_stopped { 0 } else { self.spec.control_plane.deployment.replicas }
    }

    /// Whether its API server is to have the lock of its storage quota. An administrator's own authorization stays.
    pub fn is_locked(&self) -> bool {
        let mut theirs =
            Component::ApiServer.share(&self.spec.control_plane.deployment.extra_args).into_iter().flatten();
        self.standing == Standing::Locked && !theirs.any(|argument| argument.starts_with("--authorization-"))
    }

    /// The name and the content of a file, which the hosting gives to the API server as `--oidc-ca-file`.
    pub fn issuer_authority(&self) -> Option<(&'static str, &str)> {
        Some(("oidc-ca.crt", self.spec.kubernetes.oidc.as_ref()?.certificate_authority.as_ref()?))
    }

    fn issuer_flags(&self) -> Flags {
        let Some(oidc) = &self.spec.kubernetes.oidc else { return Vec::new() };
        let mut all = flags(&[
            ("oidc-issuer-url", &oidc.issuer_url),
            ("oidc-client-id", &oidc.client_id),
            ("oidc-username-claim", oidc.username_claim.as_deref().unwrap_or("sub")),
            ("oidc-username-prefix", &oidc.prefix),
            ("oidc-groups-prefix", &oidc.prefix),
            ("oidc-signing-algs", "RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512"),
        ]);
        all.extend(oidc.groups_claim.clone().map(|claim| ("oidc-groups-claim", claim)));
        all.extend(oidc.required_claims.iter().map(|(name, value)| ("oidc-required-claim", format!("{name}={value}"))));
        all
    }

    fn api_server(&self) -> Flags {
        let (network, kubernetes) = (&self.spec.network_profile, &self.spec.kubernetes);
        let mut plugins = BTreeSet::from_iter(kubernetes.admission_controllers.iter().map(String::as_str));
        plugins.extend((self.role != Role::Direct).then_some("NodeRestriction"));
        let address_types = kubernetes.kubelet.preferred_address_types.iter().map(|kind| format!("{kind:?}"));
        // An Endpoints object cannot hold a loopback address, and the API server would write only its own port.
        let keeps_endpoints = !self.place.listen.ip().is_loopback() && self.place.advertised.is_none();
        let mut all = flags(&[
            ("secure-port", &self.place.listen.port().to_string()),
            ("endpoint-reconciler-type", if keeps_endpoints { "lease" } else { "none" }),
            ("service-cluster-ip-range", &commas(network.service_ranges())),
            ("client-ca-file", "ca-bundle.crt"),
            ("tls-cert-file", "apiserver.crt"),
            ("tls-private-key-file", "apiserver.key"),
            ("service-account-key-file", "sa.pub"),
            ("service-account-signing-key-file", "sa.key"),
            // As in Kamaji, it does not follow the cluster's domain.
            ("service-account-issuer", &format!("https://kubernetes.default.svc.{}", names::CLUSTER_DOMAIN)),
            ("enable-admission-plugins", &commas(plugins)),
            ("enable-bootstrap-token-auth", "true"),
            ("allow-privileged", "true"),
            ("profiling", "false"),
            ("kubelet-client-certificate", "apiserver-kubelet-client.crt"),
            ("kubelet-client-key", "apiserver-kubelet-client.key"),
            ("kubelet-preferred-address-types", &commas(address_types)),
            // No kube-proxy runs beside it, so it must call webhooks and aggregated APIs at their pods.
            ("enable-aggregator-routing", "true"),
            ("requestheader-client-ca-file", "front-proxy-ca-bundle.crt"),
            ("requestheader-allowed-names", FRONT_PROXY_CLIENT),
            ("requestheader-username-headers", "X-Remote-User"),
            ("requestheader-group-headers", "X-Remote-Group"),
            ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
            ("proxy-client-cert-file", "front-proxy-client.crt"),
            ("proxy-client-key-file", "front-proxy-client.key"),
            // Otherwise open watches hold up a stop for a minute.
            ("shutdown-watch-termination-grace-period", "1s"),
        ]);
        all.extend((!self.is_locked()).then(|| ("authorization-mode", "Node,RBAC".to_owned())));
        // kubeadm's kubelets sign their own certificates.
        all.extend((self.role != Role::Direct).then(|| ("kubelet-certificate-authority", "ca-bundle.crt".to_owned())));
        all
    }

    fn storage_flags(&self) -> Flags {
        let Storage { main, prefix, overrides } = &self.storage;
        let mut all = flags(&[("etcd-prefix", prefix)]);
        if main.driver == Driver::Etcd {
            all.extend(flags(&[
                ("etcd-cafile", "datastore-ca.crt"),
                ("etcd-certfile", "datastore-client.crt"),
                ("etcd-keyfile", "datastore-client.key"),
                // The store is shared, and compacts itself.
                ("etcd-compaction-interval", "0"),
            ]));
        }
        if !overrides.is_empty() {
            let each = overrides.iter().map(|(resource, store)| format!("{resource}#{}", store.urls().join(";")));
            all.push(("etcd-servers-overrides", commas(each)));
        }
        all
    }

    fn controller_manager(&self) -> Flags {
        let network = &self.spec.network_profile;
        let common = flags(&[
            ("use-service-account-credentials", "true"),
            ("service-account-private-key-file", "sa.key"),
            ("root-ca-file", "ca-bundle.crt"),
            ("cluster-signing-cert-file", "ca.crt"),
            ("cluster-signing-key-file", "ca.key"),
        ]);
        let by_role = match self.role {
            Role::Management => {
                flags(&[("controllers", "namespace,garbagecollector,clusterrole-aggregation,csrsigning,csrcleaner")])
            }
            Role::OfCluster | Role::Direct => flags(&[
                ("controllers", "*,bootstrapsigner,tokencleaner"),
                ("cluster-name", &self.place.cluster_name),
                ("allocate-node-cidrs", "true"),
                ("cluster-cidr", &commas(network.pod_ranges())),
                ("service-cluster-ip-range", &commas(network.service_ranges())),
            ]),
        };
        [common, by_role].concat()
    }
}

pub type Flags = Vec<(&'static str, String)>;

pub fn flags(list: &[(&'static str, &str)]) -> Flags {
    list.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

pub fn commas(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

pub fn kubeconfig_of(component: Component) -> &'static str {
    if component == Component::Scheduler { "scheduler.conf" } else { "controller-manager.conf" }
}

fn client_flags(component: Component) -> Flags {
    // At the default rate a start takes five seconds longer.
    flags(&[("kubeconfig", kubeconfig_of(component)), ("kube-api-qps", "200"), ("kube-api-burst", "300")])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn the_user_s_flags_win_and_keep_their_order_and_repeats() {
        let ours = flags(&[("profiling", "false"), ("issuer", "ours"), ("authorization-mode", "RBAC")]);
        let theirs = words("--issuer=b --authorization-config /file --issuer=a");
        assert_eq!(
            arguments(ours, &theirs).join(" "),
            "--profiling=false --issuer=b --authorization-config /file --issuer=a"
        );
    }

    #[test]
    fn flags_that_would_cut_the_api_server_off_are_named_and_dropped_with_their_values() {
        let mut spec = TenantControlPlaneSpec::default();
        let api_server = Some(words("--etcd-prefix /other --v 2 --secure-port=1 --etcd-healthcheck-timeout=5s"));
        spec.control_plane.deployment.extra_args = Some(ByContainer { api_server, ..ByContainer::default() });
        let named = Vec::from_iter(overrule(&mut spec).iter().map(|text| words(text).remove(0)));
        assert_eq!(named, ["--etcd-prefix", "--secure-port"]);
        let left = Component::ApiServer.share(&spec.control_plane.deployment.extra_args).unwrap();
        assert_eq!(*left, words("--v 2 --etcd-healthcheck-timeout=5s"));
    }
}
