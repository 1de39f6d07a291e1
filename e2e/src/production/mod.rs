//! Slipway as it runs in production: from its chart, in a cluster of `slipway up` whose load balancers are on a LAN.

mod balancer;
pub mod counter;
pub mod databases;
mod faults;
pub mod images;

use std::fs;
use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use slipway_api::kamaji::NAME_LABEL;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_host::Network;
use slipway_programs::{Image, Release};

use crate::api::Api;
use crate::boot::Machine;
use crate::lan::{self, Lan};
use crate::tools::{run, tool};
use crate::{Kubectl, Slipway, built, eventually, until};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/slipway");
pub const MANAGEMENT: &str = "hub";

pub struct Production {
    pub hub: Kubectl,
    pub lan: Lan,
    pub outer: Slipway,
}

impl Production {
    /// The management cluster, with `nodes` of that shape and the images of the newest control plane.
    pub fn prepare(mut outer: Slipway, nodes: u8, shape: &str) -> Self {
        let lan = Lan::around(&outer);
        outer.up();
        let addresses = json!({"addresses": ["198.51.100.100-198.51.100.250"], "interface": lan::BRIDGE});
        outer.management().patch("addresspool local", json!({"spec": addresses}));
        outer.management().patch("provider local", json!({"spec": {"limits": {"cpu": 16, "memory": "64Gi"}}}));
        let production = Self { hub: outer.create(MANAGEMENT), lan, outer };
        let mut pool = production.hub.get("nodepool default");
        pool["metadata"] = json!({"name": "fixed"});
        pool["spec"]["replicas"] = json!(nodes);
        let size = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [shape]});
        pool["spec"]["template"]["spec"]["requirements"] = json!([size]);
        production.hub.run("delete nodepool default");
        production.hub.patch("localnodeclass default", json!({"spec": {"maxPods": 200}}));
        production.hub.apply(&pool);
        production.load([slipway_programs::own_image(built("slipway")).unwrap(), images::etcd(&production.outer)]);
        production.load(images::control_plane(&production.outer, Release::newest()));
        production
    }

    /// Returns once the chart's DataStore is ready, if it has one.
    pub fn install(&self, settings: &str) {
        self.helm(&format!("upgrade --install --create-namespace --wait --timeout=150s --set {settings}"));
        if !settings.contains("etcd.enabled=false") {
            until(
                "the DataStore is ready",
                || self.hub.get("datastore default"),
                |store| store["status"]["ready"] == true,
            );
        }
    }

    /// With what the control plane of a Cluster needs besides.
    pub fn for_clusters(outer: Slipway, nodes: u8, shape: &str) -> Self {
        let (production, mut server) = (Self::prepare(outer, nodes, shape), images::konnectivity("server"));
        server.name = server.name.replace(images::KONNECTIVITY_VERSION, "v0.34.0");
        production.load([server]);
        production
    }

    /// Runs a command against the Slipway in the management cluster.
    #[track_caller]
    pub fn slipway(&self, line: &str) -> String {
        run(self.outer.command(line).arg("--kubeconfig").arg(self.hub.kubeconfig()).current_dir(self.outer.path("")))
    }

    /// One of that Slipway's Clusters.
    pub fn cluster(&self, name: &str) -> Kubectl {
        fs::write(self.outer.path(name), self.slipway(&format!("kubeconfig {name}"))).unwrap();
        Kubectl::new(self.outer.program("kubectl"), self.outer.path(name))
    }

    /// That of the management cluster's nodes.
    fn network(&self) -> Network {
        Network::open(&self.outer.state_dir().join("networks").join(self.outer.id_of(MANAGEMENT))).unwrap().unwrap()
    }

    pub fn helm(&self, line: &str) -> String {
        let mut helm = tool("helm");
        helm.args(line.split(' ')).args(["slipway", CHART, "--namespace", SYSTEM_NAMESPACE]).env_clear();
        run(helm.env("HOME", self.outer.path("")).env("KUBECONFIG", self.hub.kubeconfig()))
    }

    pub fn load(&self, images: impl IntoIterator<Item = Image>) {
        let archive = self.outer.path("image.tar");
        for image in images {
            image.write(&archive).unwrap();
            run(self.outer.command(&format!("image load {MANAGEMENT}")).arg(&archive));
        }
    }

    /// `plane` is a name, with `-n NAMESPACE` where needed.
    #[track_caller]
    pub fn until_plane(&self, plane: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("control plane {plane} {what}"), || {
            let status = self.hub.get(&format!("tcp {plane}"))["status"].take();
            let unmet = status["conditions"].as_array().into_iter().flatten().filter(|one| one["status"] != "True");
            let unmet =
                Vec::from_iter(unmet.map(|one| format!("{}: {}", one["type"], one["message"]).replace('"', "")));
            if wanted(&status) { Ok(status) } else { Err(unmet) }
        })
    }

    /// Waits until every replica is as the spec says, and returns the status.
    #[track_caller]
    pub fn settled(&self, plane: &str) -> Value {
        let generation = self.hub.get(&format!("tcp {plane}"))["metadata"]["generation"].take();
        self.until_plane(plane, "has settled", |status| {
            let holds = |kind: &&str| condition(status, kind)["status"] == "True";
            status["observedGeneration"] == generation
                && ["Ready", "RolledOut", "Stored", "AddonsReady"].iter().all(holds)
        })
    }

    pub fn secret(&self, name: &str, key: &str) -> String {
        let encoded = self.hub.get(&format!("secret {name}"))["data"][key].take();
        String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
    }

    /// With the kubeconfig that it has now, once that leads to it.
    #[track_caller]
    pub fn tenant(&self, plane: &str) -> Kubectl {
        let file = self.outer.path(&format!("{:x}.kubeconfig", fastrand::u64(..)));
        fs::write(&file, self.secret(&format!("{plane}-admin-kubeconfig"), "admin.conf")).unwrap();
        let tenant = Kubectl::new(self.outer.program("kubectl"), file);
        eventually("the tenant answers", || tenant.try_run("get namespaces"));
        tenant
    }

    /// The pod that holds one of Slipway's Leases.
    pub fn holder(&self, lease: &str) -> Value {
        eventually(&format!("a pod holds Lease {lease}"), || {
            let identity =
                self.hub.get(&format!("lease {lease} -n {SYSTEM_NAMESPACE}"))["spec"]["holderIdentity"].take();
            let host = identity.as_str().unwrap_or_default().split('_').next().unwrap_or_default();
            let pods =
                self.hub.get(&format!("pods -n {SYSTEM_NAMESPACE} -l app.kubernetes.io/name=slipway"))["items"].take();
            let is_holder = |pod: &&Value| pod["metadata"]["name"] == host || pod["spec"]["nodeName"] == host;
            pods.as_array().into_iter().flatten().find(is_holder).cloned().ok_or(identity.clone())
        })
    }

    /// The first container's process, which is in one of this installation's cgroups.
    pub fn process_of(&self, pod: &Value) -> u32 {
        let container =
            pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().rsplit('/').next().unwrap();
        let is_inside =
            |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|own| own.contains(container));
        let all = slipway_host::files::names("/proc".as_ref()).unwrap();
        all.iter().filter_map(|name| name.parse().ok()).find(is_inside).unwrap()
    }

    /// A machine on the LAN, to which the management cluster has no route, runs what `kubeadm token create` prints.
    #[track_caller]
    pub fn join(&self, tenant: &Kubectl, release: &'static Release, address: Ipv4Addr) -> Machine {
        let create = ["token", "create", "--print-join-command", "--kubeconfig"];
        let command = run(tool("kubeadm").args(create).arg(tenant.kubeconfig()));
        let script = include_str!("../../boot/kubeadm.sh").replace("@JOIN@", &command);
        Machine::for_kubeadm(&self.outer, &self.lan, release, address, &script)
    }
}

