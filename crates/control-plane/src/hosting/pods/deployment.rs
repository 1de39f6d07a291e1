//! A control plane as a Deployment. Each container sees only its own keys.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::{AllProbes, Driver, KonnectivityServer, Metadata, NAME_LABEL, Probes, Timing};

use super::exposure::AGENT_PORT;
use crate::addons::konnectivity;
use crate::description::{Component, Description, Flags, arguments, commas, flags, kubeconfig_of};
use crate::pki::KONNECTIVITY_SERVER;
use crate::quota;
use crate::secrets::Secrets;
use crate::secrets::layout::{self, DATASTORE_CONFIG};

const FILES: &str = "/etc/kubernetes/pki";
/// Shared by the containers that listen on a socket, and the API server.
const SOCKETS: &str = "/run/sockets";
/// Where the API server has the files that are annotations of its pod.
const SETTINGS: &str = "/etc/slipway";
const EGRESS_FILE: &str = "egress-selector.json";
const OF_API_SERVER: &str = "ca.crt ca-bundle.crt front-proxy-ca.crt front-proxy-ca-bundle.crt apiserver.crt apiserver.key \
    apiserver-kubelet-client.crt apiserver-kubelet-client.key front-proxy-client.crt front-proxy-client.key sa.pub sa.key";
const OF_DATASTORE: &str = "datastore-ca.crt datastore-client.crt datastore-client.key";

pub fn spec(plane: &TenantControlPlane, description: &Description, kine_image: &str) -> Value {
    let (settings, name) = (&description.spec.control_plane.deployment, plane.name_any());
    let mut pod = Pod {
        plane,
        description,
        volumes: settings.additional_volumes.clone().unwrap_or_default(),
        annotations: [("slipway.dev/keys".to_owned(), description.pki.digest())].into(),
    };
    pod.volumes.push(json!({"name": "sockets", "emptyDir": {"medium": "Memory"}}));
    let mut first = settings.additional_init_containers.clone().unwrap_or_default();
    first.extend(pod.has_kine().then(|| pod.kine(kine_image)));
    let mut containers = settings.additional_containers.clone().unwrap_or_default();
    let has_guests = !containers.is_empty() || settings.additional_init_containers.iter().flatten().next().is_some();
    containers.extend(Component::ALL.map(|component| pod.component(component)));
    containers.extend(description.spec.addons.konnectivity.as_ref().map(|tunnels| pod.konnectivity(&tunnels.server)));

    let Metadata { mut labels, mut annotations } = settings.pod_additional_metadata.clone().unwrap_or_default();
    labels.insert(NAME_LABEL.to_owned(), name.clone());
    annotations.extend(pod.annotations);
    annotations.entry("kubectl.kubernetes.io/default-container".to_owned()).or_insert("kube-apiserver".to_owned());
    let selector = json!({"matchLabels": {NAME_LABEL: name}});
    let mut spread = settings.topology_spread_constraints.clone();
    for constraint in spread.iter_mut().flatten().filter(|constraint| constraint["labelSelector"].is_null()) {
        constraint["labelSelector"] = selector.clone();
    }
    super::without_nulls(json!({
        "replicas": description.replicas(),
        "selector": selector,
        "strategy": settings.strategy,
        "revisionHistoryLimit": 2,
        "template": {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "serviceAccountName": settings.service_account_name,
                // The programs of a control plane have no use for the management cluster.
                "automountServiceAccountToken": settings.automount_service_account_token.or((!has_guests).then_some(false)),
                "enableServiceLinks": has_guests,
                "runtimeClassName": settings.runtime_class_name.as_ref().filter(|name| !name.is_empty()),
                "nodeSelector": settings.node_selector,
                "tolerations": settings.tolerations,
                "affinity": settings.affinity,
                "topologySpreadConstraints": spread,
                "securityContext": settings.pod_security_context,
                "initContainers": first,
                "containers": containers,
                "volumes": pod.volumes,
            },
        },
    }))
}

struct Pod<'a> {
    plane: &'a TenantControlPlane,
    description: &'a Description,
    volumes: Vec<Value>,
    annotations: BTreeMap<String, String>,
}

