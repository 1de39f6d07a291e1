//! A cluster of someone else's on Nutanix, and `slipway cloud-controller` in it.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::installation::print_tail;
use crate::prism::{PASSWORD, Prism, USERNAME, credentials_secret};
use crate::tools::Daemon;
use crate::{Kubectl, Slipway};

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const CLUSTER: &str = "theirs";

/// Only its control plane is Slipway's. It has Secret `nutanix-creds` and ConfigMap `user-ca-bundle`.
pub fn cluster(slipway: &Slipway, prism: &Prism) -> Kubectl {
    let spec = json!({
        "controllers": {"autoscaler": "Off", "cloud": "Off"},
        "addons": {"coreDNS": false, "kubeProxy": false},
        "network": {"pods": ["10.128.0.0/12"]},
    });
    let metadata = json!({"name": CLUSTER});
    slipway
        .management()
        .apply(&json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec}));
    let theirs = slipway.create(&format!("{CLUSTER} --if-not-exists"));
    set_credentials(&theirs, "basic_auth", json!({"username": USERNAME, "password": PASSWORD}));
    let metadata = json!({"name": "user-ca-bundle", "namespace": "kube-system"});
    theirs.apply(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": prism.certificate}}),
    );
    theirs
}

pub fn set_credentials(theirs: &Kubectl, kind: &str, fields: Value) {
    theirs.apply(&credentials_secret("kube-system", "nutanix-creds", kind, fields));
}

/// With all that costs requests: custom labels, and topology from categories `region` and `zone`.
pub fn config(prism: &Prism) -> Value {
    json!({
        "prismCentral": {
            "address": "127.0.0.1",
            "port": prism.port,
            "credentialRef": {"kind": "Secret", "name": "nutanix-creds"},
            "additionalTrustBundle": {"kind": "ConfigMap", "name": "user-ca-bundle"},
        },
        "enableCustomLabeling": true,
        "topologyDiscovery": {"type": "Categories", "topologyCategories": {"regionCategory": "region", "zoneCategory": "zone"}},
    })
}

/// As its kubelet registers it, before it is Ready. Some firmware spells the UUID in capitals.
pub fn node(name: &str, vm: &str) -> Value {
    let required = "architecture bootID containerRuntimeVersion kernelVersion kubeProxyVersion kubeletVersion \
                    machineID operatingSystem osImage";
    let mut info = Value::from_iter(required.split(' ').map(|field| (field, "")));
    info["systemUUID"] = json!(vm.to_uppercase());
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "spec": {"taints": [{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]},
        "status": {"nodeInfo": info},
    })
}

pub struct Controller {
    pub process: Daemon,
    log: std::path::PathBuf,
}

impl Controller {
    /// As the holder of `token`, or else as the administrator.
    pub fn start(slipway: &Slipway, config: &str, token: Option<&str>, flags: &str) -> Self {
        let path = |name: &str| slipway.path(&format!("{name}-{:x}", fastrand::u64(..)));
        let (file, access, log) = (path("config"), path("kubeconfig"), path("cloud-controller"));
        let mut kubeconfig = slipway.json(&format!("kubeconfig {CLUSTER}"));
        token.inspect(|token| kubeconfig["users"][0]["user"] = json!({"token": token}));
        fs::write(&file, config).unwrap();
        fs::write(&access, kubeconfig.to_string()).unwrap();
        let mut command = slipway.command(&format!("cloud-controller {flags}"));
        command.arg("--cloud-config").arg(file).arg("--kubeconfig").arg(access).env("POD_NAMESPACE", "kube-system");
        Self { process: Daemon(command.stderr(File::create(&log).unwrap()).spawn().unwrap()), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_tail(&self.log);
        }
    }
}