impl Drop for Production {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = format!("logs -n {SYSTEM_NAMESPACE} -l app.kubernetes.io/name=slipway --tail=12");
            let planes = format!("logs -l {NAME_LABEL} --all-containers --prefix --tail=8");
            for line in ["get pods -A", &logs, &planes] {
                eprintln!("--- {line}\n{}", self.hub.try_run(line).unwrap_or_else(|complaint| complaint));
            }
        }
    }
}

/// With one replica, behind a load balancer. `more` is merged into its spec.
pub fn plane(name: &str, more: Value) -> Value {
    let mut spec = json!({
        "controlPlane": {"deployment": {"replicas": 1}, "service": {"serviceType": "LoadBalancer"}},
        "kubernetes": {"version": Release::newest().version, "kubelet": {}},
    });
    json_patch::merge(&mut spec, &more);
    json!({"apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "TenantControlPlane", "metadata": {"name": name}, "spec": spec})
}

/// Of a status.
pub fn condition(status: &Value, kind: &str) -> Value {
    status["conditions"].as_array().into_iter().flatten().find(|one| one["type"] == kind).cloned().unwrap_or_default()
}

pub fn api_of(cluster: &Kubectl) -> Api {
    Api::from_kubeconfig(&serde_json::from_str(&cluster.run("config view --raw -o json")).unwrap())
}
