//! What commands do to a cluster that is at another Site.

use super::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_elsewhere_sleeps_wakes_and_is_backed_up_restored_and_cloned_through_the_hub() {
    let mut hub = host_or_skip!();
    let lan = Lan::around(&hub);
    hub.spawn("up --offline --gateway 127.0.0.1:8443");
    hub.wait_for_output("ready");
    let (east, management) = (Site::join(&hub, &lan, "east", 11), hub.management());
    std::fs::write(hub.path("own"), hub.run("kubeconfig --server 127.0.0.1:8443")).unwrap();
    for (line, cause) in [
        ("site add self --from own", "it is this Slipway itself"),
        ("site add twin --from east", "it is Site east already"),
        ("site add none --from absent", "cannot add a site with absent"),
    ] {
        assert!(hub.attempt_here(line).unwrap_err().1.contains(cause), "{line}");
    }
    assert_eq!(management.names("sites"), ["east", "local"]);
    management.patch("site east", json!({"spec": {"gateway": "127.0.0.1:8443"}}));
    until_unmet(&management, "site east", "Ready", "its gateway does not answer");
    management.patch("site east", json!({"spec": {"gateway": east.gateway}}));
    until_met(&management, "site east", "Ready");

    hub.run("site cordon local");
    let team = hub.create("team");
    team.run("create configmap kept");
    hub.run("sleep team");
    team.run("get configmap kept");
    until(
        "the hub follows the wake",
        || management.get("cluster team")["spec"]["sleep"]["state"].take(),
        |state| state == "Awake",
    );
    management.patch("cluster team", json!({"spec": {"sleep": {"after": "4s"}}}));
    until(
        "it sleeps by itself",
        || management.get("cluster team"),
        |it| it["status"]["phase"] == "Asleep" && it["spec"]["sleep"]["state"] == "Asleep",
    );
    management.patch("cluster team", json!({"spec": {"sleep": {"after": null}}}));
    hub.run("wake team");

    hub.run_here("backup team --to team.backup");
    team.run("create configmap later");
    hub.run("clone team twin");
    assert_eq!(hub.cluster("twin").names("configmaps"), ["kept", "kube-root-ca.crt", "later"]);
    hub.run_here("restore team --replace --from team.backup");
    assert_eq!(team.names("configmaps"), ["kept", "kube-root-ca.crt"]);
    assert_eq!(east.clusters(), ["team", "twin"]);
    assert_eq!(management.names("tcp -A"), [""; 0]);

    // The Site's own capacity and its own clusters count.
    east.there(|slipway| {
        slipway.management().patch("site local", json!({"spec": {"capacity": {"clusters": 4}}}));
        slipway.run("create own --asleep")
    });
    until(
        "the hub knows",
        || management.get("site east")["status"].take(),
        |status| status["reservedByOthers"]["clusters"] == "1",
    );
    hub.pause(|| management.apply(&list(["a", "b", "c"].map(|name| sleeping(name, json!({}))))));
    let waiting = || management.run("get clusters -o yaml").matches("reason: NoSite").count();
    until("two wait, each saying so twice", waiting, |count| *count == 4);
    until("one is there", || east.clusters().len(), |count| *count == 4);
    hub.run("delete twin");
    until("one waits", waiting, |count| *count == 2);

    team.apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    }));
    let mut pod = web("web", "page");
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    team.apply(&pod);
    until("it has a volume", || status_of(&hub, "team")["volumes"].take(), |count| count == 1);
    hub.run("site uncordon local");
    assert!(
        hub.attempt("site drain east").unwrap_err().1.contains("the contents of its 1 volume(s) would stay behind")
    );
    until("the others have left", || east.clusters(), |names| names == &["own", "team"]);
}
