//! Plans for a running cluster.

use super::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_running_cluster_is_planned_by_its_name_and_with_read_rights_by_its_context() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team --limits nodes=2");
    team.apply(&workload("Deployment", "web", 1, "500m"));
    until("the pod runs", || team.get("deployment web")["status"]["readyReplicas"].clone(), |ready| *ready == 1);
    let settled = slipway.json("plan --cluster team");
    let price = &slipway.json("describe team")["machines"][0]["status"]["pricePerHour"];
    assert_eq!((&settled["currentCostPerHour"], &settled["launch"]), (price, &json!([])), "{settled}");
    assert_eq!(settled["keep"][0]["node"], team.names("nodes")[0]);

    // Each replica needs a node, and the Cluster may have one more.
    let mut apart = workload("Deployment", "web", 3, "100m");
    apart["spec"]["template"] = apart_from(apart["spec"]["template"].take(), "web");
    let what_if = slipway.path("what-if.json");
    fs::write(&what_if, apart.to_string()).unwrap();
    let printed = outcome(slipway.command("plan --cluster team -o json -f").arg(&what_if).output().unwrap());
    let limited: Value = serde_json::from_str(&printed.unwrap()).unwrap();
    assert_eq!(launched(&limited, "instanceType"), ["c1-m1"], "{limited}");
    assert!(text(&limited["unschedulable"][0]["reason"]).contains("limit of the Cluster"), "{limited}");

    let rehearsal = slipway.create("rehearsal");
    let mut simulated = on_demand_amd64();
    simulated["spec"]["weight"] = 10.into();
    simulated["spec"]["template"]["spec"]["nodeClassRef"] =
        json!({"group": "slipway.dev", "kind": "SimulatedNodeClass", "name": "moon"});
    rehearsal.apply(&object(
        "slipway.dev/v1alpha1",
        "SimulatedNodeClass",
        "moon",
        json!({"spec": {"region": "moon-1"}}),
    ));
    fs::write(&what_if, list([simulated, workload("Deployment", "web", 1, "6")]).to_string()).unwrap();
    let printed = outcome(slipway.command("plan --cluster rehearsal -o json -f").arg(&what_if).output().unwrap());
    let rehearsed: Value = serde_json::from_str(&printed.unwrap()).unwrap();
    assert_eq!(launched(&rehearsed, "instanceType"), ["c5x.2xlarge"], "{rehearsed}");
    assert!(text(&rehearsed["launch"][0]["zone"]).starts_with("moon-1"), "{rehearsed}");

    // More than a page of pods, which no local node can take.
    let mut foreign = workload("Deployment", "foreign", 1, "10m")["spec"]["template"].take();
    foreign["spec"]["nodeSelector"] = json!({"karpenter.k8s.aws/instance-category": "r"});
    let pods = list((0..300).map(|index| object("v1", "Pod", &format!("foreign-{index}"), foreign.clone())));
    team.attempt("create -f -", &[], pods.to_string().as_bytes()).unwrap();
    team.run("create serviceaccount reader");
    team.run("create clusterrole reader --verb=list --resource=pods,nodes,deployments,replicasets,daemonsets");
    team.run("create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader");
    let mut kubeconfig = slipway.json("kubeconfig team");
    kubeconfig["users"][0]["user"] = json!({"token": team.run("create token reader")});
    kubeconfig["contexts"][0]["name"] = "theirs".into();
    fs::create_dir(slipway.path(".kube")).unwrap();
    fs::write(slipway.path(".kube/config"), kubeconfig.to_string()).unwrap();
    let as_reader = |context: &str| {
        outcome(slipway.command(&format!("plan --context {context} -o json --catalog")).arg(CATALOG).output().unwrap())
    };
    let theirs: Value = serde_json::from_str(&as_reader("theirs").unwrap()).unwrap();
    assert_eq!(launched_pods(&theirs), 300, "{theirs}");
    let forbidden = json!({"kind": "NodePool", "count": null, "reason": "listing it is forbidden"});
    assert!(entries(&theirs["skipped"]).contains(&forbidden), "{theirs}");
    assert_eq!(
        as_reader("other").unwrap_err(),
        (2, "error: the kubeconfig has no context \"other\"; it has [\"theirs\"]".into())
    );
}
