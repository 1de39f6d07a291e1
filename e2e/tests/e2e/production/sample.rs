//! Kamaji's basic sample, with a node from kubeadm, through everything that may happen to it.

use std::fs;

use serde_json::{Value, json};
use slipway_e2e::production::counter::Counter;
use slipway_e2e::production::databases::Database;
use slipway_e2e::production::images::{self, KONNECTIVITY_VERSION};
use slipway_e2e::production::{Production, plane};
use slipway_e2e::{Kubectl, eventually, host_or_skip, shared_data, until};
use slipway_programs::Release;

use super::until_reason;
use crate::manifests::{condition, service, text, web};

const NAME: &str = "k8s-133";

/// Upstream's, or else one that asks for the same.
fn sample(version: &str) -> Value {
    let own = || {
        let patches =
            json!([{"op": "remove", "path": "/crashLoopBackOff"}, {"op": "replace", "path": "/cgroupDriver"}]);
        let addons = json!({"coreDNS": {}, "kubeProxy": {}, "konnectivity": {"server": {}, "agent": {}}});
        let two = json!({"deployment": {"replicas": 2}});
        plane(
            NAME,
            json!({"controlPlane": two, "addons": addons, "kubernetes": {"kubelet": {"configurationJSONPatches": patches}}}),
        )
    };
    let file = shared_data("kamaji/samples/kamaji_v1alpha1_tenantcontrolplane.yaml");
    let mut sample: Value =
        file.map_or_else(own, |file| serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap());
    let spec = &mut sample["spec"];
    spec["kubernetes"]["version"] = json!(version);
    spec["kubernetes"]["kubelet"]["configurationJSONPatches"][1]["value"] = json!("cgroupfs");
    for side in ["server", "agent"] {
        spec["addons"]["konnectivity"][side]["version"] = json!(KONNECTIVITY_VERSION);
    }
    sample
}

/// It takes a kubelet and kube-proxy that still watch, CoreDNS, and a tunnel.
#[track_caller]
fn a_new_pod_is_found_by_name(tenant: &Kubectl, name: &str) {
    tenant.apply(&web(name, name));
    tenant.apply(&service(name, "ClusterIP"));
    tenant.ready_pod(name);
    let fetch = format!("timeout 10 wget -qO- {name}.default.svc.cluster.local");
    assert_eq!(eventually("exec and DNS work", || tenant.exec("first", &fetch)), name);
    assert_eq!(eventually("logs work", || tenant.try_run(&format!("logs {name}"))), format!("serving {name}"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_sample_gets_a_kubeadm_node_and_loses_no_write_to_faults_an_upgrade_a_new_authority_or_a_move() {
    let (production, older) = (Production::prepare(host_or_skip!(), 1, "c4-m16"), Release::find("1.33").unwrap());
    production
        .load(images::control_plane(&production.outer, older).into_iter().chain([images::konnectivity("server")]));
    production.install("replicas=2");
    let _postgres = Database::postgres(&production);
    production.hub.apply(&sample(older.version));
    production.settled(NAME);
    let tenant = production.tenant(NAME);
    let _machine = production.join(&tenant, older, [198, 51, 100, 9].into());
    a_new_pod_is_found_by_name(&tenant, "first");
    let ready_since = || condition(&tenant.get("node machine"), "Ready")["lastTransitionTime"].take();
    let (joined, counter) = (ready_since(), Counter::start(&tenant));

    counter.through(|| production.kill_the_leader());
    counter.through(|| production.kill_an_etcd_member());
    counter.through(|| production.upgrade(NAME));
    let proxies = || {
        tenant.run("get pods -n kube-system -l k8s-app=kube-proxy -o jsonpath={..status.containerStatuses[?(@.ready==true)].image}")
    };
    until("kube-proxy follows", proxies, |image| image.ends_with(Release::newest().version));
    let downgrade = production.hub.try_apply(&sample(older.version)).unwrap_err();
    assert!(downgrade.contains("spec.kubernetes.version") && downgrade.contains("cannot go back"), "{downgrade}");

    let former = production.secret(&format!("{NAME}-ca"), "ca.crt");
    counter.through(|| production.rotate_the_authority(NAME));
    assert_ne!(production.secret(&format!("{NAME}-ca"), "ca.crt"), former);
    a_new_pod_is_found_by_name(&production.tenant(NAME), "rotated");

    let seen = text(&tenant.get("configmap counter")["metadata"]["resourceVersion"]).to_owned();
    counter.through(|| production.move_to(NAME, "postgres"));
    let watch = format!("get --raw /api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion={seen}");
    assert!(tenant.try_run(&watch).unwrap_or_else(|refusal| refusal).contains("too old resource version"));
    a_new_pod_is_found_by_name(&tenant, "moved");
    assert_eq!(ready_since(), joined, "the node has stayed Ready");
    crate::workloads::a_pod_s_webhook_and_api_are_called(&tenant);

    drop(counter);
    production.hub.run(&format!("annotate secret {NAME}-ca slipway.dev/end-overlap="));
    until_reason(&production, NAME, "AuthoritySettled", "AuthoritySettled");
    production.settled(NAME);
    production.tenant(NAME);
    let _ = until("the former authority counts no more", || tenant.try_run("get namespaces"), Result::is_err);
}