impl Pod<'_> {
    fn has_kine(&self) -> bool {
        self.description.storage.main.driver != Driver::Etcd
    }

    fn component(&mut self, component: Component) -> Value {
        let (description, program) = (self.description, component.program());
        let (settings, registry) = {
            let settings = &description.spec.control_plane.deployment;
            (settings, &settings.registry_settings)
        };
        let (image, port, files) = match component {
            Component::ApiServer => {
                let of_store = if self.has_kine() { "" } else { OF_DATASTORE };
                (&registry.api_server_image, description.place.listen.port(), format!("{OF_API_SERVER} {of_store}"))
            }
            Component::ControllerManager => {
                let files = "ca.crt ca.key ca-bundle.crt front-proxy-ca.crt sa.key controller-manager.conf";
                (&registry.controller_manager_image, 10257, files.to_owned())
            }
            Component::Scheduler => (&registry.scheduler_image, 10259, "ca-bundle.crt scheduler.conf".to_owned()),
        };
        let mut mounts = component
            .share(&settings.additional_volume_mounts)
            .map_or(Vec::new(), |all| all.iter().map(|mount| mount.0.clone()).collect());
        mounts.push(self.files(program, &files));
        let own = match component {
            Component::ApiServer => self.api_server(&mut mounts),
            _ => flags(&[
                ("authentication-kubeconfig", kubeconfig_of(component)),
                ("authorization-kubeconfig", kubeconfig_of(component)),
                ("client-ca-file", "ca-bundle.crt"),
                // Otherwise it dies if it starts before the API server, and is kept waiting by the kubelet.
                ("authentication-skip-lookup", "true"),
                ("leader-elect", "true"),
            ]),
        };
        let suffix = registry.tag_suffix.as_deref().unwrap_or_default();
        let mut container = json!({
            "name": program,
            "image": format!("{}/{image}:{}{suffix}", registry.registry, description.version),
            "command": [program],
            "args": description.arguments(component, own),
            "workingDir": FILES,
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "resources": component.share(&settings.resources),
            "securityContext": component.share(&settings.container_security_contexts),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        add_probes(&mut container, component, port, &settings.probes.clone().unwrap_or_default());
        container
    }

    fn api_server(&mut self, mounts: &mut Vec<Value>) -> Flags {
        let (store, place) = (&self.description.storage.main, &self.description.place);
        mounts.push(json!({"name": "sockets", "mountPath": SOCKETS}));
        let mut all = flags(&[
            ("advertise-address", "$(POD_IP)"),
            ("service-account-jwks-uri", &format!("{}/openid/v1/jwks", place.for_nodes.url())),
            ("etcd-servers", &if self.has_kine() { format!("unix://{SOCKETS}/kine") } else { commas(store.urls()) }),
            // It goes on serving until the Service has stopped sending it connections.
            ("shutdown-delay-duration", "3s"),
        ]);
        let mut files = Vec::new();
        if self.description.is_locked() {
            files.extend(quota::lock_files(SETTINGS));
            all.push(("authorization-config", format!("{SETTINGS}/{}", quota::LOCK_FILE)));
        }
        if let Some((file, text)) = self.description.issuer_authority() {
            files.push((file, text.to_owned()));
            all.push(("oidc-ca-file", format!("{SETTINGS}/{file}")));
        }
        if self.description.spec.addons.konnectivity.is_some() {
            let transport = json!({"uds": {"udsName": format!("{SOCKETS}/konnectivity")}});
            let selection = json!({"name": "cluster", "connection": {"proxyProtocol": "GRPC", "transport": transport}});
            let config = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": [selection]});
            files.push((EGRESS_FILE, config.to_string()));
            all.push(("egress-selector-config-file", format!("{SETTINGS}/{EGRESS_FILE}")));
        }
        mounts.extend((!files.is_empty()).then(|| self.settings(files)));
        all
    }

    /// Adds a volume with files that are no secret, and returns its mount. A change to one replaces the pods.
    fn settings(&mut self, files: Vec<(&str, String)>) -> Value {
        let items = Vec::from_iter(files.into_iter().map(|(name, text)| {
            self.annotations.insert(format!("slipway.dev/{name}"), text);
            json!({"path": name, "fieldRef": {"fieldPath": format!("metadata.annotations['slipway.dev/{name}']")}})
        }));
        self.volumes.push(json!({"name": "slipway-settings", "downwardAPI": {"items": items}}));
        json!({"name": "slipway-settings", "mountPath": SETTINGS, "readOnly": true})
    }

    /// A sidecar, so that it starts before the API server and stops after it.
    fn kine(&mut self, image: &str) -> Value {
        let (description, settings) = (self.description, &self.description.spec.control_plane.deployment);
        let has = |file: &str| description.pki.0.contains_key(file);
        let url = match description.storage.main.driver {
            Driver::MySQL => "mysql://$(DB_USER):$(DB_PASSWORD)@tcp($(DB_CONNECTION_STRING))/$(DB_SCHEMA)".to_owned(),
            _ => {
                let mode = if has("datastore-ca.crt") { "verify-full" } else { "disable" };
                format!("postgres://$(DB_USER):$(DB_PASSWORD)@$(DB_CONNECTION_STRING)/$(DB_SCHEMA)?sslmode={mode}")
            }
        };
        let secret = Secrets::key(self.plane, DATASTORE_CONFIG).name;
        let variable = |key| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}});
        let mut variables = Vec::from(["DB_USER", "DB_PASSWORD", "DB_CONNECTION_STRING", "DB_SCHEMA"].map(variable));
        variables.push(json!({"name": "KINE_ENDPOINT", "value": url}));
        let mut own = flags(&[("listen-address", &format!("unix://{SOCKETS}/kine")), ("metrics-bind-address", "0")]);
        let files = ["ca-file", "cert-file", "key-file"].into_iter().zip(OF_DATASTORE.split(' '));
        own.extend(files.filter(|(_, file)| has(file)).map(|(flag, file)| (flag, format!("{FILES}/{file}"))));
        let theirs = settings.extra_args.as_ref().and_then(|all| all.kine.clone()).unwrap_or_default();
        let given = settings.additional_volume_mounts.iter().flat_map(|all| all.kine.iter().flatten());
        let mut mounts = Vec::from_iter(given.map(|mount| mount.0.clone()));
        mounts.extend([json!({"name": "sockets", "mountPath": SOCKETS}), self.files("kine", OF_DATASTORE)]);
        json!({
            "name": "kine",
            "image": image,
            "restartPolicy": "Always",
            "args": arguments(own, &theirs),
            "env": variables,
            "resources": settings.resources.as_ref().map(|all| &all.kine),
            "securityContext": settings.container_security_contexts.as_ref().map(|all| &all.kine),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        })
    }

    fn konnectivity(&mut self, server: &KonnectivityServer) -> Value {
        let description = self.description;
        let own = flags(&[
            ("mode", "grpc"),
            ("uds-name", &format!("{SOCKETS}/konnectivity")),
            ("delete-existing-uds-file", "true"),
            ("server-port", "0"),
            ("agent-port", &server.port.to_string()),
            ("admin-port", "8133"),
            ("health-port", "8134"),
            ("cluster-cert", "apiserver.crt"),
            ("cluster-key", "apiserver.key"),
            ("kubeconfig", "konnectivity-server.conf"),
            ("agent-namespace", "kube-system"),
            ("agent-service-account", konnectivity::AGENT),
            ("authentication-audience", KONNECTIVITY_SERVER),
            ("server-count", &description.spec.control_plane.deployment.replicas.max(1).to_string()),
        ]);
        let files = self.files(AGENT_PORT, "apiserver.crt apiserver.key konnectivity-server.conf");
        json!({
            "name": AGENT_PORT,
            "image": konnectivity::image(&server.image, &server.version, &description.version),
            "command": ["/proxy-server"],
            "args": arguments(own, &server.extra_args),
            "workingDir": FILES,
            "resources": server.resources,
            "securityContext": server.security_context,
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": 8134}, "initialDelaySeconds": 30, "timeoutSeconds": 15},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "sockets", "mountPath": SOCKETS}, files],
        })
    }

    /// Adds a volume with those of the files that the control plane has, and returns its mount.
    fn files(&mut self, container: &str, files: &str) -> Value {
        let is_wanted =
            |file: &&&str| files.split(' ').any(|one| one == **file) && self.description.pki.0.contains_key(**file);
        let source = |layout: &layout::Layout| {
            let item = |file: &&'static str| json!({"key": layout::keys_of(file)[0], "path": file});
            let items = Vec::from_iter(layout.files.iter().filter(is_wanted).map(item));
            (!items.is_empty())
                .then(|| json!({"secret": {"name": Secrets::key(self.plane, layout.suffix).name, "items": items}}))
        };
        let (name, sources) = (format!("{container}-keys"), Vec::from_iter(layout::all().filter_map(source)));
        self.volumes.push(json!({"name": name, "projected": {"sources": sources}}));
        json!({"name": name, "mountPath": FILES, "readOnly": true})
    }
}

