//! Our CRDs beside Kamaji's, on a real API server.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use slipway_api::kamaji::Hosted;
use slipway_e2e::production::plane;
use slipway_e2e::{Kubectl, eventually, host_or_skip, shared_data};
use slipway_host::files;

use crate::manifests::{list, text};

/// Fields of Kamaji's that we lack. All are in the status, and describe objects that Slipway does not have or name.
const LACKING: &str = "\
    .status.addons.konnectivity.agent .status.addons.konnectivity.certificate .status.addons.konnectivity.clusterrolebinding \
    .status.addons.konnectivity.configMap .status.addons.konnectivity.gateway .status.addons.konnectivity.kubeconfig \
    .status.addons.konnectivity.sa .status.addons.konnectivity.service .status.certificates.etcd .status.kubeadmPhase \
    .status.kubeadmconfig .status.storage.setup.checksum .status.storage.setup.lastUpdate";

fn ours() -> Vec<Value> {
    let all = slipway_api::management_crds(&Default::default(), Hosted::AsPods).into_iter().map(|kind| json!(kind));
    all.filter(|kind| kind["spec"]["group"] == "kamaji.clastix.io").collect()
}

fn theirs() -> Option<Vec<Value>> {
    let dir = shared_data("kamaji/crds")?;
    let read = |kind: &Value| {
        let file = dir.join(format!("kamaji.clastix.io_{}.yaml", text(&kind["spec"]["names"]["plural"])));
        let mut kind: Value = serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        kind["spec"].as_object_mut().unwrap().remove("conversion");
        kind
    };
    Some(ours().iter().map(read).collect())
}

fn lacking(path: &str, theirs: &Value, ours: &Value, found: &mut BTreeSet<String>) {
    if ours.is_null() {
        found.insert(path.to_owned());
    } else if ours["x-kubernetes-preserve-unknown-fields"] != true {
        for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
            lacking(&format!("{path}.{name}"), field, &ours["properties"][name], found);
        }
        theirs.get("items").into_iter().for_each(|items| lacking(&format!("{path}[]"), items, &ours["items"], found));
    }
}

#[test]
fn every_field_of_kamaji_s_that_we_lack_is_listed() {
    let (Some(theirs), mut found) = (theirs(), BTreeSet::new()) else { return };
    for (theirs, ours) in theirs.iter().zip(ours()) {
        let [theirs, ours] =
            [theirs, &ours].map(|kind| &kind["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]);
        ["spec", "status"].iter().for_each(|part| lacking(&format!(".{part}"), &theirs[part], &ours[part], &mut found));
    }
    assert_eq!(Vec::from_iter(found).join(" "), LACKING);
}

fn install(cluster: &Kubectl, kinds: Vec<Value>) {
    cluster.run("delete --ignore-not-found crd tenantcontrolplanes.kamaji.clastix.io datastores.kamaji.clastix.io");
    cluster.attempt("create -f -", &[], list(kinds).to_string().as_bytes()).unwrap();
    eventually("the kinds are served", || cluster.try_run("get tenantcontrolplanes,datastores"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn kamaji_s_samples_are_accepted_and_mistakes_are_refused_by_field() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let cluster = slipway.create("plain");
    let dirs = ["samples", "docs-examples"].map(|dir| shared_data(&format!("kamaji/{dir}")));
    let mut samples = Vec::from_iter(dirs.iter().flatten().flat_map(|dir| files::entries(dir).unwrap()));
    let check =
        |file: &std::path::PathBuf| cluster.attempt("create --dry-run=server -f -", &[], &fs::read(file).unwrap());
    if let Some(theirs) = theirs() {
        install(&cluster, theirs);
        samples.retain(|file| check(file).is_ok());
        assert!(samples.len() >= 18, "{samples:?}");
    }
    install(&cluster, ours());
    samples.iter().for_each(|file| assert!(check(file).is_ok(), "{}: {:?}", file.display(), check(file)));

    let network = |profile: Value| json!({"networkProfile": profile});
    let both = json!({"ingress": {"hostname": "a"}, "gateway": {"hostname": "a"}});
    let twice = json!([{"resource": "/events", "dataStore": "a"}, {"resource": "/events", "dataStore": "b"}]);
    for (spec, field) in [
        (network(json!({"podCidr": "10.96.0.0/24"})), "spec.networkProfile.podCidrs"),
        (
            network(json!({"podCidrs": ["10.1.0.0/16", "fd00::/56"], "serviceCidrs": ["fd00::/112"]})),
            "must not overlap",
        ),
        (network(json!({"serviceCidrs": ["10.1.0.0/16", "10.2.0.0/16"]})), "spec.networkProfile.serviceCidrs"),
        (network(json!({"podCidr": "10.1.0.0"})), "spec.networkProfile.podCidr"),
        (network(json!({"dnsServiceIPs": ["10.1.0.10"]})), "spec.networkProfile.dnsServiceIPs"),
        (json!({"controlPlane": both}), "ingress and gateway"),
        (json!({"dataStoreOverrides": twice}), "spec.dataStoreOverrides"),
    ] {
        let refusal = cluster.try_apply(&plane("bad", spec)).unwrap_err();
        assert!(refusal.contains(field), "{field}: {refusal}");
    }
    cluster.apply(&plane("a", json!({"dataStore": "a", "dataStoreSchema": "a"})));
    cluster.patch(
        "tcp a --subresource=status",
        json!({"status": {"kubernetesResources": {"version": {"version": "v1.34.3"}}}}),
    );
    for (spec, field) in [
        (json!({"kubernetes": {"version": "v1.33.4"}}), "spec.kubernetes.version"),
        (json!({"dataStoreSchema": "b"}), "spec.dataStoreSchema"),
        (json!({"dataStore": null}), "spec.dataStore"),
        (network(json!({"clusterDomain": "other.local"})), "spec.networkProfile.clusterDomain"),
        (network(json!({"serviceCidrs": ["10.1.0.0/16"]})), "spec.networkProfile.serviceCidrs"),
        (network(json!({"loadBalancerClass": "a"})), "spec.networkProfile.loadBalancerClass"),
    ] {
        let refusal =
            cluster.attempt("patch tcp a --type=merge -p", &[&json!({"spec": spec}).to_string()], b"").unwrap_err();
        assert!(refusal.contains(field), "{field}: {refusal}");
    }
    cluster.patch("tcp a", json!({"spec": network(json!({"serviceCidrs": ["10.96.0.0/16", "fd00::/112"]}))}));
}
