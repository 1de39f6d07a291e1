//! What one tenant can do to an etcd that it shares.

use serde_json::{Value, json};
use slipway_e2e::production::api_of;
use slipway_e2e::production::counter::Counter;
use slipway_e2e::{Kubectl, eventually, host_or_skip, until};

use crate::manifests::{condition, list};

const MEBIBYTE: u64 = 1 << 20;

/// Of a quarter of a mebibyte, which does not compress.
pub fn ballast(name: &str) -> Value {
    let text = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(1 << 18));
    let metadata = json!({"name": name, "labels": {"ballast": ""}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}})
}

fn store(tenant: &Kubectl, namespace: &str, mebibytes: u64) {
    let all = list((0..mebibytes * 4).map(|index| ballast(&format!("b{index}"))));
    tenant.attempt(&format!("create -n {namespace} -f -"), &[], all.to_string().as_bytes()).unwrap();
}

#[track_caller]
fn until_refused(tenant: &Kubectl, line: &str, cause: &str) {
    let probe = || tenant.try_run(&format!("{line} --dry-run=server"));
    let _ = until(cause, probe, |outcome| outcome.as_ref().is_err_and(|refusal| refusal.contains(cause)));
}

/// For a tenant with a quota of 8Mi. It is left locked.
pub fn outgrow_the_quota(tenant: &Kubectl) {
    tenant.run("create configmap early");
    tenant.patch("configmap early", json!({"metadata": {"finalizers": ["example.com/held"]}}));
    store(tenant, "default", 8);
    until_refused(tenant, "create configmap late", "over its storage quota");
    until_refused(tenant, "label configmap b0 more=1", "over its storage quota");
    tenant.run("delete configmap early --wait=false");
    tenant.patch("configmap early", json!({"metadata": {"finalizers": null}}));

    // Its administrator gets round the policy, and then no further.
    store(tenant, "kube-system", 2);
    until_refused(tenant, "create configmap late -n kube-system", "the cluster is locked");
    until_refused(tenant, "create configmap late --as=root --as-group=system:masters", "cannot impersonate");
    eventually("it can still read and delete", || tenant.try_run("delete configmap b1 --ignore-not-found"));
}

pub fn get_back_within_it(tenant: &Kubectl) {
    eventually("it deletes", || tenant.try_run("delete configmaps -l ballast --wait=false"));
    eventually("it writes again", || tenant.try_run("create configmap late --dry-run=server"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_tenant_over_its_quota_can_only_read_and_delete_and_its_neighbour_goes_on() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    assert_eq!(management.get("datastore default")["spec"]["tenantQuota"], "1Gi");
    management.patch("datastore default", json!({"spec": {"tenantQuota": "8Mi"}}));
    let (team, neighbour) = (slipway.create("team"), slipway.create("neighbour"));
    let reason = |name: &str| condition(&management.get(&format!("cluster {name}")), "WithinQuota")["reason"].take();
    Counter::start(&neighbour).through(|| outgrow_the_quota(&team));
    until("its Cluster says so", || reason("team"), |reason| reason == "Locked");
    assert_eq!(reason("neighbour"), Value::Null);

    slipway.run("sleep team");
    slipway.run("wake team");
    assert!(team.try_run("create configmap late -n kube-system").unwrap_err().contains("the cluster is locked"));
    get_back_within_it(&team);
    until("its Cluster says so", || reason("team"), Value::is_null);

    let plane = format!("tcp {} -n slipway-system", slipway.id_of("team"));
    management.patch(&plane, json!({"spec": {"storageQuota": "2Mi"}}));
    until("its own quota counts", || reason("team"), |reason| !reason.is_null());
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn one_object_that_is_rewritten_without_end_does_not_fill_the_etcd() {
    let mut slipway = host_or_skip!();
    slipway.up();
    slipway.management().patch("datastore default", json!({"spec": {"capacity": "64Mi"}}));
    let team = slipway.create("team");
    team.attempt("create -f -", &[], ballast("busy").to_string().as_bytes()).unwrap();
    let api = api_of(&team);
    for round in 0..1000 {
        let step = json!([{"op": "add", "path": "/data/round", "value": round.to_string()}]);
        assert!(api.patch("/api/v1/namespaces/default/configmaps/busy", &step), "{round}");
    }
    let file = slipway.state_dir().join("datastores/default/data/member/snap/db");
    until("250 MiB of history are gone", || file.metadata().unwrap().len(), |size| *size < 56 * MEBIBYTE);
    assert_eq!(team.get("configmap busy")["data"]["round"], "999");
}
