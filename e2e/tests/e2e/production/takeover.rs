//! A control plane as Kamaji leaves it. The test writes its objects, with keys in the formats of kubeadm.

use std::fs;

use serde_json::{Value, json};
use slipway_api::kamaji::{Hosted, NAME_LABEL};
use slipway_e2e::production::{Production, plane};
use slipway_e2e::tools::{run, tool};
use slipway_e2e::{Kubectl, eventually, host_or_skip, shared_data, until};

use crate::manifests::text;

const FINALIZERS: [&str; 2] = ["finalizer.kamaji.clastix.io", "finalizer.kamaji.clastix.io/soot"];

fn kamaji_s_kind() -> Value {
    let own = || json!(slipway_api::management_crds(&Default::default(), Hosted::AsPods).pop());
    let file = shared_data("kamaji/crds/kamaji.clastix.io_tenantcontrolplanes.yaml");
    let mut kind: Value =
        file.map_or_else(own, |file| serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap());
    let service = json!({"namespace": "kamaji-system", "name": "kamaji-webhook-service"});
    kind["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}});
    kind
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn kamaji_s_keys_data_and_kubeconfigs_are_adopted_once_it_has_stopped() {
    let production = Production::prepare(host_or_skip!(), 1, "c2-m8");
    production.install("replicas=1,etcd.members=1");
    let (hub, dir) = (&production.hub, production.outer.path("kubeadm"));
    let kubeadm = |phase: &str| {
        let mut kubeadm = tool("kubeadm");
        kubeadm.args(["init", "phase"]).args(phase.split(' ')).arg("--cert-dir").arg(&dir);
        kubeadm.args(["--kubernetes-version=v1.34.3", "--apiserver-advertise-address=192.0.2.1"]);
        kubeadm
    };
    run(&mut kubeadm("certs all"));
    let read = |file: &str| fs::read_to_string(dir.join(file)).unwrap();
    assert!(read("ca.key").starts_with("-----BEGIN RSA PRIVATE KEY"));
    for (suffix, files) in [
        ("ca", ["ca.crt", "ca.key"]),
        ("front-proxy-ca-certificate", ["front-proxy-ca.crt", "front-proxy-ca.key"]),
        ("sa-certificate", ["sa.pub", "sa.key"]),
    ] {
        let data = Value::from_iter(files.map(|file| (file, read(file))));
        hub.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("old-{suffix}")}, "stringData": data}));
    }
    // Its data is written by a real API server, under the schema that Kamaji's earlier releases chose.
    hub.apply(&plane("old", json!({"dataStoreSchema": "default_old"})));
    production.settled("old");
    let (tenant, address) = (production.tenant("old"), hub.balancer("old"));
    tenant.run("create configmap kept");
    let token = tenant.run("create token default");
    let call = json!({"url": "https://kamaji.invalid/write-permission"});
    let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "resources": ["secrets"], "operations": ["CREATE"]});
    let webhook = json!({"name": "a.kamaji.clastix.io", "clientConfig": call, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let metadata = json!({"name": "kamaji-write-permissions"});
    tenant.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook]}));
    run(kubeadm(&format!("kubeconfig admin --control-plane-endpoint={address}")).arg("--kubeconfig-dir").arg(&dir));

    production.helm("upgrade --wait --set replicas=0,etcd.members=1");
    until(
        "Slipway has stopped",
        || hub.names("pods -n slipway-system -l app.kubernetes.io/name=slipway"),
        Vec::is_empty,
    );
    hub.attempt("apply --server-side --force-conflicts -f -", &[], kamaji_s_kind().to_string().as_bytes()).unwrap();
    hub.patch("tcp old", json!({"metadata": {"finalizers": FINALIZERS}, "spec": {"dataStoreSchema": "default_old"}}));
    hub.patch("tcp old --subresource=status", json!({"status": {"conditions": null, "siteEndpoint": null}}));
    hub.patch("secret old-ca", json!({"data": {"ca-bundle.crt": null}}));
    hub.patch("secret old-admin-kubeconfig", json!({"stringData": {"admin.conf": read("admin.conf")}}));
    let sidecar = json!({"name": "of-kamaji", "image": slipway_programs::BUSYBOX_IMAGE, "command": ["sleep", "1d"]});
    let patch = json!({"spec": {"paused": true, "template": {"spec": {"containers": [sidecar]}}}});
    hub.attempt("patch deployment old -p", &[&patch.to_string()], b"").unwrap();
    let fields = json!({"f:metadata": {"f:ownerReferences": {}}, "f:spec": {"f:loadBalancerSourceRanges": {}}});
    let manager = json!({"manager": "kamaji", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields});
    hub.patch("service old", json!({"spec": {"loadBalancerSourceRanges": ["0.0.0.0/0"]}}));
    hub.patch("service old", json!({"metadata": {"managedFields": [manager]}}));
    let lease = |renewed: &str| {
        let spec = json!({"holderIdentity": "kamaji", "leaseDurationSeconds": 15, "renewTime": renewed});
        hub.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "kamaji.clastix.io"}, "spec": spec}));
    };
    lease("2999-01-01T00:00:00.000000Z");

    production.helm("upgrade --set replicas=1,etcd.members=1");
    let log = || hub.try_run("logs -n slipway-system deployment/slipway").unwrap_or_default();
    until("it stands back", log, |log| {
        log.contains("standing back while Kamaji holds Lease default/kamaji.clastix.io")
    });
    assert_eq!(hub.get("tcp old")["metadata"]["finalizers"], json!(FINALIZERS));
    lease("2020-01-01T00:00:00.000000Z");
    production.settled("old");
    assert_eq!(production.secret("old-ca", "ca.crt"), read("ca.crt"));
    assert!(!hub.run(&format!("get deployments -l {NAME_LABEL}=old -o yaml")).contains("of-kamaji"));
    assert_eq!(hub.get("service old")["spec"]["loadBalancerSourceRanges"], Value::Null);
    until(
        "it is Slipway's",
        || hub.get("tcp old")["metadata"]["finalizers"].take(),
        |held| *held == json!(["slipway.dev/cleanup"]),
    );

    let kamaji_s = Kubectl::new(production.outer.program("kubectl"), dir.join("admin.conf"));
    eventually("its kubeconfig works", || kamaji_s.try_run("get configmap kept"));
    eventually("the webhook is gone", || kamaji_s.try_run("create secret generic new"));
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    let verdict = kamaji_s.attempt("create -o json -f -", &[], review.to_string().as_bytes()).unwrap();
    assert_eq!(
        text(&serde_json::from_str::<Value>(&verdict).unwrap()["status"]["user"]["username"]),
        "system:serviceaccount:default:default"
    );
}