fn add_probes(container: &mut Value, component: Component, port: u16, given: &AllProbes) {
    let (own, [start, life, readiness]) = match component {
        // Starting it again would not bring its DataStore back.
        Component::ApiServer => (&given.api_server, ["/readyz", "/livez?exclude=etcd", "/readyz"]),
        Component::ControllerManager => (&given.controller_manager, ["/healthz"; 3]),
        Component::Scheduler => (&given.scheduler, ["/healthz"; 3]),
    };
    let Probes { startup, liveness, readiness: ready } = own.clone().unwrap_or_default();
    let usual = |period, failures| Timing {
        period_seconds: Some(period),
        failure_threshold: Some(failures),
        timeout_seconds: Some(10),
        ..Timing::default()
    };
    for (field, path, timings, usual) in [
        ("startupProbe", start, [&given.all.startup, &startup], usual(1, 300)),
        ("livenessProbe", life, [&given.all.liveness, &liveness], usual(10, 6)),
        ("readinessProbe", readiness, [&given.all.readiness, &ready], usual(5, 3)),
    ] {
        // Timings were chosen against Kubernetes' defaults, so ours do not mix with them.
        let mut probe = if timings.iter().all(|timing| timing.is_none()) { json!(usual) } else { json!({}) };
        timings.into_iter().flatten().for_each(|timing| json_patch::merge(&mut probe, &json!(timing)));
        probe["httpGet"] = json!({"path": path, "port": port, "scheme": "HTTPS"});
        container[field] = probe;
    }
}
