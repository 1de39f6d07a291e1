//! A plan for a cluster whose Karpenter is too old to serve v1.

use std::fs;

use slipway_e2e::{Slipway, outcome};

use super::*;
use crate::manifests::web;

const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/catalog.csv");

/// The management API stands in for it, since nothing there puts the kinds right.
pub fn an_old_cluster_is_planned(slipway: &Slipway) {
    let api = slipway.management();
    let mut crds = [slipway_api::tenant_crds(), vec![ec2::node_class_crd(), ec2::node_template_crd()]].concat();
    crds.retain(|crd| crd.spec.names.kind != "NodeClaim");
    for versions in crds.iter_mut().map(|crd| &mut crd.spec.versions) {
        versions.retain(|version| version.name != "v1");
        versions[0].storage = true;
    }
    let crds = list(crds.iter().map(|crd| json!(crd))).to_string();
    api.attempt("create -f -", &[], crds.as_bytes()).unwrap();
    // The pods below need more than the default disk.
    let disk = json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "200Gi"}}]});
    let objects = list([
        provisioner(json!({"labels": {"made-by": "provisioner"}})),
        template(disk.clone()),
        pool("v1beta1", json!({"template": {"metadata": {"labels": {"made-by": "pool"}}}})),
        class("v1beta1", disk),
    ]);
    eventually("the kinds are served", || api.try_apply(&objects));

    let pods = ["provisioner", "pool"].map(|maker| {
        let mut pod = web(maker, maker);
        pod["spec"]["nodeSelector"] = json!({"made-by": maker});
        pod["spec"]["containers"][0]["resources"] = json!({"requests": {"ephemeral-storage": "100Gi"}});
        pod
    });
    let file = slipway.path("pods.json");
    fs::write(&file, list(pods).to_string()).unwrap();
    slipway.run("kubeconfig --merge");
    let mut command = slipway.command("plan --context slipway -o json --catalog");
    let printed = outcome(command.arg(CATALOG).arg("-f").arg(file).output().unwrap()).unwrap();
    let plan: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!((plan["launch"].as_array().unwrap().len(), &plan["unschedulable"]), (2, &json!([])), "{plan}");
    api.attempt("delete -f -", &[], crds.as_bytes()).unwrap();
}
