//! Slipway from its chart, with control planes as pods.

mod admission;
mod data_stores;
mod replicas;
mod sample;
mod settings;
mod sites;
mod sleep;
mod storage;
mod takeover;

use serde_json::{Value, json};
use slipway_e2e::production::{Production, condition, plane};
use slipway_e2e::{eventually, host_or_skip, until};

use crate::manifests::{list, text};

#[track_caller]
fn until_reason(production: &Production, plane: &str, kind: &str, reason: &str) -> String {
    let status = production.until_plane(plane, reason, |status| condition(status, kind)["reason"] == reason);
    text(&condition(&status, kind)["message"]).to_owned()
}

fn state(status: &Value) -> &str {
    text(&status["kubernetesResources"]["version"]["status"])
}

#[test]
fn the_chart_runs_a_control_plane_whatever_its_neighbours_lack() {
    let production = Production::prepare(host_or_skip!(), 1, "c2-m8");
    production.install("replicas=1,etcd.members=1");
    let hub = &production.hub;
    let arguments = json!({"apiServer": ["--etcd-prefix=/other", "--max-requests-inflight=77"]});
    let settings = json!({"extraArgs": arguments, "podAdditionalMetadata": {"labels": {"team": "a"}}});
    let exposed = json!({"deployment": settings, "service": {"additionalMetadata": {"annotations": {"a": "b"}}}});
    let by_name = json!({"service": {"serviceType": "ClusterIP"}, "ingress": {"hostname": "b.example:443"}, "deployment": {"replicas": 0}});
    hub.apply(&list([
        plane("a", json!({"controlPlane": exposed, "dataStoreSchema": "team_a"})),
        plane("by-name", json!({"controlPlane": by_name})),
        plane("no-store", json!({"dataStore": "absent"})),
        plane("too-old", json!({"kubernetes": {"version": "v1.26.0"}})),
        plane("no-image", json!({"kubernetes": {"version": "v1.35.1"}})),
    ]));
    assert_eq!(until_reason(&production, "no-store", "Ready", "DataStoreUnavailable"), "there is no DataStore absent");
    assert!(until_reason(&production, "too-old", "Ready", "UnknownVersion").ends_with("use 1.30 to 1.36"));
    assert!(until_reason(&production, "no-image", "RolledOut", "Stuck").contains(":v1.35.1"));
    until_reason(&production, "by-name", "Ready", "Sleeping");
    assert_eq!(hub.get("ingress by-name")["spec"]["rules"][0]["host"], "b.example");
    assert!(production.secret("by-name-admin-kubeconfig", "admin.conf").contains("https://b.example:443"));

    let status = production.settled("a");
    assert_eq!((state(&status), text(&status["controlPlaneEndpoint"])), ("Ready", &*hub.balancer("a").to_string()));
    assert!(text(&condition(&status, "Honoured")["message"]).contains("--etcd-prefix"));
    assert_eq!(
        production.secret(text(&status["certificates"]["ca"]["secretName"]), "tls.crt"),
        production.secret("a-ca", "ca.crt")
    );
    assert!(production.secret("a-admin-kubeconfig", "super-admin.svc").contains("https://a.default.svc:6443"));
    assert!(hub.run("get pods -l team=a -o yaml").contains("--max-requests-inflight=77"));
    let tenant = production.tenant("a");
    tenant.run("create configmap kept");
    hub.apply(&plane("twin", json!({"dataStoreSchema": "team_a"})));
    until_reason(&production, "twin", "Ready", "InvalidStorage");
    hub.run("delete tcp twin no-store too-old no-image by-name");

    hub.patch("tcp a", json!({"spec": {"writePermissions": {"blockCreation": true}}}));
    let probe = || tenant.try_run("create configmap probe --dry-run=server");
    let _ = until("creations are refused", probe, |outcome| {
        outcome.as_ref().is_err_and(|refusal| refusal.contains("writePermissions"))
    });
    tenant.run("label configmap kept still=written");
    hub.patch("tcp a", json!({"spec": {"writePermissions": null}}));
    eventually("they are taken again", probe);

    let annotation = || hub.get("service a")["metadata"]["annotations"]["a"].take();
    hub.run("annotate service a a-");
    until("the Service is repaired", annotation, |value| value == "b");
    hub.run("annotate tcp a kamaji.clastix.io/paused=false");
    hub.run("scale tcp a --replicas=0");
    tenant.run("get configmap kept");
    assert_eq!(hub.get("deployment a")["spec"]["replicas"], 1);
    hub.run("annotate tcp a kamaji.clastix.io/paused-");
    production.until_plane("a", "sleeps", |status| state(status) == "Sleeping");
    hub.run("delete tcp a");
    until("nothing is left", || hub.names("secrets,deployments,ingresses,pods"), Vec::is_empty);
}
